"""A run in FLARE's simulator, from cohort files to a result folder.

Until the run is whole it lives in `OUT/unfinished`, so a failure leaves earlier output alone.
"""

import os
import shutil
import subprocess
import sys
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import filelock

from augfedcbt.data.cohort import Cohort, load_cohort
from augfedcbt.errors import InputError, RunError
from augfedcbt.evaluation.measures import pooled_floor
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.policy import SiteConfig
from augfedcbt.federation.result import Result
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.site_steps import STATE_FOLDER
from augfedcbt.files import atomic_folder, write_json
from augfedcbt.flare.job import render_job
from augfedcbt.flare.kit import allow_components
from augfedcbt.flare.layout import BOARD_FOLDER, RESULT_FOLDER, SIMULATOR_JOB, Status

UNFINISHED = "unfinished"
SITE_FILES = "site_files"
# Called with the phase, the rounds done and their total.
Watcher = Callable[[str, int, int], None]


class Simulation:
    def __init__(self, out: Path) -> None:
        self.out = out.resolve()
        self.work = self.out / UNFINISHED
        self._job, self._flare = self.work / "job", self.work / "flare"
        self._server = self._flare / "server" / SIMULATOR_JOB / RESULT_FOLDER
        self._checkpoint, self._log = self.work / CHECKPOINT_FILE, self.work / "flare.log"

    @property
    def resumable(self) -> bool:
        return self._checkpoint.exists()

    def start(
        self, cohorts: Mapping[str, Cohort | Path], settings: Settings, watch: Watcher | None
    ) -> None:
        if self.out.is_file():
            raise InputError(f"{self.out} is a file. Give --out a folder.")
        if self.work.exists() and not self.resumable:
            raise InputError(f"{self.work} is in the way. Move it, or choose another --out.")
        with self._locked():
            with atomic_folder(self.work) as work:
                for site, cohort in cohorts.items():
                    path = cohort if isinstance(cohort, Path) else self.work / f"{site}.cohort.npz"
                    if isinstance(cohort, Cohort):
                        cohort.save(work / path.name)
                    config = {
                        "cohorts": {settings.cohort: str(path.resolve())},
                        "runs_dir": str(self.work / SITE_FILES / site),
                    }
                    write_json(work / "local" / f"augfedcbt.{site}.yaml", config)
                allow_components(work / "local")
                Checkpoint(settings=settings).save(work / CHECKPOINT_FILE)
            self._run({}, watch)

    def resume(self, changes: dict[str, Any], watch: Watcher | None) -> None:
        with self._locked():
            self._run(changes, watch)

    def _cohorts(self) -> dict[str, Path]:
        files = sorted((self.work / "local").glob("augfedcbt.*.yaml"))
        return {
            f.name.split(".")[1]: next(iter(SiteConfig.read(f).cohorts.values())) for f in files
        }

    @contextmanager
    def _locked(self) -> Iterator[None]:
        self.out.mkdir(parents=True, exist_ok=True)
        lock = filelock.FileLock(self.out / ".lock", timeout=3)
        try:
            lock.acquire()
        except filelock.Timeout:
            raise InputError(f"Another run is using {self.out}. Choose another --out.") from None
        try:
            yield
        finally:
            lock.release()

    def _run(self, changes: dict[str, Any], watch: Watcher | None) -> None:
        # The simulator wipes its workspace at the start, so move the latest checkpoint out first.
        with suppress(FileNotFoundError):
            (self._server / CHECKPOINT_FILE).replace(self._checkpoint)
        state = Checkpoint.load(self._checkpoint).with_settings(changes)
        shutil.rmtree(self._flare, ignore_errors=True)
        shutil.copytree(self.work / "local", self._flare / "local")
        render_job(state.settings, self._job, resume=state)
        sites = list(state.sites or self._cohorts())
        status = self._simulate(sites, state.settings.rounds, watch)
        if not status.finished:
            full = shutil.disk_usage(self.work).free < 2**20
            silent = "The disk is full." if full else f"FLARE stopped early; see {self._log}."
            reason = status.failure or silent
            raise RunError(
                f"{reason}\nTo continue from the last round: augfedcbt resume {self.out}"
            )
        self._publish(state.run)

    def _simulate(self, sites: list[str], rounds: int, watch: Watcher | None) -> Status:
        with TemporaryDirectory() as scratch, self._log.open("ab") as log:
            # FLARE splits its sites' command lines at spaces, so it must not see the user's path.
            link = Path(scratch) / "run"
            link.symlink_to(self.work)
            command = [sys.executable, "-m", "augfedcbt.flare.launcher"]
            with subprocess.Popen(
                [*command, str(link / self._job.name), str(link / self._flare.name), *sites],
                stdin=subprocess.PIPE,
                stdout=log,
                stderr=log,
                cwd=scratch,
                env=os.environ | {"TMPDIR": scratch, "OPENBLAS_NUM_THREADS": "1"},
                start_new_session=True,
            ) as process:
                try:
                    while True:
                        ended = process.poll() is not None
                        status = Status.read(self._server)
                        if watch:
                            watch(status.phase, status.rounds_done, rounds)
                        if ended or status.finished or status.failure:
                            return status
                        time.sleep(0.1)
                finally:
                    process.communicate()

    def _publish(self, run: str) -> None:
        result = Result.load(self._server)
        cohorts = {site: load_cohort(path) for site, path in self._cohorts().items()}
        result = result.model_copy(update={"floor": pooled_floor(result, cohorts)})
        with atomic_folder(self.out / BOARD_FOLDER) as board:
            shutil.copytree(self._server / BOARD_FOLDER, board, dirs_exist_ok=True)
        with atomic_folder(self.out / SITE_FILES) as files:
            for folder in (self.work / SITE_FILES).glob(f"*/{run}"):
                ignore = shutil.ignore_patterns(STATE_FOLDER)
                shutil.copytree(folder, files / folder.parent.name, ignore=ignore)
        result.save(self.out)
        # Renamed first, so that a kill cannot leave half of a run that looks resumable.
        with TemporaryDirectory(dir=self.out, prefix=".") as bin_:
            self.work.rename(Path(bin_) / UNFINISHED)
