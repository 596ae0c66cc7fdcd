"""Single subjects against a template. This runs at a site, and all that it gives stays there."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.compatibility import Outline, incompatibilities
from augfedcbt.errors import InputError
from augfedcbt.federation.learner import Workbench
from augfedcbt.federation.result import Result
from augfedcbt.federation.settings import Settings
from augfedcbt.models.templates import distances

TOP_REGIONS = 3


@dataclass
class SubjectScores:
    """One row for each subject in every part.

    Attributes:
        table: The distances of the CBT and of the views (their mean) to the template, and the most
            deviating regions.
        deviations: For each region, the mean absolute difference of its edges from the template's.
        cbts: (subjects, R, R), in the run's order of regions.
    """

    table: pd.DataFrame
    deviations: pd.DataFrame
    cbts: np.ndarray


def score_subjects(result: Result, cohort: Cohort, template: str) -> SubjectScores:
    if template not in result.templates:
        raise InputError(f"--template {template}: the run has {', '.join(result.templates)}.")
    if not result.model:
        raise InputError(
            f"With {result.method}, each site keeps its own model. Give the site's copy of the "
            "run: site_files/SITE of a simulation, or its folder under the site's runs_dir."
        )
    settings = Settings.parse(result.settings | {"device": "cpu"})
    run = Outline(result.regions, result.views, result.atlas, result.view_scale)
    outlines = {"The cohort": Outline.of(cohort), "the run": run}
    if problems := incompatibilities(outlines, settings.unit_ratio, reference="the run"):
        raise InputError(" ".join(problems))
    networks, centre = result.scaled(cohort), result.templates[template]
    learner = settings.recipe.learner(Workbench("scoring", settings, networks, networks[:0]))
    cbts = learner.cbts(result.model, networks).astype(np.float32)
    deviations = np.abs(cbts - centre).sum(axis=2) / (len(centre) - 1)
    ranked = np.array(result.regions)[np.argsort(-deviations, axis=1)[:, :TOP_REGIONS]]
    table = {
        "subject": cohort.subjects,
        "cbt_distance": np.linalg.norm(cbts - centre, axis=(1, 2)),
        "network_distance": distances(centre, networks).mean(axis=1),
    } | {f"deviating_region_{rank}": names for rank, names in enumerate(ranked.T, start=1)}
    subjects = pd.Index(cohort.subjects, name="subject")
    return SubjectScores(
        pd.DataFrame(table), pd.DataFrame(deviations, subjects, result.regions), cbts
    )
