"""For each rule, a server that follows the protocol recovers a person once the rule is gone."""

from dataclasses import replace

import numpy as np
import pytest
from builders import people, with_measures
from consortium import Consortium
from scipy.optimize import least_squares, minimize

import augfedcbt
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.screening import Screen, exposed_features
from augfedcbt.studies.common import differences


@pytest.fixture(autouse=True)
def without_dominance_rule(monkeypatch):
    """It would catch some of these people too, and each test is of one other rule."""
    monkeypatch.setattr(rules, "MOST_OF_ONE_PERSON", 1)


def nobody(values):
    return np.zeros(values.shape, bool)


def without_sparsity_rule(monkeypatch):
    monkeypatch.setattr(rules, "departures", lambda values: (nobody(values), values[0]))


def sites_of(count, size=40, **options):
    return {name: people(size, seed, **options) for seed, name in enumerate("ABC"[:count])}


def with_one_folded_person(count):
    """Regions 1 and 2 are in one order in everyone but the first person of A."""
    cohorts = sites_of(count)
    for name, cohort in cohorts.items():
        measures = cohort.measures.copy()
        measures[:, 0] = measures[:, 1] + 1 + 0.1 * measures[:, 0]
        measures[0, 0] -= 2 * (name == "A")
        cohorts[name] = with_measures(measures, cohort.covariates, name)
    return cohorts


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "masked"])
def test_a_folded_edge_gives_a_persons_age(monkeypatch, count):
    cohorts = with_one_folded_person(count)

    def guessed_age():
        """From the norms and X'X: the edge's fit, less its regions', is that of one person."""
        norms = Consortium(cohorts).study(analysis="norms", covariates="age,sex").norms
        edges, measures = norms.fits["edges"], norms.fits["measures"]
        gap = edges.coefficients[0, :, 0] - measures.coefficients[0, :, :2] @ [1, -1]
        size = (edges.mean[0, 0] - measures.mean[0, :2] @ [1, -1]) * edges.people
        rows = [norms.design.matrix(cohort.covariates, 40) for cohort in cohorts.values()]
        gram = sum(40 * np.cov(site.T, bias=True) for site in rows)
        row = gram @ gap / size + rows[0].mean(axis=0)
        return norms.design.columns[0].original(row[0])

    age = float(cohorts["A"].covariates["age"][0])
    assert abs(guessed_age() - age) > 1
    monkeypatch.setattr(rules, "rarer_side", nobody)
    assert guessed_age() == pytest.approx(age, abs=0.01)


def test_so_does_a_triangle_of_edges_without_the_measures(monkeypatch):
    cohort = with_one_folded_person(1)["A"]
    measures = cohort.measures.copy()
    measures[:, 2] = measures[:, 1] - 5 - 0.1 * measures[:, 2]
    cohorts = {"A": replace(with_measures(measures, cohort.covariates), measures=None)}
    folded = np.abs(measures[0, 0, 0] - measures[0, 1, 0])

    def guessed_edge():
        fit = Consortium(cohorts).study(analysis="norms", covariates="sex").norms.fits["edges"]
        one_two, one_three, two_three = fit.mean[0, [0, 1, 4]] * fit.people
        return (one_two + two_three - one_three) / 2

    assert abs(guessed_edge() - folded) > 0.5
    monkeypatch.setattr(rules, "rarer_side", nobody)
    assert guessed_edge() == pytest.approx(folded, abs=1e-3)


def with_a_lone_edge(count, usual):
    """The first edge is `usual` in all but one person, in whom it is 3.25."""
    cohorts = {name: replace(c, measures=None) for name, c in sites_of(count, n_views=1).items()}
    for name, cohort in cohorts.items():
        edge = np.where((np.arange(40) == 7) & (name == "A"), 3.25, usual)
        cohort.networks[:, 0, 1, 0] = cohort.networks[:, 1, 0, 0] = edge
    return cohorts


@pytest.mark.parametrize("usual", [0, 1], ids=["sparse", "nearly constant"])
@pytest.mark.parametrize("count", [1, 3], ids=["alone", "masked"])
def test_an_edge_that_one_person_has_comes_back_from_a_mean(monkeypatch, usual, count):
    cohorts = with_a_lone_edge(count, usual)

    def from_baseline():
        result = Consortium(cohorts).study(method="fedmedian", final_fit=True, trust="all")
        mean = result.parts["template"].site_baselines["A"][0, 1] * result.view_scale[0]
        return 40 * mean - 39 * usual

    def from_strength():
        """The side door: a node's strength, less its other edges."""
        fits = Consortium(cohorts).study(analysis="norms", covariates="sex", trust="all").norms.fits
        mean = fits["strengths"].mean[0, 0] - fits["edges"].mean[0, 1:4].sum()
        return 40 * count * (mean - usual) + usual

    assert [from_baseline(), from_strength()] == pytest.approx([usual] * 2, abs=1e-3)
    without_sparsity_rule(monkeypatch)
    assert [from_baseline(), from_strength()] == pytest.approx([3.25] * 2, abs=1e-3)


