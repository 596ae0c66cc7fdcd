"""Settles which features have gaps, and which would show a few people even in a masked total."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.screening import (
    BINARY_EDGES,
    DIFFERENCES,
    FOLDED_EDGES,
    SOLVABLE_EDGES,
    dominated,
    exposed_features,
    levels_at_least,
)
from augfedcbt.disclosure.stand_ins import QUIET_EDGES, TemplateScreen
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import Group, SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Stage
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import site_design, site_models, strictest_minimum
from augfedcbt.studies.common.least_squares import batches, pseudo_inverse
from augfedcbt.studies.common.model_check import checked_models
from augfedcbt.studies.common.models import TRAIN, Model, Models

_NAME, _SECOND_NAME = "screening", "rescreening"
_OF_VIEWS = (DIFFERENCES, BINARY_EDGES)


def _count_of(what: str) -> Sent:
    return Sent(Kind.STATISTICS, Use.SUM, f"for each brain value, {what}", None)


class Exceptions(Record):
    """The dicts of these messages are by `Model.key` of a rule or a block."""

    counts: Annotated[
        dict[str, Array],
        _count_of("how many people are exceptions to the rest, up to its minimum"),
    ]
    missing: Annotated[dict[str, Array], _count_of("how many people lack it")]
    sparse: Annotated[dict[str, Array], _count_of("whether the site alone could not send it")]


class Gaps(Record):
    """1 for each feature that someone lacks."""

    gaps: dict[str, Array]


class Presence(Record):
    """(levels, features with gaps)."""

    counts: Annotated[
        dict[str, Array], _count_of("how many of each level have it at least, if some lack it")
    ]


class Suspects(Record):
    """`marks` has 1 for each feature that one person dominates at some site.

    Attributes:
        squares: For those features, the total of `Dominance` in the first of its two steps.
    """

    marks: dict[str, Array]
    squares: dict[str, Array] | None = None


class Dominance(Record):
    values: Annotated[
        dict[str, Array],
        _count_of("if one person may dominate it, its rough variance and then whether they do"),
    ]


class Screened(Gaps):
    """`exposed` has 1 for each feature that would show a few people in the masked total."""

    exposed: dict[str, Array]


class Screening(Record):
    """What the server keeps, by `Model.key` of a block, as (views, features).

    Attributes:
        missing: How many people lack each feature. A block without gaps is left out.
        sparse_somewhere: 1 if the sums of some site alone would show a few people, or could
            not hide those of another.
    """

    missing: dict[str, Array] = Field(default_factory=dict)
    sparse_somewhere: dict[str, Array] = Field(default_factory=dict)


def screening_of(server: Server) -> Screening:
    """At the server: the state of the latest `ScreenValues`."""
    return server.recall(_SECOND_NAME if _SECOND_NAME in server.state.stages else _NAME, Screening)


@dataclass(frozen=True)
class ScreenValues(Stage):
    """Applies the rules for single features to what the server can read.

    Attributes:
        folds: Edges are summed view by view, so the rule for folded edges applies.
        harmonized: It screens the values anew, after harmonisation has changed them.
        averaged: Networks are summed over their views too, as in a template.
    """

    models: Models
    folds: bool
    harmonized: bool = False
    averaged: bool = False
    title, preliminary, sees_cohort = "Screening rare values", True, True

    @property
    def name(self) -> str:  # type: ignore[override]
        return _SECOND_NAME if self.harmonized else _NAME

    @property
    def _steps(self) -> tuple[Step, Step, Step]:
        return (
            Step(f"{self.name}_counts", "admit", Nothing, Exceptions, abort_on_refusal=True),
            Step(f"{self.name}_gaps", "admit", Gaps, Presence, abort_on_refusal=True),
            Step(self.name, "admit", Screened, Nothing, abort_on_refusal=True),
        )

    @property
    def _dominance_step(self) -> Step:
        return Step(f"{self.name}_dominance", "admit", Suspects, Dominance, abort_on_refusal=True)

    def _rules(self, block: str) -> list[str]:
        of_edges = [FOLDED_EDGES, *_OF_VIEWS] if block == "edges" else []
        return [block, *([dominated(block), *of_edges] if self.folds else [])]

    def _by_level(self, model: Model) -> bool:
        """A contrast sends only centred sums, from which no level's own sum follows."""
        return self.folds and model.fitted and not model.term

    def _shapes(self, models: list[Model], party: SiteRun | Server) -> dict[str, dict[str, tuple]]:
        shapes: dict[str, dict[str, tuple]] = {"counts": {}, "missing": {}, "sparse": {}}
        for model, block in _blocks(models, party.agreement):
            shape = model.shape(party.agreement, block)
            if model.fitted:
                shapes["missing"][model.key(block)] = shape
            if party.masking is not Masking.NONE:
                for rule in self._rules(block):
                    shapes["counts"][model.key(rule)] = (
                        (shape[0], 1) if rule in _OF_VIEWS else shape
                    )
                if self._by_level(model) and (levels := len(_design(party, model).levels)):
                    shapes["counts"][model.key(f"{block} by level")] = levels, *shape
                if model.term and not model.adjusts:
                    shapes["sparse"][model.key(block)] = shape
                if self.averaged and block == "edges":
                    parts = model.level_groups(_design(party, model)) if model.by_level else ()
                    shapes["counts"][model.key(QUIET_EDGES)] = 1 + len(parts), shape[1]
        return shapes

    # At a site.

    def answers(self) -> Answers:
        count, present, apply = self._steps
        fitted = any(model.fitted for model in self.models.models)
        return {
            count: self._count,
            **({present: self._present} if fitted else {}),
            **({self._dominance_step: self._dominance} if self.folds else {}),
            apply: self._apply,
        }

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        state = site.files.read(self.name) if site.files.has(self.name) else None
        for model in site_models(site, self.models):
            if model.name in data.groups:
                data = data.with_group(model.name, folds=self.folds, by_level=self._by_level(model))
            if state and model.name in data.groups:
                rules_ = [*model.features, FOLDED_EDGES, DIFFERENCES, SOLVABLE_EDGES, QUIET_EDGES]
                rules_.append(dominated("edges"))
                exposed, gaps = (
                    {
                        rule: marks[model.key(rule)] > 0
                        for rule in rules_
                        if model.key(rule) in marks
                    }
                    for marks in (state["exposed"], state["gaps"])
                )
                data = data.with_group(model.name, exposed=exposed, gaps=gaps)
        return data

    def _count(self, site: SiteRun, request: Nothing) -> Exceptions:
        models, minimum = site_models(site, self.models), site.policy.min_subjects
        shapes = self._shapes(models, site)
        reply = {f: {k: np.zeros(shape) for k, shape in keys.items()} for f, keys in shapes.items()}
        for model, block in _blocks(models, site.agreement):
            if not (people := len(site.data.groups[model.name].rows)):
                continue
            key, present = model.key(block), people
            if key in shapes["missing"] and (block == "columns" or _has_gaps(site)):
                present = site.screen(model.name).present(block).sum(axis=0)
                reply["missing"][key] += people - present
            if key in shapes["counts"]:
                for rule, counts in site.exceptions(model.name, block).items():
                    # Whole counts would be so many more equations in the people's values.
                    reply["counts"][model.key(rule)] += np.minimum(counts, minimum)
            if key in shapes["sparse"]:
                reply["sparse"][key] += _unfit_alone(site, model.name, block, present)
            if (by_level := model.key(f"{block} by level")) in shapes["counts"]:
                counts = site.exceptions_by_level(model.name, block)
                reply["counts"][by_level] += np.minimum(counts, minimum)
            if block == "edges" and (quiet := model.key(QUIET_EDGES)) in shapes["counts"]:
                parts = site.data.parts_of(model.name)
                counts = TemplateScreen(site.screen(model.name), minimum, parts).exceptions()
                reply["counts"][quiet] += np.minimum(counts, minimum)
        return Exceptions(**reply)

    def _present(self, site: SiteRun, request: Gaps) -> Presence:
        counts, minimum = {}, site.policy.min_subjects
        for model, block in _blocks(site_models(site, self.models), site.agreement):
            if (key := model.key(block)) in request.gaps:
                group = site.data.groups[model.name]
                assert group.members is not None
                members = group.members[group.rows].astype(float)
                present = site.screen(model.name).present(block)[:, request.gaps[key] > 0]
                counts[key] = levels_at_least(members, present, minimum)
        return Presence(counts=counts)

    def _dominance(self, site: SiteRun, request: Suspects) -> Dominance:
        values = {key: np.zeros(int(marks.sum())) for key, marks in request.marks.items()}
        for model, block in _blocks(site_models(site, self.models), site.agreement):
            if (key := model.key(dominated(block))) not in values or not site.gated.has(model.name):
                continue
            views = zip(site.screen(model.name).values(block), request.marks[key] > 0, strict=True)
            largest, here = rules.squares_about_mean(np.hstack([v[:, m] for v, m in views]))
            # Exact squares would give the value of whoever dominates them.
            values[key] = rough = (here > 0) * 2 ** np.log2(here.clip(1e-300)).round()
            if request.squares is not None:
                elsewhere = (request.squares[key] - rough).clip(0)
                values[key] = rules.dominates(largest, here + elsewhere).astype(float)
        return Dominance(values=values)

    def _apply(self, site: SiteRun, request: Screened) -> Nothing:
        site.files.write(self.name, request.model_dump())
        site.refresh()
        return Nothing()

    # At the server.

    def run(self, server: Server) -> None:
        masked, agreement = server.masking is not Masking.NONE, server.agreement
        models = self.models.with_quality(enrolment_of(server).quality)
        if not masked and not any(model.fitted for model in models):
            return
        count, _, apply = self._steps
        server.state.site_set_is_fixed = True
        totals = server.total(count, Nothing(), self._shapes(models, server)).value
        if masked and self.folds:
            keys = [model.key(dominated(block)) for model, block in _blocks(models, agreement)]
            totals.counts |= self._dominated(server, {key: totals.counts[key] for key in keys})
        missing = {key: n.round() for key, n in totals.missing.items() if n.round().any()}
        training = sum(site.count(TRAIN) for site in server.state.sites.values())
        people = {TRAIN: training} | checked_models(server).people
        exposed: dict[str, np.ndarray] = {}
        for model, block in _blocks(models, agreement) if masked else ():
            counts = {rule: totals.counts[model.key(rule)] for rule in self._rules(block)}
            limits = len(agreement.regions), strictest_minimum(server)
            marks = exposed_features(counts, people[model.name], *limits)
            exposed |= {model.key(rule): features for rule, features in marks.items()}
            if (by_level := totals.counts.get(model.key(f"{block} by level"))) is not None:
                exposed[model.key(block)] |= rules.too_few(by_level, limits[1]).any(axis=0)
            if (key := model.key(QUIET_EDGES)) in totals.counts:
                exposed[key] = totals.counts[key] < limits[1] - 0.5
        gaps = {key: (counts > 0).astype(np.float32) for key, counts in missing.items()}
        if masked and gaps:
            for key, thin in self._thin(server, models, missing).items():
                exposed[key] |= thin
        if masked or gaps:
            exposed = {key: marks.astype(np.float32) for key, marks in exposed.items()}
            server.ask(apply, Screened(exposed=exposed, gaps=gaps))
        sparse = {key: (sites > 0.5).astype(np.float32) for key, sites in totals.sparse.items()}
        state = Screening(missing=missing, sparse_somewhere=sparse)
        server.state.stages[self.name] = state.model_dump()

    def _dominated(self, server: Server, at_sites: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        """Of the features that one person dominates at a site, 1 if they do in the total too."""
        marks = {key: (n > 0.5).astype(np.float32) for key, n in at_sites.items() if n.max() > 0.5}
        if not marks:
            return {}
        shapes = {"values": {key: (int(suspects.sum()),) for key, suspects in marks.items()}}
        squares = server.total(self._dominance_step, Suspects(marks=marks), shapes).value.values
        request = Suspects(marks=marks, squares=squares)
        totals = server.total(self._dominance_step, request, shapes).value.values
        for key, suspects in marks.items():
            suspects[suspects > 0] = totals[key] > 0.5
        return marks

    def _thin(
        self, server: Server, models: list[Model], missing: dict[str, np.ndarray]
    ) -> dict[str, np.ndarray]:
        """Of the features with gaps, those whose people break the rules for a model's people."""
        checked, minimum = checked_models(server), strictest_minimum(server)
        owners = {m.key(b): m.name for m, b in _blocks(models, server.agreement)}
        thin, asked, shapes = {}, {}, {}
        for key, lacking in missing.items():
            name = owners[key]
            fewest = max(rules.PEOPLE_FOR_A_COLUMN * len(checked.gram[name]), minimum)
            thin[key] = (lacking > 0) & (checked.people[name] - lacking < fewest)
            # The counts of a feature that so few have would be those people's levels.
            asked[key] = (lacking > 0) & ~thin[key]
            shapes[key] = len(checked.levels[name]), int(asked[key].sum())
        request = Gaps(gaps={key: marks.astype(np.float32) for key, marks in asked.items()})
        totals = server.total(self._steps[1], request, {"counts": shapes}).value
        for key, counts in totals.counts.items():
            needed = np.minimum(checked.levels[owners[key]], minimum)[:, None]
            thin[key][asked[key]] = (counts < needed - 0.5).any(axis=0)
        return thin


def _unfit_alone(site: SiteRun, name: str, block: str, present: np.ndarray | int) -> np.ndarray:
    """The (views, features) on which no site may give its own effect, because of this site.

    Args:
        present: How many of its people have each.
    """
    group, minimum = site.data.groups[name], site.policy.min_subjects
    counts = dict(site.exceptions(name, block))
    unfit = np.zeros(counts[block].shape, bool) | (counts.pop(DIFFERENCES, 0) > 0) & (minimum > 2)
    unfit |= (counts.pop(BINARY_EDGES, 0) > 0) & rules.solvable_binary_edges(
        len(group.rows), minimum
    )
    for exceptions in counts.values():
        unfit |= rules.too_few(exceptions, minimum) & (exceptions < present)
    # Any other site stays in the remainder, beside one that can hide it in every feature left.
    if len(group.safe_alone(group.rows, minimum)) == len(group.rows):
        unfit |= counts[block] == 0
        if (doubtful := ~unfit & (present < len(group.rows))).any():
            having = site.screen(name).present(block)[:, doubtful]
            unfit[doubtful] = _thin_alone(group, having, minimum)
    return unfit


def _thin_alone(group: Group, having: np.ndarray, minimum: int) -> np.ndarray:
    """Of (people, features), those whose people could not fit what the site's people can."""
    assert group.design is not None and group.members is not None and group.strata is not None
    design, members = group.design[group.rows], group.members[group.rows].astype(float)
    thin = (members.T @ having < np.minimum(members.sum(axis=0), minimum)[:, None]).any(axis=0)
    values, ranks = np.where(having, 0.0, np.nan), []
    for batch in batches(design, group.strata[group.rows], values, np.ones(len(thin), bool)):
        inverses, estimable = pseudo_inverse(batch.x.swapaxes(1, 2) @ batch.x)
        ranks.append(estimable.sum(axis=1).round())
        if len(ranks) > 1:
            features, people = batch.features[:, 0], batch.weights.sum(axis=1).clip(1)
            leverage = 1 / people[:, None] + (batch.x @ inverses * batch.x).sum(axis=2)
            thin[features] |= rules.too_influential(leverage, minimum).any(axis=1)
            thin[features] |= (ranks[-1] < ranks[0]) | (
                ranks[0] > people // rules.PEOPLE_FOR_A_COLUMN
            )
    return thin


def _blocks(models: list[Model], agreement: Agreement) -> Iterator[tuple[Model, str]]:
    return ((model, block) for model in models for block in model.blocks(agreement))


def _design(party: SiteRun | Server, model: Model) -> Design:
    if isinstance(party, SiteRun):
        return site_design(party, model.name)
    return enrolment_of(party).designs[model.name]


def _has_gaps(site: SiteRun) -> bool:
    cohort = site.data.cohort
    arrays = [cohort.networks, *([] if cohort.measures is None else [cohort.measures])]
    return site.held("has gaps", lambda: any(np.isnan(values).any() for values in arrays))
