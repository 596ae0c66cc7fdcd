"""Whether cohorts can train together, judged from summaries that may leave a site."""

from collections import Counter
from collections.abc import Iterable, Mapping
from dataclasses import dataclass

import numpy as np

from augfedcbt.data.atlases import hemisphere_of, without_hemisphere
from augfedcbt.data.cohort import Cohort

# Scanners differ by far less than this, and the smallest slip of units (cm for mm) by more.
UNIT_RATIO = 5.0


@dataclass(frozen=True)
class Outline:
    """A cohort's names, and for each view the geometric mean of its subjects' mean edges."""

    regions: tuple[str, ...]
    views: tuple[str, ...]
    atlas: str
    typical_edge: tuple[float, ...]

    @classmethod
    def of(cls, cohort: Cohort) -> "Outline":
        means = cohort.networks.mean(axis=(1, 2), dtype=np.float64).T
        # A geometric mean resists outliers without being any one person's value, as a median is.
        typical = [np.exp(np.log(view[view > 0]).mean()) if view.any() else 0 for view in means]
        return cls(cohort.regions, cohort.views, cohort.atlas, tuple(map(float, typical)))


def reference_site(outlines: Mapping[str, Outline]) -> str:
    """The first site, by name, of those that have the most usual regions and views."""
    kinds = {
        site: (frozenset(outlines[site].regions), frozenset(outlines[site].views))
        for site in sorted(outlines)
    }
    counts = Counter(kinds.values())
    return max(kinds, key=lambda site: counts[kinds[site]])


def incompatibilities(
    outlines: Mapping[str, Outline], unit_ratio: float = UNIT_RATIO, reference: str | None = None
) -> list[str]:
    """Why these sites cannot train together, each reason with the site at fault and the cure.

    Sites are held against `reference`, or against what is most usual among them.
    """
    usual = reference or reference_site(outlines)
    problems = [
        f"{site} {problem}"
        for site in sorted(outlines)
        for problem in _name_problems(outlines[site], outlines[usual], usual)
    ]
    return problems or _unit_problems(outlines, outlines[usual].views, unit_ratio, reference)


def _name_problems(own: Outline, usual: Outline, reference: str) -> Iterable[str]:
    if set(own.regions) != set(usual.regions):
        if _bare_names(own) == _bare_names(usual):
            yield (
                f"has another hemisphere ({_hemispheres(own)}) than {reference} "
                f"({_hemispheres(usual)}). Import it again with the same --hemi."
            )
        else:
            yield (
                f"has another atlas ({_atlas(own)}) than {reference} ({_atlas(usual)}): "
                f"{_difference(own.regions, usual.regions)}. "
                "Import it again with the same --atlas and --hemi."
            )
    if set(own.views) != set(usual.views):
        yield (
            f"has other views than {reference}: {_difference(own.views, usual.views)}. "
            "Import every site with the same --views."
        )


def _unit_problems(
    outlines: Mapping[str, Outline], views: Iterable[str], unit_ratio: float, reference: str | None
) -> list[str]:
    problems = []
    for view in views:
        sizes = {site: own.typical_edge[own.views.index(view)] for site, own in outlines.items()}
        middle = reference or sorted(sizes, key=lambda site: (sizes[site], site))[len(sizes) // 2]
        for site, size in sorted(sizes.items()):
            if size == 0:
                problems.append(
                    f"{site} has only zeros in view '{view}'. Leave it out with --views."
                )
            elif sizes[middle] and not 1 / unit_ratio <= size / sizes[middle] <= unit_ratio:
                problems.append(
                    f"{site} has '{view}' values {size / sizes[middle]:.3g} times those of "
                    f"{middle}, which suggests other units (such as cm2 against mm2). Convert "
                    "the source and import it again; if the difference is real, raise the "
                    "unit_ratio setting."
                )
    return problems


def _bare_names(outline: Outline) -> set[str]:
    return set(map(without_hemisphere, outline.regions))


def _hemispheres(outline: Outline) -> str:
    found = sorted(set(map(hemisphere_of, outline.regions)) - {""})
    return " and ".join(found) or "not named"


def _atlas(outline: Outline) -> str:
    return f"{outline.atlas or 'unnamed'}, {len(outline.regions)} regions"


def _difference(own: Iterable[str], usual: Iterable[str]) -> str:
    sides = {"it lacks": set(usual) - set(own), "it adds": set(own) - set(usual)}
    return "; ".join(
        f"{verb} {', '.join(sorted(names)[:3])}{', ...' if len(names) > 3 else ''}"
        for verb, names in sides.items()
        if names
    )
