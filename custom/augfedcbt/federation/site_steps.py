"""What a site does for each task of one run.

A request says all that a task depends on, and the rest is on disk. So a new process can take over
at any task, and a task that the server never accepted leaves no trace in later ones.
"""

import hashlib
from dataclasses import replace
from pathlib import Path

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.federation.agreement import Agreement, Counts, Description
from augfedcbt.federation.combining import added
from augfedcbt.federation.learner import Learner, Workbench
from augfedcbt.federation.messages import Arrays, Kind, Message, Refusal, Task
from augfedcbt.federation.names import check_name
from augfedcbt.federation.policy import Policy
from augfedcbt.federation.result import BASELINE, Result, SiteRecord
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.split import split_subjects
from augfedcbt.federation.store import read_state, write_state
from augfedcbt.models.templates import centeredness, mean_template

STATE_FOLDER = "state"


class SiteSteps:
    def __init__(
        self,
        name: str,
        cohort: Cohort,
        settings: Settings,
        policy: Policy,
        folder: Path,
        threads: int,
    ) -> None:
        self.name, self.settings, self.recipe = name, settings, settings.recipe
        self.policy, self.folder, self.threads = policy, folder, threads
        self.split = split_subjects(len(cohort), name, settings, policy.min_subjects)
        self.counts = Counts(**{group: len(rows) for group, rows in self.split._asdict().items()})
        self.description = Description.of(cohort.select(self.split.train), self.counts)
        self._check_unchanged(cohort)
        self._cohort: Cohort | None = cohort
        self._learner: Learner | None = None
        self._latest: tuple[int | None, Message] = (None, {})

    def do(self, task: Task, request: Message) -> Message:
        if task is Task.DESCRIBE:
            return {Kind.STATISTICS: self.description.model_dump(mode="json")}
        self._follow(request)
        steps = {
            Task.MEAN: self._mean,
            Task.AUGMENT: self._augment,
            Task.TRAIN: self._train,
            Task.TEMPLATE: self._template,
            Task.SCORE: self._score,
        }
        return steps[task](request)

    def _mean(self, request: Message) -> Message:
        if not self.recipe.guided:
            raise Refusal(f"{self.recipe.name} has no use for its mean networks.")
        return {Kind.MEAN_NETWORKS: self.bench.train.mean(axis=0, dtype=np.float64)}

    def _augment(self, request: Message) -> Message:
        if self.recipe.augmentation is None:
            raise Refusal(f"{self.recipe.name} does not augment.")
        self._learner = None
        request = request | {"model": self._model(request)}
        networks, metrics = self.recipe.augmentation.make(self.bench, request)
        write_state(self._file("generated"), {"networks": networks})
        return {Kind.METRICS: metrics}

    def _train(self, request: Message) -> Message:
        model, round_, kind = self._model(request), int(request["round"]), self.recipe.combiner.kind
        update, memory, loss = self.learner.train(model, self._state(request)["learner"], round_)
        # A combiner other than an average leaves no local model to validate.
        own = model if kind not in (Kind.WEIGHTS, None) else added(model, update)
        self._keep(round_, {"learner": memory, "model": None if kind else own}, request)
        metrics = {"loss": loss}
        if len(self.bench.validation):
            template = self.learner.template(own)
            metrics["validation_centeredness"] = centeredness(template, self.bench.validation)
        reply: Message = {Kind.STATISTICS: {"subjects": self.counts.train}, Kind.METRICS: metrics}
        return {**reply, kind: update} if kind else reply

    def _template(self, request: Message) -> Message:
        return {
            Kind.TEMPLATE: self.learner.template(self._model(request)).astype(np.float32),
            Kind.BASELINE: mean_template(self.bench.train),
        }

    def _score(self, request: Message) -> Message:
        templates = {check_name(name): value for name, value in request["templates"].items()}
        baseline = request["baseline"]
        scored = templates | ({} if baseline is None else {BASELINE: baseline})
        scores = {name: centeredness(t, self.test) for name, t in scored.items() if len(self.test)}
        record = SiteRecord(subjects=self.counts, scores=scores)
        Result.of(
            self.agreement,
            request["settings"],
            templates,
            baseline,
            self._model(request),
            sites={self.name: record},
        ).save(self.folder)
        return {Kind.SCORES: scores}

    @property
    def learner(self) -> Learner:
        if self._learner is None:
            self._learner = self.recipe.learner(self.bench)
        return self._learner

    def _follow(self, request: Message) -> None:
        """Scale the data once, and hold generated subjects only if the server knows of them."""
        if self._cohort is not None:
            self.agreement = Agreement.model_validate(request["agreement"])
            train, validation, self.test = (
                self.agreement.scaled(self._cohort, rows) for rows in self.split
            )
            self.bench = Workbench(
                self.name, self.settings, train, validation, self.policy.min_subjects, self.threads
            )
            self._cohort = None
        augmented = self.name in request["augmented"]
        if augmented != (self.bench.generated is not None):
            generated = self._read("generated")["networks"] if augmented else None
            self.bench, self._learner = replace(self.bench, generated=generated), None

    def _model(self, request: Message) -> Arrays:
        own = None if self.recipe.federated else self._state(request)["model"]
        return own or request["model"]

    def _state(self, request: Message) -> Message:
        """The state after the last round that the server accepted from this site."""
        accepted = request["accepted"].get(self.name)
        if accepted is None:
            return {"learner": {}, "model": None}
        if self._latest[0] != accepted:
            self._latest = accepted, self._read(f"round-{int(accepted)}")
        return self._latest[1]

    def _keep(self, round_: int, state: Message, request: Message) -> None:
        write_state(self._file(f"round-{round_}"), state)
        self._latest = round_, state
        wanted = {f"round-{round_}", f"round-{request['accepted'].get(self.name)}"}
        for path in (self.folder / STATE_FOLDER).glob("round-*.npz"):
            if path.stem not in wanted:
                path.unlink()

    def _check_unchanged(self, cohort: Cohort) -> None:
        digest = hashlib.sha256(cohort.networks.data)
        digest.update(repr((cohort.regions, cohort.views, self.policy.min_subjects)).encode())
        mark = {"sha256": digest.hexdigest()}
        if not self._file("cohort").exists():
            write_state(self._file("cohort"), mark)
        elif self._read("cohort") != mark:
            raise Refusal(
                "its cohort or its min_subjects has changed since the run began. "
                "Restore it, or start a new run."
            )

    def _file(self, name: str) -> Path:
        return self.folder / STATE_FOLDER / f"{name}.npz"

    def _read(self, name: str) -> Message:
        if not self._file(name).exists():
            raise Refusal(
                f"it no longer has its state '{name}' of this run. Resume from the run's latest "
                "checkpoint with the site's runs_dir as it was, or start a new run."
            )
        return read_state(self._file(name))
