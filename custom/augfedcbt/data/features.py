"""What a regression is fitted to: each edge, each regional measure, or each node's strength."""

import math
from collections.abc import Iterable, Iterator
from typing import Literal

import numpy as np

from augfedcbt.data.cohort import Cohort

Block = Literal["edges", "measures", "strengths"]


def n_features(block: str, n_regions: int) -> int:
    """How many a view has."""
    return n_regions * (n_regions - 1) // 2 if block == "edges" else n_regions


def features(
    cohort: Cohort, block: str, rows: np.ndarray, views: Iterable[int] | None = None
) -> Iterator[np.ndarray]:
    """For each view in turn, (len(rows), features) in float64. Edges are the upper triangle.

    Args:
        views: The positions of the views to give; by default, all.
    """
    n_views, flat = len(cohort.views), cohort.networks.reshape(len(cohort), -1)
    upper = np.flatnonzero(~np.tri(len(cohort.regions), dtype=bool))
    for view in range(n_views) if views is None else views:
        if block == "edges":
            yield flat.take(upper * n_views + view, axis=1)[rows].astype(np.float64)
        elif block == "strengths":
            yield strengths(cohort.networks[rows, ..., view])
        else:
            assert cohort.measures is not None
            yield cohort.measures[rows, :, view].astype(np.float64)


def differences(measures: np.ndarray) -> np.ndarray:
    """Of (people, R) `measures`, `a_i - a_j` for each edge, with its sign."""
    first, second = np.triu_indices(measures.shape[1], 1)
    signed = measures.take(first, axis=1)
    signed -= measures.take(second, axis=1)
    return signed


def edge_sizes(networks: np.ndarray) -> np.ndarray:
    """The mean size of a known edge, (scans, ...), in (scans, R, R, ...) `networks`."""
    # NumPy sums over one axis at a time many times faster than over two.
    sums = [np.nansum(np.abs(scan), axis=0, dtype=np.float64).sum(axis=0) for scan in networks]
    return np.array(sums) / [(~np.isnan(scan)).sum(axis=0).sum(axis=0) for scan in networks]


def median(values: np.ndarray) -> np.ndarray:
    """Down the first axis, the lower median of the `values` that are not NaN."""
    ordered = np.sort(values, axis=0)
    if not np.isnan(ordered[-1]).any():
        return ordered[(len(values) - 1) // 2].copy()
    middle = np.maximum((~np.isnan(values)).sum(axis=0) - 1, 0) // 2
    return np.take_along_axis(ordered, middle[None], axis=0)[0]


def strengths(networks: np.ndarray, usual: np.ndarray | None = None) -> np.ndarray:
    """The sum of each region's edges, (people, R). It is NaN only if most of them are missing.

    Args:
        networks: (people, R, R).
        usual: What stands in for a missing edge. By default, its mean in `networks`.
    """
    if not (missing := np.isnan(networks)).any():
        return networks.sum(axis=1, dtype=np.float64)
    if usual is None:
        usual = np.nansum(networks, axis=0) / np.maximum((~missing).sum(axis=0), 1)
    sums = np.where(missing, np.nan_to_num(usual), networks).sum(axis=1, dtype=np.float64)
    return np.where(missing.mean(axis=1) < 0.5, sums, np.nan)


def node_sums(edges: np.ndarray) -> np.ndarray:
    """(..., R): for each region, the sum of its (..., edges)."""
    return as_networks(edges).sum(axis=-1)


def as_networks(edges: np.ndarray) -> np.ndarray:
    """(..., edges) upper triangles as (..., R, R) symmetric matrices with zero diagonals."""
    n_regions = (1 + math.isqrt(1 + 8 * edges.shape[-1])) // 2
    rows, columns = np.triu_indices(n_regions, 1)
    networks = np.zeros((*edges.shape[:-1], n_regions, n_regions), dtype=edges.dtype)
    networks[..., rows, columns] = networks[..., columns, rows] = edges
    return networks
