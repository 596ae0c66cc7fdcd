"""Comparing sites' values, in the same way with and without secure aggregation.

Each site makes a few coarse figures of its people. The server adds them up, with their squares. A
site then takes its own out of the total, which leaves the mean and the spread of the other sites,
and says only whether it stands apart. So the server need not read any one site's figures.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import chain

import numpy as np
from numpy.typing import ArrayLike
from pydantic import Field

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import median
from augfedcbt.disclosure import rough_figures as rough
from augfedcbt.federation.agreement import Layout
from augfedcbt.federation.messages import Array, Record
from augfedcbt.studies.checks.columns import OLDEST, is_age
from augfedcbt.studies.checks.examination import Examination
from augfedcbt.studies.checks.findings import Finding, problem
from augfedcbt.studies.checks.layouts import has_nameless_regions
from augfedcbt.studies.checks.outliers import is_positive, usual_sizes
from augfedcbt.studies.checks.settings import REGIONS, CheckSettings
from augfedcbt.studies.checks.values import connections, view_edges
from augfedcbt.studies.common.coding import recoding_cure
from augfedcbt.studies.common.design import as_number, level_key

# Logarithms are rounded to these steps: 10% for a view or a covariate, and 28% for one region.
_STEP, _REGION_STEP = 0.1, 0.25
# Covariates differ more between populations than brains do, and ages the most.
_COVARIATE_RATIO, _AGE_RATIO = 7.0, 9.5
# Edges that share a region move together, so more of them would tell more of one person.
_EDGES_FOR_A_REGION, _USUAL_EDGES, _FEWEST_EDGES = 4, 200, 21
_MOST_LEVELS = 6
_SUREST = 3


class ComparedColumns(Record):
    """Which covariates are compared.

    Attributes:
        numbers: Those whose sizes are.
        levels: For each category, the common levels of each site that has several.
    """

    numbers: list[str] = Field(default_factory=list)
    levels: dict[str, list[list[str]]] = Field(default_factory=dict)

    def shapes(self, layout: Layout) -> dict[str, tuple[int, ...]]:
        """The shape of each figure for sites of this `layout`, after its powers 0 to 2."""
        n_views, n_regions = len(layout.views), len(layout.regions)
        shapes = {
            "views": (n_views, 3),
            "regions": (n_views, n_regions, 2),
            "pattern": (n_views, len(_some_edges(n_regions))),
            "numbers": (len(self.numbers), 3),
        }
        return {name: (3, *shape) for name, shape in shapes.items() if all(shape)}


class Totals(ComparedColumns):
    """`powers` holds, for each figure, the sums over sites of its powers 0 to 2."""

    powers: dict[str, Array]


class Suspicion(Record):
    """A site's finding that it differs from the rest, and how sure it is to be the odd one.

    One odd site of three makes the other two differ a little from their own "rest". So of the
    suspicions about one `topic`, only the surest stand. One without a `finding` only clears the
    other sites.
    """

    topic: str
    certainty: int
    finding: Finding | None = None


def confirmed(suspicions: Mapping[str, Sequence[Suspicion]]) -> dict[str, list[Finding]]:
    """By site, those of its `suspicions` about which no other site is surer."""
    surest: Counter[str] = Counter()
    for suspicion in (each for listed in suspicions.values() for each in listed):
        surest[suspicion.topic] = max(surest[suspicion.topic], suspicion.certainty)
    return {
        site: [x.finding for x in listed if x.finding and x.certainty == surest[x.topic]]
        for site, listed in suspicions.items()
    }


@dataclass(frozen=True)
class _Apart:
    """How a site's figures differ from the other sites'.

    Attributes:
        gap: Signed. If the others fall into two camps, it is the distance to the far one.
        certainty: From 0, where the others differ as much among themselves, to 3.
    """

    gap: np.ndarray
    certainty: np.ndarray

    @classmethod
    def of(cls, figures: np.ndarray, totals: np.ndarray) -> "_Apart":
        count, total, squares = totals - _powers(figures)
        with np.errstate(divide="ignore", invalid="ignore"):
            mean = np.where(count > 0.5, total / count, np.nan)
            spread = np.sqrt(np.maximum(squares / count - mean**2, 1e-8))
            distance = figures - mean
            certainty = np.digitize(np.nan_to_num(np.abs(distance) / spread), (0.99, 1.3, 2.5))
            return cls(np.where(certainty > 0, distance + spread**2 / distance, 0), certainty)

    def __getitem__(self, place: int | tuple[int | slice, ...]) -> "_Apart":
        return _Apart(self.gap[place], self.certainty[place])


def _powers(figures: np.ndarray) -> np.ndarray:
    """A figure that is NaN adds nothing to a total."""
    return np.nan_to_num([~np.isnan(figures), figures, figures**2])


@dataclass
class Profile:
    """One site's coarse figures, and its verdict on them. NaN is a figure that it does not give.

    Attributes:
        layout: The study's, which gives the order of regions and views.
        min_subjects: The fewest people behind any figure.
        with_ratios: A finding may say how far the site is from the others.
    """

    examination: Examination
    layout: Layout
    settings: CheckSettings
    question: ComparedColumns
    min_subjects: int
    with_ratios: bool = True

    def powers(self) -> dict[str, np.ndarray]:
        """What the site adds to the totals."""
        return {name: _powers(self._figures[name]) for name in self.question.shapes(self.layout)}

    def suspicions(self, totals: Mapping[str, np.ndarray]) -> list[Suspicion]:
        """Where the site stands apart, given the `totals` of all sites' `powers`."""
        apart = {name: _Apart.of(self._figures[name], totals[name]) for name in totals}
        ordered = not self.settings.trusts(REGIONS)
        found = list(self._order(totals["pattern"])) if ordered else []
        in_order = not found
        for view, name in enumerate(self.layout.views):
            units = list(self._view_units(name, apart["views"][view]))
            found += units
            if in_order and not units:
                found += self._regions(name, apart["regions"][view])
            else:
                found.append(Suspicion(topic=f"{name}/regions", certainty=_SUREST + 1))
        for number, name in enumerate(self.question.numbers):
            found += self._number_units(name, apart["numbers"][number])
        for name, level_sets in self.question.levels.items():
            found += self._coding(name, level_sets)
        return [x for x in found if not (x.finding and self.settings.trusts(x.finding.column))]

    # The figures.

    @cached_property
    def _figures(self) -> dict[str, np.ndarray]:
        cohort = self.examination.used.aligned(self.layout.regions, self.layout.views)
        if len(first := cohort.first_scans()) < len(cohort):
            cohort = cohort.select(first)
        views, chosen = range(len(cohort.views)), _some_edges(len(cohort.regions))
        edges = [view_edges(cohort, view).take(chosen, axis=1) for view in views]
        return {
            "views": np.array([self._view_figures(cohort, view, edges[view]) for view in views]),
            "regions": np.array([self._region_figures(cohort, view) for view in views]),
            "pattern": np.array([_pattern(edges[view], self.min_subjects) for view in views]),
            "numbers": np.array([self._number_figures(name) for name in self.question.numbers]),
        }

    @cached_property
    def _keys(self) -> np.ndarray:
        cohort = self.examination.cohort
        return rough.secrets(cohort)[cohort.first_scans()]

    def _log_size(self, values: np.ndarray, keys: ArrayLike = ()) -> float:
        """The usual size of those of (people,) `values` that are not 0."""
        if len(sizes := np.abs(values[np.abs(values) > 0])) < self.min_subjects:
            return np.nan
        return _STEP * round(rough.near_middle(np.log(sizes), keys) / _STEP)

    def _view_figures(self, cohort: Cohort, view: int, edges: np.ndarray) -> list[float]:
        """The size of the edges, the size of the measures, and whether those are centred on 0."""
        size = self._log_size(usual_sizes(edges))
        if cohort.measures is None:
            return [size, np.nan, np.nan]
        measures = cohort.measures[..., view]
        negative = (measures < 0).sum() / max((np.abs(measures) > 0).sum(), 1)
        centred = 1 if 0.35 < negative < 0.65 else 0 if negative < 0.001 else np.nan
        return [size, self._log_size(usual_sizes(measures)), centred]

    def _region_figures(self, cohort: Cohort, view: int) -> np.ndarray:
        """(R, 2): the size of each region's measure, and whether the region is blank in all."""
        if cohort.measures is None:
            bare, expected = connections(cohort.networks[..., view])
            blank = np.where(bare.all(axis=0), 1, np.where(expected, 0, np.nan))
            return np.stack([np.full(len(blank), np.nan), blank], axis=1)
        measures = cohort.measures[..., view]
        usual, known = median(measures), (~np.isnan(measures)).sum(axis=0)
        departing = (np.abs(measures - usual) > 0).sum(axis=0)
        blank = np.where(departing == 0, 1, np.where(2 * departing > known, 0, np.nan))
        steady = is_positive(measures) & (median(np.abs(measures - usual)) < usual / 4)
        sizes = rough.near_median(measures)
        logs = np.log(np.where(steady & (sizes > 0), sizes, np.nan))
        sizes = _REGION_STEP * np.round(logs / _REGION_STEP)
        return np.where(known >= self.min_subjects, [sizes, blank], np.nan).T

    def _numbers(self, column: str) -> np.ndarray:
        cells = self.examination.cells(column) if column in self.examination.columns else []
        numbers = np.array([as_number(cell) for cell in cells])
        return numbers[~np.isnan(numbers)]

    def _number_figures(self, column: str) -> list[float]:
        """The size and the spread, and whether many ages are too high for years."""
        numbers = self._numbers(column)
        if rough.rests_on_few(numbers, self.min_subjects):
            return [np.nan] * 3
        spread = rough.mean_and_spread(numbers, self.min_subjects, self._keys)[1]
        spread = _REGION_STEP * np.round(np.log(spread or np.nan) / _REGION_STEP)
        too_old = (numbers > OLDEST).sum()
        months = 1 if 4 * too_old > len(numbers) else 0 if not too_old else np.nan
        size = self._log_size(numbers, self._keys)
        return [size, spread, months if is_age(column) else np.nan]

    # The verdicts.

    def _far(self, gap: float) -> str:
        if self.with_ratios:
            return f"about {float(f'{np.exp(gap):.2g}'):g} times the other sites'"
        return f"far {'above' if gap > 0 else 'below'} the other sites'"

    def _view_units(self, view: str, apart: _Apart) -> Iterator[Suspicion]:
        furthest = apart[int(np.abs(apart.gap[:2]).argmax())]
        if abs(furthest.gap) > np.log(self.settings.unit_ratio):
            text = (
                f"its values are {self._far(float(furthest.gap))}, which suggests other units "
                "(such as cm2 against mm2). Convert the source and import it again. If the "
                "difference is real, raise unit_ratio."
            )
            yield _suspicion(view, text, furthest.certainty)
        elif abs(apart.gap[2]) > 0.5:
            text = (
                f"its measures are {'' if apart.gap[2] > 0 else 'not '}centred on 0, as z-scores "
                "and residuals are, unlike the other sites'. Import the measures in one form "
                f"everywhere. If the difference is real, set trust={view}."
            )
            yield _suspicion(view, text, apart.certainty[2])

    def _regions(self, view: str, apart: _Apart) -> Iterator[Suspicion]:
        names, sizes = np.array(self.layout.regions), apart[:, 0]
        blank = (self._figures["regions"][self.layout.views.index(view), :, 1] == 1) & (
            apart.gap[:, 1] > 0.5
        )
        if blank.any():
            text = (
                "some regions are empty or the same in everyone, unlike at the other sites, so "
                "they were not measured. Mend the source and import it again, or set "
                f"exclude_regions={','.join(names[blank][:100])}."
            )
            yield _suspicion(view, text, _SUREST, "blank")
        # Both figures were rounded, which could otherwise pass for a part of the gap.
        far = (np.abs(sizes.gap) > np.log(self.settings.unit_ratio) + _REGION_STEP) & ~blank
        for region in np.flatnonzero(far)[:10]:
            text = (
                f"the values of {names[region]} are {self._far(sizes.gap[region])}, which suggests "
                "other units or another column. Mend the source and import it again. If the "
                f"difference is real, set trust={view}."
            )
            yield _suspicion(view, text, sizes.certainty[region], "regions")

    def _number_units(self, column: str, apart: _Apart) -> Iterator[Suspicion]:
        (size, spread, months), numbers = apart.gap, self._numbers(column)
        logs = np.log(np.abs(numbers[numbers != 0]))
        doubt = 2 * logs.std() / np.sqrt(len(logs)) if len(logs) else 0
        limit = np.log(_AGE_RATIO) if is_age(column) else np.log(_COVARIATE_RATIO) + doubt
        # Units change the spread with the size. Another population seldom does.
        scaled = abs(size) > limit and spread * np.sign(size) > np.log(_COVARIATE_RATIO) / 2
        in_months = abs(months) > 0.5 and size * np.sign(months) > np.log(1.5)
        if scaled or in_months:
            example = "months against years" if is_age(column) else "cm3 against mm3"
            text = (
                f"its values are {self._far(size)}, which suggests other units (such as "
                f"{example}). Convert the column and import again. If the difference is real, "
                f"set trust={column}."
            )
            # Between two camps of one size, the impossible ages are the ones at fault.
            certainty = apart.certainty[2 if in_months else 0]
            yield _suspicion(column, text, 2 * certainty + (in_months and months > 0))

    def _coding(self, column: str, level_sets: Sequence[Sequence[str]]) -> Iterator[Suspicion]:
        """A site codes a category in its own way if it has a level in place of the usual one."""
        cells = self.examination.cells(column) if column in self.examination.columns else []
        counts = Counter(level_key(cell) for cell in cells if cell)
        spelling = {level_key(level): level for level in chain(*level_sets, cells)}
        common = {key for key, count in counts.items() if count >= self.min_subjects}
        others = [set(map(level_key, levels)) for levels in level_sets]
        if common in others:
            others.remove(common)
        if not others or len(counts) > max(_MOST_LEVELS, 2 * len(common)):
            return
        held = common | {key for key, count in counts.items() if 5 * count >= counts.total()}
        known = Counter(key for levels in others for key in levels)
        usual = {key for key, sites in known.items() if 2 * sites > len(others)}
        replaced = len(usual) > 1 and bool(held - usual and usual - set(counts))
        pairs = all(len(levels) == 2 for levels in (held, *others))
        unique = pairs and bool(held - set(known)) and all(x - set(counts) for x in others)
        if replaced or unique:
            # The name of a level that few people have would tell of them.
            mine = "/".join(spelling[key] for key in sorted(common)) or "other values"
            theirs = "/".join(spelling[key] for key in sorted(usual or others[0]))
            text = f"it is coded as {mine}, and at other sites as {theirs}. {recoding_cure(column)}"
            yield _suspicion(column, text, 1 + replaced, "coding")

    def _order(self, totals: np.ndarray) -> Iterator[Suspicion]:
        mine, given = self._figures["pattern"], ~np.isnan(self._figures["pattern"][:, 0])
        count, total, squares = (totals - _powers(mine))[:, given]
        if not (shared := count[:, 0] > 0.5).any():
            return
        mine, count, total = mine[given][shared], count[shared, :1], total[shared]
        with_others = float((mine * total / count).mean())
        # The mean product of two other sites' patterns, which is their correlation.
        pairs = (count * (count - 1)).round().sum()
        among_others = (total**2 - squares[shared]).mean(axis=1).sum() / max(pairs, 1)
        odd_one = among_others > 0.5 and with_others < among_others / 2
        # Where no majority shows what is right, names vouch for the order.
        at_odds = with_others < 0.2 and has_nameless_regions(self.layout)
        if odd_one or at_odds:
            ratio = f" (r = {round(with_others, 1) + 0:.1f})" if self.with_ratios else ""
            text = f"its usual network does not resemble the other sites'{ratio}. {ORDER_CURE}"
            yield _suspicion(REGIONS, text, 1 + odd_one + (with_others < 0.4 * among_others))


