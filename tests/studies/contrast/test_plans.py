"""Several models in one job, subsets, scan quality, and what a referee asks for."""

from pathlib import Path

import builders
import numpy as np
import pandas as pd
import pytest
from builders import recoded, with_measures
from command import augfedcbt as command
from consortium import Consortium, policy
from pooled import assert_robust, everyone, fitted, region_row, robust
from statsmodels.stats.meta_analysis import combine_effects
from statsmodels.stats.multitest import multipletests

import augfedcbt
from augfedcbt import InputError
from augfedcbt.settings.files import read_yaml
from augfedcbt.studies.catalog import plan_study
from augfedcbt.studies.common.turnover import TURNOVER

TOP = {"analysis": "contrast", "term": "group", "covariates": "age,sex", "features": "measures"}
PATIENT = "group[T.patient]"
# For each model: its settings, and its people, formula and column in statsmodels.
MODELS = {
    "main": ({}, "age > 0", "age + sex + group", PATIENT),
    "head": ({"covariates": "age,sex,icv"}, "age > 0", "age + sex + icv + group", PATIENT),
    "by_age": ({"term": "group:age"}, "age > 0", "sex + group * age", f"{PATIENT}:age"),
    "by_sex": ({"term": "group:sex"}, "age > 0", "age + group * sex", f"{PATIENT}:sex[T.M]"),
    "boys": ({"where": ["sex=M", "age<22"]}, "sex == 'M' and age < 22", "age + group", PATIENT),
    "severity": (
        {"term": "score", "where": "group!=control"},
        "age > 0",
        "age + sex + score",
        "score",
    ),
}
PLAN = TOP | {"models": {name: {"views": "view_1"} | model[0] for name, model in MODELS.items()}}
PLAN["models"]["sizes"] = {"outcomes": "icv,Left-Thalamus"}


def hospitals(sizes=(60, 44, 36, 50)):
    cohorts, random = builders.hospitals(sizes, apart=300), np.random.default_rng(7)
    for name, cohort in cohorts.items():
        patient, count = np.equal(cohort.covariates["group"], "patient"), len(cohort)
        score = np.where(patient, random.uniform(4, 20, count).round(1).astype(str), "")
        sizes = {
            "icv": random.normal(1.5e6, 1e5, count),
            "Left-Thalamus": random.normal(8e3, 500, count),
        }
        cohorts[name] = recoded(cohort, score=score, **sizes)
    return cohorts


def study(cohorts, **settings):
    return Consortium(cohorts).study(**TOP | settings)


@pytest.fixture(scope="module")
def planned():
    return study(hospitals(), **PLAN)


@pytest.mark.parametrize("name", MODELS)
def test_each_model_equals_its_pooled_fit(planned, name):
    _, people, formula, column = MODELS[name]
    fit = fitted(everyone(hospitals()).query(people), formula)
    assert_robust(region_row(planned, f"contrast/{name}/regions"), fit, column)
    assert set(planned.tables()[f"contrast/{name}/regions"]["view"]) == {"view_1"}


def test_so_do_columns_as_outcomes(planned):
    row = planned.tables()["contrast/sizes/columns"].set_index("column").loc["icv"]
    assert_robust(row, fitted(everyone(hospitals()), outcome="icv"))
    assert list(planned.tables()["contrast/sizes/enigma"]["Structure"]) == ["icv", "Lthal"]


def test_the_tests_are_also_corrected_across_the_models(planned):
    tests, summary = planned.tables()["contrast/all_tests"], planned.tables()["contrast/summary"]
    assert len(tests) == summary["tests"].sum() == 6 * 5 + 2
    np.testing.assert_allclose(tests["p_holm_plan"], multipletests(tests["p"], method="holm")[1])
    np.testing.assert_allclose(tests["q_plan"], multipletests(tests["p"], method="fdr_bh")[1])


def test_who_was_left_out_adds_up_for_each_model(planned):
    flows = dict(list(planned.tables()["participants/flow"].groupby("model")))
    for name, model in planned.contrast.models.items():
        assert flows[name]["remaining"].iloc[[0, -1]].tolist() == [190, model.people]
        assert flows[name]["left_out"].sum() == 190 - model.people
    assert planned.contrast.models["severity"].people == 95


