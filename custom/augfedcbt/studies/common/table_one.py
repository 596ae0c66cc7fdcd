"""Describes a model's people by group, and by site and group, within the minimums.

A column with a small cell is withheld whole, since the rest of it would give that cell. The server
learns this from offers and lower bounds, so that no message carries the cell.
"""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure import rules
from augfedcbt.disclosure.declarations import Kind, Masking, Refusal, Sent, Use
from augfedcbt.disclosure.gate import Aggregate, Sample
from augfedcbt.federation.messages import Array, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.studies.common.admission import DIFFERENCING
from augfedcbt.studies.common.covariates import SAT_OUT, enrolment_of
from augfedcbt.studies.common.design import Column, as_number, find_column
from augfedcbt.studies.common.enrolment import REASONS, strictest_minimum
from augfedcbt.studies.common.model_check import checked_models
from augfedcbt.studies.common.models import TRAIN, Models
from augfedcbt.studies.common.offers import Offer, givers
from augfedcbt.studies.common.participants import Description, Participants

# The key of the groups' sizes, among those of the columns, whose names never start with a space.
_SIZES = " people"


class Asked(Record):
    """Which columns to describe, and by the levels of which.

    Attributes:
        givers: For each column, the sites that are to give their own figures too.
    """

    columns: list[Column]
    grouping: Column | None
    min_subjects: int
    givers: dict[str, list[str]] = Field(default_factory=dict)

    @property
    def shapes(self) -> dict[str, tuple[int, int]]:
        """Of each column's sums."""
        groups = len(self.grouping.levels) if self.grouping else 1
        return {_SIZES: (groups, 1)} | {c.name: (groups, len(c.levels) or 3) for c in self.columns}


class Offers(Record):
    offers: Annotated[
        dict[str, int],
        Sent(Kind.COVARIATE_SUMS, Use.OPEN, "which columns it could describe by itself", None),
    ]


class Bounds(Record):
    at_least: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "a rounded count of each group's levels", None),
    ]


class GroupSums(Record):
    sums: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "for each group, its counts and sums of columns"),
    ]
    of_site: Annotated[
        dict[str, Array] | None,
        Sent(Kind.COVARIATE_SUMS, Use.OWN, "those counts and sums, if each has enough people"),
    ] = None


OFFERS = Step("table_offers", "covariates", Asked, Offers, abort_on_refusal=True)
BOUNDS = Step("table_bounds", "covariates", Asked, Bounds, abort_on_refusal=True)
SUMS = Step("table_sums", "covariates", Asked, GroupSums, abort_on_refusal=True)


def withheld_columns(server: Server) -> set[str]:
    """At the server: the names, in lower case, of the columns that `TableOne` has withheld."""
    table = server.recall(TableOne.name, Participants)
    names = (column.name for column in (*table.design.columns, *table.described))
    return {name.casefold() for name in names if name not in table.by_group}


