"""Someone who lacks a region cannot be found from the difference that their gap makes."""

from dataclasses import replace

import numpy as np
import pytest
from builders import hospitals, with_measures
from consortium import Consortium
from mistakes import connectomes

import augfedcbt
from augfedcbt.disclosure import rules
from augfedcbt.studies.norms import analysis

NORMS = {"analysis": "norms", "covariates": "age,sex"}


def with_gaps(cohorts, place):
    measures = cohorts["A"].measures.copy()
    measures[place] = np.nan
    return cohorts | {"A": with_measures(measures, cohorts["A"].covariates)}


def likeness(first, second):
    return abs(np.corrcoef(first, second)[0, 1])


@pytest.mark.parametrize("sizes", [(60, 44), (60, 44, 36)], ids=["alone", "masked"])
def test_node_strengths_give_the_other_regions_of_someone_who_lacks_one(monkeypatch, sizes):
    cohorts = hospitals(sizes, n_regions=30, n_views=1, apart=3000)
    measures = cohorts["A"].measures[:, 1:, 0]
    signs = np.sign(measures[0, :, None] - measures[0])
    to_the_gap = np.sign(measures[0] - cohorts["A"].measures[0, 0, 0])

    def found(person):
        """A strength, less its whole edges and its own region, leaves that person's region."""
        fits = Consortium(with_gaps(cohorts, (person, 0))).study(**NORMS).norms.fits
        strengths, regions = (
            fits[block].coefficients[0, :, 1:] for block in fits if block != "edges"
        )
        left = (strengths - regions * signs.sum(axis=1) + regions @ signs.T) * to_the_gap - regions
        guess = np.linalg.svd(left - left.mean(axis=1, keepdims=True))[2][0]
        return likeness(guess, measures[person] - measures.mean(axis=0))

    assert np.mean([found(person) for person in range(4)]) < 0.6
    blurred = rules.blurred_strengths
    monkeypatch.setattr(
        rules, "blurred_strengths", lambda edges, _, *rest: blurred(edges, ~np.isnan(edges), *rest)
    )
    assert found(0) > 0.999


def functional_sites(count, size=60):
    names = "ABC"[:count]
    return {n: connectomes(size, seed, 16, "functional") for seed, n in enumerate(names)}


def lacking(cohort, people, regions):
    networks = cohort.networks.copy()
    for region in regions:
        networks[people, region] = networks[people, :, region] = np.nan
        networks[people, region, region] = 0
    return replace(cohort, networks=networks)


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "masked"])
def test_they_give_a_region_that_one_person_of_a_site_has(monkeypatch, count):
    cohorts = functional_sites(count)
    cohorts["A"] = lacking(cohorts["A"], np.s_[1:], [0])
    others = sum(cohort.networks[:, 0, 1:, 0].sum(axis=0) for cohort in [*cohorts.values()][1:])

    def found():
        """What the strengths have beyond all edges is 59 times whatever fills the gap."""
        sites = Consortium(cohorts)
        fits = sites.study(analysis="norms").norms.fits
        edges = fits["edges"].mean[0] * fits["edges"].people
        whole = np.zeros((16, 16))
        whole[np.triu_indices(16, 1)] = edges
        whole = (whole + whole.T)[1:, 1:].sum(axis=1)
        guess = (fits["strengths"].mean[0, 1:] * 60 * count - whole - others) / 60
        return np.abs(guess - cohorts["A"].networks[0, 0, 1:, 0]).mean()

    assert found() > 0.1
    monkeypatch.setattr(rules, "departures", lambda v: (~np.isnan(v), np.nanmedian(v, axis=0)))
    monkeypatch.setattr(analysis, "_fill_gaps", lambda *_: None)

    def filled_by_the_site(edges, weights, with_gaps, lacks):
        filled = np.where(np.isnan(edges), np.nanmean(edges, axis=0), edges)
        return np.where(lacks, np.nan, rules.node_sums(filled))

    monkeypatch.setattr(rules, "blurred_strengths", filled_by_the_site)
    assert found() < 1e-4


