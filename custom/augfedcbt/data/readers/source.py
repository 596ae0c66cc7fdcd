"""What every reader gives: first which scans there are, and then the networks of those wanted."""

from collections import defaultdict
from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.readers.cells import doubtful_number, meaning
from augfedcbt.data.readers.sheets import Sheet


@dataclass
class Listing:
    """The columns of a sheet that describe scans.

    Attributes:
        positions: By a column's name, its place; several, if merged tables repeat it.
        rows: By scan, the rows about it.
    """

    sheet: Sheet
    positions: Mapping[str, Sequence[int]]
    rows: Mapping[str, Sequence[int]]

    @classmethod
    def of(
        cls, sheet: Sheet, columns: Iterable[tuple[int, str]], rows: Mapping[str, Sequence[int]]
    ) -> "Listing":
        """The listing of `columns`, each a place in `sheet` and a name."""
        positions = defaultdict(list)
        for position, name in columns:
            if name:
                positions[name].append(position)
        return cls(sheet, dict(positions), rows)

    def cells(
        self, names: Collection[str], scans: Iterable[str]
    ) -> dict[str, dict[str, list[str]]]:
        """By column and then by scan, the different values that the sheet gives."""
        places = [(name, position) for name in names for position in self.positions[name]]
        listed = [(scan, row) for scan in scans for row in self.rows.get(scan, ())]
        taken = self.sheet.take((row for _, row in listed), [position for _, position in places])
        found: dict[str, dict[str, list[str]]] = {name: {} for name in names}
        for (name, _), cells in zip(places, zip(*taken, strict=True), strict=False):
            # A number that could be misread is put in quotes, and so stays text.
            doubtful = doubtful_number(cells, self.sheet.delimiter)
            means = {cell: meaning(cell) for cell in set(cells)}
            for (scan, _), cell in zip(listed, cells, strict=True):
                own = found[name].setdefault(scan, [])
                if means[cell] and all(means[cell] != meaning(other) for other in own):
                    own.append(f"'{cell}'" if doubtful and not cell.isdecimal() else cell)
        return found


@dataclass
class Source:
    """An import's files, looked at but not yet turned into networks.

    Attributes:
        scans: Every identifier, in the source's order.
        build: From some of `scans`, the cohort of those that are whole, in the given order.
        files: Those that are read, and so must not be overwritten.
        listings: The source's own columns about its scans.
        sites: By scan, a site that the source itself names.
        earlier: The cohort files among the source's, opened.
    """

    scans: list[str]
    build: Callable[[Sequence[str]], Cohort]
    files: list[Path]
    listings: list[Listing] = field(default_factory=list)
    sites: dict[str, str] = field(default_factory=dict)
    earlier: list[Cohort] = field(default_factory=list)
