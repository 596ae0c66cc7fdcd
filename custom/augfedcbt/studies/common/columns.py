"""The sites agree on how each of the models' columns is coded and scaled.

With secure aggregation a level need only be common in the total. The sites first name the levels
that are common at home. If enough people are left over, they are counted in ever finer bins of
their levels' checksums, and only a bin with enough people is divided. So a level is named once it
is known to be common, and of a rare one the server learns a few bits, too few to look it up.
"""

import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated, NamedTuple

import numpy as np

from augfedcbt.data.conditions import Condition
from augfedcbt.disclosure import rough_figures as rough
from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.federation.messages import Array, Record, Step
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.federation.stage import Answers
from augfedcbt.studies.common import enrolment
from augfedcbt.studies.common.coding import (
    Coding,
    CovariateSpec,
    agreed_column,
    column_texts,
    site_coding,
)
from augfedcbt.studies.common.design import Column, Design, as_number, find_column, level_key
from augfedcbt.studies.common.models import HEAD_MOTION, SURFACE_DEFECTS, Model, Models

# Each step divides a bin into so many, until there are this many in all.
_BRANCHES, _BINS = 4, 1024


class Question(NamedTuple):
    """One column among the people who meet some conditions. Models that agree in both share it."""

    spec: CovariateSpec
    where: tuple[Condition, ...]


class Bins(Record):
    """Each dict is by the position of a question.

    Attributes:
        min_subjects: The highest of any site, which binds every total.
        named: The levels that some site has named, whose people are not counted.
        bins: Those to count, as remainders of a checksum by the `divisor`.
    """

    min_subjects: int
    named: dict[str, list[str]]
    bins: dict[str, list[int]]
    divisor: int = 1


class BinCounts(Record):
    counts: Annotated[
        dict[str, Array],
        Sent(Kind.COVARIATE_SUMS, Use.SUM, "blurred counts of each covariate's levels", None),
    ]


class CommonBins(Record):
    """The finest bins that have enough people. With None, a level must be common at the site."""

    bins: dict[str, list[int]] | None = None


class Codings(Record):
    codings: Annotated[
        dict[str, Coding],
        Sent(Kind.COVARIATE_SUMS, Use.OPEN, "each covariate's type and its common levels", None),
    ]


class Numbers(Record):
    columns: dict[str, Column]


class RoughMoments(Record):
    """How many people have each number, how many its figures are of, their sum and its squares."""

    moments: Annotated[
        dict[str, Array],
        Sent(
            Kind.COVARIATE_SUMS, Use.SUM, "each covariate's coarsely rounded mean and spread", None
        ),
    ]


BINS = Step("level_bins", "covariates", Bins, BinCounts, abort_on_refusal=True)
CODINGS = Step("codings", "covariates", CommonBins, Codings, abort_on_refusal=True)
MOMENTS = Step("moments", "covariates", Numbers, RoughMoments, abort_on_refusal=True)


class AgreedColumns(NamedTuple):
    """`designs` are by model. `people` says roughly how many have each model's numbers."""

    designs: dict[str, Design]
    people: dict[str, int]
    quality: str | None
    described: list[Column]


