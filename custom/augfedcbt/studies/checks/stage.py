"""The first stage of every study: each site examines its people, and the sites are compared."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from difflib import get_close_matches
from typing import Annotated, Any

from pydantic import Field

from augfedcbt.data.wording import examples
from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.split import Counts, Headcount
from augfedcbt.errors import InputError
from augfedcbt.federation.agreement import SiteRecord
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.fields import Count
from augfedcbt.settings.study import FEWEST_MASKED_SITES, StudySettings
from augfedcbt.studies.checks import codings
from augfedcbt.studies.checks.comparison import (
    ComparedColumns,
    Profile,
    Suspicion,
    Totals,
    confirmed,
)
from augfedcbt.studies.checks.examination import Examination, examine
from augfedcbt.studies.checks.findings import Finding, sentences
from augfedcbt.studies.checks.layouts import SiteLayout, agreement_of, layout_problems
from augfedcbt.studies.checks.settings import EVERYTHING, Checklist, CheckSettings
from augfedcbt.studies.common.coding import Coding

LATER_SCANS = "a later scan of a person who was already included"


class Rules(Record):
    min_subjects: Count
    withholds: tuple[Kind, ...]


class SiteDescription(Record):
    layout: Annotated[
        SiteLayout,
        Sent(
            Kind.STATISTICS,
            Use.OPEN,
            "the names of its regions, views and atlas, and its kind of edge",
            None,
        ),
    ]
    rules: Annotated[
        Rules, Sent(Kind.STATISTICS, Use.OPEN, "its minimum of people and what it withholds", None)
    ]
    problems: Annotated[
        list[Finding],
        Sent(Kind.STATISTICS, Use.OPEN, "the column and the kind of any fault in its data", None),
    ]
    subjects: Annotated[
        Counts | None,
        Sent(Kind.STATISTICS, Use.OPEN, "its numbers of training, validation and test subjects"),
    ] = None
    exclusions: Annotated[
        dict[str, Headcount] | None,
        Sent(Kind.EXCLUSIONS, Use.OPEN, "how many scans it left out, for each reason"),
    ] = None
    repairs: Annotated[
        list[Finding] | None,
        Sent(Kind.EXCLUSIONS, Use.OPEN, "how many people had each kind of mistake that it mended"),
    ] = None


class DescriptionWithColumns(SiteDescription):
    codings: Annotated[
        dict[str, Coding] | None,
        Sent(Kind.COVARIATE_SUMS, Use.OPEN, "each covariate's type and its common levels", None),
    ] = None


class SurveyDescription(DescriptionWithColumns):
    missing: Annotated[
        dict[str, Headcount] | None,
        Sent(Kind.EXCLUSIONS, Use.OPEN, "how many people lack a value, for each view and column"),
    ] = None


class Figures(Record):
    powers: Annotated[
        dict[str, Array],
        Sent(
            Kind.STATISTICS,
            Use.SUM,
            "coarsely rounded sizes of its views, regions and numeric covariates, and which edges "
            "are weak or strong in most people",
            None,
        ),
    ]


class Verdict(Record):
    suspicions: Annotated[
        list[Suspicion],
        Sent(Kind.STATISTICS, Use.OPEN, "whether its data seem unlike the other sites'", None),
    ]


class Checked(Record):
    """What the stage keeps. All but `exclusions` are by site."""

    exclusions: dict[str, int] = Field(default_factory=dict)
    findings: dict[str, list[Finding]] = Field(default_factory=dict)
    people: dict[str, int] = Field(default_factory=dict)
    missing: dict[str, dict[str, int]] = Field(default_factory=dict)


FIGURES = Step("figures", "describe", ComparedColumns, Figures, abort_on_refusal=True)
COMPARE = Step("compare", "describe", Totals, Verdict, abort_on_refusal=True)


@dataclass(frozen=True)
class Checks(Stage):
    """Mends or stops, and makes the agreement, with view scales of 1, and each site's record."""

    checklist: Checklist
    name, title = "agree", "Checking the sites' data"
    preliminary = sees_cohort = True

    @property
    def _describe_step(self) -> Step[Nothing, Any]:
        plain = DescriptionWithColumns if self.checklist.columns else SiteDescription
        reply = SurveyDescription if self.checklist.survey else plain
        return Step("describe", "describe", Nothing, reply, abort_on_refusal=True)

    @property
    def _compares_values(self) -> bool:
        return not self.checklist.private and not self.checklist.settings.trusts(EVERYTHING)

    # At a site.

    def answers(self) -> Answers:
        comparing: Answers = {FIGURES: self._figures, COMPARE: self._compare}
        return {self._describe_step: self._describe, **(comparing if self._compares_values else {})}

    def prepare(self, site: SiteRun) -> None:
        minimum = site.policy.min_subjects
        found = examine(site.source, self.checklist, site.aligned_source(), minimum)
        site.source, site.prepared[self.name] = found.cohort, found

    def _describe(self, site: SiteRun, request: Nothing) -> dict[str, Any]:
        found: Examination = site.prepared[self.name]
        cohort, policy = found.cohort, site.policy
        for finding in found.findings:
            site.files.note(finding.with_names())
        left_out = [region for region in cohort.regions if region in site.settings.exclude_regions]
        problems = [finding for finding in found.findings if finding.stops]
        description = {
            "layout": SiteLayout.of(found.used, left_out),
            "rules": Rules(
                min_subjects=policy.min_subjects,
                withholds=tuple(kind for kind in Kind if kind not in policy.allow),
            ),
        }
        if (people := len(cohort.first_scans())) < policy.min_subjects:
            # Any other finding would be about someone in particular.
            return description | {"problems": problems[:1]}
        later = {LATER_SCANS: len(cohort) - people} if people < len(cohort) else {}
        return description | {
            "problems": problems,
            "subjects": site.data.counts,
            "exclusions": {**cohort.exclusions, **later},
            "repairs": [finding for finding in found.findings if not finding.stops],
            "codings": codings.of_site(found, self.checklist, policy.min_subjects),
            "missing": found.missing() if self.checklist.survey else None,
        }

    def _profile(self, site: SiteRun, question: ComparedColumns) -> Profile:
        def make() -> Profile:
            found, minimum = site.prepared[self.name], site.policy.min_subjects
            asked = ComparedColumns(numbers=question.numbers, levels=question.levels)
            with_covariates = Kind.COVARIATE_SUMS in site.policy.allow
            found = found if with_covariates else found.without_columns()
            ratios = site.masking is not Masking.ALL
            return Profile(found, site.agreement, self.checklist.settings, asked, minimum, ratios)

        return site.held(("profile", repr((question.numbers, question.levels))), make)

    def _figures(self, site: SiteRun, request: ComparedColumns) -> Figures:
        return Figures(powers=self._profile(site, request).powers())

    def _compare(self, site: SiteRun, request: Totals) -> Verdict:
        return Verdict(suspicions=self._profile(site, request).suspicions(request.powers))

    # At the server.

    def run(self, server: Server) -> None:
        server.state.agreement = None
        replies = server.ask(self._describe_step, Nothing(), timeout=server.settings.start_timeout)
        layouts = {site: reply.layout for site, reply in replies.items()}
        _require_known_regions(server, layouts)
        unlike = layout_problems(layouts)
        by_site = {site: getattr(reply, "codings", None) or {} for site, reply in replies.items()}
        # With fewer sites than this, a masked total would be one site's figure.
        fewest = FEWEST_MASKED_SITES if server.masking is Masking.ALL else 2
        question, coded = codings.compare(by_site, self.checklist, fewest)
        findings = {
            site: [*r.problems, *unlike.get(site, ()), *coded.get(site, ()), *(r.repairs or ())]
            for site, r in sorted(replies.items())
        }
        self._stop_on_problems(findings)
        counted = {site: r.subjects for site, r in sorted(replies.items()) if r.subjects}
        if (
            not server.settings.private
            and not self.checklist.survey
            and counted.keys() != findings.keys()
        ):
            raise StudyStopped("A site did not say how many subjects it has.")
        server.state.sites = {
            site: SiteRecord(subjects=replies[site].subjects, **dict(replies[site].rules))
            for site in findings
        }
        if self.checklist.survey:
            _release_incomparable(server, [s for s in findings if s in unlike or s not in counted])
        server.state.agreement = agreement_of({site: layouts[site] for site in server.sites})
        server.choose_masking()
        if self._compares_values and len(server.sites) >= fewest:
            for site, problems in self._compare_sites(server, question).items():
                findings[site] = [*problems, *findings[site]]
            self._stop_on_problems(findings)
        state = Checked(
            exclusions=sum((Counter(r.exclusions) for r in replies.values()), Counter[str]()),
            findings=findings,
            people={site: sum(dict(counts).values()) for site, counts in counted.items()},
            missing={site: getattr(r, "missing", None) or {} for site, r in replies.items()},
        )
        server.state.stages[self.name] = state.model_dump()

    def _compare_sites(self, server: Server, question: ComparedColumns) -> dict[str, list[Finding]]:
        total = server.total(FIGURES, question, {"powers": question.shapes(server.agreement)})
        verdicts = server.ask(COMPARE, Totals(**dict(question), powers=total.value.powers))
        server.choose_masking()
        return confirmed({site: verdict.suspicions for site, verdict in verdicts.items()})

    def _stop_on_problems(self, findings: Mapping[str, list[Finding]]) -> None:
        if not self.checklist.survey:
            stop_on({site: [f for f in listed if f.stops] for site, listed in findings.items()})

    def rejoin(self, server: Server) -> None:
        """Sites check that nothing has changed. One that is away now may come back later."""
        timeout = server.settings.start_timeout
        server.ask(self._describe_step, Nothing(), timeout=timeout, may_return=True)

    def add_to_result(self, server: Server, result: Result) -> None:
        state = server.recall(self.name, Checked)
        result.exclusions |= state.exclusions
        result.warnings += sentences(state.findings)
        if later := result.exclusions.get(LATER_SCANS):
            result.warnings.append(
                f"Each person counts once, with their first scan, so {later} later scans were not "
                "used. A site's scans.csv lists which."
            )
        if trusted := self.checklist.settings.trust:
            result.notes.append(
                f"These were taken as they are, unchecked: {examples(trusted, 20)}."
            )


