"""Which sites may give their own figures beside a total of the same figures.

The total less those sites is a sum over the others, which must be as safe as one site's.
"""

from collections.abc import Mapping
from enum import IntEnum


class Offer(IntEnum):
    """What a site says of its own part in a total."""

    # It has nobody in it.
    NOBODY = 0
    # Its part would show a few people.
    UNSAFE = 1
    # Its part is too like one that it has sent before, in this run or another.
    TOO_ALIKE = 2
    # Its part is safe alone, but lacks some group and so could not hide another site's.
    PARTIAL = 3
    FULL = 4
    # It is as FULL, but does not leave the site.
    KEPT = 5


def givers(offers: Mapping[str, int], people: Mapping[str, int], covering: int = 0) -> list[str]:
    """The sites whose own figures may leave.

    If any site's part is unsafe, then one whose part is full must stay in the remainder with it.
    That is the one with the fewest `people`, unless one keeps its part anyway.

    Args:
        covering: So many full parts must stay in the remainder in any case.
    """
    able = sorted(site for site, offer in offers.items() if offer in (Offer.PARTIAL, Offer.FULL))
    made = list(offers.values())
    needed = max(covering, Offer.UNSAFE in made or Offer.TOO_ALIKE in made) - made.count(Offer.KEPT)
    full = sorted((site for site in able if offers[site] == Offer.FULL), key=people.__getitem__)
    cover = full[: max(needed, 0)]
    return [site for site in able if site not in cover] if len(cover) >= needed else []
