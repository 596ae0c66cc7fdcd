"""Runs the server's phases, with FLARE's ScatterAndGather driving the rounds."""

from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from nvflare.apis.controller_spec import Task as FlareTask
from nvflare.apis.fl_context import FLContext
from nvflare.apis.signal import Signal
from nvflare.app_common.abstract.model import ModelLearnableKey, make_model_learnable
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather

from augfedcbt.errors import AugFedCBTError, RunError
from augfedcbt.federation.checkpoint import Checkpoint
from augfedcbt.federation.messages import Message, Task
from augfedcbt.federation.server import Server
from augfedcbt.federation.settings import Settings
from augfedcbt.flare import wire
from augfedcbt.flare.board import Board
from augfedcbt.flare.exchange import Exchange
from augfedcbt.flare.layout import RECEIVER_ID, RESULT_FOLDER, RESUME_FILE, SIMULATOR_JOB, Status


class StudyController(ScatterAndGather):
    """The workflow of every method. With a checkpoint in the job's config folder, it resumes."""

    def __init__(self, settings: dict[str, Any]) -> None:
        super().__init__(min_clients=1, snapshot_every_n_rounds=0, memory_gc_rounds=0)
        self._settings = settings
        self._failure: str | None = None

    def control_flow(self, abort_signal: Signal, fl_ctx: FLContext) -> None:
        workspace, job = self._engine.get_workspace(), fl_ctx.get_job_id()
        self._folder = Path(workspace.get_run_dir(job)) / RESULT_FOLDER
        self._exchange = Exchange(self, abort_signal, fl_ctx)
        self._board = Board(self._engine.get_component(RECEIVER_ID), fl_ctx)
        self._server: Server | None = None
        try:
            resume = Path(workspace.get_app_config_dir(job)) / RESUME_FILE
            self._server = self._new_server(resume, fl_ctx)
            self._run(self._server, abort_signal, fl_ctx)
        except Exception as error:
            if not isinstance(error, AugFedCBTError | OSError):
                self.log_exception(fl_ctx, "Unexpected error")
            self._fail(_explain(error), fl_ctx)
        finally:
            self._exchange.close()

    def _run(self, server: Server, abort_signal: Signal, fl_ctx: FLContext) -> None:
        self._report("Agreeing on regions, views and scales")
        server.prepare()
        self._board.show_progress(server.state)
        while not server.trained:
            self._report("Augmenting" if self._augments_now(server) else "Training")
            self.aggregator.round = round_ = server.open_round()
            # One round at a time, so that phases can come between and the median can stop early.
            self._start_round = self._current_round = round_.index
            self._num_rounds = 1
            self._global_weights = make_model_learnable(round_.model, {})
            self._request = server.request(model=round_.model, round=round_.index)
            self._timeout = server.settings.round_timeout
            super().control_flow(abort_signal, fl_ctx)
            if self._failure or abort_signal.triggered:
                raise RunError(self._failure or "FLARE aborted the job.")
            server.close_round(round_, self._global_weights[ModelLearnableKey.WEIGHTS])
            self._board.show_progress(server.state)
        self._report("Making and scoring templates")
        result = server.conclude()
        self._board.show_templates(result, server.state.rounds_done)
        result.save(self._folder)
        for warning in result.warnings:
            self.log_warning(fl_ctx, warning)
        self._report("Finished", finished=True)

    def broadcast_and_wait(self, task: FlareTask, fl_ctx: FLContext, **_: Any) -> None:
        """The stock method polls slowly, asks every site, and can wait for ever."""
        for sites in self.aggregator.round.calls():
            replies = self._exchange.ask(
                task.name, wire.encode(self._request), sites, self._timeout
            )
            for site in sorted(replies):
                self.aggregator.accept(replies[site], fl_ctx)

    def system_panic(self, reason: str, fl_ctx: FLContext) -> None:
        """Held back during a round: a panic ends the job before the sites can be told why."""
        if hasattr(self, "_exchange"):
            self._failure = reason.rpartition("RunError: ")[2]
        else:
            super().system_panic(reason, fl_ctx)

    def process_result_of_unknown_task(self, client: Any, *_: Any, **__: Any) -> None:
        """A reply that came after its time-out never counts towards a later round."""

    def _new_server(self, resume: Path, fl_ctx: FLContext) -> Server:
        settings = Settings.parse(self._settings)
        reached = [client.name for client in self._engine.get_clients()]
        state = Checkpoint.load(resume) if resume.exists() else Checkpoint(settings=settings)
        if not (fl_ctx.get_job_id() == SIMULATOR_JOB or state.sites or settings.sites):
            # FLARE tells a job only of the sites that accepted it.
            state.warnings = [
                f"The job names no sites, and reached {', '.join(sorted(reached))}. Any other site "
                "was offline or refused it. Set `sites` to have absences recorded."
            ]
        return Server(state, reached, self._ask, self._folder)

    def _ask(
        self, task: Task, request: Message, sites: Sequence[str], timeout: float
    ) -> dict[str, Message]:
        replies = self._exchange.ask(task.value, wire.encode(request), sites, timeout)
        return {site: wire.decode(reply) for site, reply in replies.items()}

    @staticmethod
    def _augments_now(server: Server) -> bool:
        return server.state.rounds_done == server.settings.augment_round

    def _report(self, phase: str, finished: bool = False, failure: str | None = None) -> None:
        done = self._server.state.rounds_done if self._server else 0
        Status(phase=phase, rounds_done=done, finished=finished, failure=failure).save(self._folder)

    def _fail(self, reason: str, fl_ctx: FLContext) -> None:
        if self._server:
            with suppress(AugFedCBTError):
                self._server.halt(reason)
        with suppress(OSError):
            self._report("Failed", failure=reason)
        super().system_panic(reason, fl_ctx)


def _explain(error: Exception) -> str:
    if isinstance(error, OSError):
        return f"The server cannot use its disk ({error.strerror}). Mend that, then resume."
    return str(error) if isinstance(error, AugFedCBTError) else f"The server failed: {error!r}"
