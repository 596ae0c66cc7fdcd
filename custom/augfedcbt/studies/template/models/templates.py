"""Templates and their centeredness. Networks are (subjects, R, R, views); a template is (R, R)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Relative to the iterate's norm. Closer than this, a network is the iterate but for rounding.
COINCIDENT = 1e-6
# Half a megabyte of float64, which stays in the cache.
_CHUNK_ELEMENTS = 2**16


def median_template(cbts: np.ndarray, middle: int = 1) -> np.ndarray:
    """The element-wise median of (subjects, R, R) `cbts`.

    It is the mean of each entry's `middle` values, or of one more where the count demands it.
    """
    trimmed = max(0, len(cbts) - middle) // 2
    last = len(cbts) - trimmed - 1
    return np.partition(cbts, [trimmed, last], axis=0)[trimmed : last + 1].mean(axis=0)


def mean_template(networks: np.ndarray) -> np.ndarray:
    """The mean over subjects and views."""
    return networks.mean(axis=0, dtype=np.float64).mean(axis=2)


def distances(template: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """(subjects, views) Frobenius distances."""
    n_subjects, n_regions, _, n_views = networks.shape
    centre = template.astype(np.float64).repeat(n_views, axis=1)
    squares = np.empty((n_subjects, n_regions * n_views))
    size = max(1, _CHUNK_ELEMENTS // centre.size)
    for start in range(0, n_subjects, size):
        rows = _as_rows(networks[start : start + size].astype(np.float64, order="C"))
        rows -= centre
        np.einsum("sij,sij->sj", rows, rows, out=squares[start : start + size])
    return np.sqrt(np.einsum("sjv->sv", squares.reshape(n_subjects, n_regions, n_views)))


def centeredness(template: np.ndarray, networks: np.ndarray) -> float:
    """The mean Frobenius distance to the template, over subjects and views. Lower is better."""
    return float(distances(template, networks).mean())


def mean_distance_to_views(cbts: np.ndarray, networks: np.ndarray) -> float:
    """The mean distance from each of (subjects, R, R) `cbts` to that subject's own `networks`."""
    pairs = zip(cbts, networks, strict=True)
    return float(np.mean([centeredness(cbt, views[None]) for cbt, views in pairs]))


class WeiszfeldSums(NamedTuple):
    """One group's share of a step towards the geometric median."""

    weighted: np.ndarray
    weight: float
    coincident: int


def weiszfeld_weights(iterate: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """(subjects, views) inverse distances, zero for a network that the iterate sits on."""
    apart = distances(iterate, networks)
    return 1 / np.where(apart > COINCIDENT * np.linalg.norm(iterate), apart, np.inf)


def weiszfeld_sums(weights: np.ndarray, networks: np.ndarray) -> WeiszfeldSums:
    """The sums of a group's networks under their (subjects, views) weights."""
    by_view = np.einsum("sij,sj->ij", _as_rows(networks), np.tile(weights, networks.shape[1]))
    weighted = np.einsum("ijv->ij", by_view.reshape(networks.shape[1:]))
    return WeiszfeldSums(weighted, float(weights.sum()), int((weights == 0).sum()))


def weiszfeld_step(iterate: np.ndarray, groups: Iterable[WeiszfeldSums]) -> np.ndarray:
    """The next iterate, with Vardi and Zhang's rule for one that sits on a network."""
    weighted, weight, coincident = (sum(part) for part in zip(*groups, strict=True))
    pull = np.linalg.norm(weighted - weight * iterate)
    if pull <= coincident:
        return iterate
    stay = coincident / pull
    return (1 - stay) * weighted / weight + stay * iterate


def has_converged(before: np.ndarray, after: np.ndarray, tolerance: float) -> bool:
    return bool(np.linalg.norm(after - before) <= tolerance * np.linalg.norm(after))


def geometric_median(networks: np.ndarray) -> np.ndarray:
    """The template of least centeredness on these networks. Its centeredness is their floor."""
    iterate = mean_template(networks)
    for _ in range(1000):
        before = iterate
        sums = weiszfeld_sums(weiszfeld_weights(before, networks), networks)
        iterate = weiszfeld_step(before, [sums])
        if has_converged(before, iterate, 1e-10):
            break
    return iterate


def grouped_weights(networks: np.ndarray, group_size: int) -> np.ndarray:
    """Nearly the (subjects, views) weights of the geometric median, but nobody stands out in them.

    That median weights each network by its inverse distance, so beside the plain mean it would show
    whoever is furthest out. Here each view's networks are sorted by that distance, and groups of at
    least `group_size` of them share one weight.
    """
    apart = distances(geometric_median(networks), networks)
    for view in apart.T:
        for group in np.array_split(np.argsort(view), max(1, len(view) // group_size)):
            view[group] = view[group].mean()
    return 1 / np.maximum(apart, COINCIDENT * apart.max() or 1)


def grouped_median(networks: np.ndarray, group_size: int) -> np.ndarray:
    """The mean of `networks` with their `grouped_weights`."""
    weights = grouped_weights(networks, group_size)
    return weiszfeld_sums(weights, networks).weighted / weights.sum()


def spread_and_shift(
    real: np.ndarray, generated: np.ndarray, quiet: np.ndarray
) -> dict[str, float]:
    """Two root mean squares, each as a share of the real subjects' about their mean.

    Args:
        real: A site's networks.
        generated: Those that its generator made.
        quiet: What it would have made with no noise.

    Returns:
        "spread", of the generated subjects about their mean, and "shift", from `quiet` to them.
    """

    def apart(networks: np.ndarray, others: np.ndarray) -> float:
        pairs = zip(networks, np.broadcast_to(others, networks.shape), strict=True)
        return float(np.linalg.norm([np.linalg.norm(one - other) for one, other in pairs]))

    unit = apart(real, real.mean(axis=0)) or 1.0
    spread = apart(generated, generated.mean(axis=0))
    return {"spread": spread / unit, "shift": apart(generated, quiet) / unit}


def _as_rows(networks: np.ndarray) -> np.ndarray:
    """(subjects, R, R * views), since NumPy is slow along an axis as short as the views."""
    n_subjects, n_regions, _, n_views = networks.shape
    return networks.reshape(n_subjects, n_regions, n_regions * n_views)
