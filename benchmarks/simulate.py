"""A whole default `augfedcbt simulate` against 500 full-batch steps of the baseline.

The baseline trains on the same training subjects, on one core as the published programs do. Its
time is extrapolated from three steps. It gets our own quick loss, so only NNConv counts against it.
"""

import argparse
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil
import torch
from baseline import StockDGN, median_seconds

import augfedcbt
from augfedcbt.federation.settings import StudySettings
from augfedcbt.federation.site.policy import Policy
from augfedcbt.federation.site.split import split_people
from augfedcbt.models.loss import DGNLoss


def simulate(paths, out):
    """Seconds, and the peak memory of all its processes together."""
    command = [Path(sys.executable).with_name("augfedcbt"), "simulate", *paths, "--out", out]
    start, peak = time.perf_counter(), 0
    process = psutil.Popen(command, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    while process.poll() is None:
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
            peak = max(peak, sum(member.memory_info().rss for member in family))
        time.sleep(0.5)
    if process.returncode:
        sys.exit("The simulation failed.")
    return time.perf_counter() - start, peak


def baseline_seconds(paths, result):
    cohorts = {path.stem: augfedcbt.load_cohort(path) for path in paths}
    scaled = [
        result.scaled(c, split_people(c, n, StudySettings(), Policy()).train)
        for n, c in cohorts.items()
    ]
    networks = torch.from_numpy(np.concatenate(scaled))
    model, loss = StockDGN(networks.shape[-1]), DGNLoss(networks)
    optimizer = torch.optim.AdamW(model.parameters())

    def step():
        optimizer.zero_grad()
        loss(torch.stack([model(network) for network in networks])).backward()
        optimizer.step()

    return 500 * median_seconds(step, 3), len(networks)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+", type=Path)
    paths = parser.parse_args().cohorts
    torch.set_num_threads(1)
    with TemporaryDirectory() as out:
        ours, peak = simulate(paths, out)
        result = augfedcbt.load_result(out)
    theirs, count = baseline_seconds(paths, result)
    worst = max(result.pooled_scores()[name] for name in result.sites) / result.floor - 1
    print(
        f"{len(result.sites)} sites, {count} training subjects, {len(result.incidents)} incidents"
    )
    print(f"simulate {ours:.1f} s, {peak / 1e9:.1f} GB; worst site {worst:.2%} above the floor")
    print(f"baseline {theirs:.0f} s (extrapolated): {theirs / ours:.1f}x ours")
