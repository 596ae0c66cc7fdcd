"""Which of a layer's in x out channels each lane of the kernels computes."""

import math
from functools import lru_cache
from typing import NamedTuple

import numpy as np

from augfedcbt.models.simd import LANES


class Tiling(NamedTuple):
    """Groups of inputs by groups of outputs. A lane that overhangs has zero coefficients.

    Attributes:
        sources: (input groups, LANES), each lane's input feature.
        targets: (output groups, LANES), each lane's output feature.
        places: (input groups, output groups, (views + 1) * LANES), the place of each coefficient in
            the flattened table of channels by (views + 1), or one past its end for a zero.
    """

    sources: np.ndarray
    targets: np.ndarray
    places: np.ndarray

    def gather(self, weight: np.ndarray, bias: np.ndarray) -> np.ndarray:
        """The edge network's (channels, views) and (channels,) to the kernels' coefficients."""
        return np.append(np.column_stack([weight, bias]), np.float32(0)).take(self.places)

    def scatter(self, tiles: np.ndarray, weight: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The inverse of `gather`, for a weight of this shape. A channel in no tile gets zeros."""
        flat = np.zeros(weight.size + len(weight) + 1, dtype=np.float32)
        flat[self.places] = tiles
        table = flat[:-1].reshape(len(weight), -1)
        return table[:, :-1], table[:, -1]


@lru_cache(maxsize=64)
def tiling(used: tuple[bool, ...], n_outputs: int, n_views: int) -> Tiling:
    """The fewest tiles of one shape that cover all outputs of the input features marked `used`."""
    inputs = np.flatnonzero(used)

    def cost(height: int) -> tuple[int, int]:
        n_rows = math.ceil(len(inputs) / height)
        n_columns = math.ceil(n_outputs / (LANES // height))
        return n_rows * n_columns, n_rows + n_columns

    height = min(range(1, LANES + 1), key=cost)
    width = LANES // height
    lane_row, lane_column = np.divmod(np.arange(LANES), width)
    rows = np.arange(0, len(inputs), height)[:, None] + lane_row
    columns = np.arange(0, n_outputs, width)[:, None] + lane_column
    sources, targets = inputs.take(rows, mode="clip"), columns.clip(max=n_outputs - 1)

    channels = sources[:, None, None] * n_outputs + targets[:, None]
    inside = (rows < len(inputs))[:, None, None] & (columns < n_outputs)[:, None]
    inside &= lane_row < height
    places = channels * (n_views + 1) + np.arange(n_views + 1)[:, None]
    places = np.where(inside, places, len(used) * n_outputs * (n_views + 1))
    places = places.reshape(len(rows), len(columns), (n_views + 1) * LANES)
    return Tiling(sources.astype(np.uint32), targets.astype(np.uint32), places)
