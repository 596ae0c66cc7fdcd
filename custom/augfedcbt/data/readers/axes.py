"""Which axis of an array holds subjects, regions and views."""

from itertools import permutations
from pathlib import Path

import numpy as np

from augfedcbt.data.cohort import MAX_VIEWS
from augfedcbt.errors import InputError

_WORDS = {"s": "subject", "r": "region", "v": "view"}


def arranged(array: np.ndarray, order: str) -> np.ndarray:
    """An array whose axes are `order`, such as "rrs", as (subjects, R, R, views)."""
    full = order + "".join(letter for letter in "sv" if letter not in order)
    array = array.reshape(*array.shape, *[1] * (4 - array.ndim))
    return array.transpose(full.index("s"), full.index("r"), full.rindex("r"), full.index("v"))


def axis_order(
    path: Path, array: np.ndarray, asked: str | None, sizes: dict[str, int], alone: bool
) -> str:
    """The order that --axes gives, or the only one that the array and the known `sizes` allow.

    Args:
        sizes: By letter, the length of each axis whose names are known.
        alone: No other file is being read, so this one is less likely to be a single subject.
    """
    shape = array.shape
    spare = {2: [""], 3: ["s", "v"], 4: ["sv"]}.get(array.ndim, [])
    orders = sorted({"".join(o) for extra in spare for o in permutations("rr" + extra)})
    fitting = [o for o in orders if shape[o.index("r")] == shape[o.rindex("r")] > 1]
    if not fitting:
        raise InputError(
            f"{path} has shape {shape}, but networks need two axes of equal length for the "
            "regions, and at most two more. If it is a text file, it may be truncated."
        )
    if asked and array.ndim > 2:
        words = asked.lower().replace(" ", "").split(",")
        order = "".join(word[:1] for word in words) if len(words) > 1 else words[0]
        if order not in fitting:
            raise InputError(f"--axes {asked} does not fit {path} {shape}. {_offer(fitting)}")
        return order
    for plausible in (
        lambda order: _one_sided_or_symmetric(arranged(array, order)[0, :, :, 0]),
        lambda order: arranged(array, order).shape[3] <= MAX_VIEWS,
        lambda order: all(_length(shape, order, axis) == n for axis, n in sizes.items()),
        lambda order: order == "srrv" or (alone and order == "srr"),
        lambda order: alone and array.ndim == 4 and _length(shape, order, "v") == 1,
    ):
        fitting = list(filter(plausible, fitting)) or fitting
    if len(fitting) > 1:
        raise InputError(f"The axis order of {path} {shape} is ambiguous. {_offer(fitting)}")
    return fitting[0]


def _length(shape: tuple[int, ...], order: str, axis: str) -> int:
    return shape[order.index(axis)] if axis in order else 1


def _one_sided_or_symmetric(matrix: np.ndarray) -> bool:
    upper, lower = np.triu(matrix, 1), np.tril(matrix, -1).T
    return not upper.any() or not lower.any() or np.allclose(upper, lower, equal_nan=True)


def _offer(orders: list[str]) -> str:
    spelled = (",".join(_WORDS[letter] for letter in order) for order in orders[:4])
    return f"Say which it is: {' or '.join(f'--axes {order}' for order in spelled)}."
