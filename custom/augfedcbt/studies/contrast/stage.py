"""Fits every model of a contrast, in the same few exchanges however many there are."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure.declarations import Kind, Sent, Use
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.site.run import Site
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.studies.common import regression
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import site_design, site_models
from augfedcbt.studies.common.least_squares import Solution, patterns_of
from augfedcbt.studies.common.model_check import CheckedModels, checked_models
from augfedcbt.studies.common.models import Model, Models
from augfedcbt.studies.common.regression import RegressionSums, Shapes
from augfedcbt.studies.common.robust_errors import Influence, robust_df, scale
from augfedcbt.studies.common.weight_sums import (
    SiteWeights,
    standing_out_shapes,
    views_to_pool,
    weighted_models,
)
from augfedcbt.studies.contrast.estimates import Estimates
from augfedcbt.studies.contrast.pooled_errors import edge_pools, pool_errors, pooled_sums
from augfedcbt.studies.contrast.weight_notes import WeightNotes

# A residual counts towards the skewness as at most so many deviations, so none stands out in it.
_CLIPPED_AT = 5.0
_ROUNDING = 1e-6


class ContrastSums(RegressionSums):
    """See `SiteWeights.standing_out`."""

    standing_out: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "whether robust errors of edges would show someone"),
    ]


class PooledFits(Record):
    """By `Model.key` of a block: those of its `Solution`. A deviation of 0 asks for no sums.

    Attributes:
        pooled_views: For edges, the views whose weighted squares are to be pooled, if any are.
    """

    coefficients: dict[str, Array]
    deviations: dict[str, Array]
    inverses: dict[str, Array]
    checked: CheckedModels
    pooled_views: dict[str, list[int]]


class ResidualSums(Record):
    """By `Model.key` of a block. Residuals are in deviations, and `Influence` has the weights.

    For classical errors, the cubes and all that has those weights are zero.

    Attributes:
        residuals: (views, 2 + 2 columns, features): the squares and the clipped cubes; for each
            of the term's columns the weighted squares; then the products with its coefficients.
        weights: (patterns, 3 columns): the first of `df_terms`, the coefficients' cubes, and the
            `excess`.
        weighted_grams: The second of `df_terms`.
        pooled: (views, columns, `edge_pools`): the weighted squares of the `pooled_views`, for
            which `residuals` has zeros.
    """

    residuals: Annotated[
        dict[str, Array],
        Sent(Kind.REGRESSION_SUMS, Use.SUM, "sums of powers of each brain value's residuals"),
    ]
    weights: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "sums of the weights that robust errors give people"),
    ]
    weighted_grams: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "the products of the covariates with those weights"),
    ]
    pooled: Annotated[
        dict[str, Array],
        Sent(Kind.REGRESSION_SUMS, Use.SUM, "sums of weighted squares over many edges"),
    ]


class Fitted(Record):
    """By a model's name and then by block."""

    models: dict[str, dict[str, Estimates]] = Field(default_factory=dict)


SUMS = Step("contrast_sums", "contrast", CheckedModels, ContrastSums, abort_on_refusal=True)
RESIDUALS = Step("contrast_residuals", "contrast", PooledFits, ResidualSums, abort_on_refusal=True)


def _refines_gaps(agreement: Agreement, block: str) -> bool:
    """Whether the second sums take the secret weights out of the estimates of features with gaps.

    An edge `|a_i - a_j|` keeps them. Less its two regions, it would otherwise give the difference
    that one missing person makes to each.
    """
    return block != "edges" or agreement.edges in ("functional", "structural")


def _residual_shapes(
    model: Model, design: Design, shapes: Shapes, fits: PooledFits, agreement: Agreement
) -> Shapes:
    """From a model's `sum_shapes`."""
    columns, width = len(model.term_columns(design)), len(design.owners)
    key, n_pools = model.key("edges"), int(edge_pools(model, agreement).max(initial=0)) + 1
    views = len(fits.pooled_views.get(key, ()))
    return {
        "residuals": {k: (v, 2 + 2 * columns, n) for k, (v, n) in shapes["squares"].items()},
        "pooled": {key: (views, columns, n_pools)} if views else {},
        "weights": {k: (patterns, 3 * columns) for k, (patterns,) in shapes["strata"].items()},
        "weighted_grams": {k: (p, columns * width, width) for k, (p,) in shapes["strata"].items()},
    }


