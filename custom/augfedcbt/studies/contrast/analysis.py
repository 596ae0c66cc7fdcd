"""Do the groups differ? One term for each model, tested on each of its features."""

from dataclasses import dataclass, replace

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.disclosure.declarations import Masking
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Analysis, Answers, Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.study import StudySettings
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.least_squares import pseudo_inverse
from augfedcbt.studies.common.model_check import checked_models
from augfedcbt.studies.common.models import Model, Models
from augfedcbt.studies.common.screening import screening_of
from augfedcbt.studies.common.table_one import TableOne, withheld_columns
from augfedcbt.studies.contrast.estimates import ModelFit
from augfedcbt.studies.contrast.own_effects import FEWEST_FOR_RANDOM_EFFECTS, BySite, OwnEffects
from augfedcbt.studies.contrast.plan import planned_models
from augfedcbt.studies.contrast.result import Contrast
from augfedcbt.studies.contrast.stage import FitModels, Fitted
from augfedcbt.studies.opening import EVERYONE, opening_stages


@dataclass(frozen=True)
class Features(Stage):
    """Checks that each model has something to test, and makes an absent edge a missing one."""

    models: Models
    name, title, preliminary = "features", "Checking the features", True

    def answers(self) -> Answers:
        return {}

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not data.cohort.mean_views or not site.has_agreed:
            return data
        return replace(data, cohort=_without_absent_edges(data.cohort))

    def run(self, server: Server) -> None:
        for model in self.models.models:
            if lacking := [view for view in model.views if view not in server.agreement.views]:
                known = ", ".join(server.agreement.views)
                raise model.stopped(f"No view is named {lacking[0]}. Choose from {known}.")
            if not model.blocks(server.agreement):
                raise model.stopped(
                    "Not every cohort has regional measures. Set features=edges, or import the "
                    "measures again."
                )


def _without_absent_edges(cohort: Cohort) -> Cohort:
    means = np.isin(cohort.views, cohort.mean_views)
    absent = (cohort.networks == 0) & means & ~np.eye(len(cohort.regions), dtype=bool)[..., None]
    return replace(cohort, networks=np.where(absent, np.nan, cohort.networks))


