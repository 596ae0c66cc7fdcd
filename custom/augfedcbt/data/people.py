"""Whose scan an identifier names, by the conventions of BIDS and FreeSurfer."""

import re
from collections.abc import Sequence
from typing import NamedTuple

VISIT = re.compile(r"(?:^|[_/.])(ses|session|run)(?:-|_?(?=\d))([^\W_]+)")
# FreeSurfer's longitudinal stream names a folder TIMEPOINT.long.BASE.
LONGITUDINAL = ".long."
_BIDS_SUBJECT = re.compile(r"(sub-[^\W_]+)_[a-z]+-")
_BASE_ENDING = re.compile(r"(?<=.)[_.-]?(base|template)$")
_FIRST_VISIT = re.compile(r"(?<![a-z])(baseline[a-z]*|bl|pre[a-z]*|sc|screening)(?![a-z])")


class ScanName(NamedTuple):
    """What an identifier says. `session` and `run` are empty where it does not."""

    person: str
    session: str
    run: str


def visit_in(text: str) -> tuple[str, str]:
    """The session and the run that an identifier or a path shows, each perhaps empty."""
    labels = dict(VISIT.findall(text))
    return labels.get("ses") or labels.get("session", ""), labels.get("run", "")


def parse_scan(identifier: str) -> ScanName:
    """The parts of an identifier such as `sub-01_ses-2` or `s1_visit2.long.s1_base`."""
    timepoint, _, base = identifier.partition(LONGITUDINAL)
    visit = VISIT.search(timepoint)
    if bids := _BIDS_SUBJECT.match(timepoint):
        person = bids[1]
    elif visit:
        person = timepoint[: visit.start()] or timepoint[visit.end() + 1 :]
    else:
        return ScanName(_BASE_ENDING.sub("", base) if base else identifier, "", "")
    return ScanName(person or identifier, *visit_in(timepoint))


def scan_name(person: str, session: str = "", run: str = "") -> str:
    """The identifier, in BIDS's spelling, that `parse_scan` takes apart into these."""
    labels = {"ses": re.sub(r"^ses-|[\W_]", "", session), "run": run}
    return "_".join([person, *(f"{key}-{label}" for key, label in labels.items() if label)])


def people_of(identifiers: Sequence[str]) -> tuple[str, ...]:
    """Each identifier's person. A longitudinal folder also tells whose its two sources are."""
    told = {
        source: parse_scan(identifier).person
        for identifier in identifiers
        if LONGITUDINAL in identifier
        for source in identifier.split(LONGITUDINAL)
    }
    return tuple(told.get(name) or parse_scan(name).person for name in identifiers)


def earliest_first(identifier: str) -> list[tuple[int, int, str]]:
    """A key that sorts one person's scans: numbers by value, and a baseline before the rest."""
    parts = re.split(r"(\d+)", identifier.casefold())
    later = 0 if _FIRST_VISIT.search(identifier.casefold()) else 1
    return [(later, int(part), "") if part.isdecimal() else (later, 0, part) for part in parts]
