"""What a study's settings ask to be fitted, and on whom. Nothing here has seen any data."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, replace

from pydantic import field_validator

from augfedcbt.data.cohort import SURFACE_HOLES
from augfedcbt.data.conditions import Condition
from augfedcbt.errors import InputError
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.stage import Reading
from augfedcbt.settings.fields import SettingsGroup, Texts
from augfedcbt.studies.common.coding import CovariateSpec
from augfedcbt.studies.common.design import Design

TRAIN = "train"
# Columns that are known to measure a scan's quality. The first kind are skewed counts.
SURFACE_DEFECTS = (SURFACE_HOLES, "EulerNumber", "euler_number", "Euler")
HEAD_MOTION = (
    *("mean_fd", "func_mean_fd", "fd_mean", "MeanFD"),
    *("mean_framewise_displacement", "framewise_displacement"),
)


class CovariateSettings(SettingsGroup):
    """docs/settings.md explains each key."""

    covariates: Texts = ()
    categorical: Texts = ()
    curves: Texts = ()

    def specs(
        self, levels: Mapping[str, Texts], term: Iterable[CovariateSpec] = (), curved: bool = False
    ) -> tuple[CovariateSpec, ...]:
        """A model's columns.

        Args:
            levels: Those that the dictionary of columns declares, by column.
            term: The columns whose effect is asked for.
            curved: Every continuous covariate gets a curve.
        """
        declared = {name.casefold(): names for name, names in levels.items()}
        tested = {spec.name.casefold(): spec for spec in term}
        given = {name.casefold(): CovariateSpec(name) for name in self.covariates} | tested
        categorical, curves = ({n.casefold() for n in s} for s in (self.categorical, self.curves))
        if strangers := sorted((categorical | curves) - set(given)):
            raise InputError(
                f"categorical or curves names {strangers[0]}. Add it to covariates too."
            )
        if bent := [spec.name for key, spec in tested.items() if key in curves]:
            raise InputError(
                f"A term has one slope, so curves cannot name {bent[0]}. analysis=norms fits a "
                "curve."
            )
        return tuple(
            replace(
                spec,
                categorical=spec.categorical or key in categorical,
                curved=curved or key in curves,
                levels=declared.get(key, ()),
            )
            for key, spec in given.items()
        )


class SubsetSettings(SettingsGroup):
    """docs/settings.md explains each key."""

    where: Texts = ()
    views: Texts = ()

    @field_validator("where")
    @classmethod
    def _readable(cls, where: tuple[str, ...]) -> tuple[str, ...]:
        conditions(where)
        return where


def conditions(where: Iterable[str]) -> tuple[Condition, ...]:
    """The conditions that the texts of a `where` setting spell."""
    try:
        return tuple(map(Condition.parse, where))
    except InputError as error:
        raise InputError(str(error).removeprefix("--where ").partition(" Put the")[0]) from None


@dataclass(frozen=True)
class Model:
    """Some people, and the columns that are fitted on them.

    Attributes:
        name: Of its group of people at each site. The study's own people are "train".
        term: The name of the covariate whose effect is asked for, or the two of an interaction.
        views: Empty for all of the study's.
        features: The blocks that it is fitted to, as far as the sites have them.
        outcomes: The columns of the block "columns".
        title: Its name in a plan.
        adjusts: If it is another model with scan quality added, that model's name.
        fitted: False if it only selects people, for an analysis that fits nothing.
        small_sites: Under masks, a site may take part with fewer than its minimum of people.
        by_level: The people of each level of its term are a group too, since their sums are shown.
        robust: Its term gets robust errors, and not classical ones.
    """

    name: str = TRAIN
    covariates: tuple[CovariateSpec, ...] = ()
    term: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    views: tuple[str, ...] = ()
    features: tuple[str, ...] = ("edges", "measures")
    outcomes: tuple[str, ...] = ()
    title: str = ""
    adjusts: str = ""
    fitted: bool = True
    small_sites: bool = False
    by_level: bool = False
    robust: bool = True

    @property
    def columns(self) -> tuple[str, ...]:
        """The name of every column that it reads."""
        names = [
            *(s.name for s in self.covariates),
            *self.outcomes,
            *(c.column for c in self.where),
        ]
        return tuple(dict.fromkeys(names))

    def term_columns(self, design: Design) -> list[int]:
        """The positions of its term in the matrix of its `design`."""
        return [n for n, owner in enumerate(design.owners) if owner == ":".join(self.term)]

    def level_groups(self, design: Design) -> list[str]:
        """With `by_level`, the name of the group of each level that the term has in `design`."""
        levels = design.column(*self.term).levels if self.by_level else ()
        return [f"{self.name}-level-{number}" for number in range(len(levels))]

    def blocks(self, agreement: Agreement) -> list[str]:
        """Its `features`, less the measures if not every site has them."""
        return [block for block in self.features if block != "measures" or agreement.has_measures]

    def view_positions(self, agreement: Agreement) -> list[int]:
        """Where its views are among the study's."""
        return [n for n, view in enumerate(agreement.views) if view in self.views or not self.views]

    def shape(self, agreement: Agreement, block: str) -> tuple[int, int]:
        """A block's (views, features)."""
        if block == "columns":
            return 1, len(self.outcomes)
        regions = len(agreement.regions)
        count = regions * (regions - 1) // 2 if block == "edges" else regions
        return len(self.view_positions(agreement)), count

    def key(self, name: str) -> str:
        """What its array of this `name` is called, in a field that holds those of every model."""
        return name if self.name == TRAIN else f"{self.name}/{name}"

    def about(self, text: str) -> str:
        """A message, with the model's name before it if the study has several."""
        place = ", ".join(filter(None, [self.title, self.adjusts and "adjusted for scan quality"]))
        return f"Model {place}: {text}" if place else text

    def stopped(self, text: str) -> StudyStopped:
        """The error with which this model stops the study."""
        return StudyStopped(self.about(text) + (" Or set quality=none." if self.adjusts else ""))


@dataclass(frozen=True)
class Models:
    """All of a study's models.

    Attributes:
        quality: Columns that measure a scan's quality. The first that all sites have is used.
        needs_quality: The settings named it, so that a site without it must say so.
        described: Further columns by which the first model's people are described.
    """

    models: tuple[Model, ...] = (Model(),)
    quality: tuple[str, ...] = ()
    needs_quality: bool = False
    described: tuple[CovariateSpec, ...] = ()

    @property
    def first(self) -> Model:
        """The first model with a term, or the only one."""
        return next((model for model in self.models if model.term), self.models[0])

    def with_quality(self, column: str | None) -> list[Model]:
        """The models, and then each that has a term again with this `column` as a covariate."""
        return [
            *self.models,
            *(
                replace(
                    model,
                    name=f"{model.name}+quality",
                    covariates=(*model.covariates, CovariateSpec(column)),
                    adjusts=model.name,
                )
                for model in self.models
                if column and model.term and not _fits(model, column)
            ),
        ]

    def readings(self) -> list[Reading]:
        """For the sheet."""
        needed = self.quality if self.needs_quality else ()
        return [
            Reading(
                model.title,
                tuple(dict.fromkeys([*model.columns, *(needed if model.term else ())])),
                (
                    *(self.quality if model.term and not needed else ()),
                    *(spec.name for spec in self.described if model is self.first),
                ),
                tuple(map(str, model.where)),
                model.views,
            )
            for model in self.models
        ]


def _fits(model: Model, column: str) -> bool:
    names = [*(spec.name for spec in model.covariates), *model.outcomes]
    return column.casefold() in map(str.casefold, names)
