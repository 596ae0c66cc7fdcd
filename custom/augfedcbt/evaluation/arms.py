"""The arms of an experiment: every method, and the baselines that stand beside them."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from augfedcbt.analyses.template import method_of
from augfedcbt.catalog import stored_study
from augfedcbt.data.cohort import Cohort
from augfedcbt.evaluation.age import ALL_VIEWS, PLAIN, AgeTest, ages_of
from augfedcbt.evaluation.protocol import Trial
from augfedcbt.evaluation.scoring import score_subjects
from augfedcbt.federation.local import LocalSites
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.names import CONSORTIUM
from augfedcbt.federation.result import Result
from augfedcbt.federation.stage import Study
from augfedcbt.methods import METHODS
from augfedcbt.models.templates import geometric_median, mean_template
from augfedcbt.stages.training import sample_size

POOLED_DGN = "pooled-dgn"
BASELINES = ("site-mean", "consortium-mean", "floor")
ARMS = (*METHODS, POOLED_DGN, *BASELINES)


def arm_settings(arm: str, trial: Trial, training: Mapping[str, Any]) -> Study | None:
    """The settings of an arm's run, from the user's in `training`. A baseline has none."""
    if arm in BASELINES:
        return None
    # With one site, averaging changes nothing but lets the result hold the model.
    method = "fedcbt" if arm == POOLED_DGN else arm
    if method == "fedmedian":
        return trial.settings(method=method)
    federated = method_of(trial.settings(method=method)).federated and arm != POOLED_DGN
    values = {**training, **({} if federated else {"site_fraction": 1}), "method": method}
    chosen = trial.settings(**values).values
    # When only some sites train in a round, each takes more steps, so the total stays the same.
    n_sites = len(trial.hospitals)
    steps = chosen["local_steps"] * n_sites / sample_size(n_sites, chosen["site_fraction"])
    return trial.settings(**values | {"local_steps": round(steps)})


def run_arm(arm: str, trial: Trial, settings: Study | None) -> tuple[Arrays, Result | None]:
    """A template for each hospital and for the consortium, and the run that gave them, if any."""
    if settings is not None and arm != POOLED_DGN:
        run = LocalSites(trial.hospitals, stored_study, threads=1).run(settings)
        return run.templates, run
    pooled, result = np.concatenate([c.networks for c in trial.hospitals.values()]), None
    if settings is not None:
        one = next(iter(trial.hospitals.values()))
        everyone = Cohort.from_array(
            pooled, regions=one.regions, views=one.views, edges=one.edges, signed=one.signed
        )
        result = LocalSites({"pooled": everyone}, stored_study, threads=1).run(settings)
        shared = result.template
    else:
        shared = (
            geometric_median(trial.test) if arm == "floor" else mean_template(trial.scaled(pooled))
        )
    return {
        name: mean_template(trial.scaled(cohort.networks)) if arm == "site-mean" else shared
        for name, cohort in trial.hospitals.items()
    } | {CONSORTIUM: shared}, result


def age_scores(
    arm: str, trial: Trial, result: Result | None, cohort: Cohort, column: str | None
) -> dict[str, float]:
    """R squared of age among people in no hospital, for each matrix that this arm gives a subject.

    The plain mean's arm gives the views and their mean. A method without a shared model gives none.
    """
    if arm != "consortium-mean" and not (result and result.model):
        return {}
    sites = np.array(cohort.sites or [""] * len(cohort))
    test = AgeTest(sites[trial.unseen], ages_of(cohort, column)[trial.unseen])
    if not test.possible:
        return {}
    people = cohort.select(trial.unseen[test.rows])
    if result:
        return {arm: test.r_squared(score_subjects(result, people, CONSORTIUM).cbts)}
    views = trial.scaled(people.networks)
    return {PLAIN: test.r_squared(views.mean(axis=3)), ALL_VIEWS: test.r_squared(views)}
