"""The share of null studies in which some test passes Holm's 5%.

Labels are drawn at random for ABIDE-I's controls (right hemisphere, six views, adjusted for age,
sex and site), and for log-normal edges. Each draw goes through the contrast's own sums and tests on
the pooled people, which the federated study equals. No feature is withheld for privacy, and
edges are also tested with errors that are pooled by region, whether or not anyone stands out.
"""

import argparse
from collections import Counter
from functools import partial

import numpy as np
from abide import sites_of

from augfedcbt.data.features import differences, features
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import MIN_SUBJECTS
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.disclosure.screening import Screen
from augfedcbt.studies.common.least_squares import Solution
from augfedcbt.studies.common.regression import block_sums
from augfedcbt.studies.contrast.estimates import Estimates
from augfedcbt.studies.contrast.pooled_errors import pool_errors, pooled_sums
from augfedcbt.studies.contrast.stage import block_estimates, residual_sums
from augfedcbt.studies.contrast.tables import tests_of


def fitted(values, covariates, strata, term):
    """The classical and the robust estimates for (people, features) `values`, and their sums."""
    nothing, design = np.zeros((1, values.shape[1])), np.column_stack([covariates, term])
    screen, columns = Screen(None, np.arange(len(values)), None, values), [design.shape[1] - 1]
    sample = Sample(
        "all",
        screen,
        (),
        MIN_SUBJECTS,
        True,
        len(values),
        lambda _: {"columns": nothing > 0},
        None,
        strata,
        design,
    )
    sums = {name: total.value for name, total in block_sums(sample, "columns").items()}
    totals = (sums[name] for name in ("grams", "strata", "cross", "squares"))
    solution = Solution.from_sums(*totals, len(values), nothing)
    fit = solution.fit.coefficients, solution.fit.deviation, solution.inverses
    residuals = residual_sums(sample, "columns", columns, False, *fit)
    totals = {name: total.value for name, total in residuals.items()}
    both = (block_estimates(solution, columns, r, nothing > 0, **totals) for r in (False, True))
    return *both, residuals["residuals"]


def by_view(estimates, views):
    arrays = ((name, a) for name, a in estimates if isinstance(a, np.ndarray))
    return Estimates(**{name: a.reshape(*a.shape[:-2], views, -1).copy() for name, a in arrays})


def pooled(edges, sums, regions, views):
    """The `edges`' estimates with pooled errors, with or without those of the `regions`."""
    blocks = {"edges": by_view(edges, views)}
    n_regions = int(np.sqrt(2 * blocks["edges"].error.shape[-1])) + 1
    pools = np.array(np.triu_indices(n_regions, 1))
    if regions:
        blocks["measures"], pools = by_view(regions, views), 0 * pools
    sums = Aggregate.of(lambda rows: rows.reshape(4, views, -1).swapaxes(0, 1), sums)
    total = pooled_sums(sums, list(range(views)), pools)["pooled"].value
    pool_errors(blocks, list(range(views)), total, pools)
    return blocks["edges"]


def errs(blocks, covariates, strata, term, views=1):
    """By block and kind of error, whether Holm's 5% finds something."""
    tests, regions = {}, None
    for block, values in blocks.items():
        classical, robust, sums = fitted(values, covariates, strata, term)
        tests[block, "classical"] = tests_of(None, classical)["p_holm"]
        default = tests_of(None, robust)
        tests[block, "HC2 alone"] = default["_p"] * values.shape[1]
        tests[block, "default"] = default["p_holm"]
        if block == "measures":
            regions = robust
            continue
        for kind, known in {"pooled": regions, "pooled without measures": None}.items():
            tests[block, kind] = tests_of(None, pooled(robust, sums, known, views))["p_holm"]
    return {key: int((p < 0.05).any()) for key, p in tests.items()}


