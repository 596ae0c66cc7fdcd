"""From a contrast's estimates to its tests and tables."""

import re
from collections.abc import Callable, Iterator

import numpy as np
import pandas as pd
from scipy import special

from augfedcbt.data.labels import labelled
from augfedcbt.federation.agreement import Agreement
from augfedcbt.studies.common import inference
from augfedcbt.studies.common.robust_errors import skew_adjusted
from augfedcbt.studies.contrast.estimates import Estimates, ModelFit, ModelFits
from augfedcbt.studies.contrast.site_effects import RandomEffects, without_each_site

ALPHA = 0.05
# By block, in the order of reading: the name of its table, which is one family of tests.
FAMILIES = {"measures": "regions", "columns": "columns", "edges": "edges"}
FEATURE_COLUMNS = ["view", "region", "region_a", "region_b", "column", "level"]
FEW_PEOPLE = "its sums would show a few people"
NO_ESTIMATE = "the values or the term do not vary among those who have it"
SKEWED = "the values are too skewed for groups this unequal to keep errors at 5%"
_ENIGMA_STRUCTURES = {
    "lateral-ventricle": "LatVent",
    "thalamus": "thal",
    "thalamus-proper": "thal",
    "caudate": "caud",
    "putamen": "put",
    "pallidum": "pal",
    "hippocampus": "hippo",
    "amygdala": "amyg",
    "accumbens-area": "accumb",
}
# By a model's name and then by family.
Tests = dict[str, dict[str, pd.DataFrame]]


def all_tests(contrast: ModelFits, agreement: Agreement) -> Tests:
    """Every model's families of tests. A row's index is its place in the flattened `Estimates`."""
    tests = {
        name: {
            family: _family(model, block, agreement)
            for block, family in FAMILIES.items()
            if block in model.blocks
        }
        for name, model in contrast.models.items()
    }
    tables = [table for families in tests.values() for table in families.values()]
    for suffix in ("", "_adjusted") if "" not in contrast.models else ():
        if sharing := [table for table in tables if f"_p{suffix}" in table]:
            p, cautious = (
                np.concatenate([table[name + suffix] for table in sharing])
                for name in ("_p", "_cautious")
            )
            borders = np.cumsum([len(table) for table in sharing])[:-1]
            for name, values in _corrected(p, cautious).items():
                for table, part in zip(sharing, np.split(values, borders), strict=True):
                    if name != "p":
                        table[f"{name}_plan{suffix}"] = part
    return {
        name: {
            family: table[[*(c for c in table.columns.drop("withheld") if c[0] != "_"), "withheld"]]
            for family, table in families.items()
        }
        for name, families in tests.items()
    }


def all_tables(contrast: ModelFits, agreement: Agreement) -> dict[str, pd.DataFrame]:
    """The tests, and every table that is made from them."""
    tests, tables = all_tests(contrast, agreement), dict[str, pd.DataFrame]()
    for name, model in contrast.models.items():
        further = {
            "site_effects": _site_effects(model, tests[name]),
            "leave_one_out": _leave_one_out(model, tests[name]),
            "enigma": _enigma(model, tests[name]),
        }
        joined = {
            title: _joined(parts) for title, found in further.items() if (parts := list(found))
        }
        tables |= {
            f"{name}/{t}".lstrip("/"): labelled(table)
            for t, table in (tests[name] | joined).items()
        }
    if not (quality := quality_table(contrast)).empty:
        tables["quality"] = quality
    if "" not in contrast.models:
        tables["summary"] = summary(contrast, tests)
        tables["all_tests"] = _joined(
            [
                table.assign(model=name, family=family)
                for name, families in tests.items()
                for family, table in families.items()
            ]
        )
    return tables


def summary(contrast: ModelFits, tests: Tests) -> pd.DataFrame:
    """A row for each family of each model, which counts the tests that pass each correction."""
    counted = {
        "holm": "p_holm",
        "fdr": "q",
        "fdr_adjusted": "q_adjusted",
        "holm_plan": "p_holm_plan",
        "fdr_plan": "q_plan",
        "fdr_plan_adjusted": "q_plan_adjusted",
    }
    return pd.DataFrame(
        {"model": name, "term": model.term.name, "family": family, "people": model.people}
        | {"tests": int(table["t"].count())}
        | {title: int((table[p] < ALPHA).sum()) for title, p in counted.items() if p in table}
        for name, model in contrast.models.items()
        for family, table in tests[name].items()
    )


def quality_table(contrast: ModelFits) -> pd.DataFrame:
    """Whether scan quality goes with each model's term, given its covariates."""
    return pd.DataFrame(
        {"model": name, "term": model.term.name, "level": level, "column": contrast.quality.name}
        | {"t": t, "df": model.quality_df, "p": float(_two_sided(np.array(t), model.quality_df))}
        for name, model in contrast.models.items()
        if contrast.quality
        for level, t in zip(
            model.term.levels[1:] if model.term.categorical else [""], model.quality_t, strict=False
        )
    )


