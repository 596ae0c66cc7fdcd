"""What passes between the server and a site.

A request is a dict. A reply maps each kind of aggregate to its content, which is plain values and
arrays in nested dicts.
"""

from collections.abc import Mapping
from enum import StrEnum
from typing import Any

import numpy as np

from augfedcbt.errors import AugFedCBTError

Message = dict[str, Any]
Arrays = dict[str, np.ndarray]
ERROR = "error"
# The fewest subjects behind anything in a reply, unless a site's policy says otherwise.
MIN_SUBJECTS = 5


class Task(StrEnum):
    DESCRIBE = "describe"
    MEAN = "mean"
    AUGMENT = "augment"
    TRAIN = "train"
    TEMPLATE = "template"
    SCORE = "score"
    HALT = "halt"


class Kind(StrEnum):
    """The kinds of aggregate that a site's policy can allow. docs/privacy.md lists their values."""

    STATISTICS = "statistics"
    WEIGHTS = "weights"
    MEAN_NETWORKS = "mean_networks"
    MEDIAN_SUMS = "median_sums"
    TEMPLATE = "template"
    BASELINE = "baseline"
    METRICS = "metrics"
    SCORES = "scores"


class Refusal(AugFedCBTError):
    """A site will not do a task. The message leaves the site, so it holds no data and no path."""


class InvalidReply(AugFedCBTError):
    """A site's reply cannot be used. The message says why."""


def part(reply: Message, kind: Kind) -> Any:
    if ERROR in reply:
        raise InvalidReply(str(reply[ERROR])[:1000])
    if kind not in reply:
        raise InvalidReply(f"its reply holds no {kind}")
    return reply[kind]


def finite_array(value: Any, shape: tuple[int, ...], name: str) -> np.ndarray:
    if not isinstance(value, np.ndarray) or value.dtype.kind != "f":
        raise InvalidReply(f"its {name} is not an array of floats")
    if value.shape != shape:
        raise InvalidReply(f"its {name} has shape {value.shape}, not {shape}")
    if not np.isfinite(value).all():
        raise InvalidReply(f"its {name} holds NaN or infinite values")
    return value


def finite_arrays(values: Any, shapes: Mapping[str, tuple[int, ...]]) -> Arrays:
    if not isinstance(values, dict) or values.keys() != shapes.keys():
        raise InvalidReply("its update does not hold the model's arrays")
    return {name: finite_array(values[name], shape, name) for name, shape in shapes.items()}


def finite_numbers(values: Any) -> dict[str, float]:
    """Metrics or scores, which a site's policy may have withheld."""
    values = {} if values is None else values
    if not isinstance(values, dict) or not all(
        isinstance(name, str) and isinstance(value, float) and np.isfinite(value)
        for name, value in values.items()
    ):
        raise InvalidReply("its figures are not finite, as when a learning rate is too high")
    return values
