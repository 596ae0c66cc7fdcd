"""At a site: which scans are of one person, of one family, and from one scanner."""

import hashlib
import re
from collections import Counter
from collections.abc import Hashable, Sequence

import numpy as np

from augfedcbt.data.cells import meaning
from augfedcbt.data.cohort import FREESURFER_VERSION, SERIES_LENGTH, Cohort
from augfedcbt.data.readers.vocabulary import names_people, plain
from augfedcbt.studies.checks.settings import SITE
from augfedcbt.studies.common.design import as_number

_FAMILY = re.compile(
    r"(rel)?(fam|family|twin(pair)?|pair|sibship|pedigree|household|mother)(id|no|nr|number|code)"
    r"|family|twinpair|fid"
)
_SCANNER = re.compile(
    r"(mri?|scan)?(info)?(scanner(id|name|model|type)?|manufacturers?(model(name)?)?"
    r"|deviceserialnumber|(magnetic)?fieldstrength)"
)
_NOBODY = ("", "0", "none", "no", "unknown", "single", "singleton", "unrelated")


def scan_digests(cohort: Cohort) -> list[bytes | None]:
    """For each scan of `cohort`, a digest of its networks that ignores the order of the regions.

    It is None for networks so plain that two people could have them.
    """
    regions, digests = np.argsort(cohort.regions), list[bytes | None]()
    # In a large atlas, the edges of some of the regions are enough.
    chosen = np.arange(len(regions)) % max(len(regions) // 64, 1) == 0
    first, second = regions[np.argwhere(np.triu(chosen[:, None] | chosen))].T[..., None]
    places = np.ravel_multi_index(
        (first, second, np.argsort(cohort.views)), cohort.networks.shape[1:]
    ).ravel()
    for scan in cohort.networks:
        values = scan.take(places) + 0.0
        values[np.isnan(values)] = 0
        distinctive = len(set(values[:128].tolist())) > 5 or len(np.unique(values)) > 5
        digests.append(hashlib.sha256(values.data).digest() if distinctive else None)
    return digests


def repeats(keys: Sequence[Hashable | None], order: Sequence[int] | None = None) -> np.ndarray:
    """Which of `keys` has come before, in this `order` of positions. None never has."""
    seen, repeated = set(), np.zeros(len(keys), bool)
    for position in range(len(keys)) if order is None else order:
        repeated[position] = keys[position] is not None and keys[position] in seen
        seen.add(keys[position])
    return repeated


def groups_in(cells: Sequence[str]) -> list[str | None]:
    """The person or family that each of `cells` names, or None for a mark that names none."""
    keys = [meaning(cell) for cell in cells]
    return [None if key in _NOBODY or re.fullmatch(r"-\d+", key) else key for key in keys]


def person_column(cohort: Cohort) -> str | None:
    """A column of people's identifiers, if `cohort` was imported without knowing of any."""
    columns = () if cohort.people else filter(names_people, cohort.covariates)
    return next((name for name in columns if _are_identifiers(cohort.covariates[name])), None)


def family_column(cohort: Cohort) -> str | None:
    """The column of `cohort` whose name and values say that it identifies families."""
    columns = (name for name in cohort.covariates if _FAMILY.fullmatch(plain(name)))
    return next((name for name in columns if _are_identifiers(cohort.covariates[name])), None)


def _are_identifiers(cells: Sequence[str]) -> bool:
    """A column called `patient` or `family` may also hold a diagnosis or a family history."""
    sizes = Counter(filter(None, groups_in(cells)))
    return len(sizes) >= 3 and sizes.total() <= 8 * len(sizes)


def arbitrary_order(cohort: Cohort, columns: Sequence[str]) -> list[int]:
    """The scans in an order that is always the same, and blind to the order of the table.

    Tables often list the patient of a family first. Scans that have all `columns` come first.
    """

    def place(row: int) -> tuple[int, bytes]:
        gaps = sum(not cohort.covariates[name][row] for name in columns)
        return gaps, hashlib.sha256((cohort.people or cohort.subjects)[row].encode()).digest()

    return sorted(range(len(cohort)), key=place)


def short_series(cohort: Cohort) -> np.ndarray:
    """Which scans of `cohort` have under half of the volumes that are usual on their scanner."""
    lengths = np.array([as_number(cell) for cell in cohort.covariates.get(SERIES_LENGTH, ())])
    short, scanners = np.zeros(len(cohort), bool), np.array(cohort.sites or [""] * len(cohort))
    for scanner in set(scanners) if len(lengths) else ():
        if (rows := (scanners == scanner) & ~np.isnan(lengths)).any():
            short[rows] = 2 * lengths[rows] < np.quantile(lengths[rows], 0.75)
    return short


def names_scanner(column: str) -> bool:
    """Whether `column` is a usual name for a scanner, a site or the version of FreeSurfer."""
    name = plain(column)
    return (
        column == FREESURFER_VERSION or name in (SITE, "siteid") or bool(_SCANNER.fullmatch(name))
    )


def scanner_columns(cohort: Cohort) -> dict[str, list[str]]:
    """By name, the columns of `cohort` that tell its scanners apart, with each scan's label."""
    columns = {name: cells for name, cells in cohort.covariates.items() if names_scanner(name)}
    if cohort.sites and cohort.sites not in columns.values():
        columns[SITE] = cohort.sites
    if versions := columns.get(FREESURFER_VERSION):
        # A patch release changes no measure.
        columns[FREESURFER_VERSION] = [re.sub(r"^(\d+\.\d+)\.\d+$", r"\1", v) for v in versions]
    labels = {name: [meaning(cell) for cell in cells] for name, cells in columns.items()}
    return {name: cells for name, cells in labels.items() if len(set(cells) - {""}) > 1}
