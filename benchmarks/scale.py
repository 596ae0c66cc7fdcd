"""CPU time and peak memory of augfedcbt at one site, as subjects and regions grow.

Each case is a process of its own. The large atlases have few steps, as memory does not grow with
them. Memory above the floor leaves out the libraries, which a tiny run measures.
"""

import argparse
import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor


def measure(n_subjects, n_regions, n_views, settings):
    from baseline import random_networks

    import augfedcbt

    cohort = augfedcbt.Cohort.from_array(random_networks(n_subjects, n_regions, n_views))
    start = time.process_time()
    augfedcbt.run({"site": cohort}, **settings)
    return time.process_time() - start, resource.getrusage(
        resource.RUSAGE_SELF
    ).ru_maxrss * 1024 / 1e9


def alone(*case):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *case).result()


def many_subjects():
    _, floor = alone(10, 35, 6, {"rounds": 2})
    (few, few_gb), (many, many_gb) = (alone(count, 35, 6, {}) for count in (300, 3000))
    growth = (many_gb - floor) / (few_gb - floor)
    print(f"300 subjects: {few:.1f} s, {few_gb:.2f} GB. 3000: {many:.1f} s, {many_gb:.2f} GB")
    print(f"time {many / few:.1f}x; memory above {floor:.2f} GB {growth:.1f}x")


def many_regions(n_regions, n_views):
    settings = {"test_fraction": 0, "validation_fraction": 0, "rounds": 2, "local_steps": 2}
    seconds, gigabytes = alone(100, n_regions, n_views, settings)
    case = f"100 subjects, {n_regions} regions, {n_views} views, 4 steps"
    print(f"{case}: {seconds:.0f} s, {gigabytes:.2f} GB")


CASES = {
    "subjects": many_subjects,
    "400-regions": lambda: many_regions(400, 6),
    "1000-regions": lambda: many_regions(1000, 2),
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=CASES)
    only = parser.parse_args().only
    for name in [only] if only else CASES:
        CASES[name]()