def test_a_plan_is_saved_with_a_folder_for_each_model_and_opens_again(planned, tmp_path):
    planned.save(tmp_path)
    written = pd.read_csv(tmp_path / "contrast" / "boys" / "regions.csv")
    again = augfedcbt.load_result(tmp_path).tables()["contrast/boys/regions"]
    np.testing.assert_allclose(written["p"], again["p"])


def test_seven_models_take_as_many_exchanges_as_two():
    def exchanges(models):
        sites = Consortium(hospitals())
        sites.study(**TOP, models={name: PLAN["models"][name] for name in models})
        return len(sites.heard)

    assert exchanges(PLAN["models"]) == exchanges(["main", "boys"])


def test_a_study_says_what_each_model_reads():
    readings = {reading.name: reading for reading in plan_study(PLAN).reads}
    assert list(readings) == list(PLAN["models"])
    boys = readings["boys"]
    assert (boys.columns, boys.where) == (("age", "sex", "group"), ("sex=M", "age<22"))
    assert boys.views == ("view_1",) and "SurfaceHoles" in boys.optional


def test_a_plan_can_be_harmonised_and_resumed(tmp_path):
    settings = TOP | {"harmonize": True, "models": {n: PLAN["models"][n] for n in ("main", "boys")}}

    def between(request, replies):
        if request["step"] == "contrast_residuals":
            del replies["A"]

    with pytest.raises(augfedcbt.RunError):
        Consortium(hospitals(), tmp_path, between=between).study(**settings)
    resumed = Consortium(hospitals(), tmp_path).study()
    alone = study(hospitals(), harmonize=True)
    assert region_row(resumed, "contrast/main/regions")["t"] == pytest.approx(
        region_row(alone)["t"]
    )


@pytest.mark.parametrize(
    "settings",
    [
        {"analysis": "norms", "covariates": "age"},
        {"method": "fedmedian"},
        {"method": "fedmedian", "epsilon": 8, "view_scale": {"view_2": 300}},
    ],
    ids=["norms", "template", "private"],
)
def test_where_and_views_equal_a_narrower_import(settings):
    cohorts = hospitals()
    narrow = {
        name: cohort.select(range(0, len(cohort), 2)).aligned(cohort.regions, ["view_2"])
        for name, cohort in cohorts.items()
    }
    if "epsilon" in settings:
        # Its noise hides any equality, so the people who must not count are made to stand out.
        for cohort in cohorts.values():
            cohort.networks[1::2] *= 3
    chosen = Consortium(cohorts).study(**settings, where="group=control", views="view_2")
    expected = Consortium(narrow).study(**settings)
    assert chosen.views == ("view_2",)
    assert [s.subjects for s in chosen.sites.values()] == [
        s.subjects for s in expected.sites.values()
    ]
    if chosen.norms:
        np.testing.assert_allclose(*(r.norms.fits["measures"].mean for r in (chosen, expected)))
    elif "epsilon" in settings:
        assert chosen.template.mean() == pytest.approx(expected.template.mean(), rel=0.25)
    else:
        np.testing.assert_allclose(chosen.template, expected.template, rtol=1e-6)


def test_a_site_with_nobody_who_meets_the_conditions_sits_out():
    cohorts = hospitals()
    cohorts["D"] = recoded(cohorts["D"], group=["patient"] * 50)
    result = Consortium(cohorts).study(method="fedmedian", where="group=control")
    assert list(result.sites) == ["A", "B", "C"]
    assert any(warning.startswith("D took no part") for warning in result.warnings)


@pytest.mark.parametrize(
    ("model", "message"),
    [
        ({"where": "sex=Mal"}, "Model x: .*sex=Mal.*spell"),
        ({"where": "group!=contrl"}, "Model x: where group!=contrl leaves out nobody"),
        ({"where": "sex>1"}, "compares sex with a number"),
        ({"where": "__import__('os')"}, "expected COLUMN=VALUE"),
        ({"views": "thickness"}, "no view named thickness. Choose from view_1, view_2"),
        ({"term": "a:b:c"}, "Model x: term=a:b:c: expected one column, or two"),
        ({"covariate": "age"}, "Did you mean 'covariates'"),
        ({"features": "columns"}, "needs the columns to test"),
        ({"outcomes": "age"}, "both an outcome and a covariate"),
        ({"outcomes": "sex", "covariates": "age"}, "outcome sex is not a number"),
    ],
)
def test_a_mistake_in_a_model_is_named(model, message):
    with pytest.raises(InputError, match=message):
        study(hospitals([20] * 3), models={"x": model})


