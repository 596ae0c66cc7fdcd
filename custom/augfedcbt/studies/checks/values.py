"""At a site: the checks of the regional measures and the edges."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from augfedcbt.data.cohort import NEGATIVE, POSITIVE, Cohort, morphological_networks
from augfedcbt.data.features import as_networks, features
from augfedcbt.studies.checks import outliers
from augfedcbt.studies.checks.findings import Finding, problem, repair
from augfedcbt.studies.checks.settings import Checklist

_SCANS_CHECKED = 20
# A region without edges is an empty parcel if sparseness would leave it so this rarely.
_BY_CHANCE = 1e-6


def follows_from_measures(cohort: Cohort) -> bool:
    """Whether each edge of `cohort` is the absolute difference of two regional measures."""
    if cohort.measures is None:
        return False
    rows = slice(None, None, -(-len(cohort) // _SCANS_CHECKED))
    measures = cohort.measures[rows]
    error = np.abs(morphological_networks(measures) - cohort.networks[rows])
    largest = np.fmax.reduce(np.abs(measures), axis=(0, 1), initial=0)
    return not (np.fmax.reduce(error, axis=0) > 1e-5 * largest).any()


def view_edges(cohort: Cohort, view: int) -> np.ndarray:
    """The (scans, edges) of the view of `cohort` at position `view`."""
    return next(features(cohort, "edges", np.arange(len(cohort)), [view]))


def connections(networks: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of one view's (scans, R, R) `networks`: which (scans, R) have no edge, and which R should."""
    present = np.abs(networks) > 0
    connected = present.any(axis=2)
    shares = present.sum(axis=0) / (connected.sum(axis=0)[:, None] + 1)
    bare = ~connected & (np.isnan(networks).sum(axis=2) < networks.shape[1] - 1)
    return bare, np.log1p(-shares).sum(axis=1) < np.log(_BY_CHANCE)


def examine_values(
    source: Cohort, used: Cohort, checklist: Checklist
) -> tuple[Cohort, list[Finding]]:
    """`source` with NaN for its wild values and empty parcels, and what was found.

    Args:
        used: The same scans, with only the study's regions and views, and their signs joined.
        checklist: Says which views are trusted.
    """
    gaps, findings, scans = _Gaps(source, used), list[Finding](), np.array(used.subjects)
    settings, derived = checklist.settings, follows_from_measures(used)
    wild = None if used.measures is None else outliers.wild_measures(used.measures, used.views)
    for view, name in enumerate(used.views):
        if not any((np.abs(scan[..., view]) > 0).any() for scan in used.networks):
            findings.append(problem(name, "it has only zeros. Import again without that view."))
            continue
        if settings.trusts(name) or checklist.private:
            continue
        values = used.measures[..., view] if used.measures is not None else view_edges(used, view)
        if (apart := outliers.in_other_units(values, settings.unit_ratio)).any():
            findings.append(problem(name, _OTHER_UNITS, scans[apart]))
            continue
        places: dict[str, list[str]] = {}
        if wild is not None:
            gaps.add_regions(view, wild[..., view], with_edges=derived)
            places = _places(used, wild[..., view])
        if not derived:
            bare, expected = connections(used.networks[..., view])
            gaps.add_regions(view, empty := bare & expected, with_edges=True)
            text = f"an empty parcel, without any edge. {_fate(checklist, name)}"
            findings += repair(name, text, _listed(_places(used, empty)))
            edges = outliers.wild_edges(values if wild is None else view_edges(used, view))
            if edges.any():
                gaps.add_edges(view, marks := as_networks(edges))
                places = _places(used, np.asarray(marks.any(axis=2))) | places
        text = f"a wild value, such as a slipped decimal point makes. {_fate(checklist, name)}"
        findings += repair(name, text, _listed(places))
    return gaps.cohort(), findings


_OTHER_UNITS = (
    "some scans' values are many times larger or smaller than the others', as if in other units. "
    "At the site, `augfedcbt check` names them: convert them and import again. If they are real, "
    "raise unit_ratio."
)


def _fate(checklist: Checklist, view: str) -> str:
    fate = "The scan was left out" if checklist.whole else "It was taken as missing"
    return f"{fate}. If it is real, set trust={view}."


def _places(cohort: Cohort, marks: np.ndarray) -> dict[str, list[str]]:
    """By scan, the regions that are marked in (scans, R)."""
    return {
        cohort.subjects[row]: [cohort.regions[region] for region in np.flatnonzero(marks[row])]
        for row in np.flatnonzero(marks.any(axis=1))
    }


def _listed(places: dict[str, list[str]]) -> list[str]:
    return [f"{scan} ({', '.join(regions[:4])})" for scan, regions in places.items()]


class _Gaps:
    """Puts NaN into a copy of `source`, at places that are given in the axes of `used`."""

    def __init__(self, source: Cohort, used: Cohort) -> None:
        self._source, self._used = source, used
        position = {region: number for number, region in enumerate(source.regions)}
        self._regions = np.array([position[region] for region in used.regions])
        self._networks, self._measures = source.networks, source.measures

    def add_regions(self, view: int, marks: np.ndarray, with_edges: bool) -> None:
        scans, regions = np.nonzero(marks)
        regions = self._regions[regions]
        for column in self._columns(view) if len(scans) else ():
            if self._measures is not None:
                self._measures[scans, regions, column] = np.nan
            if with_edges:
                self._networks[scans, regions, :, column] = np.nan
                self._networks[scans, :, regions, column] = np.nan
                self._networks[scans, regions, regions, column] = 0

    def add_edges(self, view: int, marks: np.ndarray) -> None:
        scans, first, second = np.nonzero(marks)
        for column in self._columns(view):
            self._networks[scans, self._regions[first], self._regions[second], column] = np.nan

    def cohort(self) -> Cohort:
        if self._networks is self._source.networks:
            return self._source
        return replace(self._source, networks=self._networks, measures=self._measures)

    def _columns(self, view: int) -> Sequence[int]:
        """The views of the source that are about to change. Until now nothing was copied."""
        if self._networks is self._source.networks:
            self._networks = self._networks.copy()
            self._measures = None if self._measures is None else self._measures.copy()
        name, views = self._used.views[view], self._source.views
        names = [name] if name in views else [name + POSITIVE, name + NEGATIVE]
        return [views.index(name) for name in names]
