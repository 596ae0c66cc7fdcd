"""What the user asked an import for, and the notes that it gives back."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field

from augfedcbt.errors import InputError

_CHOICES = {
    "hemi": ("lh", "rh", "both"),
    "symmetrize": ("mean", "max"),
    "negatives": ("zero", "abs"),
}


@dataclass
class Request:
    """The options of `augfedcbt import` that readers use. docs/data.md explains each."""

    hemi: str | None = None
    views: Sequence[str] = ()
    atlas: str | None = None
    id_column: str | None = None
    id_pattern: str | None = None
    id_map: Mapping[str, str] = field(default_factory=dict)
    axes: str | None = None
    variable: str | None = None
    pattern: str | None = None
    regions: Sequence[str] = ()
    subjects: Sequence[str] = ()
    symmetrize: str | None = None
    negatives: str | None = None
    notes: list[str] = field(default_factory=list)
    exclusions: dict[str, int] = field(default_factory=dict)
    columns: dict[str, dict[str, str]] = field(default_factory=dict)

    def __post_init__(self) -> None:
        for option, choices in _CHOICES.items():
            if (value := getattr(self, option)) not in (None, *choices):
                raise InputError(f"--{option} {value}: expected one of {', '.join(choices)}.")
        try:
            re.compile(self.id_pattern or "")
        except re.error as error:
            raise InputError(f"--id-pattern is not a regular expression: {error}.") from error

    def key(self, identifier: str) -> str:
        """What an identifier is joined on."""
        identifier = self.id_map.get(identifier, identifier)
        match = re.search(self.id_pattern, identifier) if self.id_pattern else None
        return match[match.lastindex or 0] if match else identifier

    def note(self, text: str) -> None:
        if text not in self.notes:
            self.notes.append(text)

    def note_excluded(self, subjects: Sequence[str], reason: str) -> None:
        if len(subjects):
            self.exclusions[reason] = len(subjects)
            self.note(f"Excluded {len(subjects)} subject(s) {reason}: {examples(subjects, 20)}.")


def examples(names: Iterable[object], most: int = 4) -> str:
    listed = list(dict.fromkeys(map(str, names)))
    return ", ".join(listed[:most]) + (f" and {len(listed) - most} more" * (len(listed) > most))


def mismatch(sides: Mapping[str, Iterable[str]]) -> str:
    shown = "; ".join(f"{side} has {examples(names)}" for side, names in sides.items())
    return (
        f"{shown}. If these are the same people, say which part to compare, as in "
        r"--id-pattern '0*(\d+)$' for the last number, or list the pairs in a table for --id-map."
    )
