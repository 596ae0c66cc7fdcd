"""The server's part in a run, phase by phase.

A driver calls `prepare`, then `open_round` and `close_round` until `trained`, then `conclude`.
"""

from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, Protocol, TypeVar

import numpy as np

from augfedcbt.errors import InputError, RunError
from augfedcbt.federation import messages
from augfedcbt.federation.agreement import Description, agree
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.combining import FedAvg, weighted_mean
from augfedcbt.federation.messages import ERROR, InvalidReply, Kind, Message, Task, part
from augfedcbt.federation.names import CONSORTIUM, check_site_name
from augfedcbt.federation.result import BASELINE, Incident, Result, SiteRecord
from augfedcbt.federation.rounds import NO_ANSWER, Round, named, require_quorum

Content = TypeVar("Content")


class Ask(Protocol):
    """Sends a task to some sites, and gives the replies that came within `timeout` seconds."""

    def __call__(
        self, task: Task, request: Message, sites: Sequence[str], timeout: float, /
    ) -> dict[str, Message]: ...


class Server:
    """Runs one study.

    Args:
        state: A new checkpoint, or one to continue from.
        reached: The sites that the job was deployed to.
        folder: Gets the checkpoint.
    """

    def __init__(self, state: Checkpoint, reached: Sequence[str], ask: Ask, folder: Path) -> None:
        self.state, self.settings, self.recipe = state, state.settings, state.settings.recipe
        self.reached, self.ask, self.folder = sorted(reached), ask, folder
        self.expected = sorted(state.sites or set(self.settings.sites) or reached)
        self.quorum = self.settings.quorum(len(self.expected))

    @property
    def counts(self) -> dict[str, int]:
        return {name: site.subjects.train for name, site in self.state.sites.items()}

    @cached_property
    def combiner(self) -> FedAvg:
        return self.recipe.combiner(self.settings, self.counts, self.state.memory)

    @property
    def trained(self) -> bool:
        return self.combiner.finished(self.state.rounds_done)

    def request(self, **content: Any) -> Message:
        return self.state.request(len(self.expected)) | content

    def prepare(self) -> None:
        state = self.state
        self._save()
        descriptions = self._describe()
        if state.agreement is None:
            state.agreement = agree(descriptions, self.settings)
            state.sites = {
                name: SiteRecord(subjects=descriptions[name].subjects)
                for name in sorted(descriptions)
            }
            n_regions, n_views = len(state.agreement.regions), len(state.agreement.views)
            state.model = self.combiner.start(n_regions, n_views)
            if self.recipe.guided:
                state.guide = self._guide((n_regions, n_regions, n_views))
            self._save()

    def open_round(self) -> Round:
        start, index = self.settings.augment_round, self.state.rounds_done
        if start is not None and index >= start:
            self._augment()
        return Round(index, self.state.model, self.combiner, self.quorum)

    def close_round(self, round_: Round, model: messages.Arrays) -> None:
        self.state.model = model
        self.state.rounds_done += 1
        self._record(round_.failures, Task.TRAIN, self.state.rounds_done)
        for name, metrics in round_.metrics.items():
            site = self.state.sites[name]
            for metric in ("loss", "validation_centeredness"):
                site.history.setdefault(metric, []).append(metrics.get(metric))
            site.rounds.append(self.state.rounds_done)
        self._save()

    def conclude(self) -> Result:
        state = self.state
        assert state.agreement is not None
        templates, means = self._templates((len(state.agreement.regions),) * 2)
        baseline = weighted_mean(means, self.counts).astype(np.float32) if means else None
        names = {*templates, *([] if baseline is None else [BASELINE])}

        def read_scores(reply: Message) -> dict[str, float]:
            scores = _figures(reply, Kind.SCORES)
            if scores and set(scores) != names:
                raise InvalidReply("its scores are not those of the templates")
            return scores

        request = self.request(model=state.model, templates=templates, baseline=baseline)
        for name, scores in self._collect(Task.SCORE, request, read_scores).items():
            state.sites[name].scores = scores
        return Result.of(
            state.agreement,
            request["settings"],
            templates,
            baseline,
            state.model if self.recipe.federated else {},
            site_baselines=means,
            sites=state.sites,
            augment_round=self.settings.augment_round,
            incidents=state.incidents,
            warnings=self._warnings(),
        )

    def halt(self, reason: str) -> None:
        """Tell the sites why the run failed."""
        self.ask(Task.HALT, self.request(reason=reason), self.reached, 5)

    def _describe(self) -> dict[str, Description]:
        """A site that is silent may be left out, but one that reports a fault stops the run."""
        asked = [check_site_name(site) for site in self.expected if site in self.reached]
        replies = self.ask(Task.DESCRIBE, self.request(), asked, self.settings.start_timeout)
        descriptions, faults = _sort_out(replies, _read_description)
        if faults:
            raise RunError(f"The run cannot start. {named(faults)}")
        absent = {
            site: NO_ANSWER if site in asked else "the job was not deployed to it"
            for site in self.expected
            if site not in descriptions
        }
        require_quorum(len(descriptions), self.quorum, "the first phase", absent)
        self._record(absent, Task.DESCRIBE)
        return descriptions

    def _guide(self, shape: tuple[int, ...]) -> np.ndarray:
        def read(reply: Message) -> np.ndarray:
            return messages.finite_array(part(reply, Kind.MEAN_NETWORKS), shape, "mean")

        return weighted_mean(self._collect(Task.MEAN, self.request(), read), self.counts)

    def _augment(self) -> None:
        """All sites are asked once. One that missed it is asked again when it is back."""
        state = self.state
        waiting = [
            name
            for name, site in state.sites.items()
            if name not in state.augmented
            and (not state.augmented or site.rounds[-1:] == [state.rounds_done])
        ]
        if not waiting:
            return
        request = self.request(model=state.model, guide=state.guide)
        replies = self._collect(Task.AUGMENT, request, lambda r: _figures(r, Kind.METRICS), waiting)
        for name, metrics in replies.items():
            state.sites[name].generator = metrics
            state.augmented.append(name)
        self._save()

    def _templates(self, shape: tuple[int, ...]) -> tuple[messages.Arrays, messages.Arrays]:
        """The templates, and the sites' plain averages unless a site withholds its own."""

        def read(reply: Message) -> messages.Arrays:
            kinds = [Kind.TEMPLATE, *([Kind.BASELINE] if Kind.BASELINE in reply else [])]
            return {kind: messages.finite_array(part(reply, kind), shape, kind) for kind in kinds}

        replies = self._collect(Task.TEMPLATE, self.request(model=self.state.model), read)
        templates = {name: reply[Kind.TEMPLATE] for name, reply in replies.items()}
        templates[CONSORTIUM] = weighted_mean(templates, self.counts).astype(np.float32)
        means = {name: r[Kind.BASELINE] for name, r in replies.items() if Kind.BASELINE in r}
        return templates, means if len(means) == len(replies) else {}

    def _collect(
        self,
        task: Task,
        request: Message,
        read: Callable[[Message], Content],
        sites: Sequence[str] = (),
    ) -> dict[str, Content]:
        """Ask `sites`, or all, and go on if those that failed leave a quorum."""
        settings, sites = self.settings, sites or list(self.state.sites)
        timeout = settings.generator_timeout if task is Task.AUGMENT else settings.round_timeout
        valid, failures = _sort_out(self.ask(task, request, sites, timeout), read)
        failures |= {site: NO_ANSWER for site in sites if site not in valid | failures}
        sound = len(self.state.sites) - len(failures)
        require_quorum(sound, self.quorum, f"the {task} phase", failures)
        self._record(failures, task)
        return valid

    def _record(self, failures: dict[str, str], task: Task, round_: int | None = None) -> None:
        self.state.incidents += [
            Incident(site=site, phase=str(task), round=round_, reason=failures[site])
            for site in sorted(failures)
        ]

    def _warnings(self) -> list[str]:
        state = self.state
        warnings = [*state.warnings, *self.combiner.warnings()]
        for name in sorted({incident.site for incident in state.incidents}):
            first, *more = (incident for incident in state.incidents if incident.site == name)
            place = f"round {first.round}" if first.round else f"the {first.phase} phase"
            later = f" It missed {len(more)} later step(s) too." if more else ""
            warnings.append(f"{name} missed {place}: {first.reason.rstrip('.')}.{later}")
        for name, site in state.sites.items():
            error, medians = (site.generator.get(k, 0) for k in ("generator_error", "median_error"))
            if error > medians:
                warnings.append(
                    f"{name}'s generator is worse on validation subjects ({error:.4f}) than its "
                    f"median networks ({medians:.4f}), so its generated subjects may do harm. "
                    "Try other generator_steps, or the fedcbt method."
                )
            if self.settings.test_fraction and not site.subjects.test:
                warnings.append(f"{name} has too few subjects to keep any aside for testing.")
        return warnings

    def _save(self) -> None:
        self.state.save(self.folder / CHECKPOINT_FILE)


def _sort_out(
    replies: dict[str, Message], read: Callable[[Message], Content]
) -> tuple[dict[str, Content], dict[str, str]]:
    valid, failures = {}, {}
    for site in sorted(replies):
        try:
            valid[site] = read(replies[site])
        except InvalidReply as error:
            failures[site] = str(error)
    return valid, failures


def _read_description(reply: Message) -> Description:
    try:
        return Description.parse(part(reply, Kind.STATISTICS), "its description is impossible")
    except InputError as error:
        raise InvalidReply(str(error)) from error


def _figures(reply: Message, kind: Kind) -> dict[str, float]:
    return messages.finite_numbers(part(reply, kind) if ERROR in reply else reply.get(kind))