def check_stage(
    choices: Choices,
    *,
    columns: Sequence[str] = (),
    optional: Sequence[str] = (),
    categorical: Sequence[str] = (),
    whole: bool = True,
    tests: bool = False,
    one_scanner: bool = False,
) -> Checks:
    """The stage for a study with these `choices`. `Checklist` explains the other arguments."""
    settings, private = choices.take(CheckSettings), choices.take(StudySettings).private
    if private and settings.family:
        raise InputError(
            "family has no differentially private form, as a person's absence would bring in a "
            "relative. Choose one of each family at import, with --where."
        )
    checklist = Checklist(
        settings,
        columns=tuple(dict.fromkeys(columns)),
        optional=tuple(optional),
        categorical=tuple(categorical),
        whole=whole,
        tests=tests,
        robust=choices.given("errors") != "classical",
        one_scanner=one_scanner,
        private=private,
    )
    return Checks(checklist)


def checks_of(stages: Sequence[Stage]) -> Checks:
    """The checks among a study's `stages`."""
    return next(stage for stage in stages if isinstance(stage, Checks))


def stop_on(problems: Mapping[str, list[Finding]]) -> None:
    """Stop the study with all of its `problems`, which are by site, if there are any."""
    if lines := sentences(problems):
        raise StudyStopped("\n".join(["The sites' data cannot be used as they are.", *lines]))


def _require_known_regions(server: Server, layouts: Mapping[str, SiteLayout]) -> None:
    known = {region for layout in layouts.values() for region in layout.left_out}
    if unknown := [name for name in server.settings.exclude_regions if name not in known]:
        regions = {region for layout in layouts.values() for region in layout.regions}
        close = get_close_matches(unknown[0], sorted(regions), n=1)
        raise StudyStopped(
            f"exclude_regions names {', '.join(unknown)}, which no site has. "
            + (f"Did you mean {close[0]}?" if close else "Check the name and its hemisphere.")
        )


def _release_incomparable(server: Server, sites: list[str]) -> None:
    """A survey reports these sites, and compares the values of the others."""
    if len(sites) == len(server.sites):
        raise StudyStopped("No site has enough people and the usual regions. Add people.")
    for site in sites:
        server.release(site)
