"""A run's tables. The command line prints some, so this module draws nothing."""

from collections.abc import Sequence
from itertools import groupby

import numpy as np
import pandas as pd

from augfedcbt.data.atlases import lobe_of
from augfedcbt.federation.result import Result

POOLED, EXCESS = "all test subjects", "excess over floor (%)"


def scores(result: Result) -> pd.DataFrame:
    """Every template's centeredness on all test subjects, and on each site's."""
    pooled = pd.Series(result.pooled_scores(), dtype=float)
    columns = {POOLED: pooled}
    if result.floor:
        columns[EXCESS] = 100 * (pooled / result.floor - 1)
    columns |= {f"at {name}": site.scores for name, site in result.sites.items() if site.scores}
    return pd.DataFrame(columns, index=pooled.index).rename_axis("template").reset_index()


def cohorts(result: Result) -> pd.DataFrame:
    return pd.DataFrame(
        {"site": name, **site.subjects.model_dump(), "rounds": _ranges(site.rounds)}
        for name, site in result.sites.items()
    )


def hubs(result: Result) -> pd.DataFrame:
    """Regions by strength, with how many sites' templates also rank each in their top fifth."""
    top = -(-len(result.regions) // 5)
    own = [result.templates[name].sum(axis=1) for name in result.sites if name in result.templates]
    table = pd.DataFrame(
        {
            "region": result.regions,
            "lobe": [lobe_of(region) or "" for region in result.regions],
            "strength": result.template.sum(axis=1, dtype=float),
            "sites where it is in the top fifth": sum(s >= np.sort(s)[-top] for s in own),
        }
    )
    return table.sort_values("strength", ascending=False, ignore_index=True)


def history(result: Result) -> pd.DataFrame:
    tables = [
        pd.DataFrame({"site": name, "round": site.rounds, **site.history})
        for name, site in result.sites.items()
        if site.rounds
    ]
    return pd.concat(tables, ignore_index=True) if tables else pd.DataFrame()


def generators(result: Result) -> pd.DataFrame:
    return pd.DataFrame(
        {"site": name, **site.generator} for name, site in result.sites.items() if site.generator
    )


def matrix(values: np.ndarray, regions: Sequence[str]) -> pd.DataFrame:
    table = pd.DataFrame(values, columns=list(regions))
    table.insert(0, "region", list(regions), allow_duplicates=True)
    return table


def pairs(values: dict[str, object], key: str) -> pd.DataFrame:
    return pd.DataFrame({key: list(values), "value": [str(value) for value in values.values()]})


def _ranges(numbers: Sequence[int]) -> str:
    runs = [[n for _, n in run] for _, run in groupby(enumerate(numbers), lambda p: p[1] - p[0])]
    # "1-12" would become a date in a spreadsheet.
    return ", ".join(f"{r[0]} to {r[-1]}" if len(r) > 1 else str(r[0]) for r in runs) or "none"
