"""`by`: each level's template and the regions that differ."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import statsmodels.formula.api as smf
from builders import assert_same_templates, people, quick
from consortium import Consortium, Killed, policy

import augfedcbt
from augfedcbt import Cohort, InputError
from augfedcbt.studies.template.result import file_names

BY = quick(method="fedcbt", by="group", covariates="age,sex")
# With one view, this method's CBT of a subject is that subject's network.
PLAIN = {"method": "fedmedian", "rounds": 2}


def sites(sizes=(40, 30, 30), patients=None, **options):
    """`patients` is how many each site has; by default, half."""
    cohorts = {}
    for seed, (name, size) in enumerate(zip("ABC", sizes, strict=False)):
        count = patients[seed] if patients else size // 2
        group = np.where(np.arange(size) < count, "patient", "control")
        cohorts[name] = people(size, seed, shift=0.2 * seed, **{"group": group} | options)
    return cohorts


def planted(cohorts, region, factor=1.3):
    changed = {}
    for name, cohort in cohorts.items():
        networks, patients = cohort.networks.copy(), np.equal(cohort.covariates["group"], "patient")
        networks[patients, region] *= factor
        networks[patients, :, region] *= factor
        changed[name] = replace(cohort, networks=networks, measures=None)
    return changed


@pytest.mark.parametrize("secure", [False, "auto", True])
def test_the_tests_and_templates_are_those_of_a_pooled_regression_of_the_cbts(
    exact_networks, secure
):
    cohorts = sites(group=np.resize(["control", "mild", "severe"], 36), sizes=(36, 36, 36))
    result = augfedcbt.run(cohorts, secure=secure, **BY)
    cbts = np.concatenate([augfedcbt.score(result, c).cbts for c in cohorts.values()]).astype(float)
    frame = pd.concat(pd.DataFrame(c.covariates).assign(site=n) for n, c in cohorts.items())
    frame = frame.astype({"age": float}).reset_index()

    def fit(values):
        model = smf.ols("y ~ group + age + sex + site", frame.assign(y=values))
        return model.fit(cov_type="HC2")

    table = result.tables()["template/differences"]
    assert (len(table), set(table["n"])) == (10, {108})
    for row in table.itertuples():
        pooled, name = (
            fit(cbts[:, result.regions.index(row.region)].sum(1) / 4),
            f"group[T.{row.level}]",
        )
        assert (row.effect, row.se) == pytest.approx(
            (pooled.params[name], pooled.bse[name]), abs=1e-6
        )
    by_level = result.templates_by
    difference = by_level["severe"][1, 3] - by_level["control"][1, 3]
    assert difference == pytest.approx(fit(cbts[:, 1, 3]).params["group[T.severe]"], abs=1e-5)
    np.testing.assert_allclose(np.mean(list(by_level.values()), axis=0), result.template, atol=1e-5)


def test_the_model_is_blind_to_the_labels():
    settings = quick(test_fraction=0, validation_fraction=0)
    blind = augfedcbt.run(sites(), **settings)
    assert_same_templates(augfedcbt.run(sites(), by="group", **settings), blind)


def test_a_planted_region_comes_first_and_the_folder_opens_again(tmp_path):
    made = augfedcbt.run(planted(sites(n_regions=12), 7), tmp_path, **BY)
    table = pd.read_csv(tmp_path / "template" / "differences.csv")
    assert {"effect", "ci_low", "ci_high", "p", "p_holm", "q"} < set(table)
    assert table.loc[0, ["region", "level"]].tolist() == [made.regions[7], "patient"]
    assert table["p_holm"][0] < 1e-4 < table["effect"][0]
    patients = np.load(tmp_path / "templates" / "by" / "patient.npy")
    assert (patients - made.templates_by["control"]).sum(axis=0).argmax() == 7
    for folder in (tmp_path, tmp_path / "site_files" / "A"):
        opened = augfedcbt.load_result(folder)
        np.testing.assert_array_equal(opened.templates_by["patient"], patients)
        assert opened.tables()["template/differences"].equals(made.tables()["template/differences"])
    assert "The model never saw group" in (tmp_path / "report.html").read_text()


def test_a_site_with_more_patients_and_another_scanner_is_no_finding():
    cohorts = sites((60, 60, 60), patients=(6, 30, 54), n_views=1)
    result = augfedcbt.run(cohorts, by="group", trust="all", **PLAIN)
    assert result.tables()["template/differences"]["p_holm"].min() > 0.05
    scaled = np.concatenate([result.scaled(cohort)[..., 0] for cohort in cohorts.values()])
    patient = np.concatenate([c.covariates["group"] for c in cohorts.values()]) == "patient"
    unadjusted = scaled[patient].mean(axis=0) - scaled[~patient].mean(axis=0)
    adjusted = result.templates_by["patient"] - result.templates_by["control"]
    assert np.abs(adjusted).max() < np.abs(unadjusted).max() / 2


def test_under_masks_a_level_need_be_common_only_in_the_total():
    cohorts = sites(patients=(12, 2, 1))
    sizes = {
        secure: augfedcbt.run(cohorts, by="group", secure=secure, **PLAIN)
        .parts["template"]
        .groups.fit.group_sizes
        for secure in ("auto", False)
    }
    assert sizes == {"auto": [85, 15], False: [85, 12]}


def test_a_level_of_a_few_people_gets_no_template():
    cohorts = sites()
    labels = ("rare", "rare", *cohorts["A"].covariates["group"][2:])
    cohorts["A"] = replace(cohorts["A"], covariates=cohorts["A"].covariates | {"group": labels})
    result = augfedcbt.run(cohorts, by="group", **PLAIN)
    assert list(result.templates_by) == ["control", "patient"]
    assert result.sites["A"].count("train") == 38


@pytest.mark.parametrize("secure", [False, "auto"])
@pytest.mark.parametrize("protected", [False, True])
def test_a_level_and_an_earlier_study_do_not_give_a_person_back(
    exact_networks, tmp_path, secure, protected
):
    """The earlier study had all patients but one, whose network the two would then show."""
    cohorts = sites((60,) * 3, n_views=1, n_regions=8)
    cohorts = {name: replace(cohort, measures=None) for name, cohort in cohorts.items()}
    for name, cohort in cohorts.items():
        new = ["yes" if name == "A" and not row else "no" for row in range(60)]
        cohorts[name] = replace(cohort, covariates=cohort.covariates | {"new": new})
    policies = dict.fromkeys(cohorts, policy(refuse_differencing=protected))
    settings = PLAIN | {"secure": secure, "view_scale": {"view_1": 1}}
    settings |= {"test_fraction": 0, "validation_fraction": 0, "trust": "all"}
    first = Consortium(cohorts, tmp_path, policies).study(
        "first", where="group=patient,new=no", **settings
    )
    second = Consortium(cohorts, tmp_path, policies).study("second", by="group", **settings)

    sizes, by_level = second.parts["template"].groups.fit.group_sizes, second.templates_by
    assert sum(sizes) == sum(site.count("train") for site in second.sites.values()) >= 170
    # Where the levels are balanced at each site, the adjusted template follows the level's mean.
    patients = second.baseline + by_level["patient"] - second.template
    guess = sizes[1] * patients - 89 * first.baseline
    recovered = np.abs(guess - cohorts["A"].networks[0, ..., 0]).max() < 1e-3
    assert (recovered, sizes) == ((False, [90, 89]) if protected else (True, [90, 90]))


@pytest.mark.parametrize("step", ["level_effects", "contrast_residuals"])
def test_it_resumes_after_the_training(tmp_path, step):
    def kill(request, replies):
        if request["step"] == step:
            raise Killed

    with pytest.raises(Killed):
        Consortium(sites(), tmp_path, between=kill).study(**BY)
    resumed, whole = Consortium(sites(), tmp_path).study(), Consortium(sites()).study(**BY)
    pd.testing.assert_frame_equal(*(r.tables()["template/differences"] for r in (resumed, whole)))


def test_codes_are_levels_and_a_scan_with_a_gap_or_no_level_is_left_out():
    cohorts = sites((30, 30, 30), group=[""] + [1, 2] * 14 + [1])
    networks = cohorts["B"].networks.copy()
    networks[5, 0, 1] = networks[5, 1, 0] = np.nan
    cohorts["B"] = Cohort.from_array(networks, covariates=cohorts["B"].covariates)
    result = augfedcbt.run(cohorts, by="group", reference=2, **PLAIN)
    assert list(result.templates_by) == ["2", "1"]
    assert set(result.tables()["template/differences"]["n"]) == {86}


def test_a_levels_text_is_never_a_path():
    levels = ["ASD", "asd", "../up", "a/b", "a:b", "NUL", "mild form", "é", "1.5"]
    expected = ["ASD", "asd_", "_._up", "a_b", "a_b_", "_NUL", "mild form", "é", "1.5"]
    assert file_names(levels) == expected


@pytest.mark.parametrize(
    ("settings", "said"),
    [
        ({"method": "dgn"}, "needs one model for all sites"),
        ({"harmonize": True}, "already adjusts for site"),
        ({"by": "group,sex"}, "expected one column"),
        ({"by": "diagnosis"}, "diagnosis"),
        ({"method": "fedmedian", "secure": True, "epsilon": 1}, "unknown key 'by'"),
    ],
)
def test_what_cannot_be_done_is_refused(settings, said):
    with pytest.raises(augfedcbt.AugFedCBTError, match=said):
        augfedcbt.run(sites(), **{"by": "group"} | settings)


def test_levels_that_never_share_a_site_stop_the_study_before_it_trains(tmp_path):
    with pytest.raises(InputError, match="cannot be told from that of site"):
        augfedcbt.run(sites(patients=(40, 0, 0)), tmp_path, by="group")
