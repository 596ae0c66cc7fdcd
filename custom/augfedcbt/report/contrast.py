"""The report of a contrast: what differs, where, and whether the sites agree."""

from collections import defaultdict

import numpy as np
import pandas as pd

from augfedcbt.data.features import as_networks
from augfedcbt.data.labels import view_name
from augfedcbt.federation.result import Result
from augfedcbt.report import brains, charts, networks
from augfedcbt.report.brains import MOST_VIEWS
from augfedcbt.report.effects import Effect, clearest, effects_of, significant, size_interval
from augfedcbt.report.exports import add_exports
from augfedcbt.report.findings import NOUNS, facts, finding
from augfedcbt.report.forest import forest, interval_figure
from augfedcbt.report.geometry import Geometry
from augfedcbt.report.page import Report
from augfedcbt.report.regions import Regions
from augfedcbt.report.style import Shown, colour_scale
from augfedcbt.report.wording import capitalised, column_label, counted, listed
from augfedcbt.studies.contrast.result import Contrast
from augfedcbt.studies.contrast.tables import ALPHA, FAMILIES, Tests, all_tests, summary

_BLOCKS = {family: block for block, family in FAMILIES.items()}
_FORESTS, _PRINTED, _MOST_INTERVALS, _MOST_DRAWN_EDGES = 3, 15, 40, 100
# Of more edges than this, the report lists the clearest and leaves the rest to the result's table.
_MOST_LISTED_EDGES = 500
_COLUMNS = [
    *("region", "region_a", "region_b", "outcome", "view", "cohens_d", "partial_r", "effect"),
    *("ci_low", "ci_high", "unit", "p_holm", "q", "q_adjusted", "i_squared"),
]
_CORRECTIONS = {
    "holm": "Holm",
    "fdr": "FDR",
    "fdr_adjusted": "FDR, with quality",
    "holm_plan": "Holm over the plan",
    "fdr_plan": "FDR over the plan",
    "fdr_plan_adjusted": "FDR over the plan, with quality",
}


def contrast_report(result: Result, places: Geometry) -> Report:
    """The finding and the figures of `analysis=contrast`."""
    contrast = result.part(Contrast)
    assert contrast
    tests = all_tests(contrast, result)
    effects, is_plan = effects_of(result, contrast, tests), "" not in contrast.models
    report = Report(f"Contrast: {effects[0].term_label}", " ".join(map(finding, effects)))
    if is_plan:
        _plan(report, contrast, tests, effects)
    elif len(effects) == 1:
        report.facts = facts(effects[0], contrast)
    report.notes += places.notes
    for effect in effects:
        if is_plan or len(effects) > 1:
            _section(report, effect, "Finding", finding(effect))
            report.definitions(facts(effect, contrast))
        if "regions" in effect.tests:
            add_regions(report, effect, places)
        if "columns" in effect.tests:
            _section(report, effect, "Outcomes")
            _intervals(report, effect, "columns", effect.tests["columns"], "Each outcome")
            _table(report, effect, "columns")
            _forests(report, effect, "columns")
        if "edges" in effect.tests and effect.tests["edges"]["t"].count():
            _edges(report, effect, places)
    return report


def _plan(report: Report, contrast: Contrast, tests: Tests, effects: list[Effect]) -> None:
    table = summary(contrast, tests)
    found = [
        f"“{name}”"
        for name, families in tests.items()
        if any((t.filter(regex="^q(_|$)") < ALPHA).all(axis=1).any() for t in families.values())
    ]
    report.title = f"A plan of {counted(len(tests), 'contrast')}"
    report.lead = (
        f"At a false discovery rate of 5%, both within each model and over all "
        f"{table['tests'].sum():,} tests of the plan"
        f"{', and with and without scan quality' if contrast.quality else ''}, "
        + (f"there are findings in {listed(found)}." if found else "nothing is significant.")
    )
    for effect in effects:
        report.facts[effect.name] = f"{report.facts.get(effect.name, '')} {finding(effect)}"
    report.section(
        "All models",
        "Each row is one family of tests, which is corrected by itself. The last columns count the "
        "tests that also pass a correction over all tests of all models.",
    )
    table["term"] = table["model"].map({effect.name: effect.term_label for effect in effects})
    report.table("models", table, "How many tests pass at 5%.", headings=_CORRECTIONS)


