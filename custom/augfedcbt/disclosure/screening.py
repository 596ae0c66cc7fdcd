"""Brain values whose sums would show a few people, and what takes their place."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import differences, features, n_features
from augfedcbt.disclosure import rules

# By rule, (views, features): how many people are its exceptions, or whether those are too few.
ByRule = Mapping[str, np.ndarray]
SPARSE_EDGES, FOLDED_EDGES = "edges", "folded"
SOLVABLE_EDGES = "solvable"
# It is (views, 1), and marks the views whose edges are differences of regions, `|a_i - a_j|`.
DIFFERENCES = "differences"
# Likewise, the views whose edges are 0 or 1.
BINARY_EDGES = "binary"
# Of the largest edge. Matrices are often saved with few decimals.
_LINE_TOLERANCE = 1e-2


def dominated(block: str) -> str:
    """The name of the rule for a block's features in which one person has most of the variance."""
    return f"{block} dominated"


def exposed_features(counts: ByRule, people: int, n_regions: int, min_subjects: int) -> ByRule:
    """Which features to withhold, from the `Screen.exceptions` of all that the server can read."""
    exposed = {rule: rules.too_few(count, min_subjects) for rule, count in counts.items()}
    if DIFFERENCES in counts:
        exposed[DIFFERENCES] = (counts[DIFFERENCES] > 0.5) & (min_subjects > 2)
        if rules.solvable_edges(people, n_regions, min_subjects):
            # The squares of those that nobody folds give the products of all pairs of regions.
            exposed[SOLVABLE_EDGES] = exposed[DIFFERENCES] | np.zeros_like(exposed[FOLDED_EDGES])
    if BINARY_EDGES in counts:
        solvable = (counts[BINARY_EDGES] > 0.5) & rules.solvable_binary_edges(people, min_subjects)
        exposed[SOLVABLE_EDGES] = exposed.get(SOLVABLE_EDGES, False) | solvable
        del exposed[BINARY_EDGES]
    for block in (rule for rule in counts if dominated(rule) in counts):
        marks = exposed[dominated(block)] = exposed[dominated(block)] & (min_subjects > 2)
        # A template's mean has no covariates to give, so these edges must not pass for sparse.
        rule = SOLVABLE_EDGES if block == "edges" else block
        exposed[rule] = exposed[rule] | marks
    return exposed


def exposed_by_difference(
    rule: str, found: np.ndarray, present: int, absent: int, n_regions: int, min_subjects: int
) -> np.ndarray:
    """Which features the sums over the people by whom two samples differ would show them in.

    Args:
        found: The total of `Screen.exceptions_among` those people.
        present, absent: How many of them are still in a cohort, and how many are not. Any of the
            latter may have been an exception.
    """
    counts, at_risk = found
    if rule in (BINARY_EDGES, DIFFERENCES):
        people = present + absent
        if rule == BINARY_EDGES:
            solvable = rules.solvable_binary_edges(people, min_subjects)
        else:
            solvable = rules.solvable_edges(people, n_regions, min_subjects)
        shown = people > 0 and solvable and at_risk.item() > 0.5
        return np.full(n_features("edges", n_regions), shown)
    few = counts < min_subjects - 0.5
    return few & (at_risk > 0.5) & ((counts > 0.5) | (absent > 0)) & (min_subjects > 2)


def levels_at_least(members: np.ndarray, present: np.ndarray, min_subjects: int) -> np.ndarray:
    """(levels, features): lower bounds, up to the minimum, on how many of a level have a feature.

    Exact counts would tell the levels of someone who lacks a feature, or has just one of two.

    Args:
        members, present: (people, levels) and (people, features).
    """
    lacking = len(present) - present.sum(axis=0)
    enough = (lacking >= min_subjects) & (members.T @ present >= min_subjects)
    bounds = (members.sum(axis=0)[:, None] - lacking).clip(0, min_subjects)
    return np.where(enough, min_subjects, bounds)


def _is_binary(edges: np.ndarray) -> int:
    """1 if (people, edges) have only 0 and 1, and else 0."""
    # The first person rules out nearly every weighted network.
    others = (((np.abs(some) > 0) & (some != 1)).any() for some in (edges[:1], edges))
    return int(not any(others) and (edges == 1).any())


