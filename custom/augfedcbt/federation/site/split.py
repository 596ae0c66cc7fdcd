"""Which of a site's people train, validate and test."""

import hashlib
from typing import NamedTuple

import numpy as np

from augfedcbt.data.cohort import Cohort
from augfedcbt.federation.agreement import Counts
from augfedcbt.federation.messages import Refusal
from augfedcbt.federation.settings import StudySettings
from augfedcbt.federation.site.policy import Policy
from augfedcbt.names import random_stream


class Split(NamedTuple):
    """Positions in the cohort, of each person's first scan."""

    train: np.ndarray
    validation: np.ndarray
    test: np.ndarray

    @property
    def counts(self) -> Counts:
        return Counts(train=len(self.train), validation=len(self.validation), test=len(self.test))


def split_people(cohort: Cohort, site: str, settings: StudySettings, policy: Policy) -> Split:
    """Every group is empty or has `min_subjects`, so whatever is computed on one may leave.

    A smaller group is topped up if half of the site still trains, and dropped otherwise.
    """
    scans, least = cohort.first_scans(), policy.min_subjects
    if len(scans) < least:
        raise Refusal(
            f"it has fewer than the {least} subjects that its policy needs behind anything that "
            "leaves, counting each person once. Add people, or leave the site out."
        )
    remaining, sizes = len(scans), []
    for fraction in settings.held_out:
        size = round(fraction * len(scans))
        if fraction and size < least:
            size = least if remaining - least >= len(scans) / 2 else 0
        sizes.append(size if remaining - size >= least else 0)
        remaining -= sizes[-1]
    if policy.refuse_differencing:
        # No seed can then move a person from one group to another.
        people = (f"{site}/{(cohort.people or cohort.subjects)[row]}" for row in scans)
        order = np.argsort([hashlib.sha256(person.encode()).hexdigest() for person in people])
    else:
        order = random_stream(settings.seed, site, "split").permutation(len(scans))
    test, validation, train = map(np.sort, np.split(scans[order], np.cumsum(sizes)))
    return Split(train, validation, test)
