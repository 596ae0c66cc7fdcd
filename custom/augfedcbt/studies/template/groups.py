"""`by=COLUMN`: a template for each level, and the regions in which the levels differ.

One model is trained without the labels, and gives every subject a CBT. Each edge of those is then
regressed on the column, with site and the covariates. A level's template is the consortium's plus
that level's effect, and a region's test is that of its mean edge.
"""

import math
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Refusal, Sent, Use
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.disclosure.stand_ins import TemplateScreen
from augfedcbt.errors import InputError
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.sums import Shapes
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.fields import SettingsGroup
from augfedcbt.settings.study import StudySettings
from augfedcbt.studies.common.coding import CovariateSpec
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.enrolment import design_of, site_design
from augfedcbt.studies.common.least_squares import pseudo_inverse
from augfedcbt.studies.common.model_check import checked_models
from augfedcbt.studies.common.models import TRAIN, CovariateSettings, Model, Models
from augfedcbt.studies.common.table_one import TableOne
from augfedcbt.studies.contrast.estimates import ModelFit
from augfedcbt.studies.contrast.plan import ContrastSettings
from augfedcbt.studies.contrast.stage import FitModels, Fitted
from augfedcbt.studies.opening import declared_levels, study_model
from augfedcbt.studies.template.method import Method
from augfedcbt.studies.template.result import STRENGTHS, Groups, templates_of
from augfedcbt.studies.template.training import Training, TrainingState
from augfedcbt.studies.template.training_site import Progress, SiteTraining


class GroupSettings(SettingsGroup):
    """docs/settings.md explains each key."""

    by: str | None = None
    reference: str | None = None

    def idle_keys(self) -> set[str]:
        return set() if self.by else {"by", "reference"}


@dataclass(frozen=True)
class _OfStrengths(Model):
    """Its one block has a column for each region, which `LevelEffects` fills."""

    def shape(self, agreement: Agreement, block: str) -> tuple[int, int]:
        return 1, len(agreement.regions)


def group_model(choices: Choices, method: Method) -> Model | None:
    """The people and the columns of a study by this `method`, if its `choices` have `by`."""
    settings = choices.take(GroupSettings)
    if not settings.by:
        return None
    if not method.federated:
        raise InputError(
            f"by={settings.by} needs one model for all sites, and with {method.name} each has its "
            "own. Choose a federated method, such as augfedcbt."
        )
    if choices.take(StudySettings).harmonize:
        raise InputError(f"by={settings.by} already adjusts for site. Leave harmonize out.")
    if "," in settings.by or ":" in settings.by:
        raise InputError(f"by={settings.by}: expected one column. Put others in covariates.")
    term = CovariateSpec(settings.by, categorical=True, reference=settings.reference)
    covariates = choices.take(CovariateSettings).specs(declared_levels(choices), [term])
    return replace(
        study_model(choices),
        covariates=covariates,
        term=(term.name,),
        features=("edges",),
        fitted=True,
        by_level=True,
    )


def group_stages(model: Model, method: Method) -> list[Stage]:
    """What follows the consortium's template, in a study of this `model` by this `method`."""
    of_strengths = replace(_OfStrengths(**vars(model)), features=(STRENGTHS,))
    return [
        LevelEffects(model, method),
        FitModels(Models((of_strengths,))),
        TableOne(Models((model,))),
    ]


SIZES = Step("level_sizes", "admit", Nothing, Nothing, abort_on_refusal=True)


class CheckLevels(Stage):
    """Stops before training if some level's template could be solved for its people."""

    name, title = "level_check", "Checking the levels' sizes"
    preliminary = sees_cohort = True

    def answers(self) -> Answers:
        return {SIZES: _require_enough_in_each_level}

    def run(self, server: Server) -> None:
        server.ask(SIZES, Nothing())


def _require_enough_in_each_level(site: SiteRun, request: Nothing) -> Nothing:
    # A level has just one mean, where a site's template comes with several.
    needed = math.ceil(
        TemplateScreen(site.screen(TRAIN), site.policy.min_subjects).people_needed / 2
    )
    levels = [site.data.groups[name] for name in site.data.groups[TRAIN].parts]
    if any(0 < (level.people_in_total or len(level.rows)) < needed for level in levels):
        where = "at each site" if site.masking is Masking.NONE else "in all"
        raise Refusal(
            f"with these regions and views, the template of a level could be solved for its people "
            f"unless it has {needed} {where}, and one has fewer. Add views or sites, leave that "
            "level out with where, or compare the regions with analysis=contrast."
        )
    return Nothing()


class EffectsRequest(Progress):
    """`inverse` is that of the pooled X'X."""

    inverse: Array


