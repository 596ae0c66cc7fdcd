"""Nested dicts of plain values and arrays, kept in one versioned .npz."""

import json
from pathlib import Path
from typing import Any

import numpy as np

from augfedcbt.errors import InputError
from augfedcbt.files import read_arrays, write_arrays

FORMAT_VERSION = 1
_ARRAY = "$array"


def write_state(path: Path, state: dict[str, Any]) -> None:
    arrays: dict[str, np.ndarray] = {}

    def set_aside(array: np.ndarray) -> dict[str, str]:
        key = str(len(arrays))
        arrays[key] = array
        return {_ARRAY: key}

    text = np.frombuffer(json.dumps(state, default=set_aside).encode(), dtype=np.uint8)
    write_arrays(path, {"format_version": FORMAT_VERSION, "state": text, **arrays})


def read_state(path: Path) -> dict[str, Any]:
    arrays = read_arrays(path)
    if "state" not in arrays or str(arrays.get("format_version")) != str(FORMAT_VERSION):
        raise InputError(
            f"{path} is not a checkpoint of format {FORMAT_VERSION}. If a later release wrote it, "
            "upgrade augfedcbt."
        )
    return json.loads(
        arrays["state"].tobytes(),
        object_hook=lambda node: arrays[node[_ARRAY]] if _ARRAY in node else node,
    )
