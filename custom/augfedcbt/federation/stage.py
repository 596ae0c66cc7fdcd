"""A stage holds its steps, its site half and its server half. A study is a list of stages."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any, ClassVar

from augfedcbt.disclosure.declarations import Kind, Reading, Sent
from augfedcbt.disclosure.gate import Aggregate
from augfedcbt.federation.messages import Record, Step
from augfedcbt.federation.result import Part, Result
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.federation.site.data import SiteData
from augfedcbt.federation.site.run import SiteRun
from augfedcbt.settings.choices import Choices
from augfedcbt.settings.study import StudySettings

# The fields of a step's reply, by name. One that is None is withheld.
Fields = Mapping[str, Aggregate | None]
# A site's answer to a step takes the `Site` and the step's request. A stage that sees the cohort
# gets the `SiteRun` instead, and may give names, counts and rounded figures as a plain reply.
Answers = Mapping[Step, Callable[[Any, Any], Fields | Mapping[str, Any] | Record]]


class Stage:
    """One thing that a consortium does together. It holds its settings, and no state.

    Attributes:
        name: Keys its part of the checkpoint and of the result.
        title: Shown while it runs.
        preliminary: It only checks and settles things, so a simulation tries it before starting.
        sees_cohort: It checks or prepares a site's data, and so gets more than admitted samples.
    """

    name: ClassVar[str]
    title: ClassVar[str]
    preliminary: ClassVar[bool] = False
    sees_cohort: ClassVar[bool] = False

    def reads(self) -> list[Reading]:
        """The columns and the subsets of people and views that the stage settles on."""
        return []

    # At the server.

    def run(self, server: Server) -> None:
        """Do the stage. After an interruption it is run again, with the state that it kept."""
        raise NotImplementedError

    def rejoin(self, server: Server) -> None:
        """Called in place of `run` when a resumed run had finished this stage."""

    def add_to_result(self, server: Server, result: Result) -> None:
        """Put in the result what the stage found."""

    # At a site.

    def answers(self) -> Answers:
        """The stage's steps, each with what a site does for it. A site does no other step."""
        raise NotImplementedError

    def prepare(self, site: SiteRun) -> None:
        """Called once as a site opens the run, before any split. It may replace `site.source`."""

    def refine(self, site: SiteRun, data: SiteData) -> SiteData:
        """The data that later stages see. Call `site.refresh` when the answer changes."""
        return data

    def add_to_copy(self, site: Any, result: Result) -> None:
        """Put in the site's own copy of the result what only the site has.

        Args:
            site: The `Site`, or the `SiteRun` for a stage that sees the cohort.
        """


@dataclass(frozen=True)
class Study:
    """A list of stages, made from settings.

    Attributes:
        name: The method of a template, or the name of another analysis.
        values: The settings that it uses, as they are stored.
        parts: The types of part that its result may have.
    """

    name: str
    settings: StudySettings
    stages: tuple[Stage, ...]
    values: dict[str, Any]
    parts: tuple[type[Part], ...]

    @property
    def steps(self) -> list[Step]:
        return [step for stage in self.stages for step in stage.answers()]

    @property
    def reads(self) -> list[Reading]:
        """What each of its models reads of a cohort."""
        return [reading for stage in self.stages for reading in stage.reads()]

    @property
    def sent(self) -> list[Sent]:
        """The declaration of every field that a site can send."""
        return list(dict.fromkeys(sent for step in self.steps for sent in step.sent.values()))

    @property
    def needs(self) -> set[Kind]:
        """The kinds of aggregate without which it cannot run."""
        return {
            sent.kind
            for step in self.steps
            for field, sent in step.sent.items()
            if step.requires(field)
        }

    @property
    def rounds(self) -> int:
        """The most rounds that it trains for."""
        return self.values.get("rounds", 0)


@dataclass(frozen=True)
class Analysis:
    """A value of the `analysis` setting.

    Attributes:
        stages: Makes the list of stages, taking the groups of settings that they read.
        parts: The types of part that its own stages add to a result.
        defaults: From the settings that were given, the defaults that differ for this analysis.
    """

    stages: Callable[[Choices], Sequence[Stage]]
    parts: tuple[type[Part], ...]
    defaults: Callable[[Mapping[str, Any]], Mapping[str, Any]] = lambda given: {}
