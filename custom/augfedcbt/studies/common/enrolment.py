"""At a site: who is in each model."""

import hashlib
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Annotated, NamedTuple

import numpy as np
from pydantic import Field

from augfedcbt.data.conditions import Condition
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Refusal, Sent, Use
from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.split import Counts, Headcount
from augfedcbt.federation.messages import Array, Record
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import Group, SiteData
from augfedcbt.federation.site.run import Site, SiteRun
from augfedcbt.studies.common.coding import column_texts
from augfedcbt.studies.common.design import Design, as_number
from augfedcbt.studies.common.models import TRAIN, Model, Models
from augfedcbt.studies.common.subsets import first_scans_meeting, having, split_where

NOT_SELECTED = "not meeting the conditions of where"
HELD_OUT = "being held out"
MISSING = "a missing covariate"
NO_OUTCOME = "having no value of any outcome"
PROTECTED = "a rare level or an extreme value of a covariate, from which they could be recognised"
SMALL_SITE = "being too few at their site"
REASONS = (NOT_SELECTED, HELD_OUT, MISSING, NO_OUTCOME, PROTECTED, SMALL_SITE)
# Someone with this share of a covariate's whole variation would have too much leverage.
_EXTREME = 0.45
_STATE = "enrolled"


class Enrolling(Record):
    """Each dict is by model.

    Attributes:
        people: Roughly how many have the model's numbers at all sites.
        rare: The sets of `rules.singled_out`, of the last designs, whose people are now to be left
            out too. None starts anew.
        lone: Those sets whose people are to be left out at a site that has just one or two.
    """

    designs: dict[str, Design]
    people: dict[str, int] = Field(default_factory=dict)
    quality: str | None = None
    rare: dict[str, list[int]] | None = None
    lone: dict[str, list[int]] = Field(default_factory=dict)


class Enrolled(Record):
    people: Annotated[
        dict[str, Headcount], Sent(Kind.STATISTICS, Use.OPEN, "how many of its people take part")
    ]


class Tallying(Record):
    min_subjects: int
    attempt: int


class Tally(Record):
    """Each dict is by model. `spread` has the two rows of `rules.spread_over_sites`."""

    people: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "how many people each model left out, and why", None),
    ]
    sets: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "blurred counts of the people with each level", None),
    ]
    spread: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "blurred counts of the sites that have each level", None),
    ]
    matches: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "blurred counts of those who meet each condition", None),
    ]


class _InModel(Record):
    design: Design
    rows: np.ndarray
    left_out: dict[str, int]


class _SiteEnrolment(Record):
    models: dict[str, _InModel]
    held_out: dict[str, np.ndarray] = Field(default_factory=dict)
    quality: str | None = None


class _Covariates(NamedTuple):
    matrix: np.ndarray
    members: np.ndarray
    strata: np.ndarray

    @classmethod
    def of(cls, site: SiteRun, design: Design) -> "_Covariates":
        """Of every scan. No stage changes the covariates, so each design is worked out once."""
        known, cohort = site.prepared.setdefault(_STATE, {}), site.source
        if (key := design.model_dump_json()) not in known:
            strata = np.unique(cohort.sites or np.zeros(len(cohort)), return_inverse=True)[1]
            arguments = cohort.covariates, len(cohort)
            known[key] = cls(design.matrix(*arguments), design.members(*arguments), strata)
        return known[key]

    def singled_out(self, site: SiteRun, rows: np.ndarray) -> np.ndarray:
        minimum = site.policy.min_subjects
        return rules.singled_out(self.matrix[rows], self.members[rows], self.strata[rows], minimum)


def small_strata_set(design: Design) -> int:
    """The position of the last set of `rules.singled_out`."""
    return 2 * len(design.levels) + len(design.owners)


def strictest_minimum(server: Server) -> int:
    """At the server: the highest `min_subjects` of any site, which binds every total."""
    return max(site.min_subjects for site in server.state.sites.values())


def enough(totals: np.ndarray, min_subjects: int) -> np.ndarray:
    """Which totals of `blurred` counts are of enough people."""
    return totals > min_subjects - 0.99


