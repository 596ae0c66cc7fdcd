"""Stops a model that cannot be estimated, or whose total would show someone."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Refusal, Sent, Use
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import (
    design_of,
    site_design,
    site_models,
    strictest_minimum,
)
from augfedcbt.studies.common.least_squares import dependent_columns
from augfedcbt.studies.common.models import TRAIN, Model, Models
from augfedcbt.studies.common.weight_sums import SiteWeights, weight_shapes, weighted_models

# With more of its variance between sites than this, a covariate is hard to tell from site.
_CONFOUNDED = 0.5


def _sums_of(what: str) -> Sent:
    return Sent(Kind.COVARIATE_SUMS, Use.SUM, f"for each model, {what}")


class CovariateSums(Record):
    """Each dict is by model. `sizes` are the people and the scanners."""

    gram: Annotated[dict[str, Array], _sums_of("the sums of products of the covariates")]
    moments: Annotated[dict[str, Array], _sums_of("the sums of the covariates and their squares")]
    levels: Annotated[dict[str, Array], _sums_of("the count of each level")]
    sizes: Annotated[dict[str, Array], _sums_of("the counts of people and of scanners")]


class WeightSums(Record):
    """See `SiteWeights.sums`."""

    weights: Annotated[
        dict[str, Array], _sums_of("the sums of products of the weights of robust errors")
    ]


class CheckedModels(Record):
    """By model, what is known of the people who were admitted. Only masks need `weights`."""

    gram: dict[str, Array] = Field(default_factory=dict)
    people: dict[str, int] = Field(default_factory=dict)
    strata: dict[str, int] = Field(default_factory=dict)
    levels: dict[str, list[int]] = Field(default_factory=dict)
    weights: dict[str, Array] = Field(default_factory=dict)


def checked_models(server: Server) -> CheckedModels:
    """At the server: the state that `CheckModels` has kept."""
    return server.recall(CheckModels.name, CheckedModels)


SUMS = Step("covariate_sums", "covariates", Nothing, CovariateSums, abort_on_refusal=True)
VET = Step("vet", "covariates", CheckedModels, Nothing, abort_on_refusal=True)
VET_AND_WEIGH = Step("vet", "covariates", CheckedModels, WeightSums, abort_on_refusal=True)


def _shapes(designs: dict[str, Design]) -> dict[str, dict[str, tuple[int, ...]]]:
    return {
        "gram": {name: (len(design.owners),) * 2 for name, design in designs.items()},
        "moments": {name: (2, len(design.owners)) for name, design in designs.items()},
        "levels": {name: (len(design.levels),) for name, design in designs.items()},
        "sizes": dict.fromkeys(designs, (2,)),
    }


@dataclass(frozen=True)
class CheckModels(Stage):
    """The first sums of covariates. Nobody is left out after them."""

    models: Models
    name, title = "model_check", "Checking the models"
    preliminary = sees_cohort = True

    # At a site.

    def answers(self) -> Answers:
        if weighted_models(self.models.models):
            return {SUMS: self._sums, VET_AND_WEIGH: self._vet_and_weigh}
        return {SUMS: self._sums, VET: self._vet}

    def _sums(self, site: SiteRun, request: Nothing) -> Fields:
        sums = defaultdict[str, dict[str, Aggregate]](dict)
        for name in filter(site.gated.has, site.data.models):
            sample, group = site.gated.sample(name), site.data.groups[name]
            matrix = design_of(sample)
            centred = rules.centred(matrix, sample.strata)
            assert group.members is not None
            shares = 1 / np.bincount(sample.strata)[sample.strata]
            sums["gram"][name] = sample.sum(centred, centred)
            sums["moments"][name] = sample.sum(np.stack([matrix, matrix**2], axis=1))
            sums["levels"][name] = sample.sum(group.members[group.rows])
            sums["sizes"][name] = sample.sum(np.column_stack([np.ones(len(sample)), shares]))
        shapes = _shapes({name: site_design(site, name) for name in site.data.models})
        return {field: Aggregate.joined(sums[field], shapes[field]) for field in shapes}

    def _vet(self, site: SiteRun, pooled: CheckedModels) -> Nothing:
        """With secure aggregation, check each person's leverage against the pooled covariates."""
        data, minimum = site.data, site.policy.min_subjects
        for name in filter(site.gated.has, data.models):
            sample, people = site.gated.sample(name), pooled.people[name]
            centred = rules.centred(design_of(sample), sample.strata)
            leverage = 1 / people + rules.leverages(centred, pooled.gram[name])
            if (exposed := rules.too_influential(leverage, minimum)).any():
                rows = data.groups[name].rows[exposed]
                column = site_design(site, name).owners[np.abs(centred[exposed][0]).argmax()]
                raise Refusal(
                    f"even the masked total would expose one of its people, whose {column} is far "
                    "from everyone else's. Give that column a range in `columns`, fit it without "
                    "a curve, or leave it out. The site's errors.log names the person.",
                    f"Exposed: {', '.join(data.cohort.subjects[row] for row in rows)}.",
                )
        return Nothing()

    def _vet_and_weigh(self, site: SiteRun, pooled: CheckedModels) -> Fields:
        self._vet(site, pooled)
        models = weighted_models(site_models(site, self.models))
        return {"weights": SiteWeights(site.gated, models, pooled.gram, pooled.people, {}).sums()}

    # At the server.

    def run(self, server: Server) -> None:
        enrolled = enrolment_of(server)
        sums = server.total(SUMS, Nothing(), _shapes(enrolled.designs)).value
        state = CheckedModels(
            gram=sums.gram,
            people={name: round(sizes[0]) for name, sizes in sums.sizes.items()},
            strata={name: round(sizes[1]) for name, sizes in sums.sizes.items()},
            levels={name: n.round().astype(int).tolist() for name, n in sums.levels.items()},
        )
        for model in self.models.with_quality(enrolled.quality):
            design = enrolled.designs[model.name]
            _require_enough_left(server, model, state, enrolled.people[model.name])
            _require_estimable(server, model, design, state)
            if not model.adjusts:
                _warn_of_confounding(server, model, design, state, sums.moments[model.name])
        weighted = weighted_models(self.models.with_quality(enrolled.quality))
        if server.masking is not Masking.NONE and weighted:
            shapes = {"weights": weight_shapes(weighted, enrolled.designs)}
            state.weights = server.total(VET_AND_WEIGH, state, shapes).value.weights
        elif server.masking is not Masking.NONE:
            server.ask(VET, state)
        server.state.stages[self.name] = state.model_dump()

    def add_to_result(self, server: Server, result: Result) -> None:
        enrolled, state = enrolment_of(server), checked_models(server)
        models = self.models.with_quality(enrolled.quality)
        lost = {m.name: enrolled.people[m.name] - state.people[m.name] for m in models}
        for model in models:
            if model.name != TRAIN and lost[model.name] not in (0, lost.get(model.adjusts)):
                result.warnings.append(
                    model.about(
                        f"{lost[model.name]} more people were left out, because its sample "
                        "differed from another by so few that the two results would have shown "
                        "them."
                    )
                )
        first = self.models.first.name
        if state.strata[first] > len(server.sites):
            result.notes.append(
                f"The {len(server.sites)} cohorts come from {state.strata[first]} scanners, each "
                "of which has its own fixed effect."
            )


