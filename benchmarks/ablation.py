"""What each ingredient of augfedcbt-plus gives, and how much of the subject its CBTs keep.

Every variant gets the same splits, seed and steps. Both figures on subjects use held-out ones:
`generator` is an MGN's error over that of the median networks (1 means that the CBT tells it
nothing), and `variation` is the CBTs' deviation between subjects over their mean.
"""

import argparse
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from itertools import product

import numpy as np
import pandas as pd
from augfedcbt.federation.augmentation import GENERATOR, generate
from augfedcbt.federation.learner import Workbench
from augfedcbt.federation.loop import run_in_process
from augfedcbt.federation.methods import METHODS
from threadpoolctl import threadpool_limits

from augfedcbt.data.cohort import load_cohort
from augfedcbt.evaluation.measures import HeldOut
from augfedcbt.evaluation.protocol import Design, draw_trial

PLUS = METHODS["augfedcbt-plus"]
METHODS["unguided"] = replace(PLUS, name="unguided", augmentation=None)
METHODS["generating"] = replace(PLUS, name="generating", augmentation=GENERATOR)
VARIANTS = {
    "augfedcbt-plus": {},
    "without region embeddings": {"region_embeddings": False},
    "last width 5": {"widths": (36, 24, 5)},
    "without guided augmentation": {"method": "unguided"},
    "MGN in place of guidance": {"method": "generating", "augment_at": 0.5},
    "individuality 0": {"individuality": 0},
    "individuality 1": {"individuality": 1},
    "with Adam": {"optimizer": "adam"},
    "augfedcbt": {"method": "augfedcbt"},
    "augfedcbt with Adam": {"method": "augfedcbt", "optimizer": "adam"},
}


def measure(path, partition, simulation, name, values):
    threadpool_limits(1)
    from augfedcbt.federation.training import DGNLearner

    trial = draw_trial(load_cohort(path), Design(partition=partition), simulation)
    settings = trial.settings(**{"method": PLUS.name} | values)
    result, held_out = run_in_process(trial.hospitals, settings, 1), HeldOut(trial.test)
    scores = pd.DataFrame(held_out.score(result.templates[site]) for site in trial.hospitals)
    largest = max(trial.hospitals.values(), key=len)
    bench = Workbench("largest", settings, result.scaled(largest), validation=trial.test)
    _, errors = generate(bench, {"model": result.model})
    cbts = DGNLearner(bench).cbts(result.model, trial.test)
    return {
        "variant": name,
        "excess %": 100 * scores["excess"].mean(),
        "worst hospital %": 100 * scores["excess"].max(),
        "strength MAE x1000": 1000 * scores["strength_mae"].mean(),
        "generator": errors["generator_error"] / errors["median_error"],
        "variation %": 100 * np.mean(cbts.std(axis=0)) / cbts.mean(),
    }


def compare(path, variants, simulations):
    with ProcessPoolExecutor() as pool:
        cases = product(variants.items(), ("kmeans", "site"), range(simulations))
        runs = [pool.submit(measure, path, kind, n, *variant) for variant, kind, n in cases]
        table = pd.DataFrame(run.result() for run in runs)
    print(table.groupby("variant", sort=False).mean().round(3).to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort")
    parser.add_argument("--simulations", type=int, default=2, help="of each kind of hospital")
    arguments = parser.parse_args()
    compare(arguments.cohort, VARIANTS, arguments.simulations)
