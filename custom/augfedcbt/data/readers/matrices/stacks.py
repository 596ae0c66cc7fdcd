"""One file's networks, in whatever form it holds them, as stacks with the names that it gives."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import NoReturn

import numpy as np

from augfedcbt.data.cells import counts_up
from augfedcbt.data.cohort import Cohort, load_cohort, numbered
from augfedcbt.data.cohort_file import holds_cohort
from augfedcbt.data.readers.matrices import array_files, shapes
from augfedcbt.data.readers.matrices.edge_tables import EdgeTable, holds_edges, read_edge_table
from augfedcbt.data.readers.matrices.text import Labelled, holds_numbers, read_labelled
from augfedcbt.data.readers.request import Request
from augfedcbt.data.readers.sheets import Sheet, read_sheets
from augfedcbt.data.readers.source import Listing
from augfedcbt.data.readers.vocabulary import columns_cure, names_summary, plain
from augfedcbt.data.validity import check_limits
from augfedcbt.data.wording import examples
from augfedcbt.errors import InputError


@dataclass
class Stack:
    """(subjects, R, R, views) `networks` as they were read. Names are empty where there are none.

    Attributes:
        has_subject_axis: The file could hold any number of subjects, so its name is not one's.
        has_region_labels: The file tells its regions apart by more than their places.
        cohort: The whole of a cohort file.
        series_lengths: For time series, how many volumes each subject's correlations are from.
        listing: Gives the file's other columns, once its subjects have names.
    """

    path: Path
    networks: np.ndarray
    subjects: tuple[str, ...] = ()
    regions: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    has_subject_axis: bool = False
    atlas: str = ""
    sites: tuple[str, ...] = ()
    cohort: Cohort | None = None
    has_region_labels: bool = False
    series_lengths: tuple[int, ...] = ()
    listing: Callable[[Sequence[str]], Listing] | None = None


def read_stacks(path: Path, request: Request, alone: bool) -> list[Stack]:
    """The stacks in the file at `path`, which is the import's only file if `alone`."""
    if path.suffix.lower() == ".npz" and holds_cohort(path):
        cohort = load_cohort(path)
        names = (cohort.subjects, cohort.regions, cohort.views)
        stacks = [Stack(path, cohort.networks, *names, True, cohort.atlas, cohort.sites, cohort)]
    elif array_files.holds_arrays(path):
        stacks = _from_arrays(path, request, alone)
    else:
        stacks = [_from_text(path, request)]
    return [_named(stack, request) for stack in stacks]


def holds_networks(sheet: Sheet, request: Request) -> bool:
    """Whether `sheet` has a matrix, time series or edges, and is no table about people."""
    return holds_edges(sheet, request) or holds_numbers(sheet, bool(request.edge_order))


def _named(stack: Stack, request: Request) -> Stack:
    n_subjects, n_regions, _, n_views = stack.networks.shape
    check_limits(n_regions, n_views, stack.path)
    regions = stack.regions or numbered("region", n_regions)
    if request.regions:
        regions = request.regions.renamed(regions, stack.path)
    subjects = tuple(request.subjects) or stack.subjects
    lengths = {"subjects": n_subjects, "regions": n_regions, "views": n_views}
    for (axis, length), names in zip(
        lengths.items(), (subjects, regions, stack.views), strict=True
    ):
        if names and len(names) != length:
            raise InputError(f"{stack.path} has {length} {axis}, but {len(names)} are named.")
    if len(set(regions)) < n_regions:
        raise InputError(f"{stack.path}: two regions have the same name. Give each its own.")
    cohort = stack.cohort
    if cohort and (subjects, regions) != (cohort.subjects, cohort.regions):
        cohort = replace(cohort, subjects=subjects, regions=regions)
    labelled = bool(stack.regions) and not (cohort and regions == numbered("region", n_regions))
    return replace(
        stack, subjects=subjects, regions=regions, cohort=cohort, has_region_labels=labelled
    )


def _from_arrays(path: Path, request: Request, alone: bool) -> list[Stack]:
    content = array_files.read_named_arrays(path)
    variables = array_files.network_variables(path, content, request)
    stacks = []
    for variable, array in variables.items():
        labels = array_files.labels_in(content, variable)
        sizes = {axis[0]: len(names) for axis, names in labels.items()}
        if request.subjects:
            sizes["s"] = len(request.subjects)
        if request.regions:
            sizes["r"] = len(request.regions.names)
        if request.views and len(variables) == 1:
            sizes.setdefault("v", len(request.views))
        stack = _from_array(path, array, request, sizes, alone)
        if len(variables) > 1 and stack.networks.shape[3] > 1:
            raise InputError(f"{path} holds {examples(variables)}. Choose one with --variable.")
        labels = array_files.labels_in(content, variable, stack.networks.shape[1])
        stack.subjects, stack.sites = labels.get("subjects", ()), labels.get("sites", ())
        stack.regions = labels.get("regions", stack.regions)
        stack.views = (variable,) if len(variables) > 1 else labels.get("views", ())
        stack.atlas = "".join(content["atlas"].astype(str).flat[:1]) if "atlas" in content else ""
        stacks.append(stack)
    return stacks


