"""The share of null studies in which some test passes Holm's 5%.

Labels are drawn at random for ABIDE-I's controls (right hemisphere, six views, adjusted for age,
sex and site), and for log-normal edges. Each draw goes through the contrast's own sums and tests on
the pooled people, which the federated study equals. No feature is withheld for privacy.
"""

import argparse

import numpy as np
from abide import sites_of
from scipy import stats

from augfedcbt.data.features import features
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import MIN_SUBJECTS
from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.screening import Screen
from augfedcbt.studies.common.least_squares import Solution
from augfedcbt.studies.common.regression import block_sums
from augfedcbt.studies.contrast.stage import block_estimates, residual_sums
from augfedcbt.studies.contrast.tables import tests_of


def errs(values, covariates, strata, cases):
    """Whether classical errors, HC2 alone and the default each find something."""
    nothing, design = np.zeros((1, values.shape[1])), np.column_stack([covariates, cases])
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
    residuals = {
        n: s.value for n, s in residual_sums(sample, "columns", columns, False, *fit).items()
    }
    classical, robust = (
        tests_of(None, block_estimates(solution, columns, robust, nothing > 0, **residuals))
        for robust in (False, True)
    )
    holm = [classical["p_holm"], robust["_p"] * values.shape[1], robust["p_holm"]]
    return [(p < 0.05).any() for p in holm]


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
            for block, values in blocks.items():
                wider = (
                    values + widening * cases[:, None] * residuals[block] if widening else values
                )
                yield block, (wider, covariates, strata, cases)

        return draw

    return {
        "half are cases": null(lambda: share(0.5)),
        "half at the seven noisiest sites, a tenth elsewhere": null(
            lambda: share(np.where(noisiest, 0.5, 0.1))
        ),
        "ten cases, at two sites": null(ten_at_two_sites),
        "thirty scattered cases": null(lambda: random.permutation(everyone) < 30),
        "15% cases, 1.15 times the deviation": null(lambda: share(0.15), 0.15),
    }


def far_out(random):
    """A numeric term, in which one person is far enough out to get company in their weight."""
    term, values = random.normal(size=100), random.normal(size=(100, 190))
    term[0], values[0] = 7, 2 * values[0]
    yield "edges", (values, np.empty((100, 0)), np.arange(100) % 2, term)


def skewed(random):
    values, strata = random.lognormal(0, 0.8, (100, 190)), np.arange(100) % 2
    yield "edges", (values, np.empty((100, 0)), strata, random.permutation(100) < 14)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abide")
    parser.add_argument("--draws", type=int, default=400)
    arguments, random = parser.parse_args(), np.random.default_rng(0)
    nulls = {"14 against 86, log-normal": lambda: skewed(random)}
    nulls |= abide_nulls(arguments.abide, random)
    nulls["one of 100 far out, with twice the deviation"] = lambda: far_out(random)
    for name, draw in nulls.items():
        counts = {}
        for _ in range(arguments.draws):
            for block, study in draw():
                counts[block] = counts.get(block, 0) + np.array(errs(*study), int)
        for block, (classical, alone, default) in counts.items():
            low, high = stats.binomtest(int(default), arguments.draws).proportion_ci()
            rates = [f"{count / arguments.draws:.1%}" for count in (classical, alone, default)]
            print(
                f"{name}, {block}: classical {rates[0]}, HC2 alone {rates[1]}, default {rates[2]} "
                f"({low:.1%} to {high:.1%})",
                flush=True,
            )