def _two_sided(t: np.ndarray, df: np.ndarray | int) -> np.ndarray:
    return 2 * special.stdtr(df, -np.abs(t))


def _margin(error: np.ndarray, df: np.ndarray) -> np.ndarray:
    """Half of a 95% interval."""
    values, positions = np.unique(df, return_inverse=True)
    return special.stdtrit(values, 0.975)[positions] * error


def _corrected(p: np.ndarray, cautious: np.ndarray) -> dict[str, np.ndarray]:
    """Each kind of p-value, withheld where it is significant but the `cautious` one is not."""
    kinds: dict[str, Callable] = {
        "p": np.asarray,
        "p_holm": inference.holm,
        "q": inference.false_discovery_rates,
    }
    corrected = {}
    for name, correct in kinds.items():
        values = correct(p)
        doubtful = (values < ALPHA) & (cautious > p)
        if doubtful.any():
            values = np.where(doubtful & (correct(cautious) >= ALPHA), np.nan, values)
        corrected[name] = values
    return corrected


def tests_of(term_steps: float | None, estimates: Estimates) -> dict[str, np.ndarray]:
    """The columns of one family's table. Those that start with _ serve further corrections.

    Args:
        term_steps: By how much of the term two groups differ, for Cohen's d. None without groups.
    """
    shape, made = estimates.effect.shape, (estimates.error > 0).ravel()

    def flat(values: np.ndarray) -> np.ndarray:
        return np.where(made, np.broadcast_to(values, shape).ravel(), np.nan)

    effect, error, df = flat(estimates.effect), flat(estimates.error), flat(estimates.df)
    t = effect / error
    p, allowing = _two_sided(t, df), _two_sided(skew_adjusted(t, flat(estimates.skewness)), df)
    # Skew is held against a test only where it makes the p-value too small by half.
    cautious = np.where(allowing > 2 * p, allowing, p)
    corrected, margin = _corrected(p, cautious), _margin(error, df)
    tests = {"effect": effect, "se": error, "t": t, **corrected}
    tests |= {"ci_low": effect - margin, "ci_high": effect + margin}
    if term_steps is not None:
        per_deviation = term_steps / flat(estimates.deviation)
        tests["cohens_d"] = d = effect * per_deviation
        tests["d_se"] = np.sqrt(
            (error * per_deviation) ** 2 + d**2 / (2 * flat(estimates.df_resid))
        )
    classical = effect / flat(estimates.classical_error)
    tests["partial_r"] = classical / np.sqrt(classical**2 + flat(estimates.df_resid))
    tests |= {"n": np.broadcast_to(estimates.people, shape).ravel().round().astype(int), "df": df}
    skewed = np.isnan(list(corrected.values())).any(axis=0)
    few = np.broadcast_to(estimates.withheld > 0, shape).ravel()
    tests["withheld"] = np.array(["", SKEWED, NO_ESTIMATE, FEW_PEOPLE], dtype=object)[
        np.select([few, ~made, skewed], [3, 2, 1])
    ]
    return tests | {"_p": p, "_cautious": cautious}


def _family(model: ModelFit, block: str, agreement: Agreement) -> pd.DataFrame:
    term, estimates = model.term, model.blocks[block]
    level, view, feature = np.indices(estimates.effect.shape).reshape(3, -1)
    regions, views = np.array(agreement.regions, dtype=object), np.array(model.views, dtype=object)
    if block == "columns":
        table = {"column": np.array(model.outcomes, dtype=object)[feature]}
    elif block == "measures":
        table = {"view": views[view], "region": regions[feature]}
    else:
        first, second = np.triu_indices(len(regions), 1)
        ends = {"region_a": regions[first[feature]], "region_b": regions[second[feature]]}
        table = {"view": views[view], **ends}
    steps = None
    if term.levels and not model.crossed:
        steps = 1.0 if term.categorical else float(np.ptp(np.array(term.levels, dtype=float)))
    table |= tests_of(steps, estimates)
    if estimates.pooled_views:
        table["se_pooled"] = np.isin(view, estimates.pooled_views) & ~np.isnan(table["se"])
    if term.categorical:
        table["level"] = np.array(term.levels[1:], dtype=object)[level]
        if steps:
            del table["partial_r"]
    if block in model.adjusted:
        adjusted = tests_of(steps, model.adjusted[block])
        names = ["effect", "se", "t", "p", "p_holm", "q", "ci_low", "ci_high", "cohens_d", "n"]
        table |= {
            f"{n}_adjusted": adjusted[n] for n in (*names, "_p", "_cautious") if n in adjusted
        }
        if pooled := model.adjusted[block].pooled_views:
            table["se_pooled_adjusted"] = np.isin(view, pooled) & ~np.isnan(adjusted["se"])
        table["withheld"] = np.where(
            table["withheld"] == "", adjusted["withheld"], table["withheld"]
        )
    return pd.DataFrame(table | _across_sites(model, block))


