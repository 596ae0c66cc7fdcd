"""The first phase: sites describe their data, and the server settles names and scales."""

from collections.abc import Mapping
from typing import Annotated, Self

import numpy as np
from pydantic import Field, StrictInt, model_validator

from augfedcbt.data.cohort import MAX_REGIONS, MAX_VIEWS, Cohort, EdgeKind
from augfedcbt.data.compatibility import Outline, incompatibilities, reference_site
from augfedcbt.errors import RunError
from augfedcbt.federation.settings import Amount, Checked, Positive, Settings

# More than any study has scanned, so a larger count is a fault.
Headcount = Annotated[StrictInt, Field(ge=0, le=1_000_000)]


class Counts(Checked):
    train: Annotated[Headcount, Field(ge=1)]
    validation: Headcount
    test: Headcount


class Description(Checked):
    """What a site says of itself. The figures cover its training subjects only."""

    subjects: Counts
    regions: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_REGIONS)]
    views: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_VIEWS)]
    atlas: str
    synthetic: bool
    view_means: tuple[Amount, ...]
    typical_edge: tuple[Amount, ...]

    @model_validator(mode="after")
    def _one_figure_for_each_view(self) -> Self:
        if not len(self.views) == len(self.view_means) == len(self.typical_edge):
            raise ValueError("expected one figure for each view")
        return self

    @classmethod
    def of(cls, training: Cohort, subjects: Counts) -> Self:
        return cls(
            subjects=subjects,
            synthetic=training.synthetic,
            view_means=tuple(training.networks.mean(axis=(0, 1, 2), dtype=np.float64)),
            **{k: v for k, v in vars(Outline.of(training)).items() if k in cls.model_fields},
        )

    @property
    def outline(self) -> Outline:
        return Outline(self.regions, self.views, self.atlas, self.typical_edge)


class Agreement(Checked):
    regions: tuple[str, ...]
    views: tuple[str, ...]
    view_scale: tuple[Positive, ...]
    atlas: str
    synthetic: bool
    edges: EdgeKind = "unknown"
    signed: bool = False
    region_groups: tuple[str, ...] = ()
    coordinates: tuple[tuple[float, float, float], ...] = ()

    @property
    def scales(self) -> dict[str, float]:
        """The view scales as the `view_scale` setting, for another run to reuse."""
        return dict(zip(self.views, self.view_scale, strict=True))

    def scaled(self, cohort: Cohort, rows: np.ndarray | None = None) -> np.ndarray:
        """The networks of all subjects or `rows`, in the agreed order and the templates' units."""
        if rows is not None and not len(rows):
            n_regions = len(self.regions)
            return np.empty((0, n_regions, n_regions, len(self.views)), dtype=np.float32)
        chosen = cohort if rows is None else cohort.select(rows)
        scale = np.array(self.view_scale, dtype=np.float32)
        return chosen.aligned(self.regions, self.views).networks / scale


def agree(descriptions: Mapping[str, Description], settings: Settings) -> Agreement:
    outlines = {site: description.outline for site, description in descriptions.items()}
    if problems := incompatibilities(outlines, settings.unit_ratio):
        raise RunError("The sites cannot train together. " + " ".join(problems))
    reference = descriptions[reference_site(outlines)]
    sites = [descriptions[site] for site in sorted(descriptions)]
    scale = settings.view_scale or {
        view: np.average(
            [site.view_means[site.views.index(view)] for site in sites],
            weights=[site.subjects.train for site in sites],
        )
        for view in reference.views
    }
    if set(scale) != set(reference.views):
        raise RunError(
            f"view_scale is for {', '.join(scale)}, but the sites have "
            f"{', '.join(reference.views)}. Give one scale for each of their views."
        )
    return Agreement(
        regions=reference.regions,
        views=reference.views,
        view_scale=tuple(scale[view] for view in reference.views),
        atlas=reference.atlas,
        synthetic=any(site.synthetic for site in sites),
    )
