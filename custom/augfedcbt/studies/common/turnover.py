"""Hides who has joined or left a cohort since an earlier study, before its people are counted.

Counts by subset and by level, before and after one withdrawal, would give that person's diagnosis.
So four others are set aside with them, chosen without regard to any covariate, and nothing that is
counted later tells which of the five it was. Newcomers wait until there are five.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import differencing, rules
from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.differencing import UNITS, Identities
from augfedcbt.disclosure.split import Headcount
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Stage
from augfedcbt.studies.common.enrolment import strictest_minimum

TURNOVER = "hiding who has joined or left since an earlier study"
_NOTE = "cohort"


class EarlierRuns(Record):
    runs: Annotated[list[str], Sent(Kind.STATISTICS, Use.OPEN, "the names of its runs", None)]


class Turnover(Record):
    """(runs, units, 2): those who have left, and those who have joined."""

    counts: Annotated[
        Array,
        Sent(Kind.STATISTICS, Use.SUM, "how many people have left or joined since each run", None),
    ]


class Hiding(Record):
    hidden_in_total: bool


class SetAside(Record):
    people: Annotated[
        Headcount, Sent(Kind.STATISTICS, Use.OPEN, "how many people it sets aside to hide those")
    ]


class _State(Record):
    by_site: dict[str, int] = Field(default_factory=dict)
    hidden_in_total: bool = False


RUNS = Step("earlier_runs", "covariates", Nothing, EarlierRuns, abort_on_refusal=True)
COUNT = Step("turnover", "covariates", EarlierRuns, Turnover, abort_on_refusal=True)
HIDE = Step("set_aside", "covariates", Hiding, SetAside, abort_on_refusal=True)


@dataclass(frozen=True)
class HideTurnover(Stage):
    """Sets scans aside, so that nobody or enough people have left, and likewise joined.

    Attributes:
        by_site: A site's own count tells something of its people, so no total can hide them.
    """

    by_site: bool
    name, title = "turnover", "Comparing with earlier cohorts"
    preliminary = sees_cohort = True

    # At a site.

    def answers(self) -> Answers:
        return {RUNS: _runs, COUNT: _count, HIDE: self._hide}

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not site.files.has(self.name):
            return data
        return replace(data, set_aside=site.files.read(self.name)["scans"])

    def _hide(self, site: SiteRun, request: Hiding) -> SetAside:
        who = site.identities
        pooled = request.hidden_in_total and not self.by_site and site.masking is not Masking.NONE
        scans = np.arange(0) if pooled else set_aside_alone(site)
        kept = np.setdiff1d(np.arange(len(site.source)), scans)
        site.note(_NOTE, site.run, differencing.members_at(who, kept))
        site.files.write(self.name, {"scans": scans.tolist()})
        site.refresh()
        people = np.array(who[UNITS[0]])
        return SetAside(people=len(set(people) - set(people[kept])))

    # At the server.

    def run(self, server: Server) -> None:
        hidden = False
        if server.masking is not Masking.NONE and not self.by_site:
            runs = {run for reply in server.ask(RUNS, Nothing()).values() for run in reply.runs}
            if runs:
                shapes = {"counts": (len(runs), len(UNITS), 2)}
                total = server.total(COUNT, EarlierRuns(runs=sorted(runs)), shapes, every_site=True)
                counts = total.value.counts.round()
                hidden = (
                    bool(counts.any())
                    and not rules.too_few(counts, strictest_minimum(server)).any()
                )
        replies = server.ask(HIDE, Hiding(hidden_in_total=hidden))
        people = {site: reply.people for site, reply in replies.items()}
        server.keep(self.name, _State(by_site=people, hidden_in_total=hidden))

    def add_to_result(self, server: Server, result: Result) -> None:
        by_site = server.recall(self.name, _State).by_site
        if people := sum(by_site.get(site, 0) for site in server.sites):
            result.exclusions[TURNOVER] = people
            who = "1 person was" if people == 1 else f"{people} people were"
            result.warnings.append(
                f"{who} left out, because so few had joined, left or been corrected since an "
                "earlier study that the counts would have described them."
            )


def hidden_in_total(server: Server) -> bool:
    """At the server: whether people have joined or left, and only the total hides them."""
    return server.recall(HideTurnover.name, _State).hidden_in_total


def set_aside_alone(site: SiteRun) -> np.ndarray:
    """The scans to do without, for a site to hide by itself who has joined or left it."""
    earlier = list(site.notes_before(_NOTE, site.run).values())
    kept = without_few_changes(site.identities, earlier, site.policy.min_subjects)
    return np.setdiff1d(np.arange(len(site.source)), kept)


def _runs(site: SiteRun, request: Nothing) -> EarlierRuns:
    return EarlierRuns(runs=list(site.notes_before(_NOTE, site.run)))


def _count(site: SiteRun, request: EarlierRuns) -> Turnover:
    earlier, counts = site.notes_before(_NOTE, site.run), []
    for run in request.runs:
        changes = _changes(earlier.get(run, site.identities), site.identities)
        counts.append([[len(left), len(joined)] for _, left, joined in changes])
    return Turnover(counts=np.array(counts, float))


def _changes(then: Identities, now: Identities) -> Iterable[tuple[str, set[str], set[str]]]:
    """For each unit: its name, who has left, and who has joined."""
    return ((u, set(then[u]) - set(now[u]), set(now[u]) - set(then[u])) for u in UNITS)


def without_few_changes(
    who: Identities, earlier: Sequence[Identities], min_subjects: int
) -> np.ndarray:
    """The scans to keep, so that nobody or enough have left each `earlier` cohort, or joined it."""
    names = {unit: np.array(who[unit]) for unit in UNITS}
    rows, people = np.arange(len(who[UNITS[0]])), names[UNITS[0]]

    def next_to_go() -> np.ndarray:
        now = differencing.members_at(who, rows)
        changes = [(then, *change) for then in earlier for change in _changes(then, now)]
        # The same cohort again adds nothing to what was counted then.
        if any(not any(left or new for _, left, new in _changes(then, now)) for then in earlier):
            return rows[:0]
        for _, unit, _, joined in changes:
            if 0 < len(joined) < min_subjects:
                return rows[np.isin(names[unit][rows], list(joined))]
        for then, unit, left, _ in changes:
            stayed = rows[np.isin(names[unit][rows], then[unit])]
            if 0 < len(left) < min_subjects and len(stayed):
                return rows[people[rows] == people[differencing.company(stayed, who, 1, None)]]
        return rows[:0]

    while len(leaving := next_to_go()):
        rows = np.setdiff1d(rows, leaving)
    return rows