def _merged(parts: Iterator[Shapes], reply: type[Record]) -> Shapes:
    shapes: Shapes = {field: {} for field in reply.model_fields}
    for part in parts:
        for field in shapes:
            shapes[field] |= part[field]
    return shapes


@dataclass(frozen=True)
class FitModels(Stage):
    """Equals least squares on the pooled data, with a fixed effect for each scanner."""

    models: Models
    name, title = "fits", "Fitting the contrast"

    # At a site.

    def answers(self) -> Answers:
        return {SUMS: self._sums, RESIDUALS: self._residuals}

    def _site_models(self, site: Site) -> list[tuple[Model, Design, Shapes]]:
        found = []
        for model in (model for model in site_models(site, self.models) if model.term):
            design, gaps = site_design(site, model.name), site.gaps(model.name)
            shapes = regression.sum_shapes(model, site.agreement, len(design.owners), gaps)
            found.append((model, design, shapes))
        return found

    def _weights(self, site: Site, checked: CheckedModels) -> SiteWeights:
        models = weighted_models(site_models(site, self.models))
        return SiteWeights(site, models, checked.gram, checked.people, checked.weights)

    def _sums(self, site: Site, checked: CheckedModels) -> Fields:
        models, sums = self._site_models(site), defaultdict[str, dict[str, Aggregate]](dict)
        for model, _, _ in models:
            for block in model.blocks(site.agreement) if site.has(model.name) else ():
                for field, value in regression.block_sums(site.sample(model.name), block).items():
                    sums[field][model.key(block)] = value
        shapes = _merged((shapes for _, _, shapes in models), RegressionSums)
        fields = {field: Aggregate.joined(sums[field], shapes[field]) for field in shapes}
        weights = self._weights(site, checked)
        standing_out = weights.standing_out(WeightNotes(site, weights).weighed_otherwise)
        return fields | {"standing_out": standing_out}

    def _residuals(self, site: Site, fits: PooledFits) -> Fields:
        models, sums = self._site_models(site), defaultdict[str, dict[str, Aggregate]](dict)
        weights = self._weights(site, fits.checked)
        for model, design, _ in models:
            for block in model.blocks(site.agreement) if site.has(model.name) else ():
                key, blurred = model.key(block), not _refines_gaps(site.agreement, block)
                fit = fits.coefficients[key], fits.deviations[key], fits.inverses[key]
                sample, columns = site.sample(model.name), model.term_columns(design)
                errors = model.robust, weights.elsewhere(model.name) if model.robust else None
                found = residual_sums(sample, block, columns, blurred, *fit, *errors)
                if views := fits.pooled_views.get(key):
                    found |= pooled_sums(
                        found["residuals"], views, edge_pools(model, site.agreement)
                    )
                if block == "edges" and model.robust:
                    by_edge = fits.deviations[key].max(axis=1) > 0
                    by_edge[views or []] = False
                    WeightNotes(site, weights).note(model, by_edge)
                for field, value in found.items():
                    sums[field][key] = value
        shapes = _merged((_residual_shapes(*m, fits, site.agreement) for m in models), ResidualSums)
        return {field: Aggregate.joined(sums[field], shapes[field]) for field in shapes}

    # At the server.

    def run(self, server: Server) -> None:
        regression.require_summable(server)
        enrolled, agreement = enrolment_of(server), server.agreement
        planned = []
        for model in (m for m in self.models.with_quality(enrolled.quality) if m.term):
            design, missing = enrolled.designs[model.name], regression.missing_counts(server, model)
            shapes = regression.sum_shapes(model, agreement, len(design.owners), missing)
            planned.append((model, design, shapes))
        shapes = _merged((shapes for _, _, shapes in planned), RegressionSums)
        checked, weighted = checked_models(server), weighted_models([m for m, _, _ in planned])
        shapes["standing_out"] = standing_out_shapes(weighted, agreement)
        sums = server.total(SUMS, checked, shapes).value
        solved = {model.name: regression.solved(server, model, sums) for model, _, _ in planned}
        _require_a_test(server, sums)
        by_key = {m.key(b): s for m, _, _ in planned for b, s in solved[m.name].items()}
        request = PooledFits(
            coefficients={key: solution.fit.coefficients for key, solution in by_key.items()},
            deviations={key: solution.fit.deviation for key, solution in by_key.items()},
            inverses={key: solution.inverses for key, solution in by_key.items()},
            checked=checked,
            pooled_views=views_to_pool(weighted, sums.standing_out, agreement),
        )
        shapes = _merged((_residual_shapes(*m, request, agreement) for m in planned), ResidualSums)
        residuals, state = server.total(RESIDUALS, request, shapes).value, Fitted()
        for model, design, _ in planned:
            state.models[model.name], excess = {}, 0.0
            unit, columns = design.column(":".join(model.term)).spread, model.term_columns(design)
            for block, solution in solved[model.name].items():
                key = model.key(block)
                totals = (
                    residuals.residuals[key],
                    residuals.weights[key],
                    residuals.weighted_grams[key],
                )
                found = block_estimates(
                    solution, columns, model.robust, sums.withheld[key] > 0.5, *totals
                )
                for name in ("effect", "error", "classical_error"):
                    setattr(found, name, getattr(found, name) / unit)
                state.models[model.name][block] = found
                excess = residuals.weights[key][0, -len(columns) :].max()
            if views := request.pooled_views.get(key := model.key("edges")):
                pools = edge_pools(model, agreement)
                pool_errors(state.models[model.name], views, residuals.pooled[key], pools)
            if excess > _ROUNDING and not model.adjusts:
                server.warn(_errors_widened(model, excess))
        server.state.stages[self.name] = state.model_dump()