ORDER_CURE = (
    "Its regions are probably in another order. Import every site with --regions, naming them as "
    "they stand there, and check --edge-order. If the difference is real, set trust=regions."
)


def _suspicion(column: str, text: str, certainty: int | np.ndarray, kind: str = "") -> Suspicion:
    topic = f"{column}/{kind}"
    return Suspicion(topic=topic, certainty=int(certainty), finding=problem(column, text))


def _some_edges(n_regions: int) -> np.ndarray:
    n_edges = n_regions * (n_regions - 1) // 2
    count = min(n_edges, max(_EDGES_FOR_A_REGION * n_regions, _USUAL_EDGES))
    return np.linspace(0, n_edges - 1, count).round().astype(int)


def _pattern(
    edges: np.ndarray,
    min_subjects: int,
    usual: Callable[[np.ndarray], np.ndarray] = rough.near_median,
) -> np.ndarray:
    """Which of (people, edges) are weak, middling and strong in most people.

    A value from the middle half tells nothing of an edge that only a few people have.

    Returns:
        Three values with mean 0 and variance 1. All are NaN if two halves of the people disagree,
        as in noise, or if there are too few people or edges.
    """
    edges = np.where((~np.isnan(edges)).sum(axis=0) < max(min_subjects, 2), np.nan, edges)
    if edges.shape[1] >= _FEWEST_EDGES and len(edges) > 1:
        agreement = (_thirds(median(edges[::2])) * _thirds(median(edges[1::2]))).mean()
        if agreement > max(0.5, 3.5 / np.sqrt(edges.shape[1])):
            return _thirds(usual(edges))
    return np.full(edges.shape[1], np.nan)


def _thirds(values: np.ndarray) -> np.ndarray:
    if not len(known := np.sort(values[~np.isnan(values)])):
        return values
    third = (len(known) + 1) // 3
    low, high = known[third], known[-1 - third]
    thirds = (values > high).astype(float) - (values < low)
    if not thirds.any():  # As with 0 and 1, where both ends are common.
        thirds = (values > low).astype(float)
    return (thirds - thirds.mean()) / (thirds.std() or np.nan)


def resemblance(networks: np.ndarray, reference: np.ndarray, min_subjects: int) -> float:
    """How well the pattern of (people, R, R) `networks` correlates with an (R, R) `reference`.

    It is NaN if they have no pattern, or are fewer than `min_subjects`.
    """
    rows, columns = (
        axis[_some_edges(len(reference))] for axis in np.triu_indices(len(reference), 1)
    )
    pattern = _pattern(networks[:, rows, columns], min_subjects, median)
    return float((pattern * _thirds(reference[rows, columns])).mean())