def test_a_models_name_is_never_a_path():
    with pytest.raises(InputError, match="never a path"):
        plan_study(TOP | {"models": {"../x": {}}})


def with_an_artefact():
    """Patients have worse scans, which thin every region. One region is truly thinner too."""
    cohorts, random = {}, np.random.default_rng(3)
    for name, cohort in hospitals().items():
        patient = np.equal(cohort.covariates["group"], "patient")
        holes = np.exp(random.normal(3.5 + 0.8 * patient, 0.4)).round()
        measures = cohort.measures - 0.2 * np.log1p(holes)[:, None, None]
        measures[patient, 2, 0] -= 0.25
        cohorts[name] = with_measures(measures, {**cohort.covariates, "SurfaceHoles": holes})
    return cohorts


def test_scan_quality_is_adjusted_for_without_being_asked():
    cohorts = with_an_artefact()
    result, table = study(cohorts), everyone(cohorts)
    regions = result.tables()["contrast/regions"]
    assert (regions["q"] < 0.05).all()
    assert list(regions.index[regions["p_holm_adjusted"] < 0.05]) == [2]
    assert_robust(region_row(result), fitted(table))
    adjusted = fitted(table, "age + sex + group + np.log1p(SurfaceHoles)")
    assert_robust(region_row(result), adjusted, suffix="_adjusted")
    balance = fitted(table, outcome="np.log1p(SurfaceHoles)")
    (row,) = result.tables()["contrast/quality"].to_dict("records")
    assert (row["t"], row["p"]) == pytest.approx(
        (balance.tvalues[PATIENT], balance.pvalues[PATIENT])
    )
    assert any("of the 10 findings" in warning for warning in result.warnings)


@pytest.mark.parametrize("settings", [{}, {"quality": "none"}])
def test_without_a_shared_measure_the_question_is_open(settings):
    cohorts = with_an_artefact()
    if not settings:
        cohorts["A"] = recoded(cohorts["A"], SurfaceHoles=[""] * 60)
    result = study(cohorts, **settings)
    assert "q_adjusted" not in result.tables()["contrast/regions"]
    assert any("open question" in note for note in result.notes)


def test_table_one_describes_any_column_by_group_and_by_site():
    cohorts = hospitals([80, 72, 64])
    tables, table = study(cohorts, columns={"score": {}}).tables(), everyone(cohorts)
    for place, keys in ("groups", ["group"]), ("sites", ["site", "group"]):
        found, groups = tables[f"participants/{place}"], table.groupby(keys)
        expected = groups["age"].agg(["size", "mean", "std"])
        np.testing.assert_allclose(found[["people", "age mean", "age SD"]], expected)
        expected = groups["score"].agg(["count", "mean"])
        np.testing.assert_allclose(found[["score n", "score mean"]], expected)
        assert list(found["sex: F"]) == list(groups["sex"].agg(lambda sex: (sex == "F").sum()))


def with_unlike_sites():
    cohorts = hospitals()
    for size, (name, cohort) in zip([0.3, 0.05, 0, -0.02], cohorts.items(), strict=True):
        cohort.measures[1::2, 4, 0] += size
        cohorts[name] = with_measures(cohort.measures, cohort.covariates)
    return cohorts


@pytest.mark.parametrize("secure", [False, "auto", True])
def test_the_sites_effects_are_pooled_as_statsmodels_does(secure):
    cohorts = with_unlike_sites() | {"E": builders.people(40, 4, apart=300)}
    sites = pd.DataFrame(robust(fitted(everyone({n: c})), PATIENT) for n, c in cohorts.items())
    expected = combine_effects(
        sites["effect"].to_numpy(), sites["se"].to_numpy() ** 2, method_re="dl", use_t=True
    )
    result = study(cohorts, secure=secure)
    row = region_row(result)
    np.testing.assert_allclose(
        list(row[["random_effect", "random_se", "i_squared", "random_ci_low", "random_ci_high"]]),
        [expected.mean_effect_re, expected.sd_eff_w_re, expected.i2, *expected.conf_int()[3]],
        rtol=1e-5,
    )
    assert ("contrast/site_effects" in result.tables()) == (secure is not True)
    if secure is not True:
        table = result.tables()["contrast/site_effects"].query("view == 'view_1'")
        found = table[table["region"] == "region_5"][["effect", "se"]]
        np.testing.assert_allclose(found, sites[["effect", "se"]], rtol=1e-5)


