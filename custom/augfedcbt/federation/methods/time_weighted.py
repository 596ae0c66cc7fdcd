"""Fed-CBT's time-weighted form (Bayram and Rekik, 2021)."""

import math
from collections.abc import Collection, Mapping

import numpy as np

from augfedcbt.federation.combining import FedAvg, added, mean_arrays
from augfedcbt.federation.messages import Arrays
from augfedcbt.federation.methods.base import Method
from augfedcbt.federation.methods.paper import MEDIAN, TRAINS


class TimeWeighted(FedAvg):
    """Each site's latest weights count as N_k * (e/2)^-(rounds since it last trained)."""

    def combine(
        self, model: Arrays, updates: Mapping[str, Arrays], round_: int, failed: Collection[str]
    ) -> Arrays:
        for site, update in updates.items():
            self.memory[site] = {"round": round_, "weights": added(model, update)}
        shares = {
            site: self.counts[site] * (math.e / 2) ** (latest["round"] - round_)
            for site, latest in self.memory.items()
        }
        mean = mean_arrays({site: own["weights"] for site, own in self.memory.items()}, shares)
        return {name: value.astype(np.float32) for name, value in mean.items()}


FEDCBT_TW = Method(
    "fedcbt-tw",
    TRAINS + "A random {site_fraction:.0%} of the sites trained in each round, and the server "
    "averaged every site's latest weights by count of training subjects, discounted by e/2 for "
    "each round since the site last trained (Bayram and Rekik, 2021). " + MEDIAN,
    TimeWeighted,
    defaults={"site_fraction": 0.67},
)
