"""The stages that every analysis starts with."""

from collections.abc import Sequence
from dataclasses import replace

from augfedcbt.federation.stage import Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.study import StudySettings
from augfedcbt.studies.checks.settings import CheckSettings
from augfedcbt.studies.checks.stage import check_stage
from augfedcbt.studies.common.admission import Admit
from augfedcbt.studies.common.covariates import Enrol
from augfedcbt.studies.common.differences import ScreenDifferences
from augfedcbt.studies.common.model_check import CheckModels
from augfedcbt.studies.common.models import (
    CovariateSettings,
    Model,
    Models,
    SubsetSettings,
    conditions,
)
from augfedcbt.studies.common.participants import Participants
from augfedcbt.studies.common.scale import Scale, ScaleSettings
from augfedcbt.studies.common.screening import ScreenValues
from augfedcbt.studies.common.subsets import Subset
from augfedcbt.studies.common.table_one import TableOne
from augfedcbt.studies.common.turnover import HideTurnover
from augfedcbt.studies.harmonization.stage import Harmonization, Harmonize, SiteEffects

OPENING_PARTS = (Participants, Harmonization, SiteEffects)
# The defaults of an analysis that tests nothing on held-out people.
EVERYONE = {"test_fraction": 0.0, "validation_fraction": 0.0}


def opening_stages(
    choices: Choices,
    *,
    modelled: bool = False,
    curved: bool = False,
    models: Models | None = None,
    before_models: Sequence[Stage] = (),
    read_alone: bool = False,
    pooled: bool = True,
    averaged: bool = False,
) -> list[Stage]:
    """Check the data, agree on covariates and scales, admit people, and perhaps harmonise.

    Args:
        modelled: The analysis itself fits the `covariates`, to the people that `where` selects.
        curved: Every continuous covariate gets a curve.
        models: In place of that one model. Whoever gives models with terms adds `TableOne` later.
        before_models: Stages to run once the sites have agreed on their layout.
        read_alone: The server reads something of each site by itself, such as its template.
        pooled: The analysis sums brain values over all sites' people.
        averaged: Those sums are of `Sample.networks`.
    """
    harmonize = choices.take(StudySettings).harmonize
    modelled = modelled or bool(models and models.first.term)
    models = models or Models((study_model(choices, modelled, curved),))
    fitted = any(model.fitted for model in models.models)
    enrols = fitted or any(model.where for model in models.models)
    selective = all(model.where for model in models.models)
    tested = tuple(model for model in models.models if model.term) or models.models
    specs = [spec for model in models.models for spec in model.covariates]
    readings = models.readings()
    checks = check_stage(
        choices,
        columns=[name for reading in readings for name in reading.columns],
        optional=[name for reading in readings for name in reading.optional],
        categorical=[spec.name for spec in specs if spec.categorical],
        whole=read_alone or not modelled,
        tests=bool(models.first.term),
        one_scanner=harmonize or (modelled and not models.first.term),
    )
    stages: list[Stage] = [Subset(_views(tested), declared=not enrols), checks, *before_models]
    stages += [HideTurnover(selective or read_alone), Enrol(models)] if enrols else []
    stages.append(Admit(models, ("test",) if harmonize else (), read_alone))
    stages += [CheckModels(models)] if fitted else []
    if pooled or harmonize:
        screened = Models() if harmonize else models
        stages.append(ScreenValues(screened, fitted, averaged=averaged and not harmonize))
    differences = [ScreenDifferences(models)] if fitted else []
    stages += [] if harmonize and modelled else differences
    stages.append(Scale(choices.take(ScaleSettings)))
    stages += [TableOne(models)] if fitted and not models.first.term else []
    stages += [Harmonize()] if harmonize else []
    if harmonize and pooled:
        screened = replace(models, models=tested)
        stages.append(ScreenValues(screened, folds=True, harmonized=True, averaged=averaged))
    return stages + (differences if harmonize and modelled else [])


def study_model(choices: Choices, modelled: bool = False, curved: bool = False) -> Model:
    """The study's own people, with the covariates that it or its harmonisation fits."""
    subset = choices.take(SubsetSettings)
    model = Model(where=conditions(subset.where), views=subset.views, fitted=False)
    if not (modelled or choices.take(StudySettings).harmonize):
        return model
    return replace(
        model,
        covariates=choices.take(CovariateSettings).specs(declared_levels(choices), (), curved),
        features=("edges", "strengths", "measures") if modelled else model.features,
        fitted=True,
    )


def declared_levels(choices: Choices) -> dict[str, tuple[str, ...]]:
    """By column, the levels that the dictionary of columns gives it."""
    return {name: entry.levels for name, entry in choices.take(CheckSettings).columns.items()}


def _views(models: Sequence[Model]) -> tuple[str, ...]:
    """Those that any model needs. Empty for all."""
    needed = [model.views for model in models if model.features != ("columns",)]
    return tuple(dict.fromkeys(view for views in needed for view in views)) if all(needed) else ()
