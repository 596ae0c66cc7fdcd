"""How the weights of all models' robust errors vary, and whom the edges would then show."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from augfedcbt.disclosure import robust_weights
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.disclosure.screening import DIFFERENCES
from augfedcbt.federation.agreement import Agreement
from augfedcbt.federation.site.run import Site
from augfedcbt.studies.common.design import Design
from augfedcbt.studies.common.enrolment import design_of, site_design
from augfedcbt.studies.common.least_squares import batches, pseudo_inverse
from augfedcbt.studies.common.models import Model
from augfedcbt.studies.common.robust_errors import Influence


def weighted_models(models: Sequence[Model]) -> list[Model]:
    """Those that send weighted sums of squares."""
    return [model for model in models if model.term and model.robust]


def weight_shapes(
    models: Sequence[Model], designs: Mapping[str, Design]
) -> dict[str, tuple[int, ...]]:
    """Of `SiteWeights.sums`, for these `weighted_models`."""
    widths = {model.name: 1 + len(model.term_columns(designs[model.name])) for model in models}
    return {name: (width, sum(widths.values())) for name, width in widths.items()}


@dataclass(frozen=True)
class SiteWeights:
    """A site's weights in each of the `weighted_models`.

    Attributes:
        grams, people: By model, the pooled X'X and the people of all sites.
        pooled: The total of the sites' `sums`. Empty if the server reads each site by itself.
    """

    site: Site
    models: Sequence[Model]
    grams: Mapping[str, np.ndarray]
    people: Mapping[str, int]
    pooled: Mapping[str, np.ndarray]

    @cached_property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        """Of `sums`."""
        designs = {model.name: site_design(self.site, model.name) for model in self.models}
        return weight_shapes(self.models, designs)

    @cached_property
    def _owners(self) -> np.ndarray:
        """The model of each column of `_rows`."""
        return np.repeat(list(self.shapes), [width for width, _ in self.shapes.values()])

    @cached_property
    def _plain(self) -> np.ndarray:
        return np.append(True, self._owners[1:] != self._owners[:-1])

    @cached_property
    def _rows(self) -> dict[str, np.ndarray]:
        """By model, (2, people, columns): for each model, a 1 and the weights; true, then capped.

        Only models of the same people can be set against one another, so the others have zeros.
        """
        samples = {name: self.site.sample(name) for name in filter(self.site.has, self.shapes)}
        rows = {name: np.zeros((2, len(s), len(self._owners))) for name, s in samples.items()}
        for model in (model for model in self.models if model.name in samples):
            name, sample = model.name, samples[model.name]
            nothing = np.empty((len(sample), 0)), np.empty(0, bool)
            batch = next(batches(design_of(sample), sample.strata, *nothing))
            columns = model.term_columns(site_design(self.site, name))
            influence = Influence(batch, pseudo_inverse(self.grams[name][None])[0], columns)
            weights, shares = influence.weights[0], influence.coefficients[0] ** 2
            both = np.array([weights, robust_weights.capped(weights, shares, self.people[name])])
            for other in samples:
                alike = not sample.pooled or self.people[other] == self.people[name]
                if alike and sample.has_the_people_of(samples[other]):
                    rows[other][..., self._owners == name] = np.insert(both, 0, 1, axis=2)
        return rows

    def among(self, name: str, other: str) -> np.ndarray:
        """The `other` model's (people, columns) weights, or zeros if it has other people."""
        return self._rows[name][0][:, self._owners == other][:, 1:]

    def sums(self) -> Aggregate:
        """By model, its rows of the matrix of products of all weights."""
        parts = {}
        for name, rows in self._rows.items():
            capped = rows[1:]
            products = self.site.sample(name).products(capped[..., self._owners == name], capped)
            parts[name] = Aggregate.of(lambda sums: sums[0], products)
        return Aggregate.joined(parts, self.shapes)

    @cached_property
    def _gram(self) -> np.ndarray:
        """That matrix, in what the server can read."""
        if self.pooled:
            return np.vstack([self.pooled[name] for name in self.shapes])
        gram = np.zeros((len(self._owners),) * 2)
        for name, (rows, _) in self._rows.items():
            gram[self._owners == name] = rows[:, self._owners == name].T @ rows
        return gram

    def elsewhere(self, name: str) -> tuple[np.ndarray, np.ndarray] | None:
        """For each column of a model's term, what `robust_weights.with_company` takes."""
        if not self.pooled:
            return None
        own = self._owners == name
        gram, here = self._gram[np.ix_(own, own)], self._rows[name][1][:, own][:, 1:]
        mean = gram[0, 1:] / gram[0, 0]
        variation = np.diag(gram)[1:] - mean * gram[0, 1:]
        return mean, (variation - ((here - mean) ** 2).sum(axis=0)).clip(0)

    def standing_out(self, weighed_otherwise: Callable[[Model], np.ndarray]) -> Aggregate:
        """By model, (models, views): 1 where its edges would show someone, beside that model's.

        Args:
            weighed_otherwise: Gives the views in which everyone is taken to stand out.
        """
        agreement, parts = self.site.agreement, {}
        for number, model in enumerate(self.models):
            if "edges" not in model.features or model.name not in self._rows:
                continue
            sample, rows = self.site.sample(model.name), self._rows[model.name][0]
            views = sample.exposed.get(DIFFERENCES, np.zeros((1, 1), bool))[:, 0]
            shown = np.zeros((len(sample), len(self.models)))
            for earlier in range(number + 1) if views.any() else ():
                both = np.isin(self._owners, [self.models[earlier].name, model.name])
                gram, count = self._gram[np.ix_(both, both)], len(agreement.regions)
                shown[:, earlier] = robust_weights.shown_by_edges(
                    rows[:, both], gram, self._plain[both], count
                )
            marks = np.broadcast_to(views, model.shape(agreement, "edges")[0])
            people = sample.products(shown[None], np.tile(marks, (1, len(sample), 1)))
            assumed = np.zeros(people.value.shape[1:])
            assumed[number] = marks & weighed_otherwise(model) if views.any() else 0
            parts[model.name] = Aggregate.of(lambda n, more=assumed: np.sign(n[0] + more), people)
        return Aggregate.joined(parts, standing_out_shapes(self.models, agreement))


def standing_out_shapes(
    models: Sequence[Model], agreement: Agreement
) -> dict[str, tuple[int, ...]]:
    """Of `SiteWeights.standing_out`."""
    return {model.name: (len(models), model.shape(agreement, "edges")[0]) for model in models}


def views_to_pool(
    models: Sequence[Model], standing_out: Mapping[str, np.ndarray], agreement: Agreement
) -> dict[str, list[int]]:
    """By `Model.key` of edges, the views that would show someone, alone or beside an earlier model.

    Args:
        standing_out: The total of `SiteWeights.standing_out`.
    """
    by_edge, pooled = np.zeros((len(models), len(agreement.views)), bool), {}
    for number, model in enumerate(models):
        views = model.view_positions(agreement)
        by_edge[number, views] = "edges" in model.features
        shown = np.any(by_edge[:, views] & (standing_out[model.name] > 0.5), axis=0)
        by_edge[number, views] &= ~shown
        if shown.any():
            pooled[model.key("edges")] = np.flatnonzero(shown).tolist()
    return pooled
