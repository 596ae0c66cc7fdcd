"""Sums that are safe one by one, and that together would show a person."""

from dataclasses import replace

import numpy as np
import pytest
from builders import hospitals, recoded
from consortium import Consortium, policy

import augfedcbt
from augfedcbt.disclosure import differencing, rules

CONTRAST = {"analysis": "contrast", "term": "group", "features": "measures", "errors": "classical"}


def never(values, *_):
    return np.zeros(np.shape(values), bool)


def sums(cohorts, table, column, level):
    """X'Y of a model with one column, from its published effects and the counts of its levels."""
    members = [np.equal(cohort.covariates[column], level) for cohort in cohorts.values()]
    effects = table.sort_values(["view", "region"])["effect"].to_numpy()
    return effects * sum(len(site) * site.var() for site in members)


@pytest.mark.parametrize("how", ["one plan", "two runs"])
def test_two_terms_that_differ_in_one_person_give_that_persons_measures(monkeypatch, tmp_path, how):
    cohorts = hospitals()
    for name, cohort in cohorts.items():
        treated = np.equal(cohort.covariates["group"], "patient")
        treated[1] &= name != "A"
        cohorts[name] = recoded(cohort, treated=np.where(treated, "yes", "no"))
    measures = cohorts["A"].measures

    def error(folder):
        if how == "one plan":
            models = {term: {"term": term} for term in ("group", "treated")}
            tables = Consortium(cohorts).study(**CONTRAST, models=models).tables()
            first, second = (tables[f"contrast/{term}/regions"] for term in models)
        else:
            runs = (
                Consortium(cohorts, folder).study(t, **CONTRAST | {"term": t})
                for t in ("group", "treated")
            )
            first, second = (run.tables()["contrast/regions"] for run in runs)
        found = sums(cohorts, first, "group", "patient") - sums(cohorts, second, "treated", "yes")
        return np.abs(found - (measures[1] - measures.mean(axis=0)).T.ravel()).max()

    assert error(tmp_path / "default") > 0.1
    monkeypatch.setattr(rules, "in_a_pair", never)
    assert error(tmp_path / "without") < 1e-6


def test_a_model_of_men_beside_one_of_everyone_does_not_set_the_only_female_patient_apart():
    cohorts = hospitals()
    for name, cohort in cohorts.items():
        women, group = np.equal(cohort.covariates["sex"], "F"), np.array(cohort.covariates["group"])
        group[np.flatnonzero(women & (group == "patient"))[name == "A" :]] = "control"
        cohorts[name] = recoded(cohort, group=group)
    models = {"all": {"covariates": "sex"}, "men": {"where": ["sex=M"]}}
    tables = Consortium(cohorts).study(**CONTRAST, models=models).tables()
    men = sum(cohort.covariates["sex"].count("M") for cohort in cohorts.values())
    everyone, kept = (tables[f"contrast/{name}/regions"]["n"].max() for name in models)
    assert everyone == 140
    assert 5 <= men - kept <= 10


def test_a_site_of_one_control_cannot_be_had_by_staying_away(monkeypatch, tmp_path):
    cohorts = hospitals((60, 44, 36, 12))
    cohorts["D"] = recoded(cohorts["D"], group=["control"] + ["patient"] * 11)
    settings = CONTRAST | {"term": "sex", "covariates": "age", "where": ["group=control"]}

    def difference(folder):
        """The count and the sum of ages of the people by whom the two runs' Table 1 differs."""
        first, second = (
            Consortium({name: cohorts[name] for name in sites}, folder).study(sites, **settings)
            for sites in ("ABCD", "ABC")
        )
        tables = [run.parts["participants"].by_group["age"] for run in (first, second)]
        return (tables[0] - tables[1]).sum(axis=0)[:2]

    assert difference(tmp_path / "default")[0] >= 5
    monkeypatch.setattr(differencing, "cover_needed", lambda *_: {})
    age = float(cohorts["D"].covariates["age"][0])
    assert difference(tmp_path / "without") == pytest.approx([1, age])


@pytest.mark.parametrize("count", [2, 3], ids=["alone", "masked"])
def test_table_one_gives_the_dose_of_the_only_control_who_has_one(count):
    cohorts = hospitals((60, 44, 36)[:count])
    for name, cohort in cohorts.items():
        dose = np.equal(cohort.covariates["group"], "patient") * np.linspace(50, 400, len(cohort))
        dose[0] = 137.5 * (name == "A")
        cohorts[name] = recoded(cohort, dose=dose)

    def doses(**rules):
        sites = Consortium(cohorts, None, dict.fromkeys(cohorts, policy(**rules)))
        result = sites.study(**CONTRAST, columns={"dose": {"range": [0, 1000]}})
        return result.parts["participants"].by_group.get("dose")

    assert doses() is None
    assert doses(min_subjects=1)[0, 1] == pytest.approx(137.5)


def test_two_plain_averages_of_sparse_networks_give_single_peoples_edges(tmp_path):
    random = np.random.default_rng(0)
    edges = np.triu((random.random((30, 12, 12)) < 0.4) * random.uniform(20, 500, (30, 12, 12)), 1)
    cohort = augfedcbt.Cohort.from_array((edges + edges.swapaxes(1, 2))[..., None])
    settings = {"method": "fedmedian", "rounds": 1, "final_fit": True, "view_scale": {"view_1": 1}}

    def averages(folder, **rules):
        return [
            Consortium({"A": cohort.select(range(count))}, folder, {"A": policy(**rules)})
            .study(f"of{count}", **settings)
            .baseline
            for count in (30, 25)
        ]

    assert averages(tmp_path / "default")[1] is None
    first, second = averages(tmp_path / "without", refuse_differencing=False)
    exact = np.isclose(30 * first - 25 * second, edges[25:], rtol=1e-4) & (edges[25:] > 0)
    assert exact.sum() >= 10


def test_harmonising_a_median_keeps_the_rule_for_folded_edges():
    cohorts = {name: replace(c, measures=None) for name, c in hospitals((60, 44)).items()}
    sites = Consortium(cohorts)
    sites.study(method="fedmedian", rounds=1, harmonize=True, covariates="age")
    assert sites.replies("combat_sums")[0]["A"]["withheld"]["edges"].sum() == 2


def test_a_repeated_plan_withholds_the_same_edges_and_so_does_one_model_of_it(tmp_path):
    men = {"men": {"where": ["sex=M"]}}
    settings = CONTRAST | {"features": "edges"}
    first, second, third = (
        Consortium(hospitals(n_regions=12), tmp_path).study(run, **settings, models=models).tables()
        for run, models in {"a": {"all": {}} | men, "b": {"all": {}} | men, "c": men}.items()
    )
    everyone, of_men = (first[f"contrast/{m}/edges"]["effect"].isna() for m in ("all", "men"))
    assert (of_men & ~everyone).any()
    assert second["contrast/all/edges"]["effect"].isna().equals(everyone)
    for later in (second, third):
        assert later["contrast/men/edges"]["effect"].isna().equals(of_men)
