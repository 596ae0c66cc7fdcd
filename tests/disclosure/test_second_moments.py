"""The squares of edges `|a_i - a_j|` give the products of all pairs of regions, and so people."""

from dataclasses import replace
from itertools import combinations_with_replacement

import numpy as np
import pytest
from builders import hospitals, people, recoded, with_measures
from consortium import Consortium
from hypothesis import given
from hypothesis import strategies as st
from pooled import assert_robust, everyone, fitted, region_row, robust
from scipy.linalg import expm, null_space
from scipy.optimize import least_squares
from statsmodels.api import OLS

from augfedcbt import InputError
from augfedcbt.data.features import as_networks, differences
from augfedcbt.disclosure import robust_weights, rules
from augfedcbt.disclosure.gate import Sample
from augfedcbt.report.methods_text import methods_paragraph
from augfedcbt.report.run import run_report
from augfedcbt.studies.contrast import stage
from augfedcbt.studies.contrast.weight_notes import WeightNotes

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
    result = Consortium(cohorts := hospitals(sizes, **UNFOLDED)).study(**CONTRAST)
    assert result.tables()["contrast/edges"]["effect"].isna().all()
    assert any(f"need 48 people {where}" in warning for warning in result.warnings)
    for harmonize, what in ((False, "Nothing can be tested"), (True, "cannot be harmonised")):
        with pytest.raises(InputError, match=f"{what}.*import the regional measures"):
            Consortium(without_measures(cohorts)).study(**CONTRAST, harmonize=harmonize)


def test_edges_without_a_second_fit_are_not_said_to_have_failed_it():
    cohorts, random = hospitals((60, 60, 60), **UNFOLDED), np.random.default_rng(0)
    for name, cohort in cohorts.items():
        cohort.measures[1::2, 0] += 0.3
        holes = random.integers(20, 60, 60) + 8 * (np.arange(60) % 2)
        holes = ["" if name == "A" else str(holes[0]), *map(str, holes[1:])]
        cohorts[name] = with_measures(
            cohort.measures, {**cohort.covariates, "SurfaceHoles": holes}, name
        )
    result = Consortium(cohorts).study(**CONTRAST)
    tables = result.tables()
    assert (
        "q_adjusted" in tables["contrast/regions"] and "q_adjusted" not in tables["contrast/edges"]
    )
    assert any("edges were not adjusted for scan quality" in text for text in result.warnings)
    assert "of which 1 of the regional measures remain after" in run_report(result).lead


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


def with_one_far_out(sizes, column, value, n_regions=REGIONS):
    """The first person of A has this `value`, where the others lie about 2 from 20."""
    cohorts, random = (
        hospitals(sizes, **UNFOLDED | {"n_regions": n_regions}),
        np.random.default_rng(1),
    )
    for name, cohort in cohorts.items():
        values = random.uniform(16.5, 23.5, len(cohort)).round(2)
        values[0] = value if name == "A" else values[0]
        measures = (
            cohort.measures + 0.3 * np.log(np.array(cohort.covariates["age"], float))[:, None, None]
        )
        cohorts[name] = with_measures(measures, {**cohort.covariates, column: values}, name)
    return cohorts


def first_eigenvector(weighted, plain):
    return np.linalg.eigh(products(*weighted) - products(*plain))[1][:, -1]


def variances(model):
    """The squares of a model's robust and of its classical errors, each by block."""
    blocks = [model.blocks[block] for block in ("measures", "edges")]
    return [[getattr(b, kind)[0, 0] ** 2 for b in blocks] for kind in ("error", "classical_error")]


@pytest.mark.parametrize("secure", ["auto", True])
def test_the_errors_of_edges_give_the_person_with_the_most_weight(monkeypatch, secure):
    cohorts = with_one_far_out((100, 100, 100), "dose", 28)
    settings = CONTRAST | {"term": "dose", "secure": secure, "trust": "all"}

    def study():
        result = Consortium(cohorts).study(**settings)
        guess = first_eigenvector(*variances(result.contrast.first))
        return result, likeness([guess], deviations(cohorts["A"])[:1])[0]

    result, protected = study()
    assert protected < 0.5 and any("pooled by region" in text for text in result.notes)
    assert "were pooled by region" in methods_paragraph(result)
    assert_robust(region_row(result), fitted(everyone(cohorts), "dose"), "dose")
    monkeypatch.setattr(robust_weights, "MOST_REGIONS_TIMES_SHARE", np.inf)
    exact, exposed = study()
    assert exposed > 0.8 and "pooled by region" not in methods_paragraph(exact)
    pooled, exact = (r.tables()["contrast/edges"] for r in (result, exact))
    assert pooled["se_pooled"].all() and "se_pooled" not in exact
    assert np.allclose(pooled[["effect", "df"]], exact[["effect", "df"]])


