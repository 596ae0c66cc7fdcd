"""From the trained model to templates, and their scores on each site's test subjects."""

from dataclasses import dataclass
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.disclosure.declarations import Kind, Masking, Sent, Use
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.federation.messages import Array, Arrays, Number, Record, Step
from augfedcbt.federation.result import Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.server.sums import Shapes
from augfedcbt.federation.site.run import Site
from augfedcbt.federation.stage import Answers, Fields, Stage
from augfedcbt.names import CONSORTIUM
from augfedcbt.studies.template.method import Method
from augfedcbt.studies.template.models.templates import centeredness, mean_distance_to_views
from augfedcbt.studies.template.result import BASELINE, pooled_scores, templates_of
from augfedcbt.studies.template.training import Training, TrainingState
from augfedcbt.studies.template.training_site import Progress, SiteTraining

_SITE_FILE = "template"
# A learned template that is this much further from test subjects than the plain mean has failed.
# Sound ones are within 1% of it or ahead, and the authors' own setting is up to 4% behind.
_CLEARLY_BEHIND = 0.05
# A working model's CBTs are nearer to their own subjects than the template is: a ratio below 1.
_DIVERGED_RATIO = 1.25
# The share of absent edges from which networks count as sparse.
_SPARSE = 0.05


class TemplateRequest(Progress):
    with_baseline: bool


class SiteTemplate(Record):
    template: Annotated[Array, Sent(Kind.TEMPLATE, Use.MEAN, "its template")]
    baseline: Annotated[
        Array | None, Sent(Kind.BASELINE, Use.MEAN, "the plain mean over its subjects and views")
    ] = None
    altered: Annotated[
        dict[str, Array],
        Sent(Kind.STATISTICS, Use.SUM, "how many stand-ins it used, and whether it unfolded edges"),
    ]
    cbt_ratio: Annotated[
        Number | None,
        Sent(Kind.METRICS, Use.MEAN, "how near its subjects' CBTs are to their networks"),
    ] = None


class Candidates(Record):
    templates: dict[str, Array]


class Scores(Record):
    scores: Annotated[
        dict[str, Number] | None,
        Sent(Kind.SCORES, Use.MEAN, "each template's mean distance to its test subjects", "test"),
    ] = None


class _Made(Record):
    templates: Arrays = Field(default_factory=dict)
    baseline: Array | None = None
    site_baselines: Arrays = Field(default_factory=dict)
    cbt_ratio: float | None = None
    unfolded: bool = False


TEMPLATE = Step("template", "template", TemplateRequest, SiteTemplate)
SCORE = Step("score", "score", Candidates, Scores)