def _from_array(
    path: Path, array: np.ndarray, request: Request, sizes: dict[str, int], alone: bool
) -> Stack:
    """The networks in `array`, where `sizes` are the lengths of the axes whose names are known."""
    if request.time_series:
        series = shapes.series_first(path, array, request)
        if shapes.starts_with_clock(series[0]):
            request.note("Left out the first column of each series, which only counts time.")
            series = series[..., 1:]
        if codes := shapes.label_codes(series[0], path):
            request.note(f"Took the first values of each series, {examples(codes)}, for labels.")
            series = series[:, 1:]
        networks = np.stack([shapes.fisher_z(each, path) for each in series])[..., None]
        lengths = tuple((~np.isnan(series).all(axis=2)).sum(axis=1).tolist())
        stack = Stack(path, networks, regions=_region_names(codes), series_lengths=lengths)
        return replace(stack, has_subject_axis=array.ndim > 2)
    if request.edge_order:
        single = array.size == max(array.shape)
        vectors = array.reshape(1, -1, 1) if single else array.reshape(*array.shape[:2], -1)
        networks = shapes.from_vectors(vectors, path, request.edge_order)
        return Stack(path, networks, has_subject_axis=not single)
    if len(set(array.shape)) == array.ndim:
        _refuse_shape(path, array, [])
    order = shapes.axis_order(path, array, request.axes, sizes, alone)
    return Stack(path, shapes.arranged(array, order), has_subject_axis="s" in order)


def _from_text(path: Path, request: Request) -> Stack:
    sheet = _one_sheet(path, request)
    if table := read_edge_table(sheet, request):
        return _from_edge_table(path, table)
    block = read_labelled(sheet, vectors=bool(request.edge_order))
    if request.edge_order:
        return _from_vectors(path, block, request)
    if not request.time_series:
        return _from_square(path, block)
    labels = block.down if (request.axes or "").lower().startswith("r") else block.across
    # AFNI's 3dROIstats heads a region's signal Mean_CODE, and may add other statistics of it.
    for statistic in ("Mean", "NZMean"):
        found = {
            p: m[1]
            for p, n in enumerate(block.across)
            if (m := re.fullmatch(rf"{statistic}_(\d+)", n))
        }
        if len(found) > 1:
            block.values, labels = block.values[:, list(found)], list(found.values())
            break
    stack = _from_array(path, block.values, request, {}, alone=False)
    return replace(
        stack, regions=_region_names(labels[-stack.networks.shape[1] :]) or stack.regions
    )


def _one_sheet(path: Path, request: Request) -> Sheet:
    sheets = read_sheets(path, request.encoding, request.note)
    if len(sheets) > 1:
        sheets = [sheet for sheet in sheets if holds_networks(sheet, request)] or sheets[:1]
        sheets = [sheet for sheet in sheets if sheet.title == request.variable] or sheets
    if len(sheets) > 1:
        raise InputError(
            f"{path} has networks on the sheets {examples((sheet.title for sheet in sheets), 12)}. "
            "Choose one with --variable, or save each as a file."
        )
    return sheets[0]


def _from_edge_table(path: Path, table: EdgeTable) -> Stack:
    def listing(subjects: Sequence[str]) -> Listing:
        rows = {subject: [row] for row, subject in enumerate(subjects)}
        return Listing.of_sheet(table.rows or Sheet(path, [], []), table.others, rows)

    names = (tuple(table.subjects), _region_names(list(table.regions)), tuple(table.views))
    stack = Stack(path, table.networks, *names, has_subject_axis=len(table.networks) > 1)
    return replace(stack, listing=listing if table.others else None)


def _from_vectors(path: Path, block: Labelled, request: Request) -> Stack:
    summaries = [row for row, name in enumerate(block.down) if names_summary(name)]
    for row in summaries:
        request.note(f"Left out the row '{block.down[row]}' of {path}: no subject.")
    vectors = np.delete(block.values, summaries, axis=0)
    stack = _from_array(path, vectors, request, {}, alone=False)
    names = [name for name in block.down if not names_summary(name)]
    # A column of one subject's edges has the edges' names beside it, and pandas counts from 0.
    is_named = len(names) == len(stack.networks) and not (counts_up(names) and names[0] == "0")
    return replace(stack, subjects=tuple(names) if is_named else ())


def _from_square(path: Path, block: Labelled) -> Stack:
    matrix, across, down = block.values, block.across, block.down
    if matrix.shape[0] != matrix.shape[1] or len(matrix) < 2:
        _refuse_shape(path, matrix, across)
    if across and down and across != down and not counts_up(down):
        if sorted(across) == sorted(down):
            matrix = matrix[[down.index(region) for region in across]]
        elif counts_up(across) or list(map(_as_in_r, across)) == list(map(_as_in_r, down)):
            across = down
        else:
            raise InputError(f"{path} names other regions in its rows than in its columns.")
    return Stack(path, matrix[None, :, :, None], regions=_region_names(across or down))


def _as_in_r(name: str) -> str:
    """R puts an X before a column's name that starts with a digit, and points for hyphens."""
    return plain(name).removeprefix("x")


def _region_names(labels: list[str]) -> tuple[str, ...]:
    """Labels that count regions, even with gaps, get the names of regions that have no labels."""
    if not labels or counts_up(labels):
        return numbered("region", len(labels)) if labels[:1] == ["1"] else ()
    counting = all(map(str.isdecimal, labels)) and max(map(int, labels)) < 1.5 * len(labels)
    return tuple(f"region_{int(label)}" for label in labels) if counting else tuple(labels)


def _refuse_shape(path: Path, array: np.ndarray, columns: list[str]) -> NoReturn:
    vectors = shapes.vector_cure(array.shape[1], array if array.ndim == 2 else None)
    seen = f" Its columns are {examples(columns, 8)}. {columns_cure(columns)}" if columns else ""
    raise InputError(
        f"{path} has shape {array.shape}, but a network is square. If these are time series, with "
        f"a column for each region, give --time-series.{vectors}"
        f"{'' if counts_up(columns) else seen} If other files hold the networks, choose them "
        "with --pattern. Otherwise the file may be truncated."
    )