def test_the_median_does_not_have_it_either(monkeypatch):
    def edge():
        cohorts = with_a_lone_edge(3, usual=0)
        return (
            Consortium(cohorts)
            .study(method="fedmedian", final_fit=True, trust="all")
            .template[0, 1]
        )

    assert edge() == 0
    without_sparsity_rule(monkeypatch)
    assert edge() > 0


def test_an_edge_that_is_rare_at_each_site_and_common_in_the_total_is_kept():
    cohorts = with_a_lone_edge(3, usual=0)
    for cohort in cohorts.values():
        cohort.networks[:2, 0, 1, 0] = cohort.networks[:2, 1, 0, 0] = 1
    assert Consortium(cohorts).study(method="fedmedian", final_fit=True).template[0, 1] > 0


def test_many_reweighted_sums_give_every_network_of_a_small_site(monkeypatch):
    spreads, upper = np.array([0.2, 0.3, 0.5, 0.8, 1.2]), np.triu_indices(6, 1)
    raw = 2 + spreads[:, None, None] * np.random.default_rng(100).uniform(-1, 1, (5, 6, 6))
    cohort = augfedcbt.Cohort.from_array(((raw + raw.swapaxes(1, 2)) * (1 - np.eye(6)))[..., None])

    def overheard():
        sites = Consortium({"A": cohort})
        result = sites.study(method="fedmedian", final_fit=True)
        rounds = [(q, r["A"]["median_sums"]) for q, r in sites.heard if q["step"] == "train"]
        iterates = np.array([q["content"]["model"]["median"][upper] for q, _ in rounds])
        sent = np.array([[*sums["weighted"][upper], sums["totals"][0]] for _, sums in rounds])
        return result, iterates, sent

    result, _, sent = overheard()
    assert np.linalg.matrix_rank(sent) == 1
    assert any("near the median" in note for note in result.notes)
    monkeypatch.setattr(rules, "most_sums", lambda people: 1000)
    monkeypatch.setattr(rules, "too_influential", lambda leverage, _: nobody(leverage))
    monkeypatch.setattr(Sample, "may_reweigh", lambda *_: True)
    result, iterates, sent = overheard()
    # The first round's weights are grouped, and the later ones are Weiszfeld's.
    iterates, sent = iterates[1:], sent[1:]
    span, (basis, sizes, _) = np.linalg.svd(sent[:, :-1])[2][:5], np.linalg.svd(sent)

    def misfit(flat, precision):
        """Later iterates are close together, so their small differences are magnified."""
        guess = flat.reshape(5, 5) @ span
        weights = 1 / np.sqrt(2) / np.linalg.norm(guess - iterates[:, None], axis=2)
        gaps = np.column_stack([weights @ guess, weights.sum(axis=1)]) - sent
        return ((basis[:, :7] / sizes[:7].clip(precision * sizes[0])).T @ gaps).ravel()

    for seed in range(1, 20):
        moved = np.random.default_rng(seed).normal(0, 0.2, (5, 5)) * spreads[:, None]
        flat = (iterates[-1] @ span.T + moved).ravel()
        for precision in (1e-2, 1e-4, 1e-6):
            flat = least_squares(misfit, flat, args=[precision], method="lm", max_nfev=1500).x
        if np.abs(misfit(flat, 1e-6)).max() < 1e-6:
            break
    truth = result.scaled(cohort)[..., 0][:, *upper]
    assert np.abs(truth[:, None] - flat.reshape(5, 5) @ span).max(axis=2).min(axis=1).max() < 1e-3


