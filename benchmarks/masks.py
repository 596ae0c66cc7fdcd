"""What secure aggregation adds to a contrast: CPU time, memory, exchanges and bytes sent.

All sites and the server run in one process, so time and memory are their sums. Each site has 30
people, 34 regions and 6 views. Memory is the peak that the study allocates, without the cohorts.
"""

import argparse
import gc
import pickle
import time
import tracemalloc

import numpy as np

import augfedcbt
from augfedcbt.data.cohort import morphological_networks
from augfedcbt.federation.local import LocalSites
from augfedcbt.studies.catalog import plan_study, stored_study

CONTRAST = {"analysis": "contrast", "term": "group", "covariates": "age,sex"}


class Counted(LocalSites):
    """Counts the exchanges, and the bytes that the first site receives and sends in them."""

    exchanges = traffic = 0

    def deliver(self, task, request, sites, timeout):
        replies = super().deliver(task, request, sites, timeout)
        self.exchanges += 1
        self.traffic += len(pickle.dumps([request, replies[sites[0]]]))
        return replies


def cohort(random, n_people=30):
    typical = np.random.default_rng(0).uniform(2, 4, (34, 6))
    measures = typical + random.normal(0, 0.3, (n_people, *typical.shape))
    covariates = {
        "age": random.uniform(20, 80, n_people),
        "sex": np.resize(["F", "M"], n_people),
        "group": np.resize(["case", "case", "control", "control"], n_people),
    }
    return augfedcbt.Cohort.from_array(
        morphological_networks(measures), measures=measures, covariates=covariates
    )


def contrast(cohorts, secure):
    sites, start = Counted(cohorts, stored_study, threads=1), time.process_time()
    sites.run(plan_study(CONTRAST | {"secure": secure}))
    return time.process_time() - start, sites


def measure(cohorts, repeats):
    """Plain and masked runs take turns, so that a busy machine slows both alike."""
    times = [[contrast(cohorts, secure)[0] for secure in (False, True)] for _ in range(repeats)]
    for secure, seconds in zip((False, True), np.median(times, axis=0), strict=True):
        gc.collect()
        tracemalloc.start()
        _, sites = contrast(cohorts, secure)
        peak = tracemalloc.get_traced_memory()[1]
        tracemalloc.stop()
        yield np.array([seconds, peak / 1e6, sites.exchanges, sites.traffic / 1e3])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("sites", type=int, nargs="*", default=[3, 10, 50, 200])
    parser.add_argument("--repeats", type=int, default=5)
    arguments, random = parser.parse_args(), np.random.default_rng(1)
    contrast({name: cohort(random) for name in "ABC"}, secure=True)
    for n_sites in arguments.sites:
        cohorts = {f"site-{number}": cohort(random) for number in range(n_sites)}
        plain, masked = measure(cohorts, arguments.repeats)
        figures = zip(plain, masked, ("s", "MB", "exchanges", "kB a site"), strict=True)
        text = (f"{a:.3g} to {b:.3g} {unit} ({b / a:.1f}x)" for a, b, unit in figures)
        print(f"{n_sites} sites, plain to masked: {', '.join(text)}", flush=True)