def abide_nulls(folder, random):
    """By name, what draws the arguments of `errs` for the regional measures and the edges."""
    cohorts = list(sites_of(folder).values())
    strata = np.repeat(range(len(cohorts)), [len(cohort) for cohort in cohorts])
    blocks = {
        block: np.vstack([np.hstack(list(features(c, block, np.arange(len(c))))) for c in cohorts])
        for block in ("measures", "edges")
    }
    ages, sexes = (
        np.concatenate([c.covariates[n] for c in cohorts]) for n in ("AGE_AT_SCAN", "SEX")
    )
    covariates = np.column_stack([ages.astype(float), sexes == "Male"])
    centred, everyone = rules.centred(covariates, strata), np.arange(len(strata))
    residuals = {block: rules.centred(values, strata) for block, values in blocks.items()}
    residuals = {b: r - centred @ np.linalg.lstsq(centred, r)[0] for b, r in residuals.items()}
    squares = (residuals["measures"] ** 2 / residuals["measures"].var(axis=0)).mean(axis=1)
    noisiest = np.isin(strata, np.argsort(np.bincount(strata, squares) / np.bincount(strata))[-7:])
    large = np.flatnonzero(np.bincount(strata) >= 20)

    def share(chance):
        return random.random(len(strata)) < chance

    def ten_at_two_sites():
        sites = random.choice(large, 2, replace=False)
        chosen = [random.choice(everyone[strata == site], 5, replace=False) for site in sites]
        return np.isin(everyone, chosen)

    def null(label, widening=0.0):
        def draw():
            cases = label()
            wider = {b: v + widening * cases[:, None] * residuals[b] for b, v in blocks.items()}
            return wider, covariates, strata, cases, len(cohorts[0].views)

        return draw

    return {
        "half are cases": null(lambda: share(0.5)),
        "half at the seven noisiest sites, a tenth elsewhere": null(
            lambda: share(np.where(noisiest, 0.5, 0.1))
        ),
        "ten cases, at two sites": null(ten_at_two_sites),
        "thirty scattered cases": null(lambda: random.permutation(everyone) < 30),
        "15% cases, 1.15 times the deviation": null(lambda: share(0.15), 0.15),
        "a log-normal term, with which the deviation grows": null(
            lambda: random.lognormal(0, 0.7, len(strata)), 0.5
        ),
    }


def far_out(random):
    """A numeric term, in which one person is far enough out to get company in their weight."""
    term, values = random.normal(size=100), random.normal(size=(100, 190))
    term[0], values[0] = 7, 2 * values[0]
    return {"edges": values}, np.empty((100, 0)), np.arange(100) % 2, term


def skewed(random):
    values, strata = random.lognormal(0, 0.8, (100, 190)), np.arange(100) % 2
    return {"edges": values}, np.empty((100, 0)), strata, random.permutation(100) < 14


def spreading(random, regions):
    """A log-normal term widens some of 34 regions, but not the half of the variance that all share.

    No edge folds, as the mean of a folded edge does grow with its regions' spread.
    """
    term, noise = random.lognormal(0, 0.7, 200), random.normal(size=(200, 34))
    noise[:, :regions] *= (1 + term[:, None]) / 2.5
    measures = noise + random.normal(size=(200, 1))
    blocks = {"measures": measures, "edges": differences(measures)}
    return blocks, np.empty((200, 0)), np.arange(200) % 2, term


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abide")
    parser.add_argument("--draws", type=int, default=400)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    nulls = {"14 against 86, log-normal": lambda: skewed(random)}
    nulls |= abide_nulls(arguments.abide, random)
    nulls["one of 100 far out, with twice the deviation"] = lambda: far_out(random)
    for count in (34, 8, 2):
        nulls[f"a log-normal term widens {count} of 34 regions"] = partial(spreading, random, count)
    for name, draw in nulls.items():
        counts = Counter()
        for _ in range(arguments.draws):
            counts.update(errs(*draw()))
        for block in dict.fromkeys(block for block, _ in counts):
            rates = (f"{k} {n / arguments.draws:.1%}" for (b, k), n in counts.items() if b == block)
            print(f"{name}, {block}: {', '.join(rates)}", flush=True)
