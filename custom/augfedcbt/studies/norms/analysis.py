"""Is this person atypical? A normative model of each region and view, by the covariates."""

from functools import partial
from typing import Annotated

import numpy as np

from augfedcbt.data.features import as_networks
from augfedcbt.disclosure.declarations import Kind, Sent, Use
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.sums import Shapes
from augfedcbt.federation.site.run import Site, SiteRun
from augfedcbt.federation.stage import Analysis, Answers, Fields, Stage
from augfedcbt.settings.choices import Choices
from augfedcbt.studies.common.enrolment import design_of
from augfedcbt.studies.common.least_squares import Fit
from augfedcbt.studies.common.own_site import identity
from augfedcbt.studies.common.regression import (
    SumsWithMeans,
    centred,
    pooled_fits,
    regression_sums,
    study_design,
)
from augfedcbt.studies.norms.calibration import WILD_SCAN, Calibration, SiteCalibration
from augfedcbt.studies.norms.result import Norms, transform
from augfedcbt.studies.norms.spread import SpreadCurve, levels_and_shares, shrunk_slopes
from augfedcbt.studies.norms.z_scores import BORDERS, count_residuals
from augfedcbt.studies.opening import EVERYONE, opening_stages

# The stretches, in deviations from the consortium's mean, that a site says it has people in.
_STEP = 0.25
_STRETCHES = np.arange(-8, 8.01, _STEP)


def _sums_of(what: str) -> Sent:
    return Sent(Kind.REGRESSION_SUMS, Use.SUM, f"the sums of {what}")


class SpreadSums(Record):
    """Each dict is by block. `levels_and_shares` explains the names."""

    levels: Annotated[
        dict[str, Array], _sums_of("each covariate times the size of a view's residuals")
    ]
    absolute: Annotated[dict[str, Array], _sums_of("each region's absolute residuals")]
    squares: Annotated[dict[str, Array], _sums_of("each view's squared residuals")]
    cross: Annotated[
        dict[str, Array], _sums_of("each covariate times each region's absolute residuals")
    ]
    gram: Annotated[
        Array, Sent(Kind.COVARIATE_SUMS, Use.SUM, "the sums of products of the covariates")
    ]
    covered: Annotated[
        Array, Sent(Kind.COVARIATE_SUMS, Use.SUM, "the rounded range of each covariate", None)
    ]


class ShapeSums(Record):
    counts: Annotated[
        dict[str, Array],
        Sent(
            Kind.REGRESSION_SUMS, Use.SUM, "a histogram of each view's residuals over all regions"
        ),
    ]
    sizes: Annotated[dict[str, Array], _sums_of("each view's absolute residuals")]


SUMS = Step("norm_sums", "norms", Nothing, SumsWithMeans, abort_on_refusal=True)
SPREAD = Step("norm_spread", "norms", Norms, SpreadSums)
SHAPE = Step("norm_shape", "norms", Norms, ShapeSums)


class FitNorms(Stage):
    """Fits the mean, then the residuals' spread in each region, then their shape in each view."""

    name, title = "norms", "Fitting the norms"

    def answers(self) -> Answers:
        return {SUMS: _sums, SPREAD: _spread_sums, SHAPE: _shape_sums}

    def run(self, server: Server) -> None:
        fits, total = pooled_fits(server, SUMS, _blocks(server.agreement))
        curve_error = fits["edges"].inverse
        assert curve_error is not None
        for fit in fits.values():
            fit.inverse = None
        edges = fits.pop("edges")
        _fill_gaps(fits["strengths"], edges, total.value.withheld["edges"] > 0.5)
        norms = Norms(design=study_design(server), fits=fits, curve_error=curve_error)
        _fit_spread(server, norms)
        _fit_shape(server, norms)
        # The sites had no need of these, which are by far the largest.
        norms.fits["edges"], norms.withheld = edges, total.value.withheld
        # The categories' part of it would give their counts, however small.
        numbers = np.isin(norms.design.owners, list(norms.ranges))
        norms.curve_error = norms.curve_error * np.outer(numbers, numbers)
        server.state.stages[self.name] = norms.model_dump()

    def add_to_result(self, server: Server, result: Result) -> None:
        result.add(norms := server.recall(self.name, Norms))
        if not norms.design.columns:
            result.warnings.append(
                "No covariates were given, so the norms are unadjusted. Set covariates=age,sex."
            )
        if "measures" not in norms.fits:
            result.notes.append(
                "Not every cohort has regional measures, so the norms are of node strengths. If "
                "the source has measures, import it again."
            )


