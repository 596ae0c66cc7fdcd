"""Asks the sites for their own effects, or with everything masked, for sums that pool them."""

from dataclasses import dataclass
from functools import partial
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Sent, Use
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.run import Site, SiteRun
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.settings.study import FEWEST_MASKED_SITES
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.enrolment import design_of, site_design
from augfedcbt.studies.common.least_squares import pseudo_inverse
from augfedcbt.studies.common.models import TRAIN, Model, Models
from augfedcbt.studies.common.offers import Offer, givers
from augfedcbt.studies.common.screening import screening_of
from augfedcbt.studies.contrast.site_effects import (
    RandomEffects,
    between_sites,
    heterogeneity,
    own_estimates,
    weighted_sums,
)
from augfedcbt.studies.contrast.stage import FitModels, Fitted

# The sums for a random-effects estimate could be solved for the effects of fewer sites than this.
FEWEST_FOR_RANDOM_EFFECTS = 5


class EffectOffers(Record):
    offers: Annotated[
        dict[str, int],
        Sent(Kind.STATISTICS, Use.OPEN, "for each model, whether it could fit it by itself", None),
    ]


class Wanted(Record):
    """Each dict but `givers`, which is by model, is by `Model.key` of a block.

    Attributes:
        features: 1 for each of (views, features) that the sites are to estimate.
        units, between: For masked sums: what effects are divided by, so that fixed point holds
            them, and in those units the variance between sites.
        terms: How many of the `weighted_sums` they are to send.
    """

    givers: dict[str, list[str]]
    features: dict[str, Array]
    units: dict[str, Array] = Field(default_factory=dict)
    between: dict[str, Array] = Field(default_factory=dict)
    terms: int = 5


class Effects(Record):
    effects: Annotated[
        dict[str, Array] | None,
        Sent(Kind.SITE_EFFECTS, Use.OWN, "its own effects and their errors, for forest plots"),
    ] = None


class EffectSums(Record):
    sums: Annotated[
        dict[str, Array] | None,
        Sent(Kind.SITE_EFFECTS, Use.SUM, "its own effects and errors, for their heterogeneity"),
    ] = None


class BySite(Record):
    """By `Model.key` of a block.

    Attributes:
        sites: Each site's (2, levels, views, features) effects and errors.
        pooled: With everything masked, the fields of `RandomEffects` along the first axis.
    """

    sites: dict[str, dict[str, Array]] = Field(default_factory=dict)
    pooled: dict[str, Array] = Field(default_factory=dict)


OFFERS = Step("effect_offers", "contrast", Nothing, EffectOffers, abort_on_refusal=True)
EFFECTS = Step("site_effects", "contrast", Wanted, Effects, abort_on_refusal=True)
SUMS = Step("effect_sums", "contrast", Wanted, EffectSums, abort_on_refusal=True)


