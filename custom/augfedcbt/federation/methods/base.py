"""What a method is made of."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

from augfedcbt.federation.augmentation import Augmentation
from augfedcbt.federation.combining import FedAvg
from augfedcbt.federation.learner import Learner, Workbench, dgn_learner
from augfedcbt.federation.messages import Kind


@dataclass(frozen=True)
class Method:
    """The parts of one method.

    Attributes:
        summary: Sentences for a report's methods paragraph, with fields filled from the settings.
        defaults: Settings whose default differs for this method.
    """

    name: str
    summary: str
    combiner: type[FedAvg] = FedAvg
    learner: Callable[[Workbench], Learner] = dgn_learner
    augmentation: Augmentation | None = None
    defaults: Mapping[str, Any] = field(default_factory=dict)

    @property
    def federated(self) -> bool:
        return self.combiner.kind is not None

    @property
    def guided(self) -> bool:
        return self.augmentation is not None and self.augmentation.guided

    @property
    def needs(self) -> frozenset[Kind]:
        """The kinds of aggregate without which it cannot run."""
        kinds = [self.combiner.kind, Kind.MEAN_NETWORKS if self.guided else None]
        return frozenset([Kind.STATISTICS, Kind.TEMPLATE, *filter(None, kinds)])
