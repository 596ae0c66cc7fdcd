"""Which subject and view each matrix file holds, read from the files' names."""

import os
import re
from collections.abc import Sequence
from pathlib import Path

from augfedcbt.data.readers.request import examples
from augfedcbt.errors import InputError

Names = list[tuple[str, str]]


def subjects_and_views(paths: Sequence[Path], pattern: str | None) -> Names:
    """For each file, its subject and its view. The view is empty if the names hold none."""
    if pattern:
        return [_by_pattern(path, pattern) for path in paths]
    root = Path(os.path.commonpath([path.absolute().parent for path in paths]))
    names = [path.absolute().relative_to(root).with_suffix("").as_posix() for path in paths]
    bids = [re.fullmatch(r"(sub-[^\W_]+(?:_ses-[^\W_]+)?)_(.+)", path.stem) for path in paths]
    if all(bids):
        return [(match[1], match[2]) for match in bids if match]
    for cut in (r"(.+)/(.+)", r"(.+)_(.+)", r"(.+?)_(.+)", r"(.+)[-.](.+)"):
        halves = [(m[1], m[2]) for name in names if (m := re.fullmatch(cut, name))]
        if len(halves) == len(names) > 1 and (found := _as_grid(halves, names)):
            return found
    return [(name, "") for name in names]


def _as_grid(halves: Names, names: list[str]) -> Names:
    """Views are the half that repeats; identifiers are the half with digits."""
    left, right = ({half[side] for half in halves} for side in (0, 1))
    if len(right) == 1:
        return halves
    if len(left) == 1:
        return halves if _numbered(left) and not any(map(_has_digit, right)) else []
    if len(halves) in (len(left), len(right)):
        return []
    if _numbered(right) and not _numbered(left):
        return [(subject, view) for view, subject in halves]
    if not _numbered(right) or (len(left) > len(right) and not any(map(str.isdigit, right))):
        return halves
    raise InputError(
        f"Names such as {examples(names)} do not say which part is the subject. "
        "Say so with a --pattern such as '{subject}_{view}.csv'."
    )


def _has_digit(name: str) -> bool:
    return any(map(str.isdigit, name))


def _numbered(names: set[str]) -> bool:
    return all(map(_has_digit, names))


def pattern_match(path: Path, pattern: str) -> re.Match[str] | None:
    if pattern.count("{subject}") != 1 or pattern.count("{view}") > 1:
        raise InputError(f"--pattern {pattern} needs {{subject}} once, and {{view}} at most once.")
    form = re.sub(r"\\{(subject|view)\\}", r"(?P<\1>[^/]+)", re.escape(pattern))
    return re.search(r"/" + form.replace(r"\*", "[^/]*") + "$", path.absolute().as_posix())


def _by_pattern(path: Path, pattern: str) -> tuple[str, str]:
    match = pattern_match(path, pattern)
    if not match:
        raise InputError(f"{path} does not fit --pattern {pattern}.")
    return match["subject"], match.groupdict().get("view", "")
