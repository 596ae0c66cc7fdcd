"""A method's half at the server: how a round's updates become the next model."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from augfedcbt.federation.messages import Arrays, Kind, Message, finite_arrays

if TYPE_CHECKING:
    from augfedcbt.federation.settings import Settings


def weighted_mean(values: Mapping[str, np.ndarray], weights: Mapping[str, float]) -> np.ndarray:
    """Over the sites in `values`, in order of name, so that arrival order cannot change a bit."""
    sites = sorted(values)
    total = np.sum([weights[site] * values[site].astype(np.float64) for site in sites], axis=0)
    return total / sum(weights[site] for site in sites)


def mean_arrays(arrays: Mapping[str, Arrays], weights: Mapping[str, float]) -> Arrays:
    return {
        name: weighted_mean({site: own[name] for site, own in arrays.items()}, weights)
        for name in next(iter(arrays.values()))
    }


def added(model: Arrays, update: Arrays) -> Arrays:
    return {name: (value + update[name]).astype(value.dtype) for name, value in model.items()}


@dataclass
class FedAvg:
    """Averages weight differences by count of real training subjects (McMahan et al., 2017).

    Attributes:
        counts: Training subjects at every site of the study.
        memory: What a variant carries from round to round. It is kept in the checkpoint.
    """

    settings: "Settings"
    counts: Mapping[str, int]
    memory: Message
    kind: ClassVar[Kind | None] = Kind.WEIGHTS

    def start(self, n_regions: int, n_views: int) -> Arrays:
        from augfedcbt.federation.training import initial_weights  # Imports PyTorch.

        return initial_weights(self.settings, n_regions, n_views)

    def check(self, model: Arrays, update: object) -> Arrays:
        return finite_arrays(update, {name: value.shape for name, value in model.items()})

    def combine(
        self, model: Arrays, updates: Mapping[str, Arrays], round_: int, failed: Collection[str]
    ) -> Arrays:
        """`failed` names the sites that were asked in this round and gave no valid update."""
        return added(model, mean_arrays(updates, self.counts))

    def finished(self, rounds_done: int) -> bool:
        return rounds_done >= self.settings.rounds

    def warnings(self) -> list[str]:
        return []


class Alone(FedAvg):
    """Sites start from the same weights and keep their own from then on."""

    kind = None

    def combine(
        self, model: Arrays, updates: Mapping[str, Arrays], round_: int, failed: Collection[str]
    ) -> Arrays:
        return model
