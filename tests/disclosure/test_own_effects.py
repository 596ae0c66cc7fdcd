"""What the sites' own effects, their masked sums and the counts of who has a value would show."""

import numpy as np
import pytest
from builders import hospitals, people, recoded, with_measures
from consortium import Consortium
from pooled import everyone, fitted, region_row
from scipy.optimize import least_squares

from augfedcbt.disclosure.screening import Screen
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.studies.common import screening
from augfedcbt.studies.contrast import own_effects

CONTRAST = {"analysis": "contrast", "term": "group"}
UNFOLDED = {"n_regions": 20, "n_views": 1, "apart": 3000}


@pytest.fixture
def opened(monkeypatch):
    """By step, the totals that the server has opened."""
    total, found = Server.total, {}

    def listen(server, step, *arguments, **options):
        outcome = total(server, step, *arguments, **options)
        found.setdefault(step.name, []).append(outcome.value)
        return outcome

    monkeypatch.setattr(Server, "total", listen)
    return found


def take_differences_for_any_edges(monkeypatch):
    folds = Screen._folds
    monkeypatch.setattr(Screen, "_folds", lambda *arguments: (folds(*arguments)[0], 0))


def lacking(cohort, rows, regions):
    measures = cohort.measures.copy()
    measures[np.ix_(rows, regions)] = np.nan
    return with_measures(measures, cohort.covariates, cohort.subjects[0])


def residuals(cohort, formula="group"):
    """(people, regions), of the cohort's own fit."""
    tables = (everyone({"A": cohort}, lambda c, r=r: c.measures[:, r, 0]) for r in range(20))
    return np.column_stack([fitted(table, formula).resid for table in tables])


@pytest.mark.parametrize("sizes", [(60, 44), (60, 44, 42)], ids=["plain", "masked"])
def test_a_sites_effects_on_edges_give_the_person_who_lacks_a_region(monkeypatch, sizes):
    whole = hospitals(sizes, **UNFOLDED)
    cohorts = whole | {"A": lacking(whole["A"], [7], [0])}
    order = np.sign(whole["B"].measures[0, 1:, 0] - whole["B"].measures[0, 0, 0])

    def likeness():
        result = Consortium(cohorts).study(**CONTRAST)
        edges, regions = (result.contrast.site_estimates["A"][b] for b in ("edges", "measures"))
        assert regions[1].all() and result.tables()["contrast/regions"]["i_squared"].notna().all()
        guess = regions[0, 0, 0, 1:] - order * edges[0, 0, 0, :19]
        compared = result.tables()["contrast/edges"]["i_squared"].count()
        return compared, abs(np.corrcoef(guess, residuals(whole["A"])[7, 1:])[0, 1])

    compared, protected = likeness()
    assert compared == 0 and protected < 0.5
    take_differences_for_any_edges(monkeypatch)
    assert likeness() == (190, pytest.approx(1, abs=0.01))


def test_and_its_errors_on_edges_give_the_person_with_the_most_weight(monkeypatch):
    cohorts = hospitals((40, 200, 200), **UNFOLDED)
    ages = np.random.default_rng(0).uniform(17, 21, 40)
    cohorts["A"] = recoded(cohorts["A"], age=[25, *ages[1:].round(2)])
    first, second = np.triu_indices(20, 1)

    def likeness():
        result = Consortium(cohorts).study(**CONTRAST | {"term": "age"}, trust="all")
        own = result.contrast.site_estimates["A"]
        regions, edges = (own[block][1, 0, 0] ** 2 for block in ("measures", "edges"))
        matrix = np.diag(regions)
        matrix[second, first] = (edges > 0) * (regions[first] + regions[second] - edges) / 2
        return abs(np.corrcoef(np.linalg.eigh(matrix)[1][:, -1], heaviest)[0, 1])

    heaviest = residuals(cohorts["A"], "age")[0]
    assert likeness() < 0.65
    take_differences_for_any_edges(monkeypatch)
    assert likeness() > 0.75


def with_one_patient_at_d(cohorts):
    group = ["patient", *["control"] * 11]
    return cohorts | {"D": people(12, 3, group=group, **UNFOLDED)}


def one_patient_has_it(cohorts):
    return cohorts | {"C": lacking(cohorts["C"], range(3, 40, 2), range(4))}, "C", 1


def the_cover_lacks_it(cohorts):
    cohorts = cohorts | {"C": lacking(cohorts["C"], range(40), range(4))}
    return with_one_patient_at_d(cohorts), "D", 0


def it_never_varies_at_the_cover(cohorts):
    cohorts["C"].measures[:, :4] = cohorts["C"].measures[0, :4]
    cohorts["C"] = with_measures(cohorts["C"].measures, cohorts["C"].covariates)
    return with_one_patient_at_d(cohorts), "D", 0


