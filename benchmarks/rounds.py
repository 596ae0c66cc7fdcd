"""FLARE's cost of a round with three sites and TensorBoard: our job against FLARE's defaults.

The default job is the stock ScatterAndGather with FLARE's NumPy trainer, which does no work, and
sends no events. Ours is fedcbt with one step a round, and that step counts as overhead too.
"""

import json
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from nvflare.app_common.aggregators import InTimeAccumulateWeightedAggregator
from nvflare.app_common.np.np_model_persistor import NPModelPersistor
from nvflare.app_common.np.np_trainer import NPTrainer
from nvflare.app_common.shareablegenerators import FullModelShareableGenerator
from nvflare.app_common.workflows.scatter_and_gather import ScatterAndGather
from nvflare.app_opt.tracking.tb.tb_receiver import TBAnalyticsReceiver
from nvflare.job_config.api import FedJob

import augfedcbt


def default_round(folder):
    job = FedJob("default")
    job.to_server(NPModelPersistor(), "persistor")
    job.to_server(FullModelShareableGenerator(), "shareable_generator")
    job.to_server(InTimeAccumulateWeightedAggregator(expected_data_kind="WEIGHTS"), "aggregator")
    job.to_server(TBAnalyticsReceiver(), "tensorboard")
    job.to_server(ScatterAndGather(min_clients=3, num_rounds=12, persistor_id="persistor"))
    job.to_clients(NPTrainer())
    job.export_job(str(folder))
    command = [Path(sys.executable).with_name("nvflare"), "simulator", folder / "default"]
    subprocess.run(
        [*command, "-w", folder / "ws", "-n", "3", "-t", "3"], check=True, capture_output=True
    )
    records = map(json.loads, (folder / "ws" / "server" / "log.json").read_text().splitlines())
    starts = [
        r["asctime"]
        for r in records
        if r["message"].startswith("Round") and "started" in r["message"]
    ]
    times = np.array([stamp.replace(",", ".") for stamp in starts], dtype="datetime64[ms]")
    return np.diff(times[2:]).mean() / np.timedelta64(1, "s")


def our_round(folder):
    seen = {}

    def progress(phase, done, total):
        seen.setdefault(done, time.perf_counter())

    settings = {"method": "fedcbt", "rounds": 100, "local_steps": 1}
    augfedcbt.simulate(augfedcbt.synthetic_cohorts(), folder, progress=progress, **settings)
    first, last = min(n for n in seen if n >= 2), max(seen)
    return (seen[last] - seen[first]) / (last - first)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        default, ours = default_round(Path(scratch)), our_round(Path(scratch) / "ours")
    print(f"default {default:.2f} s a round, ours {ours:.3f} s: 1/{default / ours:.0f} of it")
