"""How many people a study loses when it is run again after one person has withdrawn.

    python benchmarks/withdrawals.py SITES/*.npz --config PLAN

Each draw starts with empty ledgers, runs the study, takes someone out of a site, and runs it again.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

import augfedcbt
from augfedcbt.federation.local import LocalSites
from augfedcbt.settings.files import read_yaml
from augfedcbt.studies.catalog import plan_study, stored_study


def people(cohorts, folder, settings):
    result = LocalSites(cohorts, stored_study, folder).run(plan_study(settings))
    return np.array(list(result.parts["participants"].people.values()))


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+", type=Path)
    parser.add_argument("--config", type=Path, required=True)
    parser.add_argument("--draws", type=int, default=10)
    arguments = parser.parse_args()
    cohorts = {path.stem: augfedcbt.load_cohort(path) for path in arguments.cohorts}
    settings, random = read_yaml(arguments.config), np.random.default_rng(0)
    for site in random.choice(sorted(cohorts), arguments.draws):
        staying = np.sort(random.permutation(len(cohorts[site]))[1:])
        with tempfile.TemporaryDirectory() as folder:
            before = people(cohorts, Path(folder), settings)
            after = people(cohorts | {site: cohorts[site].select(staying)}, Path(folder), settings)
        print(f"{site}: the models lose {before - after} of {before}", flush=True)


if __name__ == "__main__":
    main()
