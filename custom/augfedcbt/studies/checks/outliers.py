"""Numbers that cannot be measurements: slipped decimal points, other units, codes for missing.

The limits are wide. They are for mistakes, and leave the most unusual real person alone.
"""

import re
from collections.abc import Sequence

import numpy as np

from augfedcbt.data.features import median
from augfedcbt.data.readers.vocabulary import LARGE_VIEWS

# A wild value is this many times above or below the median, and also many deviations from it.
_RATIO = 5
# Failed segmentations reach 8 times the median in ABIDE-I's curvature. A slip is about 10 times.
_SURE_RATIO = 8.5
_DEVIATIONS_ABOVE, _DEVIATIONS_BELOW, _SURE_DEVIATIONS, _UNUSUAL = 6, 5, 10, 2.5
# One sharp fold in the surface multiplies these.
_SPIKY_VIEWS = ("gauscurv", "curvind", "foldind")
_FEWEST_VALUES = 5
_FEATURES_AT_ONCE = 4096
_NINES = re.compile(r"-?(99+|99+[78]|777+|888+|666+)")
_DOUBTFUL_CODES = re.compile(r"-[1-9]|-?(77|88|98)|[89]")


def is_positive(values: np.ndarray) -> bool:
    """Whether `values` are sizes, among which a negative one is an exception."""
    return bool((values < 0).sum() < 0.05 * (values > 0).sum())


def wild_measures(measures: np.ndarray, names: Sequence[str]) -> np.ndarray:
    """Which of (people, regions, views) `measures` are wild, for views of these `names`.

    A mistake is in one cell. A value that is less clearly wild is kept if the region's other
    views are unusual too, as that is what the segmentation gave.
    """
    views = [_Deviations(view) for view in np.moveaxis(measures, -1, 0)]
    unusual = np.stack([np.abs(view.linear) > _UNUSUAL for view in views], axis=-1)
    wild, n_unusual = np.zeros(measures.shape, bool), unusual.sum(axis=-1)
    for column, (name, view) in enumerate(zip(names, views, strict=True)):
        alone = n_unusual == unusual[..., column]
        sure = view.beyond_doubt() | (alone & (name not in _SPIKY_VIEWS))
        wild[..., column] = (view.high() | view.low()) & sure
        if name in LARGE_VIEWS:
            # These vary so much that 0 is only a few deviations away. A collapsed segmentation
            # shrinks several regions, or shrinks one to almost nothing.
            only_one = (view.linear < -_UNUSUAL).sum(axis=1, keepdims=True) == 1
            tenth = (view.ratio > 1 / 25) & (view.ratio < 1 / 6.5) & (view.linear < -_UNUSUAL)
            wild[..., column] |= tenth & only_one & alone
    return wild


def wild_edges(edges: np.ndarray) -> np.ndarray:
    """Which of one view's (people, edges) are wild. A small edge never is."""
    starts = range(0, edges.shape[1], _FEATURES_AT_ONCE)
    wild = np.hstack([_Deviations(edges[:, n : n + _FEATURES_AT_ONCE]).high() for n in starts])
    # Where edges vary too much for that, no sound one is far above every scan's largest.
    largest = np.fmax.reduce(np.abs(edges), axis=1)
    far = _Deviations(largest[:, None]).high()
    return wild | (far & (np.abs(edges) > _RATIO * median(largest)))


def wild_numbers(numbers: np.ndarray) -> np.ndarray:
    """Which of one covariate's `numbers` are wild."""
    if len(np.unique(numbers[~np.isnan(numbers)])) < _FEWEST_VALUES:
        return np.zeros(len(numbers), bool)
    deviations = _Deviations(numbers[:, None])
    # A volume whose segmentation failed can be a sixth of the usual.
    return (deviations.high() | deviations.low() & (deviations.ratio < 1 / 7))[:, 0]


def usual_sizes(values: np.ndarray) -> np.ndarray:
    """For each person, the median size of those of (people, features) `values` that are not 0."""
    return median(np.where(values != 0, np.abs(values), np.nan).T)


def in_other_units(values: np.ndarray, limit: float) -> np.ndarray:
    """Which people's (people, features) `values` are throughout `limit` times off the others'."""
    sizes = usual_sizes(values)
    logs = np.log(sizes) - np.log(median(sizes))
    known = logs[~np.isnan(logs)][:300]
    if len(known) < _FEWEST_VALUES:
        return np.zeros(len(values), bool)
    if not (far := np.abs(logs) > np.log(limit)).any():
        return far
    # Rousseeuw and Croux's Qn, which holds even if half of the people are in other units.
    gaps = np.abs(known[:, None] - known)[np.triu_indices(len(known), 1)]
    return far & (np.abs(logs) > _DEVIATIONS_ABOVE * 2.22 * np.quantile(gaps, 0.25))


