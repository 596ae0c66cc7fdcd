"""Streamline counts are skewed, and binary edges have few values. Neither gives a person."""

import numpy as np
import pytest
from consortium import Consortium

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import as_networks
from augfedcbt.disclosure import rules


def structural(edges, seed):
    count, random = len(edges), np.random.default_rng(seed)
    covariates = {"age": random.uniform(18, 70, count).round(1), "batch": ["first"] * count}
    covariates["batch"][-12:] = ["second"] * 12
    subjects = [f"s{seed}-{number}" for number in range(count)]
    networks = as_networks(edges)[..., None]
    return Cohort.from_array(networks, subjects=subjects, edges="structural", covariates=covariates)


def with_counts(first_edge):
    """By site, the few people's counts on the first edge. Everyone has all the others."""
    cohorts = {}
    for seed, (name, counts) in enumerate(zip("ABC", first_edge, strict=False)):
        edges = np.random.default_rng(seed).poisson(400, (40, 15)).astype(float)
        edges[:, 0] = [*counts, *[0] * (40 - len(counts))]
        cohorts[name] = structural(edges, seed)
    return cohorts


def ages(cohort):
    return np.array(cohort.covariates["age"], float)


@pytest.mark.parametrize(
    "first_edge",
    [[[300, 1, 2, 1, 1, 3]], [[300, 1], [2, 1, 1], [1, 3]], [[300, 1, 2, 1, 1, 3]] + [[1] * 9] * 2],
    ids=["alone", "masked and rare", "masked and common"],
)
def test_an_edge_that_one_person_dominates_gives_their_age(monkeypatch, first_edge):
    cohorts = with_counts(first_edge)

    def error():
        """The slope is that person's age times their count, which the edge's variance gives."""
        edge = Consortium(cohorts).study(analysis="contrast", term="age").tables()["contrast/edges"]
        slope = edge.set_index(["region_a", "region_b"])["effect"]["region_1", "region_2"]
        guess = slope * sum(40 * ages(cohort).var() for cohort in cohorts.values()) / 300
        return abs(guess + ages(cohorts["A"]).mean() - ages(cohorts["A"])[0])

    assert np.isnan(error())
    monkeypatch.setattr(rules, "MOST_OF_ONE_PERSON", 1)
    assert error() < 1


def test_nor_do_the_strengths_have_it():
    norms = Consortium(with_counts([[300, 1], [2, 1, 1], [1, 3]])).study(analysis="norms").norms
    others = norms.fits["edges"].mean[0, 1:5].sum()
    assert norms.withheld["edges"][0, 0] and not norms.withheld["strengths"].any()
    assert norms.fits["strengths"].mean[0, 0] == pytest.approx(others)


def test_an_edge_that_someone_dominates_at_each_site_is_kept_in_the_total():
    cohorts = with_counts([[300, 1], [250, 1], [200, 1]])
    edges = Consortium(cohorts).study(analysis="contrast", term="age").tables()["contrast/edges"]
    assert edges["effect"].notna().all()


def binary_site(count, seed=0):
    return structural(np.random.default_rng(seed).random((count, 780)) < 0.35, seed)


def test_the_binary_edges_of_a_few_people_give_their_ages(monkeypatch):
    cohort, grid = binary_site(18), np.arange(180, 701) / 10

    def found():
        """Two edges whose people differ by one have sums that differ by a point of the curve."""
        sites = Consortium({"A": cohort})
        result = sites.study(analysis="norms", covariates="age")
        sums = sites.replies("norm_sums")[0]["A"]
        count, *totals = sums["row_totals"]["edges"][0]
        people = sums["totals"]["edges"][0]
        raw = (sums["cross"]["edges"][0].T + np.outer(people, totals) / count).sum(axis=1)
        apart = np.sort((raw[:, None] - raw)[people[:, None] - people == 1])
        curve = result.norms.design.columns[0].encode(grid).sum(axis=1)
        matches = np.searchsorted(apart, curve + 1e-9) - np.searchsorted(apart, curve - 1e-9)
        return set(grid[matches > 0]), result.warnings

    guesses, warnings = found()
    assert not guesses
    assert any("only 0 or 1 need 50 people at each site" in warning for warning in warnings)
    monkeypatch.setattr(rules, "PEOPLE_FOR_BINARY_EDGES", 0)
    assert len(found()[0] & set(ages(cohort))) >= 10


def test_binary_edges_are_kept_in_a_large_total_but_not_in_a_model_that_is_a_few_people_short():
    cohorts = {name: binary_site(40, seed) for seed, name in enumerate("ABC")}
    models = {"all": {}, "first": {"where": "batch=first"}}
    tables = Consortium(cohorts).study(analysis="contrast", term="age", models=models).tables()
    assert tables["contrast/all/edges"]["effect"].notna().all()
    assert tables["contrast/first/edges"]["effect"].isna().all()
