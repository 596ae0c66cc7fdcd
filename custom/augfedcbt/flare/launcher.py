"""FLARE's simulator as a process that ends, with all its sites, when its input closes.

So it cannot outlive its parent, and a finished run skips FLARE's seconds of shutdown.
"""

import os
import sys
import threading
from contextlib import suppress

import psutil
from nvflare.private.fed.app.simulator.simulator_runner import SimulatorRunner


def _end_with_input() -> None:
    os.read(sys.stdin.fileno(), 1)
    _end()


def _end() -> None:
    children = psutil.Process().children(recursive=True)
    for child in children:
        with suppress(psutil.NoSuchProcess):
            child.kill()
    psutil.wait_procs(children, timeout=5)
    os._exit(0)


def main(job: str, workspace: str, *sites: str) -> None:
    threading.Thread(target=_end_with_input, daemon=True).start()
    SimulatorRunner(
        job,
        workspace,
        clients=",".join(sites),
        threads=len(sites),
        log_config="WARNING",
        max_clients=len(sites),
    ).run_process({})
    _end()


if __name__ == "__main__":
    main(*sys.argv[1:])
