"""Keeping a person's comments when a YAML file is written again."""

import re
from collections import defaultdict
from collections.abc import Iterator

import yaml

KeyPath = tuple[str, ...]


def with_comments(text: str, earlier: bytes) -> str:
    """The YAML `text`, with each comment of the `earlier` file above the key that it stood by.

    A comment whose key is gone, or that followed the last key, goes at the end.
    """
    old = earlier.decode(yaml.reader.Reader(earlier).encoding or "utf-8")
    old_keys, new_keys = list(_keys(yaml.compose(old))), dict(_keys(yaml.compose(text)))
    lines, above = text.splitlines(), defaultdict(list)
    for line, comment, alone in _comments(old):
        following = [path for path, mark in old_keys if mark.line > line]
        preceding = [path for path, mark in reversed(old_keys) if mark.line <= line]
        mark = new_keys.get(next(iter(following if alone else preceding), ()))
        row, indent = (mark.line, mark.column) if mark else (len(lines), 0)
        above[row].append(" " * indent + comment)
    return "\n".join(own for row, line in enumerate([*lines, ""]) for own in (*above[row], line))


def _keys(node: yaml.Node | None, path: KeyPath = ()) -> Iterator[tuple[KeyPath, yaml.Mark]]:
    for key, value in node.value if isinstance(node, yaml.MappingNode) else ():
        yield (*path, key.value), key.start_mark
        yield from _keys(value, (*path, key.value))


def _comments(text: str) -> Iterator[tuple[int, str, bool]]:
    """Each comment's line, its text, and whether it has the line to itself."""
    bare = list(text)
    for token in yaml.scan(text):
        if isinstance(token, yaml.ScalarToken):  # A # in a value, such as a path, is no comment.
            for index in range(token.start_mark.index, token.end_mark.index):
                bare[index] = "_" if bare[index] == "#" else bare[index]
    for line, content in enumerate(re.split(r"\r\n?|\n", "".join(bare).removeprefix("\ufeff"))):
        before, mark, comment = content.partition("#")
        if mark:
            yield line, mark + comment, not before.strip()
