"""The gate: a stage gets only an admitted sample, and can send only what was aggregated over it."""

from collections.abc import Callable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from augfedcbt.data.features import as_networks, features, strengths
from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Refusal, Sent
from augfedcbt.disclosure.screening import (
    FOLDED_EDGES,
    SOLVABLE_EDGES,
    SPARSE_EDGES,
    ByRule,
    Screen,
)
from augfedcbt.disclosure.stand_ins import TemplateScreen

# What is the outcome of an algorithm rather than a sum, and so cannot be checked as one.
_FITTED_KINDS = {Kind.WEIGHTS, Kind.TEMPLATE, Kind.METRICS, Kind.SCORES, Kind.SITE_EFFECTS}


@dataclass(frozen=True)
class Aggregate:
    """A value that was computed over a whole sample. Only a `Sample` makes one.

    Attributes:
        value: An array or a number, or a dict of them.
        samples: The one that it is of, or those of a `joined` one's parts.
        is_sum: It was made of sums that the gate checked.
    """

    value: Any
    samples: tuple["Sample", ...]
    is_sum: bool

    @property
    def sample(self) -> "Sample":
        """The one sample that it is of."""
        (sample,) = self.samples
        return sample

    @staticmethod
    def of(function: Callable[..., Any], *parts: "Aggregate") -> "Aggregate":
        """What `function` makes of the values of `parts`, which are all of one sample."""
        (sample,) = {part.sample for part in parts}
        value = function(*(part.value for part in parts))
        return Aggregate(value, (sample,), all(part.is_sum for part in parts))

    @staticmethod
    def joined(
        parts: Mapping[str, "Aggregate"], shapes: Mapping[str, tuple[int, ...]] | None = None
    ) -> "Aggregate":
        """Aggregates of any samples as one field, which is a dict.

        Args:
            shapes: Of every key of the field. One that has no part gets zeros.
        """
        zeros = {key: np.zeros(shape) for key, shape in (shapes or {}).items() if key not in parts}
        samples = dict.fromkeys(sample for part in parts.values() for sample in part.samples)
        values = zeros | {key: part.value for key, part in parts.items()}
        return Aggregate(values, tuple(samples), all(part.is_sum for part in parts.values()))

    @staticmethod
    def stack(parts: "list[Aggregate]") -> "Aggregate":
        """`parts` along a new first axis."""
        return Aggregate.of(lambda *values: np.array(values), *parts)

    def require_fit_for(self, sent: Sent, masked: bool) -> None:
        """Refuse to be sent as a field that is declared so, unless its rules hold there."""
        if not self.is_sum and sent.kind not in _FITTED_KINDS:
            raise careless(f"as {sent.kind} something that is not a sum over its people")
        if not masked and any(sample.pooled for sample in self.samples):
            raise careless("in the clear a sum that is safe only in the total over sites")


