"""Robust standard errors: HC2, with the degrees of freedom of Bell and McCaffrey (2002).

With x a person's centred covariates, G the pooled X'X, c the term's column, h the leverage and e
the residual, the variance is the sum of w e^2, where w = (G^-1 x)_c^2 / (1 - h). The degrees of
freedom are (G^-1)_cc^2 over the sum of w_i w_j (I - H)_ij^2, which comes apart into sites' sums.

Every w here is divided by (G^-1)_cc, so that they add up to about 1 at any size of study.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from augfedcbt.disclosure import robust_weights
from augfedcbt.studies.common.least_squares import FeatureBatch


@dataclass(frozen=True)
class Influence:
    """How much each of a site's people counts towards the estimates of a term.

    Attributes:
        inverses: Of the pooled X'X of each of the batch's patterns.
        columns: The term's, in the design matrix.
        min_subjects, elsewhere: For `robust_weights.with_company`. By default nobody gets any.
    """

    batch: FeatureBatch
    inverses: np.ndarray
    columns: Sequence[int]
    min_subjects: int = 1
    elsewhere: tuple[np.ndarray, np.ndarray] | None = None

    @cached_property
    def _through(self) -> np.ndarray:
        return self.batch.x @ self.inverses

    @cached_property
    def leverage(self) -> np.ndarray:
        """(patterns, people)."""
        return self.batch.shares + (self._through * self.batch.x).sum(axis=2)

    @cached_property
    def coefficients(self) -> np.ndarray:
        """(patterns, people, columns): an estimate is their sum with the values, over `scale`."""
        size = scale(self.inverses, self.columns)[:, None]
        return self._through[..., self.columns] / np.where(size > 1e-7, size, np.inf)

    @cached_property
    def weights(self) -> np.ndarray:
        """(patterns, people, columns). Someone whom the fit passes through has no residual."""
        left = 1 - self.leverage[..., None]
        counted = (left > 1e-8) & (self.batch.weights[..., None] > 0)
        exact = (self.coefficients**2 / np.where(counted, left, np.inf)).swapaxes(1, 2)
        limits = self.min_subjects, self.elsewhere
        return robust_weights.with_company(exact, counted.swapaxes(1, 2), *limits).swapaxes(1, 2)

    @property
    def excess(self) -> np.ndarray:
        """(patterns, people, columns): what company adds to the expected variance, as a share."""
        return self.weights * (1 - self.leverage[..., None]) - self.coefficients**2

    def df_terms(self, blur: np.ndarray | float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        """Each person's part of the two sums that `robust_df` takes, as (patterns, people, ...).

        The first is to be summed, and the second to be multiplied with the batch's x.

        Args:
            blur: Secret (patterns, people, 1) weights, if the batch has gaps but no such weights.
        """
        batch, weights = self.batch, self.weights
        alone = weights**2 * (1 - 2 * self.leverage[..., None])
        # Within a scanner, H is (G^-1 between the two rows) + the product of these.
        roots = np.sqrt(batch.shares)[..., None]
        rows = np.concatenate([roots**2, 2**0.5 * roots * batch.x], axis=2)
        rows_through = np.concatenate([roots**2, 2**0.5 * roots * self._through], axis=2)
        together = np.empty_like(weights)
        for column in range(weights.shape[2]):
            weighted = weights[..., column, None]
            of_scanner = batch.strata @ (batch.strata.T @ (weighted * rows_through))
            together[..., column] = (weighted * rows * of_scanner).sum(axis=2)
        weighted_rows = (blur * weights)[..., None] * batch.x[:, :, None]
        return blur * (alone + together), weighted_rows.reshape(*weights.shape[:2], -1)


def scale(inverses: np.ndarray, columns: Sequence[int]) -> np.ndarray:
    """(patterns, columns): the classical standard error for a residual deviation of 1."""
    return np.sqrt(inverses[:, columns, columns].clip(0))


def robust_df(
    inverses: np.ndarray, within: np.ndarray, weighted_grams: np.ndarray, excess: np.ndarray
) -> np.ndarray:
    """(patterns, columns), from the totals of `Influence.df_terms`.

    Args:
        within, excess: (patterns, columns). The latter is the total of `Influence.excess`.
        weighted_grams: (patterns, columns times the design's columns, the design's columns).
    """
    products = weighted_grams.reshape(*within.shape, *inverses.shape[1:]) @ inverses[:, None]
    # Satterthwaite would square this. Unsquared, it keeps them near those without company.
    expected = 1 + excess
    return expected / (within + np.einsum("pcij,pcji->pc", products, products)).clip(1e-12)


def skew_adjusted(t: np.ndarray, skewness: np.ndarray) -> np.ndarray:
    """Hall's (1992) transformation of a t statistic whose estimate has this skewness."""
    return t + skewness * t**2 / 3 + skewness**2 * t**3 / 27 + skewness / 6