class LevelSums(Record):
    effects: Annotated[
        Array,
        Sent(
            Kind.REGRESSION_SUMS,
            Use.SUM,
            "for each level but the reference, a sum of its subjects' CBTs, weighted by covariates",
        ),
    ]
    people: Annotated[
        dict[str, Array], Sent(Kind.COVARIATE_SUMS, Use.SUM, "how many people each level has")
    ]


class _Effects(Record):
    """With the reference first: (levels, R, R) effects, and each level's people."""

    effects: Array
    people: list[int]


EFFECTS = Step("level_effects", "contrast", EffectsRequest, LevelSums, abort_on_refusal=True)


@dataclass(frozen=True)
class LevelEffects(Stage):
    """Sums each level's effect on every edge of the CBTs, and keeps their strengths at the site."""

    model: Model
    method: Method
    name, title, sees_cohort = "level_effects", "Making each level's template", True

    # At a site.

    def answers(self) -> Answers:
        return {EFFECTS: self._sums}

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not site.files.has(self.name):
            return data
        return data.with_group(TRAIN, outcomes=site.files.read(self.name)["strengths"])

    def _sums(self, site: SiteRun, request: EffectsRequest) -> Fields:
        gated, design = site.gated, site_design(site)
        training, sample = SiteTraining(gated, self.method, request), gated.sample()
        cbts_of = partial(training.learner.cbts, training.model)
        cbts = cbts_of(sample.networks)
        # These weights are combinations of the model's columns, whose rules have been applied.
        columns = request.inverse[:, self.model.term_columns(design)]
        weights = rules.centred(design_of(sample), sample.strata) @ columns
        effects = sample.products(weights[None], cbts.reshape(1, len(cbts), -1))
        # Sending a level's count puts its people in the ledger, for later studies to respect.
        names = self.model.level_groups(design)
        levels = {name: gated.sample(name) for name in filter(gated.has, names)}
        people = {name: level.sum(np.ones((len(level), 1))) for name, level in levels.items()}

        # A region's mean edge shows no single edge, so its test is of the people as they are.
        cbts = cbts_of(site.agreement.scaled(site.data.cohort, site.data.train))
        strengths = np.zeros((len(site.data.cohort), cbts.shape[1]))
        strengths[site.data.train] = cbts.sum(axis=2, dtype=np.float64) / (cbts.shape[1] - 1)
        site.files.write(self.name, {"strengths": strengths})
        site.refresh()
        return {
            "effects": Aggregate.of(lambda sums: sums.reshape(-1, *cbts.shape[1:]), effects),
            "people": Aggregate.joined(people, dict.fromkeys(names, (1,))),
        }

    # At the server.

    def run(self, server: Server) -> None:
        names = self.model.level_groups(enrolment_of(server).designs[TRAIN])
        progress = server.recall(Training.name, TrainingState).progress(server)
        inverse = pseudo_inverse(checked_models(server).gram[TRAIN])[0]
        size = len(server.agreement.regions)
        shapes: Shapes = {
            "effects": (len(names) - 1, size, size),
            "people": dict.fromkeys(names, (1,)),
        }
        sums = server.total(EFFECTS, EffectsRequest(**progress, inverse=inverse), shapes).value
        server.state.stages[self.name] = _Effects(
            effects=np.concatenate([np.zeros((1, size, size)), sums.effects]),
            people=[round(sums.people[name].item()) for name in names],
        ).model_dump()

    def add_to_result(self, server: Server, result: Result) -> None:
        made, state = templates_of(result), _Effects(**server.state.stages[self.name])
        design = enrolment_of(server).designs[TRAIN]
        term = design.column(*self.model.term)
        shifts = state.effects - np.average(state.effects, axis=0, weights=state.people)
        templates = (made.consortium + shifts).astype(np.float32)
        templates = templates if result.signed else np.maximum(templates, 0)
        made.groups = Groups(
            templates=dict(zip(term.levels, templates, strict=True)),
            fit=ModelFit(
                term=term,
                covariates=[column for column in design.columns if column.name != term.name],
                where=list(map(str, self.model.where)),
                views=list(result.views),
                outcomes=list(result.regions),
                errors=ContrastSettings().errors,
                people=sum(state.people),
                group_sizes=state.people,
                blocks=server.recall(FitModels.name, Fitted).models[TRAIN],
            ),
        )
        if withheld := made.groups.differences(result)["withheld"].replace("", None).count():
            result.warnings.append(
                f"{withheld} test(s) of regions have a p-value withheld. The column `withheld` of "
                "template/differences.csv says why."
            )
