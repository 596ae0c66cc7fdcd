"""A whole run in one process: the same steps as a FLARE job, in a plain loop."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from augfedcbt.data.cohort import Cohort
from augfedcbt.federation.checkpoint import Checkpoint
from augfedcbt.federation.messages import Message, Task
from augfedcbt.federation.policy import Policy
from augfedcbt.federation.result import Result
from augfedcbt.federation.server import Server
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.site import Site, usable_cores


def run_in_process(
    cohorts: Mapping[str, Cohort], settings: Settings, threads: int | None = None
) -> Result:
    with TemporaryDirectory() as scratch:
        sites = {
            name: local_site(name, cohort, Path(scratch), threads or usable_cores())
            for name, cohort in cohorts.items()
        }

        def ask(
            task: Task, request: Message, names: Sequence[str], timeout: float
        ) -> dict[str, Message]:
            return {name: sites[name].handle(task, request) for name in names}

        return drive(Server(Checkpoint(settings=settings), list(sites), ask, Path(scratch)))


def local_site(name: str, cohort: Cohort, folder: Path, threads: int = 1) -> Site:
    return Site(name, lambda _: cohort, folder / name, Policy(), threads)


def drive(server: Server) -> Result:
    server.prepare()
    while not server.trained:
        round_ = server.open_round()
        request = server.request(model=round_.model, round=round_.index)
        for sites in round_.calls():
            replies = server.ask(Task.TRAIN, request, sites, server.settings.round_timeout)
            for site, reply in replies.items():
                round_.accept(site, reply)
        server.close_round(round_, round_.combine())
    return server.conclude()