@dataclass(frozen=True)
class TableOne(Stage):
    """Adds `Participants` to the result."""

    models: Models
    name, title, sees_cohort = "participants", "Describing who took part", True

    # At a site.

    def answers(self) -> Answers:
        return {OFFERS: self._offers, BOUNDS: self._bounds, SUMS: self._sums}

    def _values(self, site: SiteRun, request: Asked) -> dict[str, np.ndarray]:
        """For each column, (people, groups, levels or powers). A level has one more, for others."""
        model, cohort = self.models.first, site.data.cohort
        named = {*model.columns, *(spec.name for spec in self.models.described)}
        rows = site.data.groups[model.name].rows

        def texts(column: Column) -> list[str]:
            if column.name not in named:
                raise Refusal("it was asked to describe a column that the study does not name.")
            cells = find_column(cohort.covariates, column.name)
            return [cells[row].strip() if cells else "" for row in rows]

        def encoded(column: Column) -> np.ndarray:
            if not column.levels:
                numbers = np.array([as_number(text) for text in texts(column)])[:, None]
                return np.where(np.isnan(numbers), 0, numbers ** np.arange(3))
            levels = column.level_numbers(texts(column)) % (len(column.levels) + 1)
            answered = np.array([text != "" for text in texts(column)])[:, None]
            return np.eye(len(column.levels) + 1)[levels] * answered

        everyone = np.ones((len(rows), 1))
        groups = encoded(request.grouping)[:, :-1] if request.grouping else everyone
        columns = {_SIZES: everyone} | {column.name: encoded(column) for column in request.columns}
        return {name: groups[:, :, None] * values[:, None] for name, values in columns.items()}

    def _cells(self, site: SiteRun, request: Asked) -> dict[str, np.ndarray]:
        """For each column, the counts of people that its figures rest on."""
        numbers = {column.name for column in request.columns if not column.levels}
        cells = {}
        for name, values in self._values(site, request).items():
            cells[name] = values.sum(axis=0)
            if name in numbers:
                # A dose that is 0 in all of a group but one is that person's.
                known = np.where(values[..., 0] > 0, values[..., 1], np.nan)
                departing = (
                    rules.departures(known)[0].sum(axis=0) if len(known) else cells[name][:, 0]
                )
                cells[name] = np.column_stack([cells[name][:, 0], departing])
        return cells

    def _alone(self, site: SiteRun) -> Sample | None:
        name = self.models.first.name
        return site.gated.samples_safe_alone([name], modelled=False).get(name)

    def _offers(self, site: SiteRun, request: Asked) -> Offers:
        offers, minimum = {}, max(request.min_subjects, site.policy.min_subjects)
        if site.masking is Masking.NONE:
            minimum = site.policy.min_subjects
        for name, cells in self._cells(site, request).items():
            if not site.gated.has(self.models.first.name):
                offers[name] = Offer.NOBODY
            elif rules.too_few(cells, minimum).any() or not self._alone(site):
                offers[name] = Offer.UNSAFE
            else:
                listed = cells if name == _SIZES else cells[:, :-1]
                offers[name] = Offer.FULL if listed.all() else Offer.PARTIAL
        return Offers(offers={name: int(offer) for name, offer in offers.items()})

    def _bounds(self, site: SiteRun, request: Asked) -> Bounds:
        cells, minimum = self._cells(site, request), request.min_subjects
        return Bounds(at_least={n: rules.lower_bounds(c, minimum) for n, c in cells.items()})

    def _sums(self, site: SiteRun, request: Asked) -> Fields:
        name, shapes = self.models.first.name, request.shapes
        if not site.gated.has(name):
            return {"sums": Aggregate.joined({}, shapes)}
        values = {key: v[..., : shapes[key][1]] for key, v in self._values(site, request).items()}
        given = [key for key, sites in request.givers.items() if site.name in sites]
        offers = self._offers(site, request).offers if given or site.masking is Masking.NONE else {}
        alone = shapes if site.masking is Masking.NONE else given
        if any(offers[key] == Offer.UNSAFE for key in alone):
            raise Refusal("it was asked to describe a group of too few people.")
        sample = site.gated.sample(name)
        fields = {"sums": sample.named({key: sample.sum(v) for key, v in values.items()})}
        if given and (mine := self._alone(site)):
            fields["of_site"] = mine.named({key: mine.sum(values[key]) for key in given})
        return fields

    # At the server.

    def run(self, server: Server) -> None:
        model, enrolled = self.models.first, enrolment_of(server)
        design = enrolled.designs[model.name]
        grouping = next((c for c in map(design.column, model.term) if c.levels), None)
        request = Asked(
            columns=[c for c in (*design.columns, *enrolled.described) if c != grouping],
            grouping=grouping,
            min_subjects=strictest_minimum(server),
        )
        # Without groups, each cell of a model's column is a level, and has enough people.
        if model.term:
            self._choose(server, request, () if grouping else design.columns)
        total = server.total(SUMS, request, {"sums": request.shapes})
        state = Participants(
            design=design,
            groups=list(grouping.levels) if grouping else ["everyone"],
            described=enrolled.described,
            by_site={
                site: _description(reply.of_site, grouping)
                for site, reply in total.own.items()
                if reply.of_site
                and all(request.shapes.get(k) == v.shape for k, v in reply.of_site.items())
            },
            **dict(_description(total.value.sums, grouping)),
        )
        server.state.stages[self.name] = state.model_dump()

    def _choose(self, server: Server, request: Asked, safe: tuple[Column, ...]) -> None:
        """Takes the columns with a small cell out of `request`, and settles its `givers`."""
        offers: dict[str, dict[str, int]] = {}
        if server.masking is not Masking.ALL:
            replies = server.ask(OFFERS, request)
            offers = {k: {s: r.offers[k] for s, r in replies.items()} for k in request.shapes}
        if server.masking is Masking.NONE:
            small = {key for key, made in offers.items() if Offer.UNSAFE in made.values()}
        else:
            groups = request.shapes[_SIZES][0]
            cells = {_SIZES: (groups, 1)} | {
                c.name: (groups, max(len(c.levels), 1) + 1) for c in request.columns
            }
            bounds = server.total(BOUNDS, request, {"at_least": cells}).value.at_least
            small = {k for k, n in bounds.items() if rules.too_few(n, request.min_subjects).any()}
        request.columns = [c for c in request.columns if c.name not in small or c in safe]
        if offers and self.models.first.term:
            people = {name: site.count(TRAIN) for name, site in server.state.sites.items()}
            # With one site beside them, this table and the centred sums would give their ages.
            covering = 2 * (self.models.first.name in enrolment_of(server).few_in_small_strata)
            counted = givers(offers[_SIZES], people, covering)
            for key in request.shapes:
                made = {s: o if s in counted else _unlisted(o) for s, o in offers[key].items()}
                request.givers[key] = counted if key == _SIZES else givers(made, people, covering)

    def add_to_result(self, server: Server, result: Result) -> None:
        table, enrolled = server.recall(self.name, Participants), enrolment_of(server)
        later = (*REASONS, SAT_OUT, DIFFERENCING)
        table.before = {why: n for why, n in result.exclusions.items() if why not in later}
        for model in self.models.with_quality(enrolled.quality):
            people = checked_models(server).people[model.name]
            title = ", ".join(filter(None, [model.title, model.adjusts and "with scan quality"]))
            title = title or ("harmonization" if model is not self.models.first else "")
            table.people[title] = people
            table.left_out[title] = dict(enrolled.left_out[model.name])
            if lost := enrolled.people[model.name] - people:
                table.left_out[title][DIFFERENCING] = lost
        result.add(table)
        if withheld := [
            c.name
            for c in (*table.design.columns, *table.described)
            if c.name not in table.by_group
        ]:
            result.notes.append(
                f"The table of who took part withholds {', '.join(withheld)}, as a group may have "
                "too few people with some value of that."
            )


def _unlisted(offer: int) -> int:
    """A site whose groups' sizes stay hidden gives no column, as each would add up to them."""
    return {Offer.FULL: Offer.KEPT, Offer.PARTIAL: Offer.UNSAFE}.get(Offer(offer), offer)


def _description(sums: dict[str, np.ndarray], grouping: Column | None) -> Description:
    sizes = sums[_SIZES][:, 0].round()
    by_group = {name: values for name, values in sums.items() if name != _SIZES}
    if grouping:
        by_group[grouping.name] = np.diag(sizes)
    return Description(group_sizes=sizes.astype(int).tolist(), by_group=by_group)
