"""What a site should know about a cohort before a job starts, in plain words."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from augfedcbt.data.atlases import is_whole
from augfedcbt.data.cohort import Cohort
from augfedcbt.data.compatibility import UNIT_RATIO
from augfedcbt.data.units import edge_sizes, in_other_units
from augfedcbt.data.wording import examples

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
    """One line on the cohort's size, which counts people."""
    people = len(cohort.first_scans())
    size = f"{people} synthetic subjects" if cohort.synthetic else f"{people} subjects"
    if people < len(cohort):
        size += f" in {len(cohort)} scans"
    atlas = cohort.atlas if is_whole(cohort.atlas, cohort.regions) else f"part of {cohort.atlas}"
    return (
        f"{size}, {len(cohort.regions)} regions ({atlas or 'atlas not named'}), "
        f"{len(cohort.views)} view(s)"
    )


def examine(cohort: Cohort, min_subjects: int) -> Findings:
    """What there is to say of a cohort, for a policy that needs `min_subjects` people."""
    findings = Findings([summary(cohort), f"regions: {examples(cohort.regions)}"])
    findings.facts += _details(cohort)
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
    findings.warnings += _twins(cohort) + unconnected_regions(cohort)
    joined = cohort.with_signs_joined()
    if found := in_other_units(joined, edge_sizes(joined), joined.first_scans(), UNIT_RATIO):
        findings.problems.append(
            "These values are many times larger or smaller than the others', as if in other "
            f"units: {examples(found, 20)}. Mend or leave out those subjects; if the values are "
            "real, raise the unit_ratio setting."
        )
    if (people := len(cohort.first_scans())) < min_subjects:
        findings.problems.append(
            f"Too few subjects: {people} people, and the default policy needs {min_subjects}."
        )
    elif people < COMFORTABLE_SIZE:
        findings.warnings.append(
            f"With only {people} subjects, too few may be left for testing and validation."
        )
    return findings


def unconnected_regions(cohort: Cohort) -> list[str]:
    """A warning, if some scan has a region without any edge in a view that has others."""
    found = []
    joined = cohort.with_signs_joined()
    for subject, networks in zip(joined.subjects, joined.networks, strict=True):
        connected = networks.any(axis=0)
        if len(bare := np.flatnonzero((~connected & connected.any(axis=0)).any(axis=1))):
            found.append(f"{subject} ({examples(cohort.regions[region] for region in bare)})")
    warning = (
        f"{len(found)} subject(s) have a region with no edges: {examples(found, 20)}. It may not "
        "have been measured. Leave out those subjects, or the region with --exclude-regions."
    )
    return [warning] if found else []


def scan_digests(cohort: Cohort) -> dict[bytes, str]:
    """Each scan that has any edge, by a digest of its networks."""
    scans = zip(cohort.subjects, cohort.networks, strict=True)
    return {hashlib.sha256(own.tobytes()).digest(): name for name, own in scans if own.any()}


def shared_scans(digests: Mapping[str, Mapping[bytes, str]]) -> list[str]:
    """A problem for each pair of cohorts, given as `scan_digests` by name, with scans in common."""
    return [
        f"{first} and {second} hold {len(both)} of the same scans, with the same values: "
        f"{examples(both)}. They would count twice. Keep each person in one cohort."
        for first, second in combinations(digests, 2)
        if (both := [name for key, name in digests[first].items() if key in digests[second]])
    ]


def _details(cohort: Cohort) -> Iterator[str]:
    first = cohort.first_scans()
    if len(first) < len(cohort):
        yield "a study uses each person's first scan"
    sites = Counter(cohort.sites[row] for row in first if cohort.sites and cohort.sites[row])
    if len(sites) > 1:
        yield f"sites: {examples((f'{site} ({count})' for site, count in sites.items()), 30)}"
    if cohort.edges != "unknown" or cohort.signed:
        yield f"edges: {cohort.edges}, signed" if cohort.signed else f"edges: {cohort.edges}"
    if cohort.covariates:
        yield f"covariates: {examples(cohort.covariates, 20)}"
    for reason, count in cohort.exclusions.items():
        yield f"excluded on import: {count} {reason}"


def _outliers(edges: np.ndarray) -> np.ndarray:
    """Subjects by the logarithm of their distance from the median network."""
    apart = np.linalg.norm(edges - np.median(edges, axis=0), axis=1)
    if len(apart) < 5 or not np.median(apart):
        return np.array([], dtype=int)
    excess = np.log(np.maximum(apart / np.median(apart), 1e-6))
    spread = max(1.4826 * np.median(np.abs(excess)), 0.1)
    return np.flatnonzero(excess > OUTLYING * spread)


def _constant_regions(networks: np.ndarray) -> np.ndarray:
    """Regions none of whose edges vary, or that keep a fixed distance other than zero from another.

    Networks hold only differences, so one constant measure among varying ones leaves no trace.
    """
    if len(networks) < 3:
        return np.array([], dtype=int)
    fixed = np.ptp(networks, axis=0) == 0
    return np.flatnonzero(fixed.all(axis=1) | (fixed & (networks[0] != 0)).any(axis=1))


def _twins(cohort: Cohort) -> list[str]:
    groups = defaultdict(list)
    for subject, networks in zip(cohort.subjects, cohort.networks, strict=True):
        groups[hash(networks.tobytes())].append(subject)
    return [
        f"{examples(names)} have identical networks, and may be duplicates of one person."
        for names in groups.values()
        if len(names) > 1
    ]
