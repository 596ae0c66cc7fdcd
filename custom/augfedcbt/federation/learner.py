"""A method's half at the site: what it is given, and what it must do."""

from dataclasses import dataclass
from typing import TYPE_CHECKING, NamedTuple, Protocol

import numpy as np

from augfedcbt.federation.messages import MIN_SUBJECTS, Arrays, Message

if TYPE_CHECKING:
    from augfedcbt.federation.settings import Settings


@dataclass
class Workbench:
    """A site's scaled networks, each (subjects, R, R, views). Test subjects are never here."""

    site: str
    settings: "Settings"
    train: np.ndarray
    validation: np.ndarray
    min_subjects: int = MIN_SUBJECTS
    threads: int = 1
    generated: np.ndarray | None = None


class LocalRound(NamedTuple):
    update: Arrays
    state: Message
    loss: float


class Learner(Protocol):
    """`model` is the server's. `state` is what the site's last accepted round left, or empty."""

    def train(self, model: Arrays, state: Message, round_: int) -> LocalRound: ...

    def template(self, model: Arrays) -> np.ndarray: ...

    def cbts(self, model: Arrays, networks: np.ndarray) -> np.ndarray:
        """(subjects, R, R, views) to each subject's own CBT, (subjects, R, R)."""


def dgn_learner(bench: Workbench) -> Learner:
    from augfedcbt.federation.training import DGNLearner  # PyTorch takes seconds to import.

    return DGNLearner(bench)
