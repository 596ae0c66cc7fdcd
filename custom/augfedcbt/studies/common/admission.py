"""The rule against differencing: which people's sums may leave, given those that already have."""

import hashlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import differencing
from augfedcbt.disclosure.declarations import Kind, Masking, Refusal, Sent, Use
from augfedcbt.disclosure.differencing import UNITS, Released, sample_of
from augfedcbt.disclosure.split import Counts, Headcount
from augfedcbt.federation.messages import Array, Nothing, Number, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Stage
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import site_design, site_models
from augfedcbt.studies.common.judge import Judge, PooledOverlaps
from augfedcbt.studies.common.models import TRAIN, Model, Models
from augfedcbt.studies.common.turnover import hidden_in_total, set_aside_alone

DIFFERENCING = "keeping this sample from differing from an earlier one by only a few people"
_MOST_PASSES = 20


class History(Record):
    labels: Annotated[
        list[str], Sent(Kind.STATISTICS, Use.OPEN, "the names of its runs and their samples", None)
    ]
    export: Annotated[
        str,
        Field(pattern=r"^[0-9a-f]{12}$"),
        Sent(Kind.STATISTICS, Use.OPEN, "a short checksum of its whole cohort", None),
    ]


class Overlaps(Record):
    counts: Annotated[
        Array,
        Sent(Kind.STATISTICS, Use.SUM, "how many people its samples share with earlier ones", None),
    ]


class Admitted(Record):
    people: Annotated[
        dict[str, Headcount], Sent(Kind.STATISTICS, Use.OPEN, "how many people each sample has")
    ]
    changed: Annotated[bool, Sent(Kind.STATISTICS, Use.OPEN, "whether it left anyone out", None)]
    needs_company: Annotated[
        list[str],
        Sent(Kind.STATISTICS, Use.OPEN, "which samples need people left out elsewhere", None),
    ]


class Trial(Record):
    sites: Annotated[
        Number, Sent(Kind.STATISTICS, Use.SUM, "whether it would have to leave anyone out", None)
    ]


class _LeftOut(Record):
    people: int = 0


HISTORY = Step("history", "admit", Nothing, History, abort_on_refusal=True)
OVERLAPS = Step("overlaps", "admit", PooledOverlaps, Overlaps, abort_on_refusal=True)
TRIAL = Step("admit_trial", "admit", PooledOverlaps, Trial, abort_on_refusal=True)
ADMIT = Step("admit", "admit", PooledOverlaps, Admitted, abort_on_refusal=True)