def _require_enough_left(server: Server, model: Model, sums: CheckedModels, enrolled: int) -> None:
    """The rule against differencing may have taken people since the model was enrolled."""
    people, levels = sums.people[model.name], np.array(sums.levels[model.name])
    masked = server.masking is not Masking.NONE
    if 2 * people < enrolled or (masked and rules.too_few(levels, strictest_minimum(server)).any()):
        raise model.stopped(
            f"Only {people} of its {enrolled} people can take part beside the earlier models and "
            "studies without singling someone out, and that is too few. Fit fewer models on "
            "subsets that are nearly alike, or wait for more people."
        )


def _require_estimable(server: Server, model: Model, design: Design, sums: CheckedModels) -> None:
    owners, term = np.array(design.owners), ":".join(model.term)
    constant, collinear = dependent_columns(sums.gram[model.name])
    if term and (term not in owners or constant[owners == term].any()):
        raise model.stopped(
            f"The effect of {term} cannot be told from that of site: too few people have "
            "different values of it at one site, or one of its levels never shares a site "
            "with another. Add sites that have both groups."
        )
    if collinear.any():
        raise model.stopped(
            f"Within sites, {' and '.join(dict.fromkeys(owners[collinear]))} are collinear, so "
            "their effects cannot be told apart. Leave one out of covariates."
        )
    people, varying = sums.people[model.name], np.count_nonzero(~constant)
    hidden = server.masking is Masking.NONE or varying <= rules.most_sums(people)
    if people - sums.strata[model.name] - varying < 1 or not hidden:
        raise model.stopped("There are too few people for this model. Use fewer covariates.")


def _warn_of_confounding(
    server: Server, model: Model, design: Design, sums: CheckedModels, moments: np.ndarray
) -> None:
    overall = moments[1] - moments[0] ** 2 / sums.people[model.name]
    between = 1 - np.diag(sums.gram[model.name]) / np.where(overall > 1e-9, overall, np.nan)
    for column in design.columns:
        # A curve's other columns vary between sites whenever its first one does.
        shares = between[np.array(design.owners) == column.name][: 1 if column.curved else None]
        start = f"{column.name} is confounded with site:"
        if (shares > _CONFOUNDED).any() and not any(start in w for w in server.state.warnings):
            server.warn(
                model.about(
                    f"{start} {np.nanmax(shares):.0%} of its variance lies between sites. Only "
                    "the rest informs its effect."
                )
            )
