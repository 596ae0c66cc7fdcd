"""The numbers in a text file or a workbook's sheet, and the labels above and beside them."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import count, takewhile

import numpy as np

from augfedcbt.data.readers.cells import MISSING, counts_up, is_number, is_value
from augfedcbt.data.readers.sheets import Sheet
from augfedcbt.data.readers.vocabulary import names_subjects, plain
from augfedcbt.data.validity import check_limits, vet_shape
from augfedcbt.errors import InputError

_INDEX_HEADINGS = ("", "unnamed0", "index", "node", "time", "t", "tr", "volume", "frame")


@dataclass
class Labelled:
    """`values` with NaN where one is missing, and the labels of its columns and rows, if any."""

    values: np.ndarray
    across: list[str] = field(default_factory=list)
    down: list[str] = field(default_factory=list)


def holds_numbers(sheet: Sheet, vectors: bool) -> bool:
    """Whether `sheet` is a block of numbers, and no table about people.

    With `vectors`, a row for each person and a single column count too.
    """
    if _edge_rows(sheet):
        return True
    start = _first_row(sheet, vectors)
    if start is None:
        return False
    header, first = sheet.cells(start - 1) if start else [], sheet.cells(start)[0]
    return vectors or first in header or not any(map(names_subjects, header))


def read_labelled(sheet: Sheet, vectors: bool = False) -> Labelled:
    """The block of numbers in `sheet`. An empty parcel keeps its place in it."""
    start = _first_row(sheet, vectors)
    if start is None:
        raise InputError(
            f"{sheet.path} holds no matrix of numbers. Copy it again, or move it away."
        )
    # A row of numbers with a slip in it is no header.
    while start and 2 * sum(map(is_number, above := sheet.cells(start - 1))) > len(above) > 2:
        if above[0].startswith("#"):
            break
        start -= 1
    if _is_numeric_header(sheet.from_row(start)):
        start += 1
    body = sheet.from_row(start)
    body.require_even()
    vet_shape(sheet.path, (len(body), len(body.cells(0))))
    header = _header(sheet.cells(start - 1), body) if start else []
    margin = next(p for p in count() if any(body.column(p)) or any(header[p : p + 1]))
    firsts, width = body.column(margin), len(body.cells(0))
    has_labels = _are_labels(firsts, header[margin:], width - margin)
    offset = margin + 1 if has_labels else margin if header else 0
    values = body.numbers(range(offset, width))
    unknown = np.flatnonzero(np.isnan(values).all(axis=0)).tolist()
    empty = [p for p in unknown if not any(body.column(p + offset))]
    across = header[offset:]
    if across:
        kept = [p for p in range(width - offset) if across[p] or p not in empty]
    else:
        kept = _real_columns(body, empty, width - offset, has_labels)
    filled = [place for place, p in enumerate(kept) if p not in empty]
    values, across = values[:, kept], [across[p] for p in kept] if across else []
    if len(values) == len(filled) < len(kept) and not has_labels:
        rows, values = values, np.full((len(kept), len(kept)), np.nan)
        values[filled] = rows
    return Labelled(values, across if all(across) else [], firsts if has_labels else [])


def read_edge_list(sheet: Sheet) -> Labelled | None:
    """The matrix of a sheet of two nodes and a weight on each row; None for any other sheet."""
    if not (body := _edge_rows(sheet)):
        return None
    body.require_even()
    ends = [[f"region_{end}" if end.isdecimal() else end for end in body.column(p)] for p in (0, 1)]
    nodes = sorted({*ends[0], *ends[1]}, key=lambda node: (len(node), node))
    check_limits(len(nodes), 1, sheet.path)
    position = {node: place for place, node in enumerate(nodes)}
    rows, columns = ([position[node] for node in side] for side in ends)
    if len(set(zip(rows, columns, strict=True))) < len(rows):
        raise InputError(
            f"{sheet.path} is an edge list that repeats an edge. Keep one row for each."
        )
    matrix = np.zeros((len(nodes), len(nodes)))
    matrix[columns, rows] = weights = body.numbers([2])[:, 0]
    matrix[rows, columns] = weights
    return Labelled(matrix, nodes)


def _edge_rows(sheet: Sheet) -> Sheet | None:
    if len(sheet) < 5 or len(sheet.cells(-1)) != 3:
        return None
    start = next((row for row, cell in enumerate(sheet.column(2)) if is_number(cell)), len(sheet))
    body = sheet.from_row(start)
    sources, targets = set(body.column(0)), set(body.column(1))
    nodes = all(node.isdecimal() or not is_value(node) for node in sources | targets)
    return body if nodes and sources & targets else None


def _first_row(sheet: Sheet, vectors: bool) -> int | None:
    above: list[str] = []
    for row in range(len(sheet)):
        first, *rest = sheet.cells(row)
        if not first.startswith("#") and all(map(is_value, rest)):
            # A title has no values after it, and nor has the row of an empty first parcel.
            named = first in above[1:] or is_number(first)
            if any(rest) or (named and (rest or vectors)):
                return row
        above = [first, *rest]
    return None


def _is_numeric_header(body: Sheet) -> bool:
    """Column numbers or label codes, which stand out by their order or by their corner."""
    corner, *rest = body.cells(0)
    codes = list(filter(None, rest))
    if len(body) < 2 or len(codes) < 2 or not all(map(str.isdecimal, codes)):
        return False
    if corner.isdecimal():
        in_order = counts_up([corner, *codes]) and len(body) != len(codes) + 1
        return in_order or (len(body) == len(codes) + 2 and _ascending([corner, *codes]))
    below = list(filter(None, (cells[0] for cells in body.take(range(1, len(body)), [0]))))
    mirrored = sorted(below) == sorted(codes) and body.cells(1)[1].lower() not in MISSING
    return mirrored or (plain(corner) in _INDEX_HEADINGS and _ascending(codes))


def _header(cells: list[str], body: Sheet) -> list[str]:
    """The row above the numbers, with one cell for each column; empty if it is only a title."""
    width = len(body.cells(0))
    if cells[0].startswith("#"):  # AFNI marks each label so; otherwise it is a comment.
        is_comment = not all(cell[1:] and cell.startswith("#") for cell in cells if cell)
        cells = [] if is_comment else [cell[1:] for cell in cells]
    if len(cells) == width - 1 and any(body.cells(0)[-1:]):  # R leaves out the corner.
        cells = ["", *cells]
    cells = [*cells, *("" for _ in range(width))][:width] if not any(cells[width:]) else []
    return cells if 2 * sum(map(bool, cells)) > sum(map(bool, body.cells(0))) else []


def _are_labels(firsts: list[str], header: Sequence[str], width: int) -> bool:
    if 2 * sum(map(is_value, firsts)) <= len(firsts):
        return True
    if header and (plain(header[0]) in _INDEX_HEADINGS or names_subjects(header[0])):
        return True
    if not all(map(str.isdecimal, firsts)) or len(firsts) < 2 or len(firsts) == width:
        return False
    return counts_up(firsts) or (width == len(firsts) + 1 and _ascending(firsts))


def _ascending(codes: Sequence[str]) -> bool:
    return bool((np.diff([int(code) for code in codes]) > 0).all())


def _real_columns(body: Sheet, empty: Sequence[int], width: int, has_labels: bool) -> list[int]:
    """Without a header, an empty column is a parcel if the row in the same place is empty too."""
    filled = [position for position in range(width) if position not in empty]
    if not empty or not filled or (len(filled) != len(body) and not has_labels):
        return filled
    if has_labels:
        return list(range(len(body))) if filled[-1] < len(body) <= width else filled
    before = takewhile(lambda n: body.lines[0] - n in body.blank_lines, range(1, filled[0] + 1))
    after = takewhile(
        lambda n: body.lines[-1] + n in body.blank_lines, range(1, width - filled[-1])
    )
    row_steps, column_steps = np.diff(body.lines), np.diff(filled)
    inner = filled
    if (row_steps > 1).any() and (column_steps > 1).any():
        if (row_steps != column_steps).any():
            raise InputError(
                f"{body.path} has empty rows and empty columns in different places, so its regions "
                "cannot be counted. Write NA in the cells of a missing region, and remove the rest."
            )
        inner = list(range(filled[0], filled[-1] + 1))
    return sorted([*(filled[0] - n for n in before), *inner, *(filled[-1] + n for n in after)])
