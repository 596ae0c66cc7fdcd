"""The arms of an experiment: every method, and the baselines that stand beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.evaluation.protocol import Trial
from augfedcbt.federation.loop import run_in_process
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.methods import METHODS
from augfedcbt.federation.names import CONSORTIUM
from augfedcbt.federation.rounds import sample_size
from augfedcbt.federation.settings import Settings
from augfedcbt.models.templates import geometric_median, mean_template

POOLED_DGN = "pooled-dgn"
BASELINES = ("site-mean", "consortium-mean", "floor")
ARMS = (*METHODS, POOLED_DGN, *BASELINES)


def arm_settings(arm: str, trial: Trial, training: Mapping[str, Any]) -> Settings:
    """`training` holds the user's settings for the learned methods."""
    method = "dgn" if arm == POOLED_DGN else arm
    if method == "fedmedian":
        return trial.settings(method=method)
    alone = {} if METHODS[method].federated else {"site_fraction": 1}
    settings = trial.settings(**{**training, **alone, "method": method})
    # When only some sites train in a round, each takes more steps, so the total stays the same.
    n_sites = len(trial.hospitals)
    steps = settings.local_steps * n_sites / sample_size(n_sites, settings.site_fraction)
    return settings.model_copy(update={"local_steps": round(steps)})


def arm_templates(arm: str, trial: Trial, training: Mapping[str, Any]) -> Arrays:
    """A template for each hospital, and for the consortium."""
    scale = np.array(list(trial.view_scale.values()), dtype=np.float32)
    pooled = np.concatenate([cohort.networks for cohort in trial.hospitals.values()])
    if arm in METHODS:
        return run_in_process(trial.hospitals, arm_settings(arm, trial, training), 1).templates
    if arm == POOLED_DGN:
        any_one = next(iter(trial.hospitals.values()))
        subjects = tuple(map(str, range(len(pooled))))
        everyone = {"pooled": Cohort(pooled, subjects, any_one.regions, any_one.views)}
        shared = run_in_process(everyone, arm_settings(arm, trial, training), 1).template
    else:
        shared = geometric_median(trial.test) if arm == "floor" else mean_template(pooled / scale)
    return {
        name: mean_template(cohort.networks / scale) if arm == "site-mean" else shared
        for name, cohort in trial.hospitals.items()
    } | {CONSORTIUM: shared}
