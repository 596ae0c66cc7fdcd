from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from builders import QUICK, QUICK_OPTIONS, small_cohort
from command import augfedcbt as command

from augfedcbt import InputError, reproduce
from augfedcbt.evaluation.arms import ARMS, arm_settings
from augfedcbt.evaluation.protocol import Design, draw_trial

COHORT = replace(small_cohort(70), sites=["X"] * 25 + ["Y"] * 20 + ["Z"] * 20 + ["tiny"] * 5)


@pytest.mark.parametrize("partition", ["kmeans", "site", "random"])
def test_test_subjects_reach_neither_hospitals_nor_scale(partition):
    design = Design(subjects=60, partition=partition)
    trial = draw_trial(COHORT, design, 0)
    trained = [name for hospital in trial.hospitals.values() for name in hospital.subjects]
    assert (len(trial.hospitals), len(trial.test), len(trained), len(set(trained))) == (
        3,
        15,
        45,
        45,
    )
    others = ~np.isin(COHORT.subjects, trained)[:, None, None, None]
    again = draw_trial(replace(COHORT, networks=COHORT.networks * (1 + others)), design, 0)
    np.testing.assert_allclose(again.test, 2 * trial.test)
    assert again.view_scale == trial.view_scale
    assert [h.subjects for h in again.hospitals.values()] == [
        h.subjects for h in trial.hospitals.values()
    ]
    assert partition != "site" or list(trial.hospitals) == ["X", "Y", "Z"]


def test_folds_test_everyone_once():
    tests = [draw_trial(COHORT, Design(subjects=60, folds=4), 0, fold) for fold in range(4)]
    trained = [s for trial in tests for own in trial.hospitals.values() for s in own.subjects]
    assert pd.Series(trained).value_counts().tolist() == [3] * 60


def test_methods_get_the_same_start_and_number_of_steps():
    trial = draw_trial(COHORT, Design(subjects=60), 0)
    arms = [arm_settings(arm, trial, {}) for arm in ARMS if "dgn" in arm or "cbt" in arm]
    assert len({(s.seed, s.rounds * s.local_steps * round(3 * s.site_fraction)) for s in arms}) == 1


def test_an_experiment_continues_and_refuses_another_design(tmp_path):
    COHORT.save(tmp_path / "c.npz")
    out = tmp_path / "out"
    options = ["--out", out, "--subjects=60", "--simulations=2", "--workers=1", *QUICK_OPTIONS]
    assert "share subjects" in command("reproduce", tmp_path / "c.npz", *options).stdout
    scores = pd.read_csv(out / "scores.csv")
    assert len(scores) == 2 * len(ARMS) * 4
    assert scores["excess"].min() > -1e-9
    assert "p_holm" in pd.read_csv(out / "paired_differences.csv")
    assert {"centeredness.svg", "templates.png"} <= {
        path.name for path in (out / "report").iterdir()
    }

    (out / "runs" / "1-0-fedmedian.npz").unlink()
    kept = {path: path.stat().st_mtime_ns for path in (out / "runs").iterdir()}
    again = reproduce(tmp_path / "c.npz", out, subjects=60, simulations=2, **QUICK)
    pd.testing.assert_frame_equal(again.scores, scores)
    assert kept == {path: path.stat().st_mtime_ns for path in kept}
    with pytest.raises(InputError, match="another subjects"):
        reproduce(tmp_path / "c.npz", out, subjects=50, **QUICK)
