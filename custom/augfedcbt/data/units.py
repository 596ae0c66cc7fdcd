"""Scans that seem to be in other units than the rest of their site. What is found names people."""

import numpy as np

from augfedcbt.data.cohort import Cohort

# One wild region in a sound scan can move its mean edge past the limit, but not this much further.
_WILD = 10


def edge_sizes(cohort: Cohort) -> np.ndarray:
    """The mean size of an edge, (scans, views)."""
    return np.array([np.abs(scan).mean((0, 1), dtype=np.float64) for scan in cohort.networks])


def in_other_units(cohort: Cohort, sizes: np.ndarray, rows: np.ndarray, limit: float) -> list[str]:
    """Each scan among `rows` whose `edge_sizes` are `limit` times above or below the usual.

    Returns:
        Texts such as "sub-4 (thickness, 0.001 times)". A view of only zeros has no units.
    """
    found = []
    for view, name in enumerate(cohort.views):
        measured = rows[sizes[rows, view] > 0]
        if not len(measured):
            continue
        usual = np.median(sizes[measured, view])
        for row in measured:
            if 1 / limit <= (ratio := sizes[row, view] / usual) <= limit:
                continue
            edges = np.abs(cohort.networks[row, ..., view])
            middle = np.median(edges[edges > 0]) / usual
            throughout = middle > limit / 2 if ratio > 1 else middle < 2 / limit
            if throughout or max(ratio, 1 / ratio) > _WILD * limit:
                found.append(f"{cohort.subjects[row]} ({name}, {ratio:.3g} times)")
    return found
