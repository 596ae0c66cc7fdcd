"""What a contrast has estimated."""

from pydantic import Field

from augfedcbt.federation.messages import Array, Record
from augfedcbt.studies.common.design import Column


class Estimates(Record):
    """One block's, in the source's units: a level minus the reference, or a slope for each unit.

    Attributes:
        effect, error, classical_error: (levels, views, features). Errors are 0 if it has none.
        df, skewness: Of the same shape: those of each estimate's t statistic and distribution.
        deviation, df_resid, people: (views, features): of the residuals, and how many have each.
        withheld: (views, features): 1 where the sums would have shown a few people.
        pooled_views: The positions of the views whose edges' errors are pooled by region.
    """

    effect: Array
    error: Array
    classical_error: Array
    df: Array
    skewness: Array
    deviation: Array
    df_resid: Array
    people: Array
    withheld: Array
    pooled_views: list[int] = Field(default_factory=list)


class ModelFit(Record):
    """One model. The dicts are by block: "edges", "measures" or "columns".

    Attributes:
        term: What is tested. An interaction is one column, whose two parts are in `crossed`.
        covariates: What it is adjusted for, beside site.
        views, outcomes: What the views of the blocks are, and the features of "columns".
        group_sizes: The people of each of the term's levels. Empty if they are withheld.
        adjusted: The estimates with scan quality as one more covariate.
        quality_t, quality_df: The t statistic of each level's difference in scan quality.
        site_estimates: By site and block, its own (2, levels, views, features) effects and errors.
        pooled: With everything masked, the fields of `RandomEffects` along the first axis.
    """

    term: Column
    crossed: list[Column] = Field(default_factory=list)
    covariates: list[Column] = Field(default_factory=list)
    where: list[str] = Field(default_factory=list)
    views: list[str]
    outcomes: list[str] = Field(default_factory=list)
    errors: str
    people: int
    group_sizes: list[int] = Field(default_factory=list)
    blocks: dict[str, Estimates]
    adjusted: dict[str, Estimates] = Field(default_factory=dict)
    quality_t: list[float] = Field(default_factory=list)
    quality_df: int = 0
    site_estimates: dict[str, dict[str, Array]] = Field(default_factory=dict)
    pooled: dict[str, Array] = Field(default_factory=dict)

    @property
    def pooled_errors(self) -> str:
        """Which of its edges' errors are pooled by region, in words. Empty if none are."""
        fits = [fit.get("edges") for fit in (self.blocks, self.adjusted)]
        plain, adjusted = (bool(e and e.error[:, e.pooled_views].any()) for e in fits)
        if plain:
            return "morphological edges"
        return "morphological edges in the fit with scan quality" if adjusted else ""


class ModelFits(Record):
    """Every model of a contrast.

    Attributes:
        models: By their names in the plan. Without a plan, the one model's name is empty.
        quality: The column that measures a scan's quality, if the sites share one.
    """

    models: dict[str, ModelFit]
    quality: Column | None = None
