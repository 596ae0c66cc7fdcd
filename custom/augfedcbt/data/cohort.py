"""A cohort of multi-view networks, and its file."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from augfedcbt.errors import InputError
from augfedcbt.files import read_array, read_arrays, write_arrays

FORMAT_VERSION = 1
MAX_REGIONS = 2000
MAX_VIEWS = 64
# Relative to a view's largest value: forgives float32 rounding and nothing more.
SYMMETRY_TOLERANCE = 1e-5


@dataclass(frozen=True, eq=False)
class Cohort:
    """Subjects' networks with the names of every axis.

    `networks` is float32, (subjects, regions, regions, views), in the source's units. Each network
    is symmetric and non-negative with a zero diagonal. `sites` is empty or has one entry a subject.
    """

    networks: np.ndarray
    subjects: tuple[str, ...]
    regions: tuple[str, ...]
    views: tuple[str, ...]
    sites: tuple[str, ...] = ()
    atlas: str = ""
    synthetic: bool = False

    def __post_init__(self) -> None:
        object.__setattr__(self, "networks", _valid_networks(self.networks))
        n_subjects, n_regions, _, n_views = self.networks.shape
        sizes = {"subjects": n_subjects, "regions": n_regions, "views": n_views}
        for axis, size in (sizes | {"sites": n_subjects if len(self.sites) else 0}).items():
            names = tuple(str(name) for name in getattr(self, axis))
            object.__setattr__(self, axis, names)
            if len(names) != size:
                raise InputError(f"expected {size} names in '{axis}', got {len(names)}.")
            if axis in sizes and (repeats := sum(n - 1 for n in Counter(names).values())):
                raise InputError(f"'{axis}' repeats a name {repeats} time(s); each must be unique.")

    def __len__(self) -> int:
        return len(self.subjects)

    @classmethod
    def from_array(cls, networks: np.ndarray) -> "Cohort":
        """Wrap a bare (subjects, regions, regions, views) array, numbering each axis from 1."""
        _check_shape(networks)
        n_subjects, n_regions, _, n_views = networks.shape
        return cls(
            networks,
            subjects=numbered("subject", n_subjects),
            regions=numbered("region", n_regions),
            views=numbered("view", n_views),
        )

    def select(self, rows: Sequence[int] | np.ndarray) -> "Cohort":
        """The cohort of the subjects at these positions."""
        return replace(
            self,
            networks=self.networks[np.asarray(rows, dtype=int)],
            subjects=tuple(self.subjects[row] for row in rows),
            sites=tuple(self.sites[row] for row in rows) if self.sites else (),
        )

    def aligned(self, regions: Sequence[str], views: Sequence[str]) -> "Cohort":
        """The same subjects with regions and views in the given order."""
        if (tuple(regions), tuple(views)) == (self.regions, self.views):
            return self
        region_order = [self.regions.index(region) for region in regions]
        view_order = [self.views.index(view) for view in views]
        index = np.ix_(range(len(self)), region_order, region_order, view_order)
        return replace(
            self, networks=self.networks[index], regions=tuple(regions), views=tuple(views)
        )

    def save(self, path: str | Path) -> None:
        names = {
            axis: np.array(getattr(self, axis), dtype=str)
            for axis in ("subjects", "regions", "views", "sites", "atlas")
        }
        write_arrays(
            Path(path),
            {"format_version": FORMAT_VERSION, "networks": self.networks, **names}
            | {"synthetic": self.synthetic},
        )


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for an axis that came without any."""
    return tuple(f"{prefix}_{number}" for number in range(1, count + 1))


