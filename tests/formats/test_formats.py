"""What each release wrote, and a program written against it. Add folders; change none."""

import shutil
import zipfile
from pathlib import Path

import numpy as np
import pytest
from builders import saved
from command import help_of
from consortium import Consortium

import augfedcbt
from augfedcbt import migrations
from augfedcbt.experiments.experiment import Experiment, Run
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.site.config import SiteConfig
from augfedcbt.studies.catalog import stored_study

FIRST = Path(__file__).with_name("1")
# Another processor, and any change to the order of a sum, rounds differently.
ROUNDING = {"atol": 1e-4}


@pytest.fixture
def stored(tmp_path):
    return shutil.copytree(FIRST, tmp_path / "stored")


@pytest.fixture
def sites():
    cohort = augfedcbt.load_cohort(FIRST / "cohort.npz")
    return {"A": cohort.select(range(14)), "B": cohort.select(range(14, 24))}


def assert_released_templates(result):
    with np.load(FIRST / "templates.npz") as released:
        for name in ("A", "B", "consortium"):
            expected = released[f"{result.method} {name}"]
            np.testing.assert_allclose(result.templates[name], expected, **ROUNDING)


def test_a_stored_cohort_opens_whole(stored):
    cohort = augfedcbt.load_cohort(stored / "cohort.npz")
    assert cohort.networks.shape == (24, 4, 4, 2)
    assert cohort.networks[3, 0, 1] == pytest.approx([0.52607006, 0.84592795])
    last = cohort.subjects[-1], cohort.regions[-1], cohort.views[-1], cohort.sites[-1]
    assert last == ("subject_24", "region_4", "view_2", "Y")
    assert (cohort.atlas, cohort.synthetic) == ("made-up", True)
    with pytest.raises(augfedcbt.InputError, match=r"no covariate named age.*import it again"):
        augfedcbt.run({"A": cohort}, analysis="norms", covariates="age")


def test_a_stored_result_opens_reports_and_scores_subjects(stored):
    result = augfedcbt.load_result(stored / "result")
    assert result.template[0] == pytest.approx([0, 0.39709088, 1.7020109, 0.20192492])
    assert result.pooled_scores()["plain average"] == pytest.approx(1.71815113)
    assert result.sites["A"].rounds == [1, 2, 3, 4]
    assert augfedcbt.score(result, stored / "cohort.npz", stored / "again").cbts.shape == (
        24,
        4,
        4,
    )
    assert "4 rounds" in augfedcbt.write_report(stored / "result").read_text()
    shutil.copy(stored / "simulation" / "model.npz", stored / "result")
    with pytest.raises(augfedcbt.InputError, match=r"model\.npz"):
        augfedcbt.score(stored / "result", stored / "cohort.npz")


def test_a_stored_checkpoint_resumes_to_the_stored_result(stored):
    state = Checkpoint.load(stored / "interrupted" / CHECKPOINT_FILE)
    assert state.rounds_done == 3
    site = Consortium({"A": augfedcbt.load_cohort(stored / "cohort.npz")}, stored / "interrupted")
    resumed = site.run(stored_study(state.settings), state)
    expected = augfedcbt.load_result(stored / "result")
    np.testing.assert_allclose(resumed.template, expected.template, atol=2e-3)


def test_a_stored_experiment_opens_whole(stored):
    experiment = Experiment.load(stored / "experiment")
    assert len(experiment.scores) == 24
    assert experiment.scores["excess"][0] == pytest.approx(0.059593, abs=1e-6)
    assert experiment.templates(Run(1, 0, "fedmedian"))["hospital_2"].shape == (4, 4)


def released_settings(method):
    """What templates.npz was made with."""
    settings = {"method": method, "rounds": 4, "noise": 0.2, "augment_at": 0.5}
    settings |= {"local_steps": 2, "batch_size": 8, "learning_rate": 0.002, "optimizer": "adam"}
    settings |= {"widths": [6, 4, 3], "region_embeddings": False, "individuality": 0.0}
    settings |= {"generator_width": 2, "generator_depth": 2}
    settings |= {"generator_steps": 3, "generator_batch_size": 8, "generator_learning_rate": 0.01}
    return migrations.settings(settings | {"site_fraction": 1 - 0.33 * (method == "fedcbt-tw")}, 1)


@pytest.mark.parametrize("method", ["augdgn", "augfedcbt", "dgn", "fedcbt", "fedcbt-tw"])
def test_stored_settings_give_the_released_templates(exact_networks, sites, method):
    assert_released_templates(Consortium(sites).run(stored_study(released_settings(method))))