@pytest.mark.parametrize("measures", [True, False], ids=["with measures", "without"])
def test_pooled_errors_are_the_classical_ones_times_the_regions_ratio(measures):
    cohorts = with_one_far_out((100, 100, 100), "dose", 27)
    table, values = everyone(cohorts), np.vstack([c.measures[..., 0] for c in cohorts.values()])
    design = np.column_stack([table["dose"].astype(float), np.repeat(np.eye(3), 100, axis=0)])

    def errors(columns):
        fits = [OLS(column, design).fit() for column in columns.T]
        return np.array([[fit.bse[0], (fit.HC2_se[0] / fit.bse[0]) ** 2] for fit in fits]).T

    classical, ratios = errors(np.abs(differences(values.astype(float))))
    of_regions = as_networks(ratios).sum(axis=1) / (REGIONS - 1)
    if measures:
        of_regions = errors(values.astype(float))[1].clip(ratios.mean())
    expected = classical * np.sqrt(of_regions[np.array(np.triu_indices(REGIONS, 1))].max(axis=0))
    sites = Consortium(cohorts if measures else without_measures(cohorts))
    edges = sites.study(**CONTRAST | {"term": "dose"}, trust="all").tables()["contrast/edges"]
    assert edges["se"].to_numpy() == pytest.approx(expected, rel=1e-3)


def test_without_masks_no_site_sends_those_sums():
    cohorts = with_one_far_out((100, 100), "dose", 27)

    def weighted_squares(cohorts, **settings):
        result = (sites := Consortium(cohorts)).study(**CONTRAST | settings, trust="all")
        assert result.tables()["contrast/edges"]["se"].count() == 276
        reply = sites.replies("contrast_residuals")[0]["B"]
        sent = [*(sums[:, 2] for sums in reply["residuals"].values()), *reply["pooled"].values()]
        return sum(map(np.count_nonzero, sent))

    assert weighted_squares(cohorts, term="dose") == REGIONS + 1
    assert weighted_squares(without_measures(cohorts), term="dose") == REGIONS
    assert weighted_squares(cohorts, term="dose", errors="classical") == 0
    assert weighted_squares(cohorts) == REGIONS + 276


def with_motion_far_out():
    cohorts = with_one_far_out((100, 100, 100), "motion", 34, n_regions=50)
    for name, cohort in cohorts.items():
        # Unequal groups make the weights of either model vary too much to show anyone.
        group = np.resize(["patient", "control", "control", "control"], 100)
        motion = np.array(cohort.covariates["motion"], float) + 0.6 * (group == "patient")
        cohorts[name] = recoded(cohort, group=group, motion=motion.round(2))
    return cohorts


TWO_MODELS = {"models": {"plain": {}, "adjusted": {"covariates": "motion"}}, "trust": "all"}


def between_fits(plain, adjusted, cohort):
    """Which of two fits have pooled errors, and how well their errors give the first person."""
    apart = [a - b for a, b in zip(variances(adjusted)[0], variances(plain)[0], strict=True)]
    guesses = np.linalg.eigh(products(*apart))[1][:, [0, -1]].T
    pooled = [bool(fit.pooled_errors) for fit in (plain, adjusted)]
    return pooled, likeness(guesses, deviations(cohort)[:1])[0]


def test_two_models_weights_differ_in_the_person_whose_further_covariate_is_far_out(monkeypatch):
    cohorts = with_motion_far_out()

    def found():
        result = Consortium(cohorts).study(**CONTRAST, **TWO_MODELS)
        return between_fits(*result.contrast.models.values(), cohorts["A"])

    pooled, protected = found()
    assert pooled == [False, True] and protected < 0.5
    monkeypatch.setattr(Sample, "has_the_people_of", lambda first, second: first is second)
    pooled, exposed = found()
    assert pooled == [False, False] and exposed > 0.7


def test_so_do_two_jobs_and_each_gives_the_same_when_it_is_repeated(tmp_path, monkeypatch):
    cohorts, runs = with_motion_far_out(), (f"run{number}" for number in range(9))

    def jobs(folder):
        for model in TWO_MODELS["models"].values():
            sites = Consortium(cohorts, tmp_path / folder)
            yield sites.study(next(runs), **CONTRAST, **model, trust="all").contrast.first

    first = list(jobs("kept"))
    pooled, protected = between_fits(*first, cohorts["A"])
    assert pooled == [False, True] and protected < 0.5
    for fit, again in zip(first, jobs("kept"), strict=True):
        assert np.array_equal(fit.blocks["edges"].error, again.blocks["edges"].error)
    monkeypatch.setattr(WeightNotes, "note", lambda *_: None)
    pooled, exposed = between_fits(*jobs("forgotten"), cohorts["A"])
    assert pooled == [False, False] and exposed > 0.7


