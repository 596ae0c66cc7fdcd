"""What a stage's site half has to work with."""

import hashlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from functools import cache, cached_property, partial
from typing import Any, TypeVar

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.disclosure import differencing, rules
from augfedcbt.disclosure.declarations import Masking, Refusal
from augfedcbt.disclosure.differencing import Released
from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.ledger import Ledger
from augfedcbt.disclosure.policy import Policy
from augfedcbt.disclosure.screening import SOLVABLE_EDGES, ByRule, Screen, exposed_features
from augfedcbt.disclosure.split import split_people
from augfedcbt.disclosure.stand_ins import QUIET_EDGES, TemplateScreen
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.site.data import Group, SiteData
from augfedcbt.federation.site.files import RunFiles
from augfedcbt.settings.study import StudySettings

Held = TypeVar("Held")


@dataclass
class Site:
    """One site in one run, as most stages see it: its people come only as admitted samples.

    Attributes:
        device: The site's own choice, which wins over a job's.
    """

    name: str
    settings: StudySettings
    policy: Policy
    files: RunFiles
    threads: int
    device: str | None
    _run: "SiteRun"

    @property
    def agreement(self) -> Agreement:
        return self._run.agreement

    @property
    def masking(self) -> Masking:
        return self._run.masking

    def held(self, key: object, make: Callable[[], Held]) -> Held:
        """What `make` gives, computed once for each `key` until the data change."""
        return self._run.held(key, make)

    def drop(self, key: object) -> None:
        """Forget what is held under `key`."""
        self._run.drop(key)

    def has(self, name: str) -> bool:
        """Whether the group of this name has anybody. A small site may hold nobody out."""
        return len(self._run.data.groups[name].rows) > 0

    def differs_from_earlier(self, name: str = "train") -> bool:
        """Whether the server has read, site by site, a sample with just some of these people."""
        now = set(self.scans(name))
        earlier = (set(s.members.get("scan", ())) for s in self._run.history() if s.alone)
        return any(now & scans and now != scans for scans in earlier)

    def scans(self, name: str = "train") -> list[str]:
        """A digest of each scan in a group, by which the ledger can know it again."""
        return [self._run.identities["scan"][row] for row in self._run.data.groups[name].rows]

    def note(self, kind: str, mark: str, content: Any) -> None:
        """See `SiteRun.note`."""
        self._run.note(kind, mark, content)

    def notes_before(self, kind: str, mark: str) -> dict[str, Any]:
        """See `SiteRun.notes_before`."""
        return self._run.notes_before(kind, mark)

    def gaps(self, name: str = "train") -> ByRule:
        """By block, the features that someone in this group lacks, at any site."""
        return self._run.data.groups[name].gaps

    def sample(self, name: str = "train", alone: bool = False) -> Sample:
        """The group of this name, for sums that are masked if the study masks sums.

        Args:
            alone: It is for what the server reads site by site, such as weights or a template.
        """
        run, group = self._run, self._run.data.groups[name]
        pooled = not alone and self.masking is not Masking.NONE
        if group.admitted not in (("pooled", "alone") if pooled else ("alone",)):
            raise Refusal(
                f"it was asked for sums of '{name}' people whom its gate has not admitted."
            )
        modelled = pooled or self.masking is Masking.NONE
        return self.held(("sample", name, pooled), lambda: run.sample(name, pooled, modelled))

    def samples_safe_alone(
        self, names: Sequence[str], modelled: bool = True
    ) -> dict[str, Sample | None]:
        """Those of these groups of which the server may read an optional field site by site.

        A group is absent if that would take leaving anybody out. It is None if it is safe by
        itself, but too like an earlier sample, of this run or another.

        Args:
            modelled: The field is weighted by the group's covariates.
        """
        if self.masking is Masking.NONE:
            return {name: self.sample(name) for name in names if self.has(name)}
        key = ("safe alone", *names, modelled)
        return self.held(key, lambda: self._run.samples_safe_alone(names, modelled))