@dataclass(eq=False)
class Sample:
    """People whom the gate has admitted, with values that can be summed over them.

    Attributes:
        name: Such as "train" or "test".
        pooled: It was admitted as a part of a masked total, and nothing of it may leave unmasked.
        people_in_total: The people behind what the server can read of it.
        design: Their (people, columns) covariates, if the study has a model.
        strata: Their scanners, numbered from 0. A model has a fixed effect for each.
        gaps: By block, the (views, features) that someone in the study lacks.
    """

    name: str
    _screen: Screen
    _view_scale: tuple[float, ...]
    min_subjects: int
    pooled: bool
    people_in_total: int
    _exposed: Callable[[str], ByRule]
    _keys: Callable[[], np.ndarray]
    strata: np.ndarray
    design: np.ndarray | None = None
    gaps: ByRule = field(default_factory=dict)
    _for_templates: Callable[[], TemplateScreen] | None = None
    _weights_sent: list[np.ndarray] = field(default_factory=list)

    def __post_init__(self) -> None:
        self._cohort, self._rows = self._screen.cohort, self._screen.rows
        people = len(set(self._rows.tolist()))
        if (self.people_in_total if self.pooled and people else people) < self.min_subjects:
            raise careless(f"a figure of fewer than {self.min_subjects} people")

    def __len__(self) -> int:
        return len(self._rows)

    def has_the_people_of(self, other: "Sample") -> bool:
        """Whether both have the same scans, in the same order."""
        return np.array_equal(self._rows, other._rows)

    # What a stage may read. Values that a sum would show have been taken out.

    def values(self, block: str) -> Iterator[np.ndarray]:
        """For each view, (people, features) in the source's units, 0 where they are `withheld`.

        A value that a person lacks is NaN.

        Args:
            block: "edges", "measures", "strengths", or "columns" for a model's outcomes.
        """
        views = self._screen.values(block)
        if block == "strengths":
            views = map(self._strengths, range(len(self._cohort.views)))
        for withheld, values in zip(self.withheld(block), views, strict=True):
            values[:, withheld] = 0
            yield values

    def withheld(self, block: str) -> np.ndarray:
        """Which of (views, features) of a block are withheld."""
        applied = [block, *((FOLDED_EDGES, SOLVABLE_EDGES) if block == "edges" else ())]
        exposed = self._exposed(block)
        return np.any([exposed[rule] for rule in applied if rule in exposed], axis=0)

    @cached_property
    def networks(self) -> np.ndarray:
        """(people, R, R, views) in the templates' units, such that their mean shows nobody.

        A sparse edge has its commonest value. `TemplateScreen` may put in stand-ins, or unfold.
        """
        networks, sparse = self._scaled(), self.exposed[SPARSE_EDGES]
        for view, edges in self._for_templates().safe_edges() if self._for_templates else ():
            networks[..., view] = as_networks(edges / self._view_scale[view])
        for view in np.flatnonzero(sparse.any(axis=1)).tolist():
            edges = networks[:, *np.triu_indices(networks.shape[1], 1), view]
            edges = self._screen.smoothed("edges", view, edges, {SPARSE_EDGES: sparse})
            networks[..., view] = as_networks(edges)
        return networks

    @property
    def exposed(self) -> ByRule:
        """By rule, the edges whose sums would show a few people."""
        return self._exposed("edges")

    def blurring_weights(self, present: np.ndarray) -> np.ndarray:
        """For sums of covariates over those `present`, (people, features). See the rule."""
        limits = self.people_in_total, self.min_subjects
        return rules.blurring_weights(present, self._keys(), self._in_small_gap, *limits)

    @cached_property
    def _in_small_gap(self) -> np.ndarray:
        present = ~np.isnan(self._cohort.networks)[self._rows]
        return rules.in_small_gap(present.reshape(len(self), -1), self.min_subjects)

    @property
    def most_sums(self) -> int:
        """How many differently weighted sums of these people may leave."""
        return rules.most_sums(self.people_in_total)

    def may_weigh(self, weights: np.ndarray) -> bool:
        """Whether sums with these (people,) or (people, sums) `weights` would show nobody.

        Several sums in a masked total are judged with the other sites' weights, in `CheckModels`.
        """
        weights = weights.reshape(len(weights), weights[0].size)
        if self.pooled and self.design is not None:
            return True
        # The other sites' people are taken to weigh as much as this site's median one.
        others = (self.people_in_total - len(self)) * np.median(weights**2, axis=0)
        leverage = rules.leverages(weights, weights.T @ weights + np.diag(others))
        return not rules.too_influential(leverage, self.min_subjects).any()

    def may_reweigh(self, weights: np.ndarray) -> bool:
        """Whether sums with all these (sums, people, ...) `weights`, and a plain one, show nobody.

        Two sums with nearly the same weights differ by whoever's weight has changed most.
        """
        table = weights.reshape(len(weights), -1)
        changes = np.diff(table, axis=0, prepend=table[0].mean())
        sizes = np.linalg.norm(changes, axis=1, keepdims=True)
        changes = changes / np.where(sizes > 1e-12 * np.linalg.norm(table[0]), sizes, np.inf)
        plain = np.full(table.shape[1], table.shape[1] ** -0.5)
        here = rules.leverages(np.column_stack([plain, *changes]))
        # The other sites' people are taken to be like this site's, but for the one who is judged.
        others = (self.people_in_total - len(self)) / max(len(self) - 1, 1)
        leverage = here / (here + (1 - here) * (1 + others))
        return not rules.in_small_group(leverage, self.min_subjects).any()

    # What a stage may send.

    def sum(self, values: np.ndarray, weights: np.ndarray | None = None) -> Aggregate:
        """The sum of (people, ...) `values`.

        Args:
            weights: (people,) for one weighted sum, or (people, sums) for several, which are then
                the first axis.
        """
        self._require_everyone(values)
        if weights is None:
            return Aggregate(values.sum(axis=0, dtype=np.float64), (self,), True)
        self._require_spread(weights.reshape(len(weights), weights[0].size))
        return Aggregate(np.tensordot(weights, values, (0, 0)), (self,), True)

    def products(self, left: np.ndarray, right: np.ndarray) -> Aggregate:
        """The sums over people of (batch, people, a) times (batch, people, b), as (batch, a, b).

        It is for a model's own sums, which the rules on its covariates have already judged.
        """
        if self.design is None or not left.shape[1] == right.shape[1] == len(self):
            raise careless("sums of products that are not a model's")
        return Aggregate(left.swapaxes(1, 2) @ right, (self,), True)

    def mean(self, values: np.ndarray) -> Aggregate:
        """The mean of (people, ...) `values`."""
        return Aggregate.of(lambda total: total / len(self), self.sum(values))

    def counts(self, *factors: tuple[np.ndarray, int]) -> Aggregate:
        """The people in each cell. Each factor is everyone's level from 0, and how many it has."""
        levels, shape = zip(*factors, strict=True)
        if any(len(level) != len(self) for level in levels):
            raise careless("a count of some of its people")
        cells = np.bincount(np.ravel_multi_index(levels, shape), minlength=np.prod(shape))
        return Aggregate(cells.reshape(shape).astype(float), (self,), True)

    def named(self, parts: Mapping[str, Aggregate]) -> Aggregate:
        """Several aggregates as one field, which is a dict."""
        if not parts:
            return Aggregate({}, (self,), True)
        return Aggregate.of(lambda *values: dict(zip(parts, values, strict=True)), *parts.values())

    def marks(self, block: str) -> Aggregate:
        """`withheld` as numbers, so that the server knows which sums lack this site."""
        return Aggregate(self.withheld(block).astype(float), (self,), True)

    def alterations(self) -> Aggregate:
        """How many of the `networks` are made up, and then 1 if some edges are unfolded."""
        screen = self._for_templates and self._for_templates()
        counts = [screen.n_stand_ins, screen.unfolds] if screen else [0, 0]
        return Aggregate(np.array(counts, float), (self,), True)

    def fitted(self, function: Callable[["Sample"], Any]) -> Aggregate:
        """What an algorithm makes of the whole sample: weights, a template or its own effects."""
        return Aggregate(function(self), (self,), False)

    def scores(self, function: Callable[[np.ndarray], dict[str, float]]) -> Aggregate:
        """Single numbers, which `function` makes of the networks with nothing taken out."""
        return Aggregate({k: float(v) for k, v in function(self._scaled()).items()}, (self,), False)

    def _scaled(self) -> np.ndarray:
        return self._cohort.networks[self._rows] / np.array(self._view_scale, dtype=np.float32)

    def _strengths(self, view: int) -> np.ndarray:
        edges = self._smoothed("edges", view, self.exposed)
        plain = strengths(as_networks(edges))
        if "edges" not in self.gaps or not (gaps := self.gaps["edges"][view]).any():
            return plain
        weights = np.ones(edges.shape)
        weights[:, gaps] = self.blurring_weights(~np.isnan(edges[:, gaps]))
        with_gaps = self.gaps["strengths"][view] if "strengths" in self.gaps else np.array(False)
        return rules.blurred_strengths(edges, weights, with_gaps, np.isnan(plain))

    def _smoothed(self, block: str, view: int, exposed: ByRule) -> np.ndarray:
        values = next(features(self._cohort, block, self._rows, [view]))
        return Screen(self._cohort, self._rows).smoothed(block, view, values, exposed)

    def _require_everyone(self, values: np.ndarray) -> None:
        if len(values) != len(self):
            raise careless(f"a sum over {len(values)} rows, and not over its people")
        if self.pooled and self.design is not None:
            return  # A model's sums were judged in the total, where a site may have a few people.
        counted = np.count_nonzero(values.reshape(len(values), values[0].size).any(axis=1))
        if rules.too_few(np.array(counted), min(self.min_subjects, len(self) // 2 + 1)):
            raise careless("a sum in which all but a few people count for nothing")

    def _require_spread(self, weights: np.ndarray) -> None:
        if len(weights) != len(self):
            raise careless("a sum with weights for some of its people")
        if any(np.array_equal(weights, earlier) for earlier in self._weights_sent):
            return
        if not self.may_weigh(weights):
            raise careless("a sum in which one person has most of the weight")
        together = np.hstack([*self._weights_sent, weights])
        if together.size and np.linalg.matrix_rank(together, tol=1e-8) > self.most_sums:
            raise careless("so many differently weighted sums that they could be solved")
        self._weights_sent.append(weights)


def careless(what: str) -> Refusal:
    """The refusal of an analysis that asks for something which the gate does not allow."""
    return Refusal(f"the study asked it to send {what}. Its gate lets no such thing leave.")
