"""A study's settings, and the one place where settings of any kind are validated."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from pathlib import Path
from typing import Annotated, Any, Literal, Self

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

from augfedcbt.data.compatibility import UNIT_RATIO
from augfedcbt.errors import InputError
from augfedcbt.federation.methods import METHODS, Method
from augfedcbt.federation.names import check_name, check_site_name
from augfedcbt.files import reading


def _not_a_flag(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list(value: Any) -> Any:
    """Lets a list be typed as `A,B` as well as `[A, B]`."""
    if isinstance(value, str):
        return [item.strip() for item in value.split(",")]
    return [value] if isinstance(value, int) else value


Whole = Annotated[int, BeforeValidator(_not_a_flag), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_not_a_flag), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Fraction = Annotated[Amount, Field(lt=1)]
Name = Annotated[str, AfterValidator(check_name)]
SiteName = Annotated[str, AfterValidator(check_site_name)]
Listed = BeforeValidator(_as_list)


class Checked(BaseModel):
    """Settings that refuse unknown keys and name what is wrong."""

    model_config = ConfigDict(
        extra="forbid", frozen=True, allow_inf_nan=False, coerce_numbers_to_str=True
    )

    @classmethod
    def parse(cls, values: Mapping[str, Any], source: str = "settings") -> Self:
        try:
            return cls.model_validate(dict(values))
        except ValidationError as error:
            problems = "; ".join(cls._explain(problem) for problem in error.errors())
            raise InputError(f"{source}: {problems}") from None

    @classmethod
    def _explain(cls, problem: Mapping[str, Any]) -> str:
        key = ".".join(map(str, problem["loc"]))
        if problem["type"] == "extra_forbidden":
            close = get_close_matches(key, cls.model_fields, n=1)
            hint = f"Did you mean '{close[0]}'?" if close else f"Use {', '.join(cls.model_fields)}."
            return f"unknown key '{key}'. {hint}"
        message = problem["msg"].removeprefix("Value error, ")
        return f"{key}={problem['input']!r}: {message}" if key else message


class Settings(Checked):
    """Everything that a job may choose. docs/settings.md explains each key."""

    method: str = "augfedcbt"
    seed: Whole = 0
    cohort: Name = "default"
    test_fraction: Fraction = 0.2
    validation_fraction: Fraction = 0.1
    view_scale: dict[str, Positive] | None = None
    unit_ratio: Annotated[Amount, Field(gt=1)] = UNIT_RATIO

    rounds: Count = 40
    local_steps: Count = 16
    batch_size: Count = 8
    learning_rate: Positive = 0.02
    optimizer: Literal["soap", "adam"] = "soap"
    widths: Annotated[tuple[Count, ...], Listed, Field(min_length=1)] = (36, 24, 5)
    region_embeddings: bool = False
    individuality: Annotated[Amount, Field(le=1)] = 0.0
    tolerance: Positive = 1e-8
    device: Annotated[str, Field(pattern=r"^(cpu|cuda(:\d+)?)$")] = "cpu"

    augment_at: Fraction = 0.5
    noise: Amount = 0.2
    generator_width: Count = 8
    generator_depth: Annotated[Count, Field(le=6)] = 2
    generator_steps: Count = 200
    generator_batch_size: Annotated[Count, Field(ge=2)] = 8
    generator_learning_rate: Positive = 0.01

    sites: Annotated[tuple[SiteName, ...], Listed] = ()
    min_sites: Count | None = None
    site_fraction: Annotated[Positive, Field(le=1)] = 1.0
    start_timeout: Positive = 600.0
    round_timeout: Positive = 600.0
    generator_timeout: Positive = 3600.0

    @model_validator(mode="before")
    @classmethod
    def _with_method_defaults(cls, values: dict[str, Any]) -> dict[str, Any]:
        name = values.get("method", cls.model_fields["method"].default)
        if not isinstance(name, str) or name not in METHODS:
            raise ValueError(f"method={name!r} is unknown. Choose from {', '.join(METHODS)}.")
        return {**METHODS[name].defaults, **values}

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if self.test_fraction + self.validation_fraction >= 1:
            raise ValueError("test_fraction and validation_fraction leave nobody to train on.")
        if self.site_fraction < 1 and not self.recipe.federated:
            raise ValueError(f"site_fraction must be 1, as {self.method} trains each site alone.")
        return self

    @property
    def recipe(self) -> Method:
        return METHODS[self.method]

    @property
    def augment_round(self) -> int | None:
        """The first round, counted from 0, that trains on generated subjects too."""
        return int(self.augment_at * self.rounds) if self.recipe.augmentation else None

    def quorum(self, n_sites: int) -> int:
        """How many of these sites a run needs: `min_sites`, or a majority."""
        return self.min_sites or n_sites // 2 + 1


def read_yaml(path: Path) -> dict[str, Any]:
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