@dataclass(frozen=True)
class ColumnAgreement:
    """The first steps of `Enrol`."""

    models: Models

    @property
    def _needed(self) -> list[Question]:
        models, quality = self.models.models, self.models.quality
        return [
            *(Question(spec, model.where) for model in models for spec in model.covariates),
            *(Question(CovariateSpec(name), m.where) for m in models for name in m.outcomes),
            *(Question(CovariateSpec(name), ()) for name in quality if self.models.needs_quality),
        ]

    @property
    def _questions(self) -> dict[Question, str]:
        """Each question's key in the messages."""
        questions = [
            *self._needed,
            *(Question(CovariateSpec(name), ()) for name in self.models.quality),
            *(Question(spec, self.models.first.where) for spec in self.models.described),
        ]
        return {question: str(n) for n, question in enumerate(dict.fromkeys(questions))}

    # At a site.

    def answers(self) -> Answers:
        return {BINS: self._count_levels, CODINGS: self._codings, MOMENTS: self._moments}

    def _site_codings(self, site: SiteRun) -> Iterator[tuple[str, Coding, list[int]]]:
        """For each question that the site has values for: all its levels, and their counts."""
        enrolment.withdraw(site)
        cohort, needed = site.data.cohort, self._needed
        for question, key in self._questions.items():
            name, optional = question.spec.name, question not in needed
            if optional and find_column(cohort.covariates, name) is None:
                continue
            rows = enrolment.candidates(site, self.models, question.where)
            texts = column_texts(cohort, name, rows)
            if optional and name in self.models.quality:
                usable = np.isfinite([as_number(text) for text in texts])
                if 2 * usable.sum() < len(rows) or (~usable & (texts != "")).any():
                    continue
            if coding := site_coding(texts.tolist(), question.spec, 1):
                # Any two people have two values of a number.
                plain = coding.numeric and not (question.spec.categorical or question.spec.levels)
                if plain and np.count_nonzero(texts != "") < site.policy.min_subjects:
                    coding.levels = []
                keys = [level_key(text) for text in texts] if coding.levels else []
                yield key, coding, [keys.count(level_key(level)) for level in coding.levels]

    def _count_levels(self, site: SiteRun, request: Bins) -> BinCounts:
        counts = {key: np.zeros(len(bins)) for key, bins in request.bins.items()}
        for key, coding, sizes in self._site_codings(site):
            for level, size in zip(coding.levels, sizes, strict=True) if key in counts else ():
                if level_key(level) not in request.named[key]:
                    counts[key] += size * np.equal(request.bins[key], _bin(level) % request.divisor)
        return BinCounts(counts=enrolment.blurred(site, counts, request.min_subjects))

    def _codings(self, site: SiteRun, request: CommonBins) -> Codings:
        codings, masked = {}, site.masking is not Masking.NONE
        for key, coding, sizes in self._site_codings(site):
            common = (request.bins or {}).get(key, ()) if masked else ()
            coding.levels = [
                level
                for level, size in zip(coding.levels, sizes, strict=True)
                if size >= site.policy.min_subjects or _bin(level) in common
            ]
            codings[key] = coding
        return Codings(codings=codings)

    def _moments(self, site: SiteRun, request: Numbers) -> RoughMoments:
        """Rough, because these people differ by a few from those of the exact sums to come."""
        moments, minimum = {key: np.zeros(4) for key in request.columns}, site.policy.min_subjects
        for question, key in self._questions.items():
            if key not in moments:
                continue
            # Where a model has too few of the site's people, all of them give the scale.
            for where in (question.where, ()):
                rows = enrolment.candidates(site, self.models, where)
                texts = column_texts(site.data.cohort, question.spec.name, rows)
                values = request.columns[key].standardised(np.array([as_number(t) for t in texts]))
                if len(values := values[np.isfinite(values)]) >= minimum:
                    moments[key][0] = len(values)
                    if not rough.rests_on_few(values, minimum):
                        keys = site.held("secrets", lambda: rough.secrets(site.source))[rows]
                        mean, spread = rough.mean_and_spread(values, minimum, keys)
                        moments[key][1:] = len(values) * np.array([1, mean, mean**2 + spread**2])
                    break
        return RoughMoments(moments=moments)

    # At the server.

    def run(self, server: Server) -> AgreedColumns:
        """Each model's design, once it is known which measure of quality the sites share."""
        if not self._questions:
            return AgreedColumns(
                {model.name: Design() for model in self.models.models}, {}, None, []
            )
        codings = self._ask_codings(server)
        quality = self._shared_quality(server, codings)
        models, columns = self.models.with_quality(quality), dict[Question, Column]()
        for model in models:
            for question in _covariates(model):
                if question not in columns:
                    columns[question] = _agreed(server, model, question.spec, codings[question])
            for name in model.outcomes:
                by_site = codings[Question(CovariateSpec(name), model.where)]
                if _agreed(server, model, CovariateSpec(name), by_site).categorical:
                    raise model.stopped(f"The outcome {name} is not a number.")
        people = self._scale(server, columns)
        designs = {
            model.name: Design(
                columns=tuple(columns[question] for question in _covariates(model)),
                interaction=model.term if len(model.term) > 1 else (),
            )
            for model in models
        }
        sizes = {
            m.name: max(people.get(q, 0) for q in _covariates(m)) for m in models if m.covariates
        }
        described = [
            agreed_column(spec, by_site)
            for spec in self.models.described
            if _describable(spec, by_site := codings[Question(spec, self.models.first.where)])
        ]
        return AgreedColumns(designs, sizes, quality, described)

    def _ask_codings(self, server: Server) -> dict[Question, dict[str, Coding]]:
        replies = server.ask(CODINGS, CommonBins())
        if server.masking is not Masking.NONE and (bins := _common_bins(server, replies)):
            replies = server.ask(CODINGS, CommonBins(bins=bins))
        return {
            question: {site: r.codings[key] for site, r in replies.items() if key in r.codings}
            for question, key in self._questions.items()
        }

    def _shared_quality(
        self, server: Server, codings: dict[Question, dict[str, Coding]]
    ) -> str | None:
        names, functional = self.models.quality, server.agreement.edges == "functional"
        shared = [
            name
            for name in sorted(names, key=lambda name: (name in HEAD_MOTION) != functional)
            if len(codings[Question(CovariateSpec(name), ())]) == len(server.sites)
        ]
        return next(iter(names if self.models.needs_quality else shared), None)

    def _scale(self, server: Server, columns: dict[Question, Column]) -> dict[Question, int]:
        """Gives each number its centre and spread, and says how many people have it."""
        keys = {q: self._questions[q] for q, column in columns.items() if not column.categorical}
        if not keys:
            return {}
        request = Numbers(columns={key: columns[question] for question, key in keys.items()})
        shapes = {"moments": dict.fromkeys(keys.values(), (4,))}
        moments = server.total(MOMENTS, request, shapes).value.moments
        for question, key in keys.items():
            mean, square = moments[key][2:] / max(moments[key][1], 1)
            spread = float(np.sqrt(max(square - mean**2, 0)))
            scale = {"centre": float(mean), "spread": spread or 1.0, "scaled": spread > 0}
            columns[question] = columns[question].model_copy(update=scale)
        return {question: round(moments[key][0]) for question, key in keys.items()}


