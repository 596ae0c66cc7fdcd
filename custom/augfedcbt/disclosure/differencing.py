"""Two samples are equal, or differ by enough people that their difference shows nobody."""

import hashlib
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.disclosure import rules

# An import can rename a scan, give a name to another scan or correct a covariate, and each of
# those makes a sum differ by one person. So samples are compared in three ways.
UNITS = ("person", "scan", "record")
# By unit, a name for each scan of a cohort.
Identities = Mapping[str, Sequence[str]]
_LEVEL = "#"
_ROUNDING = 1e-6
# Any further sum raises everyone's leverage a little, and leaving people out cannot prevent that.
_NOTICEABLE = 0.04


@dataclass(frozen=True)
class Released:
    """A sample whose sums have left the site, or are about to.

    Attributes:
        label: Names the run and the sample, and so is the same at every site.
        alone: The server can read this site's own sums, and not only a masked total.
        members: By unit, who is in it.
        weights: For each of its model's columns, the members' centred values.
        weighted_alone: The server can read this site's own sums with those `weights` too.
        numbers: By the name of each numeric covariate, its position among the `weights`.
        levels: For each level of its model's categories, the positions of its members.
        summed: The blocks and views whose sums with covariates leave, each as "block/view".
        people_in_total: Of all sites, if the sums are masked.
    """

    label: str
    alone: bool
    members: Mapping[str, Sequence[str]]
    weights: Sequence[Sequence[float]] = ()
    summed: Sequence[str] = ()
    people_in_total: int = 0
    levels: Sequence[Sequence[int]] = ()
    weighted_alone: bool = True
    numbers: Mapping[str, int] = field(default_factory=dict)

    @property
    def run(self) -> str:
        return self.label.partition("/")[0]

    def groups(self, unit: str) -> dict[str, Sequence[str]]:
        """By label, its members and those of each level, as each has a sum of its own."""
        members = self.members.get(unit, ())
        levels = enumerate(self.levels if members else [()] * len(self.levels))
        return {self.label: members} | {
            f"{self.label}{_LEVEL}{number}": [members[position] for position in level]
            for number, level in levels
        }


def identities(cohort: Cohort) -> dict[str, Sequence[str]]:
    """Each scan of a cohort as it was loaded, in each of the `UNITS`."""
    scans = [hashlib.sha256(scan.data).hexdigest() for scan in cohort.networks]
    rows = zip(scans, *(cohort.covariates[name] for name in sorted(cohort.covariates)), strict=True)
    records = [hashlib.sha256(repr(row).encode()).hexdigest() for row in rows]
    return dict(zip(UNITS, (cohort.people or cohort.subjects, scans, records), strict=True))


def members_at(who: Identities, rows: Sequence[int] | np.ndarray) -> dict[str, list[str]]:
    """By unit, the names of the scans at these `rows`."""
    return {unit: [who[unit][row] for row in rows] for unit in UNITS}


def sample_of(label: str) -> str:
    """The label of the sample that a label of `Released.groups` belongs to."""
    return label.partition(_LEVEL)[0]


def distinct_labels(samples: Sequence[Released]) -> list[str]:
    """The labels of their groups, but for levels with the same people as an earlier group."""
    first: dict[object, str] = {}
    for sample in samples:
        by_unit = [sample.groups(unit) for unit in UNITS]
        for label in by_unit[0]:
            people = tuple(frozenset(groups[label]) for groups in by_unit)
            alike = people, sample.people_in_total
            first.setdefault(label if label == sample.label else alike, label)
    return list(first.values())


def overlaps(samples: Sequence[Released], labels: Sequence[str]) -> np.ndarray:
    """(units, labels, labels): how many of the site's people are in both of two samples."""
    return np.array([(m := _membership(samples, labels, unit)[1]).T @ m for unit in UNITS])