def blurred(
    site: SiteRun, counts: Mapping[str, np.ndarray], min_subjects: int
) -> dict[str, np.ndarray]:
    """`counts` as `rules.blurred_counts`. Without masks, all that is counted is common anyway."""
    if site.masking is Masking.NONE:
        return {key: values.astype(float) for key, values in counts.items()}
    secret = hashlib.sha256("".join(site.identities["record"]).encode())
    secret.update(b"".join(values.tobytes() for values in counts.values()))
    random = np.random.default_rng(list(secret.digest()))
    minimum = max(min_subjects, site.policy.min_subjects)
    return {
        key: rules.blurred_counts(values, minimum, random.random(values.shape))
        for key, values in counts.items()
    }


def withdraw(site: SiteRun) -> None:
    """Undo an enrolment, for the stage to be done again after an interruption."""
    if site.files.has(_STATE):
        site.files.forget(_STATE, keep=())
        site.refresh()


def candidates(site: SiteRun, models: Models, where: Sequence[Condition]) -> np.ndarray:
    """Before enrolment: the first scan of each person not held out that meets `where`."""

    def find() -> np.ndarray:
        data, scans = site.data, first_scans_meeting(site.data, where)
        people = np.array(data.cohort.people or data.cohort.subjects)
        held_out = np.concatenate(list(_held_out(site, models).values()))
        return scans[~np.isin(people[scans], people[held_out])]

    return site.held(("candidates", *where), find)


def _held_out(site: SiteRun, models: Models) -> dict[str, np.ndarray]:
    where = next((model.where for model in models.models if model.name == TRAIN), ())
    split = split_where(site, site.data, where)
    return {"validation": split.validation, "test": split.test}


def enrol(models: Models, site: SiteRun, request: Enrolling) -> Enrolled:
    """Settle who is in each model. No sum of their covariates has left yet."""
    if request.quality not in (None, *models.quality):
        raise Refusal("it was asked for a measure of quality that the study does not name.")
    if request.rare is None:
        withdraw(site)
        state = _SiteEnrolment(models={}, held_out=_held_out(site, models), quality=request.quality)
    else:
        state = _read(site).model_copy(deep=True)
    for model in models.with_quality(request.quality):
        design = request.designs[model.name]
        if {column.name for column in design.columns} - set(model.columns):
            raise Refusal("it was asked for a covariate that the study does not name.")
        if request.rare is None:
            found = _eligible(site, models, model, design, request.people.get(model.name, 0))
        else:
            found = state.models[model.name]
            sets = _Covariates.of(site, found.design).singled_out(site, found.rows)
            rare = request.rare[model.name]
            lone = [n for n in request.lone.get(model.name, ()) if sets[:, n].sum() <= rules.PAIR]
            reason = SMALL_SITE if rare == [small_strata_set(found.design)] else PROTECTED
            _leave_out(found, reason, sets[:, [*rare, *lone]].any(axis=1))
        if site.masking is Masking.NONE or not model.small_sites:
            too_few = len(found.rows) < site.policy.min_subjects
            _leave_out(found, SMALL_SITE, np.full(len(found.rows), too_few))
        found.design, state.models[model.name] = design, found
    site.files.write(_STATE, state.model_dump())
    site.refresh()
    return Enrolled(people={name: len(site.data.groups[name].rows) for name in Counts.model_fields})


def _eligible(
    site: SiteRun, models: Models, model: Model, design: Design, people_in_total: int
) -> _InModel:
    data, cohort = site.data, site.data.cohort
    everyone, selected = (len(first_scans_meeting(data, where)) for where in ((), model.where))
    rows = candidates(site, models, model.where)
    left_out = {NOT_SELECTED: everyone - selected, HELD_OUT: selected - len(rows)}
    found = _InModel(design=design, rows=rows, left_out=left_out)
    for column in design.columns:
        _leave_out(found, MISSING, column_texts(cohort, column.name, found.rows) == "")
    if model.features == ("columns",):
        _leave_out(found, NO_OUTCOME, np.isnan(_outcomes(data, model)[found.rows]).all(axis=1))
    matrix, members, strata = _Covariates.of(site, design)
    factors = len({name for name, _ in design.levels})
    unknown = np.isnan(matrix).any(axis=1) | (members.sum(axis=1) < factors)
    _leave_out(found, PROTECTED, unknown[found.rows])
    rows, minimum = found.rows, site.policy.min_subjects
    if site.masking is Masking.NONE and len(rows) >= minimum:
        safe = rules.safe_alone(matrix[rows], members[rows], strata[rows], minimum)
        _leave_out(found, PROTECTED, ~safe)
    elif site.masking is not Masking.NONE and people_in_total:
        numbers = [design.owners.index(c.name) for c in design.columns if c.scaled and not c.levels]
        share = rules.centred(matrix[rows][:, numbers], strata[rows]) ** 2 / people_in_total
        extreme = rules.too_influential(share * rules.MOST_LEVERAGE / _EXTREME, minimum)
        _leave_out(found, PROTECTED, extreme.any(axis=1))
    return found


