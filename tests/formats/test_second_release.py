"""What release 0.2 wrote, in the folder `2`. Never write those files again."""

import shutil
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import augfedcbt
from augfedcbt.disclosure.declarations import Kind
from augfedcbt.experiments.experiment import Experiment
from augfedcbt.federation.site.config import SiteConfig

SECOND = Path(__file__).with_name("2")


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(SECOND, tmp_path / "stored")


def test_a_cohort_opens_whole():
    cohort = augfedcbt.load_cohort(SECOND / "cohorts" / "A.npz")
    assert (cohort.networks.shape, cohort.measures.shape) == ((40, 7, 7, 2), (40, 7, 2))
    assert list(cohort.covariates) == ["age", "sex", "group"]
    assert cohort.covariates["group"][:2] == ("control", "patient")
    assert (cohort.subjects[-1], cohort.sites[-1]) == ("s0-39", "A")


@pytest.mark.parametrize("name", sorted(path.name for path in (SECOND / "results").iterdir()))
def test_a_result_opens_with_its_tables_and_reports(stored, name):
    folder = stored / "results" / name
    result = augfedcbt.load_result(folder)
    assert (list(result.sites), len(result.regions)) == (["A", "B", "C"], 7)
    for path in folder.glob("templates/*.npy"):
        np.testing.assert_array_equal(result.templates[path.stem], np.load(path))
    for path in folder.glob("*/*.csv"):
        written, table = pd.read_csv(path), result.tables()[f"{path.parent.name}/{path.stem}"]
        pd.testing.assert_frame_equal(table[written.columns], written, check_dtype=False, rtol=1e-5)
    assert "0.2.0" in augfedcbt.write_report(folder).read_text()


@pytest.mark.parametrize("method", ["augfedcbt", "augfedcbt-plus", "fedcbt"])
def test_a_learned_result_gives_the_same_cbts(method):
    scores = augfedcbt.score(SECOND / "results" / method, SECOND / "cohorts" / "A.npz")
    with np.load(SECOND / "expected.npz") as expected:
        np.testing.assert_allclose(scores.cbts, expected[f"cbts {method}"], atol=1e-4)


def test_norms_score_as_they_did():
    patients, controls = (SECOND / "cohorts" / f"{site}.npz" for site in "AB")
    scores = augfedcbt.score(SECOND / "results" / "norms", patients, calibrate=controls)
    with np.load(SECOND / "scores" / "z.npz") as expected:
        np.testing.assert_allclose(scores.z, expected["z"], atol=1e-6)


def test_combat_harmonises_as_it_did():
    cohort = SECOND / "cohorts" / "A.npz"
    (stored,) = SECOND.glob("interrupted/contrast/unfinished/site_files/A/*/harmonized.npz")
    harmonized = augfedcbt.harmonize(SECOND / "results" / "contrast", cohort, calibrate=cohort)
    np.testing.assert_allclose(harmonized.measures, augfedcbt.load_cohort(stored).measures, 1e-8)


@pytest.mark.parametrize("name", ["fedcbt", "contrast"])
def test_an_interrupted_run_resumes_to_the_stored_result(exact_networks, stored, name):
    resumed = augfedcbt.resume(stored / "interrupted" / name)
    expected = augfedcbt.load_result(stored / "results" / name)
    if name == "contrast":
        effects = (result.tables()["contrast/regions"]["effect"] for result in (resumed, expected))
        np.testing.assert_allclose(*effects, rtol=1e-8)
    else:
        np.testing.assert_allclose(resumed.template, expected.template, atol=2e-3)


@pytest.mark.parametrize("name", ["augfedcbt", "augfedcbt-plus"])
def test_an_interrupted_run_of_a_removed_method_says_that_it_must_start_again(stored, name):
    with pytest.raises(augfedcbt.InputError, match=r"was removed.*must start again"):
        augfedcbt.resume(stored / "interrupted" / name)


@pytest.mark.parametrize(
    ("name", "words"),
    [("augfedcbt", "linear in each edge"), ("augfedcbt-plus", "shifted by twice")],
)
def test_the_report_of_a_removed_method_describes_that_method(stored, name, words):
    assert words in augfedcbt.write_report(stored / "results" / name).read_text()


def test_an_experiment_opens_whole_and_reports(stored):
    scores = Experiment.load(stored / "experiment").scores
    written = pd.read_csv(stored / "experiment" / "scores.csv")
    np.testing.assert_allclose(scores["excess"], written["excess"], atol=1e-12)
    assert "augfedcbt-plus" in augfedcbt.write_report(stored / "experiment").read_text()


def test_a_site_keeps_its_policy_and_what_it_has_spent(stored):
    policy = SiteConfig.read(stored / "kit" / "local" / "augfedcbt.yaml").policy
    assert (policy.min_subjects, len(policy.allow)) == (5, 12)
    assert Kind.SITE_EFFECTS in policy.allow
    assert "spent epsilon 8 and delta 1e-05" in augfedcbt.site_ledger(stored / "kit")
