"""A template of edges that are differences of regions gives back no person, and no one's edge."""

from dataclasses import replace
from itertools import permutations

import numpy as np
import pytest
from builders import quick, recoded, with_measures
from consortium import Consortium, policy
from hypothesis import given
from hypothesis import strategies as st
from scipy.optimize import minimize

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import differences
from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.screening import Screen
from augfedcbt.disclosure.stand_ins import TemplateScreen, with_stand_ins
from augfedcbt.errors import RunError
from augfedcbt.studies.template.models.templates import grouped_weights

REGIONS = 34
TYPICAL = 10 + np.random.default_rng(99).normal(size=(REGIONS, 6))
UPPER = np.triu_indices(REGIONS, 1)
MEDIAN = {"method": "fedmedian", "rounds": 1, "final_fit": True}


def site(count, seed=0, views=1, spread=0.55):
    noise = np.random.default_rng(seed).normal(0, spread, (count, REGIONS, views))
    group = np.resize(["control", "patient"], count)
    return with_measures(TYPICAL[:, :views] + noise, {"group": group}, f"s{seed}")


def mean_edges(result, name="A"):
    return result.parts["template"].site_baselines[name][UPPER] * result.view_scale[0]


def best_match(edges, people):
    """Fits so many people to their mean `edges`, and gives the best correlation with a real one."""
    count, ends = len(people), differences(np.eye(REGIONS))

    def misfit(flat, softness):
        signed = flat.reshape(count, REGIONS) @ ends
        soft = np.hypot(signed, softness)
        error = soft.mean(axis=0) - edges
        return error @ error, (2 / count * error * signed / soft @ ends.T).ravel()

    fits = []
    for start in np.random.default_rng(0).normal(0, 0.2, (4, count, REGIONS)):
        guess = (TYPICAL[:, 0] + start).ravel()
        for softness in (0.1, 0.03, 0.01):
            fit = minimize(misfit, guess, softness, "L-BFGS-B", True, options={"maxiter": 150})
            guess = fit.x
        fits.append((fit.fun, guess.reshape(count, REGIONS)))
    guess = min(fits, key=lambda fit: fit[0])[1]
    return np.corrcoef(people - people.mean(axis=0), guess - guess.mean(axis=0))[
        :count, count:
    ].max()


@pytest.mark.parametrize("measures", [True, False], ids=["measures", "matrices"])
def test_a_small_sites_plain_average_can_be_solved_for_its_people(monkeypatch, measures):
    cohort = site(5)
    people = cohort.measures[..., 0]
    if not measures:
        cohort = replace(cohort, measures=None, networks=cohort.networks.round(2))
    result = Consortium({"A": cohort}).study(**MEDIAN)
    assert best_match(mean_edges(result), people) < 0.6
    assert any("5 people were replaced by made-up ones" in text for text in result.warnings)
    monkeypatch.setattr(TemplateScreen, "safe_edges", lambda self: ())
    assert best_match(mean_edges(Consortium({"A": cohort}).study(**MEDIAN)), people) > 0.9


