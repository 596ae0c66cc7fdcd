"""Tables as CSV files."""

from pathlib import Path

import pandas as pd

from augfedcbt.files import write_text

_FORMULA_STARTS = ("=", "+", "-", "@", "\t", "\r")


def write_table(path: Path, table: pd.DataFrame) -> None:
    """Text that a spreadsheet would run as a formula gets a leading apostrophe."""
    safe = table.map(_as_text).rename(columns=_as_text)
    write_text(path, safe.to_csv(index=False, lineterminator="\n"))


def _as_text(cell: object) -> object:
    return f"'{cell}" if isinstance(cell, str) and cell.startswith(_FORMULA_STARTS) else cell
