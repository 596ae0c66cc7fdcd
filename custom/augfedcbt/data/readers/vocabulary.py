"""The names that FreeSurfer, ENIGMA and their users give to columns, measures and regions."""

import re
from typing import NamedTuple

from augfedcbt.data.atlases import ATLASES, atlas_name

_VIEWS = {
    "thickness": ("thickavg", "thick"),
    "thicknessstd": ("thickstd",),
    "area": ("surfavg", "surfarea"),
    "volume": ("grayvol", "vol"),
    "meancurv": (),
    "gauscurv": (),
    "foldind": (),
    "curvind": (),
    "numvert": (),
}
_VIEW_OF = {spelling: view for view, others in _VIEWS.items() for spelling in (view, *others)}
_HEMISPHERE = r"(?P<hemi>lh|rh|l|r|left|right)"
_SUMMARY = re.compile(
    r"(mean|total|avg|average|global|sum|whole|hemi(sphere)?|white|pial|cortex|cortical|surf|gray"
    r"|thickness|area|vol(ume)?|numvert)+|e?(tiv|icv)|brainseg.*"
)
_NOT_CORTEX = re.compile(r"unknown|corpuscallosum|.*medialwall.*|")
_IDENTIFIER = re.compile(
    r"(sub|subj|subject|participant|patient|scan|file|src(subject)?)?(id)?s?|eid"
)


class Heading(NamedTuple):
    """What the first cell of an aparcstats2table file, such as `lh.aparc.area`, says."""

    hemi: str
    atlas: str
    view: str


class Column(NamedTuple):
    hemi: str
    region: str
    view: str


def plain(name: str) -> str:
    """A name without case and punctuation. FreeSurfer 6 writes `&` where others write `_and_`."""
    return re.sub(r"_and_|[\W_]", "", name.casefold())


# ENIGMA's tables circulate with the letters "na" cut out of two names.
_REGION_OF = {"entorhil": "entorhinal", "supramargil": "supramarginal"} | {
    plain(region): region for regions in ATLASES.values() for region in regions
}


def view_name(name: str) -> str:
    return _VIEW_OF.get(plain(name), name.lower())


def region_name(name: str) -> str | None:
    """The usual spelling of a region, or None for a summary or a part that is not cortex."""
    if _SUMMARY.fullmatch(plain(name)) or _NOT_CORTEX.fullmatch(plain(name)):
        return None
    return _REGION_OF.get(plain(name), name)


def names_subjects(column: str) -> bool:
    return bool(plain(column) and _IDENTIFIER.fullmatch(plain(column)))


def parse_heading(cell: str) -> Heading | None:
    match = re.fullmatch(r"([lr]h)\.(.+)\.(\w+)", cell, re.I)
    if not match or plain(match[2]) in _REGION_OF:
        return None
    return Heading(match[1].lower(), atlas_name(match[2]), view_name(match[3]))


def parse_column(cell: str, heading: Heading | None) -> Column | None:
    """The region and measure that a column holds, or None for any other column."""
    views = "|".join([*_VIEW_OF, *([re.escape(heading.view)] if heading else [])])
    parts = {"h": _HEMISPHERE, "r": r"(?P<region>.+)", "v": rf"(?P<view>{views})"}
    for order in ("hrv", "vhr", "hvr", "rhv", "rvh", "vrh"):
        if match := re.fullmatch(r"[_. -]".join(parts[part] for part in order), cell, re.I):
            region = region_name(match["region"])
            # Only FreeSurfer's own order is trusted with regions of an atlas that is not known.
            if region and (order == "hrv" or plain(region) in _REGION_OF):
                return Column(f"{match['hemi'][0].lower()}h", region, view_name(match["view"]))
    if heading and plain(cell) in _REGION_OF:  # aparcstats2table --parcid-only
        return Column(heading.hemi, _REGION_OF[plain(cell)], heading.view)
    return None
