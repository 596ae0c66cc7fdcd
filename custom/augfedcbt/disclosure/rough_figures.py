"""The figures that a site gives before anyone is admitted, and so outside the ledger.

No one person may dominate such a figure. Nor may two runs, one person apart, show that person by
the figures that moved. So each figure has secret noise of a few times one person's pull on it,
which is new whenever a value changes. Equal values get equal noise, so runs cannot average it away.
"""

import hashlib

import numpy as np
from numpy.typing import ArrayLike

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import median
from augfedcbt.disclosure import rules

# The largest noise, as a multiple of one person's pull.
_PULLS = 5
# A deviation counts up to this many times the `min_subjects`th largest.
_FURTHEST = 3


def secrets(cohort: Cohort) -> np.ndarray:
    """For each scan, a key to the noise of its covariates, whose own values might be guessed.

    It is the same in any order of regions and views.
    """
    scans = cohort.networks.reshape(len(cohort), -1)
    return np.fmax.reduce(scans, axis=1) + np.array([np.count_nonzero(scan) for scan in scans])


def noise(values: np.ndarray, keys: ArrayLike = ()) -> np.ndarray:
    """For each feature of (people, features) `values`, a number from -1 to 1.

    Args:
        keys: The people's `secrets`, if the values are no secret by themselves.
    """
    features, secret = np.sort(np.nan_to_num(values.T), axis=1), np.sort(keys).tobytes()
    digests = (hashlib.sha256(secret + feature.tobytes()).digest()[:4] for feature in features)
    return np.frombuffer(b"".join(digests), "<i4") / 2**31


def rests_on_few(numbers: np.ndarray, min_subjects: int) -> bool:
    """Whether a figure of (people,) `numbers` would be of too few, or of the few who depart."""
    if len(numbers) < min_subjects:
        return True
    return bool(rules.too_few(rules.departures(numbers)[0].sum(), min_subjects))


def without_extremes(numbers: np.ndarray, min_subjects: int) -> np.ndarray:
    """(people,) `numbers`, of which those far beyond the outermost few are drawn in."""
    middle = median(numbers)
    apart = np.sort(np.abs(numbers - middle)[numbers != middle])[::-1]
    limit = _FURTHEST * apart[min(min_subjects - 1, len(apart) // 2)] if len(apart) else 0
    return numbers.clip(middle - limit, middle + limit)


def near_median(values: np.ndarray) -> np.ndarray:
    """For each feature of (people, features), the value of a secret rank in the middle half."""
    known = (~np.isnan(values)).sum(axis=0)
    # One person moves the median by half a rank.
    ranks = (known - 1) / 2 + noise(values) * np.minimum(_PULLS / 2, known / 4)
    return np.take_along_axis(np.sort(values, axis=0), ranks.round().astype(int)[None], axis=0)[0]


def near_middle(numbers: np.ndarray, keys: ArrayLike = ()) -> float:
    """The mean of the middle half of (people,) `numbers`, which is nobody's value."""
    middle = np.sort(numbers)[len(numbers) // 4 : len(numbers) - len(numbers) // 4]
    pull = np.ptp(middle) / len(numbers)
    return float(middle.mean() + _PULLS * pull * noise(numbers[:, None], keys)[0])


def mean_and_spread(numbers: np.ndarray, min_subjects: int, keys: ArrayLike) -> np.ndarray:
    """Of (people,) `numbers`, rounded to between a quarter and a half of the spread."""
    tame = without_extremes(numbers, min_subjects)
    pulls = noise(np.column_stack([numbers, -numbers]), keys) * _PULLS / len(numbers)
    mean, spread = tame.mean() + tame.std() * pulls[0], tame.std() * np.exp(pulls[1] / 2)
    unit = 2.0 ** np.floor(np.log2(spread or abs(mean) or 1)) / 2
    return np.round(np.array([mean, spread]) / unit) * unit
