"""A cohort of multi-view networks, and its file."""

import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, get_args

import numpy as np

from augfedcbt.errors import InputError
from augfedcbt.files import read_array, read_arrays, write_arrays

FORMAT_VERSION = 2
MAX_REGIONS = 2000
MAX_VIEWS = 64
# Relative to a view's largest value: forgives float32 rounding and nothing more.
SYMMETRY_TOLERANCE = 1e-5
# The endings of the two views that `--negatives split` makes of one.
POSITIVE, NEGATIVE = "_positive", "_negative"
EdgeKind = Literal["unknown", "morphological", "functional", "structural"]


@dataclass(frozen=True, eq=False)
class Cohort:
    """Scans' networks with the names of every axis, and what else is known of each scan.

    Attributes:
        networks: float32, (subjects, R, R, views), in the source's units. Each network is symmetric
            with a zero diagonal, and non-negative unless `signed`.
        subjects: A unique identifier for each scan.
        sites: Empty, or each scan's site.
        measures: (subjects, R, views) regional values, where the source had them.
        people: Each scan's person. Empty if every scan is another person.
        covariates: By column, each scan's value as text; empty where it is missing.
        edges: What an edge is. A morphological one is `|a_i - a_j|` of a regional measure.
        region_groups: Empty, or each region's functional network.
        coordinates: (R, 3) positions in MNI millimetres, if known.
        exclusions: By a reason that names nobody, how many scans the import left out.
    """

    networks: np.ndarray
    subjects: tuple[str, ...]
    regions: tuple[str, ...]
    views: tuple[str, ...]
    sites: tuple[str, ...] = ()
    atlas: str = ""
    synthetic: bool = False
    measures: np.ndarray | None = None
    people: tuple[str, ...] = ()
    covariates: Mapping[str, Sequence[str]] = field(default_factory=dict)
    edges: EdgeKind = "unknown"
    signed: bool = False
    region_groups: tuple[str, ...] = ()
    coordinates: np.ndarray | None = None
    exclusions: Mapping[str, int] = field(default_factory=dict)

    def __post_init__(self) -> None:
        def put(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        put("networks", _valid_networks(self.networks, self.signed))
        n_subjects, n_regions, _, n_views = self.networks.shape
        for axis, size in {"subjects": n_subjects, "regions": n_regions, "views": n_views}.items():
            put(axis, names := _texts(getattr(self, axis), size, axis))
            if repeats := sum(n - 1 for n in Counter(names).values()):
                raise InputError(f"'{axis}' repeats a name {repeats} time(s); each must be unique.")
        optional = {"sites": n_subjects, "people": n_subjects, "region_groups": n_regions}
        for axis, size in optional.items():
            put(axis, _texts(getattr(self, axis), size if len(getattr(self, axis)) else 0, axis))
        columns = self.covariates.items()
        put("covariates", {str(name): _texts(own, n_subjects, name) for name, own in columns})
        put("measures", _numbers(self.measures, (n_subjects, n_regions, n_views), "measures"))
        put("coordinates", _numbers(self.coordinates, (n_regions, 3), "coordinates"))
        if self.edges not in get_args(EdgeKind):
            raise InputError(f"expected edges to be one of {', '.join(get_args(EdgeKind))}.")

    def __len__(self) -> int:
        return len(self.subjects)

    @classmethod
    def from_array(
        cls,
        networks: np.ndarray,
        *,
        subjects: Sequence[str] | None = None,
        regions: Sequence[str] | None = None,
        views: Sequence[str] | None = None,
        **details: Any,
    ) -> "Cohort":
        """Wrap a (subjects, R, R, views) array.

        Args:
            subjects, regions, views: The names along each axis; by default, numbers from 1.
            details: Any other attribute, such as `measures`, `people` or `covariates` (a data frame
                or a dict of columns, with a value for each scan).
        """
        _check_shape(networks)
        n_subjects, n_regions, _, n_views = networks.shape
        return cls(
            networks,
            numbered("subject", n_subjects) if subjects is None else tuple(subjects),
            numbered("region", n_regions) if regions is None else tuple(regions),
            numbered("view", n_views) if views is None else tuple(views),
            **details,
        )

    def first_scans(self) -> np.ndarray:
        """The position of each person's first scan, in order. A study uses only these."""
        return np.sort(np.unique(self.people or self.subjects, return_index=True)[1])

    def select(self, rows: Sequence[int] | np.ndarray) -> "Cohort":
        """The cohort of the scans at these positions."""
        rows = np.asarray(rows, dtype=int)

        def chosen(values: Sequence[str]) -> tuple[str, ...]:
            return tuple(values[row] for row in rows) if values else ()

        return replace(
            self,
            networks=self.networks[rows],
            subjects=chosen(self.subjects),
            sites=chosen(self.sites),
            people=chosen(self.people),
            measures=None if self.measures is None else self.measures[rows],
            covariates={name: chosen(values) for name, values in self.covariates.items()},
        )

    def aligned(self, regions: Sequence[str], views: Sequence[str]) -> "Cohort":
        """The same scans with these regions and views, in the given order."""
        if (tuple(regions), tuple(views)) == (self.regions, self.views):
            return self
        scans, position = range(len(self)), {name: i for i, name in enumerate(self.regions)}
        order, view_order = [position[r] for r in regions], [self.views.index(v) for v in views]
        measures, groups = self.measures, self.region_groups
        return replace(
            self,
            networks=self.networks[np.ix_(scans, order, order, view_order)],
            regions=tuple(regions),
            views=tuple(views),
            measures=None if measures is None else measures[np.ix_(scans, order, view_order)],
            region_groups=tuple(groups[i] for i in order) if groups else (),
            coordinates=None if self.coordinates is None else self.coordinates[order],
        )

    def with_signs_joined(self) -> "Cohort":
        """Each pair of views from `--negatives split` as one signed view; otherwise unchanged."""
        names = [view.removesuffix(POSITIVE) for view in self.views if view.endswith(POSITIVE)]
        if set(self.views) != {name + sign for name in names for sign in (POSITIVE, NEGATIVE)}:
            return self
        above, below = (
            self.networks[..., [self.views.index(name + sign) for name in names]]
            for sign in (POSITIVE, NEGATIVE)
        )
        return replace(self, networks=above - below, views=tuple(names), signed=True, measures=None)

    def save(self, path: str | Path) -> None:
        """Write a cohort `.npz` of the current format."""
        texts = {axis: getattr(self, axis) for axis in (*_NAMED_AXES, "atlas", "edges")}
        texts |= {"covariate_names": list(self.covariates), "exclusions": list(self.exclusions)}
        texts |= {f"covariate_{n}": values for n, values in enumerate(self.covariates.values())}
        arrays = {name: getattr(self, name) for name in ("networks", "measures", "coordinates")}
        write_arrays(
            Path(path),
            {"format_version": FORMAT_VERSION, "synthetic": self.synthetic, "signed": self.signed}
            | {"exclusion_counts": np.array(list(self.exclusions.values()), dtype=int)}
            | {name: array for name, array in arrays.items() if array is not None}
            | {name: np.array(values, dtype=str) for name, values in texts.items()},
        )


_NAMED_AXES = ("subjects", "regions", "views", "sites", "people", "region_groups")


def _texts(values: Iterable[object], size: int, what: str) -> tuple[str, ...]:
    def text(value: object) -> str:
        absent = value is None or (isinstance(value, float | np.floating) and math.isnan(value))
        return "" if absent or str(value) == "<NA>" else str(value)

    texts = tuple(value if type(value) is str else text(value) for value in values)
    if len(texts) != size:
        raise InputError(f"expected {size} names in '{what}', got {len(texts)}.")
    return texts


def _numbers(values: np.ndarray | None, shape: tuple[int, ...], what: str) -> np.ndarray | None:
    if values is None:
        return None
    array = np.asarray(values)
    if array.shape != shape or array.dtype.kind not in "iuf" or not np.isfinite(array).all():
        raise InputError(f"expected '{what}' to be finite numbers of shape {shape}.")
    return array.astype(np.float64, copy=False)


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
    if version not in ("1", "2"):
        raise InputError(
            f"cohort format {version} is not one that this release reads (1 or 2). "
            "Upgrade augfedcbt."
        )

    def texts(name: str) -> tuple[str, ...]:
        return tuple(np.ravel(arrays.get(name, ())).astype(str).tolist())

    details: dict[str, Any] = {axis: texts(axis) for axis in _NAMED_AXES}
    details |= {name: arrays.get(name) for name in ("measures", "coordinates")}
    details |= {name: bool(np.any(arrays.get(name, False))) for name in ("synthetic", "signed")}
    details |= {name: str(arrays[name]) for name in ("atlas", "edges") if name in arrays}
    counts = np.ravel(arrays.get("exclusion_counts", ())).tolist()
    return Cohort(
        arrays["networks"],
        covariates={c: texts(f"covariate_{n}") for n, c in enumerate(texts("covariate_names"))},
        exclusions=dict(zip(texts("exclusions"), counts, strict=False)),
        **details,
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


def _valid_networks(networks: np.ndarray, signed: bool) -> np.ndarray:
    """Exactly symmetric float32 networks. Messages give positions, never identifiers or values."""
    _check_shape(networks)
    with np.errstate(over="ignore"):
        valid = np.ascontiguousarray(networks, dtype=np.float32)
    for row, subject in enumerate(valid):
        if fault := _fault(subject, signed):
            raise InputError(
                f"the networks of subject number {row + 1} {fault}. "
                "Pass the source through `augfedcbt import`, which says how to settle this."
            )
    if not all(np.array_equal(subject, subject.swapaxes(0, 1)) for subject in valid):
        valid = np.maximum(valid, valid.swapaxes(1, 2), order="C")
    return valid


def _fault(subject: np.ndarray, signed: bool) -> str | None:
    if not np.isfinite(subject).all():
        return "hold missing or infinite values"
    if not signed and subject.min() < 0:
        return "hold negative values"
    if np.diagonal(subject).any():
        return "have a diagonal that is not zero"
    tolerance = SYMMETRY_TOLERANCE * np.abs(subject).max((0, 1))
    if (np.abs(subject - subject.swapaxes(0, 1)) > tolerance).any():
        return "are not symmetric"
    return None


def morphological_networks(attributes: np.ndarray) -> np.ndarray:
    """(subjects, regions, views) attributes to (subjects, regions, regions, views) networks."""
    n_subjects, n_regions, n_views = attributes.shape
    networks = np.empty((n_subjects, n_regions, n_regions, n_views), dtype=np.float32)
    for network, values in zip(networks, attributes, strict=True):
        network[:] = np.abs(values[:, None] - values[None, :])
    return networks
