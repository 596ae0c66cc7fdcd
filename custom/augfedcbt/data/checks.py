"""What a site should know about a cohort before a job starts, in plain words."""

from collections import Counter, defaultdict
from dataclasses import dataclass, field

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.readers.request import examples

# In robust standard deviations. Sound scans stay well below it.
OUTLYING = 6.0
# The default split keeps five subjects each for testing and validation only from this size.
COMFORTABLE_SIZE = 20


@dataclass
class Findings:
    """`problems` stop a job and `warnings` do not. They name subjects, so they stay at the site."""

    facts: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    problems: list[str] = field(default_factory=list)


def summary(cohort: Cohort) -> str:
    return (
        f"{len(cohort)} {'synthetic ' * cohort.synthetic}subjects, {len(cohort.regions)} regions "
        f"({cohort.atlas or 'atlas not named'}), {len(cohort.views)} view(s)"
    )


def examine(cohort: Cohort, min_subjects: int) -> Findings:
    findings = Findings([summary(cohort), f"regions: {examples(cohort.regions)}"])
    if len(sites := Counter(filter(None, cohort.sites))) > 1:
        findings.facts.append(f"sites: {examples((f'{s} ({n})' for s, n in sites.items()), 30)}")
    rows, columns = np.triu_indices(len(cohort.regions), 1)
    outlying = defaultdict(list)
    for index, view in enumerate(cohort.views):
        networks = cohort.networks[..., index]
        edges = networks[:, rows, columns]
        findings.facts.append(
            f"{view}: edges from {edges.min():.4g} to {edges.max():.4g}, "
            f"median {np.median(edges):.4g}"
        )
        for row in _outliers(edges):
            outlying[cohort.subjects[row]].append(view)
        if not edges.any():
            findings.problems.append(f"{view} holds only zeros. Leave it out with --views.")
        elif constant := [cohort.regions[region] for region in _constant_regions(networks)]:
            findings.warnings.append(
                f"In {view}, these regions are constant across subjects: {examples(constant, 8)}. "
                "They may have been filled in, not measured."
            )
    if outlying:
        listed = examples((f"{name} ({', '.join(views)})" for name, views in outlying.items()), 20)
        findings.warnings.append(
            f"{len(outlying)} outlying subject(s), far from the others: {listed}. "
            "Look at their segmentations."
        )
    findings.warnings += _twins(cohort)
    if len(cohort) < min_subjects:
        findings.problems.append(
            f"Too few subjects: {len(cohort)}, and the default policy needs {min_subjects}."
        )
    elif len(cohort) < COMFORTABLE_SIZE:
        findings.warnings.append(
            f"With only {len(cohort)} subjects, too few may be left for testing and validation."
        )
    return findings


def _outliers(edges: np.ndarray) -> np.ndarray:
    """Subjects by the logarithm of their distance from the median network."""
    apart = np.linalg.norm(edges - np.median(edges, axis=0), axis=1)
    if len(apart) < 5 or not np.median(apart):
        return np.array([], dtype=int)
    excess = np.log(np.maximum(apart / np.median(apart), 1e-6))
    spread = max(1.4826 * np.median(np.abs(excess)), 0.1)
    return np.flatnonzero(excess > OUTLYING * spread)


def _constant_regions(networks: np.ndarray) -> np.ndarray:
    """Regions none of whose edges vary, or that keep a fixed distance above zero from another.

    Networks hold only differences, so one constant measure among varying ones leaves no trace.
    """
    if len(networks) < 3:
        return np.array([], dtype=int)
    fixed = np.ptp(networks, axis=0) == 0
    return np.flatnonzero(fixed.all(axis=1) | (fixed & (networks[0] > 0)).any(axis=1))


def _twins(cohort: Cohort) -> list[str]:
    groups = defaultdict(list)
    for subject, networks in zip(cohort.subjects, cohort.networks, strict=True):
        groups[hash(networks.tobytes())].append(subject)
    return [
        f"{examples(names)} have identical networks, and may be duplicates of one person."
        for names in groups.values()
        if len(names) > 1
    ]
