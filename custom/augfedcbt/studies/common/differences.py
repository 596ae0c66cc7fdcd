"""The rules for single features, applied to the people by whom two samples differ.

Two fits on overlapping samples give the sums over those people. If one of them alone has a sparse
edge, or has a folded one in the other order, its sums are a multiple of that person's covariates.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Annotated

import numpy as np

from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.screening import (
    BINARY_EDGES,
    DIFFERENCES,
    FOLDED_EDGES,
    exposed_by_difference,
)
from augfedcbt.disclosure.split import Headcount
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Arrays, Nothing, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Stage
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.enrolment import site_models, strictest_minimum
from augfedcbt.studies.common.models import Model, Models

_BLOCKS = dict.fromkeys(("edges", FOLDED_EDGES, DIFFERENCES, BINARY_EDGES), "edges")
_BLOCKS["measures"] = "measures"


class Pair(Record):
    """A model of this run, and an earlier sample that has some of its people.

    Attributes:
        summed: The blocks and views that both have sums of, each as "block/view".
        earlier_people: Of all sites, if the earlier sample is of another run, and otherwise 0.
    """

    model: str
    earlier: str
    summed: list[str]
    earlier_people: Headcount


class Pairs(Record):
    pairs: Annotated[
        list[Pair], Sent(Kind.STATISTICS, Use.OPEN, "which of its samples overlap", None)
    ]


class Differences(Record):
    """The keys start with the position of a pair."""

    people: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "by how many people two such samples differ", None),
    ]
    exceptions: Annotated[
        dict[str, Array],
        Sent(
            Kind.STATISTICS,
            Use.SUM,
            "for each brain value, how many of those are exceptions, up to its minimum",
            None,
        ),
    ]


class Withholding(Pairs):
    """By `Model.key` of a block, 1 for each feature to withhold. Without masks, sites judge."""

    withheld: dict[str, Array] | None = None


PAIRS = Step("pairs", "admit", Nothing, Pairs, abort_on_refusal=True)
COUNT = Step("pair_counts", "admit", Pairs, Differences, abort_on_refusal=True)
APPLY = Step("pair_verdict", "admit", Withholding, Nothing, abort_on_refusal=True)


@dataclass(frozen=True)
class ScreenDifferences(Stage):
    """Withholds a feature from the later of two samples whose difference would show someone."""

    models: Models
    name, title = "differences", "Screening differences between samples"
    preliminary = sees_cohort = True

    # At a site.

    def answers(self) -> Answers:
        return {PAIRS: self._pairs, COUNT: self._count, APPLY: self._apply}

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not site.has_agreed:
            return data
        models = [model for model in self._models(site) if model.name in data.groups]
        withheld = site.files.read(self.name) if site.files.has(self.name) else {}
        # Models with the same people share one entry in the ledger.
        entries = {m.name: data.groups[m.name].recorded_as or m.name for m in models}
        for model in models:
            twins = (other for other in models if entries[other.name] == entries[model.name])
            summed = sorted({name for twin in twins for name in _summed(twin, site.agreement)})
            keys = {block: model.key(block) for block in _BLOCKS.values()}
            marks = {block: withheld[key] > 0 for block, key in keys.items() if key in withheld}
            data = data.with_group(model.name, summed=summed, differenced=marks)
        return data

    def _models(self, site: SiteRun) -> list[Model]:
        return [model for model in site_models(site, self.models) if model.fitted]

    def _pairs(self, site: SiteRun, request: Nothing) -> Pairs:
        # Of samples that are alike in all that matters, the first stands for the rest.
        earlier: dict[tuple, tuple[str, int]] = {}
        for sample in site.history():
            alike = frozenset(sample.members.get("scan", ())), frozenset(sample.summed)
            earlier.setdefault(
                (*alike, sample.people_in_total), (sample.label, sample.people_in_total)
            )
        pairs = []
        for model in self._models(site):
            scans = _scans(site, model.name)
            summed = frozenset(_summed(model, site.agreement))
            unscreened = summed
            for (members, theirs, _), (label, people) in earlier.items():
                both = unscreened & theirs
                if both and scans & members and (people or scans != members):
                    pairs.append(
                        Pair(
                            model=model.name,
                            earlier=label,
                            summed=sorted(both),
                            earlier_people=people,
                        )
                    )
                # Later samples were screened against this one, so a repeated study loses no more.
                if scans == members:
                    unscreened -= theirs
            earlier.setdefault((scans, summed, 0), (f"{site.run}/{model.name}", 0))
        return Pairs(pairs=pairs)

    def _count(self, site: SiteRun, request: Pairs) -> Differences:
        minimum = site.policy.min_subjects
        # Whoever was set aside must count just as the person does whom they hide.
        usable = np.setdiff1d(range(len(site.source)), site.data.set_aside).tolist()
        row_of = {site.identities["scan"][row]: row for row in usable}
        members = {sample.label: set(sample.members.get("scan", ())) for sample in site.history()}
        members |= {f"{site.run}/{m.name}": set(_scans(site, m.name)) for m in self._models(site)}
        reply = Differences(people={}, exceptions={})
        for number, pair in enumerate(request.pairs):
            now, before = _scans(site, pair.model), members.get(pair.earlier, set())
            rows = np.array(sorted(row_of[scan] for scan in now | before if scan in row_of), int)
            differs = np.isin(rows, [row_of[scan] for scan in now ^ before if scan in row_of])
            gone = len(before - row_of.keys())
            reply.people[str(number)] = np.array([differs.sum(), gone, len(before)], float)
            screen = replace(site.screen(pair.model), rows=rows)
            for key, rule, view in _arrays(number, pair, site.agreement):
                # Several models often have the same people, at least at one site.
                counts, at_risk = site.held(
                    (self.name, rows.tobytes(), differs.tobytes(), rule, view),
                    partial(screen.exceptions_among, differs, rule, view),
                )
                reply.exceptions[key] = np.array([np.minimum(counts, minimum), at_risk], float)
        return reply

    def _apply(self, site: SiteRun, request: Withholding) -> Nothing:
        withheld = request.withheld
        if site.masking is Masking.NONE:
            # Other sites' people are no part of this site's sums.
            pairs = [pair.model_copy(update={"earlier_people": 0}) for pair in request.pairs]
            counts = self._count(site, Pairs(pairs=pairs))
            models, minimum = self._models(site), site.policy.min_subjects
            withheld = _withheld(pairs, counts, models, site.agreement, minimum)
        site.files.write(self.name, withheld or {})
        site.refresh()
        return Nothing()

    # At the server.

    def run(self, server: Server) -> None:
        listed = (pair for reply in server.ask(PAIRS, Nothing()).values() for pair in reply.pairs)
        by_name = {(pair.model, pair.earlier): pair for pair in listed}
        if not (pairs := [by_name[name] for name in sorted(by_name)]):
            return
        verdict, agreement = Withholding(pairs=pairs), server.agreement
        if server.masking is not Masking.NONE:
            counts = server.total(COUNT, Pairs(pairs=pairs), {}, every_site=True).value
            models = self.models.with_quality(enrolment_of(server).quality)
            verdict.withheld = _withheld(
                pairs, counts, models, agreement, strictest_minimum(server)
            )
        server.ask(APPLY, verdict)


def _scans(site: SiteRun, group: str) -> frozenset[str]:
    return frozenset(site.gated.scans(group))


def _summed(model: Model, agreement: Agreement) -> list[str]:
    blocks = [block for block in model.blocks(agreement) if block in _BLOCKS.values()]
    views = [agreement.views[view] for view in model.view_positions(agreement)]
    return [f"{block}/{view}" for block in blocks for view in views]


def _arrays(number: int, pair: Pair, agreement: Agreement) -> Iterator[tuple[str, str, int]]:
    """For each array of a pair's exceptions: its key, its rule and its view's position."""
    for rule, block in _BLOCKS.items():
        for position, view in enumerate(agreement.views):
            if f"{block}/{view}" in pair.summed:
                yield f"{number}/{rule}/{position}", rule, position


def _withheld(
    pairs: list[Pair], counts: Differences, models: list[Model], agreement: Agreement, minimum: int
) -> Arrays:
    by_name, withheld = {model.name: model for model in models}, dict[str, np.ndarray]()
    for number, pair in enumerate(pairs):
        model, (present, gone, earlier) = by_name[pair.model], counts.people[str(number)].round()
        # A site that took part then may not now.
        absent = gone + max(pair.earlier_people - earlier, 0)
        for key, rule, view in _arrays(number, pair, agreement):
            block, limits = _BLOCKS[rule], (len(agreement.regions), minimum)
            marks = withheld.setdefault(model.key(block), np.zeros(model.shape(agreement, block)))
            exposed = exposed_by_difference(rule, counts.exceptions[key], present, absent, *limits)
            marks[model.view_positions(agreement).index(view), exposed] = 1
    return withheld
