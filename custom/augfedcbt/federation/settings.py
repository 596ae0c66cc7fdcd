"""Validating settings, and those that every study has. A stage or method declares its own."""

from collections.abc import Collection, Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, ClassVar, Self

import yaml
from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    ValidationError,
    model_validator,
)

from augfedcbt.errors import InputError
from augfedcbt.files import reading
from augfedcbt.names import check_name, check_site_name

# The fewest sites in a masked total: with two, each could subtract itself to get the other.
FEWEST_MASKED_SITES = 3
# Settings that a resumed run may change, since no result depends on them.
CHANGEABLE = ("min_sites", "start_timeout", "round_timeout", "generator_timeout")


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: Any) -> Any:
    """Lets a list be typed as `A,B` as well as `[A, B]`."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",") if item.strip()]
    return [value] if isinstance(value, int) else value or ()


Whole = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Fraction = Annotated[Amount, Field(lt=1)]
Name = Annotated[str, AfterValidator(check_name)]
SiteName = Annotated[str, AfterValidator(check_site_name)]
Listed = BeforeValidator(_as_list)
Texts = Annotated[tuple[str, ...], Listed]


class Validated(BaseModel):
    """Values that a person typed. Unknown keys and bad values are refused by name."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str = "settings") -> Self:
        """The validated `values`, or an InputError that starts with `source`."""
        refuse_unknown(values, cls.model_fields, source)
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = "; ".join(map(_explain, error.errors()))
            raise InputError(f"{source}: {problems}") from None


def _explain(problem: Mapping[str, Any]) -> str:
    key = ".".join(map(str, problem["loc"]))
    reason = problem.get("ctx", {}).get("error", problem["msg"])
    return f"{key}={problem['input']!r}: {reason}" if key else str(reason)


def refuse_unknown(given: Iterable[object], known: Collection[str], source: str) -> None:
    """Raise InputError for keys that are not `known`, each with the nearest one that is."""
    problems = []
    for key in (str(key) for key in given if key not in known):
        close = get_close_matches(key, list(known), n=1)
        problems.append(f"unknown key '{key}'." + (f" Did you mean '{close[0]}'?" if close else ""))
    if problems:
        raise InputError(f"{source}: {' '.join(problems)} The manual lists every key.")


class SettingsGroup(Validated):
    """The settings of one stage or method. Users give the keys of all groups in one flat list.

    Attributes:
        EARLIER: For each key that was added or whose default changed, the value with which a study
            stored without that key runs as it was begun.
    """

    EARLIER: ClassVar[Mapping[str, Any]] = {}


class StudySettings(SettingsGroup):
    """What every study has. docs/settings.md explains each key."""

    analysis: str = "template"
    seed: Whole = 0
    cohort: Name = "default"
    exclude_regions: Texts = ()
    test_fraction: Fraction = 0.2
    validation_fraction: Fraction = 0.1
    final_fit: bool = False
    harmonize: bool = False

    secure: bool = False
    epsilon: Positive | None = None
    delta: Annotated[Fraction, Field(gt=0)] = 1e-5
    colluding_sites: Whole = 0

    sites: Annotated[tuple[SiteName, ...], Listed] = ()
    min_sites: Count | None = None
    start_timeout: Positive = 600.0
    round_timeout: Positive = 600.0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if sum(self.held_out) >= 1:
            raise ValueError("test_fraction and validation_fraction leave nobody to train on.")
        if self.private and not self.secure:
            raise ValueError("epsilon needs secure=true, as the sites share its noise under masks.")
        if self.secure and 0 < len(self.sites) < self.fewest_sites:
            raise ValueError(f"secure=true needs at least {self.fewest_sites} sites in a total.")
        return self

    @property
    def private(self) -> bool:
        """Whether the study is differentially private."""
        return self.epsilon is not None

    @property
    def held_out(self) -> tuple[float, float]:
        """The shares for testing and validation. A private study could release no score."""
        everyone = self.final_fit or self.private
        return (0, 0) if everyone else (self.test_fraction, self.validation_fraction)

    @property
    def fewest_sites(self) -> int:
        """What masks and shared noise need, whatever `min_sites` says."""
        return max(FEWEST_MASKED_SITES, self.colluding_sites + 1) if self.secure else 1

    def quorum(self, n_sites: int) -> int:
        """How many of the `n_sites` that were invited a run needs: `min_sites`, or a majority."""
        return max(self.min_sites or n_sites // 2 + 1, self.fewest_sites)


def read_yaml(path: Path) -> dict[str, Any]:
    """The `key: value` pairs of a YAML file."""
    try:
        with reading(path):
            content = yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise InputError(f"{path} is not valid YAML: {error}") from error
    if not isinstance(content, dict | None):
        raise InputError(f"{path} must hold lines of the form `key: value`.")
    return content or {}


def gather(config: Path | None, assignments: Iterable[str], **options: Any) -> dict[str, Any]:
    """Values from a YAML file, then `KEY=VALUE` texts, then options not None; the last one wins."""
    values = read_yaml(config) if config else {}
    for assignment in assignments:
        key, equals, text = assignment.partition("=")
        if not equals:
            raise InputError(f"--set {assignment}: expected KEY=VALUE, such as rounds=20.")
        try:
            # Scalars stay text for the field's own type to read: YAML takes 010 for eight.
            value = yaml.load(text, yaml.BaseLoader)
        except yaml.YAMLError as error:
            raise InputError(f"--set {assignment}: the value is not valid YAML.") from error
        values[key.strip()] = None if value == "null" else value
    return values | {key: value for key, value in options.items() if value is not None}


def check_changes(changes: Mapping[str, Any]) -> None:
    """Refuse changes that a resumed run cannot take."""
    if fixed := sorted(set(changes) - set(CHANGEABLE)):
        raise InputError(
            f"{', '.join(fixed)} cannot change in a resumed run; only {', '.join(CHANGEABLE)} can."
        )


def unchangeable(values: Mapping[str, Any]) -> dict[str, Any]:
    """The settings that make a study what it is."""
    return {key: values[key] for key in sorted(values) if key not in CHANGEABLE}
