"""A cohort of multi-view networks, and its file."""

import math
from collections import Counter
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, get_args

import numpy as np

from augfedcbt.data.cohort_file import from_arrays, require_replaceable, to_arrays
from augfedcbt.data.graphs import to_graphs
from augfedcbt.data.people import people_of
from augfedcbt.data.validity import MAX_REGIONS as MAX_REGIONS
from augfedcbt.data.validity import MAX_VIEWS as MAX_VIEWS
from augfedcbt.data.validity import check_shape, valid_networks, vet_cohort_shape
from augfedcbt.errors import InputError
from augfedcbt.io.arrays import read_array, read_arrays, write_arrays

if TYPE_CHECKING:
    from torch import Tensor
    from torch_geometric.data import Batch

# The endings of the two views that `--negatives split` makes of one.
POSITIVE, NEGATIVE = "_positive", "_negative"
EdgeKind = Literal["unknown", "morphological", "functional", "structural"]
Correlation = Literal["unknown", "r", "z"]
Negatives = Literal["unknown", "none", "keep", "split", "zero", "abs"]
# Covariates that an import keeps under these names, however its source spells them.
ETIV, SURFACE_HOLES = "eTIV", "SurfaceHoles"
FREESURFER_VERSION, SERIES_LENGTH = "FreeSurferVersion", "SeriesLength"
INCOMPLETE = "with a missing region or edge"