def test_a_plan_whose_weights_show_nobody_keeps_hc2_when_it_is_repeated(tmp_path):
    cohorts = with_motion_far_out()
    for run in ("first", "second"):
        models = {"group": {}, "sex": {"term": "sex"}}
        result = Consortium(cohorts, tmp_path).study(run, **CONTRAST, models=models, trust="all")
        assert [fit.pooled_errors for fit in result.contrast.models.values()] == ["", ""]


def test_sums_over_each_regions_edges_would_give_them_beside_the_regions_own(monkeypatch):
    cohorts, sums = with_motion_far_out(), []
    cohorts["A"].measures[0] += 0.3
    cohorts["A"] = with_measures(cohorts["A"].measures, cohorts["A"].covariates, "A")
    pool_errors = stage.pool_errors
    monkeypatch.setattr(stage, "pool_errors", lambda *a: (sums.append(a[2]), pool_errors(*a)))

    def found():
        result = Consortium(cohorts).study(**CONTRAST, **TWO_MODELS)
        (plain, _), (adjusted, classical) = map(variances, result.contrast.models.values())
        # For each region, the sum of its products with the others, between the two models.
        of_regions, per_edge = adjusted[0] - plain[0], as_networks(1 / classical[1])
        of_edges = sums[-1][0, 0] - as_networks(plain[1] / classical[1]).sum(axis=1)
        guess = per_edge.sum(axis=1) * of_regions + per_edge @ of_regions - of_edges
        return likeness([guess], deviations(cohorts["A"])[:1])[0]

    protected = found()
    monkeypatch.setattr(stage, "edge_pools", lambda *_: np.array(np.triu_indices(50, 1)))
    assert protected < 0.6 and found() > 0.85


@pytest.mark.parametrize("sizes", [(100,), (40, 30, 30)], ids=["plain", "masked"])
def test_the_errors_of_regions_give_that_persons_squared_residuals(monkeypatch, sizes):
    cohorts = with_one_far_out(sizes, "dose", 33, n_regions=150)
    fit = fitted(everyone(cohorts), "dose")

    def study():
        result = Consortium(cohorts).study(
            **CONTRAST | {"term": "dose"}, features="measures", trust="all"
        )
        found = result.contrast.first.blocks["measures"]
        ratios = (found.error / found.classical_error)[0, 0] ** 2
        own = deviations(cohorts["A"])[0] - found.effect[0, 0] * 12.7
        return result, ratios, np.corrcoef(ratios, own**2)[0, 1]

    result, ratios, protected = study()
    assert protected < 0.55 and any("larger than HC2's" in text for text in result.warnings)
    assert region_row(result)["effect"] == pytest.approx(fit.params["dose"])
    assert region_row(result)["df"] == pytest.approx(robust(fit, "dose")["df"], rel=0.2)
    monkeypatch.setattr(robust_weights, "with_company", lambda weights, *_: weights)
    _, exact, exposed = study()
    assert exposed > 0.9 and ratios.mean() > exact.mean()


def test_the_sums_by_which_sites_agree_are_the_same_however_far_out_someone_is():
    def variation(value):
        sites = Consortium(with_one_far_out((40, 30, 30), "dose", value))
        sites.study(**CONTRAST | {"term": "dose"}, trust="all")
        request = next(asked for asked, _ in sites.heard if asked["step"] == "contrast_sums")
        return request["content"]["weights"]["train"][:, 1]

    # The person's own weight is about 0.25 in the one study, and 0.65 in the other.
    assert variation(30) == pytest.approx(variation(36), abs=0.015)


@given(st.lists(st.floats(0.01, 100), min_size=10, max_size=30))
def test_with_company_nobody_stands_out_and_the_weights_are_no_less(weights):
    weights = np.array(weights)
    shared = robust_weights.with_company(weights, np.ones(len(weights), bool), 5)
    assert shared.sum() >= weights.sum() * (1 - 1e-9)
    changed = ~np.isclose(shared, weights, rtol=1e-12, atol=0)
    apart = (weights - weights.mean()) ** 2
    if changed.any():
        assert apart.max() > apart.sum() / 2 and np.sum(shared == shared[apart.argmax()]) >= 5
    else:
        assert apart.max() <= apart.sum() / 2 + 1e-4
