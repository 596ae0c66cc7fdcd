"""`where` and `views`: the part of a site's cohort that a study is about."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from augfedcbt.data.cells import to_number
from augfedcbt.data.cohort import Cohort
from augfedcbt.data.conditions import ORDERS, Condition
from augfedcbt.disclosure.declarations import Refusal
from augfedcbt.disclosure.split import Split, split_people
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import Group, SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Reading, Stage
from augfedcbt.studies.common.coding import column_texts
from augfedcbt.studies.common.design import as_number, level_key


def having(cohort: Cohort, condition: Condition) -> np.ndarray:
    """Which scans have the value that a condition names, or lie on its side of the bound."""
    texts = column_texts(cohort, condition.column, np.arange(len(cohort)))
    if condition.operator not in ORDERS:
        return np.array([level_key(text) == level_key(condition.value) for text in texts])
    numbers = np.array([as_number(text) for text in texts])
    if (words := np.isnan(numbers) & (texts != "")).any():
        raise Refusal(
            f"where compares {condition.column} with a number, but that column holds text there. "
            "Leave missing values empty and import it again, or use = and !=.",
            f"It holds {texts[words][0]!r}.",
        )
    return ORDERS[condition.operator](numbers, to_number(condition.value))


def scans_meeting(cohort: Cohort, where: Sequence[Condition]) -> np.ndarray:
    """The scans that have one of the `=` values of each column, and meet every other condition."""
    kept, equal = np.ones(len(cohort), bool), dict[str, np.ndarray]()
    for condition in where:
        has, column = having(cohort, condition), condition.column.casefold()
        if condition.operator == "=":
            equal[column] = has | equal.get(column, False)
        elif condition.operator == "!=":
            kept &= ~has & ~having(cohort, Condition(condition.column, "=", ""))
        else:
            kept &= has
    return np.flatnonzero(np.all([kept, *equal.values()], axis=0))


def first_scans_meeting(data: SiteData, where: Sequence[Condition]) -> np.ndarray:
    """Of the scans that are not set aside, each person's first that meets the conditions."""
    return data.first_scans(np.setdiff1d(scans_meeting(data.cohort, where), data.set_aside))


def split_where(site: SiteRun, data: SiteData, where: Sequence[Condition]) -> Split:
    """The site's people, split as if it had imported only the scans that meet the conditions."""
    scans = first_scans_meeting(data, where)
    if len(scans) < site.policy.min_subjects:
        return Split(scans, scans[:0], scans[:0])
    return split_people(data.cohort, site.name, site.settings, site.policy, scans)


@dataclass(frozen=True)
class Subset(Stage):
    """Narrows each cohort before the sites describe theirs. Nothing is sent.

    Attributes:
        where: For a study that releases no counts. In any other, `Enrol` applies the conditions,
            and lets a site with too few such people sit out.
        declared: No later stage says what the study reads.
    """

    views: tuple[str, ...] = ()
    where: tuple[Condition, ...] = ()
    declared: bool = True
    name, title, preliminary = "subset", "Choosing the views", True

    def reads(self) -> list[Reading]:
        columns = tuple(dict.fromkeys(condition.column for condition in self.where))
        reading = Reading("", columns, (), tuple(map(str, self.where)), self.views)
        return [reading] if self.declared else []

    def run(self, server: Server) -> None:
        """The sites narrow their cohorts by themselves."""

    def answers(self) -> Answers:
        return {}

    def prepare(self, site: SiteRun) -> None:
        if not self.views:
            return
        views = site.aligned_source().views
        if lacking := [view for view in self.views if view not in views]:
            raise Refusal(
                f"it has no view named {lacking[0]}. Choose from {', '.join(views)}, or have the "
                "site import that view."
            )
        site.views = tuple(view for view in views if view in self.views)

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not self.where:
            return data
        scans = first_scans_meeting(data, self.where)
        split = split_people(data.cohort, site.name, site.settings, site.policy, scans)
        return replace(data, groups={name: Group(rows) for name, rows in split._asdict().items()})
