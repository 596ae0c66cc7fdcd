"""Least squares with a fixed effect for each scanner, from sums that add up over sites.

A site centres X and Y within each of its scanners, which spends one degree of freedom and needs no
column. Features that everyone has share one X'X. Each feature that someone lacks has its own.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
from pydantic import BaseModel, ConfigDict

from augfedcbt.disclosure.rules import centred

# Below this share of its own size, what is left of a sum of squares is rounding.
_EXHAUSTED = 1e-10
# Features with gaps are taken so many at a time that their design matrices hold this many values.
_BATCH_SIZE = 2_000_000


def dependent_columns(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which columns never vary within a site, and which of the rest are collinear."""
    constant = np.diag(gram) < 1e-9
    sizes = np.sqrt(np.where(constant, 1, np.diag(gram)))
    values, vectors = np.linalg.eigh(gram / np.outer(sizes, sizes) + np.diag(constant))
    return constant, (np.abs(vectors[:, values < 1e-9]) > 1e-3).any(axis=1)


def pseudo_inverse(grams: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Of (..., columns, columns) X'X: its inverse, and how far each column is estimable.

    That is 1 for a column that has an estimate, and it adds up to the rank.
    """
    values, vectors = np.linalg.eigh(grams)
    kept = values > np.maximum(1e-9, 1e-12 * values.max(axis=-1, keepdims=True, initial=0))
    inverse = vectors / np.where(kept, values, np.inf)[..., None, :] @ vectors.swapaxes(-1, -2)
    return inverse, (vectors**2 * kept[..., None, :]).sum(axis=-1)


def patterns_of(gaps: np.ndarray) -> np.ndarray:
    """For each of (views, features), which X'X it has: 0 without gaps, and else its own, from 1."""
    return np.where(gaps, np.cumsum(gaps).reshape(gaps.shape), 0)


@dataclass(frozen=True)
class FeatureBatch:
    """One site's data for some features of a view, centred and with zeros for who is missing.

    It holds either all features without gaps, as one pattern, or one feature for each pattern.

    Attributes:
        features: Their positions in the view, (patterns, features of each).
        x, y: (patterns, people, columns) and (patterns, people, features of each), both times the
            square root of `weights`, so that weighted least squares is plain least squares on them.
        weights: (patterns, people).
        strata: (people, scanners), which has a 1 for each person's scanner.
    """

    features: np.ndarray
    x: np.ndarray
    y: np.ndarray
    weights: np.ndarray
    strata: np.ndarray

    @property
    def shares(self) -> np.ndarray:
        """(patterns, people): each person's share of their scanner's mean."""
        return self.weights / (self.weights @ self.strata @ self.strata.T).clip(1e-300)


def batches(
    design: np.ndarray,
    strata: np.ndarray,
    values: np.ndarray,
    gaps: np.ndarray,
    weigh: Callable[[np.ndarray], np.ndarray] = lambda present: present.astype(float),
) -> Iterator[FeatureBatch]:
    """First the features without gaps, if only an empty batch of them, and then the rest in order.

    Args:
        design, strata, values: (people, columns), (people,) and (people, features).
        gaps: (features,), true at least wherever `values` has a NaN.
        weigh: From whether each of (people, features) is present, gives its weight.
    """
    scanners = (strata[:, None] == np.unique(strata)).astype(float)
    x, y = centred(design, strata), centred(values, strata)
    whole = y.compress(~gaps, axis=1) if gaps.any() else y
    yield FeatureBatch(
        np.flatnonzero(~gaps)[None], x[None], whole[None], np.ones((1, len(x))), scanners
    )
    positions, size = np.flatnonzero(gaps), max(_BATCH_SIZE // max(x.size, len(x)), 1)
    for start in range(0, len(positions), size):
        features = positions[start : start + size]
        weights = weigh(~np.isnan(values[:, features])).T
        both = np.concatenate(
            [np.broadcast_to(x, (len(features), *x.shape)), y.T[features, :, None]], axis=2
        )
        totals = (weights @ scanners).clip(1e-300)[..., None]
        means = scanners.T @ (weights[..., None] * both) / totals
        both = (both - scanners @ means) * np.sqrt(weights)[..., None]
        yield FeatureBatch(features[:, None], both[..., :-1], both[..., -1:], weights, scanners)


class Fit(BaseModel):
    """The pooled fit of one block of features.

    Attributes:
        coefficients: (views, columns, features). Zero for a column that no site varies in.
        residual_squares: (views, features).
        inverse: Of X'X. It gives the counts of pairs of levels, so a result should not keep it.
        df_resid: The residual degrees of freedom of a feature that everyone has.
        missing, lost_df: If any feature has gaps: how many people lack each of (views, features),
            and how many degrees of freedom that costs.
        mean_row, mean: The mean of X, (columns,), and Y there, (views, features), if sent.
    """

    model_config = ConfigDict(arbitrary_types_allowed=True)

    coefficients: np.ndarray
    residual_squares: np.ndarray
    inverse: np.ndarray | None = None
    people: int
    df_resid: int
    missing: np.ndarray | None = None
    lost_df: np.ndarray | None = None
    mean_row: np.ndarray | None = None
    mean: np.ndarray | None = None

    @property
    def counts(self) -> np.ndarray:
        """How many people have each of (views, features)."""
        missing = np.zeros(self.residual_squares.shape) if self.missing is None else self.missing
        return self.people - missing

    @property
    def feature_df(self) -> np.ndarray:
        """The residual degrees of freedom of each of (views, features)."""
        lost = np.zeros(self.residual_squares.shape) if self.lost_df is None else self.lost_df
        return self.df_resid - lost

    @property
    def deviation(self) -> np.ndarray:
        """Of the residuals within a scanner, (views, features). It is 0 where there is no fit."""
        return np.sqrt(
            self.residual_squares / np.where(self.feature_df > 0, self.feature_df, np.inf)
        )

    def expected(self, matrix: np.ndarray, view: int) -> np.ndarray:
        """(people, features) at the consortium's average site."""
        assert self.mean is not None and self.mean_row is not None
        return self.mean[view] + (matrix - self.mean_row) @ self.coefficients[view]


@dataclass(frozen=True)
class Solution:
    """A fit, with what belongs to each pattern of gaps.

    Attributes:
        patterns: See `patterns_of`.
        inverses: Of each X'X, (patterns, columns, columns).
        estimable: (patterns, columns).
    """

    fit: Fit
    patterns: np.ndarray
    inverses: np.ndarray
    estimable: np.ndarray

    @classmethod
    def from_sums(
        cls,
        grams: np.ndarray,
        strata: np.ndarray,
        cross: np.ndarray,
        squares: np.ndarray,
        people: int,
        missing: np.ndarray,
    ) -> "Solution":
        """From the totals of the sites' centred sums.

        Args:
            grams, strata: For each pattern, X'X and the number of scanners.
            cross, squares: X'Y, (views, columns, features), and Y'Y, (views, features).
            missing: How many of the `people` lack each of (views, features).
        """
        patterns, (inverses, estimable) = patterns_of(missing > 0), pseudo_inverse(grams)
        coefficients = inverses[0] @ cross
        views, features = np.nonzero(patterns)
        coefficients[views, :, features] = (inverses[1:] @ cross[views, :, features, None])[..., 0]
        left = squares - np.einsum("vcf,vcf->vf", coefficients, cross)
        spent = (strata + estimable.sum(axis=1)).round()
        fit = Fit(
            coefficients=coefficients,
            residual_squares=np.where(left > _EXHAUSTED * squares, left, 0),
            inverse=inverses[0],
            people=people,
            df_resid=people - int(spent[0]),
        )
        if len(views):
            fit.missing, fit.lost_df = missing, missing + spent[patterns] - spent[0]
        return cls(fit, patterns, inverses, estimable > 1 - 1e-6)
