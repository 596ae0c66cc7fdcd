"""How regions are named, ordered and grouped for a reader."""

from collections.abc import Sequence
from itertools import groupby
from typing import Any, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.image import AxesImage

from augfedcbt.data.atlases import (
    LOBES,
    hemisphere_of,
    lobe_of,
)
from augfedcbt.data.labels import SIDES, readable

_LONGEST_NAME = 32


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """A name on one line, cut to fit a figure."""
    line = " ".join(name.split())
    return line if len(line) <= longest else f"{line[: longest - 1]}…"


class RegionSpan(NamedTuple):
    side: str
    kind: str
    start: int
    stop: int


class Regions:
    """The order in which regions are drawn: by hemisphere, then by network or lobe if known.

    Attributes:
        order: For each place in that order, the region's position in the given names.
        names: Readable names, in that order.
        kinds: The networks or lobes.
        groups: The runs of places that share a hemisphere and a kind.
    """

    def __init__(self, names: Sequence[str], networks: Sequence[str] = ()) -> None:
        kinds = list(networks) or [lobe_of(name) or "" for name in names]
        if 2 * kinds.count("") > len(kinds):
            kinds = [""] * len(kinds)
        else:
            kinds = [kind or "other" for kind in kinds]
        self.kinds = sorted(dict.fromkeys(kinds), key=_lobes_first)
        sides = [hemisphere_of(name) for name in names]
        keys = [(side, self.kinds.index(kind)) for side, kind in zip(sides, kinds, strict=True)]
        self.order = sorted(range(len(names)), key=keys.__getitem__)
        self.names = [short(readable(names[i])) for i in self.order]
        self.groups: list[RegionSpan] = []
        for (side, kind), members in groupby(sorted(keys)):
            start = self.groups[-1].stop if self.groups else 0
            self.groups.append(
                RegionSpan(side, self.kinds[kind], start, start + len(list(members)))
            )

    def arranged(self, matrix: np.ndarray) -> np.ndarray:
        """An (R, R) matrix in the drawing order."""
        return matrix[np.ix_(self.order, self.order)]

    def draw(self, axes: Axes, matrix: np.ndarray, **scale: Any) -> AxesImage:
        """Show an (R, R) matrix in a `colour_scale`, with lines between the groups."""
        image = axes.imshow(self.arranged(matrix), interpolation="none", **scale)
        borders = [group.start - 0.5 for group in self.groups[1:]]
        for lines in (axes.hlines, axes.vlines):
            lines(borders, -0.5, len(matrix) - 0.5, color="#333333", linewidth=0.3)
        axes.set_axis_off()
        return image

    def name_groups(self, axes: Axes, right: bool = False) -> None:
        """Name the groups beside a matrix, each where there is room for it."""
        inches = axes.get_position().height * axes.figure.bbox.height / axes.figure.dpi
        line, free = 0.09 * len(self.names) / inches, -np.inf
        both = len({group.side for group in self.groups}) > 1
        for side, kind, start, stop in self.groups:
            if (middle := (start + stop - 1) / 2) >= free:
                free = middle + line
                axes.annotate(
                    short(f"{SIDES[side] if both else ''} {kind}", 16),
                    (int(right), middle),
                    (3 if right else -3, 0),
                    axes.get_yaxis_transform(),
                    "offset points",
                    ha="left" if right else "right",
                    va="center",
                    fontsize=6,
                )


def _lobes_first(kind: str) -> int:
    return list(LOBES).index(kind) if kind in LOBES else len(LOBES)
