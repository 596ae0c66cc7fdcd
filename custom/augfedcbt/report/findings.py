"""A contrast's finding in words: what was found, how large it is, in whom, and what to distrust."""

import math

import numpy as np
import pandas as pd

from augfedcbt.data.labels import view_name
from augfedcbt.report.effects import Effect, Test, clearest, significant, size_interval
from augfedcbt.report.people import characteristics
from augfedcbt.report.wording import (
    capitalised,
    column_label,
    condition_text,
    counted,
    figures,
    group_name,
    listed,
    p_text,
)
from augfedcbt.studies.common.inference import false_discovery_rates
from augfedcbt.studies.common.participants import Participants
from augfedcbt.studies.contrast.result import Contrast
from augfedcbt.studies.contrast.tables import ALPHA, quality_table

# By the name of its table, what one of a family's tests is of.
NOUNS = {"regions": "regional measure", "columns": "outcome", "edges": "edge"}
# A view differs brain-wide if so many of its tests have one sign, and so many are significant too.
# The sign alone would not do: regions rise and fall together, also by chance.
_SAME_SIGN, _SIGNIFICANT, _FEWEST_TESTS = 0.8, 0.2, 10
# With fewer sites than this, random effects have too few degrees of freedom to confirm much.
_ENOUGH_SITES = 6


def finding(effect: Effect) -> str:
    """Any brain-wide pattern, and how many tests are significant."""
    families = effect.tests
    if not any(tests["t"].count() for tests in families.values()):
        return f"For {effect.title}, nothing could be tested."
    families = {family: tests for family, tests in families.items() if tests["t"].count()}
    if not any(_found(tests).any() for tests in families.values()):
        return (
            f"For {effect.title}, nothing is significant after correction for the number of tests. "
            "That does not show that there is no effect: the intervals say how large one could be."
        )
    found = listed(
        f"{_found(tests).sum():,} of {counted(tests['t'].count(), NOUNS[family])}"
        for family, tests in families.items()
    )
    holm = listed(f"{(tests['p_holm'] < ALPHA).sum():,}" for tests in families.values())
    text = f"{found} pass a false discovery rate of 5%"
    if adjusted := {family: t for family, t in families.items() if "q_adjusted" in t}:
        named = len(adjusted) < len(families)
        left = listed(
            f"{significant(tests).sum():,}" + f" of the {NOUNS[family]}s" * named
            for family, tests in adjusted.items()
        )
        text += f", of which {left} remain after adjusting for scan quality"
    text += f". Holm's correction{', unadjusted,' if effect.quality else ''} leaves {holm}."
    if pattern := _pattern(effect):
        return f"For {effect.title}, the effect is brain-wide: {pattern}. In all, {text}"
    return f"For {effect.title}, {text}"


def facts(effect: Effect, contrast: Contrast) -> dict[str, str]:
    """What a reader needs to judge the `finding`."""
    return {
        "Size": _size(effect),
        "People": _people(effect, contrast),
        "Scan quality": _quality(effect, contrast),
        "Sites": _agreement(effect),
    }


def in_words(effect: Effect, test: Test) -> str:
    """One test's effect, with its interval and its corrected p-values."""
    if np.isnan(test["effect"]):
        return f"Not tested: {test['withheld']}."
    text = f"{_with_interval(effect, test)}; {effect.size_label} = {test[effect.size]:.2f}"
    for column, name in {"q": "q", "q_adjusted": "with quality, q"}.items():
        if column in test:
            q = "is withheld" if np.isnan(test[column]) else f"= {p_text(test[column])}"
            text += f"; {name} {q}".replace("= <", "<")
    if np.isfinite(test.get("i_squared", np.nan)):
        text += f"; I² = {test['i_squared']:.0%}"
    return f"{text}."


def _found(tests: pd.DataFrame) -> "pd.Series[bool]":
    return tests["q"] < ALPHA


def _with_interval(effect: Effect, test: Test) -> str:
    value, ends = test["effect"], [test["ci_low"], test["ci_high"]]
    sign, side = 1, ""
    if effect.compares_groups:
        sign = 1 if value > 0 else -1
        side = f" {'greater' if value > 0 else 'less'} in {effect.groups[1]}"
    # An end near zero gets no more decimals than the interval's width deserves.
    decimals = 2 - math.floor(math.log10(ends[1] - ends[0]))
    low, high = sorted(round(sign * end, decimals) + 0.0 for end in ends)
    size = f"{figures(sign * value)} {effect.unit(test)}".strip()
    return f"{size}{side} (95% interval {figures(low)} to {figures(high)})"