def test_the_edges_of_a_small_sample_give_peoples_measures(monkeypatch):
    count, n_regions, random = 24, 40, np.random.default_rng(100)
    measures = random.normal(0, 0.2, (count, n_regions))
    weights = np.column_stack([np.ones(count), random.normal(size=(count, 4))])
    screen = Screen(with_measures(3 + measures[..., None], {}), np.arange(count))
    first, second = np.triu_indices(n_regions, 1)

    def errors():
        """Finds people with the regression sums of the measures, and of the edges that leave."""
        exposed = exposed_features(screen.exceptions(with_folds=True), count, n_regions, 5)
        kept = ~(exposed["folded"] | exposed.get("solvable", False))[0]
        signs = np.eye(n_regions)[:, first[kept]] - np.eye(n_regions)[:, second[kept]]
        true = np.abs(measures @ signs)

        def misfit(flat, softness):
            guess = flat.reshape(count, -1)
            edges = np.hypot(differences := guess @ signs, softness)
            cross, of_measures = weights.T @ (edges - true), weights.T @ (guess - measures)
            squares = (differences**2 - true**2).sum(axis=0)
            slope = differences * (weights @ cross / edges + 2 * squares) @ signs.T
            cost = sum(np.sum(gap**2) for gap in (cross, squares, of_measures))
            return cost, 2 * (slope + weights @ of_measures).ravel()

        flat = np.random.default_rng(0).normal(0, 0.2, measures.size)
        for softness in (0.03, 0.003):
            flat = minimize(misfit, flat, softness, "L-BFGS-B", True, options={"maxiter": 400}).x
        apart = np.linalg.norm(flat.reshape(count, -1) - measures, axis=1)
        return apart / np.linalg.norm(measures, axis=1)

    assert errors().min() > 0.5
    monkeypatch.setattr(rules, "solvable_edges", lambda *_: False)
    assert np.sum(errors() < 0.25) >= 8


def five_folded_people_of_whom_one_is_apart():
    """Regions 1 and 2 are in the other order in six people of A. One is among the last ten."""
    cohorts = sites_of(3)
    for name, cohort in cohorts.items():
        measures = cohort.measures.copy()
        measures[:, 0] = measures[:, 1] + 1 + 0.1 * measures[:, 0]
        measures[[0, 1, 2, 3, 4, 39], 0] -= 2 * (name == "A")
        batch = np.where((np.arange(40) >= 30) & (name == "A"), "late", "early")
        cohorts[name] = with_measures(measures, {**cohort.covariates, "batch": batch}, name)
    return cohorts


@pytest.mark.parametrize(
    ("how", "secure"),
    [
        ("two models", "auto"),
        ("two runs", False),
        ("a withdrawal", "auto"),
        ("a site stays away", "auto"),
    ],
)
def test_the_difference_of_two_fits_gives_a_persons_age(monkeypatch, tmp_path, how, secure):
    cohorts = five_folded_people_of_whom_one_is_apart()
    settings = {"analysis": "contrast", "term": "age", "trust": "all", "secure": secure}
    early = cohorts | {"A": cohorts["A"].select(range(30))}
    if how == "a site stays away":
        cohorts = early | {"D": cohorts["A"].select(range(30, 40))}

    def tables(folder):
        if how == "two models":
            models = {"all": {}, "early": {"where": ["batch=early"]}}
            found = Consortium(cohorts).study(**settings, models=models).tables()
            return [(found[f"contrast/{m}/edges"], found[f"contrast/{m}/regions"]) for m in models]
        first = Consortium(cohorts, folder).study("first", **settings).tables()
        later = {"where": ["batch=early"]} if how == "two runs" else {}
        second = Consortium(cohorts if later else early, folder).study("later", **settings, **later)
        return [(t["contrast/edges"], t["contrast/regions"]) for t in (first, second.tables())]

    def ages(sites):
        return [np.array(cohort.covariates["age"], float) for cohort in sites.values()]

    def error(folder):
        """The slope of the edge, less that of its regions, is a sum over the folded people."""
        sums = []
        for (edges, regions), sites in zip(tables(folder), (cohorts, early), strict=True):
            slopes = regions[regions["view"] == "view_1"].set_index("region")["effect"]
            edge = edges.set_index(["view", "region_a", "region_b"])["effect"].sort_index()
            gap = edge["view_1", "region_1", "region_2"] - slopes["region_1"] + slopes["region_2"]
            sums.append(gap * sum(len(site) * site.var() for site in ages(sites)) / 2)
        # A site's mean age and a folded edge's size are easily guessed.
        sizes = five_folded_people_of_whom_one_is_apart()["A"].networks[:, 0, 1, 0]
        home = ages(cohorts)[-1 if "D" in cohorts else 0]
        moved = sizes[:5].sum() * (ages(cohorts)[0].mean() - ages(early)[0].mean())
        return abs((sums[0] - sums[1] + moved) / sizes[39] + home.mean() - home[-1])

    assert np.isnan(error(tmp_path / "default"))
    monkeypatch.setattr(differences, "exposed_by_difference", lambda *_: False)
    assert error(tmp_path / "without") < 0.01
