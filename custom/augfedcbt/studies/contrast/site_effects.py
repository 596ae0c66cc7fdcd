"""Each site's own estimates, and pooling them with random effects."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from augfedcbt.disclosure.gate import Sample
from augfedcbt.disclosure.screening import DIFFERENCES
from augfedcbt.studies.common.enrolment import design_of
from augfedcbt.studies.common.least_squares import batches, pseudo_inverse
from augfedcbt.studies.common.robust_errors import Influence, scale


def own_estimates(
    sample: Sample,
    block: str,
    wanted: np.ndarray,
    columns: Sequence[int],
    unit: float,
    robust: bool,
) -> np.ndarray:
    """One site's effects and their errors, (2, columns, views, features); 0 where it has none.

    Edges that are differences of regions get none. Less those of their two regions, their errors
    would give the person with the most weight, and their effects a person who lacks a region.

    Args:
        wanted: (views, features). The others get no estimate.
        columns, unit: The term's in the design matrix, and what 1 there is in its own units.
    """
    estimates = np.zeros((2, len(columns), *wanted.shape))
    if block == "edges":
        wanted = wanted & ~sample.exposed[DIFFERENCES]
    for view, everything in enumerate(sample.values(block) if wanted.any() else ()):
        values = everything.take(positions := np.flatnonzero(wanted[view]), axis=1)
        for batch in batches(design_of(sample), sample.strata, values, np.isnan(values).any(0)):
            transposed = batch.x.swapaxes(1, 2)
            inverses, estimable = pseudo_inverse(transposed @ batch.x)
            coefficients = inverses @ (transposed @ batch.y)
            squares = (batch.y - batch.x @ coefficients) ** 2
            df_resid = batch.weights.sum(1) - batch.shares.sum(1) - estimable.sum(1)
            if robust:
                weights = Influence(batch, inverses, columns, sample.min_subjects).weights
                variance = weights.swapaxes(1, 2) @ squares
            else:
                variance = squares.sum(1, keepdims=True) / df_resid.clip(1)[:, None, None]
            errors = np.sqrt(variance) * scale(inverses, columns)[..., None]
            usable = (estimable[:, columns] > 1 - 1e-6) & (df_resid[:, None] > 0.5)
            usable = usable[..., None] & (squares.sum(1) > 1e-10 * (batch.y**2).sum(1))[:, None]
            both = np.where(usable, [coefficients[:, columns], errors], 0)
            places = positions[batch.features.ravel()]
            estimates[:, :, view, places] = both.swapaxes(1, 2).reshape(2, len(columns), -1)
    return estimates / unit


def weighted_sums(estimates: np.ndarray, between: np.ndarray | float = 0.0) -> np.ndarray:
    """One site's terms of the sums that `RandomEffects` takes, along a new first axis.

    Args:
        estimates: Its effects and their errors, (2, ...). An error of zero says that it has none.
        between: The variance between sites, which is added to each site's own.
    """
    effects, errors = estimates.astype(np.float64)
    weights = 1 / np.where(errors > 0, errors**2 + between, np.inf)
    return np.array([errors > 0, weights, weights * effects, weights * effects**2, weights**2])


def heterogeneity(sums: np.ndarray) -> np.ndarray:
    """I squared, from the total of the first four `weighted_sums`."""
    count, weight, first, second = sums[:4]
    with np.errstate(divide="ignore", invalid="ignore"):
        q, df = second - first**2 / weight, count.round() - 1
        return np.where(df > 0, 1 - df / q, 0).clip(0, 1)


def between_sites(sums: np.ndarray) -> np.ndarray:
    """DerSimonian and Laird's variance between sites, from the total of `weighted_sums`."""
    count, weight, first, second, squared = sums
    with np.errstate(divide="ignore", invalid="ignore"):
        q, df = second - first**2 / weight, count.round() - 1
        return np.where(df > 0, (q - df) / (weight - squared / weight), 0).clip(0)


class RandomEffects(NamedTuple):
    """Each is 0 where fewer than two sites have an estimate.

    Attributes:
        error: DerSimonian and Laird's standard error.
        adjusted_error: Hartung and Knapp's, which has `sites` - 1 degrees of freedom.
        i_squared, sites: Masked sums of a few sites give only these.
    """

    effect: np.ndarray
    error: np.ndarray
    adjusted_error: np.ndarray
    i_squared: np.ndarray
    sites: np.ndarray

    @classmethod
    def from_sums(cls, sums: np.ndarray, i_squared: np.ndarray) -> "RandomEffects":
        """From the total of `weighted_sums` with the variance between sites."""
        count, first, second = sums[0].round(), sums[2], sums[3]
        weight = np.where(count > 1, sums[1], np.inf)
        spread = (second - first**2 / weight).clip(0) / (count - 1).clip(1)
        errors = np.sqrt(1 / weight), np.sqrt(spread / weight)
        return cls(first / weight, *errors, i_squared, np.where(count > 1, count, 0))

    @classmethod
    def of(cls, estimates: Sequence[np.ndarray]) -> "RandomEffects":
        """From each site's (2, ...) effects and errors."""
        sums = np.sum([weighted_sums(e) for e in estimates], axis=0)
        between, i_squared = between_sites(sums), heterogeneity(sums)
        return cls.from_sums(np.sum([weighted_sums(e, between) for e in estimates], 0), i_squared)


def without_each_site(estimates: Sequence[np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
    """The other sites' inverse-variance estimate and its error, each as (sites, ...).

    Both are NaN where the site that is left out has no estimate, or no other site has.
    """
    sums = np.array([weighted_sums(site)[:3] for site in estimates])
    count, weight, first = (sums.sum(axis=0) - sums).swapaxes(0, 1)
    weight = np.where((count > 0) & (sums[:, 0] > 0), weight, np.nan)
    return first / weight, weight**-0.5
