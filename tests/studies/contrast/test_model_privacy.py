"""For each rule on a model's people, the server recovers someone once the rule is taken away."""

from contextlib import suppress
from dataclasses import replace

import builders
import numpy as np
import pytest
from builders import people, recoded, with_measures
from consortium import Consortium, losing, policy
from hypothesis import given
from hypothesis import strategies as st
from pooled import assert_robust, everyone, fitted, region_row

import augfedcbt
from augfedcbt import InputError
from augfedcbt.disclosure import differencing, rules
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.studies.common import columns, covariates, enrolment, table_one
from augfedcbt.studies.common.offers import Offer
from augfedcbt.studies.contrast import own_effects, stage

MODEL = {"analysis": "contrast", "term": "group", "covariates": "age,sex"}


def hospitals(*sizes):
    return builders.hospitals(*sizes, apart=300)


@pytest.fixture
def overhear(monkeypatch):
    """Runs a study, and gives its result with every total that the server opened, by step."""
    total = Server.total

    def study(cohorts, **settings):
        opened = {}

        def listen(server, step, *arguments, **options):
            found = total(server, step, *arguments, **options)
            opened.setdefault(step.name, []).append(found.value)
            return found

        monkeypatch.setattr(Server, "total", listen)
        return Consortium(cohorts).study(**settings), opened

    return study


def small_sites(count=12, size=6):
    return {f"S{n}": people(size, n, 0.02 * n, apart=300) for n in range(count)}


def test_with_masks_small_sites_lose_nobody_although_no_level_is_common_at_any():
    cohorts = small_sites()
    cohorts["S0"] = recoded(cohorts["S0"], age=["", "", *cohorts["S0"].covariates["age"][2:]])
    result = Consortium(cohorts).study(**MODEL)
    assert region_row(result)["n"] == 70
    assert_robust(region_row(result), fitted(everyone(cohorts)))


def test_without_them_a_study_that_would_lose_most_people_is_refused():
    cohorts = small_sites() | {"large": people(40, 99, apart=300)}
    with pytest.raises(InputError, match="72 of the 112 people would have to be left out"):
        Consortium(cohorts).study(**MODEL, secure=False)


def with_carriers(usual, *rare):
    cohorts = {name: recoded(c, x=[usual] * len(c)) for name, c in hospitals().items()}
    return cohorts | {"C": recoded(cohorts["C"], x=[*rare, *[usual] * (36 - len(rare))])}


@pytest.mark.parametrize("secure", [False, "auto"])
@pytest.mark.parametrize("values", [("no", "trisomy"), ("0", "1", "2")], ids=["level", "number"])
def test_a_rare_level_or_number_is_left_out_before_any_sum_of_covariates(overhear, values, secure):
    cohorts, rare = with_carriers(*values), len(values) - 1
    result, opened = overhear(cohorts, **MODEL | {"covariates": "age,x", "secure": secure})
    assert [sums.sizes["train"][0] for sums in opened["covariate_sums"]] == pytest.approx(
        [140 - rare]
    )
    assert "trisomy" not in repr(opened) + result.model_dump_json() + repr(result.parts)
    rest = cohorts | {"C": cohorts["C"].select(range(rare, 36))}
    assert_robust(region_row(result), fitted(everyone(rest), "age + group"))
    assert sum(result.exclusions.values()) == rare


def test_a_rare_levels_name_cannot_be_looked_up_from_the_counts(monkeypatch):
    cohorts, guesses = with_carriers("healthy", "huntington"), ["huntington", "als", "epilepsy"]

    def counted_bins():
        sites = Consortium(cohorts)
        with suppress(InputError):
            sites.study(**MODEL | {"covariates": "x", "trust": "all"})
        last = [request["content"] for request, _ in sites.heard if request["step"] == "level_bins"]
        return last[-1]["bins"]["0"], last[-1]["divisor"]

    assert counted_bins() == ([0], 1)
    monkeypatch.setattr(enrolment, "enough", lambda totals, _: totals > 1e-6)
    bins, divisor = counted_bins()
    assert [name for name in guesses if columns._bin(name) % divisor in bins] == ["huntington"]


def test_without_that_rule_the_total_gives_the_carriers_brains(overhear, monkeypatch):
    cohorts = with_carriers("0", "1", "2")
    deviations = cohorts["C"].measures - cohorts["C"].measures.mean(axis=0)
    carriers = (deviations[0] + 2 * deviations[1]).T

    def error():
        _, opened = overhear(cohorts, **MODEL | {"covariates": "x", "trust": "all"})
        cross = opened["contrast_sums"][0].cross["measures"][:, 0]
        return np.abs(
            cross / np.linalg.norm(cross).clip(1e-9) - carriers / np.linalg.norm(carriers)
        ).max()

    assert error() > 0.3
    monkeypatch.setattr(covariates, "_rare", lambda *_: [])
    monkeypatch.setattr(
        rules, "too_influential", lambda leverage, _: np.zeros(leverage.shape, bool)
    )
    assert error() < 1e-6


