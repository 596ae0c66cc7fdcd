"""A site's notes of the weights with which each edge's own weighted squares have left it.

Two jobs' weights cannot be judged together as two models' are, so a later job with other weights
for the same people has its errors pooled.
"""

import hashlib
from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from augfedcbt.federation.site.run import Site
from augfedcbt.studies.common.models import Model
from augfedcbt.studies.common.weight_sums import SiteWeights


@dataclass(frozen=True)
class WeightNotes:
    """The ledger has a kind of note for each view of some people, and a mark for each weighting."""

    site: Site
    weights: SiteWeights

    def _by_view(self, model: Model) -> Iterator[tuple[str, list[str]]]:
        """For each view: its kind, and the marks of this job's models of it, up to this one.

        A mark covers the models before it too, as they decide whether its errors are pooled.
        """
        site, models = self.site, self.weights.models
        scans = site.scans(model.name)
        for view in model.view_positions(site.agreement):
            digest = hashlib.sha256(repr((sorted(scans), site.agreement.views[view])).encode())
            kind, marks = f"edge weights {digest.hexdigest()}", []
            for other in models[: models.index(model) + 1]:
                weights = self.weights.among(model.name, other.name)
                has_view = view in other.view_positions(site.agreement)
                if other == model or (weights.any() and has_view and "edges" in other.features):
                    digest.update(weights[np.argsort(scans)].round(9).tobytes())
                    marks.append(digest.hexdigest())
            yield kind, marks

    def weighed_otherwise(self, model: Model) -> np.ndarray:
        """For each of a model's views, whether an earlier job had other weights for its people."""
        earlier = self.site.notes_before
        found = (set(earlier(kind, marks[-1])) - set(marks) for kind, marks in self._by_view(model))
        return np.array([bool(marks) for marks in found])

    def note(self, model: Model, sent: np.ndarray) -> None:
        """Remember a model's weights, for those of its views in which `sent` is true."""
        for (kind, marks), leaves in zip(self._by_view(model), sent, strict=True):
            if leaves:
                self.site.note(kind, marks[-1], None)
