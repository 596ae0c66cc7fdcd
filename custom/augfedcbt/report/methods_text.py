"""A paragraph for a paper's methods section, built from what a run really did."""

import re
from collections.abc import Sequence

from augfedcbt.data.labels import view_name
from augfedcbt.federation.result import Result
from augfedcbt.report.people import characteristics
from augfedcbt.report.wording import (
    column_label,
    condition_text,
    counted,
    group_name,
    listed,
    people_at_sites,
)
from augfedcbt.settings.study import FEWEST_MASKED_SITES
from augfedcbt.studies.common.design import Column
from augfedcbt.studies.common.participants import Participants
from augfedcbt.studies.contrast.estimates import ModelFit
from augfedcbt.studies.contrast.result import Contrast
from augfedcbt.studies.harmonization.stage import Harmonization
from augfedcbt.studies.norms.result import Norms, transform
from augfedcbt.studies.template.analysis import method_text
from augfedcbt.studies.template.private.stage import Privacy
from augfedcbt.studies.template.result import Templates, pooled_scores

_ATLAS_SOURCES = {
    "Desikan-Killiany": " (Desikan et al., 2006)",
    "DKT": " (Klein and Tourville, 2012)",
    "Destrieux": " (Destrieux et al., 2010)",
}
_EDGES = {
    "morphological": "the absolute difference between two regions' values of a measure",
    "functional": "the functional connectivity between two regions",
    "structural": "the structural connectivity between two regions",
    "unknown": "the weight that the sites supplied for a pair of regions",
}


def methods_paragraph(result: Result) -> str:
    """Who was studied, what an edge is, what was fitted, and how privately."""
    writers = (_people, _networks, _harmonization, _template, _contrast, _norms, _privacy)
    sentences = [sentence for write in writers for sentence in write(result)]
    sentences.append(
        f"We used augfedcbt {result.versions['augfedcbt']}, a plugin for NVIDIA FLARE (Roth et "
        f"al., 2022), with seed {result.seed}."
    )
    return " ".join(filter(None, sentences))


def _column(result: Result, column: Column) -> str:
    label = column_label(result, column.name)
    if not column.curved:
        return label
    return f"{label} (a natural cubic spline{' in its logarithm' if column.logarithmic else ''})"


def _columns(result: Result, columns: Sequence[Column], *more: str) -> str:
    return listed([*(_column(result, column) for column in columns), *more])


def _people(result: Result) -> list[str]:
    kept = [
        f"{count:,} for {purpose}"
        for group, purpose in {"validation": "validation", "test": "testing"}.items()
        if (count := sum(site.count(group) for site in result.sites.values()))
        and not result.copy_of_site
    ]
    data = "synthetic data standing for" if result.synthetic else "data from"
    more = f", and kept a further {listed(kept)}" if kept else ""
    sentences = [f"We analysed {data} {people_at_sites(result)}{more}."]
    if participants := result.part(Participants):
        for row in participants.tables(result)["groups"].to_dict("records"):
            sentences.append(_demographics(result, participants, row))
    if exclusions := [_exclusion(reason, count) for reason, count in result.exclusions.items()]:
        sentences.append(f"The sites excluded {listed(exclusions)}.")
    if lost := sorted({incident.site for incident in result.incidents}):
        sentences.append(f"{listed(lost)} missed at least one step of the study.")
    return sentences


def _exclusion(reason: str, count: int) -> str:
    """A reason is either what the scans were, as in "that lack a view", or a noun."""
    words = reason.partition(" (")[0].replace("that lack ", "that lacked ")
    return f"{counted(count, 'scan')} {'for ' if words.startswith('a ') else ''}{words}"


def _demographics(result: Result, participants: Participants, row: dict) -> str:
    columns = participants.design.columns
    details = characteristics(result, columns, row)
    if len(participants.groups) == 1:
        return f"The sample had these characteristics: {details}." if details else ""
    term = next((c.name for c in reversed(columns) if list(c.levels) == participants.groups), "")
    group = group_name(column_label(result, term), row["group"])
    size = counted(row["people"], "person", "people")
    return f"The group “{group}” had {size}{f' ({details})' if details else ''}."


