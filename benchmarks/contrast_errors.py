"""The contrast's family-wise error rate, with random labels on ABIDE-I's controls.

Each draw is a whole study at the 20 sites, adjusted for age and sex, with each site's own rules.
"""

import argparse
from dataclasses import replace

import numpy as np
from abide import COVARIATES, sites_of
from scipy import stats

import augfedcbt


def errs(sites, share, random):
    labelled = {
        name: replace(
            cohort,
            covariates={
                **cohort.covariates,
                "label": np.where(random.random(len(cohort)) < share, "case", "control"),
            },
        )
        for name, cohort in sites.items()
    }
    tables = augfedcbt.run(
        labelled, analysis="contrast", term="label", covariates=COVARIATES
    ).tables()
    return [(tables[f"contrast/{name}"]["p_holm"] < 0.05).any() for name in ("edges", "regions")]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abide")
    parser.add_argument("--draws", type=int, default=1000)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    sites = sites_of(arguments.abide)
    for share in (0.5, 0.15):
        errors = np.sum([errs(sites, share, random) for _ in range(arguments.draws)], axis=0)
        for name, count in zip(("edges", "regions"), errors, strict=True):
            rate = count / arguments.draws
            low, high = stats.binomtest(int(count), arguments.draws).proportion_ci()
            print(
                f"{share:.0%} cases, {name}: {rate:.1%} ({low:.1%} to {high:.1%})",
                flush=True,
            )