@dataclass(frozen=True)
class FinalTemplates(Stage):
    """The consortium's template is the sites' mean. Under masks, theirs stay with them.

    Attributes:
        by_level: A template of each level follows.
    """

    method: Method
    by_level: bool = False
    name, title = "templates", "Making and scoring templates"

    @property
    def _read_alone(self) -> dict[str, bool]:
        """For each thing that is made of networks, whether the rules bind it site by site."""
        made = {"templates": not self.method.one_template, "plain averages": True}
        return made | ({"levels' templates": False} if self.by_level else {})

    # At a site.

    def answers(self) -> Answers:
        return {TEMPLATE: self._template, SCORE: _score}

    def _template(self, site: Site, request: TemplateRequest) -> Fields:
        training, sample = SiteTraining(site, self.method, request), site.sample(alone=True)
        template, model = training.template(), training.model
        site.files.write(_SITE_FILE, {"template": template.value, "model": model})
        counts = {
            name: site.sample(alone=alone).alterations() for name, alone in self._read_alone.items()
        }
        fields = {"template": template, "altered": Aggregate.joined(counts)}
        means = sample.networks.mean(axis=3, dtype=np.float64)
        # Two exact means would give each edge that just one of the people between them has.
        sparse = np.mean(means[:, *np.triu_indices(means.shape[1], 1)] == 0) > _SPARSE
        if request.with_baseline and not (sparse and site.differs_from_earlier()):
            fields["baseline"] = sample.mean(means)
        if not self.method.one_template:
            # Offsets put the template in its place even if the network has diverged.
            cbts = training.learner.cbts(model, sample.networks)
            apart = centeredness(template.value, sample.networks)
            ratio = mean_distance_to_views(cbts, sample.networks) / apart if apart else 0.0
            fields["cbt_ratio"] = sample.fitted(lambda _: ratio)
        return fields

    def add_to_copy(self, site: Site, result: Result) -> None:
        made = templates_of(result)
        if site.files.has(_SITE_FILE):
            kept = site.files.read(_SITE_FILE)
            made.templates[site.name], made.model = kept["template"], kept["model"]
        candidates = Candidates(templates=self._candidates(made.templates, made.baseline))
        if scores := _score(site, candidates).get("scores"):
            result.sites[site.name].scores = self._for_all(scores.value, made.templates)

    # At the server.

    def run(self, server: Server) -> None:
        progress = server.recall(Training.name, TrainingState).progress(server)
        shape = (len(server.agreement.regions),) * 2
        # Without one site it is no plain average, and against another total it shows that site.
        allowed = not any(Kind.BASELINE in site.withholds for site in server.state.sites.values())
        request = TemplateRequest(**progress, with_baseline=allowed)
        counted = dict.fromkeys(self._read_alone, (2,))
        shapes: Shapes = {"template": shape, "baseline": shape, "altered": counted}
        made = server.total(TEMPLATE, request, shapes)
        _warn_of_stand_ins(server, made.value.altered)
        templates = {site: reply.template for site, reply in made.own.items()}
        templates[CONSORTIUM] = made.value.template.astype(np.float32)
        state = _Made(templates=templates, cbt_ratio=made.value.cbt_ratio)
        state.unfolded = any(unfolds > 0.5 for _, unfolds in made.value.altered.values())
        means = {s: reply.baseline for s, reply in made.own.items() if reply.baseline is not None}
        if allowed and made.value.baseline is not None and len(means) == len(made.own):
            state.baseline, state.site_baselines = made.value.baseline.astype(np.float32), means
        elif allowed:
            server.warn(
                "The plain average is withheld: beside that of an earlier study with other people, "
                "it would have shown single people's edges."
            )
        candidates = self._candidates(state.templates, state.baseline)
        shapes = {"scores": dict.fromkeys(candidates, ())}
        if any(site.count("test") for site in server.state.sites.values()):
            scored = server.total(SCORE, Candidates(templates=candidates), shapes)
            for site, reply in scored.own.items():
                server.state.sites[site].scores = self._for_all(reply.scores or {}, templates)
            if server.masking is Masking.ALL:
                server.state.consortium.scores = scored.value.scores or {}
        server.state.stages[self.name] = state.model_dump()

    def add_to_result(self, server: Server, result: Result) -> None:
        made, state = templates_of(result), server.recall(self.name, _Made)
        made.templates, made.one_template = state.templates, self.method.one_template
        made.baseline, made.site_baselines = state.baseline, state.site_baselines
        if fault := _fault(result, state.cbt_ratio):
            result.faults.append(fault)
        for name, site in result.sites.items():
            if server.settings.held_out[0] and not site.count("test"):
                result.warnings.append(
                    f"{name} has too few subjects to keep any aside for testing."
                )
        if state.unfolded:
            result.notes.append(
                "Where only a few people had two regions in the other order, their edge was "
                "counted with a minus sign, as a mean would otherwise have shown it. So such edges "
                "are slightly smaller than in an exact mean."
            )
        if server.masking is Masking.ALL:
            result.notes.append(
                "The sums were masked, so the sites' own templates, plain averages, curves and "
                "scores are left out. Each site's copy of the result has its own template."
            )

    def _candidates(self, templates: Arrays, baseline: np.ndarray | None) -> Arrays:
        distinct = {CONSORTIUM: templates[CONSORTIUM]} if self.method.one_template else templates
        return distinct | ({} if baseline is None else {BASELINE: baseline})

    def _for_all(self, scores: dict[str, float], templates: Arrays) -> dict[str, float]:
        return scores and dict.fromkeys(templates, scores[CONSORTIUM]) | scores


def _score(site: Site, request: Candidates) -> Fields:
    if not site.has("test"):
        return {}
    templates = request.templates.items()
    sample = site.sample("test", alone=True)
    return {"scores": sample.scores(lambda test: {n: centeredness(t, test) for n, t in templates})}


def _warn_of_stand_ins(server: Server, altered: Arrays) -> None:
    if found := {name: round(count) for name, (count, _) in altered.items() if count > 0.5}:
        server.warn(
            f"In the {' and '.join(found)}, {max(found.values())} people were replaced by made-up "
            "ones with their site's regional means and spreads. A mean of so few networks, or its "
            "change from an earlier study's, could have been solved for the people. More views, "
            "or more people at a site, need fewer."
        )


def _fault(result: Result, cbt_ratio: float | None) -> str | None:
    """Why the `result` must not be used, if there is a reason."""
    made, pooled = templates_of(result), pooled_scores(result)
    if made.one_template:
        empty = (
            "Every edge of the template is zero. Do not use this result. If you gave view_scale, "
            "it is too large for these networks: leave it out and run it again."
        )
        return None if made.consortium.any() else empty
    cure = "Do not use this result. Lower learning_rate and run it again."
    # In the templates' units a typical edge is 1, unless the scales were given.
    sizes = np.divide(result.typical_edge or result.view_scale, result.view_scale)
    for name, template in reversed(made.templates.items()):
        size = np.abs(template).mean()
        if not 1e-2 * min(1, sizes.min()) < size < 5 * max(1, sizes.max()):
            return (
                f"Training {'collapsed' if size < 1 else 'diverged'}: the {name} template's mean "
                f"edge is {size:.3g}, and should be near {sizes.mean():.3g}. {cure}"
            )
    if pooled.get(CONSORTIUM, 0) > (1 + _CLEARLY_BEHIND) * pooled.get(BASELINE, np.inf) > 0:
        return (
            f"Training failed: the template is {pooled[CONSORTIUM] / pooled[BASELINE] - 1:.0%} "
            "further from the test subjects than a plain average is. Do not use this result. Run "
            "it again with the default network and training settings, or with method=fedmedian."
        )
    if cbt_ratio and cbt_ratio > _DIVERGED_RATIO:
        return (
            f"Training diverged: subjects' CBTs are {cbt_ratio:.3g} times as far from their own "
            f"networks as the template is. {cure}"
        )
    return None
