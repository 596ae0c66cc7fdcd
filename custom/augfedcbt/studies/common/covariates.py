"""The sites agree on each model's covariates, and settle which of their people are in it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Masking
from augfedcbt.disclosure.split import Counts
from augfedcbt.federation.messages import Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.server.sums import Shapes
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Reading, Stage
from augfedcbt.studies.common import enrolment
from augfedcbt.studies.common.columns import ColumnAgreement
from augfedcbt.studies.common.design import Column, Design, level_key
from augfedcbt.studies.common.enrolment import (
    HELD_OUT,
    NOT_SELECTED,
    PROTECTED,
    REASONS,
    SMALL_SITE,
    Enrolled,
    Enrolling,
    Tally,
    Tallying,
)
from augfedcbt.studies.common.models import TRAIN, Model, Models

SAT_OUT = "being at a site that took no part"
ENROL = Step("enrol", "covariates", Enrolling, Enrolled, abort_on_refusal=True)
TALLY = Step("tally", "covariates", Tallying, Tally, abort_on_refusal=True)


class Enrolment(Record):
    """What the server knows of the models. Each dict is by a model's name.

    Attributes:
        left_out: By reason, how many people the sites left out.
        quality: The column that measures a scan's quality at every site, if there is one.
        described: Further columns for the table of who took part.
        sat_out: The people of sites that left before these counts were made.
        few_in_small_strata: The models in which too few people are at small sites or scanners.
    """

    designs: dict[str, Design] = Field(default_factory=dict)
    people: dict[str, int] = Field(default_factory=dict)
    left_out: dict[str, dict[str, int]] = Field(default_factory=dict)
    quality: str | None = None
    described: list[Column] = Field(default_factory=list)
    sat_out: int = 0
    few_in_small_strata: list[str] = Field(default_factory=list)


def enrolment_of(server: Server) -> Enrolment:
    """At the server: the state that `Enrol` has kept. It is empty in a study without one."""
    return server.recall(Enrol.name, Enrolment)


@dataclass(frozen=True)
class Enrol(Stage):
    """Gives each site a group of people for each model.

    Whoever a model's sums would single out is left out here, before any sum of covariates leaves:
    two such totals, one person apart, would give that person's covariates.
    """

    models: Models
    name, title = "covariates", "Agreeing on covariates"
    preliminary = sees_cohort = True

    def reads(self) -> list[Reading]:
        return self.models.readings()

    # At a site.

    def answers(self) -> Answers:
        modelled = any(model.covariates for model in self.models.models)
        return {
            **(ColumnAgreement(self.models).answers() if modelled else {}),
            ENROL: partial(enrolment.enrol, self.models),
            TALLY: partial(enrolment.tally, self.models),
        }

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        return enrolment.enrolled_data(self.models, site, data)

    # At the server.

    def run(self, server: Server) -> None:
        # Counts and estimates must be of the same people, so a lost site stops the run.
        server.state.site_set_is_fixed |= any(model.covariates for model in self.models.models)
        masking, sat_out = server.masking, enrolment_of(server).sat_out
        state, replies = self._enrol(server)
        for left_out in state.left_out.values():
            left_out |= {SAT_OUT: sat_out} if sat_out else {}
        absent = [site for site, reply in replies.items() if not reply.people[TRAIN]]
        sat_out += sum(server.state.sites[s].count(g) for s in absent for g in Counts.model_fields)
        _release(server, absent)
        if server.masking is not masking:
            # Too few sites are left for masks, so each must now be safe by itself.
            server.keep(self.name, Enrolment(sat_out=sat_out))
            return self.run(server)
        for site in server.sites:
            server.state.sites[site].subjects = Counts(**replies[site].people)
        server.state.stages[self.name] = state.model_dump()

    def _enrol(self, server: Server) -> tuple[Enrolment, dict[str, Enrolled]]:
        designs, people, quality, described = ColumnAgreement(self.models).run(server)
        models, minimum = self.models.with_quality(quality), enrolment.strictest_minimum(server)
        request, attempt = Enrolling(designs=designs, people=people, quality=quality), 0
        small = {name: enrolment.small_strata_set(design) for name, design in designs.items()}
        while True:
            replies = server.ask(ENROL, request)
            asked = Tallying(min_subjects=minimum, attempt=(attempt := attempt + 1))
            shapes: Shapes = {
                "people": {model.name: (1 + len(REASONS),) for model in models},
                "sets": {name: (last + 1,) for name, last in small.items()},
                "spread": {name: (2, last) for name, last in small.items()},
                "matches": {model.name: (len(model.where),) for model in models},
            }
            tally = server.total(TALLY, asked, shapes, every_site=True).value
            rare = {n: _rare(server, designs[n], sets, minimum) for n, sets in tally.sets.items()}
            # Two larger sites in the total hide those in small strata, who can then stay.
            hidden = sum(reply.people[TRAIN] >= minimum for reply in replies.values()) > 1
            staying = [n for n in rare if hidden and small[n] in rare[n]]
            rare |= {n: [position for position in rare[n] if position != small[n]] for n in staying}
            lone = {n: _lone(server, spread, minimum) for n, spread in tally.spread.items()}
            if any(rare.values()) or any(lone.values()):
                lone = {name: sets for name, sets in lone.items() if not rare[name]}
                request = Enrolling(designs=designs, quality=quality, rare=rare, lone=lone)
                continue
            for model in models:
                _require_people(server, model, tally, minimum)
            used = {m.name: _without_empty_levels(m, designs[m.name], tally) for m in models}
            if used != designs:
                server.ask(ENROL, Enrolling(designs=used, quality=quality, rare=rare))
            counts = {
                name: np.round(row).astype(int).tolist() for name, row in tally.people.items()
            }
            return Enrolment(
                designs=used,
                people={name: row[0] for name, row in counts.items()},
                left_out={
                    name: {why: count for why, count in zip(REASONS, row[1:], strict=True) if count}
                    for name, row in counts.items()
                },
                quality=quality,
                described=described,
                few_in_small_strata=staying,
            ), replies

    def add_to_result(self, server: Server, result: Result) -> None:
        state = enrolment_of(server)
        for model in self.models.with_quality(state.quality):
            for reason, count in state.left_out[model.name].items():
                if model.name == TRAIN and reason != HELD_OUT:
                    result.exclusions[reason] = count
                said = state.left_out.get(model.adjusts, {}).get(reason) == count
                if reason not in (NOT_SELECTED, HELD_OUT, SAT_OUT) and not said:
                    who = "1 person was" if count == 1 else f"{count} people were"
                    result.warnings.append(model.about(f"{who} left out for {reason}."))


def _rare(server: Server, design: Design, totals: np.ndarray, min_subjects: int) -> list[int]:
    """The sets of too few people. Rare levels go first, as in `rules.safe_alone`."""
    if server.masking is Masking.NONE:
        return []
    rare = np.flatnonzero((totals > 1e-6) & ~enrolment.enough(totals, min_subjects)).tolist()
    return [position for position in rare if position < len(design.levels)] or rare


def _lone(server: Server, spread: np.ndarray, min_subjects: int) -> list[int]:
    """The sets that are all at one site, but for one or two people."""
    if server.masking is Masking.NONE or min_subjects <= rules.PAIR:
        return []
    too_few = (spread > 1e-6) & ~enrolment.enough(spread, min_subjects)
    return np.flatnonzero(too_few.all(axis=0)).tolist()


def _require_people(server: Server, model: Model, tally: Tally, min_subjects: int) -> None:
    for condition, matches in zip(model.where, tally.matches[model.name], strict=True):
        if matches < 1e-6 and condition.value:
            fault = "leaves out nobody" if condition.operator == "!=" else "matches nobody"
            raise model.stopped(
                f"where {condition} {fault} at any site. Check its spelling; at a site, "
                "`augfedcbt check` lists each column's values."
            )
    kept, *counts = tally.people[model.name].round()
    left_out = dict(zip(REASONS, counts, strict=True))
    if (lost := left_out[PROTECTED] + left_out[SMALL_SITE]) > kept:
        cure = (
            "With three sites or more and secure=auto, a level need only be common in the total. "
            "Otherwise use fewer covariates, or join small sites."
            if server.masking is Masking.NONE
            else "Use fewer covariates, or join their rare levels."
        )
        raise model.stopped(
            f"{lost:.0f} of the {lost + kept:.0f} people would have to be left out, as too few "
            f"are like them for the sums to hide them. {cure}"
        )
    if kept < (1 if server.masking is Masking.NONE else min_subjects):
        raise model.stopped(
            "Too few people meet the conditions and have a value of every covariate. Leave a "
            "covariate out, or widen where."
        )


def _without_empty_levels(model: Model, design: Design, tally: Tally) -> Design:
    counts = tally.sets[model.name]
    empty = {level for level, count in zip(design.levels, counts, strict=False) if count < 1e-6}
    columns = []
    for spec, column in zip(model.covariates, design.columns, strict=True):
        levels = tuple(level for level in column.levels if (column.name, level) not in empty)
        if spec.reference is not None and level_key(spec.reference) != level_key(levels[0]):
            raise model.stopped(
                f"Too few people in the model have reference={spec.reference}. Choose from "
                f"{', '.join(levels)}."
            )
        columns.append(column.model_copy(update={"levels": levels}))
    return design.model_copy(update={"columns": tuple(columns)})


def _release(server: Server, sites: list[str]) -> None:
    if not sites:
        return
    names = ", ".join(sites)
    why = (
        "too few people there meet the conditions, have every covariate and can be in the study "
        "without being singled out"
    )
    needed = max(server.settings.min_sites or 1, server.settings.fewest_sites)
    if len(server.sites) - len(sites) < needed:
        raise StudyStopped(
            f"The study needs {needed} site(s), and {names} cannot take part: {why}. Use fewer "
            "covariates, or more people."
        )
    server.warn(f"{names} took no part: {why}.")
    for site in sites:
        server.release(site)
    server.choose_masking()