def _leave_out(found: _InModel, reason: str, who: np.ndarray | np.bool_) -> None:
    found.rows = found.rows[~who]
    found.left_out[reason] = found.left_out.get(reason, 0) + int(who.sum())


def _outcomes(data: SiteData, model: Model) -> np.ndarray:
    scans = np.arange(len(data.cohort))
    columns = [column_texts(data.cohort, name, scans) for name in model.outcomes]
    return np.array([[as_number(text) for text in texts] for texts in columns]).T


def tally(models: Models, site: SiteRun, request: Tallying) -> Tally:
    """The counts by which the server finds what is rare in the total."""
    state, cohort = _read(site), site.data.cohort
    people, sets, matches = {}, {}, {}
    for model in models.with_quality(state.quality):
        found = state.models[model.name]
        left_out = [found.left_out.get(reason, 0) for reason in REASONS]
        people[model.name] = np.array([len(found.rows), *left_out], dtype=float)
        covariates = _Covariates.of(site, found.design)
        sets[model.name] = covariates.singled_out(site, found.rows).sum(axis=0)
        meeting = (np.delete(having(cohort, c), site.data.set_aside) for c in model.where)
        matches[model.name] = np.array([scans.any() for scans in meeting], dtype=int)
    minimum = max(request.min_subjects, site.policy.min_subjects)
    spread = {name: rules.spread_over_sites(counts[:-1], minimum) for name, counts in sets.items()}
    sets, spread = (blurred(site, counts, minimum) for counts in (sets, spread))
    return Tally(people=people, sets=sets, spread=spread, matches=blurred(site, matches, 1))


def enrolled_data(models: Models, site: SiteRun, data: SiteData) -> SiteData:
    """`data` with a group for each model: its enrolled people, and their covariates."""
    if not site.files.has(_STATE):
        return data
    state, groups = _read(site), dict(data.groups)
    groups |= {name: Group(rows) for name, rows in state.held_out.items()}
    for model in models.with_quality(state.quality):
        found = state.models[model.name]
        if not model.fitted:
            groups[model.name] = Group(found.rows)
            continue
        matrix, members, strata = _Covariates.of(site, found.design)
        few = members[found.rows].sum(axis=0) < 2 * site.policy.min_subjects
        groups[model.name] = Group(
            found.rows,
            design=matrix,
            members=members,
            numbers={
                column.name.casefold(): found.design.owners.index(column.name)
                for column in found.design.columns
                if not column.levels and column.name in found.design.owners
            },
            parts=model.level_groups(found.design),
            strata=strata,
            scarce=members[:, few].sum(axis=1) > 0,
            views=model.view_positions(site.agreement),
            outcomes=_outcomes(data, model) if model.outcomes else None,
        )
        of_term = members[found.rows][:, [name in model.term for name, _ in found.design.levels]]
        for position, name in enumerate(model.level_groups(found.design)):
            groups[name] = Group(found.rows[of_term[:, position]])
    data = replace(data, groups=groups)
    return data if TRAIN in state.models else data.with_all_models_training()


def _read(site: Site | SiteRun) -> _SiteEnrolment:
    return site.held(_STATE, lambda: _SiteEnrolment.model_validate(site.files.read(_STATE)))


def site_models(site: Site | SiteRun, models: Models) -> list[Model]:
    """The study's models, with those that the sites' measure of quality has added."""
    return models.with_quality(_read(site).quality if site.files.has(_STATE) else None)


def site_design(site: Site | SiteRun, model: str = TRAIN) -> Design:
    """The design that the site enrolled a model's people in."""
    return _read(site).models[model].design


def design_of(sample: Sample) -> np.ndarray:
    """(people, columns)."""
    assert sample.design is not None, "the study has no model"
    return sample.design