class Calibrate(Stage):
    """Puts in each site's copy its calibration on the people with whom it took part."""

    name, title, sees_cohort = "calibration", "Calibrating", True

    def answers(self) -> Answers:
        return {}

    def run(self, server: Server) -> None:
        """Nothing of a calibration reaches the server."""

    def add_to_copy(self, site: SiteRun, result: Result) -> None:
        norms, controls = result.part(Norms), site.aligned_source().select(site.data.train)
        if norms and (fields := identity(site, controls)):
            blocks = {
                block: [
                    Calibration.of(norms.shape(block, view), residuals)
                    for view, residuals in enumerate(norms.residuals(result, controls, block))
                ]
                for block in norms.regional
            }
            result.add(SiteCalibration(**fields, blocks=blocks))


def _blocks(agreement: Agreement) -> list[str]:
    return ["edges", "strengths", *(["measures"] if agreement.has_measures else [])]


# At the server.


def _fill_gaps(strengths: Fit, edges: Fit, withheld: np.ndarray) -> None:
    """A site's total of a strength has 0 for a missing edge, where scoring has the expected one."""
    if edges.missing is None or edges.mean is None or strengths.mean is None:
        return
    have = strengths.counts[..., None]
    gaps = (have - as_networks(edges.counts)).clip(0) / have.clip(1)
    strengths.mean += (gaps * as_networks(np.where(withheld, 0, edges.mean))).sum(axis=-1)


def _fit_spread(server: Server, norms: Norms) -> None:
    views, regions = len(server.agreement.views), len(server.agreement.regions)
    width = len(norms.design.owners)
    sizes = {
        "levels": (width, views),
        "absolute": (views, regions),
        "squares": (views,),
        "cross": (width, views, regions),
    }
    shapes: Shapes = {name: dict.fromkeys(norms.regional, size) for name, size in sizes.items()} | {
        "gram": (width, width),
        "covered": (len(norms.design.columns), len(_STRETCHES)),
    }
    total = server.total(SPREAD, norms, shapes, every_site=True)
    sums, people = total.value, sum(server.state.sites[s].count("train") for s in total.sites)
    for block in norms.regional:
        # A feature that never varies gets a scale of 0, and no score.
        deviation = norms.fits[block].deviation
        absolute = np.where(deviation > 0, sums.absolute[block] / people, np.nan)
        shares = np.nan_to_num(absolute / np.maximum(_mean(absolute, 1), 1e-12)[:, None])
        squared_means = np.maximum((shares**2).sum(axis=1), 1e-12)
        variance = np.maximum(sums.squares[block] / people / squared_means - 1, 0)
        cross = sums.cross[block].swapaxes(0, 1) / np.where(shares > 0, shares, np.inf)[:, None]
        norms.scales[block] = deviation * np.nan_to_num(absolute)
        norms.spreads[block] = SpreadCurve(
            of_view=(norms.curve_error @ sums.levels[block]).T,
            of_region=shrunk_slopes(sums.gram, cross, variance),
        )
    for column, covered in zip(norms.design.columns, sums.covered > 0.5, strict=True):
        if not column.levels:
            # If every site is too small to tell its range, the usual two deviations stand in.
            ends = _STRETCHES[covered][[0, -1]] if covered.any() else np.array([-2.0, 2.0])
            low, high = column.original(ends)
            norms.ranges[column.name] = float(low), float(high)


def _fit_shape(server: Server, norms: Norms) -> None:
    views = len(server.agreement.views)
    sizes = {"counts": (views, len(BORDERS) + 1), "sizes": (views,)}
    shapes = {name: dict.fromkeys(norms.regional, size) for name, size in sizes.items()}
    total = server.total(SHAPE, norms, shapes, every_site=True)
    people = sum(server.state.sites[site].count("train") for site in total.sites)
    norms.counts = total.value.counts
    for block, sums in total.value.sizes.items():
        norms.scales[block] = norms.scales[block] * sums[:, None] / people


# At a site.


def _modelled(site: Site, block: str, view: int, values: np.ndarray) -> np.ndarray:
    return transform(site.agreement, block, view).forward(values)


def _sums(site: Site, request: Nothing) -> Fields:
    return regression_sums(site.sample(), _blocks(site.agreement), partial(_modelled, site))


def _mean(values: np.ndarray, axis: int | tuple[int, ...]) -> np.ndarray:
    """Of what is not NaN, and 0 where everything is."""
    return np.nansum(values, axis) / np.maximum((~np.isnan(values)).sum(axis), 1)


def _filled(values: np.ndarray) -> np.ndarray:
    """(people, ...) with the site's mean in each gap, which moves neither a mean nor a slope."""
    return np.where(np.isnan(values), _mean(values, 0), values)


