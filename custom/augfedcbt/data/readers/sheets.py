"""Delimited text and xlsx files as rows of text cells, and those cells as numbers."""

import csv
import re
import warnings
import zipfile
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import openpyxl

from augfedcbt.errors import InputError
from augfedcbt.files import reading, require_memory

MISSING = {"", "na", "n/a", "#n/a", "nan", "null", "none", "-", "."}
# In order of preference: a file with semicolons may have commas in its numbers.
_DELIMITERS = ("\t", ";", ",", " ")
_SAMPLE_LINES = 60


@dataclass
class Sheet:
    """The rows that are not empty, each with the number of its line."""

    path: Path
    rows: list[list[str]]
    lines: list[int]
    delimiter: str = ""

    def place(self, row: int) -> str:
        return f"{self.path}, line {self.lines[row]}"

    def from_row(self, start: int) -> "Sheet":
        return Sheet(self.path, self.rows[start:], self.lines[start:], self.delimiter)

    def grid(self, ragged: bool = False) -> np.ndarray:
        """The cells under the first row's, without empty columns. `ragged` forgives short rows."""
        width = max(column for column, cell in enumerate(self.rows[0]) if cell) + 1
        least = 1 if ragged and self.delimiter != " " else width
        for row, cells in enumerate(self.rows):
            if len(cells) < least or any(cells[len(self.rows[0]) :]):
                raise InputError(
                    f"{self.place(row)} has {len(cells)} cell(s), but line {self.lines[0]} has "
                    f"{width}. The file is truncated, or a cell holds the delimiter. Copy the "
                    "file again, or mend that line."
                )
        return self.padded(width)

    def padded(self, width: int) -> np.ndarray:
        """Every row filled or cut to `width` cells, without the empty columns."""
        grid = np.array([(cells + [""] * width)[:width] for cells in self.rows], dtype=object)
        return grid[:, (grid != "").any(axis=0)]

    def numbers(self, cells: np.ndarray, rows: Sequence[int] | np.ndarray) -> np.ndarray:
        """Cells of one measure as floats, NaN where missing. `rows` gives each cell's row."""
        self._refuse_thousands(cells)
        try:
            return cells.astype(float)
        except ValueError:
            values = np.empty(cells.shape)
        for index, cell in np.ndenumerate(cells):
            try:
                values[index] = np.nan if cell.lower() in MISSING else to_number(cell)
            except ValueError:
                row = int(np.broadcast_to(rows, cells.shape)[index])
                raise InputError(
                    f"{self.place(row)}: {cell[:40]!r} is not a number. Write a plain number "
                    "without thousands separators, or NA if it is missing."
                ) from None
        return values

    def _refuse_thousands(self, cells: np.ndarray) -> None:
        """1,234 beside 987 is a thousand or so, but could be read as a decimal."""
        for mark in ",." if self.delimiter == ";" else ",":
            marked = [cell for cell in cells.flat if mark in cell]
            grouped = re.compile(rf"[1-9]\d{{0,2}}([{mark}]\d{{3}})+")
            if marked and all(map(grouped.fullmatch, marked)):
                hundreds = any(re.match(r"\d{3}", cell) for cell in cells.flat if mark not in cell)
                if hundreds or mark == self.delimiter:
                    raise InputError(
                        f"{self.path}: in {marked[0]!r}, '{mark}' could mark thousands or "
                        "decimals. Save the file with decimal points and no thousands separators."
                    )


def to_number(cell: str) -> float:
    return float(cell.replace(",", ".").replace("\N{MINUS SIGN}", "-"))


def is_number(cell: str) -> bool:
    try:
        to_number(cell)
    except ValueError:
        return False
    return True


def read_text(path: Path) -> str:
    try:
        with reading(path):
            require_memory(path, path.stat().st_size)
            return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path} is not text in the UTF-8 encoding. Save it as 'CSV UTF-8' or as .xlsx."
        ) from error


def read_sheets(path: Path) -> list[Sheet]:
    """A text file's one sheet, or every sheet of a workbook."""
    if path.suffix.lower() in (".xlsx", ".xlsm"):
        return [_sheet(path, enumerate(rows, start=1)) for rows in _workbook(path)]
    lines = [line.replace("\xa0", " ") for line in read_text(path).split("\n")]
    sample = [line for line in lines if line.strip()][:_SAMPLE_LINES]
    try:
        delimiter = max(_DELIMITERS, key=lambda delimiter: _evenness(sample, delimiter))
        return [_sheet(path, _split(lines, delimiter), delimiter)]
    except csv.Error as error:
        raise InputError(f"{path} is not a table: {error}. Save it as 'CSV UTF-8'.") from error


def _sheet(path: Path, rows: Iterator[tuple[int, list[str]]], delimiter: str = "") -> Sheet:
    filled = [(line, cells) for line, cells in rows if any(cells)]
    return Sheet(path, [cells for _, cells in filled], [line for line, _ in filled], delimiter)


def _split(lines: list[str], delimiter: str) -> Iterator[tuple[int, list[str]]]:
    if delimiter == " ":
        lines = [" ".join(line.split()) for line in lines]
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True)
    for cells in reader:
        yield reader.line_num, [cell.strip() for cell in cells]


def _evenness(lines: list[str], delimiter: str) -> int:
    """How many lines this delimiter cuts into the same number of cells."""
    if delimiter == " " and all(re.search(r"[;,]\s|\t|\s[;,]", line) for line in lines[1:]):
        return 0
    widths = Counter(len(cells) for _, cells in _split(lines, delimiter) if len(cells) > 1)
    return max(widths.values(), default=0)


def _workbook(path: Path) -> list[list[list[str]]]:
    try:
        with path.open("rb") as stream, warnings.catch_warnings(action="ignore"):
            require_memory(path, sum(part.file_size for part in zipfile.ZipFile(stream).infolist()))
            book = openpyxl.load_workbook(stream, data_only=True)
    except (zipfile.BadZipFile, KeyError, SyntaxError) as error:
        raise InputError(f"{path} is truncated or not an .xlsx file. Save it again.") from error
    return [
        [["" if cell is None else str(cell).strip() for cell in row] for row in sheet.values]
        for sheet in book.worksheets
    ]