def resumed_without_flare(folder):
    work = shutil.copytree(FIRST / "simulation" / "unfinished", folder)
    state = Checkpoint.load(next((work / "flare").rglob(CHECKPOINT_FILE)))
    cohorts = {name: augfedcbt.load_cohort(work / f"{name}.cohort.npz") for name in "AB"}
    return Consortium(cohorts, work / "site_files").run(stored_study(state.settings), state)


def test_a_stored_simulation_resumes_to_the_stored_template(exact_networks, tmp_path):
    resumed = resumed_without_flare(tmp_path / "work")
    np.testing.assert_allclose(resumed.template, np.load(FIRST / "resumed.npy"), **ROUNDING)


@pytest.mark.flare
def test_it_resumes_elsewhere_and_keeps_the_result_before_it(stored):
    (stored / "simulation" / "site_files" / "A" / "mine.txt").write_text("mine")
    result = augfedcbt.resume(stored / "simulation")
    expected = resumed_without_flare(stored / "work")
    np.testing.assert_allclose(result.template, expected.template, **ROUNDING)
    assert augfedcbt.load_result(stored / "simulation" / "site_files" / "A").method == "augfedcbt"
    assert (stored / "simulation" / "site_files" / "A" / "mine.txt").exists()
    assert not (stored / "simulation" / "unfinished").exists()
    earlier = (FIRST / "simulation" / "result.json").read_bytes()
    assert (stored / "simulation" / "kept-1" / "result.json").read_bytes() == earlier


def test_a_report_keeps_the_unrecorded_files_in_its_way(stored):
    folder = stored / "simulation"
    earlier = (folder / "report.html").read_bytes()
    for _ in range(2):
        assert augfedcbt.write_report(folder).read_bytes() != earlier
    assert [path.read_bytes() for path in folder.glob("kept-*/report.html")] == [earlier]
    with pytest.raises(augfedcbt.InputError, match="not an earlier output"):
        augfedcbt.load_result(folder).save(folder)


def test_a_site_file_without_allow_permits_no_new_kind(sites, tmp_path):
    first = "statistics weights mean_networks median_sums template baseline metrics scores"
    (tmp_path / "site.yaml").write_text("policy: {min_subjects: 5}")
    policy = SiteConfig.read(tmp_path / "site.yaml").policy
    assert list(policy.allow) == first.split()
    with pytest.raises(augfedcbt.RunError, match="A: its policy does not let covariate_sums"):
        Consortium(sites, None, {"A": policy}).study(analysis="norms")


def test_a_program_written_against_the_first_release_runs(sites, tmp_path):
    names = """DGN AugFedCBTError Cohort InputError Result RunError __version__ compare demo
    fetch_abide import_cohort init_site load_cohort load_result reproduce resume run score simulate
    synthetic_cohorts write_job write_report write_resume_job"""
    assert set(names.split()) <= set(augfedcbt.__all__)
    settings = {"rounds": 4, "local_steps": 2, "widths": [6, 4, 3], "generator_steps": 3}
    result = augfedcbt.run(saved(sites, tmp_path), **settings)
    assert settings.items() <= result.settings.items()
    assert result.sites["A"].subjects.train == 9
    assert result.scaled(sites["A"]).shape == (14, 4, 4, 2)
    result.plot().savefig(tmp_path / "template.png")
    result.save(tmp_path / "run")
    again = augfedcbt.run(sites, method="fedmedian", view_scale=result.scales)
    assert augfedcbt.compare(tmp_path / "run", again).difference.shape == (4, 4)
    assert len(augfedcbt.score(tmp_path / "run", sites["B"], template="A").deviations) == 10


FLAGS = {
    "demo": "out method set seed",
    "import": "out hemi views atlas participants where split-by site-column id-column id-pattern "
    "id-map axes variable pattern regions subjects symmetrize negatives",
    "fetch": "out mirror",
    "simulate": "out method config set seed scale-from",
    "resume": "out set bundle-code",
    "job": "out method config set seed scale-from bundle-code",
    "site init": "cohort min-subjects allow threads runs-dir simulator",
    "reproduce": "out method partition sites subjects hospitals simulations folds workers config "
    "set seed",
    "compare": "out",
    "score": "out template",
}


@pytest.mark.parametrize("name", FLAGS)
def test_the_first_releases_flags_remain(name):
    offered = help_of(name).split()
    assert {f"--{flag}" for flag in FLAGS[name].split()} <= set(offered)


def test_a_model_stored_under_numpy_2_0_opens(stored):
    path = stored / "result" / "model.npz"
    with zipfile.ZipFile(path, "a") as archive, archive.open("allow_pickle.npy", "w") as member:
        np.save(member, False)
    assert "allow_pickle" not in augfedcbt.load_result(stored / "result").model
