"""Numba kernels of the fused layer.

The in x out channels are taken LANES at a time. A block's coefficients stay in registers while the
kernel sweeps every unordered pair of regions once, and the backward pass recomputes activations.

Shapes: `edges` (batch, pairs * views), the upper triangle with its diagonal, row by row;
`coefficients` (blocks, views + 1, LANES); `sources` and `targets` (blocks, LANES), each lane's
input and output feature. `views` is any tuple with one item a view.
"""

from collections.abc import Callable
from typing import Any

import numba
import numpy as np

from augfedcbt.models import simd
from augfedcbt.models.simd import LANES, fma, load, store


def _compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    try:
        return numba.njit(function, nogil=True, cache=True)
    except RuntimeError:  # Neither the install nor the user's cache folder is writable.
        return numba.njit(function, nogil=True)


@_compiled
def pack_triangles(networks: np.ndarray, edges: np.ndarray) -> bool:
    """Fill `edges` from (batch, R, R, views), and say whether every network was symmetric."""
    batch, n_regions, _, n_views = networks.shape
    symmetric = True
    for subject in range(batch):
        position = 0
        for i in range(n_regions):
            for j in range(i, n_regions):
                for view in range(n_views):
                    value = networks[subject, i, j, view]
                    symmetric &= value == networks[subject, j, i, view]
                    edges[subject, position] = value
                    position += 1
    return symmetric


@_compiled
def _spread(features: np.ndarray, columns: np.ndarray, lanes: np.ndarray) -> None:
    for region in range(len(features)):
        for lane in range(LANES):
            lanes[np.uint64(region * LANES + lane)] = features[region, columns[lane]]


@_compiled
def _collect(lanes: np.ndarray, columns: np.ndarray, features: np.ndarray) -> None:
    """Add the lanes into their columns, and clear them for the next block."""
    for lane in range(LANES):
        column = columns[lane]
        for region in range(len(features)):
            features[region, column] += lanes[np.uint64(region * LANES + lane)]
    for region in range(len(features)):
        store(lanes, region * LANES, simd.zero())


@_compiled
def forward(
    edges: np.ndarray,
    x: np.ndarray,
    out: np.ndarray,
    coefficients: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    views: tuple[int, ...],
    scratch: np.ndarray,
) -> None:
    """out[j, o] += the sum over i and c of x[i, c] * relu(affine(edge ij))[c, o]."""
    end = x.shape[1] * LANES
    inputs, sums = scratch[0], scratch[1]
    for subject in range(len(x)):
        pairs = edges[subject]
        for block in range(len(coefficients)):
            bank = simd.load_bank(coefficients[block].reshape(-1), 0, views)
            _spread(x[subject], sources[block], inputs)
            edge = 0
            for i in range(0, end, LANES):
                input_i = load(inputs, i)
                sum_i = fma(simd.relu(simd.affine(pairs, edge, bank)), input_i, load(sums, i))
                edge += len(views)
                for j in range(i + LANES, end, LANES):
                    weight = simd.relu(simd.affine(pairs, edge, bank))
                    sum_i = fma(weight, load(inputs, j), sum_i)
                    store(sums, j, fma(weight, input_i, load(sums, j)))
                    edge += len(views)
                store(sums, i, sum_i)
            _collect(sums, targets[block], out[subject])


@_compiled
def backward(
    edges: np.ndarray,
    x: np.ndarray,
    d_out: np.ndarray,
    d_x: np.ndarray,
    d_coefficients: np.ndarray,
    coefficients: np.ndarray,
    sources: np.ndarray,
    targets: np.ndarray,
    views: tuple[int, ...],
    scratch: np.ndarray,
) -> None:
    """Add the gradients of `forward` to `d_x` and to each subject's own `d_coefficients`."""
    end = x.shape[1] * LANES
    inputs, sums, upstream = scratch[0], scratch[1], scratch[2]
    for subject in range(len(x)):
        pairs = edges[subject]
        for block in range(len(coefficients)):
            bank = simd.load_bank(coefficients[block].reshape(-1), 0, views)
            d_block = d_coefficients[subject, block].reshape(-1)
            d_bank = simd.load_bank(d_block, 0, views)
            _spread(x[subject], sources[block], inputs)
            _spread(d_out[subject], targets[block], upstream)
            edge = 0
            for i in range(0, end, LANES):
                input_i, upstream_i = load(inputs, i), load(upstream, i)
                linear = simd.affine(pairs, edge, bank)
                d_linear = simd.where_positive(linear, simd.multiply(input_i, upstream_i))
                d_bank = simd.add_affine_gradient(pairs, edge, d_bank, d_linear)
                sum_i = fma(simd.relu(linear), upstream_i, load(sums, i))
                edge += len(views)
                for j in range(i + LANES, end, LANES):
                    linear = simd.affine(pairs, edge, bank)
                    weight, upstream_j = simd.relu(linear), load(upstream, j)
                    d_weight = fma(input_i, upstream_j, simd.multiply(load(inputs, j), upstream_i))
                    d_linear = simd.where_positive(linear, d_weight)
                    d_bank = simd.add_affine_gradient(pairs, edge, d_bank, d_linear)
                    sum_i = fma(weight, upstream_j, sum_i)
                    store(sums, j, fma(weight, upstream_i, load(sums, j)))
                    edge += len(views)
                store(sums, i, sum_i)
            simd.store_bank(d_block, 0, d_bank)
            _collect(sums, sources[block], d_x[subject])