def test_the_counts_before_and_after_do_not_give_the_left_out_persons_levels(overhear, monkeypatch):
    cohorts = with_carriers("0", "1")
    cohorts["A"] = recoded(cohorts["A"], x=["1", "-1", *["0"] * 58])

    def fall_in_each_level():
        first, second = overhear(cohorts, **MODEL | {"covariates": "sex,x", "trust": "all"})[1][
            "tally"
        ]
        return (first.sets["train"] - second.sets["train"])[:4]

    sexes = [cohorts["C"].covariates["sex"][0], *cohorts["A"].covariates["sex"][:2]]
    truth = [sexes.count("F"), sexes.count("M"), 2, 1]
    assert np.abs(fall_in_each_level() - truth).min() > 1
    monkeypatch.setattr(rules, "blurred_counts", lambda counts, *_: counts.astype(float))
    assert list(fall_in_each_level()) == pytest.approx(truth)


@given(st.lists(st.integers(0, 7), min_size=1, max_size=6), st.integers(2, 6), st.integers(0, 99))
def test_blurred_counts_still_say_whether_the_total_is_enough(counts, minimum, seed):
    counts = np.array(counts)
    total = rules.blurred_counts(counts, minimum, np.random.default_rng(seed).random(len(counts)))
    assert (total.sum() > minimum - 0.99) == (counts.sum() >= minimum)
    assert (total.sum() > 0) == counts.any()
    assert (counts > 0).sum() <= rules.lower_bounds(counts, minimum).sum() <= counts.sum()


def with_one_woman():
    cohorts = hospitals()
    return cohorts | {"C": recoded(cohorts["C"], sex=["F"] + ["M"] * 35)}


def test_without_masks_one_woman_at_a_site_cannot_be_solved_for():
    def her_error(min_subjects):
        """The sum for sex, centred, is her deviation from the site's mean."""
        sites = Consortium(with_one_woman(), None, {"C": policy(min_subjects=min_subjects)})
        result = sites.study(analysis="norms", covariates="sex", secure=False)
        sent, count = sites.replies("norm_sums")[0]["C"], result.sites["C"].count("train")
        guess = sent["totals"]["measures"] / count - sent["cross"]["measures"][:, 0]
        return np.abs(guess.T - with_one_woman()["C"].measures[0]).max()

    assert her_error(min_subjects=1) < 1e-9
    assert her_error(min_subjects=5) > 0.05


def test_with_masks_she_stays_in_unless_the_other_women_cannot_hide_her():
    cohorts = with_one_woman()
    assert_robust(region_row(Consortium(cohorts).study(**MODEL)), fitted(everyone(cohorts)))
    # Centring takes a site of one sex out of that covariate's sums.
    cohorts |= {"A": recoded(cohorts["A"], sex="F" * 60), "B": recoded(cohorts["B"], sex="M" * 44)}
    assert Consortium(cohorts).study(**MODEL).sites["C"].count("train") == 35


def test_an_extreme_value_is_left_out_of_a_masked_total():
    cohorts = hospitals()
    cohorts["C"] = recoded(cohorts["C"], age=["999", *cohorts["C"].covariates["age"][1:]])
    assert Consortium(cohorts).study(**MODEL, trust="age").sites["C"].count("train") == 35


@pytest.mark.parametrize("step", ["vet", "sizes"])
def test_a_site_that_hides_another_sites_woman_cannot_be_lost_unnoticed(tmp_path, step):
    cohorts = {name: recoded(c, sex="M" * 30) for name, c in hospitals([30] * 4).items()}
    cohorts |= {
        "A": recoded(cohorts["A"], sex="F" + "M" * 29),
        "D": recoded(cohorts["D"], sex="FMM" * 10),
    }
    sites = Consortium(cohorts, tmp_path, between=losing("D", step))
    with pytest.raises(augfedcbt.RunError, match="must have the same sites"):
        sites.study(**MODEL, secure=True)
    assert not sites.replies("contrast_sums")


@given(st.integers(0, 1000), st.integers(5, 40), st.integers(1, 4))
def test_nobody_who_is_kept_has_a_leverage_over_a_half(seed, count, width):
    random = np.random.default_rng(seed)
    level = random.random(count) < 0.3
    matrix = np.column_stack([level, random.standard_t(2, (count, width))])
    kept = rules.safe_alone(matrix, np.column_stack([level, ~level]), np.zeros(count, int), 5)
    if kept.any():
        basis = np.column_stack([np.ones(kept.sum()), matrix[kept]])
        assert np.diag(basis @ np.linalg.pinv(basis)).max() <= 0.5 + 1e-6
        assert kept.sum() >= 3 * (np.linalg.matrix_rank(basis) - 1)
        assert min(np.unique(level[kept], return_counts=True)[1]) >= 5