def _require_a_test(server: Server, sums: ContrastSums) -> None:
    if all(key.endswith("edges") and (marks > 0.5).all() for key, marks in sums.withheld.items()):
        cause = regression.too_few_for_edges(server)
        raise StudyStopped(f"Nothing can be tested without showing a few people. {cause}")


def _errors_widened(model: Model, excess: float) -> str:
    return model.about(
        f"One person's weight in the estimate of {':'.join(model.term)} stands out so far that "
        "robust errors would have shown their residuals. A few people therefore share a weight, "
        f"which makes the errors about {np.sqrt(1 + excess) - 1:.1%} larger than HC2's."
    )


def residual_sums(
    sample: Sample,
    block: str,
    columns: list[int],
    blurred: bool,
    coefficients: np.ndarray,
    deviations: np.ndarray,
    inverses: np.ndarray,
    robust: bool = True,
    elsewhere: tuple[np.ndarray, np.ndarray] | None = None,
) -> dict[str, Aggregate]:
    """One block's part of each field of `ResidualSums`.

    Args:
        columns: The term's, in the design matrix.
        blurred: Features with gaps keep their secret weights.
        coefficients, deviations, inverses: As in `PooledFits`.
        robust: The errors are. Classical ones need no weighted sums.
        elsewhere: See `SiteWeights.elsewhere`.
    """
    patterns = patterns_of(sample.gaps.get(block, np.zeros(deviations.shape, bool)))
    of_views, of_patterns = [], defaultdict[str, list[list[Aggregate]]](list)
    for view, values in enumerate(sample.values(block)):
        of_features, sums = [], defaultdict[str, list[Aggregate]](list)
        for number, batch in enumerate(
            regression.view_batches(sample, block, view, values, blurred)
        ):
            at = patterns[view, batch.features[:, 0]] if number else [0]
            # Where fewer people have a feature, each of them weighs more.
            more = (scale(inverses[at], columns) / scale(inverses[:1], columns).clip(1e-30)) ** 2
            others = elsewhere and (more * elsewhere[0], more * elsewhere[1])
            influence = Influence(batch, inverses[at], columns, sample.min_subjects, others)
            deviation = deviations[view, batch.features][:, None]
            residuals = batch.y - batch.x @ coefficients[view][:, batch.features].swapaxes(0, 1)
            residuals /= np.where(deviation > 0, deviation, np.inf)
            squares = residuals**2
            cubes = squares * residuals
            cubes.clip(-(_CLIPPED_AT**3), _CLIPPED_AT**3, out=cubes)
            ones = np.ones((*batch.weights.shape, 1))
            parts = [
                sample.products(ones, squares),
                sample.products(robust * ones, cubes),
                sample.products(robust * influence.weights, squares),
                # The gradient is zero in the total, unless secret weights have moved the fit.
                sample.products(influence.coefficients * bool(number and not blurred), residuals),
            ]
            of_features.append((batch.features, Aggregate.of(lambda *s: np.hstack(s), *parts)))
            blur = ones
            if number and not blurred:
                blur = sample.blurring_weights(batch.weights.T > 0).T[..., None]
            within, rows = influence.df_terms(blur)
            terms = [within, blur * influence.coefficients**3, blur * influence.excess]
            both = robust * np.concatenate(terms, axis=2)
            sums["weights"].append(Aggregate.of(lambda s: s[:, 0], sample.products(ones, both)))
            sums["weighted_grams"].append(sample.products(robust * rows, batch.x))
        of_views.append(regression.by_feature(of_features))
        for field, parts in sums.items():
            of_patterns[field].append(parts)
    fields = {field: regression.by_pattern(views) for field, views in of_patterns.items()}
    return fields | {"residuals": Aggregate.stack(of_views)}


