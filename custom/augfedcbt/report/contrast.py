"""The report of a contrast: what differs, where, and whether the sites agree."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd

from augfedcbt.analyses.contrast import Contrast
from augfedcbt.federation.result import Result
from augfedcbt.report import brains, networks
from augfedcbt.report.brains import MOST_VIEWS, Shown
from augfedcbt.report.exports import add_exports
from augfedcbt.report.forest import Forest, forest_plots
from augfedcbt.report.geometry import Geometry
from augfedcbt.report.page import Report
from augfedcbt.report.regions import Regions, readable
from augfedcbt.report.style import colour_scale
from augfedcbt.report.wording import (
    counted,
    figures,
    group_name,
    listed,
    people_at_sites,
    view_name,
    view_unit,
    with_unit,
)
from augfedcbt.stages.participants import Participants
from augfedcbt.statistics.design import Column
from augfedcbt.statistics.features import as_networks

_ALPHA = 0.05
_TOP, _MOST_EDGES = 10, 100
_FAMILIES = {"regions": ("measures", "regional measure"), "edges": ("edges", "edge")}
_COLUMNS = [
    *("view", "region", "region_a", "region_b", "effect", "ci_low", "ci_high", "cohens_d"),
    *("partial_r", "p", "p_holm", "q", "i_squared"),
]


@dataclass(frozen=True)
class _Effect:
    """One level against the reference, or the slope of a number.

    Attributes:
        tests: By family, its rows of `Contrast.tables`, in their order and with their index.
    """

    term: Column
    level: int
    tests: dict[str, pd.DataFrame]

    @property
    def groups(self) -> list[str]:
        """The reference and the level."""
        return [group_name(self.term.name, self.term.levels[n]) for n in (0, self.level + 1)]

    @property
    def title(self) -> str:
        if self.term.categorical:
            return f"{self.groups[1]} against {self.groups[0]}"
        return f"the slope with {self.term.name}"

    @property
    def ends(self) -> tuple[str, ...]:
        if self.term.categorical:
            return tuple(f"greater in {group}" for group in self.groups)
        return f"falls with {self.term.name}", f"rises with {self.term.name}"

    def label(self, view: str) -> str:
        return with_unit("difference" if self.term.categorical else "slope", view_unit(view))

    def file(self, name: str) -> str:
        return f"{name}_{self.level + 1}" if self.term.width > 1 else name


def contrast_report(result: Result, places: Geometry) -> Report:
    """The finding and the figures of `analysis=contrast`."""
    contrast = result.part(Contrast)
    assert contrast
    tables, term = contrast.tables(result), contrast.term
    tables = {family: tables[family] for family in _FAMILIES if family in tables}
    people = result.part(Participants)
    others = [c.name for c in people.design.columns if c.name != term.name] if people else []
    effects = [
        _Effect(
            term, level, {f: t[t.index * term.width // len(t) == level] for f, t in tables.items()}
        )
        for level in range(term.width)
    ]
    opening = f"This compares {people_at_sites(result)}, adjusted for {listed([*others, 'site'])}."
    report = Report(f"Contrast: {term.name}", " ".join([*map(_finding, effects), opening]))
    report.notes += places.notes
    for effect in effects:
        if "regions" in tables:
            _regions(report, effect, places)
        _edges(report, effect, result, places)
        if len(contrast.site_estimates) > 1:
            _sites(report, effect, contrast, result)
    if len(contrast.site_estimates) < 2 and not result.settings["secure"]:
        report.notes.append("This result has fewer than two sites' own effects, so no forest plot.")
    return report


def _finding(effect: _Effect) -> str:
    def passing(column: str) -> str:
        return listed(
            f"{(tests[column] < _ALPHA).sum():,} of "
            + counted(tests["p"].count(), _FAMILIES[family][1])
            for family, tests in effect.tests.items()
        )

    found = [top for tests in effect.tests.values() for _, top in _top(tests, 1).iterrows()]
    if not (found := [top for top in found if top["q"] < _ALPHA]):
        return (
            f"For {effect.title}, nothing is significant after correction for the number of tests. "
            "That does not show that there is no effect: the intervals say how large one could be."
        )
    top = found[0]
    size = f"{figures(abs(top['effect']))} {view_unit(top['view'])}".strip()
    low, high = sorted(np.sign(top["effect"]) * top[["ci_low", "ci_high"]])
    change = f"{size} {'greater' if top['effect'] > 0 else 'less'} " + (
        f"in {effect.groups[1]}"
        if effect.term.categorical
        else f"for each unit of {effect.term.name}"
    )
    return (
        f"For {effect.title}, {passing('p_holm')} are significant after Holm's correction, and "
        f"{passing('q')} at a false discovery rate of 5%. The clearest is {_name(top)} "
        f"({view_name(top['view'])}), which is {change} (95% interval {figures(low)} to "
        f"{figures(high)}; Holm's p = {top['p_holm']:.2g})."
    )


def _top(tests: pd.DataFrame, count: int) -> pd.DataFrame:
    """Ranked by t, as the smallest p-values are all zero in a large study."""
    return tests.loc[tests["t"].abs().dropna().nlargest(count).index]


def _name(test: "pd.Series[Any]") -> str:
    if "region" in test:
        return readable(test["region"])
    return f"the edge from {readable(test['region_a'])} to {readable(test['region_b'])}"


def _list_top(report: Report, effect: _Effect, family: str) -> None:
    report.table(
        effect.file(f"top_{family}"),
        _top(effect.tests[family], _TOP).filter(_COLUMNS),
        f"The clearest, with 95% intervals. The result's contrast/{family}.csv has every test.",
    )


def _regions(report: Report, effect: _Effect, places: Geometry) -> None:
    report.section(f"Regions: {effect.title}")
    rows = []
    for view, own in effect.tests["regions"].groupby("view", sort=False):
        values, marked = own["effect"].where(own["se"].notna()).to_numpy(), own["q"] < _ALPHA
        scale, name = colour_scale([values], signed=True), view_name(str(view))
        rows.append(
            Shown(values, effect.label(str(view)), scale, effect.ends, name, marked.to_numpy())
        )
    report.figure(
        effect.file("effects"),
        brains.on_cortex(places, *rows[:MOST_VIEWS]),
        "Effects in the source's units. Only the regions outlined in black are significant, at a "
        "false discovery rate of 5%.",
    )
    _list_top(report, effect, "regions")


def _edges(report: Report, effect: _Effect, result: Result, places: Geometry) -> None:
    report.section(f"Edges: {effect.title}")
    if result.edges == "morphological":
        report.text(
            "An edge is the size of the difference between two regions. It has no direction, and "
            "cannot see a change that all regions share: a greater edge means a larger difference."
        )
    tests, regions = effect.tests["edges"], Regions(result.regions, result.region_groups)
    views = dict(list(tests.groupby("view", sort=False)))
    view = next(iter(_top(tests, 1)["view"]), result.views[0])
    own, name = views[view], view_name(view)
    matrix, passed = as_networks(own["effect"].to_numpy()), int((own["q"] < _ALPHA).sum())
    edges = Shown(matrix, effect.label(view), colour_scale([matrix], signed=True), effect.ends)
    pairs = networks.strongest(as_networks(own["t"].to_numpy()), min(passed, _MOST_EDGES) or _TOP)
    caption = f"In {name}, the {counted(len(pairs), 'clearest edge')}. " + (
        f"That view has {passed:,} at a false discovery rate of 5%."
        if passed
        else "None is significant."
    )
    report.figure(effect.file("glass_brain"), brains.in_glass(places, edges, pairs), caption)
    report.figure(
        effect.file("connectogram"), networks.connectogram(regions, edges, pairs), caption
    )
    caption = f"The effect on every edge in {name}, significant or not."
    report.figure(effect.file("edge_effects"), networks.heatmap(regions, edges), caption)
    add_exports(report, effect.file("effect"), matrix, places, regions)
    counts = (tests[["p_holm", "q"]] < _ALPHA).groupby(tests["view"], sort=False).sum()
    counts.columns = pd.Index(["after Holm's correction", "at a false discovery rate of 5%"])
    report.table(effect.file("significant_edges"), counts.reset_index(), "Significant edges.")
    _list_top(report, effect, "edges")


def _sites(report: Report, effect: _Effect, contrast: Contrast, result: Result) -> None:
    report.section(
        f"Do the sites agree? {effect.title[0].upper()}{effect.title[1:]}",
        "The random-effects estimate lets the true effect differ between sites, and I² is the "
        "share of the variation between them that is beyond chance. These tests were chosen for "
        "being the clearest, so their effects are probably overestimates.",
    )
    for family, tests in effect.tests.items():
        block, plots = _FAMILIES[family][0], []
        for row, test in _top(tests, 3).iterrows():
            own = {s: e[block].reshape(2, -1)[:, row] for s, e in contrast.site_estimates.items()}
            ends = test.filter(["region", "region_a", "region_b"])
            title = [*map(readable, ends), view_name(test["view"])]
            plots.append(Forest(title, effect.label(test["view"]), own, test))
        report.figure(
            effect.file(f"forest_{family}"),
            forest_plots(plots) if plots else None,
            f"The clearest {family} at each site that let its own effects leave, with 95% "
            f"intervals. To the right of zero: {effect.ends[1]}.",
        )