def _common_bins(server: Server, replies: dict[str, Codings]) -> dict[str, list[int]]:
    """The bins of the levels that are common in the total, although at no site."""
    named: dict[str, list[str]] = {}
    for site in sorted(replies):
        for key, coding in replies[site].codings.items():
            named.setdefault(key, []).extend(map(level_key, coding.levels))
    minimum = enrolment.strictest_minimum(server)
    request = Bins(min_subjects=minimum, named=named, bins={key: [0] for key in named})
    while request.bins:
        shapes = {"counts": {key: (len(bins),) for key, bins in request.bins.items()}}
        common = {
            key: np.compress(enough, request.bins[key]).tolist()
            for key, counts in server.total(BINS, request, shapes).value.counts.items()
            if (enough := enrolment.enough(counts, minimum)).any()
        }
        if request.divisor == _BINS:
            return common
        steps = range(0, _BRANCHES * request.divisor, request.divisor)
        request.bins = {
            key: [b + step for b in bins for step in steps] for key, bins in common.items()
        }
        request.divisor *= _BRANCHES
    return {}


def _bin(level: str) -> int:
    return zlib.crc32(level_key(level).encode()) % _BINS


def _covariates(model: Model) -> list[Question]:
    """The measure of quality comes last, and was agreed on among all people."""
    last = len(model.covariates) - 1
    return [
        Question(spec, () if model.adjusts and position == last else model.where)
        for position, spec in enumerate(model.covariates)
    ]


def _agreed(
    server: Server, model: Model, spec: CovariateSpec, by_site: dict[str, Coding]
) -> Column:
    among = f" who meets {' and '.join(map(str, model.where))}" if model.where else ""
    if not by_site:
        raise model.stopped(
            f"Nobody{among} has a value of {spec.name}. "
            + ("Check how the conditions spell each level." if among else "Leave it out.")
        )
    if lacking := [site for site in server.sites if site not in by_site]:
        server.warn(
            model.about(f"At {', '.join(lacking)}, nobody{among} has a value of {spec.name}.")
        )
    column = agreed_column(spec, by_site)
    skewed = model.adjusts and spec.name.casefold() in map(str.casefold, SURFACE_DEFECTS)
    return column.model_copy(update={"compressed": bool(skewed and not column.levels)})


def _describable(spec: CovariateSpec, by_site: dict[str, Coding]) -> bool:
    """A column of identifiers, such as each person's family, has no common level."""
    numbers = not spec.levels and all(coding.numeric for coding in by_site.values())
    return bool(by_site) and (numbers or any(coding.levels for coding in by_site.values()))
