"""Files that each released format version wrote. Add a folder for a new version; change none."""

import shutil
from pathlib import Path

import numpy as np
import pytest
from augfedcbt.federation.loop import drive, local_site

import augfedcbt
from augfedcbt.evaluation.experiment import Experiment, Run
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.server import Server


@pytest.fixture(params=["1"])
def stored(request, tmp_path):
    return shutil.copytree(Path(__file__).with_name(request.param), tmp_path / "stored")


def test_a_stored_cohort_opens_whole(stored):
    cohort = augfedcbt.load_cohort(stored / "cohort.npz")
    assert cohort.networks.shape == (24, 4, 4, 2)
    assert cohort.networks[3, 0, 1] == pytest.approx([0.52607006, 0.84592795])
    last = cohort.subjects[-1], cohort.regions[-1], cohort.views[-1], cohort.sites[-1]
    assert last == ("subject_24", "region_4", "view_2", "Y")
    assert (cohort.atlas, cohort.synthetic) == ("made-up", True)


def test_a_stored_result_opens_and_scores_subjects(stored):
    result = augfedcbt.load_result(stored / "result")
    assert result.template[0] == pytest.approx([0, 0.39709088, 1.7020109, 0.20192492])
    assert result.pooled_scores()["plain average"] == pytest.approx(1.71815113)
    assert result.sites["A"].rounds == [1, 2, 3, 4]
    assert augfedcbt.score(result, stored / "cohort.npz").cbts.shape == (24, 4, 4)


def test_a_stored_checkpoint_resumes_to_the_stored_result(stored):
    folder = stored / "interrupted"
    site = local_site("A", augfedcbt.load_cohort(stored / "cohort.npz"), folder)
    state = Checkpoint.load(folder / CHECKPOINT_FILE)
    assert state.rounds_done == 3

    def ask(task, request, names, timeout):
        return {"A": site.handle(task, request)}

    resumed = drive(Server(state, ["A"], ask, folder))
    expected = augfedcbt.load_result(stored / "result")
    # Another processor rounds differently.
    np.testing.assert_allclose(resumed.template, expected.template, atol=2e-3)


def test_a_stored_experiment_opens_whole(stored):
    experiment = Experiment.load(stored / "experiment")
    assert len(experiment.scores) == 24
    assert experiment.scores["excess"][0] == pytest.approx(0.059593, abs=1e-6)
    assert experiment.templates(Run(1, 0, "fedmedian"))["hospital_2"].shape == (4, 4)
