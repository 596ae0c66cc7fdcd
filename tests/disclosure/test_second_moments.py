"""The squares of edges `|a_i - a_j|` give the products of all pairs of regions, and so people."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from builders import hospitals, people, recoded
from consortium import Consortium
from scipy.linalg import expm, null_space
from scipy.optimize import least_squares

from augfedcbt import InputError
from augfedcbt.disclosure import rules

REGIONS = 24
# No edge folds, so each is the difference of its regions in one order for everyone.
UNFOLDED = {"n_regions": REGIONS, "n_views": 1, "apart": 3000}
CONTRAST = {"analysis": "contrast", "term": "group"}


def products(of_regions, of_edges):
    """The (R, R) sums of products that these sums of squares imply."""
    first, second = np.triu_indices(len(of_regions), 1)
    matrix = np.diag(of_regions)
    of_pairs = (of_regions[first] + of_regions[second] - of_edges) / 2
    matrix[first, second] = matrix[second, first] = np.where(of_edges != 0, of_pairs, 0)
    return matrix


def root(matrix, rank):
    """(rank, R): the people whose `products` these are, up to a rotation."""
    values, vectors = np.linalg.eigh(matrix)
    return (vectors[:, -rank:] * np.sqrt(values[-rank:].clip(1e-12))).T


def likeness(guesses, truths):
    """For each of the `truths`, its best correlation with any of the `guesses`."""
    return np.abs(np.corrcoef(guesses, truths)[: len(guesses), len(guesses) :]).max(axis=0)


def deviations(cohort):
    return cohort.measures[..., 0] - cohort.measures[..., 0].mean(axis=0)


def from_squares_and_cubes(squares, cubes, rank, cohort):
    """Profiles that have these sums, each given by block. The cubes settle the rotation."""
    base, (first, second) = root(products(*squares), rank), np.triu_indices(REGIONS, 1)
    usual = cohort.measures[..., 0].mean(axis=0)
    rows = np.hstack(
        [base, (base[:, first] - base[:, second]) * np.sign(usual[first] - usual[second])]
    )
    triples = np.array(list(combinations_with_replacement(range(rank), 3)))
    terms = np.linalg.lstsq(rows[triples].prod(axis=1).T, np.hstack(cubes))[0]
    tensor = np.zeros((rank,) * 3)
    tensor[*triples.T] = terms
    directions = np.random.default_rng(0).normal(size=(100, rank))
    for _ in range(50):
        slopes = (
            np.einsum(f"abc,n{p},n{q}->n{r}", tensor, *[directions] * 2)
            for p, q, r in ("abc", "acb", "bca")
        )
        directions = sum(slopes) + directions
        directions /= np.linalg.norm(directions, axis=1, keepdims=True)
    return directions @ base


def residual_powers(sites, keys, site="A"):
    """A site's sums of squared and of cubed residuals under these `keys`, in the source's units."""
    request, replies = next(pair for pair in sites.heard if pair[0]["step"] == "contrast_residuals")
    units, sums = request["content"]["deviations"], replies[site]["residuals"]
    return [[sums[key][0, row] * units[key][0] ** (2 + row) for key in keys] for row in (0, 1)]


def test_a_small_sites_unfolded_edges_give_everyone_there(monkeypatch):
    cohorts = hospitals((10, 300), **UNFOLDED)

    def found():
        (sites := Consortium(cohorts)).study(**CONTRAST)
        powers = residual_powers(sites, ["measures", "edges"])
        return likeness(from_squares_and_cubes(*powers, 9, cohorts["B"]), deviations(cohorts["A"]))

    assert found().max() < 0.75
    monkeypatch.setattr(rules, "solvable_edges", lambda *_: False)
    assert found().min() > 0.98


def test_and_those_of_two_models_give_the_few_who_are_in_one_alone(monkeypatch):
    cohort = people(300, **UNFOLDED, batch=["late"] * 6 + ["early"] * 294)
    models = {"all": {}, "early": {"where": "batch=early"}}

    def found():
        result = (sites := Consortium({"A": cohort})).study(**CONTRAST, models=models)
        of_all, of_early = (
            residual_powers(sites, [f"model-{name}/measures", f"model-{name}/edges"])
            for name in models
        )
        apart = [
            [(whole - part) * (part != 0) for whole, part in zip(*powers, strict=True)]
            for powers in zip(of_all, of_early, strict=True)
        ]
        kept = [bool(m.blocks["edges"].error.all()) for m in result.contrast.models.values()]
        guesses = from_squares_and_cubes(*apart, 6, cohort)
        return kept, np.median(likeness(guesses, deviations(cohort)[:6]))

    kept, protected = found()
    assert kept == [True, False] and protected < 0.6
    monkeypatch.setattr(rules, "solvable_edges", lambda *_: False)
    assert found() == ([True, True], pytest.approx(1, abs=0.1))


def test_in_norms_the_absolute_residuals_settle_the_rotation(monkeypatch):
    cohorts, contrasts = hospitals((5, 60), **UNFOLDED), null_space(np.ones((1, 5)))

    def found():
        result = (sites := Consortium(cohorts)).study(analysis="norms", trust="all")
        squares = sites.replies("norm_sums")[0]["A"]["squares"]
        base = root(products(squares["measures"][0], squares["edges"][0]), 4)
        absolute = sites.replies("norm_spread")[0]["A"]["absolute"]["measures"][0]
        absolute = absolute * result.norms.fits["measures"].deviation[0] * np.sqrt(4 / 5)

        def turned(angles):
            generator = np.zeros((4, 4))
            generator[np.triu_indices(4, 1)] = angles
            return contrasts @ expm(generator - generator.T) @ base

        fits = (
            least_squares(lambda a: np.abs(turned(a)).sum(axis=0) - absolute, start, max_nfev=25)
            for start in np.random.default_rng(0).normal(size=(8, 6))
        )
        return likeness(turned(min(fits, key=lambda fit: fit.cost).x), deviations(cohorts["A"]))

    assert found().max() < 0.7
    monkeypatch.setattr(rules, "solvable_edges", lambda *_: False)
    assert found().max() > 0.999


def without_measures(cohorts):
    return {name: replace(cohort, measures=None) for name, cohort in cohorts.items()}


@pytest.mark.parametrize(("sizes", "where"), [((20, 60), "at each site"), ((14, 14, 14), "in all")])
def test_too_few_people_lose_all_such_edges_and_are_told_why(sizes, where):
    cohorts = without_measures(hospitals(sizes, **UNFOLDED))
    result = Consortium(cohorts).study(**CONTRAST)
    assert result.tables()["contrast/edges"]["effect"].isna().all()
    assert any(f"need 48 people {where}" in warning for warning in result.warnings)
    with pytest.raises(InputError, match=r"cannot be harmonised.*import the regional measures"):
        Consortium(cohorts).study(**CONTRAST, harmonize=True)


def test_small_sites_with_measures_are_still_harmonised():
    result = Consortium(hospitals((20, 24), **UNFOLDED)).study(**CONTRAST, harmonize=True)
    before, after = result.harmonization.site_variance[:, 0]
    assert before > 0.3 > 0.05 > after and result.tables()["contrast/regions"]["se"].notna().all()


def test_edges_that_combat_has_rescaled_still_count_as_differences():
    cohorts = without_measures(hospitals((60, 60, 60), **UNFOLDED))
    cohorts = {n: recoded(c, batch=["late"] * 12 + ["early"] * 48) for n, c in cohorts.items()}
    models = {"all": {}, "late": {"where": "batch=late"}}
    result = Consortium(cohorts).study(**CONTRAST, harmonize=True, models=models)
    kept = [model.blocks["edges"].error > 0 for model in result.contrast.models.values()]
    assert kept[0].all() and not kept[1].any()
    before, after = result.harmonization.site_variance[:, 0]
    assert before > 0.1 > 0.02 > after
