"""The sums of a regression, which harmonisation, contrasts and norms all start from."""

from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Annotated, Any

import numpy as np

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.messages import Array, Nothing, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.link import StudyStopped
from augfedcbt.federation.server.sums import Total
from augfedcbt.studies.common.covariates import enrolment_of
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import design_of
from augfedcbt.studies.common.least_squares import FeatureBatch, Fit, Solution, batches
from augfedcbt.studies.common.model_check import checked_models
from augfedcbt.studies.common.models import TRAIN, Model
from augfedcbt.studies.common.screening import screening_of

# Squares of smaller values would lose digits in fixed point.
_SMALLEST_MASKED = 1e-6
Transform = Callable[[str, int, np.ndarray], np.ndarray]
# By field and then by `Model.key` of a block.
Shapes = dict[str, dict[str, tuple[int, ...]]]


class RegressionSums(Record):
    """Each dict is by `Model.key` of a block. `Solution.from_sums` gives the shapes.

    The sums of a feature with gaps have `Sample.blurring_weights`.
    """

    grams: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "the sums of products of the covariates"),
    ]
    strata: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "how many scanners its people are from"),
    ]
    cross: Annotated[
        dict[str, Array],
        Sent(Kind.REGRESSION_SUMS, Use.SUM, "the sums of each covariate times each brain value"),
    ]
    squares: Annotated[
        dict[str, Array], Sent(Kind.REGRESSION_SUMS, Use.SUM, "the sum of each brain value squared")
    ]
    withheld: Annotated[
        dict[str, Array],
        Sent(Kind.REGRESSION_SUMS, Use.SUM, "which brain values it withholds"),
    ]


class SumsWithMeans(RegressionSums):
    """`row_totals` is (patterns, 1 + columns), and starts with the sum of the weights."""

    row_totals: Annotated[
        dict[str, Array], Sent(Kind.COVARIATE_SUMS, Use.SUM, "the sum of each covariate")
    ]
    totals: Annotated[
        dict[str, Array], Sent(Kind.REGRESSION_SUMS, Use.SUM, "the sum of each brain value")
    ]


def sum_shapes(model: Model, agreement: Agreement, width: int, gaps: Mapping[str, Any]) -> Shapes:
    """Of one model's part of `SumsWithMeans`.

    Args:
        gaps: By block, nonzero for the features that someone lacks. Other blocks have none.
    """
    shapes: Shapes = defaultdict(dict)
    for block in model.blocks(agreement):
        key, (views, count) = model.key(block), model.shape(agreement, block)
        patterns = 1 + int(np.count_nonzero(gaps.get(block, 0)))
        for field in ("squares", "withheld", "totals"):
            shapes[field][key] = views, count
        shapes["grams"][key], shapes["strata"][key] = (patterns, width, width), (patterns,)
        shapes["row_totals"][key] = patterns, 1 + width
        shapes["cross"][key] = views, width, count
    return shapes


# At a site.


def centred(sample: Sample, values: np.ndarray) -> np.ndarray:
    """(people, ...) `values` less the mean of each person's scanner. A NaN stays one."""
    return np.where(np.isnan(values), np.nan, rules.centred(values, sample.strata))


def view_batches(
    sample: Sample, block: str, view: int, values: np.ndarray, blurred: bool = True
) -> Iterator[FeatureBatch]:
    """One view's (people, features) as the `FeatureBatch`es that all sites make of it.

    Args:
        blurred: The features with gaps get secret weights, as any sum of their covariates must.
    """
    marks = sample.gaps[block][view] if block in sample.gaps else np.zeros(values.shape[1], bool)
    weigh = sample.blurring_weights if blurred else lambda present: present.astype(float)
    return batches(design_of(sample), sample.strata, values, marks, weigh)


def by_feature(parts: Sequence[tuple[np.ndarray, Aggregate]]) -> Aggregate:
    """One view's (rows, features), from each batch's `features` and (patterns, rows, features)."""
    if len(parts) == 1:
        return Aggregate.of(lambda sums: sums[0], parts[0][1])
    order = np.argsort(np.concatenate([features.ravel() for features, _ in parts]))

    def join(*sums: np.ndarray) -> np.ndarray:
        rows = [s.swapaxes(0, 1).reshape(s.shape[1], len(s) * s.shape[2]) for s in sums]
        return np.hstack(rows).take(order, axis=1)

    return Aggregate.of(join, *(sums for _, sums in parts))


def by_pattern(views: Sequence[Sequence[Aggregate]]) -> Aggregate:
    """A block's (patterns, ...), from those of each batch of each view."""
    parts = [views[0][0], *(part for view in views for part in view[1:])]
    return Aggregate.of(lambda *sums: np.concatenate(sums), *parts)