def _networks(result: Result) -> list[str]:
    source = _ATLAS_SOURCES.get(result.atlas, "")
    atlas = f" of the {result.atlas} atlas{source}" if result.atlas else ""
    named = not any(re.fullmatch(rf"view_\d+|{result.edges}", view) for view in result.views)
    views = f" ({listed(map(view_name, result.views))})" if named else ""
    kind = "morphological" if result.from_measures else result.edges
    signs = ", and could be negative" if result.signed else ""
    networks = f"{len(result.views)} networks" if len(result.views) > 1 else "one network"
    return [
        f"Each person had {networks}{views} over {len(result.regions):,} regions{atlas}.",
        f"An edge was {_EDGES[kind]}{signs}.",
    ]


def _harmonization(result: Result) -> list[str]:
    if (fit := result.part(Harmonization)) is None:
        return []
    blocks = listed(
        {"edges": "edges", "measures": "regional measures"}[block] for block in fit.fits
    )
    kept = f", preserving {_columns(result, fit.design.columns)}" if fit.design.columns else ""
    return [
        f"Site effects were removed from the {blocks} with ComBat (Johnson et al., 2007; Fortin et "
        f"al., 2018) in its distributed form (Chen et al., 2022){kept}.",
        "It was fitted without the test subjects." if fit.held_out else "",
        "" if "edges" in fit.fits else "Networks were then built from the harmonised measures.",
    ]


def _template(result: Result) -> list[str]:
    if not result.part(Templates):
        return []
    private = result.part(Privacy)
    scale = "a private estimate of its typical edge" if private else "its mean absolute edge"
    sentences = [
        "To estimate a connectional brain template (CBT), each network was divided by "
        + ("a given scale." if result.settings["view_scale"] else f"{scale} in the consortium.")
    ]
    if private:
        return [
            *sentences,
            "The template is two noisy steps of Weiszfeld's iteration (Vardi and Zhang, 2000) "
            "towards the geometric median, with each person's contribution bounded.",
        ]
    sentences.append(method_text(result))
    if pooled_scores(result):
        sentences.append(
            "Centeredness is a template's mean Frobenius distance to the test subjects' networks."
        )
    return sentences


def _contrast(result: Result) -> list[str]:
    if (contrast := result.part(Contrast)) is None:
        return []
    sentences = [_model(result, name, model) for name, model in contrast.models.items()]
    errors = {model.errors for model in contrast.models.values()}
    sentences.append(
        "Each fit was computed from sums over sites, and equals ordinary least squares on the "
        "pooled data."
    )
    if "robust" in errors:
        sentences.append(
            f"{'Unless said otherwise, s' if len(errors) > 1 else 'S'}tandard errors were "
            "heteroscedasticity-robust (HC2), with small-sample degrees of freedom "
            "(Bell and McCaffrey, 2002)."
        )
    for name, model in contrast.models.items():
        if model.pooled_errors:
            ratios = (
                "the largest of its two regional measures' ratios and the mean of all edges'."
                if "measures" in model.blocks
                else "the larger of the mean ratios of its two regions' edges."
            )
            sentences.append(
                f"To protect participants, the errors of {model.pooled_errors}"
                f"{f' of model “{name}”' if name else ''} were pooled by region. Each edge's "
                "classical variance was multiplied by a ratio of HC2 to classical variance: "
                + ratios
            )
    plan = ", and also over all tests of all models" if "" not in contrast.models else ""
    sentences.append(
        "Two-sided p-values were corrected for the family-wise error (Holm, 1979) and the false "
        "discovery rate (Benjamini and Hochberg, 1995) within each of those families of tests"
        f"{plan}."
    )
    if contrast.quality:
        logarithm = "the logarithm of one plus " if contrast.quality.compressed else ""
        sentences.append(
            f"We repeated each fit with {logarithm}{_column(result, contrast.quality)}, a measure "
            "of scan quality, as a further covariate."
        )
    masked = [block for model in contrast.models.values() for block in model.pooled.values()]
    if masked and not any(block[1].any() for block in masked):
        sentences.append(
            "We measured the heterogeneity of the sites' own estimates by I² (Higgins and "
            "Thompson, 2002)."
        )
    elif masked or any(len(m.site_estimates) > 1 for m in contrast.models.values()):
        sentences.append(
            "The own estimates of the sites that could release them were also pooled with random "
            "effects (DerSimonian and Laird, 1986; intervals by Hartung and Knapp, 2001), with I² "
            "for their heterogeneity (Higgins and Thompson, 2002)."
        )
    return sentences