def block_estimates(
    solution: Solution,
    columns: list[int],
    robust: bool,
    withheld: np.ndarray,
    residuals: np.ndarray,
    weights: np.ndarray,
    weighted_grams: np.ndarray,
) -> Estimates:
    """A block's estimates, for one unit of the design matrix.

    Args:
        columns: The term's, in the design matrix.
        withheld: (views, features).
        residuals, weights, weighted_grams: The totals of its `ResidualSums`.
    """
    fit, count = solution.fit, len(columns)

    def of_features(by_pattern: np.ndarray) -> np.ndarray:
        return np.moveaxis(by_pattern[solution.patterns], -1, 0)

    sums = residuals.swapaxes(0, 1)
    squares, cubes, variance, gradient = sums[0], sums[1], sums[2 : 2 + count], sums[2 + count :]
    unit = of_features(scale(solution.inverses, columns)) * fit.deviation
    usable = of_features(solution.estimable[:, columns]) & (fit.deviation > 0)
    mean_square = squares / fit.feature_df.clip(1)
    df = np.broadcast_to(fit.feature_df, unit.shape)
    skewness = np.zeros(unit.shape)
    if robust:
        within, coefficient_cubes, excess = np.split(weights, 3, axis=1)
        df = of_features(robust_df(solution.inverses, within, weighted_grams, excess))
        people = fit.counts.clip(1)
        of_residuals = cubes / people / (squares / people).clip(1e-30) ** 1.5
        skewness = of_residuals * of_features(coefficient_cubes)
    effect = fit.coefficients[:, columns].swapaxes(0, 1) + unit * gradient
    return Estimates(
        effect=np.where(usable, effect, 0),
        error=np.where(usable, unit * np.sqrt((variance if robust else mean_square).clip(0)), 0),
        classical_error=np.where(usable, unit * np.sqrt(mean_square), 0),
        df=np.where(usable, df, 0),
        skewness=np.where(usable, skewness, 0),
        deviation=fit.deviation * np.sqrt(mean_square),
        df_resid=fit.feature_df,
        people=fit.counts,
        withheld=withheld.astype(float),
    )
