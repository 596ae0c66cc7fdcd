"""Runs a job under `nvflare simulator`, with the commands that the README gives."""

import json
import os
import shutil
import subprocess
from pathlib import Path

from builders import QUICK, saved
from command import BIN

import augfedcbt
from augfedcbt.federation.messages import Task

ROOT = Path(__file__).parents[1]
FAULTS = Path(__file__).with_name("faults.py")


def workspace(folder, cohorts):
    saved(cohorts, folder / "sites")
    augfedcbt.init_site(folder / "ws", {"default": folder / "sites"}, simulator=True)
    return folder / "ws"


def simulate(job, workspace, sites, threads=None):
    """The finished process, and the server's result folder."""
    command = [BIN / "nvflare", "simulator", job, "-w", workspace, "-c", ",".join(sites)]
    done = subprocess.run(
        [*command, "-t", str(threads or len(sites))],
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        timeout=400,
        env=os.environ | {"HOME": str(workspace.parent)},
    )
    return done, workspace / "server" / "simulate_job" / "result"


def faulty_job(job, plan, **settings):
    """A job whose filter causes faults. `plan` is as in faults.py."""
    augfedcbt.write_job(job, **QUICK | settings)
    (job / "app" / "custom").mkdir()
    shutil.copy(FAULTS, job / "app" / "custom")
    for side, chain in {"client": "task_result_filters", "server": "task_data_filters"}.items():
        path = job / "app" / "config" / f"config_fed_{side}.json"
        filters = [
            {"tasks": list(Task), "filters": [{"path": "faults.Faults", "args": {"plan": plan}}]}
        ]
        path.write_text(json.dumps(json.loads(path.read_text()) | {chain: filters}))
    return job