def without_a_region(cohorts, person):
    measures = cohorts["A"].measures.copy()
    measures[person, 0] = np.nan
    return cohorts | {"A": with_measures(measures, cohorts["A"].covariates)}


def test_the_sums_of_a_feature_that_one_person_lacks_give_their_age(overhear, monkeypatch):
    cohorts = hospitals()
    ages = np.array(cohorts["A"].covariates["age"], float)

    def error(person):
        """The full X'X less that of the feature is the person's own, of which age is first."""
        result, opened = overhear(without_a_region(cohorts, person), **MODEL, features="measures")
        full, lacking = opened["contrast_sums"][0].grams["measures"][:2]
        apart = (
            np.sqrt(abs(full - lacking)[0, 0] * 59 / 60)
            * result.contrast.first.covariates[0].spread
        )
        return abs(apart - abs(ages[person] - ages.mean()))

    assert np.mean([error(person) for person in range(6)]) > 2
    monkeypatch.setattr(rules, "blurring_weights", lambda present, *_: present.astype(float))
    assert error(0) < 1e-6


def test_nor_do_its_edges_give_that_persons_other_regions(monkeypatch):
    """An edge that never folds is region j less region 1, so it tells j's effect without them."""
    cohorts = builders.hospitals(n_regions=30, n_views=1, apart=300)
    order = np.sign(cohorts["A"].measures[0, 1:, 0] - cohorts["A"].measures[0, 0, 0])
    residuals = [
        fitted(everyone(cohorts, lambda c, j=j: c.measures[:, j, 0])).resid[0] for j in range(1, 30)
    ]

    def likeness():
        tables = Consortium(without_a_region(cohorts, 0)).study(**MODEL).tables()
        edges, regions = (
            tables[f"contrast/{name}"]["effect"].to_numpy() for name in ("edges", "regions")
        )
        apart = order * edges[:29] - regions[1:]
        return abs(np.corrcoef(apart[made := ~np.isnan(apart)], np.array(residuals)[made])[0, 1])

    assert likeness() < 0.7
    monkeypatch.setattr(stage, "_refines_gaps", lambda *_: True)
    assert likeness() > 0.9


def with_an_iq_missing():
    random = np.random.default_rng(0)
    cohorts = builders.hospitals(n_regions=12, apart=300)
    cohorts = {n: recoded(c, iq=random.normal(100, 10, len(c)).round()) for n, c in cohorts.items()}
    return cohorts | {"A": recoded(cohorts["A"], iq=["", *cohorts["A"].covariates["iq"][1:]])}


def test_two_models_one_person_apart_give_that_person(overhear, monkeypatch):
    cohorts, models = with_an_iq_missing(), {"all": {}, "iq": {"covariates": "age,sex,iq"}}
    deviations = (cohorts["A"].measures[0] - cohorts["A"].measures.mean(axis=0)).T

    def likeness():
        result, opened = overhear(cohorts, **MODEL, features="measures", models=models)
        cross = opened["contrast_sums"][0].cross
        apart = cross["model-all/measures"][:, -1] - cross["model-iq/measures"][:, -1]
        sizes = [model.people for model in result.contrast.models.values()]
        return sizes, abs(np.corrcoef(apart.ravel(), deviations.ravel())[0, 1])

    sizes, protected = likeness()
    assert sizes == [140, 135] and protected < 0.8
    monkeypatch.setattr(differencing, "exposed", lambda *_: {u: set() for u in differencing.UNITS})
    assert likeness() == ([140, 139], pytest.approx(1))


def test_another_site_gives_company_to_those_of_a_site_that_has_nobody_to_spare():
    cohorts = with_an_iq_missing()
    cohorts["A"] = recoded(
        cohorts["A"], age=[*cohorts["A"].covariates["age"][:3], *[""] * 57], iq=[""] * 60
    )
    result = Consortium(cohorts).study(
        **MODEL, models={"all": {}, "iq": {"covariates": "age,sex,iq"}}
    )
    assert [model.people for model in result.contrast.models.values()] == [83, 75]


@pytest.mark.parametrize("count", [1, 3], ids=["alone", "masked"])
def test_norms_give_an_edge_that_many_men_and_one_woman_have(monkeypatch, count):
    cohorts = {}
    for name, cohort in hospitals([60] * count).items():
        edge = cohort.networks[:, 0, 1, 0] * (
            (np.arange(60) >= 40) | (np.arange(60) == 0) & (name == "A")
        )
        cohort.networks[:, 0, 1, 0] = cohort.networks[:, 1, 0, 0] = edge
        cohorts[name] = replace(recoded(cohort, sex="F" * 8 + "M" * 52), measures=None)

    def sum_over_women():
        norms = Consortium(cohorts).study(analysis="norms", covariates="sex", trust="all").norms
        return 8 * count * norms.fits["edges"].expected(np.zeros((1, 1)), 0)[0, 0]

    assert sum_over_women() == 0
    monkeypatch.setattr(SiteRun, "exceptions_by_level", lambda *_: np.zeros((2, 1, 1)))
    assert sum_over_women() == pytest.approx(cohorts["A"].networks[0, 0, 1, 0])