def exposed(
    before: Sequence[Released],
    new: Released,
    min_subjects: int,
    others: tuple[Sequence[str], np.ndarray] | None = None,
) -> dict[str, set[str]]:
    """By unit, whom the `new` sample would show, and show more clearly than those `before` did.

    Args:
        others: Labels, and the other sites' `overlaps` of them, to judge the masked total. Without
            it, the site's own sums are judged.
    """
    samples, found = [*before, new], {}
    labels = distinct_labels(samples) if others is None else others[0]
    earlier = np.array([sample_of(label) != new.label for label in labels])
    whole = np.array([sample_of(label) == label for label in labels])
    for position, unit in enumerate(UNITS):
        people, members = _membership(samples, labels, unit)
        gram = members.T @ members + (0 if others is None else others[1][position])
        of_samples = members[:, whole], gram[np.ix_(whole, whole)], earlier[whole]
        shown = _worse(*of_samples, rules.in_small_group, min_subjects)
        if new.levels and not whole[earlier].all():
            shown |= _worse(members, gram, earlier, rules.in_a_pair, min_subjects)
        if others is not None:
            apart = dict(zip(labels, _apart(gram)[list(labels).index(new.label)], strict=True))
            shown |= np.isin(people, _heavy_in_a_difference(before, new, unit, apart, min_subjects))
        elif new.weights and new.weighted_alone:
            sums = [
                (sample is not new, dict(zip(sample.members[unit], column, strict=True)))
                for sample in samples
                for column in sample.weights
                if sample.weighted_alone and unit in sample.members
            ]
            weights = np.array([[w.get(person, 0.0) for _, w in sums] for person in people])
            both, old = np.hstack([members, weights]), np.append(earlier, [o for o, _ in sums])
            shown |= _worse(both, both.T @ both, old, rules.too_influential, min_subjects)
        found[unit] = {people[row] for row in np.flatnonzero(shown)}
    return found


def _apart(gram: np.ndarray) -> np.ndarray:
    """From how many people each two samples share, by how many they differ."""
    return np.add.outer(gram.diagonal(), gram.diagonal()) - 2 * gram


def _heavy_in_a_difference(
    before: Sequence[Released],
    new: Released,
    unit: str,
    apart: Mapping[str, float],
    min_subjects: int,
) -> list[str]:
    """Whom two masked fits would show, as they differ by a sum that is weighted by covariates.

    The other sites' people in that sum are taken to be as spread out as this site's sample.

    Args:
        apart: By label, by how many people of all sites a sample differs from the `new` one.
    """
    fits = [
        sample
        for sample in before
        if sample.weights and new.weights and unit in sample.members and sample.label in apart
        if not (sample.summed and new.summed and set(sample.summed).isdisjoint(new.summed))
    ]
    heavy: list[str] = []
    for sample in fits:
        corrected = _corrected(sample, new, unit, min_subjects)
        heavy += corrected
        if not (apart[sample.label] or corrected or _more_sums(new, sample)):
            return []  # Such sums have left before.
        for one, other in ((sample, new), (new, sample)):
            names, weights = np.array(one.members[unit]), np.array(one.weights).T
            only = ~np.isin(names, other.members[unit])
            typical = weights.T @ weights / len(weights)
            gram = weights[only].T @ weights[only] + (apart[sample.label] - only.sum()) * typical
            leverage = rules.leverages(weights[only], gram)
            heavy += names[only][rules.too_influential(leverage, min_subjects)].tolist()
    return heavy


def _more_sums(new: Released, earlier: Released) -> bool:
    return len(new.weights) > len(earlier.weights) or len(new.levels) > len(earlier.levels)


def _corrected(earlier: Released, new: Released, unit: str, min_subjects: int) -> list[str]:
    """Who has most of the change to some number. Two fits differ by a sum with those weights."""
    names, then, now = np.intersect1d(earlier.members[unit], new.members[unit], return_indices=True)
    corrected: list[str] = []
    for name in earlier.numbers.keys() & new.numbers.keys() if len(names) > 2 else ():
        # Each study centres and scales a number in its own way.
        old = np.column_stack(
            [np.ones(len(names)), np.take(earlier.weights[earlier.numbers[name]], then)]
        )
        values = np.take(new.weights[new.numbers[name]], now)
        change = values - old @ np.linalg.lstsq(old, values)[0]
        if change @ change > _ROUNDING**2 * len(names):
            share = change**2 / (1 - rules.leverages(old)).clip(_ROUNDING) / (change @ change)
            corrected += names[rules.too_influential(share, min_subjects)].tolist()
    return corrected


