"""What stand-ins and unfolded edges cost a template.

    python benchmarks/stand_ins.py controls.npz

Each draw gives three sites their people at random, and scores the default method's template on 200
others, with the rules and without them.
"""

import argparse
from unittest.mock import patch

import numpy as np

import augfedcbt
from augfedcbt.disclosure.stand_ins import TemplateScreen
from augfedcbt.studies.template.models.templates import centeredness, geometric_median

HELD_OUT = 200
VIEWS = {"thickness": ("thickness",), "with area": ("thickness", "area"), "all": None}


def excess(sites, held_out):
    """In percent, over the least centeredness that any template has on `held_out`."""
    result = augfedcbt.run(sites, final_fit=True, trust="all")
    networks = held_out.networks / np.float32(result.view_scale)
    floor = centeredness(geometric_median(networks), networks)
    return 100 * (centeredness(result.template, networks) / floor - 1)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohort")
    parser.add_argument("--draws", type=int, default=3)
    arguments = parser.parse_args()
    everyone = augfedcbt.load_cohort(arguments.cohort).complete()
    for name, views in VIEWS.items():
        cohort = everyone.aligned(everyone.regions, views or everyone.views)
        for size in (10, 30, 100):
            scores = []
            for draw in range(arguments.draws):
                order = np.random.default_rng(draw).permutation(len(cohort))
                parts = np.split(order[: 3 * size], 3)
                sites = {site: cohort.select(rows) for site, rows in zip("ABC", parts, strict=True)}
                held_out = cohort.select(order[-HELD_OUT:])
                with patch.object(TemplateScreen, "safe_edges", lambda self: ()):
                    without = excess(sites, held_out)
                scores.append([excess(sites, held_out), without])
            print(name, size, "with and without:", np.mean(scores, axis=0).round(2), flush=True)


if __name__ == "__main__":
    main()