def block_sums(
    sample: Sample, block: str, transform: Transform | None = None, means: bool = False
) -> dict[str, Aggregate]:
    """One block's part of each field of `RegressionSums`, or with `means` of `SumsWithMeans`."""
    of_features, of_patterns = defaultdict[str, list](list), defaultdict[str, list](list)
    rows = np.column_stack([np.ones(len(sample)), design_of(sample)])
    for view, raw in enumerate(sample.values(block)):
        values, sums = (
            transform(block, view, raw) if transform else raw,
            defaultdict[str, list](list),
        )
        for batch in view_batches(sample, block, view, values):
            ones = np.ones((*batch.weights.shape, 1))
            sums["grams"].append(sample.products(batch.x, batch.x))
            sums["strata"].append(sample.products(ones, batch.shares[..., None]))
            sums["cross"].append((batch.features, sample.products(batch.x, batch.y)))
            sums["squares"].append((batch.features, sample.products(ones, batch.y**2)))
            if means:
                weights, present = (
                    batch.weights[..., None],
                    np.nan_to_num(values[:, batch.features]),
                )
                sums["row_totals"].append(sample.products(weights, rows[None]))
                totals = sample.products(weights, present.swapaxes(0, 1))
                sums["totals"].append((batch.features, totals))
        for field, parts in sums.items():
            if field in ("cross", "squares", "totals"):
                of_features[field].append(by_feature(parts))
            else:
                of_patterns[field].append(parts)
    fields = {field: Aggregate.stack(views) for field, views in of_features.items()}
    fields |= {field: by_pattern(views) for field, views in of_patterns.items()}
    for field in {"squares", "totals", "row_totals"} & set(fields):
        fields[field] = Aggregate.of(lambda sums: sums[:, 0], fields[field])
    fields["strata"] = Aggregate.of(lambda shares: shares[:, 0, 0].round(), fields["strata"])
    return fields | {"withheld": sample.marks(block)}


def regression_sums(
    sample: Sample, blocks: Sequence[str], transform: Transform | None = None
) -> dict[str, Aggregate]:
    """The fields of `SumsWithMeans`, for the study's own people.

    Args:
        transform: Takes a block, a view's position and its values, and gives those to model.
    """
    sums = {block: block_sums(sample, block, transform, means=True) for block in blocks}
    return {
        field: sample.named({block: sums[block][field] for block in blocks})
        for field in SumsWithMeans.model_fields
    }


# At the server.


def study_design(server: Server) -> Design:
    """The design that the sites agreed on for the study's own people."""
    return enrolment_of(server).designs[TRAIN]


def missing_counts(server: Server, model: Model) -> dict[str, np.ndarray]:
    """By block, how many of a model's people lack each of (views, features)."""
    known, counts = screening_of(server).missing, {}
    for block in model.blocks(server.agreement):
        counts[block] = known.get(model.key(block), np.zeros(model.shape(server.agreement, block)))
    return counts


def require_summable(server: Server) -> None:
    """Stop if some view's squares are too small for masks."""
    agreement = server.agreement
    if server.masking is not Masking.NONE and min(agreement.typical_edge) < _SMALLEST_MASKED:
        raise StudyStopped(
            f"The values of {agreement.views[np.argmin(agreement.typical_edge)]} are too small for "
            "masked sums of their squares. Import them in smaller units."
        )


def too_few_for_edges(server: Server) -> str:
    """Why all edges of a view are withheld, and what to do."""
    binary = bool(server.agreement.binary_views)
    needed = rules.PEOPLE_FOR_A_REGION * len(server.agreement.regions)
    needed = rules.PEOPLE_FOR_BINARY_EDGES if binary else needed
    kind = "only 0 or 1" if binary else "differences of regions"
    where = "at each site" if server.masking is Masking.NONE else "in all"
    cures = ["Add people" if binary else "Add people or use fewer regions"]
    cures += ["mask the sums of three sites or more"] * (server.masking is Masking.NONE)
    cures += ["import the regional measures"] * (not (binary or server.agreement.has_measures))
    return (
        f"Edges that are {kind} need {needed} people {where}, and the same people "
        f"as any earlier model or study, or {needed} other ones. {', or '.join(cures)}."
    )


def _lost_a_view(block: str, kept: np.ndarray) -> bool:
    return block == "edges" and not kept.any(axis=1).all()


def solved(server: Server, model: Model, sums: RegressionSums) -> dict[str, Solution]:
    """By block, a model's fit from the total of the sites' sums."""
    people, solutions = checked_models(server).people[model.name], {}
    for block, missing in missing_counts(server, model).items():
        key = model.key(block)
        whole = sums.withheld[key] < 0.5
        if not whole.all() and not model.adjusts:
            server.warn(
                model.about(
                    f"{np.count_nonzero(~whole)} of the {whole.size} {block} were left out, as "
                    "their sums would have shown a few people."
                    + (f" {too_few_for_edges(server)}" if _lost_a_view(block, whole) else "")
                )
            )
        cross, squares = sums.cross[key] * whole[:, None], sums.squares[key] * whole
        solution = Solution.from_sums(
            sums.grams[key], sums.strata[key], cross, squares, people, missing
        )
        if isinstance(sums, SumsWithMeans):
            fit, rows = solution.fit, sums.row_totals[key]
            weights = rows[:, 0].clip(1e-9)
            mean_rows = rows[:, 1:] / weights[:, None]
            # Those who have a feature may differ from everyone, so its mean is carried over.
            apart = (mean_rows[0] - mean_rows)[solution.patterns]
            fit.mean_row = mean_rows[0]
            fit.mean = sums.totals[key] / weights[solution.patterns]
            fit.mean += np.einsum("vfc,vcf->vf", apart, fit.coefficients)
        solutions[block] = solution
    return solutions


def pooled_fits(
    server: Server, step: Step[Nothing, Any], blocks: Sequence[str]
) -> tuple[dict[str, Fit], Total[Any]]:
    """By block, the fit of the study's own people, from a step that sums `SumsWithMeans`."""
    require_summable(server)
    model, width = Model(features=tuple(blocks)), len(study_design(server).owners)
    shapes = sum_shapes(model, server.agreement, width, missing_counts(server, model))
    total = server.total(step, Nothing(), shapes)
    solutions = solved(server, model, total.value)
    return {block: solution.fit for block, solution in solutions.items()}, total
