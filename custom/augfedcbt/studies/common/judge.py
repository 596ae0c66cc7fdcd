"""At a site: who must be left out of each group, given the overlaps of all sites' samples."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import differencing
from augfedcbt.disclosure.declarations import Masking
from augfedcbt.disclosure.differencing import UNITS, Released, sample_of
from augfedcbt.federation.messages import Array, Record
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.studies.common.enrolment import site_design
from augfedcbt.studies.common.models import Model


class PooledOverlaps(Record):
    """Asks for `Overlaps`, or has the sites admit people beside their total.

    Attributes:
        counts: That total, or None where there is nothing pooled to compare.
        company: For some groups, a site that is to leave people out for another site's sake.
        turnover_by_site: Each site is to hide by itself who has joined or left it.
    """

    labels: list[str]
    training_people: int = 0
    attempt: int = 0
    counts: Array | None = None
    company: dict[str, str] = Field(default_factory=dict)
    turnover_by_site: bool = False


@dataclass
class Judge:
    """Admits a site's groups one after another, each beside all the samples `before` it.

    Attributes:
        others: The other sites' part of the `request`'s counts, if it has any.
        released: Makes a sample of a group's name and some of its rows.
        pending: The labels of this run's groups that have not been judged.
    """

    site: SiteRun
    request: PooledOverlaps
    others: np.ndarray | None
    released: Callable[[str, np.ndarray], Released]
    before: list[Released]
    pending: set[str]

    def admit(self, model: Model, rows: np.ndarray) -> tuple[np.ndarray, bool]:
        """Those of `rows` who may stay, and whether nobody need be left out at any other site."""
        site, name, group = self.site, model.name, self.site.data.groups[model.name]
        self.pending.remove(f"{site.run}/{name}")
        allowed, exposed = partial(self._allowed, model), partial(self._exposed, name)
        if self.request.company.get(name) == site.name:
            rows = allowed(self._without_company(name, rows))
        if self.before or self.others is not None:
            who, scarce = site.identities, group.scarce
            rows = differencing.without_exposure(rows, who, exposed, allowed, scarce, self.before)
        stranded = not len(rows) and any(exposed(rows).values())
        hidden = not stranded and not self._cover_needed(name, rows)
        self.before = [*self.before, self.released(name, rows)]
        return rows, hidden

    def are_twins(self, first: str, second: str) -> bool:
        """Whether two groups have the same people and categories, which every site judges alike."""
        shared = self._shared(first, second)
        if shared is None or (shared != shared[:, :1, :1]).any():
            return False
        fitted = [self.site.data.groups[name].design is not None for name in (first, second)]
        levels = [
            set(site_design(self.site, name).levels if has_design else ())
            for name, has_design in zip((first, second), fitted, strict=True)
        ]
        return levels[0] == levels[1]

    def people_in_total(self, name: str) -> int:
        """Of a group at all sites, or 0 if the request does not say."""
        return 0 if (shared := self._shared(name)) is None else int(shared[0, 0, 0])

    def _shared(self, *names: str) -> np.ndarray | None:
        places = [self.request.labels.index(f"{self.site.run}/{name}") for name in names]
        counts = self.request.counts
        return None if counts is None else counts[:, places][:, :, places].round()

    def _allowed(self, model: Model, rows: np.ndarray) -> np.ndarray:
        minimum = self.site.policy.min_subjects
        if self.site.masking is Masking.NONE:
            return self.site.data.groups[model.name].safe_alone(rows, minimum)
        return rows if len(rows) >= (1 if model.small_sites else minimum) else rows[:0]

    def _pooled(self) -> tuple[list[str], np.ndarray]:
        """The labels of the samples so far, and the other sites' overlaps of those."""
        assert self.others is not None
        labels = self.request.labels
        used = [n for n, label in enumerate(labels) if sample_of(label) not in self.pending]
        return [labels[n] for n in used], self.others[:, used][:, :, used]

    def _exposed(self, name: str, rows: np.ndarray) -> dict[str, set[str]]:
        new, minimum, found = self.released(name, rows), self.site.policy.min_subjects, []
        if new.alone and len(rows):
            # Without masks, nothing says how many others hid a person in an earlier total.
            unmasked = self.site.masking is Masking.NONE
            readable = [sample for sample in self.before if sample.alone or unmasked]
            found.append(differencing.exposed(readable, new, minimum))
        if self.others is not None:
            found.append(differencing.exposed(self.before, new, minimum, self._pooled()))
        return {unit: set().union(*(shown[unit] for shown in found)) for unit in UNITS}

    def _cover_needed(self, name: str, rows: np.ndarray) -> dict[str, int]:
        if self.others is None or not (history := self.site.history()):
            return {}
        new, (labels, others) = self.released(name, rows), self._pooled()
        gram = others[0] + differencing.overlaps([*self.before, new], labels)[0]
        return differencing.cover_needed(history, new, labels, gram, self.site.policy.min_subjects)

    def _without_company(self, name: str, rows: np.ndarray) -> np.ndarray:
        """`rows`, less those who are left out for the sake of people at another site."""
        who, scarce = self.site.identities, self.site.data.groups[name].scarce
        if not self._cover_needed(name, rows):
            count = self.site.policy.min_subjects
            return np.setdiff1d(rows, differencing.company(rows, who, count, scarce))
        people = np.array(who[UNITS[0]])
        # Sums are centred at each site, so a level that everyone here has weighs nothing in them.
        groups = {
            label: members
            for sample in self.site.history()
            for label, members in sample.groups(UNITS[0]).items()
            if label == sample.label or len(members) < len(sample.members[UNITS[0]])
        }
        # Whoever is in the most groups that still fall short goes first.
        while needed := self._cover_needed(name, rows):
            helps = sum(
                (np.isin(people[rows], groups.get(label, ())) for label in needed), 0 * rows
            )
            if not helps.any():
                break
            rows = np.setdiff1d(
                rows, differencing.company(rows[helps == helps.max()], who, 1, scarce)
            )
        return rows
