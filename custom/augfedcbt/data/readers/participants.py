"""A participants table: which subjects to keep, and at which site each one is."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import pandas as pd

from augfedcbt.data.readers.request import Request, examples, mismatch
from augfedcbt.data.readers.sheets import MISSING, Sheet, is_number, read_sheets, to_number
from augfedcbt.data.readers.vocabulary import names_subjects, parse_heading, plain
from augfedcbt.errors import InputError

_SITE_COLUMNS = ("siteid", "site", "sitename", "hospital", "centre", "center")


@dataclass
class Participants:
    """`table` has the rows of the source's subjects, indexed by the source's identifiers."""

    path: Path
    table: pd.DataFrame
    unlisted: str
    id_column: str

    @classmethod
    def read(cls, path: Path, subjects: Sequence[str], request: Request) -> "Participants":
        table = _read_table(path)
        named = [c for c in table.columns if names_subjects(c) or parse_heading(c)]
        if request.id_column:
            named = [c for c in table.columns if plain(c) == plain(request.id_column)] or named
        subject_of = {request.key(subject): subject for subject in subjects}
        if len(subject_of) < len(subjects):
            raise InputError("--id-pattern or --id-map gives two subjects the same identifier.")
        keys = {column: table[column].map(request.key) for column in named or table.columns[:1]}
        column = max(keys, key=lambda column: keys[column].isin(subject_of).sum())
        found = keys[column].isin(subject_of)
        listed = {subject_of[key] for key in keys[column][found]}
        sides = {
            "the source": [subject for subject in subjects if subject not in listed],
            f"column {column} of {path}": list(table[column][~found]) or ["no others"],
        }
        if not listed:
            raise InputError(
                f"No identifier matches: {mismatch(sides)} --id-column chooses another column."
            )
        rows = table[found].set_axis([subject_of[key] for key in keys[column][found]])
        if repeated := list(rows.index[rows.index.duplicated()]):
            request.note(f"{path} has duplicate rows for {examples(repeated)}.")
        count = len(subjects) - len(listed)
        unlisted = f"Excluded {count} subject(s) that are not listed: {mismatch(sides)}"
        return cls(path, rows, unlisted if count else "", column)

    def column(self, name: str) -> pd.Series:
        """One value for each subject, empty where it is missing."""
        matches = [column for column in self.table.columns if plain(column) == plain(name)]
        if len(matches) != 1:
            raise InputError(
                f"{self.path} has {len(matches) or 'no'} columns named {name}. "
                f"Its columns are {examples(self.table.columns, 30)}."
            )
        values = pd.Series(one_spelling(self.table[matches[0]]), self.table.index)
        subjects = values.groupby(level=0, sort=False)
        if differing := [subject for subject, count in subjects.nunique().items() if count > 1]:
            raise InputError(
                f"{self.path} has duplicate rows with different {name} for "
                f"{examples(differing)}. Keep one row for each."
            )
        return subjects.first()

    def site_column(self) -> str | None:
        return next((c for c in self.table.columns if plain(c) in _SITE_COLUMNS), None)

    def matching(self, conditions: Sequence[str]) -> set[str]:
        """Subjects that meet the conditions on every column, and any of those on the same one."""
        wanted: dict[str, list[str]] = defaultdict(list)
        for condition in conditions:
            name, equals, value = condition.partition("=")
            if not equals:
                raise InputError(f"--where {condition}: expected COLUMN=VALUE.")
            wanted[name.strip()].append(value.strip())
        kept = set(self.table.index)
        for name, values in wanted.items():
            column = self.column(name)
            column = column[column.index.isin(kept)]
            meanings = column.map(_meaning)
            if absent := [value for value in values if _meaning(value) not in set(meanings)]:
                counts = column.replace("", "(empty)").value_counts()
                existing = examples((f"{value} ({n})" for value, n in counts.items()), 40)
                raise InputError(
                    f"--where {name}={absent[0]} matches nobody. For these subjects, {name} in "
                    f"{self.path} is: {existing}."
                )
            kept = set(column.index[meanings.isin([_meaning(value) for value in values])])
        return kept


def read_pairs(path: Path) -> dict[str, str]:
    """The first two columns of a table. A header does no harm, as it maps no identifier."""
    rows = _first_sheet(path).rows
    pairs = {cells[0]: cells[1] for cells in rows if len(cells) > 1 and all(cells[:2])}
    if not pairs:
        raise InputError(f"{path} needs two columns: the source's identifier, then the table's.")
    return pairs


def one_spelling(cells: Iterable[str]) -> list[str]:
    """Cells that mean the same, spelled the same. A missing one is empty."""
    spelling: dict[object, str] = {"": ""}
    return [
        spelling.setdefault(_meaning(cell), cell.replace(",", ".") if is_number(cell) else cell)
        for cell in cells
    ]


def _meaning(cell: str) -> object:
    if cell.lower() in MISSING - {"none"}:
        return ""
    return to_number(cell) if is_number(cell) else cell.casefold()


def _first_sheet(path: Path) -> Sheet:
    sheets = [sheet for sheet in read_sheets(path) if sheet.rows]
    if not sheets:
        raise InputError(f"{path} is empty.")
    return next((sheet for sheet in sheets if _header_rows(sheet)), sheets[0])


def _header_rows(sheet: Sheet) -> list[int]:
    return [
        row
        for row, cells in enumerate(sheet.rows[:20])
        if any(map(names_subjects, cells)) and sum(map(bool, cells)) > 1
    ]


def _read_table(path: Path) -> pd.DataFrame:
    sheet = _first_sheet(path)
    filled = [sum(map(bool, cells)) for cells in sheet.rows[:20]]
    widest = [row for row, count in enumerate(filled) if 2 * count > max(filled)]
    grid = sheet.from_row((_header_rows(sheet) or widest)[0]).grid(ragged=True)
    columns: dict[str, list[str]] = {}
    for name, *cells in grid.T:
        # Merged tables repeat columns. One that differs from its namesake is kept apart by a mark
        # that `plain` ignores, so that asking for it is reported as ambiguous.
        while columns.get(name, cells) != cells:
            name += "*"
        columns[name] = cells
    return pd.DataFrame(columns, dtype=object)
