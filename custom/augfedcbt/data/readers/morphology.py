"""From regions' measures, wherever they were read, to a cohort of morphological networks."""

from collections.abc import Collection, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd

from augfedcbt.data.atlases import ATLASES, DEFAULT_VIEWS, atlas_name
from augfedcbt.data.cohort import Cohort, morphological_networks
from augfedcbt.data.readers.request import Request, examples, mismatch
from augfedcbt.data.readers.vocabulary import view_name
from augfedcbt.data.validity import check_limits
from augfedcbt.errors import InputError
from augfedcbt.files import require_memory

# FreeSurfer writes 0 for a region that it missed. A region that exists has a size above zero, but
# its two indices are rounded so coarsely that they are often a true zero.
_SIZES = ("thickness", "area", "volume", "numvert")
_INDICES = ("foldind", "curvind")
Tables = dict[tuple[str, str], pd.DataFrame]


class Measure(NamedTuple):
    """One view of one hemisphere. `values` is subjects by regions, NaN where there is none."""

    origin: str
    atlas: str
    hemi: str
    view: str
    values: pd.DataFrame


def choose_atlas(present: Collection[str], request: Request) -> str:
    listed = ", ".join(sorted(name or "an unnamed one" for name in present)) or "none"
    if request.atlas:
        wanted = atlas_name(request.atlas).casefold()
        matches = [name for name in present if wanted in (name.casefold(), name[6:].casefold())]
        if not matches and "" not in present:
            raise InputError(f"--atlas {request.atlas} is not in the source, which has {listed}.")
        return min(matches, default="")
    usual = [name for name in ATLASES if name in present] or list(present)
    if not usual or (len(usual) > 1 and usual[0] not in ATLASES):
        raise InputError(f"The source's atlases are: {listed}. Choose one with --atlas.")
    if len(present) > 1:
        request.note(f"Took the {usual[0]} atlas, of {listed}. --atlas chooses another.")
    return usual[0]


def assemble(measures: Sequence[Measure], request: Request) -> Cohort:
    if not measures:
        raise InputError(f"The source has nothing for --hemi {request.hemi}.")
    atlas = choose_atlas({measure.atlas for measure in measures}, request)
    measures = [measure for measure in measures if measure.atlas == atlas]
    hemis = _choose_hemispheres({measure.hemi for measure in measures}, request)
    measures = [measure for measure in measures if measure.hemi in hemis]
    views = _choose_views(measures, hemis, request)
    tables = _without_false_zeros(_merge(measures, request))
    names: dict[str, str] = {}
    for measure in measures:
        for name in measure.values.index if measure.view in views else ():
            names.setdefault(request.key(name), name)
    everywhere = _in_every_table(measures, {(h, v): tables[h, v] for h in hemis for v in views})
    request.note_excluded(
        [name for key, name in names.items() if key not in everywhere],
        "that lack a hemisphere or a view",
    )
    keys = [key for key in names if key in everywhere]
    regions, blocks = [], []
    for hemi in hemis:
        own = [tables[hemi, view].loc[keys] for view in views]
        kept = _choose_regions(own, hemi, atlas, request)
        regions += [f"{hemi}_{region}" for region in kept]
        blocks.append(np.stack([table.reindex(columns=kept) for table in own], axis=-1))
    attributes = np.concatenate(blocks, axis=1)
    check_limits(len(regions), len(views))
    require_memory(Path(measures[0].origin), 4 * attributes.size * len(regions))
    subjects = np.array([names[key] for key in keys], dtype=object)
    whole = _whole_subjects(attributes, subjects, regions, views, request)
    return Cohort(
        morphological_networks(attributes[whole]),
        tuple(subjects[whole]),
        tuple(regions),
        tuple(views),
        atlas=atlas or atlas_name(request.atlas or ""),
        measures=attributes[whole],
        edges="morphological",
    )


def _choose_hemispheres(present: set[str], request: Request) -> list[str]:
    if request.hemi is None:
        request.note(f"Took {' and '.join(sorted(present))}: all there is. --hemi chooses.")
        return sorted(present)
    wanted = ["lh", "rh"] if request.hemi == "both" else [request.hemi]
    if not present.issuperset(wanted):
        raise InputError(f"--hemi {request.hemi}: the source has only {min(present)}.")
    return wanted


