"""Whether sites have the same regions, views and kind of edge. Only names are compared."""

from collections import Counter
from collections.abc import Hashable, Iterator, Mapping, Sequence
from typing import Annotated

import numpy as np
from pydantic import Field

from augfedcbt.data.atlases import hemisphere_of, without_hemisphere
from augfedcbt.data.cohort import MAX_REGIONS, MAX_VIEWS, Cohort, numbered
from augfedcbt.data.wording import examples
from augfedcbt.federation.agreement import Agreement, Layout
from augfedcbt.studies.checks.findings import Finding, problem
from augfedcbt.studies.checks.settings import REGIONS
from augfedcbt.studies.checks.values import follows_from_measures

EDGES, VIEWS = "edges", "views"
_R, _Z = "Pearson's r", "Fisher's z"
# The r whose z is 1, and the share of edges past either that settles which a site has.
_R_OF_ONE, _CLEAR_SHARE = 0.76, 0.002


class SiteLayout(Layout):
    """A site's layout.

    Attributes:
        left_out: Those of the study's exclude_regions that the site has.
        exceeds_one: Whether correlations clearly pass 1, as z does, or clearly stop short, as r
            does. None if they are too weak to tell, or are not correlations.
    """

    regions: Annotated[tuple[str, ...], Field(min_length=2, max_length=MAX_REGIONS)]
    views: Annotated[tuple[str, ...], Field(min_length=1, max_length=MAX_VIEWS)]
    left_out: Annotated[tuple[str, ...], Field(max_length=MAX_REGIONS)] = ()
    exceeds_one: bool | None = None

    @classmethod
    def of(cls, cohort: Cohort, left_out: Sequence[str] = ()) -> "SiteLayout":
        """The layout of `cohort`, from which the regions `left_out` have been taken."""
        from_measures = follows_from_measures(cohort)
        return cls(
            regions=cohort.regions,
            views=cohort.views,
            left_out=tuple(left_out),
            atlas=cohort.atlas,
            synthetic=cohort.synthetic,
            edges="morphological" if from_measures else cohort.edges,
            signed=cohort.signed,
            has_measures=cohort.measures is not None,
            from_measures=from_measures,
            region_groups=cohort.region_groups,
            coordinates=() if cohort.coordinates is None else cohort.coordinates.tolist(),
            correlation=cohort.correlation,
            negatives=cohort.negatives,
            binary_views=tuple(_binary_views(cohort)),
            exceeds_one=_exceeds_one(cohort),
        )


def _binary_views(cohort: Cohort) -> Iterator[str]:
    """Those that most scans hold only 0 and 1 in, so that no one person decides it."""

    def has_others(edges: np.ndarray) -> np.ndarray:
        return ((np.abs(edges) > 0) & (edges != 1)).any(axis=-1)

    for view, name in enumerate(cohort.views):
        # One region's edges rule out nearly every weighted network.
        rows = np.flatnonzero(~has_others(cohort.networks[:, 0, :, view]))
        scans = (cohort.networks[row, ..., view].ravel() for row in rows)
        if 2 * sum(1 in scan and not has_others(scan) for scan in scans) > len(cohort):
            yield name