@dataclass(frozen=True)
class Assemble(Stage):
    """Makes the result's `Contrast` of what the stages before it have found."""

    models: Models
    name, title = "assembly", "Assembling the tests"

    def answers(self) -> Answers:
        return {}

    def run(self, server: Server) -> None:
        """Nothing more is asked of the sites."""

    def add_to_result(self, server: Server, result: Result) -> None:
        from augfedcbt.studies.contrast.findings import add_remarks

        enrolled, tested = enrolment_of(server), [m for m in self.models.models if m.term]
        columns = (column for design in enrolled.designs.values() for column in design.columns)
        quality = (enrolled.quality or "").casefold()
        contrast = Contrast(
            models={model.title: self._model_fit(server, model) for model in tested},
            quality=next((column for column in columns if column.name.casefold() == quality), None),
        )
        result.add(contrast)
        if any(
            "measures" in m.features and "measures" not in m.blocks(result) for m in tested
        ) and result.edges in ("morphological", "unknown"):
            result.notes.append(
                "Not every cohort has regional measures, so only edges were tested. If the source "
                "has measures, import it again."
            )
        if screening_of(server).missing:
            result.notes.append(
                "Some people lack a value, so each test rests on the n who have it."
            )
            if result.edges == "structural":
                result.notes[-1] += (
                    " In a matrix of means, such as FA, 0 is an absent edge, so an effect is one "
                    "of size among those who have the edge."
                )
        if server.masking is Masking.ALL:
            pooled = (p for model in contrast.models.values() for p in model.pooled.values())
            result.notes.append(
                "Everything was masked, so there are no forest plots and no site's own effects."
            )
            if not all(model.pooled for model in contrast.models.values()):
                result.notes[-1] += (
                    " A model has no heterogeneity unless three sites can each fit it safely alone "
                    "and let their effects be used."
                )
            elif any(p[-1].any() and not p[1].any() for p in pooled):
                result.notes[-1] += (
                    f" Random effects need {FEWEST_FOR_RANDOM_EFFECTS} sites, as fewer could "
                    "be solved for from the sums."
                )
        if result.edges == "morphological" and any("edges" in m.features for m in tested):
            result.notes.append(
                "The sites were not compared on edges, as a site's own figures for differences of "
                "regions would show its people."
            )
        add_remarks(contrast, result, asked=bool(self.models.quality))

    def _model_fit(self, server: Server, model: Model) -> ModelFit:
        enrolled, checked = enrolment_of(server), checked_models(server)
        fitted, by_site = (
            server.recall(FitModels.name, Fitted),
            server.recall(OwnEffects.name, BySite),
        )
        design, blocks = enrolled.designs[model.name], fitted.models[model.name]
        term, agreement = design.column(":".join(model.term)), server.agreement
        fit = ModelFit(
            term=term,
            crossed=list(map(design.column, design.interaction)),
            covariates=[column for column in design.columns if column.name != term.name],
            where=list(map(str, model.where)),
            views=[agreement.views[view] for view in model.view_positions(agreement)],
            outcomes=list(model.outcomes),
            errors="robust" if model.robust else "classical",
            people=checked.people[model.name],
            blocks=blocks,
            pooled={
                b: by_site.pooled[model.key(b)] for b in blocks if model.key(b) in by_site.pooled
            },
        )
        for block in blocks:
            for site, estimates in by_site.sites.get(model.key(block), {}).items():
                fit.site_estimates.setdefault(site, {})[block] = estimates
        # The groups of a model on a subset would give the cells that Table 1 withholds.
        chosen_by = {name.casefold() for name in (*model.term, *(c.column for c in model.where))}
        if not fit.crossed and (
            model is self.models.first or not chosen_by & withheld_columns(server)
        ):
            counts = zip(design.levels, checked.levels[model.name], strict=True)
            fit.group_sizes = [count for (name, _), count in counts if name == term.name]
        quality = (enrolled.quality or "").casefold()
        twins = [m for m in self.models.with_quality(enrolled.quality) if m.adjusts == model.name]
        if quality in {c.name.casefold() for c in fit.covariates} - set(
            map(str.casefold, model.term)
        ):
            twins = [model]
        for twin in twins:
            # A block that was withheld whole must not look as if no finding had survived.
            fit.adjusted = {b: e for b, e in fitted.models[twin.name].items() if e.error.any()}
            design = enrolled.designs[twin.name]
            spare = checked.people[twin.name] - checked.strata[twin.name]
            fit.quality_t, fit.quality_df = _balance(
                twin, design, checked.gram[twin.name], quality, spare
            )
        return fit


def _balance(
    model: Model, design: Design, gram: np.ndarray, quality: str, spare: int
) -> tuple[list[float], int]:
    """The classical t of each of the term's columns, and its df, with scan quality as the outcome.

    Args:
        spare: The people, less the scanners.
    """
    outcome = np.array([owner.casefold() == quality for owner in design.owners])
    if not outcome.any():
        return [], 0
    position, others = outcome.argmax(), np.diag(~outcome).astype(float)
    inverse, estimable = pseudo_inverse(others @ gram @ others)
    coefficients, columns = inverse @ gram[position], model.term_columns(design)
    df = spare - round(estimable.sum())
    variance = (gram[position, position] - coefficients @ gram[position]) / df
    if variance < 1e-12:
        return [], 0
    return (coefficients[columns] / np.sqrt(variance * np.diag(inverse)[columns])).tolist(), df


def _stages(choices: Choices) -> list[Stage]:
    models = planned_models(choices)
    return [
        *opening_stages(choices, models=models, before_models=[Features(models)]),
        FitModels(models),
        OwnEffects(models, masked=choices.take(StudySettings).secure is True),
        # After the sites' own effects, so that a site's ledger has its sample with their weights.
        TableOne(models),
        Assemble(models),
    ]


CONTRAST = Analysis(_stages, (Contrast,), lambda given: EVERYONE)