@dataclass
class SiteRun:
    """One site in one run, with its whole cohort. Only stages that prepare the data see this.

    Attributes:
        run: The run's name, which is the same at every site.
        source: The cohort as it was loaded, and then as the opening checks have left it.
        refiners: How each stage changes the data for those after it.
        ledger: None for a site that lives in memory.
        views: Those that the study uses. Empty for all.
        prepared: By stage, what its `prepare` has kept.
    """

    name: str
    run: str
    source: Cohort
    settings: StudySettings
    policy: Policy
    files: RunFiles
    ledger: Ledger | None = None
    refiners: Sequence[Callable[["SiteRun", SiteData], SiteData]] = ()
    threads: int = 1
    device: str | None = None
    masking: Masking = Masking.NONE
    views: tuple[str, ...] = ()
    prepared: dict[str, Any] = field(default_factory=dict)
    _agreement: Agreement | None = None
    _aligned: tuple[tuple, Cohort] | None = None
    _held: dict[object, Any] = field(default_factory=dict)

    @property
    def gated(self) -> Site:
        """This site behind the gate."""
        plain = (self.name, self.settings, self.policy, self.files, self.threads, self.device)
        return Site(*plain, self)

    @property
    def agreement(self) -> Agreement:
        if self._agreement is None:
            raise Refusal("it was asked to compute before the sites had agreed.")
        return self._agreement

    @property
    def has_agreed(self) -> bool:
        """Whether the sites have settled on their regions and views."""
        return self._agreement is not None

    def follow(self, agreement: Agreement | None, masking: Masking) -> None:
        """Take the agreement and the masking that came with a request."""
        if (agreement, masking) != (self._agreement, self.masking):
            self._agreement, self.masking = agreement, masking
            self.refresh()

    def refresh(self) -> None:
        """Forget what was computed from the data, as a stage now refines them differently."""
        self._held.clear()

    def held(self, key: object, make: Callable[[], Held]) -> Held:
        """What `make` gives, computed once for each key until the data change."""
        if key not in self._held:
            self._held[key] = make()
        return self._held[key]

    def drop(self, key: object) -> None:
        """Forget one thing that is held."""
        self._held.pop(key, None)

    @property
    def data(self) -> SiteData:
        return self.held("data", self._refined)

    def aligned_source(self) -> Cohort:
        """The source with the study's regions and views, before any stage has changed it."""
        if self._agreement:
            regions, views = self._agreement.regions, self._agreement.views
        else:
            regions = tuple(
                r for r in self.source.regions if r not in self.settings.exclude_regions
            )
            views = self.views
        # It is asked for after every change to the data, and would copy every network each time.
        if self._aligned is None or self._aligned[0] != (self.source, regions, views):
            cohort = self.source.with_signs_joined()
            aligned = cohort.aligned(regions, views or cohort.views)
            self._aligned = (self.source, regions, views), aligned
        return self._aligned[1]

    def screen(self, name: str) -> Screen:
        """A group's values, for the rules that bear on them."""
        group = self.data.groups[name]
        return Screen(self.data.cohort, group.rows, group.views, group.outcomes)

    def exceptions(self, name: str, block: str) -> ByRule:
        """`Screen.exceptions` of a group. Models with the same people share the work."""
        screen, folds = self.screen(name), self.data.groups[name].folds
        if block == "columns":
            return screen.exceptions(folds, [block])
        views = [
            self.held(
                ("exceptions", screen.rows.tobytes(), block, view, folds),
                partial(replace(screen, views=[view]).exceptions, folds, [block]),
            )
            for view in screen.views or range(len(screen.cohort.views))
        ]
        return {rule: np.concatenate([view[rule] for view in views]) for rule in views[0]}

    def exceptions_by_level(self, name: str, block: str) -> np.ndarray:
        """(levels, views, features): how many of each level depart from a feature's usual value."""
        group = self.data.groups[name]
        assert group.members is not None
        members = group.members[group.rows].T.astype(np.float32)
        views = self.screen(name).values(block)
        return np.stack([members @ rules.departures(view)[0] for view in views], axis=1)

    def sample(self, name: str, pooled: bool, modelled: bool) -> Sample:
        """A group as a sample. `Site` first checks that it was admitted for such use."""
        group, rows = self.data.groups[name], self.data.groups[name].rows

        def exposed(block: str) -> ByRule:
            found = group.exposed
            if not pooled or found is None or block not in found:
                found = self.held(
                    ("exposed", name, block), lambda: self._exposed_alone(name, block)
                )
            if modelled and block in group.differenced:
                rule = SOLVABLE_EDGES if block == "edges" else block
                return {**found, rule: group.differenced[block] | found.get(rule, False)}
            return found

        design = group.design[rows] if modelled and group.design is not None else None
        for_templates = cache(partial(self._template_screen, name, pooled, design))
        return Sample(
            name,
            self.screen(name),
            self.agreement.view_scale,
            self.policy.min_subjects,
            pooled,
            max(group.people_in_total if pooled else 0, len(rows)),
            exposed,
            lambda: self._secret_keys[rows],
            np.zeros(len(rows), int) if group.strata is None else group.strata[rows],
            design,
            group.gaps,
            None if group.judged_against is None else for_templates,
        )

    def _template_screen(
        self, name: str, pooled: bool, design: np.ndarray | None
    ) -> TemplateScreen:
        group, agreement = self.data.groups[name], self.agreement
        scans = set(self.gated.scans(name))
        layout = repr((agreement.regions, agreement.views, self.settings.harmonize))
        # A typical edge is of all sites' people, so it changes with any of them.
        sizes = [f"{size:.6g}" for size in (*agreement.view_scale, *agreement.typical_edge)]
        mark = hashlib.sha256(repr((sorted(scans), layout, sizes)).encode()).hexdigest()
        self.note("template", mark, [sorted(scans), layout, group.people_in_total])
        apart, rescalings = [], 0
        for people, its_layout, total in self.notes_before("template", mark).values():
            if scans.isdisjoint(people):
                continue
            if scans != set(people) or its_layout != layout:
                apart.append(len(scans ^ set(people)))
            else:
                rescalings += 1
                apart += [abs(group.people_in_total - total)] if pooled else []
        quiet = (group.exposed or {}).get(QUIET_EDGES) if pooled else None
        return TemplateScreen(
            replace(self.screen(name), views=None),
            self.policy.min_subjects,
            () if design is None else self.data.parts_of(name),
            group.people_in_total if pooled else 0,
            quiet,
            apart,
            rescalings,
            design,
            self.name,
            int(mark, 16),
        )

    def samples_safe_alone(self, names: Sequence[str], modelled: bool) -> dict[str, Sample | None]:
        """See `Site.samples_safe_alone`."""
        before, minimum = [s for s in self.history() if s.alone], self.policy.min_subjects
        samples: dict[str, Sample | None] = {}
        for name in names:
            group = self.data.groups[name]
            safe = group.safe_alone(group.rows, minimum) if modelled else group.rows
            if group.admitted and len(safe) == len(group.rows) >= minimum:
                new = self.released(name, group.rows, True, modelled)
                shown = before and any(differencing.exposed(before, new, minimum).values())
                samples[name] = None if shown else self.sample(name, False, modelled)
                before += [] if shown else [new]
        return samples

    def _exposed_alone(self, name: str, block: str) -> ByRule:
        group, minimum = self.data.groups[name], self.policy.min_subjects
        counts, n_regions = self.exceptions(name, block), len(self.data.cohort.regions)
        exposed = dict(exposed_features(counts, len(group.rows), n_regions, minimum))
        if group.by_level:
            few = rules.too_few(self.exceptions_by_level(name, block), minimum)
            exposed[block] = exposed[block] | few.any(axis=0)
        if block in group.gaps and group.design is not None and group.members is not None:
            # The rules for a model's people bind those who have each feature.
            present = self.screen(name).present(block)
            by_level = np.tensordot(group.members[group.rows].astype(float), present, (0, 0))
            needed = min(rules.PEOPLE_FOR_A_COLUMN * group.design.shape[1], len(group.rows))
            thin = rules.too_few(by_level, minimum).any(axis=0)
            thin |= rules.too_few(present.sum(axis=0), needed)
            exposed[block] = exposed[block] | thin
        return exposed

    @cached_property
    def _secret_keys(self) -> np.ndarray:
        """For each scan, numbers of mean 0 and variance 1 that only its holder can know."""
        digests = np.frombuffer(bytes.fromhex("".join(self.identities["scan"])), np.uint8)
        return (digests.reshape(len(self.source), -1)[:, 1:] / 255 - 0.5) * np.sqrt(12)

    # What has left the site before.

    @cached_property
    def identities(self) -> differencing.Identities:
        return differencing.identities(self.source)

    def history(self) -> list[Released]:
        """The samples of other runs that the rule against differencing must take into account."""
        if self.ledger is None or not self.policy.refuse_differencing:
            return []
        return self.held("history", partial(self.ledger.samples, but_run=self.run))

    def note(self, kind: str, mark: str, content: Any) -> None:
        """`Ledger.note`, if the site has a ledger."""
        if self.ledger:
            self.ledger.note(kind, mark, content)

    def notes_before(self, kind: str, mark: str) -> dict[str, Any]:
        """`Ledger.notes_before`, if the rule against differencing is to take them into account."""
        if self.ledger is None or not self.policy.refuse_differencing:
            return {}
        return self.ledger.notes_before(kind, mark)

    def released(self, name: str, rows: np.ndarray, alone: bool, modelled: bool) -> Released:
        """These rows of a group, as the ledger would record them."""
        group, weights = self.data.groups[name], []
        if group.design is not None and group.strata is not None and len(rows):
            weights = rules.centred(group.design[rows], group.strata[rows]).T.tolist()
        total = group.people_in_total or self.data.groups["train"].people_in_total
        levels = () if group.members is None else group.members[rows].T
        return Released(
            f"{self.run}/{name}",
            alone,
            differencing.members_at(self.identities, rows),
            weights,
            group.summed,
            0 if self.masking is Masking.NONE else total,
            [np.flatnonzero(level).tolist() for level in levels],
            weighted_alone=alone and modelled,
            numbers=group.numbers if weights else {},
        )

    def record(self, sample: Sample) -> None:
        """Put in the ledger a sample of which something is about to leave."""
        group, ledger = self.data.groups[sample.name], self.ledger
        if ledger and (known := group.judged_against) is not None:
            name = (group.recorded_as if sample.pooled else "") or sample.name
            how = (not sample.pooled, sample.design is not None)
            self.held(
                ("recorded", name, how),
                lambda: ledger.record(self.released(name, group.rows, *how), known, self.policy),
            )

    def _refined(self) -> SiteData:
        cohort = self.aligned_source()
        split = split_people(cohort, self.name, self.settings, self.policy)
        data = SiteData(cohort, {name: Group(rows) for name, rows in split._asdict().items()})
        for refine in self.refiners:
            data = refine(self, data)
        return data


def fingerprints(cohort: Cohort, policy: Policy) -> dict[str, str]:
    """What must be the same when a run is resumed."""
    networks = hashlib.sha256(cohort.networks.data)
    networks.update(repr((cohort.regions, cohort.views, policy.min_subjects)).encode())
    details = hashlib.sha256(b"" if cohort.measures is None else cohort.measures.tobytes())
    # Stored runs have digests of exactly this text.
    details.update(repr((cohort.people, cohort.covariates, False)).encode())
    return {"sha256": networks.hexdigest(), "details": details.hexdigest()}
