"""Networks as matrices, and as chords in a circle."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from augfedcbt.report.regions import Regions, short
from augfedcbt.report.style import (
    COLOURS,
    GREY,
    TWO_COLUMNS,
    Shown,
    colour_bar,
    colours,
    house_style,
    line_widths,
    place,
)

# As many names as fit along a matrix, or around a circle, at 5 points.
_MOST_ROWS, _MOST_SPOKES = 70, 150
_MARKERS = "os^Dv"


def strongest(matrix: np.ndarray, count: int) -> np.ndarray:
    """The (n, 2) pairs of regions of up to `count` edges of the greatest size, strongest last."""
    pairs = np.column_stack(np.triu_indices(len(matrix), 1))
    sizes = np.nan_to_num(np.abs(matrix[tuple(pairs.T)]))
    chosen = np.argsort(sizes, kind="stable")[-count:]
    return pairs[chosen[sizes[chosen] > 0]]


@house_style()
def heatmap(regions: Regions, edges: Shown) -> Figure:
    """A matrix as wide as a page. It names all regions if they fit, or else groups, or some."""
    count = len(regions.names)
    named = range(0, count, 1 if count <= _MOST_ROWS else -(-count // 25))
    if count > _MOST_ROWS and len(regions.kinds) > 1:
        named = range(0)
    size = 7 if len(named) <= 40 else 5
    room = 0.1 + _inches(max((len(regions.names[row]) for row in named), default=0), size)
    key = 1.7 if len(regions.groups) > 1 else 1.0
    side = TWO_COLUMNS - room - key
    figure = Figure((TWO_COLUMNS, side + room + 0.1))
    axes = place(figure, room, 0.1, side, side)
    regions.draw(axes, edges.values, **edges.limits)
    for row in named:
        name, gap = regions.names[row], 0.5 + count / 150
        axes.text(-gap, row, name, ha="right", va="center", size=size)
        axes.text(row, count - 1 + gap, name, ha="center", va="top", size=size, rotation=90)
    regions.name_groups(axes, right=True)
    bar = place(figure, TWO_COLUMNS - 0.65, 0.1 + side / 3, 0.1, side / 3)
    colour_bar(bar, edges.limits, edges.label, edges.ends)
    return figure


@house_style()
def small_maps(
    regions: Regions, matrices: Mapping[str, np.ndarray], label: str, scale: dict[str, Any]
) -> Figure:
    """Matrices side by side under their titles, in one `colour_scale`."""
    across = 3 if len(matrices) <= 6 else 5
    left, step = 0.85, (TWO_COLUMNS - 1.55) / across
    figure = Figure((TWO_COLUMNS, -(-len(matrices) // across) * (step + 0.12) + 0.05))
    for number, (title, matrix) in enumerate(matrices.items()):
        row, column = divmod(number, across)
        axes = place(figure, left + column * step, 0.2 + row * (step + 0.12), *[step - 0.1] * 2)
        regions.draw(axes, matrix, **scale)
        axes.set_title(short(title, 18), size=7)
        if column == 0:
            regions.name_groups(axes)
    colour_bar(place(figure, TWO_COLUMNS - 0.65, 0.2, 0.1, step - 0.1), scale, label)
    return figure


@house_style()
def connectogram(regions: Regions, edges: Shown, pairs: np.ndarray) -> Figure:
    """The (n, 2) `pairs` as chords. The left hemisphere is on the left; the right mirrors it."""
    count, angles = len(regions.names), _angles(regions)
    places = np.argsort(regions.order)[pairs]
    named = range(count) if count <= _MOST_SPOKES else _busiest(places, angles)
    size = 7 if count <= 70 else 5
    reach = (TWO_COLUMNS - 1.1) / 2
    radius = reach - 0.12 - _inches(max(map(len, regions.names)), size)
    figure = Figure((TWO_COLUMNS, 2 * reach))
    axes = place(figure, 0, 0, 2 * reach, 2 * reach)
    axes.set(xlim=(-reach, reach), ylim=(-reach, reach))
    axes.set_axis_off()
    points = radius * np.column_stack([np.cos(angles), np.sin(angles)])
    t = np.linspace(0, 1, 24)[:, None, None]
    curves = ((1 - t) ** 2 * points[places[:, 0]] + t**2 * points[places[:, 1]]).swapaxes(0, 1)
    weights = edges.values[tuple(pairs.T)]
    fills = colours(edges.limits).to_rgba(weights)
    axes.add_collection(LineCollection(list(curves), lw=line_widths(weights), colors=fills))
    if key := _nodes(axes, regions, points):
        figure.legend(key.values(), key.keys(), loc="upper right", handletextpad=0.2)
    for spoke in named:
        left = points[spoke, 0] < 0
        turn = np.degrees(angles[spoke]) - (180 if left else 0)
        placing = {"ha": "right" if left else "left", "va": "center", "rotation": turn}
        x, y = points[spoke] * (1 + 0.07 / radius)
        axes.text(x, y, regions.names[spoke], rotation_mode="anchor", size=size, **placing)
    bar = place(figure, TWO_COLUMNS - 0.65, 2 * reach - 1.9, 0.1, 1.5)
    colour_bar(bar, edges.limits, edges.label, edges.ends)
    return figure


def _angles(regions: Regions) -> np.ndarray:
    """Each place's angle. Both hemispheres run from the top, and regions of neither lie below."""
    sides = np.concatenate([[side] * (stop - start) for side, _, start, stop in regions.groups])
    left, neither, right = (np.flatnonzero(sides == side) for side in ("lh", "", "rh"))
    around = np.concatenate([left, neither, right[::-1]])
    gap = len(sides) / 50 if len(left) and len(right) else 0
    steps = np.arange(len(sides)) + 0.5 + gap * np.where(sides[around] == "rh", 1.5, 0.5)
    return (np.pi / 2 + 2 * np.pi * steps / (len(sides) + 2 * gap))[np.argsort(around)]


def _busiest(places: np.ndarray, angles: np.ndarray) -> list[int]:
    """The places with the most chords, as far as their names do not touch."""
    chords, chosen = np.bincount(places.ravel(), minlength=len(angles)), list[int]()
    for spoke in np.argsort(-chords, kind="stable")[: np.count_nonzero(chords)]:
        if (np.cos(angles[chosen] - angles[spoke]) < np.cos(2 * np.pi / _MOST_SPOKES)).all():
            chosen.append(spoke)
    return chosen


def _nodes(axes: Axes, regions: Regions, points: np.ndarray) -> dict[str, Line2D]:
    """Mark each region as its lobe or network, and return a mark for each of those."""
    key, size = {}, np.clip(500 / len(points), 1.5, 4)
    for _, kind, start, stop in regions.groups:
        number = regions.kinds.index(kind)
        looks: dict[str, Any] = {
            "marker": _MARKERS[number % len(_MARKERS)],
            "color": COLOURS[number % len(COLOURS)] if kind else GREY,
            "linestyle": "none",
            "markeredgewidth": 0,
        }
        axes.plot(*points[start:stop].T, markersize=size, **looks)
        if kind:
            key[short(kind, 18)] = Line2D([], [], markersize=4, **looks)
    return key


def _inches(letters: int, points: float) -> float:
    return 0.56 * letters * points / 72