def _section(report: Report, effect: Effect, what: str, *paragraphs: str) -> None:
    start = f"{effect.name}. " if effect.name else ""
    report.section(f"{start}{what}: {effect.title}", *paragraphs, model=effect.name)


def _marks(effect: Effect, family: str) -> str:
    also = ", both with and without scan quality" * ("q_adjusted" in effect.tests[family])
    return f"a false discovery rate of 5%{also}"


def _table(report: Report, effect: Effect, family: str) -> None:
    tests, caption = clearest(effect.tests[family]), "Every test, the clearest first."
    if family == "edges" and len(tests) > _MOST_LISTED_EDGES:
        place = "/".join(filter(None, ["contrast", effect.name, family]))
        caption = f"The clearest of {len(tests):,} edges. The result's {place}.csv has all."
        tests = tests.head(_MOST_LISTED_EDGES)
    by = "column" if family == "columns" else "view"
    tests = tests.assign(unit=tests[by].map({v: effect.unit({by: v}) for v in tests[by].unique()}))
    if family == "columns":
        tests["outcome"] = [column_label(effect.result, name) for name in tests["column"]]
    shown = [name for name in _COLUMNS if name != "partial_r" or name == effect.size]
    if len(effect.model.views) == 1:
        shown.remove("view")
    report.table(effect.file(family), tests, caption, _PRINTED, shown)


def _intervals(report: Report, effect: Effect, name: str, tests: pd.DataFrame, which: str) -> None:
    """For what has no place on the cortex."""
    made = tests.dropna(subset="t")
    drawn = made.loc[made.index.intersection(clearest(made).index[:_MOST_INTERVALS])]
    words = slice(None if len(effect.model.views) > 1 else 1)
    rows: list[charts.Row] = [
        (", ".join(effect.names(test)[words]), test[effect.size], *size_interval(test), "site")
        for test in drawn.to_dict("records")
    ]
    report.figure(
        effect.file(f"{name}_intervals"),
        interval_figure([charts.intervals("", "", effect.size_label, rows)]) if rows else None,
        f"{which}{f' (the {len(rows)} clearest tests)' if len(rows) < len(made) else ''}, with its "
        f"95% interval. To the right of zero: {effect.ends[1]}.",
    )


def _forests(report: Report, effect: Effect, family: str) -> None:
    tests = effect.tests[family]
    if len(effect.model.site_estimates) < 2 or "random_effect" not in tests:
        return
    top = clearest(tests.dropna(subset="random_effect")).head(_FORESTS).to_dict("index")
    panels = [
        forest(effect, _BLOCKS[family], row, test, "\n".join(effect.names(test)))
        for row, test in top.items()
    ]
    report.figure(
        effect.file(f"forest_{family}"),
        interval_figure(panels) if panels else None,
        f"The clearest {NOUNS[family]}s at each site that could give its own effects, with 95% "
        f"intervals. To the right of zero: {effect.ends[1]}. Random effects let the true effect "
        "differ between sites, and I² is the share of their variation that is beyond chance.",
    )


def add_regions(report: Report, effect: Effect, places: Geometry) -> None:
    """Add a section with an `effect`'s test of every region: on the brain, drawn and listed."""
    _section(report, effect, "Regions")
    tests = effect.tests["regions"]
    scale = colour_scale([tests[effect.size].to_numpy()], signed=True)
    rows = [
        Shown(
            of_view[effect.size].to_numpy(),
            effect.size_label,
            scale,
            effect.ends,
            view_name(str(view)),
            significant(of_view).to_numpy(),
        )
        for view, of_view in tests.groupby("view", sort=False)
    ]
    report.figure(
        effect.file("effects"),
        brains.on_cortex(places, *rows[:MOST_VIEWS]),
        f"{capitalised(effect.size_label)}, on one scale. Only regions with a black outline and a "
        f"dot are significant, at {_marks(effect, 'regions')}.",
    )
    unplaced = tests[~tests["region"].isin(np.array(places.regions)[places.drawn])]
    _intervals(report, effect, "regions", unplaced, "Each region that no brain shows")
    by_region = defaultdict(list)
    for row, test in tests.to_dict("index").items():
        title = capitalised(view_name(test["view"]))
        by_region[test["region"]].append(forest(effect, "measures", row, test, title))
    report.charts(
        by_region,
        clearest(tests)["region"].iloc[0],
        "Choose a region here, on a brain or in a table, for its effects with their 95% intervals. "
        f"To the right of zero: {effect.ends[1]}.",
    )
    _table(report, effect, "regions")
    _forests(report, effect, "regions")


