"""What the robust errors of morphological edges show of a person, and what pooling them costs.

`recovery` draws consortia of ABIDE-I sites, with no rule applied. From the weighted and the plain
squares of regions and edges it guesses the regions of the person whose weight stands out most.
`withheld` runs default contrasts, counts the edges that they leave out, and sets any pooled errors
against HC2's.
"""

import argparse
from dataclasses import replace
from pathlib import Path
from unittest.mock import patch

import numpy as np
import pandas as pd

import augfedcbt
from augfedcbt.data.features import as_networks, differences
from augfedcbt.disclosure import robust_weights, rules

COLUMNS = ["DX_GROUP", "AGE_AT_SCAN", "SEX"]
LARGEST = ["NYU", "UM_1", "USM"]


def everyone_at(folder, hemi):
    options = {"participants": Path(folder) / "phenotipic_combined.csv", "split_by": "SITE_ID"}
    groups = augfedcbt.import_cohort(folder, hemi=hemi, **options).groups
    return {site: cohort.complete() for site, cohort in groups.items()}


def guess(of_regions, of_edges, weights):
    """A person's residuals, from the weighted and the plain sums of squares of these residuals.

    A folded edge varies less than the difference of its regions. To be generous, each edge is
    scaled to that difference, and the regions' covariance is taken as known.
    """
    first, second = np.triu_indices(of_regions.shape[1], 1)
    apart, sizes = weights - weights.mean(), of_regions.std(axis=0)
    regions = apart @ of_regions**2
    edges = apart @ of_edges**2 * differences(of_regions).var(axis=0) / of_edges.var(axis=0)
    matrix = np.diag(regions)
    matrix[first, second] = matrix[second, first] = (regions[first] + regions[second] - edges) / 2
    values, vectors = np.linalg.eigh(np.corrcoef(of_regions.T))
    roots = np.sqrt(values + 0.3)
    whitened = (vectors / roots).T @ (matrix / np.outer(sizes, sizes)) @ (vectors / roots)
    return vectors * roots @ np.linalg.eigh(whitened)[1][:, -1]


def trial(cohorts, view, term, random):
    strata = np.repeat(range(len(cohorts)), [len(cohort) for cohort in cohorts])
    group, age, sex = (np.concatenate([c.covariates[n] for c in cohorts]) for n in COLUMNS)
    design = np.column_stack([group == "Autism", age.astype(float), sex == "Male"])
    design = rules.centred(design, strata)
    inverse, leverage = np.linalg.pinv(design), 1 / np.bincount(strata)[strata]
    weights = inverse[term] ** 2 / (1 - leverage - rules.leverages(design))
    measures = np.vstack([c.measures[..., c.views.index(view)] for c in cohorts])
    centred = (rules.centred(v, strata) for v in (measures, np.abs(differences(measures))))
    of_regions, of_edges = (values - design @ (inverse @ values) for values in centred)
    people, person = of_regions / of_regions.std(axis=0), weights.argmax()
    likeness = np.abs(np.corrcoef(guess(of_regions, of_edges, weights), people)[0, 1:])
    components = np.linalg.eigh(people.T @ people)[1].T[-3:]
    five = people[[person, *random.choice(len(people), 4)]].sum(axis=0)
    share = (weights[person] - weights.mean()) ** 2 / (len(weights) * weights.var())
    ratios = weights @ of_edges**2 / of_edges.var(axis=0)
    by_region = as_networks(ratios).sum(axis=1)
    return {
        "regions x share": measures.shape[1] * share,
        "that person": likeness[person],
        "that person, by pooled sums": abs(np.corrcoef(by_region, people[person])[0, 1]),
        "anyone": likeness.max(),
        "anyone, by plain squares": np.abs(np.corrcoef(components, people)[:3, 3:]).max(),
        "in a sum of five": abs(np.corrcoef(five, people[person])[0, 1]),
    }


def recovery(by_hemisphere, draws):
    random, trials = np.random.default_rng(0), []
    while len(trials) < draws:
        sites = by_hemisphere[random.choice(list(by_hemisphere))]
        cohorts = [sites[s] for s in random.choice(list(sites), random.choice([3, 4, 6]), False)]
        if not rules.solvable_edges(sum(map(len, cohorts)), len(cohorts[0].regions), 5):
            view, term = random.choice(["area", "thickness"]), random.integers(2)
            trials.append(trial(cohorts, view, term, random))
    table = pd.DataFrame(trials)
    bands = table.groupby(pd.cut(table.pop("regions x share"), [0, 2, 3, 4, 6, 10, 100]))
    print(bands.size().to_string(), bands.quantile([0.5, 0.9]).unstack().round(2).to_string())


def edges_of(cohorts, term):
    result = augfedcbt.run(cohorts, analysis="contrast", term=term, covariates=",".join(COLUMNS))
    return result.contrast.first.blocks["edges"]


def withheld(sites):
    for cohorts in ({name: sites[name] for name in LARGEST}, sites):
        study = f"{len(sites[LARGEST[0]].regions)} regions, {len(cohorts)} sites"
        bare = {name: replace(cohort, measures=None) for name, cohort in cohorts.items()}
        for kind, given, term in [
            *(("with measures", cohorts, term) for term in COLUMNS[:2]),
            ("without measures", bare, COLUMNS[1]),
        ]:
            edges = edges_of(given, term)
            print(f"{study}, {term}, {kind}: {edges.withheld.mean():.1%} withheld", flush=True)
            if edges.pooled_views:
                with patch.object(robust_weights, "MOST_REGIONS_TIMES_SHARE", np.inf):
                    exact = edges_of(given, term).error
                ratios = edges.error[exact > 0] / exact[exact > 0]
                print("  over HC2, at 5, 50 and 95%:", np.percentile(ratios, [5, 50, 95]).round(2))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("abide")
    parser.add_argument("part", choices=["recovery", "withheld"])
    parser.add_argument("--draws", type=int, default=1000)
    arguments = parser.parse_args()
    by_hemisphere = {hemi: everyone_at(arguments.abide, hemi) for hemi in ("rh", "both")}
    if arguments.part == "recovery":
        recovery(by_hemisphere, arguments.draws)
    else:
        for sites in by_hemisphere.values():
            withheld(sites)