def test_strengths_that_were_fitted_with_gaps_are_those_that_are_scored():
    whole = functional_sites(3)
    gapped = {name: lacking(whole[name], np.s_[:20], [n]) for n, name in enumerate(whole)}
    gapped["A"] = lacking(gapped["A"], np.s_[30], [5, 6])
    runs = [augfedcbt.run(cohorts, analysis="norms") for cohorts in (whole, gapped)]
    means = [run.norms.fits["strengths"].mean for run in runs]
    np.testing.assert_allclose(*means, atol=0.1)
    new = connectomes(500, 9, 16, "functional")
    z = augfedcbt.score(runs[1], new.select(range(400)), calibrate=new.select(range(400, 500))).z
    assert z.std() == pytest.approx(1, abs=0.04)
    assert np.abs(z.std(axis=0) - 1).max() < 0.15


def test_the_regions_spreads_add_up_to_the_age_of_someone_who_lacks_one(monkeypatch):
    cohorts = hospitals((60, 44, 36), n_regions=12, n_views=1)
    ages = np.arange(8, 30, 0.01)

    def error():
        sites = Consortium(with_gaps(cohorts, (3, 0)))
        design = sites.study(**NORMS, secure=False).norms.design
        left = sites.replies("norm_spread")[0]["A"]["cross"]["measures"].sum(axis=(1, 2))[:3]
        curve = design.columns[0]
        rows = curve.encode(ages) - curve.encode(cohorts["A"].covariates["age"]).mean(axis=0)
        guess = ages[(np.abs(rows @ left) / np.linalg.norm(rows, axis=1)).argmax()]
        return abs(guess - float(cohorts["A"].covariates["age"][3])), np.abs(left).max()

    assert error()[1] < 1e-9
    monkeypatch.setattr(analysis, "_with_one_total", lambda shares: shares)
    assert error()[0] < 0.02


def test_many_regions_that_one_person_each_lacks_give_their_ages(monkeypatch):
    """An edge's sums lack two of these people, so there are far more sums than people."""
    count, cohorts = 32, hospitals((200,), n_regions=32, n_views=1)
    cohort = replace(cohorts["A"], measures=None)
    ages = np.array(cohort.covariates["age"], float)[:count]
    for person in range(count):
        cohort = lacking(cohort, person, [person])
    first, second = np.triu_indices(count, 1)

    def found():
        sites = Consortium({"A": cohort})
        sites.study(analysis="norms", covariates="age")
        totals = sites.replies("norm_sums")[0]["A"]["row_totals"]["edges"][:, 1]
        pairs = np.eye(count)[first] + np.eye(count)[second]
        return likeness(np.linalg.lstsq(pairs, totals[0] - totals[1:])[0], np.log(ages))

    def unrelated_in_each_gap(missing, few, keys, company):
        seeds = [np.flatnonzero(people) for people in missing.T]
        noise = [np.random.default_rng([0, *seed]).normal(size=len(keys)) for seed in seeds]
        return 1 + np.sqrt(company / len(keys)) * np.transpose(noise) * missing.any(axis=0)

    assert found() < 0.65
    monkeypatch.setattr(rules, "_blur", unrelated_in_each_gap)
    assert found() > 0.85


def test_the_blur_of_a_gap_does_not_cancel_against_those_of_its_parts():
    """No mixture of the sums without one person, the other or both has just those two."""
    random, guesses, truth = np.random.default_rng(0), [], []
    present = np.ones((100, 3), bool)
    present[0, [0, 2]] = present[1, [1, 2]] = False
    for _ in range(300):
        keys, values = random.uniform(-1, 1, (100, 31)) * 3**0.5, random.normal(size=100)
        weights = rules.blurring_weights(present, keys, np.arange(100) < 2, 100, 5)
        guesses.append(values.sum() - values @ weights)
        truth.append(values[0] + values[1])
    assert likeness(guesses @ np.linalg.lstsq(guesses, truth)[0], truth) < 0.55
