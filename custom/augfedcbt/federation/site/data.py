"""A site's scans and groups of people, as the opening stages leave them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.screening import ByRule
from augfedcbt.disclosure.split import Counts


@dataclass(frozen=True)
class Group:
    """Some of a site's people, as the opening stages have left them.

    Attributes:
        rows: Their scans' positions in the cohort.
        design: Every scan's (scans, columns) covariates, if these people are in a model.
        members: (scans, levels): who has each level of the model's categories.
        numbers: By the name of each numeric covariate, its first column in the `design`.
        parts: The names of the groups that it is made up of, if the mean of each can be read.
        strata: Every scan's scanner, numbered from 0, if these people are in a model.
        scarce: The scans in a level that has few people to spare.
        views: The positions of the views that are summed; by default, all.
        outcomes: Every scan's (scans, columns) values of the columns that the model tests.
        recorded_as: An earlier group that has the same people at every site, if there is one.
        gaps: By block, the features that someone in the study lacks.
        admitted: How the server may read their sums: "pooled", "alone" or, as yet, neither.
        judged_against: The earlier samples that it was admitted beside. None if only single
            scores of it leave, which the ledger does not record.
        people_in_total: Of all sites, once they are admitted.
        exposed: The features that would show a few people even in the masked total.
        by_level: Its plain sums leave beside those of its model, which gives each level's own.
        folds: Sums of its edges leave beside sums of their regions, or of one another.
        summed: What the ledger notes of its sums. See `Released`.
        differenced: By block, the features that its difference from another sample would show.
    """

    rows: np.ndarray
    design: np.ndarray | None = None
    members: np.ndarray | None = None
    numbers: Mapping[str, int] = field(default_factory=dict)
    parts: Sequence[str] = ()
    strata: np.ndarray | None = None
    scarce: np.ndarray | None = None
    views: Sequence[int] | None = None
    outcomes: np.ndarray | None = None
    recorded_as: str = ""
    gaps: ByRule = field(default_factory=dict)
    admitted: str = ""
    judged_against: Sequence[str] | None = None
    people_in_total: int = 0
    exposed: ByRule | None = None
    folds: bool = False
    by_level: bool = False
    summed: Sequence[str] = ()
    differenced: ByRule = field(default_factory=dict)

    def safe_alone(self, rows: np.ndarray, min_subjects: int) -> np.ndarray:
        """Those of `rows` whose sums the site can release by itself."""
        if self.design is None or self.members is None or self.strata is None:
            return rows if len(rows) >= min_subjects else rows[:0]
        model = self.design[rows], self.members[rows], self.strata[rows]
        return rows[rules.safe_alone(*model, min_subjects)]


@dataclass(frozen=True)
class SiteData:
    """A site's scans as the stages so far have left them.

    Attributes:
        cohort: Every scan, in the agreed order of regions and views and the source's units.
        groups: By name: "train", "validation" and "test", and then any further models' people.
        set_aside: The positions of the scans that no model may count or use.
    """

    cohort: Cohort
    groups: Mapping[str, Group]
    set_aside: Sequence[int] = ()

    @property
    def counts(self) -> Counts:
        return Counts(**{name: len(self.groups[name].rows) for name in Counts.model_fields})

    @property
    def train(self) -> np.ndarray:
        """The positions of the training people's scans."""
        return self.groups["train"].rows

    @property
    def models(self) -> list[str]:
        """The names of the groups that are in a model."""
        return [name for name, group in self.groups.items() if group.design is not None]

    def parts_of(self, name: str) -> list[np.ndarray]:
        """For each of a group's `parts`, which of its people are in that."""
        group = self.groups[name]
        return [np.isin(group.rows, self.groups[part].rows) for part in group.parts]

    def with_all_models_training(self) -> "SiteData":
        """The same data, in which "train" has each person who is in any model."""
        rows = np.unique(np.concatenate([self.groups[name].rows for name in self.models]))
        return self.with_group("train", rows=self.first_scans(rows))

    def first_scans(self, rows: np.ndarray) -> np.ndarray:
        """Each person's first scan among these `rows`."""
        people = np.array(self.cohort.people or self.cohort.subjects)[rows]
        return rows[np.sort(np.unique(people, return_index=True)[1])]

    def with_group(self, name: str, **changes: Any) -> "SiteData":
        """The same data, with these attributes of one group changed."""
        return replace(self, groups={**self.groups, name: replace(self.groups[name], **changes)})
