"""Federated ComBat: later stages see each site's data without its scanner's effects."""

import hashlib
from dataclasses import replace
from typing import TYPE_CHECKING, Annotated, ClassVar

import numpy as np
from pydantic import Field

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.features import features
from augfedcbt.disclosure.declarations import Kind, Sent, Use
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.disclosure.screening import (
    DIFFERENCES,
    Screen,
)
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Part, Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import design_of
from augfedcbt.studies.common.least_squares import Fit
from augfedcbt.studies.common.own_site import SiteFit, identity
from augfedcbt.studies.common.regression import (
    SumsWithMeans,
    pooled_fits,
    regression_sums,
    study_design,
    too_few_for_edges,
)
from augfedcbt.studies.harmonization import combat

if TYPE_CHECKING:
    import pandas as pd

HARMONIZED_FILE = "harmonized.npz"


class Harmonization(Part):
    """The consortium's half of ComBat, with which any site can harmonise itself.

    Attributes:
        fits: By block. Without "edges", networks are built again from the harmonised measures.
        site_variance: (2, views): the share of the variance beyond the covariates that lies between
            sites, before and after. None if too few sites gave it.
        by_chance: What that share would be with no site effect at all.
        held_out: It was measured on test subjects, and not on those that ComBat was fitted to.
    """

    name: ClassVar[str] = "harmonization"

    design: Design = Design()
    fits: dict[str, Fit] = Field(default_factory=dict)
    site_variance: Array | None = None
    by_chance: float = 0.0
    held_out: bool = False

    @property
    def mark(self) -> str:
        """What a cohort's `harmonized_to` is, once it is harmonised to this model."""
        sums = b"".join(self.fits[block].residual_squares.tobytes() for block in sorted(self.fits))
        return hashlib.sha256(sums).hexdigest()[:16]

    def effects(self, controls: Cohort, rows: np.ndarray) -> combat.ScannerEffects:
        """A scanner's effects, as estimated on these `rows` of `controls`."""
        return combat.scanner_effects(self.fits, self.design, controls, rows)

    def apply(self, cohort: Cohort, effects: combat.ScannerEffects) -> Cohort:
        """`cohort` without these `effects`."""
        harmonized = combat.harmonized(self.fits, self.design, cohort, effects)
        return replace(harmonized, harmonized_to=self.mark)

    def tables(self, agreement: Agreement) -> dict[str, "pd.DataFrame"]:
        import pandas as pd

        if self.site_variance is None:
            return {}
        before, after = self.site_variance
        table = {"view": agreement.views, "before": before, "after": after}
        return {"site_variance": pd.DataFrame(table).assign(by_chance=self.by_chance)}


class SiteEffects(SiteFit):
    """A site's half of ComBat, as estimated on its training people."""

    name = "site_effects"

    effects: combat.ScannerEffects


_RESIDUALS = "before and after harmonisation, two sums of squares of its %s' residuals in each view"


class TestResiduals(Record):
    """(2, 2, views): before and after; the squares that the site's means explain, and all.

    Each is added up over the features. Their own sums, beside the fit's, could show a few people.
    """

    sums: Annotated[
        Array | None,
        Sent(Kind.REGRESSION_SUMS, Use.SUM, _RESIDUALS % "test subjects", "test"),
    ] = None


class TrainingResiduals(Record):
    """As `TestResiduals`, for a study that holds nobody out."""

    sums: Annotated[
        Array | None,
        Sent(Kind.REGRESSION_SUMS, Use.SUM, _RESIDUALS % "training subjects"),
    ] = None


SUMS = Step("combat_sums", "harmonize", Nothing, SumsWithMeans, abort_on_refusal=True)
APPLY = Step("combat", "harmonize", Harmonization, Nothing, abort_on_refusal=True)
ON_TEST = Step("site_variance", "harmonize", Nothing, TestResiduals)
ON_TRAINING = Step("fitted_site_variance", "harmonize", Nothing, TrainingResiduals)