def test_a_finding_that_rests_on_one_site_says_so():
    result = study(with_unlike_sites())
    row, table = region_row(result), result.tables()["contrast/leave_one_out"]
    assert row["q"] < 0.05 < row["p_without_a_site"] and row["weakest_without"] == "A"
    holds = table.query("view == 'view_1' and region == 'region_5'").set_index("without")["holds"]
    assert holds.to_dict() == {"A": False, "B": True, "C": True, "D": True}


def test_a_site_may_keep_its_own_effects_and_no_site_gets_anothers(tmp_path):
    kinds = "statistics,covariate_sums,regression_sums"
    result = Consortium(hospitals(), tmp_path, {"A": policy(allow=kinds)}).study(**TOP)
    assert list(result.contrast.site_estimates) == ["B", "C", "D"]
    copy = augfedcbt.load_result(tmp_path / "A").tables()
    assert not {"contrast/site_effects", "participants/sites"} & set(copy)


def test_enigmas_columns_are_exported():
    result = augfedcbt.run(augfedcbt.synthetic_cohorts(), **TOP, views="thickness")
    table, regions = (result.tables()[f"contrast/{name}"] for name in ("enigma", "regions"))
    assert table["Structure"][0] == "R_bankssts"
    np.testing.assert_array_equal(
        table[["d_icv", "se_icv", "pobs", "fdr_p"]], regions[["cohens_d", "d_se", "p", "q"]]
    )
    assert (table["n_controls"] + table["n_patients"] == 160).all()


def test_the_final_round_says_which_site_changed_and_which_finding_moved(tmp_path):
    cohorts = with_unlike_sites()
    first = Consortium(cohorts, tmp_path / "sites").study("first", **PLAN)
    mended = cohorts | {"A": hospitals()["A"], "B": cohorts["B"].select(range(43, -1, -1))}
    final = Consortium(mended, tmp_path / "sites").study("final", **PLAN)
    comparison = augfedcbt.compare(first, final)
    assert list(comparison.sites["change"]) == ["new export", *["same export"] * 3]
    moved = comparison.moved.query("model == 'main'")
    assert moved[["region", "change"]].to_numpy().tolist() == [["region_5", "lost"]]
    for name, result in {"first": first, "final": final}.items():
        result.save(tmp_path / name)
    printed = command(
        "compare", tmp_path / "first", tmp_path / "final", "--out", tmp_path / "out"
    ).stdout
    assert "These sites changed: A (new export)." in printed
    assert "region_5" in (tmp_path / "out" / "report" / "findings.csv").read_text()
    assert augfedcbt.compare(first, first).moved.empty


def test_after_two_people_withdraw_the_same_plan_runs_again(tmp_path):
    cohorts, plan = hospitals(), TOP | {"models": {n: PLAN["models"][n] for n in ("main", "boys")}}
    Consortium(cohorts, tmp_path).study("first", **plan)
    cohorts["A"] = cohorts["A"].select(range(2, 60))
    second = Consortium(cohorts, tmp_path).study("second", **plan)
    more = 188 - second.contrast.first.people
    assert 3 <= more <= 13
    assert second.exclusions[TURNOVER] == 3
    assert any(text.startswith(f"Model main: {more - 3} more people") for text in second.warnings)


def test_the_ready_plan_finds_the_synthetic_patients():
    plan = read_yaml(Path(__file__).parents[3] / "app_configs" / "plan.yaml")
    result = augfedcbt.run(augfedcbt.synthetic_cohorts(), **plan)
    thickness = result.tables()["contrast/thickness/regions"]
    found = set(thickness["region"][thickness["p_holm_plan"] < 0.05])
    assert found == {"rh_entorhinal", "rh_parahippocampal", "rh_middletemporal"}
    assert [model.people for model in result.contrast.models.values()] == [
        160,
        160,
        160,
        80,
        78,
        160,
    ]
