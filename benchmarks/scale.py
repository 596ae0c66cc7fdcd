"""Time and peak memory of augfedcbt at one site, as subjects and regions grow.

Each case is a process of its own. The 400-region case has few rounds, as memory does not grow with
them. Memory above the floor leaves out the libraries, which a tiny run measures.
"""

import multiprocessing
import resource
import time
from concurrent.futures import ProcessPoolExecutor


def measure(n_subjects, n_regions, settings):
    from baseline import random_networks

    import augfedcbt

    cohort = augfedcbt.Cohort.from_array(random_networks(n_subjects, n_regions))
    start = time.perf_counter()
    augfedcbt.run({"site": cohort}, **settings)
    return time.perf_counter() - start, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e6


def alone(*case):
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(measure, *case).result()


if __name__ == "__main__":
    everyone = {"test_fraction": 0, "validation_fraction": 0}
    _, floor = alone(10, 35, {"rounds": 2, "generator_steps": 2})
    (few, few_gb), (many, many_gb) = (alone(count, 35, {}) for count in (300, 3000))
    growth = (many_gb - floor) / (few_gb - floor)
    print(f"300 subjects: {few:.1f} s, {few_gb:.2f} GB. 3000: {many:.1f} s, {many_gb:.2f} GB")
    print(f"time {many / few:.1f}x; memory above {floor:.2f} GB {growth:.1f}x")
    seconds, gigabytes = alone(100, 400, everyone | {"rounds": 2, "local_steps": 4})
    print(f"100 subjects, 400 regions, 8 steps and the MGN: {seconds:.0f} s, {gigabytes:.2f} GB")
