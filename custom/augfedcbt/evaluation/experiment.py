"""Repeated simulations of every arm, on all cores. Finished runs are kept and skipped."""

import hashlib
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ProcessPoolExecutor, as_completed
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

import pandas as pd
from pydantic import BaseModel, ValidationError
from threadpoolctl import threadpool_limits

from augfedcbt.data.cohort import load_cohort
from augfedcbt.errors import InputError
from augfedcbt.evaluation.arms import ARMS, BASELINES, arm_settings, arm_templates
from augfedcbt.evaluation.measures import HeldOut
from augfedcbt.evaluation.protocol import Design, draw_trial
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.result import software_versions
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.site import usable_cores
from augfedcbt.federation.store import read_state, write_state
from augfedcbt.files import write_json

FORMAT_VERSION = 1
PLAN_FILE = "experiment.json"


class Run(NamedTuple):
    simulation: int
    fold: int
    method: str


class Plan(BaseModel):
    """The content of experiment.json."""

    format_version: int = FORMAT_VERSION
    design: Design
    methods: tuple[str, ...]
    settings: dict[str, Any]
    cohort_sha256: str
    regions: tuple[str, ...]
    synthetic: bool
    versions: dict[str, str]

    @property
    def runs(self) -> list[Run]:
        folds = range(self.design.folds or 1)
        return [Run(*run) for run in product(range(self.design.simulations), folds, self.methods)]

    def identity(self) -> dict[str, Any]:
        """What a finished run depends on. More simulations or methods may be added later."""
        return self.design.model_dump(exclude={"simulations"}) | {
            "settings": self.settings,
            "cohort": self.cohort_sha256,
            "version": self.versions["augfedcbt"],
        }


@dataclass
class Experiment:
    """An experiment's folder."""

    folder: Path
    plan: Plan

    @classmethod
    def load(cls, folder: Path) -> "Experiment":
        try:
            plan = Plan.model_validate_json((folder / PLAN_FILE).read_bytes())
        except ValidationError:
            plan = None
        if plan is None or plan.format_version > FORMAT_VERSION:
            raise InputError(f"{folder / PLAN_FILE} is damaged or from a later release.")
        return cls(folder, plan)

    def path(self, run: Run) -> Path:
        return self.folder / "runs" / f"{run.simulation}-{run.fold}-{run.method}.npz"

    def pending(self) -> list[Run]:
        return [run for run in self.plan.runs if not self.path(run).exists()]

    def templates(self, run: Run) -> Arrays:
        return read_state(self.path(run))["templates"]

    @cached_property
    def scores(self) -> pd.DataFrame:
        """One row for each simulation, fold, method and hospital."""
        if pending := self.pending():
            raise InputError(
                f"{self.folder} lacks {len(pending)} run(s). "
                "Repeat the `augfedcbt reproduce` command to finish it."
            )
        rows = [row for run in self.plan.runs for row in read_state(self.path(run))["rows"]]
        return pd.DataFrame(rows)


def plan_experiment(
    cohort_path: Path, out: Path, methods: Sequence[str], values: Mapping[str, Any]
) -> Experiment:
    """Check everything, then start or reopen the folder. `values` are design keys and settings."""
    design = Design.parse({k: v for k, v in values.items() if k in Design.model_fields})
    training = {k: v for k, v in values.items() if k not in Design.model_fields}
    if unknown := [method for method in methods if method not in ARMS]:
        raise InputError(f"method={unknown[0]!r} is unknown. Choose from {', '.join(ARMS)}.")
    if fixed := sorted({"method", "validation_fraction", "view_scale"} & set(training)):
        raise InputError(f"An experiment sets {fixed[0]} itself. To choose methods, use --method.")
    cohort = load_cohort(cohort_path)
    plan = Plan(
        design=design,
        methods=tuple(arm for arm in ARMS if not methods or arm in (*methods, *BASELINES)),
        settings=Settings.parse(training).model_dump(mode="json", include=set(training)),
        cohort_sha256=hashlib.sha256(cohort.networks.data).hexdigest(),
        regions=cohort.regions,
        synthetic=cohort.synthetic,
        versions=software_versions(),
    )
    arm_settings("fedcbt", draw_trial(cohort, design, 0), plan.settings)
    if (out / PLAN_FILE).exists():
        before, now = Experiment.load(out).plan.identity(), plan.identity()
        if changed := [key for key in now if now[key] != before[key]]:
            raise InputError(
                f"{out} holds an experiment with another {', '.join(changed)}. "
                "Repeat its command to continue it, or choose another --out."
            )
    write_json(out / PLAN_FILE, plan.model_dump(mode="json"))
    return Experiment(out, plan)


def run_experiment(
    experiment: Experiment,
    cohort_path: Path,
    workers: int | None,
    progress: Callable[[int, int], None] | None,
) -> None:
    if workers is not None and workers < 1:
        raise InputError(f"--workers {workers}: expected 1 or more.")
    progress = progress or (lambda done, total: None)
    pending, total = experiment.pending(), len(experiment.plan.runs)
    progress(total - len(pending), total)
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(workers or usable_cores(), context, _start_worker) as pool:
        try:
            futures = [pool.submit(_do, experiment, cohort_path, run) for run in pending]
            for done, future in enumerate(as_completed(futures), start=total - len(pending) + 1):
                future.result()
                progress(done, total)
        finally:
            pool.shutdown(cancel_futures=True)


def _start_worker() -> None:
    def end_with_parent() -> None:
        if parent := multiprocessing.parent_process():
            parent.join()
            os._exit(1)

    threadpool_limits(1)
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=end_with_parent, daemon=True).start()


_load_once = cache(load_cohort)


def _do(experiment: Experiment, cohort_path: Path, run: Run) -> None:
    plan = experiment.plan
    trial = draw_trial(_load_once(cohort_path), plan.design, run.simulation, run.fold)
    templates, held_out = arm_templates(run.method, trial, plan.settings), HeldOut(trial.test)
    sizes = {name: len(cohort) for name, cohort in trial.hospitals.items()}
    rows = [
        run._asdict()
        | {"hospital": name, "training_subjects": sizes.get(name, sum(sizes.values()))}
        | held_out.score(template)
        for name, template in templates.items()
    ]
    write_state(experiment.path(run), {"rows": rows, "templates": templates})