def with_one_patient_at_d():
    cohorts = hospitals([60, 44, 36, 6])
    return cohorts | {"D": recoded(cohorts["D"], group=["patient", *["control"] * 5])}


def everyone_who_offers(offers, *_):
    return [site for site, offer in offers.items() if offer == Offer.FULL]


def test_the_total_less_the_sites_that_gave_effects_gives_a_small_sites_patient(monkeypatch):
    cohorts = with_one_patient_at_d()
    patient = (cohorts["D"].measures[0] - cohorts["D"].measures.mean(axis=0)).T

    def error():
        contrast = Consortium(cohorts).study(**MODEL | {"covariates": ""}).contrast
        total = contrast.first.blocks["measures"].effect[0] * (140 / 4 + 5 / 6)
        given = contrast.site_estimates.items()
        rest = total - sum(len(cohorts[site]) / 4 * own["measures"][0, 0] for site, own in given)
        return list(contrast.site_estimates), np.abs(rest - patient).max()

    sites, protected = error()
    assert sites == ["A", "B"] and protected > 0.3
    monkeypatch.setattr(own_effects, "givers", everyone_who_offers)
    assert error() == (["A", "B", "C"], pytest.approx(0, abs=1e-5))


def test_and_the_same_subtraction_in_table_one_gives_that_patients_age(monkeypatch):
    cohorts = with_one_patient_at_d()

    def patients_left():
        tables = Consortium(cohorts).study(**MODEL).tables()
        total, sites = (
            tables[f"participants/{n}"].query("group == 'patient'") for n in ("groups", "sites")
        )
        count = total["people"].sum() - sites["people"].sum()
        years = (total["people"] * total["age mean"]).sum() - (
            sites["people"] * sites["age mean"]
        ).sum()
        return count, years / count

    assert patients_left()[0] == 19
    monkeypatch.setattr(table_one, "givers", everyone_who_offers)
    assert patients_left() == (1, pytest.approx(float(cohorts["D"].covariates["age"][0])))


def test_no_site_gives_its_effect_on_an_edge_that_another_site_must_withhold(monkeypatch):
    monkeypatch.setattr(rules, "MOST_OF_ONE_PERSON", 1)
    cohorts = {
        n: replace(c, measures=None, networks=c.networks**0.5) for n, c in hospitals().items()
    }
    lone = cohorts["A"].networks[..., 0]
    lone[:, 0, 1] = lone[:, 1, 0] = lone[7, 0, 1] * (np.arange(60) == 7)
    result = Consortium(cohorts).study(**MODEL, trust="all")
    errors = np.array([site["edges"][1, 0, 0] for site in result.contrast.site_estimates.values()])
    assert not errors[:, 0].any() and errors[:, 2:].all()
    assert result.tables()["contrast/edges"]["se"].notna().all()


@pytest.mark.parametrize("secure", [False, "auto", True])
def test_a_withheld_cell_is_in_no_table_and_no_total_for_it(overhear, secure):
    cohorts = hospitals([60, 60, 60])
    for name, women in zip("ABC", (2, 0, 0), strict=True):
        hand = np.where((np.arange(60) % 2 == 0) & (np.arange(60) < 30), "left", "right")
        hand[1 : 2 * women : 2] = "left"
        cohorts[name] = recoded(cohorts[name], hand=hand)
    models = {"all": {}, "right": {"where": "hand=right"}} if secure else {}
    result, opened = overhear(cohorts, **MODEL, columns={"hand": {}}, models=models, secure=secure)
    groups = result.tables()["participants/groups"]
    assert set(groups[["hand: left", "hand: right"]].to_numpy().ravel()) == {"withheld"}
    assert groups["sex: F"].sum() == 90
    assert "hand" not in opened["table_sums"][0].sums
    if secure:
        assert opened["table_bounds"][0].at_least["hand"][1, 0] == pytest.approx(1)
        # The patients of the model on right-handers would give the cell too.
        assert [model.group_sizes for model in result.contrast.models.values()] == [[90, 90], []]


def test_a_published_harmonisation_does_not_keep_the_counts_of_pairs_of_levels():
    result = Consortium(hospitals()).study(**MODEL, harmonize=True)
    assert [fit.inverse for fit in result.harmonization.fits.values()] == [None]