def codes_for_missing(numbers: np.ndarray) -> np.ndarray:
    """Which `numbers` are customary codes, such as 999 or -9, that lie apart from all the rest."""
    values, counts = np.unique(numbers[~np.isnan(numbers)], return_counts=True)
    texts = {value: f"{value:.12g}" for value in values}
    nines = [value for value in values if _NINES.fullmatch(texts[value])]
    suspects = [*nines, *(value for value in values if _DOUBTFUL_CODES.fullmatch(texts[value]))]
    real = ~np.isin(values, suspects)
    if not real.any():
        return np.isin(numbers, [value for value in nines if value != 99])
    # From the nearest outwards, so that a scale from -3 to 3 stays whole.
    for value in sorted(suspects, key=lambda value: np.abs(values[real] - value).min()):
        rest, count = np.repeat(values[real], counts[real]), counts[values == value][0]
        real[values == value] = not _stands_apart(value, count, rest, value in nines)
    return np.isin(numbers, values[~real])


def _stands_apart(value: float, count: int, rest: np.ndarray, is_nines: bool) -> bool:
    gap = rest.min() - value if value < 0 else value - rest.max()
    if value == -1 and set(rest) <= {0, 1}:  # A coding of its own, unless it is rare.
        return 0 in rest and count < 0.15 * len(rest)
    if gap <= 1 or (len(rest) < _FEWEST_VALUES and abs(value) < 100):
        return False
    if is_nines:
        return bool(gap > (0.75 if count > 1 or value != 99 else 3) * rest.std())
    if value > 0:  # A real 9 or 77 may well be the largest value, but not beside a few codes.
        return bool(value > 2 * rest.max() and len(set(rest)) < _FEWEST_VALUES and rest.max() < 5)
    return bool(gap > (1.5 if rest.min() >= 0 else 4) * rest.std())


class _Deviations:
    """How far each of (people, features) values lies from its feature's median.

    Attributes:
        linear: In robust standard deviations.
        ratio: To the median, if the values are sizes.
    """

    def __init__(self, values: np.ndarray) -> None:
        self._positive = is_positive(values)
        # A feature that few people have, or that is often 0, has no usual value to be far from.
        nonzero, known = (np.abs(values) > 0).sum(axis=0), (~np.isnan(values)).sum(axis=0)
        values = np.where((nonzero >= _FEWEST_VALUES) & (nonzero >= 0.7 * known), values, np.nan)
        with np.errstate(divide="ignore", invalid="ignore"):
            self.ratio = values / median(values)
            self.linear = _standardised(self.ratio if self._positive else values)

    def high(self) -> np.ndarray:
        """Far above the median; or for signed values, far from it on either side."""
        if not self._positive:
            return np.abs(self.linear) > _limit(self.linear, 2 * _DEVIATIONS_ABOVE)
        if not (far := self.ratio >= _RATIO).any():
            return far
        logs = _standardised(np.log(np.where(self.ratio > 0, self.ratio, np.nan)))
        return far & (logs > _limit(logs, _DEVIATIONS_ABOVE))

    def low(self) -> np.ndarray:
        """Near zero or below it, where the others are not."""
        if not (far := self._positive & (self.ratio <= 1 / _RATIO)).any():
            return far
        return far & (-self.linear > _limit(-self.linear, _DEVIATIONS_BELOW))

    def beyond_doubt(self) -> np.ndarray:
        """Further than a failed segmentation goes."""
        impossible = (self.ratio > _SURE_RATIO) | (self.ratio <= 0)
        return impossible | (self.linear < -_SURE_DEVIATIONS) | (not self._positive)


def _standardised(values: np.ndarray) -> np.ndarray:
    """No feature's spread is taken to be below the usual one, as few people give a poor one."""
    centred = values - median(values)
    spread = 1.4826 * median(np.abs(centred))
    spread = np.fmax(spread, median(spread))
    # The median deviation of n people is itself uncertain, by about 1 / sqrt(n).
    doubt = 1 + 3 / np.maximum((~np.isnan(values)).sum() - 1, 1) ** 0.75
    return centred / np.where(spread > 0, spread * doubt, np.nan)


def _limit(deviations: np.ndarray, normal_limit: float) -> float:
    """`normal_limit`, raised as far as the upper tail is heavier than a normal one."""
    known = deviations[~np.isnan(deviations)]
    if deviations.shape[1] == 1 or len(known) < 1000:
        return normal_limit
    return normal_limit * max(1, float(np.quantile(known, 0.99)) / 2.6)
