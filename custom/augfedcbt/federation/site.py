"""A site's door: every request enters here, and nothing leaves but through its policy and log."""

import errno
import os
import traceback
from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

from augfedcbt.data.cohort import Cohort
from augfedcbt.errors import InputError
from augfedcbt.federation.audit import log_sent
from augfedcbt.federation.messages import ERROR, Message, Refusal, Task
from augfedcbt.federation.names import check_name
from augfedcbt.federation.policy import Policy
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.site_steps import SiteSteps
from augfedcbt.version import __version__

ERROR_LOG = "errors.log"


def usable_cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


class Site:
    """One hospital.

    Args:
        load: Gives the cohort of a name.
        runs_dir: Gets one folder for each run, with its state, log and result.
        threads: By default, the cores divided by the number of sites, in case they share a machine.
    """

    def __init__(
        self,
        name: str,
        load: Callable[[str], Cohort],
        runs_dir: Path,
        policy: Policy,
        threads: int | None = None,
    ) -> None:
        self.name, self.load, self.runs_dir = name, load, runs_dir
        self.policy, self.threads = policy, threads
        self.folder = runs_dir
        self._steps: SiteSteps | None = None

    def handle(self, task: str, request: Message) -> Message:
        """Never raises: an exception's text could hold data, and FLARE sends its logs onward."""
        try:
            self.folder = self.runs_dir / check_name(request["run"])
            reply = self.policy.release(self._do(Task(task), request))
            log_sent(self.folder, reply, task=task)
        except Exception as error:
            reply = {ERROR: _harmless_text(error)}
            with suppress(OSError):
                log_sent(self.folder, reply, task=task)
                self._note(traceback.format_exc())
        return reply

    def _do(self, task: Task, request: Message) -> Message:
        if task is Task.HALT:
            self._note(f"The server stopped the run: {request['reason']}")
            return {}
        if request["version"] != __version__:
            raise Refusal(
                f"it runs augfedcbt {__version__}, but the server runs {request['version']}. "
                "Install the same version everywhere."
            )
        try:
            settings = Settings.parse(request["settings"])
        except InputError as error:
            raise Refusal(str(error)) from error
        self.policy.require(settings.recipe.needs, settings.method)
        if self._steps is None or self._steps.folder != self.folder:
            threads = self.threads or max(1, usable_cores() // request["n_sites"])
            cohort = self.load(settings.cohort)
            self._steps = SiteSteps(self.name, cohort, settings, self.policy, self.folder, threads)
        return self._steps.do(task, request)

    def _note(self, text: str) -> None:
        self.folder.mkdir(parents=True, exist_ok=True)
        with (self.folder / ERROR_LOG).open("a", encoding="utf-8") as log:
            log.write(f"{datetime.now(UTC).isoformat(timespec='seconds')} {text}\n")


def _harmless_text(error: Exception) -> str:
    if isinstance(error, Refusal):
        return str(error)
    if isinstance(error, OSError) and error.errno and error.errno in errno.errorcode:
        return f"it cannot use its disk ({os.strerror(error.errno)}). Mend that, then resume."
    return f"it failed with {type(error).__name__}. The details are in its own {ERROR_LOG}."