@dataclass(frozen=True)
class Screen:
    """Some scans of a cohort, under the rules for sparse values and for folded edges.

    Attributes:
        views: The positions of the views that are summed; by default, all.
        outcomes: Every scan's (scans, columns) values of the block "columns", which has one view.
    """

    cohort: Cohort
    rows: np.ndarray
    views: Sequence[int] | None = None
    outcomes: np.ndarray | None = None

    def values(self, block: str) -> Iterator[np.ndarray]:
        """For each view, a block's (people, features), with NaN where a person has none."""
        if block == "columns":
            assert self.outcomes is not None
            return iter([self.outcomes[self.rows]])
        return features(self.cohort, block, self.rows, self.views)

    def exceptions(self, with_folds: bool, blocks: Sequence[str] = ()) -> dict[str, np.ndarray]:
        """By rule, how many of these people a sum of each feature would show.

        Args:
            with_folds: The sums are a model's, so its rules apply too.
            blocks: By default the edges, and the measures if there are any.
        """
        blocks = blocks or ["edges", *([] if self.cohort.measures is None else ["measures"])]
        counts, views = defaultdict[str, list](list), self.views or range(len(self.cohort.views))
        for block in blocks:
            for view, values in zip(views, self.values(block), strict=False):
                counts[block].append(rules.departures(values)[0].sum(axis=0))
                if with_folds:
                    squares = rules.squares_about_mean(values)
                    counts[dominated(block)].append(rules.dominates(*squares).astype(int))
                if with_folds and block == "edges":
                    folded, mark = self._folds(view, values)
                    counts[FOLDED_EDGES].append(folded)
                    counts[DIFFERENCES].append([mark])
                    counts[BINARY_EDGES].append([_is_binary(values)])
        return {rule: np.array(by_view) for rule, by_view in counts.items()}

    def exceptions_among(
        self, chosen: np.ndarray, rule: str, view: int
    ) -> tuple[np.ndarray, np.ndarray]:
        """For each feature, how many `chosen` people are exceptions, and whether any may be."""
        block = "edges" if rule in (FOLDED_EDGES, DIFFERENCES, BINARY_EDGES) else rule
        values = next(features(self.cohort, block, self.rows, [view]))
        if rule == BINARY_EDGES:
            return np.zeros(1), np.array([_is_binary(values)])
        if rule == DIFFERENCES:
            return np.zeros(1), np.array([len(values) and self._folds(view, values)[1]])
        if not len(values):
            return np.zeros(values.shape[1]), np.zeros(values.shape[1])
        if rule == FOLDED_EDGES:
            folded = self._folded(view, values)
            return folded[chosen].sum(axis=0), folded.sum(axis=0) > 0
        # Among a few people, zero may be the commonest value although it is not among all.
        departing, present = rules.departures(values)[0], ~np.isnan(values)
        departing &= np.where(departing.sum(axis=0) < present.sum(axis=0), True, values != 0)
        return departing[chosen].sum(axis=0), (present & ~departing).any(axis=0)

    def present(self, block: str) -> np.ndarray:
        """(people, views, features): whether each person has each value."""
        return np.stack([~np.isnan(view) for view in self.values(block)], axis=1)

    def smoothed(self, block: str, view: int, values: np.ndarray, exposed: ByRule) -> np.ndarray:
        """One view's (people, features), in which each exception has the ordinary value.

        A sparse or dominated feature gets its commonest value. A folded edge gets the opposite
        sign, so that its sum follows from those of its two regions.
        """
        marks = [exposed[rule][view] for rule in (block, dominated(block)) if rule in exposed]
        if (sparse := np.any(marks, axis=0)).any():
            departing, commonest = rules.departures(values[:, sparse])
            values[:, sparse] = np.where(departing, commonest, values[:, sparse])
        if block == "edges" and FOLDED_EDGES in exposed and exposed[FOLDED_EDGES][view].any():
            raw = next(features(self.cohort, "edges", self.rows, [view]))
            values[self._folded(view, raw) & exposed[FOLDED_EDGES][view]] *= -1
        return values

    def positions(self, view: int, edges: np.ndarray) -> np.ndarray | None:
        """The (people, R) values that a view's `edges` are the distances between, if they are."""
        limit = _LINE_TOLERANCE * np.fmax.reduce(edges, axis=None, initial=0)
        for positions in self._likely_positions(view):
            error = np.abs(differences(positions))
            error -= edges
            if not (np.abs(error, out=error) > limit).any():
                return positions
        return None

    def _folds(self, view: int, edges: np.ndarray) -> tuple[np.ndarray, int]:
        """How many people fold each of a view's edges, and 1 if those are differences."""
        if (positions := self.positions(view, edges)) is not None:
            return rules.rarer_side(differences(positions)).sum(axis=0), 1
        # ComBat on edges only shifts and scales each one, which leaves their squares as telling.
        rescaled = self.cohort.harmonized_to and self.cohort.edges == "morphological"
        return np.zeros(edges.shape[1], int), int(bool(rescaled))

    def _folded(self, view: int, edges: np.ndarray) -> np.ndarray:
        """Which of (people, edges) are on the rarer side. None are, unless edges are distances."""
        if (positions := self.positions(view, edges)) is None:
            return np.zeros(edges.shape, bool)
        return rules.rarer_side(differences(positions))

    def _likely_positions(self, view: int) -> Iterator[np.ndarray]:
        """Regional values, (people, R), that the edges may be the differences of.

        A network gives them away, up to their sign, as the distances from its outermost region.
        """
        if self.cohort.measures is not None:
            yield self.cohort.measures[self.rows, :, view]
        networks = np.nan_to_num(self.cohort.networks[self.rows, ..., view])
        outermost = networks.max(axis=2).argmax(axis=1)
        lines = networks[np.arange(len(networks)), outermost].astype(np.float64)
        lines -= lines.mean(axis=1, keepdims=True)
        usual = np.linalg.svd(lines, full_matrices=False)[2][0]
        yield lines * np.where(lines @ usual < 0, -1, 1)[:, None]
