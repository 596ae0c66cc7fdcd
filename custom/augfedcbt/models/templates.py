"""Templates and their centeredness. Networks are (subjects, R, R, views); a template is (R, R)."""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np

# Relative to the iterate's norm. Closer than this, a network is the iterate but for rounding.
COINCIDENT = 1e-6


def median_template(cbts: np.ndarray) -> np.ndarray:
    """The element-wise median of (subjects, R, R); the mean of the middle two for an even count."""
    return np.median(cbts, axis=0)


def mean_template(networks: np.ndarray) -> np.ndarray:
    return networks.mean(axis=(0, 3), dtype=np.float64)


def distances(template: np.ndarray, networks: np.ndarray) -> np.ndarray:
    """(subjects, views) Frobenius distances."""
    centre = template.astype(np.float64)[..., None]
    return np.array([np.linalg.norm(subject - centre, axis=(0, 1)) for subject in networks])


def centeredness(template: np.ndarray, networks: np.ndarray) -> float:
    """The mean Frobenius distance to the template, over subjects and views. Lower is better."""
    return float(distances(template, networks).mean())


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
    weighted = np.zeros(networks.shape[1:3])
    for subject, subject_weights in zip(networks, weights, strict=True):
        weighted += subject @ subject_weights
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
