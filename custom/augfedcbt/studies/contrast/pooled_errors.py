"""Errors for edges whose own weighted squares would show someone.

An edge gets its classical variance times the larger of its two regions' ratios of robust to
classical variance. The server reads one weighted sum for each region. Beside the regions' own, a
second one over their edges would give the signs of that person's residuals, so a model that has
the regions' own sends only one more, over all edges of a view.
"""

import numpy as np

from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.federation.agreement import Agreement
from augfedcbt.studies.common.models import Model
from augfedcbt.studies.contrast.estimates import Estimates


def edge_pools(model: Model, agreement: Agreement) -> np.ndarray:
    """(2, edges): the sums, counted from 0, to which each edge adds its weighted squares."""
    ends = np.array(np.triu_indices(len(agreement.regions), 1))
    return np.zeros_like(ends) if "measures" in model.blocks(agreement) else ends


def _over(pools: np.ndarray, values: np.ndarray) -> np.ndarray:
    """(..., pools) sums of (..., edges) `values`."""
    return np.apply_along_axis(lambda row: np.bincount(pools.ravel(), np.tile(row, 2)), -1, values)


def pooled_sums(residuals: Aggregate, views: list[int], pools: np.ndarray) -> dict[str, Aggregate]:
    """At a site, two fields of `ResidualSums`, with the weighted squares moved to `pooled`.

    Args:
        residuals: That field for a model's edges, with every edge's weighted squares.
        views: Those to pool.
        pools: The `edge_pools`.
    """
    weighted = np.s_[views, 2 : 1 + residuals.value.shape[1] // 2]

    def without(sums: np.ndarray) -> np.ndarray:
        sums = sums.copy()
        sums[weighted] = 0
        return sums

    return {
        "residuals": Aggregate.of(without, residuals),
        "pooled": Aggregate.of(lambda sums: _over(pools, sums[weighted]), residuals),
    }


def pool_errors(
    blocks: dict[str, Estimates], views: list[int], sums: np.ndarray, pools: np.ndarray
) -> None:
    """At the server, give some views of a model's edges their errors.

    Args:
        blocks: The model's estimates, which are changed.
        views, pools: As for `pooled_sums`.
        sums: The total of the sites' `pooled`.
    """
    edges = blocks["edges"]
    classical = edges.classical_error[:, views]
    # Squares are in units of each edge's deviation, so for classical errors each counts as 1.
    counts = _over(pools, (classical > 0).astype(float))
    ratios = np.sqrt(sums.swapaxes(0, 1).clip(0) / counts.clip(1))[..., pools].max(axis=-2)
    if regions := blocks.get("measures"):
        of_regions = (regions.error / regions.classical_error.clip(1e-30))[:, views]
        for end in np.triu_indices(of_regions.shape[-1], 1):
            ratios = np.maximum(ratios, of_regions[..., end])
    edges.error[:, views], edges.pooled_views = classical * ratios, views