def cover_needed(
    before: Sequence[Released],
    new: Released,
    labels: Sequence[str],
    gram: np.ndarray,
    min_subjects: int,
) -> dict[str, int]:
    """By the label of a group of those samples `before`, how many more of it must be left out.

    Some of a sample's people may have been at a site that has since stayed away, and nobody here
    knows their levels. So each level must differ between the two totals by enough people besides.

    Args:
        gram: The total of the sites' `overlaps` of these `labels`, for the unit "person".
    """
    place = {label: number for number, label in enumerate(labels)}
    now = [place[label] for label in labels if sample_of(label) == new.label]
    shared, apart = gram[:, place[new.label]], _apart(gram)
    needed = {}
    for sample in before if min_subjects > 2 else ():
        absent = sample.people_in_total - round(gram.diagonal()[place[sample.label]])
        if not (absent or apart[place[sample.label], place[new.label]] or _more_sums(new, sample)):
            return {}  # Such sums have left before.
        wanted = dict.fromkeys(sample.groups(UNITS[0]), (min_subjects - 1) * bool(new.levels))
        enough = max(min_subjects, rules.PEOPLE_FOR_A_COLUMN * len(sample.weights))
        wanted[sample.label] = enough - absent
        for label in wanted.keys() & place.keys() if absent > 0 else ():
            short = wanted[label] - apart[place[label], now].min()
            needed[label] = round(min(short, shared[place[label]]))
    return {label: count for label, count in sorted(needed.items()) if count > 0}


def without_exposure(
    rows: np.ndarray,
    who: Identities,
    find_exposed: Callable[[np.ndarray], Mapping[str, set[str]]],
    still_allowed: Callable[[np.ndarray], np.ndarray],
    scarce: np.ndarray | None = None,
    before: Sequence[Released] = (),
) -> np.ndarray:
    """`rows`, less as few people as it takes to expose nobody. It may be nobody.

    Someone who is exposed by being in the sample leaves it. Someone who is exposed by being absent
    gets company, always in the same order, so a repeated study leaves out the same people.

    Args:
        still_allowed: Takes out of some rows whom the other rules then exclude.
        scarce: As for `company`.
        before: The earlier samples. Company is taken from the exposed person's levels in those.
    """
    while len(rows := still_allowed(rows)):
        shown = find_exposed(rows)
        if not any(shown.values()):
            break
        inside = [row for row in rows if any(who[unit][row] in shown[unit] for unit in UNITS)]
        leaving = inside or company(_alike(rows, who, shown, before), who, 1, scarce)
        rows = np.setdiff1d(rows, leaving)
    return rows


def _alike(
    rows: np.ndarray, who: Identities, shown: Mapping[str, set[str]], before: Sequence[Released]
) -> np.ndarray:
    """Those of `rows` who would best hide someone who is `shown`: those in the same groups."""
    unit = next(unit for unit in UNITS if shown[unit])
    person, names = min(shown[unit]), np.array(who[unit])[rows]
    groups = [group for sample in before for group in sample.groups(unit).values()]
    unshared = sum((np.isin(names, group) != (person in group) for group in groups), 0 * rows)
    # Company that all differs from the person in one way could be told apart by that.
    return rows if unshared.min() and len(rows) % 2 else rows[unshared == unshared.min()]


def company(rows: np.ndarray, who: Identities, count: int, scarce: np.ndarray | None) -> list[int]:
    """Those of `rows` who are the first to be left out, so that someone absent is not alone.

    Args:
        scarce: For each scan, whether it is in a level that has few people to spare.
    """
    order = sorted(rows, key=lambda row: (scarce is not None and scarce[row], who["scan"][row]))
    return order[:count]


def _membership(
    samples: Sequence[Released], labels: Sequence[str], unit: str
) -> tuple[list[str], np.ndarray]:
    """Everyone in any of the samples, and (people, labels) whether they are in each."""
    members = {k: set(group) for sample in samples for k, group in sample.groups(unit).items()}
    people = sorted(set().union(*members.values()))
    table = [[person in members.get(label, ()) for label in labels] for person in people]
    return people, np.array(table, dtype=float).reshape(len(people), len(labels))


def _worse(
    weights: np.ndarray,
    gram: np.ndarray,
    earlier: np.ndarray,
    past_limit: Callable[[np.ndarray, int], np.ndarray],
    min_subjects: int,
) -> np.ndarray:
    """Who is past a limit on leverage, and further than the `earlier` sums alone left them."""
    now = rules.leverages(weights, gram)
    before = rules.leverages(weights[:, earlier], gram[np.ix_(earlier, earlier)])
    return past_limit(now, min_subjects) & (now > before + _NOTICEABLE)
