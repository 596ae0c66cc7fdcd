"""The exact geometric median of all sites' training networks, by Weiszfeld's iteration."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass

import numpy as np

from augfedcbt.federation.combining import FedAvg
from augfedcbt.federation.learner import LocalRound, Workbench
from augfedcbt.federation.messages import (
    Arrays,
    InvalidReply,
    Kind,
    Message,
    Refusal,
    finite_arrays,
)
from augfedcbt.federation.methods.base import Method
from augfedcbt.models import templates


@dataclass
class MedianLearner:
    bench: Workbench

    def train(self, model: Arrays, state: Message, round_: int) -> LocalRound:
        iterate, networks = model["median"], self.bench.train
        weights = templates.weiszfeld_weights(iterate, networks)
        if self.bench.min_subjects > 2 and weights.sum(axis=1).max() > weights.sum() / 2:
            raise Refusal(
                "one subject would carry most of its weighted sum, which would reveal that "
                "subject's network. Choose another method."
            )
        weighted, weight, coincident = templates.weiszfeld_sums(weights, networks)
        update = {"weighted": weighted, "totals": np.array([weight, coincident], dtype=float)}
        return LocalRound(update, {}, templates.centeredness(iterate, networks))

    def template(self, model: Arrays) -> np.ndarray:
        return model["median"]

    def cbts(self, model: Arrays, networks: np.ndarray) -> np.ndarray:
        return np.array([templates.geometric_median(subject[None]) for subject in networks])


class Weiszfeld(FedAvg):
    """A site that sits a round out counts with its latest sums, which has the same fixed point."""

    kind = Kind.MEDIAN_SUMS

    def start(self, n_regions: int, n_views: int) -> Arrays:
        self.memory.update(sums={}, settled=[], converged=False)
        return {"median": np.zeros((n_regions, n_regions))}

    def check(self, model: Arrays, update: object) -> Arrays:
        sums = finite_arrays(update, {"weighted": model["median"].shape, "totals": (2,)})
        if sums["totals"].min() < 0:
            raise InvalidReply("its weights are negative")
        return sums

    def combine(
        self, model: Arrays, updates: Mapping[str, Arrays], round_: int, failed: Collection[str]
    ) -> Arrays:
        latest = {site: own for site, own in self.memory["sums"].items() if site not in failed}
        latest |= updates
        groups = [
            templates.WeiszfeldSums(latest[site]["weighted"], *latest[site]["totals"])
            for site in sorted(latest)
        ]
        median = templates.weiszfeld_step(model["median"], groups)
        still = templates.has_converged(model["median"], median, self.settings.tolerance)
        settled = sorted({*self.memory["settled"], *updates, *failed}) if still else []
        self.memory.update(sums=latest, settled=settled, converged=settled == sorted(self.counts))
        return {"median": median}

    def finished(self, rounds_done: int) -> bool:
        return self.memory["converged"] or super().finished(rounds_done)

    def warnings(self) -> list[str]:
        if self.memory["converged"]:
            return []
        return [f"The median had not converged after {self.settings.rounds} rounds. Raise rounds."]


FEDMEDIAN = Method(
    "fedmedian",
    "The sites computed the geometric median of all their training networks by Weiszfeld's "
    "iteration (Vardi and Zhang, 2000), to a relative tolerance of {tolerance}, each sending only "
    "a weighted sum and its weight. Every site's template is that median.",
    Weiszfeld,
    MedianLearner,
    defaults={"rounds": 200},
)
