"""Keeps people out of templates whose edges are differences of regions, `|a_i - a_j|`.

A person has R values in such a view, and a mean network has R(R - 1) / 2 entries. The mean of a few
people can therefore be solved for them, and made-up people take their place. In the mean of many,
the triangles still give an edge that one person alone has folded, so that edge is unfolded.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from augfedcbt.data.features import differences, features
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.screening import Screen
from augfedcbt.names import random_stream

# A mean network is taken to be past solving once it has this many unknowns for each edge.
UNKNOWNS_FOR_AN_EDGE = 4
# The key of `TemplateScreen.exceptions` among the other rules' counts, and of its verdict.
QUIET_EDGES = "quiet"
_ROUNDING = 1e-6


@dataclass(frozen=True)
class TemplateScreen:
    """Some people, under the rules for a mean over them and all their views.

    Attributes:
        parts: For each level whose own mean can be read too, who is in it.
        people_in_total, pooled_quiet: If the server reads only a masked total: its people, and the
            edges to which too few of them are `exceptions`.
        apart: By how many people they differ from each earlier template that had some of them.
        rescalings: How many earlier templates were of just these networks, with other scales.
        design: Their (people, columns) covariates, if the mean is weighted by any.
        site, secret: These key the random draws.
    """

    screen: Screen
    min_subjects: int
    parts: Sequence[np.ndarray] = ()
    people_in_total: int = 0
    pooled_quiet: np.ndarray | None = None
    apart: Sequence[int] = ()
    rescalings: int = 0
    design: np.ndarray | None = None
    site: str = ""
    secret: int = 0

    def exceptions(self) -> np.ndarray:
        """(1 + parts, edges): how many have each folded in some view, or have it in another."""
        found = self._in_other_views.copy()
        for values in self._positions.values():
            found |= rules.rarer_side(differences(values))
        return np.array([found[members].sum(axis=0) for members in self._groups])

    @cached_property
    def people_needed(self) -> float:
        """The fewest people whose several means could not be solved for them."""
        if not self._positions:
            return 0
        edges = np.count_nonzero(self._in_other_views.sum(axis=0) < self.min_subjects)
        return UNKNOWNS_FOR_AN_EDGE * edges / (self._n_regions * len(self._positions))

    @cached_property
    def n_stand_ins(self) -> int:
        """Everyone, if the mean could be solved. Else enough to hide its change from an earlier."""
        if not (needed := self.people_needed):
            return 0
        people, total = len(self.screen.rows), max(self.people_in_total, len(self.screen.rows))
        if total < needed:
            return people
        close = self.apart and (min(self.apart) < needed or self._isolated.any())
        # Each mean with other scales lets one more view be taken out.
        views = len(self._positions)
        share = 1 - self.rescalings / views
        thinned = self.rescalings > 0 and views > 1
        if close or (thinned and (share <= 0.5 or total * share < needed or self._isolated.any())):
            return min(max(math.ceil(needed * people / total), self.min_subjects), people)
        return 0

    @property
    def unfolds(self) -> bool:
        """Whether some edges are to be unfolded. Those of stand-ins alone need not be."""
        return bool(
            self._positions and self.n_stand_ins < len(self.screen.rows) and self._isolated.any()
        )

    def safe_edges(self) -> Iterator[tuple[int, np.ndarray]]:
        """Each view that has to change, and its (people, edges). An unfolded edge is negative."""
        people = len(self.screen.rows)
        # Known draws would mark each person's place in a sum that is weighted by covariates.
        hides = self.n_stand_ins < people or self.design is not None
        random = random_stream(self.secret if hides else 0, self.site, "stand-ins")
        replaced = random.permutation(people) < self.n_stand_ins
        for view, values in self._positions.items():
            if self.n_stand_ins:
                signed = differences(with_stand_ins(values, replaced, self.design, random))
                edges = np.abs(signed)
            elif self.unfolds:
                signed, edges = differences(values), self._edges(view)
            else:
                return
            if self.unfolds:
                edges[rules.rarer_side(signed) & self._isolated] *= -1
            yield view, edges

    @cached_property
    def _isolated(self) -> np.ndarray:
        """(people, edges): where a fold would be all that is left of some mean's edge."""
        quiet = self.pooled_quiet
        quiet = self.exceptions() < self.min_subjects if quiet is None else quiet
        by_group = zip(self._groups, map(self._explained, quiet), strict=False)
        return np.any([np.outer(members, edges) for members, edges in by_group], axis=0)

    def _explained(self, quiet: np.ndarray) -> np.ndarray:
        """Those `quiet` edges, which have few exceptions, whose ordinary part the others give."""
        if not 0 < quiet.sum() <= len(self._positions) * self._n_regions:
            return quiet
        first, second = (ends[quiet] for ends in np.triu_indices(self._n_regions, 1))
        ends = np.eye(self._n_regions)[first] - np.eye(self._n_regions)[second]
        signs = [np.sign(np.median(v @ ends.T, axis=0)) for v in self._positions.values()]
        explained = quiet.copy()
        leverage = rules.leverages(np.hstack([sign[:, None] * ends for sign in signs]))
        explained[quiet] = leverage < 1 - _ROUNDING
        return explained

    @cached_property
    def _positions(self) -> dict[int, np.ndarray]:
        """For each view whose edges are differences, the (people, R) values that they are of."""
        views = range(len(self.screen.cohort.views)) if self.min_subjects > 2 else ()
        found = {view: self.screen.positions(view, self._edges(view)) for view in views}
        return {view: values for view, values in found.items() if values is not None}

    @cached_property
    def _in_other_views(self) -> np.ndarray:
        """(people, edges): whose own value enters an edge through a view of another kind.

        A view that varies less between people than the differences do would hide nothing.
        """
        found = np.zeros((len(self.screen.rows), math.comb(self._n_regions, 2)), bool)
        others = set(range(len(self.screen.cohort.views))) - set(self._positions)
        to_hide = [_variation(self._edges(view)) for view in self._positions if others]
        for edges in map(self._edges, others):
            if _variation(edges) >= min(to_hide, default=0):
                found |= rules.departures(edges)[0]
        return found

    @property
    def _groups(self) -> list[np.ndarray]:
        return [np.ones(len(self.screen.rows), bool), *self.parts]

    @property
    def _n_regions(self) -> int:
        return len(self.screen.cohort.regions)

    def _edges(self, view: int) -> np.ndarray:
        return next(features(self.screen.cohort, "edges", self.screen.rows, [view]))


def _variation(edges: np.ndarray) -> float:
    """Between people, in units of the view's mean edge, as a template has it."""
    return float(np.median(edges.std(axis=0)) / (np.abs(edges).mean() or 1))


def with_stand_ins(
    values: np.ndarray, replaced: np.ndarray, design: np.ndarray | None, random: np.random.Generator
) -> np.ndarray:
    """(people, R) `values`, in which the `replaced` people are random draws.

    A draw depends on nothing but each region's fit on the `design` and its mean absolute residual.
    The fit is kept exactly.
    """
    columns = np.column_stack([np.ones(len(values)), *([] if design is None else [design])])
    inverse = np.linalg.pinv(columns)

    def residuals(table: np.ndarray) -> np.ndarray:
        return table - columns @ (inverse @ table)

    real = residuals(values)
    # What all of a person's regions share cancels in the edges, and is no part of their spread.
    spread = np.abs(real - np.median(real, axis=1, keepdims=True)).mean(axis=0)
    df_resid = max(len(values) - np.linalg.matrix_rank(columns), 1)
    made = random.normal(size=values.shape) * spread * np.sqrt(np.pi / 2 * len(values) / df_resid)
    return values + residuals(np.where(replaced[:, None], made - real, 0))