def _with_one_total(shares: np.ndarray) -> np.ndarray:
    """(people, views, R) `shares` that add up alike in everyone, also where a gap was filled.

    The regions' sums with the covariates would otherwise add up to those of whoever has the gap.
    """
    totals = shares.sum(axis=2, keepdims=True)
    regions = shares.any(axis=0).sum(axis=1, keepdims=True)
    return shares * regions / np.where(totals > 0, totals, np.inf)


def _residuals(site: Site, norms: Norms, block: str, scales: np.ndarray) -> np.ndarray:
    """(people, views, R) about the site's mean, over (views, R) `scales`; NaN without a norm."""
    sample, fit = site.sample(), norms.fits[block]
    views = [
        centred(
            sample, _modelled(site, block, view, values) - fit.expected(design_of(sample), view)
        )
        for view, values in enumerate(sample.values(block))
    ]
    # The fit passes closer to the youngest and the oldest than to the rest.
    rows, sizes = centred(sample, design_of(sample)), np.bincount(sample.strata)[sample.strata]
    leverage = 1 / sizes + np.einsum("ij,ij->i", rows @ norms.curve_error, rows)
    scaled = np.stack(views, axis=1) / np.where(scales > 0, scales, np.nan)
    scaled[sizes == 1] = np.nan
    return scaled / np.sqrt(np.maximum(1 - leverage, 0.1))[:, None, None]


def _spread_sums(site: Site, norms: Norms) -> Fields:
    sample = site.sample()
    rows = centred(sample, design_of(sample))
    # A second set of weighted sums for each region must not outnumber the people.
    regional = float(2 * rows.shape[1] <= sample.most_sums)
    sums: dict[str, dict[str, Aggregate]] = {
        n: {} for n in ("levels", "absolute", "squares", "cross")
    }
    for block in norms.regional:
        residuals = _residuals(site, norms, block, norms.fits[block].deviation)
        levels, shares = map(_filled, levels_and_shares(np.abs(residuals)))
        shares = _with_one_total(shares)
        sums["levels"][block] = sample.sum(levels, rows)
        sums["absolute"][block] = sample.sum(_filled(np.abs(residuals)))
        sums["squares"][block] = sample.sum((shares**2).sum(axis=2))
        sums["cross"][block] = sample.sum(regional * shares, rows)
    covered = _covered(norms, sample)
    return {name: sample.named(parts) for name, parts in sums.items()} | {
        "gram": sample.sum(regional * rows, rows),
        "covered": sample.mean(np.broadcast_to(covered, (len(sample), *covered.shape))),
    }


def _covered(norms: Norms, sample: Sample) -> np.ndarray:
    """(covariates, stretches): 1 over the range of each number.

    The youngest is one person, so each end is extrapolated from the means of the outer few and of
    the next few, as if people were evenly spread there.
    """
    covered, few = np.zeros((len(norms.design.columns), len(_STRETCHES))), sample.min_subjects
    for position, column in enumerate(norms.design.columns):
        if not column.levels and len(sample) >= few:
            values = np.sort(design_of(sample)[:, norms.design.owners.index(column.name)])
            low, high = (
                2 * ordered[:few].mean() - ordered[: 2 * few].mean()
                for ordered in (values, values[::-1])
            )
            covered[position] = (low - 1.25 * _STEP < _STRETCHES) & (
                high + 1.25 * _STEP > _STRETCHES
            )
    return covered


def _shape_sums(site: Site, norms: Norms) -> Fields:
    sample, counts, sizes = site.sample(), {}, {}
    for block in norms.regional:
        residuals = _residuals(site, norms, block, norms.scales[block])
        for view in range(residuals.shape[1]):
            residuals[:, view] /= norms.spread(block, view, design_of(sample))
        # One bad scan would otherwise set the tails for everyone.
        of_people = _mean(np.abs(residuals), 2)
        residuals[of_people > WILD_SCAN * np.median(of_people, axis=0)] = np.nan
        of_people = _filled(np.where(np.isnan(residuals).all(axis=2), np.nan, of_people))
        of_site = np.where(of_people.any(axis=0), of_people.mean(axis=0), 1)
        by_view = map(count_residuals, residuals.swapaxes(0, 1) / of_site[:, None, None])
        counts[block] = sample.sum(np.stack(list(by_view), axis=1))
        sizes[block] = sample.sum(of_people)
    return {"counts": sample.named(counts), "sizes": sample.named(sizes)}


def _stages(choices: Choices) -> list[Stage]:
    return [*opening_stages(choices, modelled=True, curved=True), FitNorms(), Calibrate()]


NORMS = Analysis(_stages, (Norms, SiteCalibration), lambda given: EVERYONE)
