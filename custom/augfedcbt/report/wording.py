"""Phrases that several reports share."""

import re
from collections.abc import Iterable

from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.result import Result

SYNTHETIC = "These data are synthetic. No value comes from a person, and none is a finding."
_VIEWS = {
    "thickness": ("cortical thickness", "mm"),
    "thicknessstd": ("SD of thickness", "mm"),
    "area": ("surface area", "mm²"),
    "volume": ("volume", "mm³"),
    "meancurv": ("mean curvature", "mm⁻¹"),
    "gauscurv": ("Gaussian curvature", "mm⁻²"),
    "foldind": ("folding index", ""),
    "curvind": ("curvature index", ""),
    "numvert": ("number of vertices", ""),
}


def counted(number: int, one: str, many: str = "") -> str:
    """`1 site`, or `1,200 sites`. Give `many` for a plural that is not made with an s."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listed(items: Iterable[str]) -> str:
    """`a, b and c`."""
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def people_at_sites(result: Result) -> str:
    """`420 people at 20 sites`, or as much of that as this result may know."""
    if result.copy_of_site:
        return "the people of a consortium"
    sites, people = (
        counted(len(result.sites), "site"),
        sum(s.count("train") for s in result.sites.values()),
    )
    return (
        f"{counted(people, 'person', 'people')} at {sites}" if people else f"the people of {sites}"
    )


def synthetic_alert(*results: Agreement) -> list[str]:
    """The alert that data are made up, if any of these results' are."""
    return [SYNTHETIC] if any(result.synthetic for result in results) else []


def view_name(view: str) -> str:
    """`gauscurv` as `Gaussian curvature`, and `view_1` as `view 1`."""
    return _VIEWS[view][0] if view in _VIEWS else view.replace("_", " ")


def measure_name(view: str, block: str) -> str:
    """What a region's value is: the view's own measure, or the region's strength in that view."""
    return view_name(view) if block == "measures" else f"{view_name(view)} strength"


def view_unit(view: str) -> str:
    """The unit that FreeSurfer gives a view in, or nothing if it has none or is not known."""
    return _VIEWS[view][1] if view in _VIEWS else ""


def group_name(column: str, level: str) -> str:
    """`Autism`, or `sex F`: a code or an answer means nothing without its column."""
    is_code = re.fullmatch(r".|[-\d.]+|yes|no|true|false", level, re.IGNORECASE)
    return f"{column} {level}" if is_code else level


def with_unit(label: str, unit: str) -> str:
    """`difference (mm)`, or the label alone."""
    return f"{label} ({unit})" if unit else label


def figures(value: float) -> str:
    """A number to three significant figures, or whole if it is larger."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
