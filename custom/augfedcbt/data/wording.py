"""Phrases that messages about cohorts share."""

from collections.abc import Iterable


def examples(names: Iterable[object], most: int = 4) -> str:
    """The first `most` of the distinct `names`, and how many more there are."""
    listed = list(dict.fromkeys(map(str, names)))
    shown = ", ".join(listed[:most])
    return f"{shown} and {len(listed) - most} more" if len(listed) > most else shown
