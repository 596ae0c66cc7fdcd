"""Two samples are equal or differ by enough people, and that holds no ordinary study up."""

import re
import sqlite3
from dataclasses import replace
from pathlib import Path
from shutil import copy

import numpy as np
import pytest
from builders import hospitals, recoded, with_measures
from consortium import Consortium, policy

import augfedcbt
from augfedcbt.disclosure.ledger import LEDGER_FILE, Ledger

TEMPLATE = {"method": "fedmedian", "rounds": 1, "final_fit": True}
CONTRAST = {"analysis": "contrast", "term": "group", "covariates": "age,sex"}
UNWARY = {name: policy(refuse_differencing=False) for name in "ABC"}


def people_at(result):
    return {name: site.count("train") for name, site in result.sites.items()}


def without(cohorts, **gone):
    return {name: c.select(range(gone.get(name, 0), len(c))) for name, c in cohorts.items()}


def total_at_a(result):
    """The sum of A's networks, averaged over views."""
    return result.parts["template"].site_baselines["A"] * people_at(result)["A"]


@pytest.mark.parametrize("count", [2, 3], ids=["alone", "masked"])
def test_two_templates_one_person_apart_give_that_persons_network(tmp_path, count):
    cohorts = hospitals((60, 44, 36)[:count])
    settings = TEMPLATE | {"view_scale": {"view_1": 1, "view_2": 1}}

    def error(folder, policies):
        policies = {name: rules for name, rules in policies.items() if name in cohorts}
        first = Consortium(cohorts, folder, policies).study("first", **settings)
        second = Consortium(without(cohorts, A=1), folder, policies).study("second", **settings)
        difference = total_at_a(first) - total_at_a(second)
        return np.abs(difference - cohorts["A"].networks[0].mean(axis=2)).max()

    assert error(tmp_path / "unwary", UNWARY) < 1e-4
    assert error(tmp_path / "default", {}) > 1


@pytest.mark.parametrize("settings", [TEMPLATE, CONTRAST], ids=["template", "contrast"])
def test_after_two_people_withdraw_the_same_job_runs_with_a_few_more_left_out(tmp_path, settings):
    cohorts = hospitals()
    Consortium(cohorts, tmp_path).study("first", **settings)
    second, third = (
        Consortium(without(cohorts, A=2), tmp_path).study(run, **settings)
        for run in ("second", "third")
    )
    more = 138 - sum(people_at(second).values())
    assert 3 <= more <= (3 if settings is TEMPLATE else 10)
    said = (re.match(r"(\d+) (more )?people were left out", text) for text in second.warnings)
    assert sum(int(match[1]) for match in said if match) == more
    assert third.view_scale == second.view_scale


def test_without_masks_the_covariates_of_the_difference_must_hide_its_people_too(tmp_path):
    cohorts = hospitals((60, 44))
    Consortium(cohorts, tmp_path).study("first", **CONTRAST)
    second = Consortium(without(cohorts, A=2), tmp_path).study("second", **CONTRAST)
    assert 42 <= people_at(second)["A"] <= 55


def test_with_masks_the_pooled_difference_counts(tmp_path):
    cohorts, settings = hospitals(), CONTRAST | {"covariates": "age"}
    first = Consortium(cohorts, tmp_path).study("first", **settings)
    second = Consortium(without(cohorts, A=2, B=2, C=2), tmp_path).study("second", **settings)
    assert people_at(second) == {"A": 58, "B": 42, "C": 34}
    # A site's own effects would show its own difference.
    assert (len(first.contrast.site_estimates), second.contrast.site_estimates) == (3, {})


def test_two_test_fractions_do_not_differ_by_a_person(tmp_path):
    cohorts, settings = hospitals((60,)), {"method": "fedmedian", "rounds": 1}
    sizes = [
        people_at(Consortium(cohorts, tmp_path).study(f"run{n}", **settings, test_fraction=share))
        for n, share in enumerate([0.2, 0.21, 0.19])
    ]
    assert [size["A"] for size in sizes] == [42, 37, 42]


def test_another_seed_has_the_same_people(tmp_path):
    first, second = (
        Consortium(hospitals(), tmp_path).study(f"run{seed}", method="fedmedian", seed=seed)
        for seed in (0, 1)
    )
    assert (people_at(first), first.view_scale) == (people_at(second), second.view_scale)


CHANGES = {
    "a new person": lambda c: (c.select(range(59)), c),
    "renamed too": lambda c: (c.select(range(59)), replace(c, subjects=list(map(str, range(60))))),
    "a scan processed again": lambda c: (
        c,
        with_measures(c.measures * (1 + 0.01 * np.eye(60)[0, :, None, None]), c.covariates, "s0"),
    ),
    "a corrected age": lambda c: (c, recoded(c, age=["20", *c.covariates["age"][1:]])),
}


@pytest.mark.parametrize(
    ("change", "left"),
    [
        ("a new person", 59),
        ("renamed too", 59),
        ("a scan processed again", 49),
        ("a corrected age", 49),
    ],
)
def test_one_changed_person_is_noticed_however_they_changed(tmp_path, change, left):
    cohorts = hospitals()
    before, after = CHANGES[change](cohorts["A"])
    Consortium(cohorts | {"A": before}, tmp_path).study("first", **CONTRAST)
    second = Consortium(cohorts | {"A": after}, tmp_path).study("second", **CONTRAST)
    assert people_at(second)["A"] == left


def test_a_site_too_small_to_hide_a_withdrawal_sits_out(tmp_path):
    cohorts = hospitals((7, 30, 30, 30))
    Consortium(cohorts, tmp_path).study("first", **TEMPLATE)
    second = Consortium(without(cohorts, A=1), tmp_path).study("second", **TEMPLATE)
    assert list(second.sites) == ["B", "C", "D"]
    assert any(warning.startswith("A took no part") for warning in second.warnings)


def test_an_unsafe_past_does_not_bar_a_study_that_adds_no_risk(tmp_path):
    cohorts = hospitals()
    for gone in (0, 1):
        Consortium(without(cohorts, A=gone), tmp_path, UNWARY).study(f"run{gone}", **TEMPLATE)
    assert people_at(Consortium(cohorts, tmp_path).study("again", **TEMPLATE))["A"] == 60


def test_a_study_that_overtakes_another_cannot_differ_from_it_by_one(tmp_path):
    cohorts = hospitals((60,))

    def between(request, replies):
        if request["step"] == "admit":
            Consortium(without(cohorts, A=1), tmp_path).study("quick", **TEMPLATE)

    with pytest.raises(augfedcbt.RunError, match="another study has used nearly the same people"):
        Consortium(cohorts, tmp_path, between=between).study("slow", **TEMPLATE)


def test_a_ledger_of_release_two_still_guards_its_people(tmp_path):
    stored = Path(__file__).parents[1] / "formats" / "2"
    (tmp_path / "A").mkdir()
    path = copy(next((stored / "kit").rglob(LEDGER_FILE)), tmp_path / "A")
    with sqlite3.connect(path) as database:
        (rows,) = database.execute("SELECT COUNT(*) FROM sums").fetchone()
    assert len(Ledger(Path(path)).samples(but_run="")) == rows > 0
    cohort = augfedcbt.load_cohort(stored / "cohorts" / "A.npz")
    result = Consortium({"A": cohort.select(range(1, 40))}, tmp_path).study(**TEMPLATE)
    assert people_at(result)["A"] <= 35
