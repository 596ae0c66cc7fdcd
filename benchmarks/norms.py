"""How well norms fit healthy people at sites that took no part, on ABIDE-I's controls.

Each site with at least 28 controls is left out in turn, calibrated on 20 of them, and scored on the
rest, in ten draws. A thinning of 0.5 mm is planted in each region in turn. `--peer` also runs
PCNtoolkit's Bayesian linear regression on the pooled people of the same split.
"""

import argparse
import time
from dataclasses import replace
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
from abide import COVARIATES, divided, sites_of

import augfedcbt

CONTROLS, DRAWS, THINNING = 20, 10, 0.5
PEER_VIEWS, PEER_DRAWS = ("thickness", "gauscurv"), 2


def thinned(cohort):
    """Every region at once, since each is scored by itself."""
    loss = THINNING * (np.array(cohort.views) == "thickness")
    return replace(cohort, measures=cohort.measures - loss)


def ours(training):
    run = augfedcbt.run(training, analysis="norms", covariates=COVARIATES)
    return lambda controls, *cohorts: [
        augfedcbt.score(run, c, calibrate=controls).z for c in cohorts
    ]


def peer(training):
    """On a B-spline in age, sex and site.

    A new site gets the offset and scale of its controls' residuals. That is what `transfer` does,
    which in PCNtoolkit 1.3.0 fails on a model without a warp.
    """
    from pcntoolkit import BLR, BsplineBasisFunction, NormativeModel, NormData
    from pcntoolkit.util.output import Output

    def table(cohorts):
        ages = [float(age) for own in cohorts.values() for age in own.covariates["AGE_AT_SCAN"]]
        male = [sex == "Male" for own in cohorts.values() for sex in own.covariates["SEX"]]
        sites = np.repeat(list(cohorts), [len(own) for own in cohorts.values()])[:, None]
        values = np.concatenate([own.measures.reshape(len(own), -1) for own in cohorts.values()])
        return NormData.from_ndarrays("people", np.column_stack([ages, male]), values, sites)

    def at_first_site(cohort):
        z = model.compute_zscores(table({min(training): cohort})).Z
        names = sorted(z.response_vars.values, key=lambda name: int(name.split("_")[-1]))
        return z.sel(response_vars=names).values.reshape(cohort.measures.shape)

    def score(controls, *cohorts):
        own = at_first_site(controls)
        return [(at_first_site(cohort) - own.mean(axis=0)) / own.std(axis=0) for cohort in cohorts]

    Output.set_show_messages(False)
    scratch, quiet = (
        TemporaryDirectory(),
        dict.fromkeys(("savemodel", "evaluate_model", "saveresults", "saveplots"), False),
    )
    regression = BLR(
        fixed_effect=True,
        basis_function_mean=BsplineBasisFunction(basis_column=0),
    )
    model = NormativeModel(regression, save_dir=scratch.name, **quiet)
    model.fit(table(training))
    return score


def measure(name, fit, sites, left_out, draws):
    healthy, ill, start, random = [], [], time.process_time(), np.random.default_rng(0)
    for site in left_out:
        score = fit({other: own for other, own in sites.items() if other != site})
        for _ in range(draws):
            controls, rest = divided(sites[site], CONTROLS, random)
            own, planted = score(
                None if name == "not calibrated" else controls, rest, thinned(rest)
            )
            healthy.append(own)
            ill.append(planted[..., rest.views.index("thickness")])
    z, ill = np.abs(np.concatenate(healthy)), np.concatenate(ill)
    rates = {f"beyond {limit}": 100 * (z > limit).mean(axis=(0, 1)) for limit in (1.96, 3.29)}
    print(f"\n{name}: {(time.process_time() - start) / len(left_out):.1f} s for each left-out site")
    print(pd.DataFrame(rates, rest.views).round(2).T.to_string())
    print(
        *(f"thinning below {-limit}: {np.mean(ill < -limit):.1%}" for limit in (1.96, 3.29)),
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abide")
    parser.add_argument("--group", default="Control")
    parser.add_argument("--peer", action="store_true", help="needs `pip install pcntoolkit`")
    arguments = parser.parse_args()
    sites = sites_of(arguments.abide, arguments.group)
    left_out = [name for name, own in sites.items() if len(own) >= 28]
    print("Left out in turn:", *left_out)
    for name in ("calibrated", "not calibrated"):
        measure(name, ours, sites, left_out, DRAWS)
    if arguments.peer:
        two = {name: own.aligned(own.regions, PEER_VIEWS) for name, own in sites.items()}
        for name, fit in {"ours, two views": ours, "PCNtoolkit, two views": peer}.items():
            measure(name, fit, two, left_out, PEER_DRAWS)
