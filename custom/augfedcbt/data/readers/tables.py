"""Tables of regions' measures: aparcstats2table's, ENIGMA's, and wide ones merged from them."""

from collections import defaultdict
from collections.abc import Sequence

import numpy as np
import pandas as pd

from augfedcbt.data.atlases import atlas_of
from augfedcbt.data.readers.morphology import Measure
from augfedcbt.data.readers.request import Request, examples
from augfedcbt.data.readers.sheets import Sheet
from augfedcbt.data.readers.vocabulary import (
    Column,
    names_subjects,
    parse_column,
    parse_heading,
    plain,
)
from augfedcbt.data.validity import check_limits
from augfedcbt.errors import InputError

_TITLE_ROWS = 20
_SUMMARY_ROWS = {"mean", "average", "median", "total", "sum", "sd", "std", "stdev", "min", "max"}


def read_table(sheet: Sheet, request: Request) -> list[Measure]:
    """Every measure in a sheet, or none if it is not such a table."""
    for row, cells in enumerate(sheet.rows[:_TITLE_ROWS]):
        body = sheet.from_row(row)
        if sum(column is not None for column in _columns(cells)) > 1:
            grid = body.grid()
            return _measures(body, grid, np.indices(grid.shape)[0], request)
        # aparcstats2table --transpose
        if parse_heading(cells[0]) and any(_columns([cells[0] for cells in body.rows])):
            grid = body.grid().T
            return _measures(body, grid, np.indices(grid.shape)[1], request)
    return []


def _columns(header: Sequence[str]) -> list[Column | None]:
    heading, columns = None, []
    for cell in header:
        own = parse_heading(cell)
        heading = own or heading
        columns.append(None if own else parse_column(cell, heading))
    return columns


def _measures(sheet: Sheet, grid: np.ndarray, rows: np.ndarray, request: Request) -> list[Measure]:
    header = list(grid[0])
    columns = _columns(header)
    # Tables pasted side by side each bring their own identifiers, perhaps in another order.
    first = owner = _identifier_column(sheet, header, columns, request)
    groups: dict[tuple[int, str, str], list[tuple[int, str]]] = defaultdict(list)
    for position, (cell, column) in enumerate(zip(header, columns, strict=True)):
        if parse_heading(cell) or (cell and cell == header[first]):
            owner = position
        elif column:
            groups[owner, column.hemi, column.view].append((position, column.region))
        elif cell and position != first:
            request.columns[cell] = dict(zip(grid[1:, owner], grid[1:, position], strict=True))
    measures = []
    for (owner, hemi, view), members in groups.items():
        check_limits(len(members), 1, sheet.path)
        positions, regions = map(list, zip(*members, strict=True))
        if repeated := [region for region in regions if regions.count(region) > 1]:
            raise InputError(
                f"{sheet.path} has two columns for the {view} of {hemi}_{repeated[0]}. Remove one."
            )
        subjects = _subject_rows(sheet, grid, rows, owner, positions, request)
        cells = np.ix_(subjects, positions)
        values = pd.DataFrame(
            sheet.numbers(grid[cells], rows[cells]), index=grid[subjects, owner], columns=regions
        )
        heading = parse_heading(header[owner])
        atlas = heading.atlas if heading else atlas_of(regions)
        measures.append(Measure(str(sheet.path), atlas, hemi, view, values))
    return measures


def _identifier_column(
    sheet: Sheet, header: list[str], columns: list[Column | None], request: Request
) -> int:
    asked = [i for i, cell in enumerate(header) if plain(cell) == plain(request.id_column or "?")]
    usual = [i for i, cell in enumerate(header) if parse_heading(cell) or names_subjects(cell)]
    if found := (asked if request.id_column else []) or usual:
        return found[0]
    others = [cell for cell, column in zip(header, columns, strict=True) if not column]
    if columns[0] or not columns[1]:
        raise InputError(
            f"{sheet.path} does not say which column holds the subjects' identifiers. Name it "
            f"with --id-column. Besides regions it has: {examples(others, 12) or 'nothing'}."
        )
    return 0


def _subject_rows(
    sheet: Sheet,
    grid: np.ndarray,
    rows: np.ndarray,
    owner: int,
    positions: list[int],
    request: Request,
) -> list[int]:
    subjects = []
    for row, identifier in enumerate(grid[:, owner]):
        cells = grid[row, positions]
        if (cells == grid[0, positions]).all() or not (identifier or cells.any()):
            continue
        if not identifier:
            raise InputError(f"{sheet.place(rows[row, owner])} has no identifier. Add one.")
        if plain(identifier) in _SUMMARY_ROWS:
            request.note(f"Left out the row '{identifier}' of {sheet.path}: it is no subject.")
        else:
            subjects.append(row)
    if not subjects:
        raise InputError(f"{sheet.path} has a header but no subjects. Copy it again.")
    return subjects
