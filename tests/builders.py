"""Small cohorts and settings that tests share."""

import numpy as np

from augfedcbt.data.cohort import Cohort, morphological_networks

QUICK = {"rounds": 4, "local_steps": 2, "generator_steps": 3, "widths": [6, 4, 3]}
QUICK_OPTIONS = ["--set=rounds=4", "--set=local_steps=2", "--set=generator_steps=3"]
QUICK_OPTIONS += ["--set=widths=6,4,3"]


def random_networks(n_subjects, n_regions=8, n_views=6, seed=0):
    typical = np.random.default_rng(99).normal(size=(n_regions, n_views))
    noise = np.random.default_rng(seed).normal(scale=0.3, size=(n_subjects, n_regions, n_views))
    return morphological_networks(typical + noise)


def small_cohort(n_subjects=20, seed=0, n_regions=8, n_views=6):
    return Cohort.from_array(random_networks(n_subjects, n_regions, n_views, seed))


def small_sites(sizes=(30, 22, 20)):
    return {
        name: small_cohort(size, seed)
        for seed, (name, size) in enumerate(zip("ABCDEF", sizes, strict=False))
    }


def saved(cohorts, folder):
    for name, cohort in cohorts.items():
        cohort.save(folder / f"{name}.npz")
    return [folder / f"{name}.npz" for name in cohorts]


def assert_same_templates(result, expected):
    assert result.templates.keys() == expected.templates.keys()
    for name, template in expected.templates.items():
        np.testing.assert_array_equal(result.templates[name], template)