def _regions_by_their_edges(report: Report, effect: Effect, places: Geometry, view: str) -> None:
    """For a model without regional measures, so that every region can still be looked up."""
    tests, regions = clearest(effect.tests["edges"].dropna(subset="t")), list(places.regions)
    tests = tests.assign(passes=significant(tests), order=np.arange(len(tests)))
    ends = pd.concat([tests.assign(region=tests[end]) for end in ("region_a", "region_b")])
    by_region, mean = ends.sort_values("order").groupby("region"), f"mean {effect.size_label}"
    table = pd.DataFrame(index=pd.Index(regions, name="region"))
    table["significant edges"] = by_region["passes"].sum().reindex(regions, fill_value=0)
    table[mean] = ends[ends["view"] == view].groupby("region")[effect.size].mean()
    values, where = table[mean].to_numpy(), _in_view(effect, view)
    report.figure(
        effect.file("effects"),
        brains.on_cortex(places, Shown(values, mean, colour_scale([values], True), effect.ends)),
        f"The {mean} of each region's edges{where}, significant or not.",
    )
    forests = defaultdict(list)
    top = by_region.head(_FORESTS)
    for row, test in zip(top.index, top.to_dict("records"), strict=True):
        region = test.pop("region")
        forests[region].append(forest(effect, "edges", row, test, ", ".join(effect.names(test))))
    caption = "Choose a region here, on a brain or in a table, for its clearest edges."
    report.charts(forests, tests["region_a"].iloc[0], caption)
    table = table.sort_values("significant edges", ascending=False, kind="stable").reset_index()
    caption = f"Each region's edges that pass {_marks(effect, 'edges')}, and its {mean}{where}."
    report.table(effect.file("regions"), table, caption, _PRINTED)


def _in_view(effect: Effect, view: str) -> str:
    return f" of {view_name(view)}" if len(effect.model.views) > 1 else ""


def _edges(report: Report, effect: Effect, places: Geometry) -> None:
    result, tests = effect.result, effect.tests["edges"]
    _section(report, effect, "Edges")
    if result.edges == "morphological":
        report.text(
            "An edge is the size of the difference between two regions. It has no direction, and "
            "cannot see a change that all regions share: a greater edge means a larger difference."
        )
    view = clearest(tests)["view"].iloc[0]
    if "regions" not in effect.tests:
        _regions_by_their_edges(report, effect, places, view)
    shown, where = tests[tests["view"] == view], _in_view(effect, view)
    regions, sizes = Regions(result.regions, result.region_groups), shown[effect.size].to_numpy()
    edges = Shown(as_networks(sizes), effect.size_label, colour_scale([sizes], True), effect.ends)
    passed, in_all = int(significant(shown).sum()), int(significant(tests).sum())
    top = clearest(shown).index[: np.clip(passed, 10, _MOST_DRAWN_EDGES)]
    t = shown["t"].where(shown.index.isin(top)).to_numpy()
    pairs = networks.strongest(as_networks(t), len(top))
    caption = f"The {counted(len(pairs), 'clearest edge')}{where}. "
    caption += f"At {_marks(effect, 'edges')}, {counted(in_all, 'edge passes', 'edges pass')}"
    caption += f" over all measures, and {passed:,} in this one." if where else "."
    report.figure(effect.file("glass_brain"), brains.in_glass(places, edges, pairs), caption)
    report.figure(
        effect.file("connectogram"), networks.connectogram(regions, edges, pairs), caption
    )
    caption = f"Every edge{where}, significant or not."
    report.figure(effect.file("edge_effects"), networks.heatmap(regions, edges), caption)
    matrix = as_networks(shown["effect"].to_numpy())
    add_exports(report, effect.file("effect"), matrix, places, regions, view=view)
    if where:
        passing = tests.filter(["p_holm", "q"]) < ALPHA
        passing.columns = pd.Index(["Holm", "FDR"])
        if "q_adjusted" in tests:
            passing[_CORRECTIONS["fdr_adjusted"]] = significant(tests)
        counts = passing.groupby(tests["view"], sort=False).sum().reset_index()
        report.table(effect.file("significant_edges"), counts, "How many edges pass at 5%.")
    _table(report, effect, "edges")
    _forests(report, effect, "edges")