def _choose_views(measures: Sequence[Measure], hemis: list[str], request: Request) -> list[str]:
    by_hemi = {hemi: {m.view for m in measures if m.hemi == hemi} for hemi in hemis}
    present = set.intersection(*by_hemi.values())
    asked = list(dict.fromkeys(map(view_name, request.views)))
    views = asked or [view for view in DEFAULT_VIEWS if view in present]
    if not views or not present.issuperset(views):
        lacks = ", ".join(view for view in asked if view not in present) or "the default views"
        has = "; ".join(f"{hemi} has {', '.join(sorted(own))}" for hemi, own in by_hemi.items())
        raise InputError(f"The source lacks {lacks}: {has}. Choose with --views and --hemi.")
    if not asked:
        request.note(f"Took the default views that are present: {', '.join(views)}.")
    return views


def _merge(measures: Sequence[Measure], request: Request) -> Tables:
    """One table for each hemisphere and view, with one row for each subject's key."""
    tables, spelling = {}, dict[str, str]()
    for kind in dict.fromkeys((measure.hemi, measure.view) for measure in measures):
        parts = [measure for measure in measures if (measure.hemi, measure.view) == kind]
        table = pd.concat(
            part.values.rename(
                index=request.key, columns=lambda name: spelling.setdefault(name.casefold(), name)
            )
            for part in parts
        )
        subjects = table.groupby(level=0, sort=False)
        if repeated := list(table.index[table.index.duplicated()]):
            differing = (subjects.nunique() > 1).any(axis=1)
            if differing.any():
                raise InputError(
                    f"Duplicate subjects with different {kind[1]} values in "
                    f"{examples(part.origin for part in parts)}: "
                    f"{examples(differing.index[differing])}. Keep one row for each."
                )
            request.note(f"Kept duplicate subjects with equal values once: {examples(repeated)}.")
        tables[kind] = subjects.first()
    return tables


def _without_false_zeros(tables: Tables) -> Tables:
    cleaned = {}
    for (hemi, view), table in tables.items():
        sizes = [
            tables[hemi, size].reindex_like(table) for size in _SIZES if (hemi, size) in tables
        ]
        exists = np.any([size > 0 for size in sizes], axis=0)
        missed = np.any([size == 0 for size in sizes], axis=0)
        true_zero = (table == 0) & (view not in _SIZES) & ~missed & (exists | (view in _INDICES))
        cleaned[hemi, view] = table.where(np.isfinite(table) & ((table > 0) | true_zero))
    return cleaned


def _in_every_table(
    measures: Sequence[Measure], tables: Mapping[tuple[str, str], pd.DataFrame]
) -> set[str]:
    origins = {(measure.hemi, measure.view): measure.origin for measure in measures}
    first, *others = tables
    common = set(tables[first].index)
    for kind in others:
        if not common.intersection(tables[kind].index):
            sides = {f"{origins[k]} ({k[1]})": tables[k].index for k in (first, kind)}
            raise InputError(f"No subject is in every table: {mismatch(sides)}")
        common &= set(tables[kind].index)
    return common


def _choose_regions(
    tables: Sequence[pd.DataFrame], hemi: str, atlas: str, request: Request
) -> list[str]:
    known = ATLASES.get(atlas, ())
    found = dict.fromkeys(region for table in tables for region in table.columns)
    others = [region for region in found if region not in known]
    filled = pd.DataFrame([table.reindex(columns=others).notna().mean() for table in tables]).min()
    if rare := [region for region in others if filled[region] < 0.5]:
        request.note(f"Left out {hemi} regions that most subjects lack: {examples(rare, 20)}.")
    if absent := [region for region in known if region not in found]:
        request.note(f"The source's {hemi} lacks these regions of {atlas}: {examples(absent)}.")
    regions = [r for r in known if r in found] + [r for r in others if r not in rare]
    if len(regions) < 2:
        raise InputError(f"Fewer than two {hemi} regions are in every view. Choose other --views.")
    return regions


def _whole_subjects(
    attributes: np.ndarray,
    subjects: np.ndarray,
    regions: Sequence[str],
    views: Sequence[str],
    request: Request,
) -> np.ndarray:
    gaps = np.isnan(attributes)
    whole = ~gaps.any(axis=(1, 2))
    described = []
    for subject, own in zip(subjects[~whole], gaps[~whole], strict=True):
        region, view = np.argwhere(own)[0]
        described.append(f"{subject} ({regions[region]} {views[view]})")
    reason = "with a missing region (0, negative, NA, empty or absent)"
    if not whole.any():
        raise InputError(f"Every subject is one {reason}: {examples(described)}.")
    request.note_excluded(described, reason)
    return whole