def test_all_that_a_small_site_sends_follows_from_its_regions_means_and_spreads():
    cohort = site(8)
    random = np.random.default_rng(1)
    # Other people with the same summaries: half of the regions have their deviations mirrored.
    deviations = np.tile(random.normal(0, 0.5, (4, REGIONS // 2, 1)), (1, 2, 1))
    deviations[:, REGIONS // 2 :] *= -1
    deviations = np.concatenate([deviations, -deviations])
    signs = np.tile(random.choice([-1, 1], REGIONS // 2), 2)[:, None]
    settings = quick(final_fit=True, view_scale={"view_1": 1}, trust="all")
    first, second = (
        Consortium({"A": with_measures(TYPICAL[:, :1] + d, cohort.covariates)}).study(**settings)
        for d in (deviations, deviations * signs)
    )
    np.testing.assert_allclose(mean_edges(first), mean_edges(second), atol=1e-5)
    np.testing.assert_allclose(first.template, second.template, atol=1e-3)


def share_of_lone_folds_given(mean, cohorts, weights):
    """Of the edges that one person alone has folded, those that a triangle in the `mean` gives."""
    signed = differences(np.concatenate([c.measures[..., 0] for c in cohorts.values()]))
    folded = signed * np.sign(np.median(signed, axis=0)) < 0
    lone = (2 * weights[:, None] * np.abs(signed))[folded & (folded.sum(axis=0) == 1)]
    first, middle, last = np.array(list(permutations(range(REGIONS), 3))).T
    residuals = mean[first, middle] + mean[middle, last] - mean[first, last]
    return np.mean([np.abs(residuals - edge).min() < 1e-6 for edge in lone[lone > 1e-4]])


@pytest.mark.parametrize("sizes", [(70,), (25, 25, 25)], ids=["alone", "masked"])
def test_a_triangle_in_the_mean_of_many_gives_one_persons_edge(monkeypatch, sizes):
    cohorts = {"ABC"[seed]: site(size, seed, spread=0.1) for seed, size in enumerate(sizes)}
    # The first step towards the median is a mean with these weights.
    weights = np.concatenate([grouped_weights(c.networks, 5)[:, 0] for c in cohorts.values()])

    def study():
        result = Consortium(cohorts).study(**MEDIAN, view_scale={"view_1": 1})
        assert not any(text.startswith("In the templates") for text in result.warnings)
        assert any("counted with a minus sign" in text for text in result.notes)
        return result.template.astype(float)

    unfolded = study()
    monkeypatch.setattr(TemplateScreen, "safe_edges", lambda self: ())
    exact = study()
    assert share_of_lone_folds_given(exact, cohorts, weights / weights.sum()) > 0.9
    assert share_of_lone_folds_given(unfolded, cohorts, weights / weights.sum()) < 0.2
    assert np.linalg.norm(unfolded - exact) < 3e-3 * np.linalg.norm(exact)


def test_two_plain_averages_five_people_apart_can_be_solved_for_those_five(tmp_path):
    cohort = site(80)

    def match(folder, rules):
        first, second, third = (
            Consortium({"A": cohort.select(range(gone, 80))}, folder, {"A": rules}).study(
                f"run{number}", **MEDIAN
            )
            for number, gone in enumerate((0, 5, 5))
        )
        np.testing.assert_array_equal(second.template, third.template)
        difference = (80 * mean_edges(first) - 75 * mean_edges(second)) / 5
        return best_match(difference, cohort.measures[:5, :, 0])

    assert match(tmp_path / "unwary", policy(refuse_differencing=False)) > 0.85
    assert match(tmp_path / "default", policy()) < 0.65


def test_two_plain_averages_one_view_apart_give_that_view(tmp_path):
    cohort = site(15, views=6)

    def error(folder, rules):
        six, five = (
            Consortium({"A": cohort}, folder, {"A": rules}).study(
                f"run{len(views)}", **MEDIAN, views=views, view_scale=dict.fromkeys(views, 1)
            )
            for views in (cohort.views, cohort.views[1:])
        )
        view = cohort.networks[..., 0].mean(axis=0)[UPPER]
        return np.abs(6 * mean_edges(six) - 5 * mean_edges(five) - view).mean()

    assert error(tmp_path / "unwary", policy(refuse_differencing=False)) < 1e-5
    assert error(tmp_path / "default", policy()) > 0.05


def test_six_plain_averages_with_other_scales_give_each_view(tmp_path):
    cohort, scales = site(25, views=6), 1 + np.eye(6)

    def errors(folder, rules):
        results = [
            Consortium({"A": cohort}, folder, {"A": rules}).study(
                f"run{n}", **MEDIAN, view_scale=dict(zip(cohort.views, row, strict=True))
            )
            for n, row in enumerate(scales.tolist())
        ]
        means = np.array([result.baseline[UPPER] for result in results])
        views = cohort.networks.mean(axis=0)[UPPER].T
        inexact = np.abs(means - 1 / scales / 6 @ views).max(axis=1) > 1e-5
        return np.abs(np.linalg.solve(1 / scales / 6, means) - views).mean(), inexact.tolist()

    assert errors(tmp_path / "unwary", policy(refuse_differencing=False))[0] < 1e-4
    error, inexact = errors(tmp_path / "default", policy())
    assert error > 0.05
    assert inexact == [False] * 3 + [True] * 3


def test_six_views_of_twenty_people_are_averaged_as_they_are():
    cohort = site(20, views=6)
    result = Consortium({"A": cohort}).study(**MEDIAN)
    plain = (cohort.networks / result.view_scale).mean(axis=(0, 3))
    np.testing.assert_allclose(result.baseline, plain, atol=1e-6)


@pytest.mark.parametrize(("usual", "hidden"), [(-0.5, True), (5, False)], ids=["varied", "steady"])
def test_a_view_of_another_kind_hides_the_differences_if_it_varies_as_much(usual, hidden):
    cohort = site(6, views=2)
    other = np.triu(np.abs(np.random.default_rng(0).normal(usual, 1, (6, REGIONS, REGIONS))), 1)
    networks = np.stack([cohort.networks[..., 0], other + other.swapaxes(1, 2)], axis=-1)
    result = Consortium({"A": replace(cohort, measures=None, networks=networks)}).study(**MEDIAN)
    plain = (networks / result.view_scale).mean(axis=(0, 3))
    assert np.allclose(result.baseline, plain, atol=1e-6) == hidden


def test_the_template_of_a_small_level_can_be_solved_for_its_people(monkeypatch):
    labels = ["patient"] * 5 + ["control"] * 75
    cohort = recoded(site(80), group=labels)
    with pytest.raises(RunError, match="level could be solved for its people unless it has 33"):
        Consortium({"A": cohort}).study(**MEDIAN, by="group")
    monkeypatch.setattr(TemplateScreen, "people_needed", 0)
    monkeypatch.setattr(TemplateScreen, "unfolds", False)
    result = Consortium({"A": cohort}).study(**MEDIAN, by="group")
    shift = (result.templates_by["patient"] - result.template)[UPPER] * result.view_scale[0]
    assert best_match(mean_edges(result) + shift, cohort.measures[:5, :, 0]) > 0.85


def test_a_fold_that_is_common_in_all_and_rare_in_a_level_is_unfolded_there():
    cohort = site(80, spread=0.1)
    patients = np.equal(cohort.covariates["group"], "patient")
    screen = TemplateScreen(Screen(cohort, np.arange(80)), 5, [patients, ~patients])
    (_, edges), everyone, of_patients = *screen.safe_edges(), *screen.exceptions()[:2]
    rare = (everyone >= 5) & (of_patients > 0) & (of_patients < 5)
    assert rare.any()
    np.testing.assert_array_equal((edges[patients] < 0).sum(axis=0)[rare], of_patients[rare])


def test_levels_keep_their_difference_in_a_later_study_with_stand_ins(tmp_path):
    cohorts, top = {}, TYPICAL[:, 0].argmax()
    for seed, name in enumerate("ABC"):
        cohort = site(30, seed)
        cohort.measures[1::2, top] += 3
        cohorts[name] = with_measures(cohort.measures, cohort.covariates, name)
    first, later = (
        Consortium(cohorts, tmp_path).study(run, **MEDIAN, by="group", view_scale={"view_1": scale})
        for run, scale in {"first": 1, "later": 1.001}.items()
    )
    effects = [(r.templates_by["patient"] - r.templates_by["control"])[top] for r in (first, later)]
    assert any(text.startswith("In the templates") for text in later.warnings)
    assert 0.01 < np.abs(effects[0] - effects[1]).max() < 0.1 * effects[0].mean()


def test_the_plain_average_less_the_median_is_the_most_distant_person(monkeypatch):
    noise = np.triu(np.random.default_rng(0).normal(size=(27, REGIONS, REGIONS)), 1)
    noise[0] *= 2
    networks = (5 + noise + noise.swapaxes(1, 2)) * (1 - np.eye(REGIONS))
    cohorts = {
        name: Cohort.from_array(part[..., None], signed=True)
        for name, part in zip("ABC", np.split(networks, 3), strict=True)
    }

    def likeness():
        result = Consortium(cohorts).study(method="fedmedian", final_fit=True, trust="all")
        return np.corrcoef((result.baseline - result.template)[UPPER], noise[0][UPPER])[0, 1]

    assert likeness() < 0.7
    monkeypatch.setattr(Sample, "may_reweigh", lambda *_: True)
    assert likeness() > 0.95


@given(st.integers(5, 30), st.integers(0, 30), st.integers(0, 3), st.integers(0, 99))
def test_stand_ins_keep_every_sum_of_a_region_with_a_covariate(count, replaced, columns, seed):
    random = np.random.default_rng(seed)
    values, design = random.normal(size=(count, 7)), random.normal(size=(count, columns))
    made = with_stand_ins(values, np.arange(count) < replaced, design, random)
    weights = np.column_stack([np.ones(count), design])
    np.testing.assert_allclose(weights.T @ made, weights.T @ values, atol=1e-9)
    assert np.allclose(made, values) == (replaced == 0)