def _site_estimates(model: ModelFit, block: str) -> dict[str, np.ndarray]:
    """By site, its (2, tests) effects and errors."""
    sites = model.site_estimates.items()
    return {site: blocks[block].reshape(2, -1) for site, blocks in sites if block in blocks}


def _across_sites(model: ModelFit, block: str) -> dict[str, np.ndarray]:
    sites, table = _site_estimates(model, block), {}
    if block in model.pooled:
        pooled = RandomEffects(*model.pooled[block].reshape(len(RandomEffects._fields), -1))
    elif len(sites) > 1:
        pooled = RandomEffects.of(list(sites.values()))
        p = _p_without_each_site(model, block)[2]
        weakest, known = np.nan_to_num(p, nan=-1).argmax(axis=0), ~np.isnan(p).all(axis=0)
        table["p_without_a_site"] = p[weakest, np.arange(p.shape[1])]
        table["weakest_without"] = np.where(known, np.array(list(sites), dtype=object)[weakest], "")
    else:
        return {}
    effect, error, adjusted, i_squared, count = np.where(pooled.sites > 1, pooled, np.nan)
    effect, error, adjusted = np.where(error > 0, [effect, error, adjusted], np.nan)
    margin = _margin(adjusted, count - 1)
    with np.errstate(divide="ignore", invalid="ignore"):
        p = _two_sided(effect / adjusted, count - 1)
    return {
        "random_effect": effect,
        "random_se": error,
        "random_ci_low": effect - margin,
        "random_ci_high": effect + margin,
        "random_p": p,
        "random_sites": pooled.sites.astype(int),
        "i_squared": i_squared,
    } | table


def _p_without_each_site(model: ModelFit, block: str) -> tuple[np.ndarray, ...]:
    """The other sites' effect, its error and its p-value, which is 1 if its sign has turned."""
    effect, error = without_each_site(list(_site_estimates(model, block).values()))
    turned = effect * model.blocks[block].effect.ravel() < 0
    return effect, error, np.where(turned, 1, 2 * special.ndtr(-np.abs(effect / error)))


def _blocks(tests: dict[str, pd.DataFrame]) -> Iterator[tuple[str, pd.DataFrame]]:
    return ((block, tests[family]) for block, family in FAMILIES.items() if family in tests)


def _site_effects(model: ModelFit, tests: dict[str, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    for block, table in _blocks(tests):
        features = table.filter(FEATURE_COLUMNS)
        for site, (effect, error) in _site_estimates(model, block).items():
            if (made := error > 0).any():
                yield features[made].assign(site=site, effect=effect[made], se=error[made])


def _leave_one_out(model: ModelFit, tests: dict[str, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    """For the findings alone: the tests with a false discovery rate below 5%."""
    for block, table in _blocks(tests):
        if len(sites := _site_estimates(model, block)) > 1:
            features = table.filter(FEATURE_COLUMNS)
            for site, effect, error, p in zip(
                sites, *_p_without_each_site(model, block), strict=True
            ):
                rows = (table["q"] < ALPHA).to_numpy() & ~np.isnan(p)
                figures = {"effect": effect[rows], "se": error[rows], "p": p[rows]}
                yield features[rows].assign(without=site, **figures, holds=p[rows] < ALPHA)


def _enigma(model: ModelFit, tests: dict[str, pd.DataFrame]) -> Iterator[pd.DataFrame]:
    sizes = dict(zip(model.term.levels, model.group_sizes, strict=False))
    for block, table in _blocks(tests):
        if block != "edges" and "cohens_d" in table:
            d, margin = table["cohens_d"], _margin(table["d_se"].to_numpy(), table["df"].to_numpy())
            compared = (
                table["level"].map(sizes.get)
                if "level" in table
                else sizes.get(model.term.levels[-1])
            )
            yield table.filter(["view", "level"]).assign(
                Structure=table["region" if block == "measures" else "column"].map(_structure),
                d_icv=d,
                se_icv=table["d_se"],
                low_ci_icv=d - margin,
                up_ci_icv=d + margin,
                n_controls=sizes.get(model.term.levels[0]),
                n_patients=compared,
                pobs=table["p"],
                fdr_p=table["q"],
            )


def _structure(name: str) -> str:
    """ENIGMA's name for a region or a nucleus."""
    if match := re.fullmatch(r"([lr])h_(.+)", name):
        return f"{match[1].upper()}_{match[2]}"
    side, _, nucleus = name.casefold().partition("-")
    if side in ("left", "right") and nucleus in _ENIGMA_STRUCTURES:
        return side[0].upper() + _ENIGMA_STRUCTURES[nucleus]
    return name


def _joined(tables: list[pd.DataFrame]) -> pd.DataFrame:
    """One below the other, with the columns that say what a row is of first."""
    table = pd.concat(tables, ignore_index=True)
    first = [name for name in ("model", "family", "site", *FEATURE_COLUMNS) if name in table]
    return table[[*first, *table.columns.drop(first)]]