@dataclass(frozen=True)
class OwnEffects(Stage):
    """A site takes part only where its model is safe alone and its policy allows.

    That holds for the masked sums too, which say much of each site's effects when sites are few.
    """

    models: Models
    masked: bool
    name, title = "own_effects", "Comparing the sites"
    sees_cohort = True

    @property
    def _tested(self) -> list[Model]:
        return [model for model in self.models.models if model.term]

    # At a site.

    def answers(self) -> Answers:
        return {OFFERS: self._offers} | (
            {SUMS: self._sums} if self.masked else {EFFECTS: self._own}
        )

    def _samples(self, site: Site) -> dict[str, Sample | None]:
        return site.samples_safe_alone([model.name for model in self._tested])

    def _offers(self, run: SiteRun, request: Nothing) -> EffectOffers:
        site = run.gated
        offers, samples = {}, self._samples(site)
        for model in self._tested:
            if not site.has(model.name):
                offer = Offer.NOBODY
            elif (sample := samples.get(model.name)) is None:
                offer = Offer.TOO_ALIKE if model.name in samples else Offer.UNSAFE
            else:
                centred = rules.centred(design_of(sample), sample.strata)
                estimable = pseudo_inverse(centred.T @ centred)[1] > 1 - 1e-6
                whole = estimable[model.term_columns(site_design(site, model.name))].all()
                offer = Offer.FULL if whole else Offer.PARTIAL
            if Kind.SITE_EFFECTS not in site.policy.allow:
                kept = {Offer.FULL: Offer.KEPT, Offer.PARTIAL: Offer.NOBODY}
                offer = kept.get(offer, offer)
            offers[model.name] = int(offer)
        return EffectOffers(offers=offers)

    def _estimates(self, site: Site, request: Wanted) -> dict[str, Aggregate]:
        found = {}
        for model in self._tested:
            sample = self._samples(site).get(model.name)
            if sample is None or site.name not in request.givers.get(model.name, ()):
                continue
            design = site_design(site, model.name)
            for block in model.blocks(site.agreement):
                estimate = partial(
                    own_estimates,
                    block=block,
                    wanted=request.features[model.key(block)] > 0,
                    columns=model.term_columns(design),
                    unit=design.column(":".join(model.term)).spread,
                    robust=model.robust,
                )
                found[model.key(block)] = sample.fitted(estimate)
        return found

    def _own(self, site: SiteRun, request: Wanted) -> Fields:
        estimates = self._estimates(site.gated, request)
        small = {key: Aggregate.of(np.float32, values) for key, values in estimates.items()}
        return {"effects": Aggregate.joined(small) if small else None}

    def _sums(self, site: SiteRun, request: Wanted) -> Fields:
        sums = {}
        for key, estimates in self._estimates(site.gated, request).items():
            sums[key] = Aggregate.of(partial(_terms, request, key), estimates)
        return {"sums": Aggregate.joined(sums, _sum_shapes(request))}

    # At the server.

    def run(self, server: Server) -> None:
        fitted, state = server.recall(FitModels.name, Fitted), BySite()
        request, fewest = self._wanted(server, fitted)
        blocks = {
            model.key(block): estimates
            for model in self._tested
            for block, estimates in fitted.models[model.name].items()
            if model.name in request.givers
        }
        if blocks and self.masked:
            request.units = {key: np.where(e.error > 0, e.error, 1) for key, e in blocks.items()}
            state.pooled = _pooled_under_masks(server, request, fewest)
        elif blocks:
            for site, reply in server.ask(EFFECTS, request).items():
                for key, values in (reply.effects or {}).items():
                    if key in blocks and values.shape == (2, *blocks[key].effect.shape):
                        state.sites.setdefault(key, {})[site] = values
        server.state.stages[self.name] = state.model_dump()

    def _wanted(self, server: Server, fitted: Fitted) -> tuple[Wanted, int]:
        """What to ask for, and the fewest sites that will give all of some model's effects."""
        replies, request = server.ask(OFFERS, Nothing()), Wanted(givers={}, features={})
        people = {name: site.count(TRAIN) for name, site in server.state.sites.items()}
        sparse, designs = screening_of(server).sparse_somewhere, enrolment_of(server).designs
        fewest = len(people)
        for model in self._tested:
            offers = {site: reply.offers[model.name] for site, reply in replies.items()}
            chosen, design = givers(offers, people), designs[model.name]
            # Without covariates a site's effect is its whole sum, so remainders can be compared.
            bare = len(model.term_columns(design)) == len(design.owners)
            if bare and Offer.TOO_ALIKE in offers.values():
                continue
            full = sum(offers[site] == Offer.FULL for site in chosen)
            if (full >= FEWEST_MASKED_SITES if self.masked else chosen) and len(people) > 1:
                request.givers[model.name], fewest = chosen, min(fewest, full)
                for block, estimates in fitted.models[model.name].items():
                    # Where one site withholds a feature, the total less the others would give it.
                    common = sparse.get(key := model.key(block), 0) < 0.5
                    wanted = common & (estimates.error > 0).any(axis=0)
                    request.features[key] = np.asarray(wanted, np.float32)
        return request, fewest


def _terms(request: Wanted, key: str, estimates: np.ndarray) -> np.ndarray:
    sums = weighted_sums(estimates / request.units[key], request.between.get(key, 0.0))
    return sums[: request.terms]


def _sum_shapes(request: Wanted) -> dict[str, tuple[int, ...]]:
    return {key: (request.terms, *units.shape) for key, units in request.units.items()}


def _pooled_under_masks(server: Server, request: Wanted, sites: int) -> dict[str, np.ndarray]:
    def total() -> dict[str, np.ndarray]:
        shapes = {"sums": _sum_shapes(request)}
        return server.total(SUMS, request, shapes, every_site=True).value.sums or {}

    pooled = {}
    if sites < FEWEST_FOR_RANDOM_EFFECTS:
        request.terms = 4
        for key, sums in total().items():
            none = np.zeros((3, *sums.shape[1:]))
            pooled[key] = np.array([*none, heterogeneity(sums), sums[0].round()])
        return pooled
    first = total()
    request.between, request.terms = {key: between_sites(sums) for key, sums in first.items()}, 4
    for key, sums in total().items():
        found = np.array(RandomEffects.from_sums(sums, heterogeneity(first[key])))
        found[:3] *= request.units[key]
        pooled[key] = found
    return pooled
