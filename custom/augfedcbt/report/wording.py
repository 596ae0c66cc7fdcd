"""Phrases that several reports share."""

from collections.abc import Iterable

from augfedcbt.federation.agreement import Agreement

SYNTHETIC = "These data are synthetic. No value comes from a person, and none is a finding."


def counted(number: int, one: str, many: str = "") -> str:
    """`1 site`, or `1,200 sites`. Give `many` for a plural that is not made with an s."""
    return f"{number:,} {one if number == 1 else many or one + 's'}"


def listed(items: Iterable[str]) -> str:
    """`a, b and c`."""
    *first, last = list(items) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def synthetic_alert(*results: Agreement) -> list[str]:
    """The alert that data are made up, if any of these results' are."""
    return [SYNTHETIC] if any(result.synthetic for result in results) else []
