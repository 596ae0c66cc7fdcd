"""From files of ready networks to a cohort."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from augfedcbt.data.atlases import atlas_name
from augfedcbt.data.cohort import Cohort, numbered
from augfedcbt.data.readers.arrays import LABELS, Arrays
from augfedcbt.data.readers.axes import arranged, axis_order
from augfedcbt.data.readers.file_names import subjects_and_views
from augfedcbt.data.readers.request import Request, examples
from augfedcbt.data.validity import SYMMETRY_TOLERANCE, check_limits
from augfedcbt.errors import InputError


class _Network(NamedTuple):
    path: Path
    subject: str
    view: str
    regions: tuple[str, ...]
    matrix: np.ndarray


def assemble_networks(files: Mapping[Path, Arrays], request: Request) -> Cohort:
    names = subjects_and_views(list(files), request.pattern)
    networks = [
        network
        for (path, arrays), name in zip(files.items(), names, strict=True)
        for network in _networks_in(path, arrays, *name, request, alone=len(files) == 1)
    ]
    views = _choose_views(networks, request)
    regions = _choose_regions(networks[0], request)
    check_limits(len(regions), len(views), networks[0].path)
    by_subject: dict[str, dict[str, np.ndarray]] = defaultdict(dict)
    for network in networks:
        if network.view in views:
            matrix = _repaired(_in_order(network, networks[0], regions), network.path, request)
            earlier = by_subject[network.subject].setdefault(network.view, matrix)
            if earlier is not matrix:
                raise InputError(
                    f"{network.path} holds a duplicate of subject {network.subject}, view "
                    f"{network.view}. Keep one."
                )
    partial = [subject for subject, own in by_subject.items() if len(own) < len(views)]
    gapped = [s for s, own in by_subject.items() if not np.isfinite(list(own.values())).all()]
    request.note_excluded(partial, "that lack a view")
    request.note_excluded(gapped, "with missing or infinite values")
    excluded = {*partial, *gapped}
    subjects = [subject for subject in by_subject if subject not in excluded]
    if not subjects:
        raise InputError(
            f"No subject has whole networks for all of {examples(views, 8)}. "
            f"{' '.join(request.notes)} If the names were misread, give a --pattern."
        )
    stack = np.empty((len(subjects), len(regions), len(regions), len(views)), dtype=np.float32)
    for row, subject in zip(stack, subjects, strict=True):
        np.stack([by_subject[subject][view] for view in views], axis=-1, out=row)
    request.note(f"Read subjects {examples(subjects)}, with views {examples(views, 8)}.")
    atlas = atlas_name(request.atlas or str(next(iter(files.values())).get("atlas", "")))
    cohort = Cohort(stack, tuple(subjects), regions, tuple(views), atlas=atlas)
    return _with_cohort_marks(cohort, files)


def _networks_in(
    path: Path, arrays: Arrays, subject: str, view: str, request: Request, alone: bool
) -> Iterator[_Network]:
    labels = {axis: tuple(np.ravel(arrays.get(axis, ())).astype(str)) for axis in LABELS}
    labels["regions"] = tuple(request.regions) or labels["regions"]
    labels["subjects"] = tuple(request.subjects) or labels["subjects"]
    variables = _variables(path, arrays, request)
    for variable, array in variables.items():
        sizes = {axis[0]: len(names) for axis, names in labels.items() if names}
        if request.views and len(variables) == 1 and not view:
            sizes.setdefault("v", len(request.views))
        order = axis_order(path, array, request.axes, sizes, alone)
        stack = arranged(array, order)
        n_subjects, n_regions, _, n_views = stack.shape
        check_limits(n_regions, n_views, path)
        if len(variables) > 1 and n_views > 1:
            raise InputError(f"{path} holds {examples(variables)}. Choose one with --variable.")
        views: tuple[str, ...] = (variable if len(variables) > 1 else view,)
        if "v" in order or not views[0]:
            views = labels["views"] or _unnamed_views(n_views, request)
        subjects = labels["subjects"] or (
            numbered("subject" if alone else path.stem, n_subjects) if "s" in order else (subject,)
        )
        regions = labels["regions"] or numbered("region", n_regions)
        lengths = (n_subjects, n_regions, n_views)
        for axis, names, length in zip(LABELS, (subjects, regions, views), lengths, strict=True):
            if len(names) != length:
                raise InputError(f"{path} has {length} {axis}, but {len(names)} are named.")
        for row, column in np.ndindex(n_subjects, n_views):
            yield _Network(path, subjects[row], views[column], regions, stack[row, :, :, column])


def _unnamed_views(count: int, request: Request) -> tuple[str, ...]:
    return tuple(request.views) if len(request.views) == count else numbered("view", count)


def _variables(path: Path, arrays: Arrays, request: Request) -> Arrays:
    """The arrays that hold networks. Several of one shape are views."""
    numeric = {
        name: array
        for name, array in arrays.items()
        if array.dtype.kind in "biuf" and sum(length > 1 for length in array.shape) > 1
    }
    square = {name: a for name, a in numeric.items() if len(set(a.shape)) < a.ndim} or numeric
    if request.variable in numeric:
        return {name: array for name, array in numeric.items() if name == request.variable}
    if not square:
        raise InputError(f"{path} holds no matrix of real numbers. Save the networks as one.")
    if request.variable or len({array.shape for array in square.values()}) > 1:
        raise InputError(f"{path} holds {examples(numeric, 12)}. Choose one with --variable.")
    return square


def _choose_views(networks: Sequence[_Network], request: Request) -> list[str]:
    present = list(dict.fromkeys(network.view for network in networks))
    if absent := [view for view in request.views if view not in present]:
        raise InputError(f"--views: the source lacks {absent[0]}. It has {examples(present, 12)}.")
    return list(dict.fromkeys(request.views)) or present


def _choose_regions(first: _Network, request: Request) -> tuple[str, ...]:
    if len(set(first.regions)) < len(first.regions):
        raise InputError(f"{first.path}: two regions have the same name. Give each its own.")
    if request.hemi in (None, "both"):
        return first.regions
    regions = tuple(name for name in first.regions if name.startswith(f"{request.hemi}_"))
    if not regions:
        raise InputError(
            f"--hemi {request.hemi}: no region of {first.path} starts with {request.hemi}_. "
            "Name the regions with --regions, or leave --hemi out."
        )
    return regions


def _in_order(network: _Network, first: _Network, regions: tuple[str, ...]) -> np.ndarray:
    if set(network.regions) != set(first.regions):
        raise InputError(
            f"{network.path} has other regions ({len(network.regions)}: "
            f"{examples(network.regions)}) than {first.path} ({len(first.regions)}: "
            f"{examples(first.regions)}). Import one atlas at a time."
        )
    # A triangle is mirrored first, as it would not stay one in another order.
    matrix = _mirrored(network.matrix.astype(np.float64))
    position = {name: index for index, name in enumerate(network.regions)}
    order = [position[name] for name in regions]
    return matrix[np.ix_(order, order)]


def _mirrored(matrix: np.ndarray) -> np.ndarray:
    for own, other in ((matrix, matrix.T), (matrix.T, matrix)):
        if not np.nan_to_num(np.triu(other, 1)).any() and np.nan_to_num(np.triu(own, 1)).any():
            return np.triu(own) + np.triu(own, 1).T
    return matrix


def _repaired(matrix: np.ndarray, path: Path, request: Request) -> np.ndarray:
    if matrix.diagonal().any():
        request.note("Set diagonals that were not zero to zero.")
        np.fill_diagonal(matrix, 0)
    if not np.isfinite(matrix).all():
        return matrix
    if matrix.min() < 0:
        if not request.negatives:
            raise InputError(
                f"{path} holds negative values, and networks must have none. Choose "
                "--negatives zero to drop them, or --negatives abs to keep their size."
            )
        matrix = np.abs(matrix) if request.negatives == "abs" else matrix.clip(0)
    if (
        not request.symmetrize
        and (abs(matrix - matrix.T) > SYMMETRY_TOLERANCE * matrix.max()).any()
    ):
        raise InputError(
            f"{path} holds a network that is not symmetric. Choose --symmetrize mean or "
            "--symmetrize max to join the two directions."
        )
    both = np.maximum(matrix, matrix.T) if request.symmetrize == "max" else (matrix + matrix.T) / 2
    with np.errstate(over="ignore"):
        return both.astype(np.float32)


def _with_cohort_marks(cohort: Cohort, files: Mapping[Path, Arrays]) -> Cohort:
    """Cohort files can be imported again, to filter or join them. They keep what they knew."""
    site_of = {
        str(subject): str(site)
        for arrays in files.values()
        for subject, site in zip(arrays.get("subjects", ()), arrays.get("sites", ()), strict=False)
    }
    return replace(
        cohort,
        sites=tuple(site_of.get(subject, "") for subject in cohort.subjects) if site_of else (),
        synthetic=any(np.any(arrays.get("synthetic", False)) for arrays in files.values()),
    )
