"""The rough figures that open a study show nobody, in one run or in two."""

import numpy as np
import pytest
from builders import hospitals, people, recoded, with_measures
from consortium import Consortium
from hypothesis import given
from hypothesis import strategies as st

from augfedcbt.disclosure import rough_figures as rough
from augfedcbt.studies.checks import comparison
from augfedcbt.studies.checks.comparison import ComparedColumns, Profile
from augfedcbt.studies.checks.examination import Examination
from augfedcbt.studies.checks.layouts import SiteLayout
from augfedcbt.studies.checks.settings import CheckSettings

MODEL = {"analysis": "contrast", "term": "group", "covariates": "age,dose"}


def with_doses(doses, sizes=(24, 44), at="A"):
    return {
        name: recoded(c, dose=[*(doses := list(doses)) * (name in at), *[0] * len(c)][: len(c)])
        for name, c in hospitals(sizes).items()
    }


def spreads_of_dose(cohorts):
    """A's, from the checks and from the agreement on columns. NaN where it gave none."""
    sites = Consortium(cohorts)
    sites.study(**MODEL, trust="dose")
    given, log, _ = sites.replies("figures")[0]["A"]["powers"]["numbers"][:, 1, 1]
    count, total, squares = sites.replies("moments")[0]["A"]["moments"]["1"][1:]
    of_moments = np.sqrt(squares / count - (total / count) ** 2) if count else np.nan
    return np.array([np.exp(log) if given else np.nan, of_moments])


def without_the_rules(monkeypatch):
    monkeypatch.setattr(rough, "rests_on_few", lambda *_: False)
    monkeypatch.setattr(rough, "without_extremes", lambda numbers, _: numbers)


@pytest.mark.parametrize("carriers", [1, 4])
def test_the_spread_of_a_number_that_few_people_have_gives_it(monkeypatch, carriers):
    cohorts = with_doses([150] * carriers)
    assert np.isnan(spreads_of_dose(cohorts)).all()
    without_the_rules(monkeypatch)
    share = carriers / 24
    assert spreads_of_dose(cohorts) / np.sqrt(share * (1 - share)) == pytest.approx(150, rel=0.3)


def test_so_does_one_that_lies_far_from_all_others(monkeypatch):
    def guesses(dose):
        return spreads_of_dose(with_doses([dose, *np.linspace(1, 3, 23)])) * 24 / np.sqrt(23)

    assert max(*guesses(150), *guesses(600)) < 8
    without_the_rules(monkeypatch)
    assert guesses(600) == pytest.approx(600, rel=0.3)


def test_a_number_that_is_rare_at_each_site_and_common_in_the_total_loses_nobody():
    result = Consortium(with_doses([150, 200, 250], (24, 44, 36), "ABC")).study(**MODEL)
    assert result.exclusions == {}
    assert set(result.tables()["contrast/regions"]["n"]) == {104}


def figures(cohort):
    found = Examination(cohort, cohort.regions, cohort.views, {"age": "age"})
    question = ComparedColumns(numbers=["age"])
    profile = Profile(found, SiteLayout.of(cohort), CheckSettings(), question, 5)
    return {name: powers[1] for name, powers in profile.powers().items()}


def without_noise(monkeypatch):
    monkeypatch.setattr(rough, "noise", lambda values, *_: np.zeros(values.shape[1]))


def test_the_edges_that_move_between_two_surveys_give_whoever_withdrew(monkeypatch):
    n_regions, random = 68, np.random.default_rng(0)
    usual = random.normal(2.6, 0.35, n_regions)
    sites = usual + random.normal(0, 0.12, (8, 9, n_regions))

    def likeness(measures):
        cohort = with_measures(measures[..., None], {"age": np.arange(9)})
        moved = figures(cohort)["pattern"][0] - figures(cohort.select(range(1, 9)))["pattern"][0]
        first, second = (x[comparison._some_edges(n_regions)] for x in np.triu_indices(68, 1))
        ends = np.eye(n_regions)[first] - np.eye(n_regions)[second]
        signed = ends * np.sign(ends @ usual)[:, None]
        guess = (moved * (np.abs(moved) > 0.5)) @ signed
        return np.corrcoef(guess, measures[0] - measures.mean(axis=0))[0, 1]

    assert np.mean([likeness(site) for site in sites]) < 0.25
    without_noise(monkeypatch)
    monkeypatch.setattr(comparison, "_USUAL_EDGES", 2000)
    assert np.mean([likeness(site) for site in sites]) > 0.6


def test_the_figures_of_a_number_that_move_say_on_which_side_they_were(monkeypatch):
    def share_right():
        right = []
        for seed in range(300):
            ages = np.random.default_rng(seed).uniform(10, 40, 12)
            for figure in (
                lambda x: rough.mean_and_spread(x, 5, ())[0],
                lambda x: round(10 * rough.near_middle(np.log(x))),
            ):
                if moved := figure(ages) - figure(ages[1:]):
                    right.append((moved > 0) == (ages[0] > ages.mean()))
        return np.mean(right)

    assert share_right() < 0.65
    without_noise(monkeypatch)
    assert share_right() > 0.9


def test_the_same_people_give_the_same_figures_in_any_order():
    cohort = people(15, n_regions=12)
    other = cohort.select(range(14, -1, -1))
    for name, values in figures(cohort).items():
        np.testing.assert_allclose(figures(other)[name], values)


@given(st.integers(0, 1000), st.integers(5, 40))
def test_a_rough_median_is_never_among_the_outer_values(seed, count):
    values = np.random.default_rng(seed).normal(size=(count, 30))
    below = (values < rough.near_median(values)).sum(axis=0)
    assert (np.abs(below - (count - 1) / 2) <= min(count / 4, 2.5) + 0.5).all()
    assert 0 < below.min() <= below.max() < count - 1
