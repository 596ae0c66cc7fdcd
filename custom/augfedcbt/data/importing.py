"""From a site's own files to cohorts."""

import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.readers.participants import Participants, one_spelling, read_pairs
from augfedcbt.data.readers.request import Request, examples
from augfedcbt.data.readers.sheets import read_text
from augfedcbt.data.readers.sources import read_sources
from augfedcbt.errors import InputError

PathLike = str | Path


@dataclass
class Imported:
    """Every subject that was kept, the same subjects by `split_by`, and what the user should know.

    The notes name subjects, so they stay at the site.
    """

    cohort: Cohort
    groups: dict[str, Cohort]
    notes: list[str]
    written: dict[Path, Cohort]


def import_cohort(
    sources: PathLike | Sequence[PathLike],
    out: PathLike | None = None,
    *,
    views: str | Sequence[str] | None = None,
    participants: PathLike | None = None,
    where: str | Sequence[str] = (),
    split_by: str | None = None,
    site_column: str | None = None,
    id_map: PathLike | None = None,
    regions: PathLike | None = None,
    subjects: PathLike | None = None,
    **options: Any,
) -> Imported:
    """Read files or folders as `augfedcbt import` does, and write to `out` if it is given.

    Every argument is the option of that name. `options` are `hemi`, `atlas`, `id_column`,
    `id_pattern`, `axes`, `variable`, `pattern`, `symmetrize` and `negatives`.
    """
    paths = [Path(path) for path in ([sources] if isinstance(sources, PathLike) else sources)]
    listed = views.split(",") if isinstance(views, str) else views or ()
    request = Request(
        views=[view.strip() for view in listed if view.strip()],
        id_map=read_pairs(Path(id_map)) if id_map else {},
        regions=_lines(regions),
        subjects=_lines(subjects),
        **options,
    )
    target = _target(Path(out), paths, split_by) if out else None
    skip = [Path(path) for path in (participants, id_map, regions, subjects, target) if path]
    conditions = [where] if isinstance(where, str) else list(where)
    if not participants and (conditions or split_by or site_column):
        raise InputError(
            "--where, --split-by and --site-column need --participants. If the source table has "
            "those columns itself, give it there too."
        )
    folders = {path.resolve() for path in paths}
    cohort = read_sources(paths, request, [p for p in skip if p.resolve() not in folders])
    groups: dict[str, Cohort] = {}
    cohort = _with_covariates(cohort, request.columns)
    if participants:
        table = Participants.read(Path(participants), cohort.subjects, request)
        cohort = _with_covariates(cohort, table.table.drop(columns=table.id_column).to_dict())
        cohort = _with_sites(cohort, table, site_column or table.site_column() or split_by)
        if conditions or split_by:
            cohort = _filtered(cohort, table, conditions, request)
        if split_by:
            groups = _split(cohort, table, split_by, request)
    cohort = replace(cohort, exclusions={**cohort.exclusions, **request.exclusions})
    written = {}
    if target:
        written = {target / f"{name}.npz": own for name, own in groups.items()} or {target: cohort}
        for path, own in written.items():
            own.save(path)
        if groups and (others := sorted(set(target.glob("*.npz")) - set(written))):
            request.note(f"{target} also holds earlier files: {examples(p.name for p in others)}.")
    return Imported(cohort, groups, request.notes, written)


def _lines(path: PathLike | None) -> list[str]:
    lines = read_text(Path(path)).splitlines() if path else []
    return [line.strip() for line in lines if line.strip()]


def _target(out: Path, sources: Sequence[Path], split_by: str | None) -> Path:
    if split_by and (out.is_file() or out.suffix == ".npz"):
        raise InputError(f"With --split-by, --out names a folder, and {out} is a file.")
    if not split_by and out.is_dir():
        raise InputError(f"{out} is a folder. Give --out a file name, such as {out}/cohort.npz.")
    target = out if split_by or out.suffix.lower() == ".npz" else Path(f"{out}.npz")
    if not split_by and target.resolve() in {source.resolve() for source in sources}:
        raise InputError(f"--out {out} would overwrite a source. Choose another name.")
    return target


def _with_covariates(cohort: Cohort, columns: dict[str, dict[str, str]]) -> Cohort:
    added = {
        name: one_spelling(values.get(subject, "") for subject in cohort.subjects)
        for name, values in columns.items()
    }
    return replace(cohort, covariates={**cohort.covariates, **added})


def _with_sites(cohort: Cohort, table: Participants, column: str | None) -> Cohort:
    if column is None:
        return cohort
    values = table.column(column)
    names = _file_names(values[values != ""], column)
    return replace(cohort, sites=tuple(names.get(values.get(s), "") for s in cohort.subjects))


def _filtered(
    cohort: Cohort, table: Participants, conditions: Sequence[str], request: Request
) -> Cohort:
    kept = table.matching(conditions)
    if table.unlisted:
        request.note(table.unlisted)
    if conditions:
        request.note(f"Kept {len(kept)} of {len(cohort)} subjects: {', '.join(conditions)}.")
    return cohort.select([row for row, subject in enumerate(cohort.subjects) if subject in kept])


def _split(cohort: Cohort, table: Participants, column: str, request: Request) -> dict[str, Cohort]:
    values = table.column(column).loc[list(cohort.subjects)]
    request.note_excluded(list(values.index[values == ""]), f"without a value for {column}")
    names = _file_names(values[values != ""], column)
    if not names:
        raise InputError(f"--split-by {column}: no subject has a value in that column.")
    return {name: cohort.select(np.flatnonzero(values == value)) for value, name in names.items()}


def _file_names(values: Sequence[str], column: str) -> dict[str, str]:
    """Each value as a name that is safe for a file and for a site."""
    names: dict[str, str] = {}
    for value in sorted(set(values)):
        letters = "".join(c for c in unicodedata.normalize("NFKD", value) if c.isascii())
        name = re.sub(r"[^A-Za-z0-9_-]+|^-", "_", letters)[:64] or "_"
        if clash := [other for other in names if names[other].lower() == name.lower()]:
            raise InputError(
                f"{clash[0]!r} and {value!r} in column {column} would both be named {name}. "
                "Make them differ in a letter from A to Z or a digit."
            )
        names[value] = name
    return names