def _pattern(effect: Effect) -> str:
    family = "regions" if "regions" in effect.tests else "edges"
    if family not in effect.tests:
        return ""
    wide = []
    for view, tests in effect.tests[family].dropna(subset="t").groupby("view", sort=False):
        rises = bool((tests["t"] > 0).mean() > 0.5)
        same = (tests["t"] > 0) == rises
        share = (same & _found(tests)).mean()
        if len(tests) >= _FEWEST_TESTS and same.mean() >= _SAME_SIGN and share >= _SIGNIFICANT:
            if effect.compares_groups:
                change = f"is {'higher' if rises else 'lower'} in {effect.groups[1]}"
            else:
                change = (
                    f"has a {effect.ends[rises]}" if effect.model.crossed else effect.ends[rises]
                )
            text = f"{view_name(str(view))} {change} in {same.sum():,} of {len(tests):,} {family}"
            wide.append((-same.mean(), -share, text))
    return listed(text for *_, text in sorted(wide)[:3])


def _size(effect: Effect) -> str:
    made = [tests.dropna(subset="t") for tests in effect.tests.values()]
    tests = next((t for t in made if _found(t).any()), next((t for t in made if len(t)), None))
    if tests is None:
        return ""

    def named(test: Test) -> str:
        first, *view = effect.names(test)
        return f"{first} ({view[0]})" if view else first

    largest, top = tests.loc[tests[effect.size].abs().idxmax()], clearest(tests).iloc[0]
    low, high = size_interval(largest)
    text = (
        f"The largest {effect.size_label} is {largest[effect.size]:.2f} (95% interval {low:.2f} to "
        f"{high:.2f}), in {named(largest)}, and the largest of many is an overestimate."
    )
    if top["q"] < ALPHA:
        where = "there" if top.name == largest.name else f"in {named(top)}"
        text += f" The clearest effect is {where}: {_with_interval(effect, top)}."
    return text


def _people(effect: Effect, contrast: Contrast) -> str:
    result, model = effect.result, effect.model
    text = counted(model.people, "person", "people")
    if model.where:
        text += f" with {listed(condition_text(result, condition) for condition in model.where)}"
    elif not result.copy_of_site:
        text += f" at {counted(len(result.sites), 'site')}"
    sizes = dict(zip(model.term.levels, model.group_sizes, strict=False))
    details = {}
    if model is contrast.first and (participants := result.part(Participants)):
        rows = participants.tables(result)["groups"].to_dict("records")
        details = {row["group"]: characteristics(result, model.covariates, row) for row in rows}
    groups = [
        f"{size:,} {group_name(effect.term_label, level)}"
        + (f" ({details[level]})" if details.get(level) else "")
        for level, size in sizes.items()
    ]
    described = listed(groups) or details.get("everyone")
    adjusted = listed([*(column_label(result, c.name) for c in model.covariates), "site"])
    return f"{text}{f': {described}' if described else ''}. Adjusted for {adjusted}."


def _quality(effect: Effect, contrast: Contrast) -> str:
    if not effect.quality:
        return "It is not allowed for, and could explain a difference."
    table = quality_table(contrast)
    rows = table[table["model"] == effect.name] if len(table) else table
    if len(rows) <= effect.level:
        return f"The tests were also adjusted for {effect.quality}."
    t, p = rows.iloc[effect.level][["t", "p"]]
    if p >= ALPHA:
        return (
            f"{capitalised(effect.quality)}: no clear link with {effect.term_label} (t = {t:.1f})."
        )
    return (
        f"{capitalised(effect.quality)}: {effect.ends[int(t > 0)]} (t = {abs(t):.1f}), so a "
        "difference in the brain may be one in the scans. Adjusting may also remove a real effect, "
        "so the tables give both."
    )


def _agreement(effect: Effect) -> str:
    compared = [t for t in effect.tests.values() if "i_squared" in t and t["i_squared"].count()]
    if not compared and effect.result.copy_of_site:
        return "Their agreement is in the coordinator's report."
    if not compared and any("i_squared" in tests for tests in effect.tests.values()):
        return "No site could safely give its own effects, so their agreement is unknown."
    if not compared:
        return "Too few sites could fit the model by themselves, so their agreement is unknown."
    tests = next((tests for tests in compared if _found(tests).any()), compared[0])
    family = next(name for name, table in effect.tests.items() if table is tests)
    sites, found = int(tests["random_sites"].max()), _found(tests) & tests["random_p"].notna()
    how = "were compared through masked sums" if effect.model.pooled else "gave their own effects"
    text = f"{sites} {how}"
    if not found.any():
        return f"{text}, with a median I² of {tests['i_squared'].median():.0%}."
    holds = false_discovery_rates(tests["random_p"].to_numpy()) < ALPHA
    holds &= tests["random_effect"] * tests["effect"] > 0
    text += (
        f". Of {counted(found.sum(), 'finding')} in {NOUNS[family]}s that they could compare, "
        f"{(found & holds).sum():,} pass the false discovery rate with random effects too "
        f"(median I² {tests['i_squared'][found].median():.0%})"
    )
    if "p_without_a_site" in tests:
        steady = (tests["p_without_a_site"][found] < ALPHA).sum()
        text += f", and {steady:,} keep p < 0.05 whichever site is left out"
    return f"{text}." + " With so few sites, random effects confirm little." * (
        sites < _ENOUGH_SITES
    )