def _model(result: Result, name: str, model: ModelFit) -> str:
    outcomes = listed(column_label(result, outcome) for outcome in model.outcomes)
    kinds = {"measures": "regional measures", "edges": "edges", "columns": outcomes}
    families = listed(
        f"{kinds[block]} ({counted(int((estimates.error > 0).sum()), 'test')})"
        for block, estimates in model.blocks.items()
    )
    term = _column(result, model.term)
    if model.crossed:
        term = f"the interaction of {_columns(result, model.crossed)}"
    elif model.term.categorical:
        term += f" (reference: {model.term.levels[0]})"
    start = f"In model “{name}” ({counted(model.people, 'person', 'people')}), we" if name else "We"
    views = f" in {listed(map(view_name, model.views))}" if name and not model.outcomes else ""
    where = listed(condition_text(result, condition) for condition in model.where)
    among = where and f" among those with {where}"
    adjusted = _columns(result, model.covariates, "site (a fixed effect)")
    errors = ", with classical standard errors" if model.errors == "classical" else ""
    return (
        f"{start} regressed {families}{views} on {term}{among}, adjusting for {adjusted}{errors}."
    )


def _norms(result: Result) -> list[str]:
    if (norms := result.part(Norms)) is None:
        return []
    values = "regional measure" if "measures" in norms.fits else "node strength"
    terms = _columns(result, norms.design.columns, "an offset for each site")
    varying = any(spread.of_view.any() for spread in norms.spreads.values())
    logged = [
        view_name(view)
        for number, view in enumerate(result.views)
        if transform(result, norms.regional[0], number).knee
    ]
    return [
        f"For a normative model, we regressed every {values} and edge on {terms}, from sums over "
        "sites.",
        f"We modelled {listed(logged)} on an inverse hyperbolic sine scale." if logged else "",
        "Regional residuals were divided by their expected absolute value"
        f"{', itself a function of the covariates,' if varying else ''} and mapped to z-scores "
        "through their empirical distribution in the consortium.",
    ]


def _privacy(result: Result) -> list[str]:
    sentences = ["The sites shared only aggregates, and no person's record."]
    private = result.part(Privacy)
    if result.settings.get("secure") is True:
        unmasked = "" if private else ", apart from each site's counts and its coding of covariates"
        sentences.append(
            "With secure aggregation (Bonawitz et al., 2017), the server read only totals over at "
            f"least three sites{unmasked}."
        )
    elif result.settings.get("secure") and len(result.sites) >= FEWEST_MASKED_SITES:
        sentences.append(
            "Sums over people were read only as totals over at least three sites, by secure "
            "aggregation (Bonawitz et al., 2017)."
        )
    if private is None:
        return [*sentences, "No differential privacy was applied."]
    colluding = private.colluding_sites
    trust = f"at most {counted(colluding, 'site')}" if colluding else "no site"
    return [
        *sentences,
        f"The template is differentially private (ε = {private.epsilon:g}, δ = {private.delta:g}) "
        "for the addition or removal of one person. The sites added shares of discrete Gaussian "
        f"noise, assuming that {trust} colluded with the server.",
    ]
