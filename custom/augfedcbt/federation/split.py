"""Which of a site's subjects train, validate and test."""

from typing import NamedTuple

import numpy as np

from augfedcbt.federation.messages import MIN_SUBJECTS, Refusal
from augfedcbt.federation.names import random_stream
from augfedcbt.federation.settings import Settings


class Split(NamedTuple):
    """Positions in the cohort."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray


def split_subjects(
    n_subjects: int, site: str, settings: Settings, min_subjects: int = MIN_SUBJECTS
) -> Split:
    """Every group is empty or has `min_subjects`, so whatever is computed on one may leave.

    A smaller group is topped up if half of the site still trains, and dropped otherwise.
    """
    if n_subjects < min_subjects:
        raise Refusal(
            f"it has fewer than the {min_subjects} subjects that its policy needs behind anything "
            "that leaves. Add subjects, or leave the site out."
        )
    remaining, sizes = n_subjects, []
    for fraction in (settings.test_fraction, settings.validation_fraction):
        size = round(fraction * n_subjects)
        if fraction and size < min_subjects:
            size = min_subjects if remaining - min_subjects >= n_subjects / 2 else 0
        sizes.append(size if remaining - size >= min_subjects else 0)
        remaining -= sizes[-1]
    order = random_stream(settings.seed, site, "split").permutation(n_subjects)
    test, validation, train = map(np.sort, np.split(order, np.cumsum(sizes)))
    return Split(train, validation, test)
