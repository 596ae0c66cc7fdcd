"""The report of one run."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from augfedcbt.federation.names import CONSORTIUM
from augfedcbt.federation.result import BASELINE, Result
from augfedcbt.report import networks, run_tables
from augfedcbt.report.methods_text import methods_paragraph, references
from augfedcbt.report.page import Report
from augfedcbt.report.style import BLUE, GREY, VERMILION, house_style, panels

SYNTHETIC = "These data are synthetic. No value comes from a person, and none is a finding."


@house_style()
def template_figure(result: Result, name: str = CONSORTIUM) -> Figure:
    scale = networks.colour_scale(list(result.templates.values()))
    return networks.heatmap(result.templates[name], result.regions, "edge weight", scale)


@house_style()
def run_report(result: Result) -> Report:
    trained = sum(site.subjects.train for site in result.sites.values())
    report = Report(
        f"Connectional brain template: {result.method}",
        f"{len(result.sites)} site(s), {trained} training subjects, {len(result.regions)} regions "
        f"({result.atlas or 'atlas not named'}), {len(result.views)} view(s). {_verdict(result)}",
        [SYNTHETIC] * result.synthetic + result.warnings,
    )
    for add in (_templates, _hubs, _scores, _training, _participation, _methods):
        add(report, result)
    return report


def _verdict(result: Result) -> str:
    pooled = result.pooled_scores()
    if BASELINE not in pooled or not pooled[BASELINE]:
        return ""
    gap = pooled[CONSORTIUM] / pooled[BASELINE] - 1
    return (
        f"On test subjects, the consortium's template is {abs(gap):.2%} "
        f"{'less' if gap > 0 else 'more'} central than the plain average of the training networks."
    )


def _templates(report: Report, result: Result) -> None:
    report.section("Templates", "Edges are in units of each view's scale, so a typical edge is 1.")
    report.figure("template", template_figure(result), "The consortium's template.")
    own = {name: value for name, value in result.templates.items() if name != CONSORTIUM}
    scale = networks.colour_scale(list(result.templates.values()))
    report.figure(
        "site_templates",
        networks.small_maps(own, result.regions, "edge weight", scale),
        "Each site's template, with the same order of regions and the same colours as above.",
    )
    for name, template in result.templates.items():
        report.tables[f"template_{name}"] = run_tables.matrix(template, result.regions)


def _hubs(report: Report, result: Result) -> None:
    count = len(result.regions)
    n_edges = min(2 * count, count * (count - 1) // 2, 200)
    report.section(
        "Connections and hubs",
        "In a morphological network an edge is a difference between two regions, so a hub is a "
        "region that is unlike the others.",
    )
    report.figure(
        "connectogram",
        networks.connectogram(result.template, result.regions, n_edges),
        f"The {n_edges} strongest edges of the consortium's template.",
    )
    report.table("hubs", run_tables.hubs(result), "Regions by the sum of their edges.", most=10)


def _scores(report: Report, result: Result) -> None:
    table = run_tables.scores(result)
    if table.empty:
        report.section("Scores", "No site kept test subjects aside, or let its scores leave.")
        return
    floor = f" The floor, the least that any template can reach, is {result.floor or 0:.3f}."
    report.section(
        "Scores",
        "Centeredness is the mean distance from a template to test subjects' networks. Lower is "
        "better." + floor * bool(result.floor),
    )
    report.figure(
        "scores", _score_figure(table, result.floor), "Centeredness on all test subjects."
    )
    report.table("scores", table, "Every template's centeredness at every site.")


def _score_figure(table: pd.DataFrame, floor: float | None) -> Figure:
    figure, (axes,) = panels(1, 1, (6.5, 0.24 * len(table)), (0, 1.0))
    pooled = table.set_index("template")[run_tables.POOLED]
    axes.plot(pooled, range(len(pooled)), "o", color=BLUE)
    axes.set_yticks(range(len(pooled)), pooled.index)
    axes.set(ylim=(len(pooled) - 0.5, -0.5), xlabel="centeredness (lower is better)")
    axes.grid(axis="y", color="#e5e5e5")
    lines = {"floor": (floor, "black", "-"), BASELINE: (pooled.get(BASELINE), VERMILION, "--")}
    for label, (value, colour, dashes) in lines.items():
        if value is not None:
            axes.axvline(value, color=colour, linestyle=dashes, linewidth=1, label=label)
    if axes.get_legend_handles_labels()[0]:
        figure.legend(loc="outside upper right", ncols=2)
    return figure


def _training(report: Report, result: Result) -> None:
    history = run_tables.history(result)
    if history.empty or history.drop(columns=["site", "round"]).isna().all(axis=None):
        report.section("Training", "This folder holds no figures on training.")
        return
    report.section("Training")
    marked = " In the shaded rounds, sites also train on generated subjects."
    report.figure(
        "convergence",
        _convergence(history, result.augment_round),
        "Each site's mean loss in a round, and its template's centeredness on its validation "
        "subjects." + marked * (result.augment_round is not None),
    )
    report.tables["convergence"] = history
    if not (generators := run_tables.generators(result)).empty:
        report.table(
            "generators",
            generators,
            "Each generator's mean absolute error on validation subjects, beside that of the "
            "site's median networks. A useful generator has the lower one.",
        )


def _convergence(history: pd.DataFrame, augment_round: int | None) -> Figure:
    sites = history.groupby("site", sort=False)
    figure, all_axes = panels(len(sites), 4, (2.5, 2.0), (0.4, 0.6))
    lines = {"loss": (BLUE, "-"), "validation_centeredness": (VERMILION, "--")}
    last = history["round"].max() + 0.5
    for axes, (name, own) in zip(all_axes, sites, strict=True):
        for metric, (colour, dashes) in lines.items():
            values, label = np.array(own[metric], dtype=float), metric.replace("_", " ")
            axes.plot(own["round"], values, dashes, color=colour, marker=".", ms=2, label=label)
        if augment_round is not None:
            axes.axvspan(augment_round + 0.5, last, color=GREY, alpha=0.15, lw=0, label="augmented")
        axes.set(title=name, xlim=(0.5, last))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=True))
        axes.yaxis.set_major_locator(MaxNLocator(4))
    figure.supxlabel("round", fontsize=9)
    figure.supylabel("distance", fontsize=9)
    figure.legend(*all_axes[0].get_legend_handles_labels(), loc="outside upper left", ncols=3)
    return figure


def _participation(report: Report, result: Result) -> None:
    report.section("Sites", *([] if result.incidents else ["No site dropped out of any step."]))
    report.table("cohorts", run_tables.cohorts(result), "Subjects, and the rounds each trained in.")
    if result.incidents:
        incidents = pd.DataFrame(
            incident.model_dump() | {"round": incident.round or ""} for incident in result.incidents
        )
        report.table("dropouts", incidents, "Who dropped out, when and why.", most=40)


def _methods(report: Report, result: Result) -> None:
    paragraph = methods_paragraph(result)
    report.section("Methods", paragraph, "References: " + " ".join(references(paragraph)))
    report.section("Settings")
    scales = pd.DataFrame({"view": result.views, "scale": result.view_scale})
    report.table("view_scales", scales, "What each view was divided by.")
    report.table("settings", run_tables.pairs(result.settings, "setting"), "Settings and seed.")
    report.table("versions", run_tables.pairs({**result.versions}, "software"), "Versions.")
