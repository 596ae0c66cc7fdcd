"""From a contrast's settings to its models. A plan is a contrast with named models."""

from typing import Annotated, Any, Literal

from pydantic import Field, field_validator

from augfedcbt.errors import InputError
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.fields import Listed, Name, SettingsGroup, Texts, Validated, refuse_unknown
from augfedcbt.settings.study import StudySettings
from augfedcbt.studies.checks.settings import CheckSettings
from augfedcbt.studies.common.coding import CovariateSpec
from augfedcbt.studies.common.models import (
    HEAD_MOTION,
    SURFACE_DEFECTS,
    TRAIN,
    CovariateSettings,
    Model,
    Models,
    SubsetSettings,
    conditions,
)
from augfedcbt.studies.opening import declared_levels

MOST_MODELS = 50
_BLOCKS = ("edges", "measures", "columns")
_NO_QUALITY = ("none", "false")
Features = Annotated[tuple[Literal["edges", "measures", "columns"], ...], Listed]
Errors = Literal["robust", "classical"]


class ModelSettings(Validated):
    """One model of a plan. A key that is None is taken from the top level."""

    term: str | None = None
    reference: str | None = None
    covariates: Texts | None = None
    categorical: Texts | None = None
    curves: Texts | None = None
    where: Texts | None = None
    views: Texts | None = None
    features: Features | None = None
    outcomes: Texts | None = None
    errors: Errors | None = None


class ContrastSettings(SettingsGroup):
    """docs/settings.md explains each key."""

    term: str | None = None
    reference: str | None = None
    features: Features = ()
    outcomes: Texts = ()
    errors: Errors = "robust"
    quality: str | None = None
    models: dict[Name, ModelSettings] = Field(default_factory=dict, max_length=MOST_MODELS)

    @field_validator("quality", mode="before")
    @classmethod
    def _switched_off(cls, quality: Any) -> Any:
        return "none" if quality is False else quality

    @field_validator("models", mode="before")
    @classmethod
    def _entries(cls, models: Any) -> Any:
        if not isinstance(models, dict | None):
            raise ValueError("expected a name for each model, as in {boys: {where: [sex=M]}}.")
        # Each gets a folder, and some file systems ignore letter case.
        if len({str(name).casefold() for name in models or ()}) < len(models or ()):
            raise ValueError("two names differ only in their letter case. Rename one.")
        for name, entry in (models or {}).items():
            if isinstance(entry, dict):
                advice = f"A model takes {', '.join(ModelSettings.model_fields)}."
                refuse_unknown(entry, ModelSettings.model_fields, f"model {name}", advice)
        return {name: entry or {} for name, entry in (models or {}).items()}


def planned_models(choices: Choices) -> Models:
    """The models that a contrast's settings ask for, or an InputError."""
    settings, dictionary = choices.take(ContrastSettings), choices.take(CheckSettings)
    models = []
    for title, entry in (settings.models or {"": ModelSettings()}).items():
        try:
            models.append(_model(choices, title, entry))
        except InputError as error:
            raise InputError(f"Model {title}: {error}" if title else str(error)) from None
    first = {spec.name.casefold() for spec in models[0].covariates}
    described = tuple(
        CovariateSpec(name, levels=entry.levels)
        for name, entry in dictionary.columns.items()
        if name.casefold() not in (*first, (dictionary.family or "").casefold())
    )
    if settings.models and choices.take(StudySettings).harmonize:
        # ComBat has people of its own, and preserves what the top level names.
        term = _term(settings.term, settings.reference) if settings.term else []
        covariates = choices.take(CovariateSettings).specs(declared_levels(choices), term)
        models.insert(0, Model(covariates=covariates))
    if settings.quality is None:
        return Models(tuple(models), (*SURFACE_DEFECTS, *HEAD_MOTION), False, described)
    quality = () if settings.quality.casefold() in _NO_QUALITY else (settings.quality,)
    return Models(tuple(models), quality, bool(quality), described)


def _term(text: str, reference: str | None, of: str | None = None) -> list[CovariateSpec]:
    """One column, or an interaction's two. `reference` is a level of the first, or else `of`."""
    names = [name.strip() for name in text.split(":")]
    if len(names) > 2 or not all(names) or len(set(map(str.casefold, names))) < len(names):
        raise InputError(f"term={text}: expected one column, or two as in term=group:age.")
    owner = (of or names[0]).casefold()
    return [
        CovariateSpec(name, True, reference=reference)
        if reference is not None and name.casefold() == owner
        else CovariateSpec(name)
        for name in names
    ]


def _model(choices: Choices, title: str, entry: ModelSettings) -> Model:
    top, shared = choices.take(ContrastSettings), choices.take(CovariateSettings)
    subset, harmonize = choices.take(SubsetSettings), choices.take(StudySettings).harmonize
    if not (text := entry.term or top.term):
        raise InputError("analysis=contrast needs the column to test, as in term=diagnosis.")
    if entry.reference is not None:
        term = _term(text, entry.reference)
    else:
        term = _term(text, top.reference, (top.term or "").partition(":")[0].strip() or None)
    names = shared.covariates if entry.covariates is None else entry.covariates
    tested = {spec.name.casefold() for spec in term}

    def chosen(given: Texts | None, default: Texts, usable: set[str]) -> Texts:
        """In a plan, a default applies only to the columns that this model has."""
        inherited = tuple(name for name in default if not title or name.casefold() in usable)
        return inherited if given is None else given

    present = {name.casefold() for name in names}
    covariates = CovariateSettings(
        covariates=names,
        categorical=chosen(entry.categorical, shared.categorical, present | tested),
        curves=chosen(entry.curves, shared.curves, present - tested),
    ).specs(declared_levels(choices), term)
    features, outcomes = _features(top, entry)
    if both := [name for name in outcomes if name.casefold() in present | tested]:
        raise InputError(f"{both[0]} is both an outcome and a covariate. Take it out of one.")
    views = subset.views if entry.views is None else entry.views
    return Model(
        name=f"model-{title}" if title else TRAIN,
        covariates=covariates,
        term=tuple(spec.name for spec in term),
        where=conditions(subset.where if entry.where is None else entry.where),
        views=views,
        features=features,
        outcomes=outcomes,
        title=title,
        small_sites=bool(title) or not harmonize,
        robust=(entry.errors or top.errors) == "robust",
    )


def _features(top: ContrastSettings, entry: ModelSettings) -> tuple[Texts, Texts]:
    """A model's blocks and outcomes. Naming outcomes is enough to have them tested."""
    outcomes = top.outcomes if entry.outcomes is None else entry.outcomes
    features: Texts = entry.features or top.features
    if entry.outcomes and not entry.features and "columns" not in features:
        features = ("columns",)
    features = features or (("columns",) if outcomes else ("edges", "measures"))
    if "columns" in features and not outcomes:
        raise InputError("features=columns needs the columns to test, as in outcomes=eTIV.")
    unused = entry.outcomes if top.models else outcomes
    if unused and "columns" not in features:
        raise InputError("outcomes are tested only with features=columns. Add that to features.")
    blocks = tuple(block for block in _BLOCKS if block in features)
    return blocks, tuple(dict.fromkeys(outcomes)) if "columns" in features else ()
