"""A site's log of everything that it sends."""

import hashlib
import json
from collections.abc import Iterator
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import numpy as np

from augfedcbt.federation.messages import Message

SENT_LOG = "sent.jsonl"


def describe(reply: Message) -> list[dict[str, Any]]:
    """For each kind in a reply: its arrays' shapes, its other values in full, and a digest."""
    entries = []
    for kind, content in reply.items():
        digest, shapes, values = hashlib.sha256(), {}, {}
        for name, leaf in _leaves(kind, content):
            digest.update(name.encode())
            if isinstance(leaf, np.ndarray):
                shapes[name] = leaf.shape
                digest.update(leaf.tobytes())
            else:
                values[name] = leaf
                digest.update(json.dumps(leaf).encode())
        entries.append(
            {"kind": kind, "shapes": shapes, "values": values, "sha256": digest.hexdigest()}
        )
    return entries


def log_sent(folder: Path, reply: Message, **context: Any) -> None:
    stamp = {"time": datetime.now(UTC).isoformat(timespec="milliseconds"), **context}
    folder.mkdir(parents=True, exist_ok=True)
    with (folder / SENT_LOG).open("a", encoding="utf-8") as log:
        log.writelines(json.dumps(stamp | entry) + "\n" for entry in describe(reply))


def _leaves(name: str, content: Any) -> Iterator[tuple[str, Any]]:
    if isinstance(content, dict):
        for key in sorted(content):
            yield from _leaves(f"{name}/{key}", content[key])
    else:
        yield name, content