@dataclass(frozen=True)
class Admit(Stage):
    """Applies the rule against differencing. No sum of a group can leave before this stage.

    The groups are judged in order, so of two that are too alike, the later one loses people.

    Attributes:
        models: Their people's sums of brain values leave. Of other groups, only single scores do.
        held_out: The names of held-out groups whose sums leave too.
        read_alone: The server reads something of these groups site by site, masks or not.
    """

    models: Models
    held_out: tuple[str, ...] = ()
    read_alone: bool = False
    name, title, preliminary, sees_cohort = "admission", "Admitting people", True, True

    def _groups(self, models: list[Model], levels: list[str]) -> list[Model]:
        parts = [Model(name, small_sites=True) for name in levels]
        return [*parts, *models, *map(Model, self.held_out)]

    def _levels(self, design: Callable[[], Design]) -> list[str]:
        """The groups that "train" is made up of, if the study shows its levels' sums."""
        return self.models.first.level_groups(design()) if self.models.first.by_level else []

    def _site_levels(self, site: SiteRun) -> list[str]:
        return self._levels(partial(site_design, site))

    # At a site.

    def answers(self) -> Answers:
        return {
            HISTORY: self._history,
            OVERLAPS: self._overlaps,
            TRIAL: self._trial,
            ADMIT: self._admit,
        }

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not site.files.has(self.name):
            return data
        state = site.files.read(self.name)
        for name in data.groups:
            data = data.with_group(name, admitted="alone")
        for name, changes in state["groups"].items():
            if name in data.groups:
                data = data.with_group(name, **state["all"] | changes)
        data = data if TRAIN in state["groups"] else data.with_all_models_training()
        return data.with_group(TRAIN, people_in_total=state["training_people"])

    def _history(self, site: SiteRun, request: Nothing) -> History:
        site.files.forget(self.name, keep=())
        site.refresh()
        labels = differencing.distinct_labels([*site.history(), *self._samples(site)])
        return History(labels=labels, export=_export(site))

    def _alone(self, site: SiteRun, name: str) -> bool:
        if site.masking is Masking.NONE:
            return True
        return self.read_alone and name not in self._site_levels(site)

    def _released(self, site: SiteRun, name: str, rows: np.ndarray) -> Released:
        return site.released(name, rows, self._alone(site, name), site.masking is Masking.NONE)

    def _samples(self, site: SiteRun) -> list[Released]:
        groups = self._groups(site_models(site, self.models), self._site_levels(site))
        return [self._released(site, g.name, site.data.groups[g.name].rows) for g in groups]

    def _overlaps(self, site: SiteRun, request: PooledOverlaps) -> Overlaps:
        samples = [*site.history(), *self._samples(site)]
        return Overlaps(counts=differencing.overlaps(samples, request.labels))

    def _trial(self, site: SiteRun, request: PooledOverlaps) -> Trial:
        _, changed, needs_company = self._judged(site, request)
        return Trial(sites=float(changed or bool(needs_company)))

    def _admit(self, site: SiteRun, request: PooledOverlaps) -> Admitted:
        admitted, changed, needs_company = self._judged(site, request)
        how = {"judged_against": [sample.label for sample in site.history()]}
        state = {"groups": admitted, "all": how, "training_people": request.training_people}
        site.files.write(self.name, state)
        site.refresh()
        people = {name: len(site.data.groups[name].rows) for name in Counts.model_fields}
        return Admitted(people=people, changed=changed, needs_company=needs_company)

    def _judged(
        self, site: SiteRun, request: PooledOverlaps
    ) -> tuple[dict[str, dict], bool, list[str]]:
        """How each group changes, whether any loses people, and those that need company."""
        levels = self._site_levels(site)
        groups = self._groups(site_models(site, self.models), levels)
        others = None
        if request.counts is not None:
            others = request.counts.round() - self._overlaps(site, request).counts
        elif site.masking is not Masking.NONE and (site.history() or len(groups) > 1):
            raise Refusal("it was asked to admit people without regard to its other samples.")
        pending = {f"{site.run}/{model.name}" for model in groups}
        judge = Judge(site, request, others, partial(self._released, site), site.history(), pending)
        admitted: dict[str, dict] = {}
        needs_company, changed = [], False
        set_aside = set_aside_alone(site) if request.turnover_by_site else ()
        for model in groups:
            name, group = model.name, site.data.groups[model.name]
            twin = next((earlier for earlier in admitted if judge.are_twins(earlier, name)), "")
            rows = admitted[twin]["rows"] if twin else group.rows
            # Whoever has left "train" or their level leaves the other too.
            if name in levels:
                rows = np.intersect1d(rows, site.data.train)
            elif levels and name == TRAIN:
                rows = rows[np.isin(rows, np.concatenate([admitted[n]["rows"] for n in levels]))]
            if request.turnover_by_site:
                rows = np.setdiff1d(rows, set_aside)
            elif not twin:
                rows, hidden = judge.admit(model, rows)
                needs_company += [] if hidden else [name]
            changed |= len(rows) < len(group.rows)
            admitted[name] = {
                "rows": rows,
                "recorded_as": twin,
                "people_in_total": judge.people_in_total(name),
                "admitted": "alone" if self._alone(site, name) else "pooled",
            }
        return admitted, changed, needs_company

    # At the server.

    def run(self, server: Server) -> None:
        histories = server.ask(HISTORY, Nothing())
        for site, history in histories.items():
            server.state.sites[site].export = history.export
        enrolled = enrolment_of(server)
        levels = self._levels(lambda: enrolled.designs[TRAIN])
        groups = self._groups(self.models.with_quality(enrolled.quality), levels)
        labels = sorted({label for history in histories.values() for label in history.labels})
        pooled = server.masking is not Masking.NONE and len(set(map(sample_of, labels))) > 1
        left_out, needy, turn = server.recall(self.name, _LeftOut), set[str](), 0
        # Each site in turn, from the largest, until one has the people that are needed.
        order = sorted(server.sites, key=lambda s: (-server.state.sites[s].count(TRAIN), s))
        for attempt in range(_MOST_PASSES):
            records = server.state.sites
            people = sum(site.count(TRAIN) for site in records.values())
            request = PooledOverlaps(labels=labels, training_people=people, attempt=attempt)
            if pooled:
                shape = (len(UNITS), len(labels), len(labels))
                request.counts = server.total(OVERLAPS, request, {"counts": shape}).value.counts
                request.company = dict.fromkeys(sorted(needy), order[turn % len(order)])
                turn += bool(needy)
                # Who leaves people out would tell the server at which site a rare level has left.
                if not attempt and hidden_in_total(server):
                    trial = server.total(TRIAL, request, {"sites": ()}, every_site=True)
                    request.turnover_by_site = trial.value.sites > 0.5
            replies = server.ask(ADMIT, request)
            fewer = _update_counts(server, replies)
            left_out.people += fewer if any(model.name == TRAIN for model in groups) else 0
            changed = request.turnover_by_site or any(r.changed for r in replies.values())
            wanted = {name for reply in replies.values() for name in reply.needs_company}
            # Each site judged the total with the others' people as they were.
            if not (pooled or levels) or not (changed or wanted):
                return server.keep(self.name, left_out)
            needy = set() if changed else wanted
        raise StudyStopped(_TOO_ALIKE)

    def add_to_result(self, server: Server, result: Result) -> None:
        if people := server.recall(self.name, _LeftOut).people:
            result.exclusions[DIFFERENCING] = people
            result.warnings.append(
                f"{people} more people were left out, because a sample differed from an earlier "
                "one by so few that the two results would have shown them."
            )


_TOO_ALIKE = (
    "This study's people, compared with those of earlier studies, would single someone out. Use "
    "the cohorts and settings of an earlier study, wait for more people, or set an epsilon."
)


def _export(site: SiteRun) -> str:
    """Nobody can test a guess against it without knowing every value of everyone."""
    cohort = site.source
    digest = hashlib.sha256("".join(sorted(site.identities["record"])).encode())
    if cohort.measures is not None:
        digest.update(np.sort(np.nan_to_num(cohort.measures), axis=0).tobytes())
    return digest.hexdigest()[:12]


def _update_counts(server: Server, replies: dict[str, Admitted]) -> int:
    """Gives how many fewer people the sites have than before."""
    records, fewer = server.state.sites, 0
    empty = [site for site, reply in replies.items() if not reply.people[TRAIN]]
    if empty and len(replies) - len(empty) < server.fewest_sites:
        raise StudyStopped(f"At {', '.join(empty)}: {_TOO_ALIKE}")
    for site, reply in replies.items():
        fewer += sum(records[site].count(name) - people for name, people in reply.people.items())
        if site in empty:
            server.release(site)
            server.warn(f"{site} took no part. {_TOO_ALIKE}")
        else:
            records[site].subjects = Counts(**reply.people)
    return fewer