@dataclass(frozen=True, eq=False)
class Cohort:
    """Scans' networks with the names of every axis, and what else is known of each scan.

    Attributes:
        networks: float32, (subjects, R, R, views), in the source's units. Each network is symmetric
            with a zero diagonal, and non-negative unless `signed`. A missing edge is NaN, and so
            are all edges of a missing region.
        subjects: A unique identifier for each scan.
        sites: Empty, or each scan's site.
        measures: (subjects, R, views) regional values, if the source had them; NaN where missing.
        people: Each scan's person. Empty if every scan is another person. If none are given, they
            are read from identifiers that show sessions, runs or FreeSurfer's `.long.`.
        covariates: By column, each scan's value as text; empty where it is missing.
        edges: What an edge is. A morphological one is `|a_i - a_j|` of a regional measure.
        region_groups: Empty, or each region's functional network.
        coordinates: (R, 3) positions in MNI millimetres, if known.
        exclusions: By a reason that names nobody, how many scans the import left out.
        correlation: Whether edges that are correlations are Pearson's r or Fisher's z.
        negatives: What `--negatives` did with negative edges, or "none" if the source had none.
        mean_views: The views that hold a mean along a connection, such as FA. In them, 0 says that
            the edge is absent, and is not a small value.
        harmonized_to: Empty, or the mark of the ComBat model that it has been harmonised to.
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
    correlation: Correlation = "unknown"
    negatives: Negatives = "unknown"
    mean_views: tuple[str, ...] = ()
    harmonized_to: str = ""

    def __post_init__(self) -> None:
        def put(name: str, value: object) -> None:
            object.__setattr__(self, name, value)

        put("networks", valid_networks(self.networks, self.signed))
        n_subjects, n_regions, _, n_views = self.networks.shape
        for axis, size in {"subjects": n_subjects, "regions": n_regions, "views": n_views}.items():
            put(axis, names := _texts(getattr(self, axis), size, axis))
            if repeats := sum(n - 1 for n in Counter(names).values()):
                raise InputError(f"'{axis}' repeats a name {repeats} time(s); each must be unique.")
        optional = {"sites": n_subjects, "people": n_subjects, "region_groups": n_regions}
        for axis, size in optional.items():
            put(axis, _texts(getattr(self, axis), size if len(getattr(self, axis)) else 0, axis))
        if not self.people and len(set(people := people_of(self.subjects))) < n_subjects:
            put("people", people)
        columns = self.covariates.items()
        put("covariates", {str(name): _texts(cells, n_subjects, name) for name, cells in columns})
        put("measures", _numbers(self.measures, (n_subjects, n_regions, n_views), "measures"))
        put("coordinates", _numbers(self.coordinates, (n_regions, 3), "coordinates"))
        if self.coordinates is not None and np.isnan(self.coordinates).any():
            raise InputError("expected 'coordinates' for every region.")
        put("mean_views", tuple(view for view in self.views if view in self.mean_views))
        choices = {"edges": EdgeKind, "correlation": Correlation, "negatives": Negatives}
        for name, kind in choices.items():
            if getattr(self, name) not in get_args(kind):
                raise InputError(f"expected {name} to be one of {', '.join(get_args(kind))}.")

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
        check_shape(networks)
        n_subjects, n_regions, _, n_views = networks.shape
        return cls(
            networks,
            numbered("subject", n_subjects) if subjects is None else tuple(subjects),
            numbered("region", n_regions) if regions is None else tuple(regions),
            numbered("view", n_views) if views is None else tuple(views),
            **details,
        )

    def to_tensor(self) -> "Tensor":
        """A copy of `networks` for PyTorch. `augfedcbt.to_graphs` makes graphs of either."""
        import torch

        return torch.tensor(self.networks)

    def to_graphs(self) -> "Batch":
        """`networks` as a batch of PyTorch Geometric, which `augfedcbt.to_graphs` describes."""
        return to_graphs(self.networks)

    def first_scans(self) -> np.ndarray:
        """The position of each person's first scan, in order. A study uses only these."""
        return np.sort(np.unique(self.people or self.subjects, return_index=True)[1])

    def complete(self, ignoring: Collection[str] = ()) -> "Cohort":
        """The scans that have every edge and measure, for work that needs whole networks.

        The others are counted in `exclusions`.

        Args:
            ignoring: Regions that may be missing, because the caller leaves them out.
        """
        needed = np.array([region not in ignoring for region in self.regions])
        gaps = np.array([np.isnan(scan).any(-1)[needed][:, needed].any() for scan in self.networks])
        if self.measures is not None:
            gaps |= np.isnan(self.measures[:, needed]).any((1, 2))
        if not gaps.any():
            return self
        if gaps.all():
            raise InputError(
                "Every scan has a missing region or edge, and whole networks are needed. Leave "
                "out the regions that the import listed as missing, with exclude_regions."
            )
        exclusions = Counter(self.exclusions) + Counter({INCOMPLETE: int(gaps.sum())})
        return replace(self.select(np.flatnonzero(~gaps)), exclusions=dict(exclusions))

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
        places = np.ravel_multi_index(np.ix_(order, order, view_order), self.networks.shape[1:])
        return replace(
            self,
            networks=self.networks.reshape(len(self), -1).take(places, axis=1),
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
        return replace(
            self,
            networks=above - below,
            views=tuple(names),
            signed=True,
            negatives="keep",
            measures=None,
        )

    def save(self, path: str | Path) -> None:
        """Write a `.npz` of the current format. Only an empty file or a cohort is replaced."""
        require_replaceable(Path(path))
        write_arrays(Path(path), to_arrays(vars(self)), private=True)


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
    if array.shape != shape or array.dtype.kind not in "iuf" or np.isinf(array).any():
        raise InputError(f"expected '{what}' to be finite numbers of shape {shape}.")
    return array.astype(np.float64, copy=False)


def numbered(prefix: str, count: int) -> tuple[str, ...]:
    """Names for an axis that came without any."""
    return tuple(f"{prefix}_{number}" for number in range(1, count + 1))


def load_cohort(path: str | Path) -> Cohort:
    """Open a cohort `.npz`, or a bare `.npy` of (subjects, regions, regions, views).

    Args:
        path: A file that `import_cohort` or `Cohort.save` wrote, or an array that NumPy saved.
    """
    path = Path(path)
    if path.suffix.lower() not in (".npz", ".npy"):
        raise InputError(
            f"{path} is not a cohort (.npz or .npy). Make one with `augfedcbt import`."
        )
    read = read_array if path.suffix.lower() == ".npy" else read_arrays
    content = read(path, vet_cohort_shape)
    try:
        if isinstance(content, dict):
            return Cohort(**from_arrays(content))
        return Cohort.from_array(content)
    except InputError as error:
        raise InputError(f"{path}: {error}") from error


def morphological_networks(attributes: np.ndarray) -> np.ndarray:
    """(subjects, regions, views) attributes to (subjects, regions, regions, views) networks."""
    n_subjects, n_regions, n_views = attributes.shape
    networks = np.empty((n_subjects, n_regions, n_regions, n_views), dtype=np.float32)
    for network, values in zip(networks, attributes, strict=True):
        network[:] = np.abs(values[:, None] - values[None, :])
    networks[:, range(n_regions), range(n_regions)] = 0  # Also for a missing region.
    return networks
