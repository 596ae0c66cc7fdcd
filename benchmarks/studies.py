"""CPU time and peak memory of whole studies in one process, beside another checkout's.

Each case is a process of its own, with one thread, and is timed after a small run that loads the
libraries and the compiled kernels.
"""

import argparse
import json
import os
import resource
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

import augfedcbt
from augfedcbt.data.cohort import morphological_networks

RELEASED_SIZE = {"widths": (36, 24, 5), "rounds": 40, "local_steps": 16}


def timed(work):
    start = time.process_time()
    outcome = work()
    return time.process_time() - start, outcome


def learned(folder, **settings):
    """On cohort files that the caller saved, so that both checkouts get the same people."""
    cohorts = sorted(Path(folder).glob("*.npz"))
    augfedcbt.run(cohorts, **settings | {"rounds": 2, "local_steps": 1})
    runs = [
        timed(lambda seed=seed: augfedcbt.run(cohorts, **settings, seed=seed)) for seed in (0, 1)
    ]
    excess = [np.mean([r.pooled_scores()[site] for site in r.sites]) / r.floor - 1 for _, r in runs]
    return {"seconds": np.mean([seconds for seconds, _ in runs]), "excess %": 100 * np.mean(excess)}


def measures(n_people, n_regions, random):
    typical = np.random.default_rng(0).uniform(2, 4, (n_regions, 6))
    return typical + random.normal(0, 0.3, (n_people, n_regions, 6))


def median(n_sites):
    random = np.random.default_rng(1)
    sites = {
        f"site{n}": augfedcbt.Cohort.from_array(morphological_networks(measures(30, 34, random)))
        for n in range(n_sites)
    }
    augfedcbt.run({"one": sites["site0"]}, method="fedmedian")
    return {"seconds": timed(lambda: augfedcbt.run(sites, method="fedmedian"))[0]}


def site_of(count, n_regions, seed=1):
    random = np.random.default_rng(seed)
    values = measures(count, n_regions, random)
    covariates = {
        "age": random.uniform(20, 80, count),
        "sex": np.resize(["F", "M"], count),
        "group": np.resize(["case", "case", "control", "control"], count),
    }
    return augfedcbt.Cohort.from_array(
        morphological_networks(values), measures=values, covariates=covariates
    )


def small_sites(n_sites):
    return {f"site{n}": site_of(30, 34, seed=n + 1) for n in range(n_sites)}


def large_sites(n_sites):
    """Every site has the same 2,500 people, which changes no work and saves 5 GB."""
    return dict.fromkeys((f"site{n}" for n in range(n_sites)), site_of(2500, 68))


def analysis(sites, **settings):
    augfedcbt.run(small_sites(3), covariates="age,sex", **settings)
    return {"seconds": timed(lambda: augfedcbt.run(sites, covariates="age,sex", **settings))[0]}


def pooled():
    """Every edge of the same 50,000 people on group, age, sex and 20 site columns, view by view."""
    site, (rows, columns) = site_of(2500, 68), np.triu_indices(68, 1)
    own = site.covariates
    numbers = [
        np.array(own["age"], float),
        np.equal(own["sex"], "M"),
        np.equal(own["group"], "case"),
    ]
    design = np.hstack(
        [np.tile(np.transpose(numbers), (20, 1)), np.repeat(np.eye(20), len(site), 0)]
    )

    def fit():
        for view in range(6):
            edges = np.vstack(
                [site.networks[:, rows, columns, view] for _ in range(20)], dtype=float
            )
            edges -= design @ np.linalg.solve(design.T @ design, design.T @ edges)
            np.einsum("ij,ij->j", edges, edges)

    return {"seconds": timed(fit)[0]}


def cases(folder):
    """Each case's function and arguments, and whether an earlier release can run it."""
    contrast, norms = {"analysis": "contrast", "term": "group"}, {"analysis": "norms"}
    return {
        "released-size": (lambda: learned(folder, **RELEASED_SIZE), True),
        "default": (lambda: learned(folder), True),
        "median-20": (lambda: median(20), True),
        "median-200": (lambda: median(200), True),
        "contrast-50000": (lambda: analysis(large_sites(20), **contrast, trust="scans"), False),
        "norms-50000": (lambda: analysis(large_sites(20), **norms, trust="scans"), False),
        "pooled-50000": (pooled, False),
        "contrast-one-site": (lambda: analysis(large_sites(1), **contrast), True),
        "plain-50": (lambda: analysis(small_sites(50), **contrast, secure=False), True),
        "masked-50": (lambda: analysis(small_sites(50), **contrast, secure=True), True),
        "plain-200": (lambda: analysis(small_sites(200), **contrast, secure=False), True),
        "masked-200": (lambda: analysis(small_sites(200), **contrast, secure=True), False),
        "norms-one-site": (lambda: analysis(large_sites(1), **norms), True),
    }


def in_a_process(case, folder, package=None):
    environment = os.environ | {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}
    environment |= {"PYTHONPATH": str(package)} if package else {}
    command = [sys.executable, __file__, "--child", folder, case]
    figures = json.loads(subprocess.check_output(command, env=environment))
    return ", ".join(f"{value:.2f} {name}" for name, value in figures.items())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="*", help=", ".join(cases("")))
    parser.add_argument("--compare", type=Path, metavar="CHECKOUT")
    parser.add_argument("--child", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.child:
        figures = cases(arguments.child)[arguments.only[0]][0]()
        print(
            json.dumps(figures | {"GB": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6})
        )
        sys.exit()
    with TemporaryDirectory() as scratch:
        for name, cohort in augfedcbt.synthetic_cohorts().items():
            labels = {
                axis: getattr(cohort, axis) for axis in ("networks", "subjects", "regions", "views")
            }
            np.savez(Path(scratch, name), format_version=1, **labels)
        for case in arguments.only or cases(scratch):
            line = f"{case}: {in_a_process(case, scratch)}"
            if arguments.compare and cases(scratch)[case][1]:
                line += (
                    f"; other checkout: {in_a_process(case, scratch, arguments.compare / 'custom')}"
                )
            print(line, flush=True)