def _exceeds_one(cohort: Cohort) -> bool | None:
    if cohort.correlation == "r":
        return False
    if cohort.edges != "functional" and not (cohort.edges == "unknown" and cohort.signed):
        return None
    strong, beyond = (
        np.array([(np.abs(scan) > limit).sum() // 2 for scan in cohort.networks])
        for limit in (_R_OF_ONE, 1.0001)
    )
    enough = _CLEAR_SHARE * cohort.networks.size / 2
    if beyond.sum() >= max(enough, 10) and 4 * np.count_nonzero(beyond) > len(cohort):
        return True
    bounded = 20 * np.count_nonzero(beyond) <= len(cohort) and cohort.correlation != "z"
    return False if bounded and strong.sum() >= max(enough, 30) + 50 * beyond.sum() else None


def usual_site(layouts: Mapping[str, Layout]) -> str:
    """The first site, by name, of those whose `layouts` have the most usual regions and views."""
    return _most_usual({s: (frozenset(x.regions), frozenset(x.views)) for s, x in layouts.items()})


def agreement_of(layouts: Mapping[str, SiteLayout]) -> Agreement:
    """What sites with these `layouts` have in common, with view scales of 1."""
    usual, everyone = layouts[usual_site(layouts)], [layouts[site] for site in sorted(layouts)]
    in_order = [layout for layout in everyone if layout.regions == usual.regions]
    known = {
        fact: next((getattr(x, fact) for x in everyone if getattr(x, fact) != "unknown"), "unknown")
        for fact in ("edges", "correlation", "negatives")
    }
    return Agreement(
        regions=usual.regions,
        views=usual.views,
        atlas=usual.atlas,
        view_scale=(1.0,) * len(usual.views),
        synthetic=any(layout.synthetic for layout in everyone),
        signed=any(layout.signed for layout in everyone),
        has_measures=all(layout.has_measures for layout in everyone),
        from_measures=all(layout.from_measures for layout in everyone),
        region_groups=next((x.region_groups for x in in_order if x.region_groups), ()),
        coordinates=next((x.coordinates for x in in_order if x.coordinates), ()),
        binary_views=usual.binary_views,
        **known,  # type: ignore[arg-type]
    )


def layout_problems(
    layouts: Mapping[str, SiteLayout], reference: str | None = None
) -> dict[str, list[Finding]]:
    """By site, why its layout cannot be analysed with the others'.

    Args:
        layouts: By site.
        reference: The site that is right. By default, the majority is.
    """
    found: dict[str, list[Finding]] = {site: [] for site in layouts}
    for column, cure, kinds in _kinds(layouts):
        for site, usual in dissenters(kinds, reference):
            text = f"it has {kinds[site]}, and {usual} has {kinds[usual]}. {cure}"
            if not any(finding.column == column for finding in found[site]):
                found[site].append(problem(column, text))
    usual = reference or usual_site(layouts)
    for site, layout in layouts.items():
        # Edges of another kind come with other regions and views, which says nothing more.
        if not any(finding.column == EDGES for finding in found[site]):
            found[site] += _name_problems(layout, layouts[usual], usual, _unshared(layouts))
    return {site: problems for site, problems in found.items() if problems}


def dissenters(kinds: Mapping[str, str], reference: str | None = None) -> Iterator[tuple[str, str]]:
    """Each site whose kind differs from the most usual of `kinds`, with a site that has that.

    Args:
        reference: A site whose kind counts as the usual one.
    """
    if kinds:
        usual = reference if reference and reference in kinds else _most_usual(kinds)
        yield from ((site, usual) for site in sorted(kinds) if kinds[site] != kinds[usual])


def _most_usual(kinds: Mapping[str, Hashable]) -> str:
    counts = Counter(kinds.values())
    return max(sorted(kinds), key=lambda site: counts[kinds[site]])


def _kinds(layouts: Mapping[str, SiteLayout]) -> Iterator[tuple[str, str, dict[str, str]]]:
    """For each fact that sites must share: its column, the cure, and each site's word for it."""
    sites = layouts.items()
    yield (
        EDGES,
        "Give every site networks of one kind. If it is only misnamed, import again with --edges.",
        {site: f"{x.edges} edges" for site, x in sites if x.edges != "unknown"},
    )
    same_negatives = "Import every site with the same --negatives."
    signs = {site: "negative edges" if x.signed else "no negative edges" for site, x in sites}
    yield EDGES, same_negatives, signs
    changes = {"zero": "negative edges set to 0", "abs": "the sizes of negative edges"}
    yield (
        EDGES,
        same_negatives,
        {s: changes[x.negatives] for s, x in sites if x.negatives in changes},
    )
    convert = (
        "Convert the matrices at one of them (z is arctanh r), and import again. If they are "
        "alike, say which they are with --correlation."
    )
    names: dict[object, str] = {"r": _R, "z": _Z, False: _R, True: _Z}
    yield EDGES, convert, {s: names[x.correlation] for s, x in sites if x.correlation in names}
    yield EDGES, convert, {s: names[x.exceeds_one] for s, x in sites if x.exceeds_one in names}
    weights = {True: "only 0 and 1", False: "weighted edges"}
    for view in sorted({view for layout in layouts.values() for view in layout.binary_views}):
        yield (
            view,
            "Make the matrices in the same way at both, and import again.",
            {site: weights[view in x.binary_views] for site, x in sites if view in x.views},
        )


def _unshared(layouts: Mapping[str, Layout]) -> list[str]:
    """The regions that some site lacks, if they are so few that the atlas is surely the same."""
    regions = [set(layout.regions) for layout in layouts.values()]
    shared, unshared = set.intersection(*regions), set.union(*regions) - set.intersection(*regions)
    return sorted(unshared) if 2 * len(unshared) <= len(shared) else []


def _name_problems(
    layout: Layout, usual: Layout, reference: str, unshared: Sequence[str]
) -> Iterator[Finding]:
    if set(layout.regions) != set(usual.regions):
        difference = _difference(layout.regions, usual.regions)
        if _bare_names(layout) == _bare_names(usual):
            text = (
                f"it has another hemisphere ({_hemispheres(layout)}) than {reference} "
                f"({_hemispheres(usual)}). Import it again with the same --hemi."
            )
        elif unshared and _may_be_one_atlas(layout, usual):
            text = (
                f"it has other regions than {reference}: {difference}. If the atlas is the same, "
                f"give the study the setting exclude_regions={','.join(unshared)}. If not, import "
                "again with the same --atlas."
            )
        else:
            text = (
                f"it has another atlas ({_atlas(layout)}) than {reference} ({_atlas(usual)}): "
                f"{difference}. Import it again with the same --atlas and --hemi."
            )
        yield problem(REGIONS, text)
    if set(layout.views) != set(usual.views):
        text = (
            f"it has other views than {reference}: {_difference(layout.views, usual.views)}. "
            "Import every site with the same --views, which also names a site's only view."
        )
        yield problem(VIEWS, text)


def has_nameless_regions(layout: Layout) -> bool:
    """Whether the regions of `layout` are only numbered, so that nothing shows their order."""
    return tuple(layout.regions) == numbered("region", len(layout.regions))


def _may_be_one_atlas(layout: Layout, usual: Layout) -> bool:
    """Regions that are merely numbered to another total cannot be matched by their numbers."""
    nameless = has_nameless_regions(layout) and has_nameless_regions(usual)
    return not nameless and len({layout.atlas, usual.atlas} - {""}) < 2


def _bare_names(layout: Layout) -> set[str]:
    return set(map(without_hemisphere, layout.regions))


def _hemispheres(layout: Layout) -> str:
    return " and ".join(sorted(set(map(hemisphere_of, layout.regions)) - {""})) or "not named"


def _atlas(layout: Layout) -> str:
    return f"{layout.atlas or 'unnamed'}, {len(layout.regions)} regions"


def _difference(names: Sequence[str], usual: Sequence[str]) -> str:
    sides = {"it lacks": set(usual) - set(names), "it adds": set(names) - set(usual)}
    return "; ".join(f"{verb} {examples(sorted(side), 6)}" for verb, side in sides.items() if side)
