"""From arrays of any shape to networks: which axis is which, time series, and vectors of edges."""

import math
from itertools import permutations
from pathlib import Path

import numpy as np

from augfedcbt.data.readers.request import Request
from augfedcbt.data.validity import MAX_VIEWS, check_limits
from augfedcbt.data.wording import examples
from augfedcbt.errors import InputError
from augfedcbt.io.memory import require_memory

_WORDS = {"s": "subject", "r": "region", "v": "view"}
# Series that correlate more than this are copies, and their z would be rounding error.
_PERFECT = 1 - 1e-12
# Filtered BOLD correlates about 0.8 from one volume to the next, and about 0 from region to region.
_SMOOTH, _ROUGH = 0.6, 0.3
# A point between thousands makes 2.001 of the label code 2001.
_CODE_DECIMALS = 3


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
            "regions, and at most two more."
        )
    if asked and array.ndim > 2:
        if (order := _letters(asked)) not in fitting:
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


def series_first(path: Path, array: np.ndarray, request: Request) -> np.ndarray:
    """Time series as (subjects, time, regions). That is their order unless --axes gives another."""
    usual = "str"[-array.ndim :]
    order = _letters(request.axes) if request.axes else usual
    if len(order) != array.ndim or sorted(order) != sorted(usual):
        raise InputError(
            f"{path} has shape {array.shape}. For time series, --axes orders time and region, and "
            "subject if there is a third axis."
        )
    series = array.transpose([order.index(axis) for axis in usual])
    series = series if series.ndim == 3 else series[None]
    if not request.axes:
        start = "subject," if array.ndim == 3 else ""
        if _runs_across(series[0, 1:, 1:]):  # Label codes on either side would decide it.
            raise InputError(
                f"The values of {path} change smoothly along its rows, as if each row were a "
                f"region. If so, give --axes {start}region,time, or else --axes {start}time,region."
            )
        request.note(
            f"Correlated {array.shape[-1]} columns as regions. If the regions are the rows, give "
            f"--axes {start}region,time."
        )
    return series


def _runs_across(series: np.ndarray) -> bool:
    if min(series.shape) < 4 or series.shape[1] < 29:
        return False
    with np.errstate(all="ignore"):
        values = np.nan_to_num(series.astype(np.float64), posinf=0, neginf=0)
        values -= values.mean(axis=0)
        values -= values.mean(axis=1, keepdims=True)
        down, across = ((x[1:] * x[:-1]).sum() / (x * x).sum() for x in (values, values.T))
    return bool(across > _SMOOTH and down < _ROUGH)


def starts_with_clock(series: np.ndarray) -> bool:
    """Whether the first column of (time, R) `series` rises in even steps, below any header."""
    steps = np.diff(series[1:, 0]) if min(series.shape) > 2 else np.empty(0)
    return len(steps) > 3 and steps[0] > 0 and np.allclose(steps, steps[0], rtol=0.02, atol=0)


def label_codes(series: np.ndarray, path: Path) -> list[str]:
    """The regions' codes, if the first row of (time, R) `series` holds those and is no volume.

    A row that is no volume, but cannot be trusted to name the regions, is refused in the name of
    `path`.
    """
    values = np.where(np.isinf(series), np.nan, series).astype(np.float64)
    first, rest = values[0], values[1:]
    if np.isnan(first).any() or len(set(first)) < 2 or first.min() < 0 or not len(rest):
        return []
    codes = [str(int(code)) if code.is_integer() else f"{code:.7g}" for code in first]
    are_codes = _is_rounder(first, rest) or _is_ordered(first, rest)
    if are_codes and len(set(codes)) == len(codes):
        return codes
    if are_codes or _is_far(first, rest):
        raise InputError(
            f"The first values of the series in {path}, {examples(codes)}, are unlike any volume "
            "after them. They may be label codes, perhaps rounded when they were saved. Delete "
            "them from each file, and name the regions with --regions."
        )
    return []


def _decimals(values: np.ndarray) -> np.ndarray:
    """How many decimals each of `values` has as a float32, up to 7."""
    fractional = values != values.round()
    with np.errstate(over="ignore"):
        finer = [np.float32(values.round(places)) != np.float32(values) for places in range(1, 7)]
    return fractional * (1 + np.sum(finer, axis=0))