@pytest.mark.parametrize(
    "case", [one_patient_has_it, the_cover_lacks_it, it_never_varies_at_the_cover]
)
def test_the_total_less_the_sites_effects_gives_a_patient_in_such_a_feature(monkeypatch, case):
    cohorts, home, patient = case(hospitals((60, 44, 40), **UNFOLDED))
    values = cohorts[home].measures[:, :4, 0]
    truth = values[patient] - values[np.array(cohorts[home].covariates["group"]) == "control"].mean(
        0
    )
    weight, at_c = (20 / 21, 0) if home == "C" else (11 / 12, 10 * ("varies" in case.__name__))

    def error():
        result = Consortium(cohorts).study(**CONTRAST, features="measures", trust="all")
        own = {site: e["measures"][:, 0, 0] for site, e in result.contrast.site_estimates.items()}
        assert own["A"][1, 4:].all()
        total = result.contrast.first.blocks["measures"].effect[0, 0] * (26 + weight + at_c)
        guess = (total - 15 * own["A"][0] - 11 * own["B"][0])[:4] / weight
        return np.linalg.norm(guess - truth) / np.linalg.norm(truth)

    assert error() > 1
    monkeypatch.setattr(screening, "_unfit_alone", lambda *_: False)
    assert error() < 0.05


def test_a_few_missing_values_cost_no_site_its_effects():
    cohorts = hospitals(**UNFOLDED)
    cohorts["C"] = lacking(cohorts["C"], range(6), range(4))
    given = Consortium(cohorts).study(**CONTRAST, covariates="age,sex").contrast.site_estimates
    assert [bool(own["measures"][1].all()) for own in given.values()] == [True] * 3


def test_three_sites_masked_sums_for_random_effects_give_each_ones_own(monkeypatch, opened):
    cohorts, sizes = hospitals((120, 60, 30), apart=300), np.array([120, 60, 30])
    for size, (name, cohort) in zip([0.1, -0.05, 0.25], cohorts.items(), strict=True):
        cohort.measures[1::2, 4, 0] += size
        cohorts[name] = with_measures(cohort.measures, cohort.covariates, name)
    truth = [
        fitted(everyone({n: c}), "group").params["group[T.patient]"] for n, c in cohorts.items()
    ]

    def errors():
        """Of each set of effects that is found to fit all the sums exactly."""
        opened.clear()
        row = region_row(Consortium(cohorts).study(**CONTRAST, secure=True))
        rounds = [total.sums["measures"][1:, 0, 0, 4] for total in opened["effect_sums"]]
        between = own_effects.between_sites(np.append(3, rounds[0])) if rounds[1:] else 0

        def misfit(guess):
            estimates = np.array([guess[:3], np.exp(guess[3:])])
            return np.concatenate(
                [
                    own_effects.weighted_sums(estimates, added)[1 : 1 + len(sums)].sum(1) / sums - 1
                    for sums, added in zip(rounds, (0, between), strict=False)
                ]
            )

        starts = np.random.default_rng(0).normal(0, 4, (8, 6)) * [1, 1, 1, 0, 0, 0]
        starts[:, 3:] = np.log(210 / sizes) / 2
        fits = [least_squares(misfit, start, max_nfev=100) for start in starts]
        found = [np.sort(fit.x[:3]) * row["se"] for fit in fits if fit.cost < 1e-12]
        assert row["i_squared"] > 0.5 and row["random_sites"] == 3
        return np.abs(found - np.sort(truth)).max(axis=1)

    assert errors().min() > 0.005 and errors().max() > 0.05
    monkeypatch.setattr(own_effects, "FEWEST_FOR_RANDOM_EFFECTS", 3)
    assert errors().max() < 1e-4


def test_sites_with_one_group_do_not_make_up_the_three_of_a_masked_sum(opened):
    cohorts = hospitals((60, 44, 36), apart=300)
    cohorts |= {
        name: recoded(cohorts[name], group=["control"] * len(cohorts[name])) for name in "BC"
    }
    result = Consortium(cohorts).study(**CONTRAST, secure=True)
    assert "effect_sums" not in opened and not result.contrast.first.pooled


def test_the_counts_of_who_has_two_features_give_the_levels_of_the_one_between(monkeypatch, opened):
    cohorts = hospitals(apart=300)
    cohorts["A"] = lacking(lacking(cohorts["A"], range(6), [0]), range(7), [1])

    def apart():
        result = Consortium(cohorts).study(**CONTRAST, covariates="sex", features="measures")
        assert result.tables()["contrast/regions"]["se"].notna().all()
        counts = opened["screening_gaps"][-1].counts["measures"]
        return list((counts[:, 0] - counts[:, 1]).round())

    assert apart() == [0, 0, 0, 0]
    monkeypatch.setattr(screening, "levels_at_least", lambda members, has, _: members.T @ has)
    sex = cohorts["A"].covariates["sex"][6]
    assert apart() == [sex == "F", sex == "M", 1, 0]


def test_nor_is_a_feature_that_one_person_has_counted_at_all(opened):
    cohorts = {n: lacking(c, range(n == "A", len(c)), [0]) for n, c in hospitals(apart=300).items()}
    result = Consortium(cohorts).study(
        **CONTRAST, covariates="sex", features="measures", trust="all"
    )
    assert opened["screening_gaps"][0].counts["measures"].size == 0
    assert result.tables()["contrast/regions"]["se"].isna().sum() == 2
