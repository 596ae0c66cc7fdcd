"""The exact geometric median of all sites' training networks, by Weiszfeld's iteration."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import field_validator

from augfedcbt.disclosure.declarations import Kind, Sent, Use
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Arrays, InvalidReply, Wire
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.sums import Shapes, Total
from augfedcbt.settings.fields import Count, Positive
from augfedcbt.studies.template.aggregation import FIXED, Aggregation, RoundContext, RoundReply
from augfedcbt.studies.template.method import Method
from augfedcbt.studies.template.models import templates
from augfedcbt.studies.template.parts import LocalRound, TrainingData
from augfedcbt.studies.template.result import templates_of
from augfedcbt.studies.template.settings import RoundSettings


class MedianSettings(RoundSettings):
    """docs/settings.md explains each key."""

    rounds: Count = 200
    tolerance: Positive = 1e-8


class MedianReply(RoundReply):
    median_sums: Annotated[
        dict[str, Array],
        Sent(
            Kind.MEDIAN_SUMS,
            Use.SUM,
            "in each round, a sum of networks weighted by their closeness to the template, and "
            "the sum of those weights",
        ),
    ]

    @field_validator("median_sums")
    @classmethod
    def _no_negative_weight(cls, sums: Arrays | None) -> Arrays | None:
        if sums and np.min(sums.get("totals", 0), initial=0) < 0:
            raise InvalidReply("its weights are negative")
        return sums


@dataclass
class MedianLearner:
    data: TrainingData

    def train(self, model: Arrays, state: Wire, round_: int) -> LocalRound:
        """The weights stop changing once new ones, beside the earlier, would show someone.

        The first are grouped, so that a site which can send no others is still near its median.
        """
        assert self.data.pooled
        sample, iterate = self.data.pooled(), model["median"]
        weights = templates.weiszfeld_weights(iterate, sample.networks)
        # A weight is the inverse of a distance, or zero for a distance of zero.
        loss = float(np.sum(1 / weights[weights > 0]) / weights.size)
        if "sent" not in state:
            weights, fixed = templates.grouped_weights(sample.networks, sample.min_subjects), False
            sent = weights[None]
        else:
            sent = np.concatenate([state["sent"], weights[None]])
            spread = sample.may_weigh(weights.sum(axis=1)) and sample.may_reweigh(sent)
            if fixed := len(sent) > sample.most_sums or not spread:
                sent, weights = state["sent"], state["sent"][-1]
        per_person = weights.sum(axis=1)
        shares = weights / np.where(per_person, per_person, 1)[:, None]
        weighted = sample.sum(np.einsum("sijv,sv->sij", sample.networks, shares), per_person)
        totals = sample.sum(np.column_stack([per_person, (weights == 0).sum(axis=1)]))
        update = sample.named({"weighted": weighted, "totals": totals})
        metrics = {"loss": loss} | ({FIXED: 1.0} if fixed else {})
        return LocalRound(update, {"sent": sent}, metrics)

    def validate(self, model: Arrays) -> dict[str, float]:
        score = templates.centeredness(model["median"], self.data.validation)
        return {"validation_centeredness": score}

    def offsets(self, model: Arrays) -> np.ndarray:
        return np.zeros_like(model["median"])

    def template(self, model: Arrays) -> np.ndarray:
        return model["median"]

    def cbts(self, model: Arrays, networks: np.ndarray) -> np.ndarray:
        return np.array([templates.geometric_median(subject[None]) for subject in networks])


class Weiszfeld(Aggregation):
    """A site that sits a round out counts with its latest sums, which gives the same median."""

    reply, update_field = MedianReply, "median_sums"

    def aggregate(
        self, model: Arrays, updates: Total[MedianReply], context: RoundContext
    ) -> Arrays:
        memory, groups = context.memory, [updates.value.median_sums]
        if context.settings.site_fraction < 1:
            latest = {
                s: sums for s, sums in memory.get("sums", {}).items() if s not in updates.failures
            }
            memory["sums"] = latest | {s: reply.median_sums for s, reply in updates.own.items()}
            groups = [memory["sums"][site] for site in sorted(memory["sums"])]
        sums = [templates.WeiszfeldSums(group["weighted"], *group["totals"]) for group in groups]
        median = templates.weiszfeld_step(model["median"], sums)
        still = templates.has_converged(model["median"], median, context.settings.tolerance)
        heard = {*memory.get("settled", ()), *updates.sites, *updates.failures}
        settled = sorted(heard) if still else []
        memory.update(settled=settled, converged=settled == sorted(context.counts))
        return {"median": median}

    def shapes(self, model: Arrays) -> Shapes:
        return {"median_sums": {"weighted": model["median"].shape, "totals": (2,)}}

    def local_model(self, model: Arrays, update: Arrays) -> Arrays:
        return model

    def converged(self, memory: Wire) -> bool:
        return memory.get("converged", False)


class MedianMethod(Method):
    """It has no network: the model is the template itself."""

    one_template = True

    def start(self, seed: int, agreement: Agreement) -> Arrays:
        return {"median": np.zeros((len(agreement.regions),) * 2)}

    def learner(self, data: TrainingData) -> MedianLearner:
        return MedianLearner(data)

    def describe(self, result: Result) -> str:
        rounds = max(max(site.rounds, default=0) for site in result.sites.values())
        converged = templates_of(result).converged
        if converged is None:  # Results of format 1 do not say.
            converged = rounds < self.chosen.rounds
        outcome = "reached" if converged else "was stopped before it reached"
        after = f" after {rounds} rounds" if rounds else ""
        return (
            "The sites computed the geometric median of all their training networks by Weiszfeld's "
            "iteration (Vardi and Zhang, 2000), each sending only a weighted sum and its weight. "
            f"The iteration {outcome} a relative tolerance of {self.chosen.tolerance}{after}."
        )


FEDMEDIAN = MedianMethod("fedmedian", aggregation=Weiszfeld(), settings=MedianSettings)