def _is_rounder(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether `first` has fewer decimals than the signal, which chance would hardly give."""
    if not (decimals := _decimals(first).max()):
        fractional = (rest % 1 > 0).sum(axis=0) > (rest % 1 == 0).sum(axis=0)
        return bool(fractional.sum() >= min(len(first) / 2, 4))
    # Peaks, as a format such as %g gives small values more decimals than large ones.
    peaks = np.fmax.reduce(np.abs(rest), axis=0, initial=0)
    spare = _decimals(peaks[peaks > 0]) - decimals
    return bool(decimals <= _CODE_DECIMALS and spare.sum() >= 6 and np.median(spare) >= 1)


def _is_ordered(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether only `first` rises from region to region, over more of them than chance allows."""
    enough = 10 if _decimals(first).any() else 6
    rises = len(set(first)) >= enough and (np.diff(first) >= 0).all()
    volumes = rest[~np.isnan(rest).all(axis=1)][:3]
    return bool(rises and (np.diff(volumes) < 0).any(axis=1).all())


def _is_far(first: np.ndarray, rest: np.ndarray) -> bool:
    """Whether `first` could be codes, and lies far outside the signal of most regions."""
    low, high = np.fmin.reduce(rest, axis=0), np.fmax.reduce(rest, axis=0)
    with np.errstate(all="ignore"):
        far = (high > low) & (np.abs(first - (high + low) / 2) > 1.5 * (high - low))
        if len(rest) < 10 or far.mean() <= 0.5 or _decimals(first).max() > _CODE_DECIMALS:
            return False
        # Before the scanner's steady state, a true volume is brighter in all regions alike.
        brightness = first[far] / high[far]
    return not 1 < brightness.min() <= brightness.max() < 1.5 * brightness.min() < 3


def fisher_z(series: np.ndarray, path: Path) -> np.ndarray:
    """(time, R) `series` to the (R, R) Fisher z of Pearson's r; NaN for a flat or gapped region."""
    series = series[~np.isnan(series).all(axis=1)].astype(np.float64)  # Censored volumes.
    check_limits(series.shape[1], 1, path)
    if len(series) < 3 or series.shape[1] < 2:
        raise InputError(f"{path} has shape {series.shape}: too small for time series of regions.")
    if len(series) == series.shape[1] and np.allclose(series, series.T, equal_nan=True):
        raise InputError(f"{path} is a ready network and no time series. Leave out --time-series.")
    with np.errstate(all="ignore"):
        series[:, np.ptp(series, axis=0) == 0] = np.nan
        r = np.corrcoef(series, rowvar=False)
        z = np.arctanh(np.where(abs(r) > _PERFECT, np.nan, r))
    np.fill_diagonal(z, 0)
    return (z + z.T) / 2


def regions_of_vector(n_edges: int) -> int | None:
    """How many regions have `n_edges` pairs, if any number has."""
    n_regions = (1 + math.isqrt(1 + 8 * n_edges)) // 2
    return n_regions if n_regions > 2 and n_regions * (n_regions - 1) == 2 * n_edges else None


def from_vectors(vectors: np.ndarray, path: Path, order: str) -> np.ndarray:
    """(subjects, edges, views) `vectors`, a triangle row by row, as (subjects, R, R, views)."""
    side, _, diagonal = order.partition("-")
    if not (n_regions := regions_of_vector(vectors.shape[1])):
        raise InputError(
            f"{path} has {vectors.shape[1]} values for each subject, which fill no triangle. "
            "Keep only identifiers and edges in it, with a row for each subject."
        )
    if _order_with_diagonal(vectors[..., 0]) not in ("", order):
        cure = vector_cure(vectors.shape[1], vectors[..., 0])
        raise InputError(f"--edge-order {order} does not fit {path}.{cure}")
    gap = 0 if diagonal else 1
    n_regions -= 1 - gap
    check_limits(n_regions, vectors.shape[2], path)
    require_memory(path, 8 * vectors.size)
    rows, columns = (
        np.triu_indices(n_regions, gap) if side == "upper" else np.tril_indices(n_regions, -gap)
    )
    stack = np.zeros((len(vectors), n_regions, n_regions, vectors.shape[2]), np.float32)
    stack[:, rows, columns] = stack[:, columns, rows] = vectors
    return stack


def vector_cure(n_values: int, vectors: np.ndarray | None = None) -> str:
    """What to do if rows of `n_values`, such as `vectors`, are edges; empty if they cannot be."""
    if not (n_regions := regions_of_vector(n_values)):
        return ""
    if vectors is not None and (order := _order_with_diagonal(vectors)):
        return (
            f" Each row looks like the triangle of {n_regions - 1} regions with its diagonal, "
            f"whose places all hold one value. If so, give --edge-order {order}."
        )
    return (
        f" If each row holds one subject's {n_values} edges of {n_regions} regions, say which "
        "triangle it runs through, row by row: --edge-order upper or --edge-order lower. Add "
        f"-diagonal to that if it holds {n_regions - 1} regions with their diagonal."
    )


def _order_with_diagonal(vectors: np.ndarray) -> str:
    """The --edge-order by which (subjects, values) `vectors` have a constant diagonal, if any."""
    n_regions = (regions_of_vector(vectors.shape[1]) or 1) - 1
    for side, triangle in {"upper": np.triu_indices, "lower": np.tril_indices}.items():
        diagonal = np.equal(*triangle(n_regions))
        same = np.isclose(vectors, vectors[0, 0], rtol=1e-4, atol=0, equal_nan=True).all(axis=0)
        # In sparse networks many edges are alike, and could fall on those places by chance.
        if n_regions > 2 and same[diagonal].all() and same[~diagonal].mean() ** n_regions < 1e-4:
            return f"{side}-diagonal"
    return ""


def _letters(axes: str) -> str:
    words = axes.lower().replace(" ", "").split(",")
    return "".join(word[:1] for word in words) if len(words) > 1 else words[0]


def _length(shape: tuple[int, ...], order: str, axis: str) -> int:
    return shape[order.index(axis)] if axis in order else 1


def _one_sided_or_symmetric(matrix: np.ndarray) -> bool:
    upper, lower = np.triu(matrix, 1), np.tril(matrix, -1).T
    return not upper.any() or not lower.any() or np.allclose(upper, lower, equal_nan=True)


def _offer(orders: list[str]) -> str:
    spelled = (",".join(_WORDS[letter] for letter in order) for order in orders[:4])
    return f"Say which it is: {' or '.join(f'--axes {order}' for order in spelled)}."
