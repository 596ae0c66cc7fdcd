"""A table as a reader sees it: headings in words, regions by their labels, and rounded numbers."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import pandas as pd
from markupsafe import Markup, escape

from augfedcbt.data.labels import REGION_COLUMNS, readable, view_name
from augfedcbt.report.wording import centile_text, figures, p_text

# A longer word may be broken, so that it cannot push a column off the paper.
_LONGEST_WORD = 16
_HEADINGS = {
    "view": "measure",
    "region_a": "from",
    "region_b": "to",
    "ci_low": "95% from",
    "ci_high": "95% to",
    "cohens_d": "Cohen's d",
    "partial_r": "partial r",
    "p_holm": "p, Holm",
    "q": "q, FDR",
    "q_adjusted": "q, adjusted for quality",
    "i_squared": "I²",
    "n": "people",
}
_FORMATS: dict[str, Callable[[Any], str]] = {
    **dict.fromkeys(("p", "p_holm", "q", "q_adjusted"), p_text),
    **dict.fromkeys(("z", "cohens_d", "partial_r"), "{:.2f}".format),
    **dict.fromkeys(REGION_COLUMNS, readable),
    "view": view_name,
    "centile": centile_text,
    "i_squared": "{:.0%}".format,
}


class ColumnHeading(NamedTuple):
    text: str
    numeric: bool


def shown_table(table: pd.DataFrame, regions: Sequence[str]) -> tuple[list[ColumnHeading], Markup]:
    """The headings of the columns that are not empty, and the rows as HTML.

    Args:
        regions: Those that a reader can choose. A cell that names one gets its position.
    """
    table = table.loc[:, (table.notna() & (table != "")).any() | table.empty]
    positions = {region: position for position, region in enumerate(regions)}
    header, columns = [], []
    for name, values in table.items():
        name = str(name)
        header.append(
            ColumnHeading(_HEADINGS.get(name, name.replace("_", " ")), values.dtype.kind in "iuf")
        )
        chosen = positions if name in REGION_COLUMNS else {}
        columns.append([_cell(name, value, chosen) for value in values.tolist()])
    # The end tags are optional, and would be a third of a long table.
    return header, Markup("\n".join(f"<tr>{''.join(row)}" for row in zip(*columns, strict=True)))


def _cell(column: str, value: Any, positions: dict[str, int]) -> str:
    if pd.isna(value):
        return "<td>"
    text = _FORMATS.get(column, _plain)(value)
    if isinstance(value, str):
        region = f" data-region={positions[value]}" if value in positions else ""
        long = " class=long" if max(map(len, text.split()), default=0) > _LONGEST_WORD else ""
        return f"<td{region}{long}>{escape(text)}"
    # A bound, such as "below 0.1", is still sorted by its value.
    exact = f" data-value={value:.6g}" if " " in text else ""
    return f"<td class=n{exact}>{escape(text)}"


def _plain(value: Any) -> str:
    return figures(value, 3 if abs(value) < 1 else 4) if isinstance(value, float) else str(value)