def load_cohort(path: str | Path) -> Cohort:
    """Open a cohort `.npz`, or a bare `.npy` of (subjects, regions, regions, views)."""
    path = Path(path)
    if path.suffix.lower() not in (".npz", ".npy"):
        raise InputError(
            f"{path} is not a cohort (.npz or .npy). Make one with `augfedcbt import`."
        )
    read = read_array if path.suffix.lower() == ".npy" else read_arrays
    content = read(path, vet_shape)
    try:
        return _from_arrays(content) if isinstance(content, dict) else Cohort.from_array(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def check_limits(n_regions: int, n_views: int, source: Path | str = "the source") -> None:
    if n_regions > MAX_REGIONS or n_views > MAX_VIEWS:
        found = f"{n_regions:,} regions" if n_regions > MAX_REGIONS else f"{n_views:,} views"
        raise InputError(
            f"{source} has {found}, past the limits of {MAX_REGIONS:,} regions and {MAX_VIEWS} "
            "views. Check the order of its axes, or use a coarser atlas or fewer views."
        )


def vet_shape(path: Path, shape: tuple[int, ...]) -> None:
    """Refuse an array that is past the limits in whatever order its axes are."""
    if len(shape) > 1:
        check_limits(sorted(shape)[-2], min(shape) if len(shape) > 3 else 1, path)


def _from_arrays(arrays: dict[str, np.ndarray]) -> Cohort:
    required = ("format_version", "networks", "subjects", "regions", "views")
    if missing := [key for key in required if key not in arrays]:
        raise InputError(
            f"not a cohort, as it lacks {', '.join(missing)}. Make one with `augfedcbt import`."
        )
    version = str(arrays["format_version"].squeeze())
    if version != str(FORMAT_VERSION):
        raise InputError(
            f"cohort format {version} is not one that this release reads ({FORMAT_VERSION}). "
            "Upgrade augfedcbt."
        )
    names = {
        axis: tuple(np.ravel(arrays.get(axis, ())).astype(str))
        for axis in ("subjects", "regions", "views", "sites")
    }
    return Cohort(
        arrays["networks"],
        atlas=str(arrays.get("atlas", "")),
        synthetic=bool(np.any(arrays.get("synthetic", False))),
        **names,
    )


def _check_shape(networks: np.ndarray) -> None:
    shape = networks.shape
    if len(shape) != 4 or shape[1] != shape[2] or shape[1] < 2 or 0 in shape:
        raise InputError(
            f"expected networks of shape (subjects, R, R, views) with R of 2 or more, got {shape}. "
            "`augfedcbt import` reads other layouts."
        )
    check_limits(shape[1], shape[3])
    if networks.dtype.kind not in "biuf":
        raise InputError(f"expected real numbers in the networks, got {networks.dtype}.")


def _valid_networks(networks: np.ndarray) -> np.ndarray:
    """Exactly symmetric float32 networks. Messages give positions, never identifiers or values."""
    _check_shape(networks)
    with np.errstate(over="ignore"):
        valid = np.ascontiguousarray(networks, dtype=np.float32)
    for row, subject in enumerate(valid):
        if fault := _fault(subject):
            raise InputError(
                f"the networks of subject number {row + 1} {fault}. "
                "Pass the source through `augfedcbt import`, which says how to settle this."
            )
    if not all(np.array_equal(subject, subject.swapaxes(0, 1)) for subject in valid):
        valid = np.maximum(valid, valid.swapaxes(1, 2), order="C")
    return valid


def _fault(subject: np.ndarray) -> str | None:
    if not np.isfinite(subject).all():
        return "hold missing or infinite values"
    if subject.min() < 0:
        return "hold negative values"
    if np.diagonal(subject).any():
        return "have a diagonal that is not zero"
    if (np.abs(subject - subject.swapaxes(0, 1)) > SYMMETRY_TOLERANCE * subject.max((0, 1))).any():
        return "are not symmetric"
    return None


def morphological_networks(attributes: np.ndarray) -> np.ndarray:
    """(subjects, regions, views) attributes to (subjects, regions, regions, views) networks."""
    n_subjects, n_regions, n_views = attributes.shape
    networks = np.empty((n_subjects, n_regions, n_regions, n_views), dtype=np.float32)
    for network, values in zip(networks, attributes, strict=True):
        network[:] = np.abs(values[:, None] - values[None, :])
    return networks