class Harmonize(Stage):
    """Fits on training people, and applies to every scan."""

    name, title, sees_cohort = "harmonization", "Harmonising", True

    # At a site.

    def answers(self) -> Answers:
        return {
            SUMS: self._sums,
            APPLY: self._apply,
            ON_TEST: lambda site, _: {"sums": self._residuals(site, "test")},
            ON_TRAINING: lambda site, _: {"sums": self._residuals(site, "train")},
        }

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        if not site.files.has(self.name):
            return data
        model = Harmonization.model_validate(site.files.read(self.name))
        cohort = model.apply(data.cohort, model.effects(data.cohort, data.train))
        if "edges" in model.fits and cohort.edges == "unknown":
            # The rules can no longer tell from the values what the edges were.
            found = Screen(data.cohort, data.train).exceptions(with_folds=True, blocks=["edges"])
            cohort = replace(cohort, edges="morphological") if found[DIFFERENCES].all() else cohort
        return replace(data, cohort=cohort)

    def add_to_copy(self, site: SiteRun, result: Result) -> None:
        model, source, rows = result.part(Harmonization), site.aligned_source(), site.data.train
        if model and (fields := identity(site, source.select(rows))):
            result.add(SiteEffects(**fields, effects=model.effects(source, rows)))

    def _sums(self, site: SiteRun, request: Nothing) -> Fields:
        site.files.forget(self.name, keep=())
        site.refresh()
        return regression_sums(site.gated.sample(), _blocks(site.agreement))

    def _apply(self, site: SiteRun, request: Harmonization) -> Nothing:
        site.files.write(self.name, request.model_dump())
        site.refresh()
        if site.files.folder:
            site.data.cohort.save(site.files.folder / HARMONIZED_FILE)
        return Nothing()

    def _residuals(self, site: SiteRun, group: str) -> Aggregate | None:
        data, model = site.data, Harmonization.model_validate(site.files.read(self.name))
        if not len(rows := data.groups[group].rows):
            return None
        block, sample = _blocks(site.agreement)[0], site.gated.sample(group)
        mean_row = design_of(site.gated.sample()).mean(axis=0)
        matrix = combat.filled_matrix(model.design, data.cohort, mean_row)[rows]

        def squares(cohort: Cohort) -> Aggregate:
            views = [
                combat.standardised(model.fits[block], matrix, values, view)
                for view, values in enumerate(features(cohort, block, rows))
            ]
            scores = np.stack(views, axis=1)
            present, scores = (~np.isnan(scores)).sum(axis=0).clip(1), np.nan_to_num(scores)
            of_means = Aggregate.of(
                lambda sums: (sums**2 / present).sum(axis=1), sample.sum(scores)
            )
            return Aggregate.stack([of_means, sample.sum((scores**2).sum(axis=2))])

        return Aggregate.stack([squares(site.aligned_source()), squares(data.cohort)])

    # At the server.

    def run(self, server: Server) -> None:
        agreement, blocks = server.agreement, _blocks(server.agreement)
        fits, summed = pooled_fits(server, SUMS, blocks)
        if "edges" in fits and (summed.value.withheld["edges"] > 0.5).all(axis=1).any():
            raise StudyStopped(f"The edges cannot be harmonised. {too_few_for_edges(server)}")
        for fit in fits.values():
            fit.inverse = None
        model = Harmonization(design=study_design(server), fits=fits)
        server.ask(APPLY, model)
        records = server.state.sites
        model.held_out = sum(site.count("test") > 0 for site in records.values()) > 1
        step: Step = ON_TEST if model.held_out else ON_TRAINING
        total = server.total(step, Nothing(), {"sums": (2, 2, len(agreement.views))})
        counts = [
            records[site].count("test" if model.held_out else "train") for site in total.sites
        ]
        if total.value.sums is not None and np.count_nonzero(counts) > 1:
            between, squares = total.value.sums.swapaxes(0, 1)
            model.site_variance = between / np.where(squares, squares, 1)
            # The residuals are about the fitted mean, which held-out people had no part in.
            fitted = not model.held_out
            model.by_chance = (np.count_nonzero(counts) - fitted) / (sum(counts) - fitted)
        server.state.stages[self.name] = model.model_dump()

    def add_to_result(self, server: Server, result: Result) -> None:
        result.add(server.recall(self.name, Harmonization))


def _blocks(agreement: Agreement) -> list[str]:
    if agreement.from_measures:
        return ["measures"]
    return ["edges", "measures"] if agreement.has_measures else ["edges"]
