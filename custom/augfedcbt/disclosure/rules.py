"""The rules that keep one person's values from being solved for. Each is stated here, once.

They close known leaks, and prove nothing. docs/rules.md says what each one prevents.
"""

import numpy as np

from augfedcbt.data.features import median, node_sums

MOST_LEVERAGE = 0.5
PAIR = 2
# The server may read one differently weighted sum for every so many people.
PEOPLE_FOR_A_COLUMN = 3
PEOPLE_FOR_A_REGION = 2
PEOPLE_FOR_BINARY_EDGES = 50
# Of a feature's sum of squares.
MOST_OF_ONE_PERSON = 0.8
# Secret weights that vary more than this would cost a fit too much of its precision.
_MOST_BLUR = 0.25
_ROUNDING = 1e-9


def too_few(counts: np.ndarray, min_subjects: int) -> np.ndarray:
    """Which counts of people are neither nobody nor enough."""
    return (counts > 0.5) & (counts < min_subjects - 0.5)


def departures(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Who departs from the value that half of the people or more share, and that value.

    A sum shows those people alone. Where no value is so common, everyone departs from 0.

    Args:
        values: (people, ...), with NaN where a person has none. That is no departure.
    """
    present, commonest = ~np.isnan(values), median(values)
    same = values == commonest
    shared = same.sum(axis=0) >= np.maximum(present.sum(axis=0) / 2, 2)
    return present & ~(same & shared), np.where(shared, commonest, 0)


def rarer_side(differences: np.ndarray) -> np.ndarray:
    """Of (people, edges) differences `a_i - a_j`, those that have their edge's less common sign.

    The sum of the edges `|a_i - a_j|`, less that of the differences, is a sum over them alone.
    """
    above, below = differences > 0, differences < 0
    fewer_above = above.sum(axis=0) < below.sum(axis=0)
    return (above & fewer_above) | (below & ~fewer_above)


def most_sums(people: int) -> int:
    """How many differently weighted sums of the same people the server may read."""
    return max(people // PEOPLE_FOR_A_COLUMN, 1)


def solvable_edges(people: int, n_regions: int, min_subjects: int) -> bool:
    """Whether the sums of all edges `|a_i - a_j|` could be solved for everyone's measures.

    Each edge weights the people by signs of its own, and there are far more edges than regions.
    """
    return people < PEOPLE_FOR_A_REGION * n_regions and min_subjects > 2


def solvable_binary_edges(people: int, min_subjects: int) -> bool:
    """Whether the sums of edges that are 0 or 1 could be solved for who has each.

    Each is the sum of some people's covariates, and few people have few such subsets.
    """
    return people < PEOPLE_FOR_BINARY_EDGES and min_subjects > 2


def squares_about_mean(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """For each feature of (people, features): the largest squared deviation, and their sum."""
    squares = centred(values, np.zeros(len(values)))
    squares *= squares
    return squares.max(axis=0), squares.sum(axis=0)


def dominates(largest: np.ndarray, total: np.ndarray) -> np.ndarray:
    """Where one person has so much of the squares that a feature's sums give their covariates."""
    return largest > (MOST_OF_ONE_PERSON + _ROUNDING) * total


def leverages(weights: np.ndarray, gram: np.ndarray | None = None) -> np.ndarray:
    """How much of each person's own values some weighted sums give back, from 0 to 1.

    Args:
        weights: (people, sums).
        gram: `weights.T @ weights` over all sites, if the server reads only their total.
    """
    gram = weights.T @ weights if gram is None else gram
    if not gram.size:
        return np.zeros(len(weights))
    inverse = np.linalg.pinv(gram, rcond=1e-10, hermitian=True)
    return np.einsum("ij,ij->i", weights @ inverse, weights)


def too_influential(leverage: np.ndarray, min_subjects: int) -> np.ndarray:
    """Whose leverage is past the limit. A site that accepts groups of two has no such limit."""
    return (leverage > MOST_LEVERAGE + _ROUNDING) & (min_subjects > 2)


def in_small_group(leverage: np.ndarray, min_subjects: int) -> np.ndarray:
    """Whom the plain sums over some samples show as clearly as a sum over too few people would.

    Two samples that differ by k people give each of those a leverage of about 1 / k.
    """
    return leverage * (min_subjects - 1) >= 1 - _ROUNDING


def centred(values: np.ndarray, strata: np.ndarray) -> np.ndarray:
    """(people, ...) `values` less the mean of each person's stratum. A missing value becomes 0."""
    if not len(strata) or (strata != strata[0]).any():
        deviations = np.zeros(values.shape)
        for members in strata == np.unique(strata)[:, None]:
            deviations[members] = centred(values[members], strata[members])
        return deviations
    # Taking one of the values away first leaves exact zeros where all are the same.
    deviations = np.subtract(values, np.fmax.reduce(values, axis=0), dtype=float)
    if not (missing := np.isnan(deviations)).any():
        deviations -= deviations.sum(axis=0) / len(values)
        return deviations
    deviations[missing] = 0
    deviations -= deviations.sum(axis=0) / (len(values) - missing.sum(axis=0)).clip(1)
    deviations[missing] = 0
    return deviations


def singled_out(
    matrix: np.ndarray, members: np.ndarray, strata: np.ndarray, min_subjects: int
) -> np.ndarray:
    """The sets of people whom a regression's sums single out, as (people, sets).

    They are each level's members; those who depart from the rest of their stratum in a level or a
    column; and last those in small strata, whom plain and centred sums together would give.
    Each set must have nobody or enough people in what the server can read.

    Args:
        matrix: The design matrix, (people, columns).
        members: (people, levels), for the levels of all categories.
        strata: Each person's scanner. The sums are centred within it.
    """
    values = np.hstack([members, matrix]).astype(float)
    departing = np.zeros(values.shape, bool)
    for stratum, size in zip(*np.unique(strata, return_counts=True), strict=True):
        if size > 1:
            departing[strata == stratum] = departures(values[strata == stratum])[0]
    in_small_stratum = too_few(np.bincount(strata)[strata], min_subjects)
    return np.column_stack([members, departing, in_small_stratum])


def spread_over_sites(counts: np.ndarray, min_subjects: int) -> np.ndarray:
    """From a site's `counts` of some sets of people, two rows to be added over sites.

    A site can take its own people out of a result, and harmonising can cancel one site's sums. So
    if just one site has more than a pair of some set, the other sites must have nobody or three.
    The totals reach `min_subjects` with two such sites, and with three people at the other sites.
    """
    many = counts > PAIR
    return min_subjects * np.array([many / 2, np.where(many, 0, counts) / (PAIR + 1)])


def in_a_pair(leverage: np.ndarray, min_subjects: int) -> np.ndarray:
    """Whom the sums over several models' levels show alone, or with just one other person."""
    return (leverage >= MOST_LEVERAGE - _ROUNDING) & (min_subjects > 2)


def safe_alone(
    matrix: np.ndarray, members: np.ndarray, strata: np.ndarray, min_subjects: int
) -> np.ndarray:
    """Which people's regression sums one site can release by itself. It may be nobody's.

    Args:
        matrix, members, strata: As for `singled_out`.
    """
    kept = np.arange(len(matrix))
    while len(kept) >= min_subjects:
        sets = singled_out(matrix[kept], members[kept], strata[kept], min_subjects)
        rare = too_few(sets.sum(axis=0), min_subjects)
        # A rare level goes first: without it, the few who depart from it may be all who are left.
        levels = rare & (np.arange(len(rare)) < members.shape[1])
        if rare.any():
            kept = kept[~sets[:, levels if levels.any() else rare].any(axis=1)]
            continue
        deviations = centred(matrix[kept], strata[kept])
        varying = np.linalg.matrix_rank(deviations, tol=1e-8) if deviations.size else 0
        if varying > most_sums(len(kept)):
            break
        leverage = 1 / len(kept) + leverages(deviations)
        if not too_influential(leverage, min_subjects).any():
            return np.isin(np.arange(len(matrix)), kept)
        kept = np.delete(kept, leverage.argmax())
    return np.zeros(len(matrix), bool)


def in_small_gap(present: np.ndarray, min_subjects: int) -> np.ndarray:
    """Who lacks one of (people, features) that only a few people lack."""
    return (~present[:, too_few((~present).sum(axis=0), min_subjects)]).sum(axis=1) > 0


def blurring_weights(
    present: np.ndarray, keys: np.ndarray, few: np.ndarray, people_in_total: int, min_subjects: int
) -> np.ndarray:
    """Secret weights of mean 1, for sums over those who have a feature that others lack.

    Such a sum differs from the full one by those who lack it. The weights add as much to that
    difference as `min_subjects - 1` other people would.

    Args:
        present: (people, features).
        keys: (people, an odd number) of secret values, of mean 0 and variance 1.
        few: Who is `in_small_gap` among any features, these or others.

    Returns:
        (people, features), with 0 for whoever is missing.
    """
    company, few = min_subjects - 1, few | in_small_gap(present, min_subjects)
    # All edges of a region have one gap.
    gaps = np.ascontiguousarray(np.packbits(present, axis=0).T)
    _, first, alike = np.unique(
        gaps.view(f"V{gaps.shape[1]}")[:, 0], return_index=True, return_inverse=True
    )
    weights = present * _blur(~present[:, first], few, keys[:, 1:], company)[:, alike]
    # A site with very few people cannot hide one of them, so those without the gap add a little.
    for_others = present.all(axis=0) * (people_in_total > len(keys)) * keys[:, :1]
    weights += for_others * np.sqrt(min(company / people_in_total, _MOST_BLUR))
    return weights * present.sum(axis=0) / weights.sum(axis=0).clip(_ROUNDING)


def _blur(missing: np.ndarray, few: np.ndarray, keys: np.ndarray, company: int) -> np.ndarray:
    """Each of the `few` puts a factor of their own on all weights, wherever they are missing.

    So no mixture of features or runs has such a person without their factor. Weights that were new
    for each gap could be averaged away. The others in a gap share one factor.
    """
    of_absence, of_company = np.split(keys, 2, axis=1)
    variance = min(company / len(keys), _MOST_BLUR)

    def factors(absences: np.ndarray, variance: np.ndarray | float) -> np.ndarray:
        """The sine makes those of two absences unrelated, even if one is a part of the other."""
        return 1 + np.sqrt(2 * variance) * np.sin(100 * of_company @ absences)

    # Where too many factors meet, they give way to one for that gap.
    most, absences = max(_MOST_BLUR, 2 * variance), of_absence[few].T
    kept = most / np.maximum(missing[few].sum(axis=0) * variance, most)
    weights = np.exp(kept * (np.log(factors(absences, variance)) @ missing[few]))
    weights *= factors(absences @ missing[few], (1 - kept) * _MOST_BLUR)
    return weights * factors(of_absence[~few].T @ missing[~few], variance)


def blurred_strengths(
    edges: np.ndarray, weights: np.ndarray, with_gaps: np.ndarray, lacking: np.ndarray
) -> np.ndarray:
    """(people, R) sums of each region's edges, which give no more of an edge than its own sums do.

    A strength, less its whole edges, leaves those with gaps. So they enter with their secret
    weights, and the site's mean in a gap is taken off again, as it may be a single person's value.

    Args:
        edges: (people, edges), with NaN in the gaps.
        weights: (people, edges), `blurring_weights` where anyone in the study has a gap, or else 1.
        with_gaps: (R,), the strengths that will have such weights of their own.
        lacking: (people, R), who lacks those.
    """
    known, missing = np.nan_to_num(edges), np.isnan(edges)
    mean = (weights * known).sum(axis=0) / weights.sum(axis=0).clip(_ROUNDING)
    fills = node_sums(missing * mean)
    sums = np.where(with_gaps, node_sums(known) + fills, node_sums(mean + weights * (known - mean)))
    sums -= (fills * ~lacking).sum(axis=0) / (~lacking).sum(axis=0).clip(1)
    return np.where(lacking, np.nan, sums)


def blurred_counts(counts: np.ndarray, min_subjects: int, chance: np.ndarray) -> np.ndarray:
    """A site's `counts`, so that their total over sites tells little but whether it is enough.

    Exact counts before and after one person is left out would give that person's levels. The total
    of these exceeds `min_subjects - 1` just when the true total does, and is 0 just when that is.

    Args:
        chance: Secret numbers from 0 to 1, one for each count.
    """
    few = counts * (1 - 0.98 * chance / min_subjects)
    return np.where(counts >= min_subjects, min_subjects * (1 + 99 * chance), few)


def lower_bounds(counts: np.ndarray, min_subjects: int) -> np.ndarray:
    """A site's `counts`, rounded down to odd numbers so that no total of them is a small count."""
    return np.where(counts >= min_subjects, min_subjects, (counts - (counts + 1) % 2).clip(0))
