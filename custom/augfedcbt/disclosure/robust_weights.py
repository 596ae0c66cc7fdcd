"""The rules for the weights that a robust error gives to people's squared residuals.

The server has the plain sum of those squares too. So what shows a person is their *share* of the
weights' variation, `(w - mean)^2` over the sum of those, however nearly equal the weights are.
"""

import numpy as np

from augfedcbt.disclosure import rules

# The edges `|a_i - a_j|` give both sums for all pairs of regions, and the first eigenvector of
# their difference tends to a person as the regions times their share grow. docs/results.md has
# the trials by which this was set.
MOST_REGIONS_TIMES_SHARE = 4.0
# The weights add up to about 1. Sums that measure their variation count nobody for more than this,
# so that they do not give the covariates of someone far out.
_COUNTED_AT_MOST = 0.1
_ROUNDING = 1e-9


def capped(weights: np.ndarray, shares: np.ndarray, people_in_total: int) -> np.ndarray:
    """A site's (people, columns) `weights`, for the sums that measure their variation.

    Args:
        shares: The weights before leverage raised them. They add up to 1 over all sites, so what is
            cut off is spread over the site's people, or the total would give it.
    """
    most = max(_COUNTED_AT_MOST, 4 / people_in_total)
    return weights.clip(max=most) + (shares - most).clip(0).mean(axis=0)


def shown_by_edges(
    rows: np.ndarray, gram: np.ndarray, plain: np.ndarray, n_regions: int
) -> np.ndarray:
    """Whose regions the weighted squares of edges that are differences of regions would give.

    Args:
        rows: (people, sums): each person's weight in the sums, of which some are `plain`.
        gram: `rows.T @ rows` over all that the server can read.
    """
    anyway = rules.leverages(rows[:, plain], gram[np.ix_(plain, plain)])
    return n_regions * (rules.leverages(rows, gram) - anyway) > MOST_REGIONS_TIMES_SHARE


def with_company(
    weights: np.ndarray,
    counted: np.ndarray,
    min_subjects: int,
    elsewhere: tuple[np.ndarray, np.ndarray] | None = None,
) -> np.ndarray:
    """(..., people) `weights`, in which nobody has over half of the variation.

    Such a person shares one weight with those whose weights are nearest. It is their root mean
    square: with their mean, an error would be too small wherever people far out vary more.

    Args:
        counted: Who has a residual.
        elsewhere: For a masked total, its mean weight and the variation at the other sites.
    """
    own_mean = (weights * counted).sum(axis=-1) / counted.sum(axis=-1).clip(1)
    mean, others = (own_mean, 0.0) if elsewhere is None else elsewhere
    apart = counted * (weights - mean[..., None]) ** 2
    allowed = rules.MOST_LEVERAGE * (apart.sum(axis=-1) + others) + _ROUNDING * mean**2
    stands_out = (apart.max(axis=-1) > allowed) & (min_subjects > 2)
    if not stands_out.any():
        return weights
    theirs = np.take_along_axis(weights, apart.argmax(axis=-1, keepdims=True), axis=-1)
    nearness = np.where(counted, np.abs(weights - theirs), np.inf).argsort(axis=-1, kind="stable")
    tied = (nearness.argsort(axis=-1) < min_subjects) & counted & stands_out[..., None]
    squares = (tied * weights**2).sum(axis=-1) / tied.sum(axis=-1).clip(1)
    return np.where(tied, np.sqrt(squares)[..., None], weights)
