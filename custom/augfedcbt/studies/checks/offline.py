"""The checks on cohorts that lie on this machine. What they say here names people."""

from collections import Counter
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import median
from augfedcbt.data.summary import summary
from augfedcbt.data.wording import examples
from augfedcbt.disclosure.declarations import MIN_SUBJECTS
from augfedcbt.errors import InputError
from augfedcbt.studies.checks import codings
from augfedcbt.studies.checks.comparison import Profile, confirmed
from augfedcbt.studies.checks.examination import Examination
from augfedcbt.studies.checks.findings import Finding, problem, sentences
from augfedcbt.studies.checks.layouts import SiteLayout, agreement_of, layout_problems
from augfedcbt.studies.checks.people import scan_digests
from augfedcbt.studies.checks.settings import SCANS, Checklist
from augfedcbt.studies.checks.values import view_edges

# In robust standard deviations. Sound scans stay well below it.
_UNUSUAL = 6.0
# The default split keeps five subjects each for testing and validation only from this size.
_COMFORTABLE_SIZE = 20


@dataclass
class CohortCheck:
    """What there is to say of one cohort: `facts` for its staff, and a study's `findings`."""

    facts: list[str] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)

    @property
    def passes(self) -> bool:
        """Whether a study would go on."""
        return not any(finding.stops for finding in self.findings)


def check_cohorts(
    cohorts: Mapping[str, Cohort], examinations: Mapping[str, Examination], checklist: Checklist
) -> dict[str, CohortCheck]:
    """Describe `cohorts`, and compare their `examinations` as a study with `checklist` would."""
    checks = {
        name: CohortCheck(list(_facts(cohort, examinations[name])), [*examinations[name].findings])
        for name, cohort in cohorts.items()
    }
    layouts = {name: SiteLayout.of(found.used) for name, found in examinations.items()}
    unlike = layout_problems(layouts)
    by_site = {n: codings.of_site(x, checklist, MIN_SUBJECTS) for n, x in examinations.items()}
    question, coded = codings.compare(by_site, checklist, 2)
    compared = {}
    if len(alike := [name for name in cohorts if name not in unlike]) > 1:
        layout, settings = agreement_of({n: layouts[n] for n in alike}), checklist.settings
        profiles = {
            n: Profile(examinations[n], layout, settings, question, MIN_SUBJECTS) for n in alike
        }
        powers = [profile.powers() for profile in profiles.values()]
        totals = {key: np.sum([each[key] for each in powers], axis=0) for key in powers[0]}
        compared = confirmed({n: profile.suspicions(totals) for n, profile in profiles.items()})
    shared = {} if checklist.settings.trusts(SCANS) else shared_scans(cohorts)
    for problems in (unlike, coded, compared, shared):
        for name, findings in problems.items():
            checks[name].findings += findings
    return checks


def shared_scans(cohorts: Mapping[str, Cohort]) -> dict[str, list[Finding]]:
    """By site, a problem for each earlier one of `cohorts` that holds some of the same scans."""
    holders: dict[bytes | None, dict[str, str]] = {}
    for name, cohort in cohorts.items():
        for digest, scan in zip(scan_digests(cohort), cohort.subjects, strict=True):
            holders.setdefault(digest, {})[name] = scan
    holders.pop(None, None)
    both: dict[tuple[str, str], list[str]] = {}
    for scans in holders.values():
        for first, second in combinations(scans, 2):
            both.setdefault((first, second), []).append(scans[second])
    found: dict[str, list[Finding]] = {}
    for (first, second), names in both.items():
        text = (
            f"it and {first} hold {len(names)} of the same scans, which would count twice. "
            "`augfedcbt check` on both names them. Keep each person in one cohort."
        )
        found.setdefault(second, []).append(problem(SCANS, text, names))
    return found


def refuse_shared_scans(cohorts: Mapping[str, Cohort]) -> None:
    """Raise an InputError if two of `cohorts`, which are by site, hold the same scan."""
    if lines := sentences(shared_scans(cohorts)):
        raise InputError("\n".join(lines))


def _facts(cohort: Cohort, found: Examination) -> Iterator[str]:
    yield summary(cohort)
    yield f"regions: {examples(cohort.regions)}"
    first, used = cohort.first_scans(), found.used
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
    scans = zip(cohort.subjects, cohort.networks, strict=True)
    if gaps := [name for name, scan in scans if np.isnan(scan).any()]:
        yield f"with a missing region or edge, and so in no template: {examples(gaps, 200)}"
    for name in found.columns:
        persons = np.array(found.cohort.subjects)[found.cohort.first_scans()]
        if empty := [p for p, cell in zip(persons, found.cells(name), strict=True) if not cell]:
            yield f"without {name}: {examples(empty, 20)}"
    unusual: dict[str, list[str]] = {}
    for view, name in enumerate(used.views):
        edges = view_edges(used, view)
        if len(known := edges[~np.isnan(edges)]):
            low, middle, high = np.quantile(known, (0, 0.5, 1))
            yield f"{name}: edges from {low:.4g} to {high:.4g}, median {middle:.4g}"
        values = used.networks if used.measures is None else used.measures[:, :, None]
        if len(used) > 2 and (fixed := (np.ptp(values[..., view], axis=0) == 0).all(axis=1)).any():
            yield f"{name}: the same in everyone: {examples(np.array(used.regions)[fixed], 8)}"
        for row in _unusual_scans(edges):
            unusual.setdefault(used.subjects[row], []).append(name)
    if unusual:
        listed = examples((f"{name} ({', '.join(views)})" for name, views in unusual.items()), 20)
        yield f"unusual but kept, so look at their images: {listed}"
    if MIN_SUBJECTS <= len(first) < _COMFORTABLE_SIZE:
        yield "so few subjects may leave none for a template's testing and validation"


def _unusual_scans(edges: np.ndarray) -> np.ndarray:
    """Scans by the logarithm of their distance from the median network."""
    apart = np.linalg.norm(np.nan_to_num(edges - median(edges)), axis=1)
    if len(apart) < MIN_SUBJECTS or not np.median(apart):
        return np.array([], dtype=int)
    excess = np.log(np.maximum(apart / np.median(apart), 1e-6))
    return np.flatnonzero(excess > _UNUSUAL * max(1.4826 * np.median(np.abs(excess)), 0.1))
