"""Figures of networks over named regions."""

from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.image import AxesImage

from augfedcbt.data.atlases import LOBES, hemisphere_of, lobe_of
from augfedcbt.report.style import COLOURS, DIVERGING, GREY, SEQUENTIAL, panels

MOST_NAMES = 200
_INCHES_A_NAME = 0.125


class Regions:
    """The order in which regions are drawn: by hemisphere and lobe, where the atlas is known."""

    def __init__(self, names: Sequence[str]) -> None:
        lobes = [lobe_of(name) or "" for name in names]
        order = list(range(len(names)))
        self.groups: list[tuple[str, int, int]] = []
        if all(lobes):
            sides = [hemisphere_of(name) for name in names]
            order.sort(key=lambda i: (sides[i], list(LOBES).index(lobes[i])))
            start = 0
            for (side, lobe), members in groupby(order, lambda i: (sides[i], lobes[i])):
                stop = start + len(list(members))
                self.groups.append((f"{side} {lobe}" if len(set(sides)) > 1 else lobe, start, stop))
                start = stop
        self.index = np.ix_(order, order)
        self.names = [names[i] if len(names[i]) <= 40 else f"{names[i][:37]}..." for i in order]
        self.labelled = range(0, len(names), -(-len(names) // MOST_NAMES))

    def draw(self, axes: Axes, matrix: np.ndarray, **scale: Any) -> AxesImage:
        image = axes.imshow(matrix[self.index], interpolation="none", **scale)
        borders = [start - 0.5 for _, start, _ in self.groups[1:]]
        colour = "white" if scale["cmap"] == SEQUENTIAL else GREY
        for lines in (axes.hlines, axes.vlines):
            lines(borders, -0.5, len(matrix) - 0.5, color=colour, linewidth=0.6)
        axes.set(xticks=[], yticks=[])
        axes.spines[:].set_visible(False)
        return image

    def name_groups(self, axes: Axes, right: bool = False) -> None:
        for label, start, stop in self.groups:
            # Beside a small map, a lobe of a few regions has no room for its name.
            if right or stop - start > len(self.names) / 25:
                axes.annotate(
                    label,
                    (int(right), (start + stop - 1) / 2),
                    (3 if right else -3, 0),
                    axes.get_yaxis_transform(),
                    "offset points",
                    ha="left" if right else "right",
                    va="center",
                    fontsize=8 if right else 7,
                )


def colour_scale(matrices: Sequence[np.ndarray], signed: bool = False) -> dict[str, Any]:
    limit = float(max(np.abs(matrix).max() for matrix in matrices)) or 1.0
    return {"cmap": DIVERGING if signed else SEQUENTIAL, "vmin": -limit * signed, "vmax": limit}


def heatmap(matrix: np.ndarray, names: Sequence[str], label: str, scale: dict[str, Any]) -> Figure:
    regions = Regions(names)
    side = max(4.0, _INCHES_A_NAME * len(regions.labelled))
    room = 0.2 + 0.06 * max(map(len, regions.names))
    # Placed by hand: a layout engine would measure every name again for each saved file.
    width, height = room + side + 1.9, room + side + 0.15
    figure = Figure((width, height))
    axes = figure.add_axes((room / width, room / height, side / width, side / height))
    image = regions.draw(axes, matrix, **scale)
    for position in regions.labelled:
        name, edge = regions.names[position] + " ", len(matrix) - 0.5
        axes.text(-0.5, position, name, ha="right", va="center", fontsize=7)
        axes.text(position, edge, name, ha="center", va="top", fontsize=7, rotation=90)
    regions.name_groups(axes, right=True)
    bar = figure.add_axes((1 - 0.9 / width, 1 - 3.65 / height, 0.15 / width, 3 / height))
    figure.colorbar(image, cax=bar, label=label)
    return figure


def small_maps(
    matrices: Mapping[str, np.ndarray], names: Sequence[str], label: str, scale: dict[str, Any]
) -> Figure:
    regions, across = Regions(names), 4
    figure, all_axes = panels(len(matrices), across, (2.2, 2.4), (1.6, 0.1))
    for position, (axes, title) in enumerate(zip(all_axes, matrices, strict=True)):
        image = regions.draw(axes, matrices[title], **scale)
        axes.set_title(title)
        if position % across == 0:
            regions.name_groups(axes)
    figure.colorbar(image, ax=all_axes, label=label, shrink=min(0.85, 4 / len(matrices)))
    return figure


def connectogram(matrix: np.ndarray, names: Sequence[str], n_edges: int) -> Figure:
    regions = Regions(names)
    matrix, count = matrix[regions.index], len(names)
    radius = max(2.2, _INCHES_A_NAME * len(regions.labelled) / (2 * np.pi) * 1.1)
    reach = radius + 0.3 + 0.06 * max(map(len, regions.names))
    figure = Figure((2 * reach + 1.2, 2 * reach))
    axes = figure.add_axes((0, 0, 2 * reach / (2 * reach + 1.2), 1))
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    angles = np.pi / 2 + 2 * np.pi * (np.arange(count) + 0.5) / count
    points = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    rows, columns = np.triu_indices(count, 1)
    strongest = np.argsort(matrix[rows, columns])[-n_edges:]
    rows, columns = rows[strongest], columns[strongest]
    t = np.linspace(0, 1, 24)[:, None, None]
    curves = ((1 - t) ** 2 * points[rows] + t**2 * points[columns]).swapaxes(0, 1)
    weights = matrix[rows, columns]
    widths = 0.5 + 2 * (weights - weights.min()) / (np.ptp(weights) or 1)
    chords = LineCollection(list(curves), linewidths=widths, array=weights, cmap="cividis_r")
    axes.add_collection(chords)
    shown = set()
    for label, start, stop in regions.groups or [("", 0, count)]:
        lobe = label.split(" ")[-1]
        kind = list(LOBES).index(lobe) if lobe else -1
        legend = "" if lobe in shown else lobe
        axes.plot(*points[start:stop].T, "os^Dvpo"[kind], color=COLOURS[kind], ms=5, label=legend)
        shown.add(lobe)
    for position in regions.labelled:
        degrees, left = np.degrees(angles[position]), points[position, 0] < 0
        x, y = points[position] * (1 + 0.1 / radius)
        placing = {"ha": "right" if left else "left", "rotation": degrees + 180 * left}
        axes.text(
            x, y, regions.names[position], va="center", rotation_mode="anchor", size=7, **placing
        )
    if regions.groups:
        figure.legend(loc="upper right")
    bar = figure.add_axes((1 - 0.95 / (2 * reach + 1.2), 0.08, 0.018, 0.3))
    figure.colorbar(chords, cax=bar, label="edge weight")
    return figure
