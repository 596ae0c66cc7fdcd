"""Counts and sums over nearly the same people, in two runs or in one, describe nobody."""

import numpy as np
import pytest
from builders import hospitals, people, recoded
from consortium import Consortium
from hypothesis import given
from hypothesis import strategies as st

from augfedcbt.disclosure import differencing, rules
from augfedcbt.federation.server.coordinator import Server
from augfedcbt.studies.common import admission, covariates, turnover
from augfedcbt.studies.common.turnover import TURNOVER, without_few_changes

CONTRAST = {"analysis": "contrast", "term": "group", "covariates": "age,sex"}
PLAN = CONTRAST | {"models": {"all": {}, "men": {"where": ["sex=M"], "covariates": "age"}}}


def read_by_server(monkeypatch, cohorts, folder, run, **settings):
    """All that the server can read after the opening checks: replies, and totals under masks."""
    read = []

    def listen(call, server, step, *arguments, **options):
        found = call(server, step, *arguments, **options)
        replies = found if isinstance(found, dict) else found.own | {"all": found.value}
        if step.task != "describe":
            read.extend((step.name, site, dict(replies[site])) for site in sorted(replies))
        return found

    with monkeypatch.context() as patch:
        for name in ("ask", "total"):
            call = getattr(Server, name)
            patch.setattr(Server, name, lambda *a, call=call, **o: listen(call, *a, **o))
        Consortium(cohorts, folder).study(run, **settings)
    return read


def without(cohort, *rows):
    return cohort.select([row for row in range(len(cohort)) if row not in rows])


@pytest.mark.parametrize("count", [2, 3], ids=["alone", "masked"])
def test_counts_before_and_after_a_withdrawal_give_that_persons_levels(
    monkeypatch, tmp_path, count
):
    cohorts = hospitals((70, 44, 36)[:count])
    first_to_go = np.argsort(differencing.identities(cohorts["A"])["scan"])[:5]
    by_sex = {cohorts["A"].covariates["sex"][row]: row for row in first_to_go}

    def second_run(folder, sex):
        Consortium(cohorts, folder).study("first", **PLAN)
        fewer = cohorts | {"A": without(cohorts["A"], by_sex[sex])}
        read = read_by_server(monkeypatch, fewer, folder, "second", **PLAN)
        # These are keyed by the whole cohort, and tell nothing to someone who lacks it.
        secret = {"export", "sets", "spread", "matches"}
        return [
            (step, site, {name: value for name, value in reply.items() if name not in secret})
            for step, site, reply in read
            if step != "level_bins"
        ]

    def men_counted(read):
        tally = next(reply for step, site, reply in read if (step, site) == ("tally", "all"))
        return [round(counts[0]) for counts in tally["people"].values()][-1]

    np.testing.assert_equal(*(second_run(tmp_path / sex, sex) for sex in "FM"))
    monkeypatch.setattr(turnover, "without_few_changes", lambda who, *_: range(len(who["scan"])))
    men = sum(cohort.covariates["sex"].count("M") for cohort in cohorts.values())
    shown = [men_counted(second_run(tmp_path / f"unhidden {sex}", sex)) for sex in "FM"]
    assert shown == [men, men - 1]


def test_newcomers_do_not_hide_a_withdrawal(tmp_path):
    cohorts = hospitals((70, 44, 36))
    Consortium(cohorts | {"A": cohorts["A"].select(range(50))}, tmp_path).study("first", **CONTRAST)
    later = Consortium(cohorts | {"A": without(cohorts["A"], 0)}, tmp_path).study(**CONTRAST)
    assert later.exclusions[TURNOVER] == 4
    flow = later.tables()["participants/flow"]
    assert (flow["remaining"].iloc[0], flow["step"].iloc[1]) == (149, TURNOVER)


def test_a_few_newcomers_at_each_of_many_sites_all_take_part(tmp_path):
    cohorts = hospitals((24,) * 6)
    earlier = {name: cohort.select(range(20)) for name, cohort in cohorts.items()}
    Consortium(earlier, tmp_path).study("first", **CONTRAST)
    assert Consortium(cohorts, tmp_path).study(**CONTRAST).contrast.first.people == 144


@given(st.lists(st.sets(st.integers(0, 29), min_size=20), min_size=2, max_size=4))
def test_nobody_or_five_have_left_or_joined_each_earlier_cohort(exports):
    counted = []
    for export in exports:
        who = {unit: [f"person {n}" for n in sorted(export)] for unit in differencing.UNITS}
        now = differencing.members_at(who, without_few_changes(who, counted, 5))
        for then in counted if now not in counted else ():
            before, after = set(then["person"]), set(now["person"])
            assert len(after - before) not in range(1, 5)
            assert len(before - after) not in range(1, 5) or not before & after
        counted.append(now)


def cross_products(monkeypatch, cohorts, folder, run, **settings):
    read = read_by_server(monkeypatch, cohorts, folder, run, **settings, features="measures")
    return next(sums for step, site, sums in read if (step, site) == ("contrast_sums", "all"))


def likeness(guess, cohort, row):
    deviation = (cohort.measures[row] - cohort.measures.mean(axis=0)).T
    return abs(np.corrcoef(guess.ravel(), deviation.ravel())[0, 1])


def test_a_site_that_stays_away_leaves_its_only_woman_in_the_difference(monkeypatch, tmp_path):
    cohorts = hospitals((60, 44, 36, 30), n_regions=30)
    cohorts["D"] = recoded(cohorts["D"], sex=["F"] + ["M"] * 29)

    def found(folder):
        first, second, third = (
            cross_products(monkeypatch, {s: cohorts[s] for s in sites}, folder, run, **CONTRAST)
            for run, sites in {"first": "ABCD", "second": "ABC", "third": "ABC"}.items()
        )
        np.testing.assert_equal(second, third)
        difference = first["cross"]["measures"] - second["cross"]["measures"]
        return likeness(difference[:, 1], cohorts["D"], 0)

    assert found(tmp_path / "default") < 0.65
    monkeypatch.setattr(differencing, "cover_needed", lambda *_: {})
    assert found(tmp_path / "without") > 0.999


def test_sites_that_have_just_one_level_each_cannot_cover_for_it(tmp_path):
    cohorts = hospitals((60, 44, 36, 30))
    for name, group in {"A": ["patient"] * 60, "B": ["control"] * 44}.items():
        cohorts[name] = recoded(cohorts[name], group=group)
    settings = CONTRAST | {"covariates": [], "features": "measures"}
    Consortium(cohorts, tmp_path).study("first", **settings)
    result = Consortium({name: cohorts[name] for name in "ABC"}, tmp_path).study(**settings)
    assert [site.count("train") for site in result.sites.values()] == [60, 44, 28]


def test_a_study_that_ran_before_loses_nobody_after_one_with_more_sites(tmp_path):
    cohorts, settings = hospitals((60, 44, 36, 30)), CONTRAST | {"features": "measures"}
    results = [
        Consortium({s: cohorts[s] for s in sites}, tmp_path).study(f"run{n}", **settings)
        for n, sites in enumerate(["ABC", "ABCD", "ABC"])
    ]
    assert [result.contrast.first.people for result in results] == [140, 170, 140]


def test_the_site_that_leaves_out_more_people_is_the_one_that_a_rare_level_has_left(
    monkeypatch, tmp_path
):
    cohorts, settings = hospitals((30,) * 5), CONTRAST | {"covariates": [], "features": "measures"}

    def sites_that_lose_more(folder):
        Consortium(cohorts, folder).study("first", **settings)
        # A patient leaves C, and a control each of the others.
        fewer = {name: without(cohort, int(name == "C")) for name, cohort in cohorts.items()}
        later = Consortium(fewer, folder).study(**settings)
        return [name for name, site in later.sites.items() if site.count("train") < 29]

    assert sites_that_lose_more(tmp_path / "default") == list("ABCDE")
    monkeypatch.setattr(admission, "hidden_in_total", lambda server: False)
    assert sites_that_lose_more(tmp_path / "without") == ["C"]


def test_one_corrected_age_beside_a_new_column_gives_that_persons_scan(monkeypatch, tmp_path):
    cohorts = hospitals(n_regions=30)
    ages = np.array(cohorts["A"].covariates["age"], float) + 5 * np.eye(60)[0]
    corrected = cohorts | {"A": recoded(cohorts["A"], age=ages, hand=["right"] * 60)}

    def found(folder):
        first, second = (
            cross_products(monkeypatch, sites, folder, run, **CONTRAST)["cross"]["measures"][:, 0]
            for run, sites in {"first": cohorts, "second": corrected}.items()
        )
        # Each study has its own unit of age.
        change = second - first * np.sum(first * second) / np.sum(first * first)
        return likeness(change, cohorts["A"], 0)

    assert found(tmp_path / "default") < 0.7
    monkeypatch.setattr(differencing, "_corrected", lambda *_: [])
    assert found(tmp_path / "without") > 0.8


def test_a_plan_runs_again_after_each_of_three_withdrawals(tmp_path):
    cohorts = hospitals((90, 44, 36))
    models = PLAN["models"] | {"young": {"where": ["age<18"], "covariates": "age"}}
    settings = PLAN | {"models": models, "features": "measures"}
    for gone in range(4):
        fewer = cohorts | {"A": without(cohorts["A"], *range(gone))}
        result = Consortium(fewer, tmp_path).study(f"run{gone}", **settings)
        assert result.contrast.first.people >= 170 - 15 * gone


def test_two_masked_fits_five_people_apart_give_the_oldest_of_them(monkeypatch):
    cohorts = hospitals(n_regions=30)
    ages = np.array(cohorts["A"].covariates["age"], float)
    ages[[0, 2, 4, 6, 8]] = [30, 19, 19, 19, 19]
    cohorts["A"] = recoded(cohorts["A"], age=ages)
    for name, cohort in cohorts.items():
        holes = np.random.default_rng(len(cohort)).integers(20, 90, len(cohort)).astype(str)
        holes[[0, 2, 4, 6, 8] if name == "A" else []] = ""
        cohorts[name] = recoded(cohort, SurfaceHoles=holes)

    def found():
        sums = cross_products(monkeypatch, cohorts, None, "run", **CONTRAST | {"covariates": "age"})
        plain, adjusted = (sums["cross"][key] for key in ("measures", "train+quality/measures"))
        return likeness((plain - adjusted[:, :2])[:, 0], cohorts["A"], 0)

    assert found() < 0.75
    monkeypatch.setattr(differencing, "_heavy_in_a_difference", lambda *_: [])
    assert found() > 0.95


def test_harmonising_reweights_sites_and_gives_the_only_woman_of_one(monkeypatch):
    cohorts = {
        name: people(40, seed, shift, n_regions=30, sex=sex)
        for seed, (name, shift, sex) in enumerate(
            [
                ("A", 1, ["F"] + ["M"] * 39),
                ("B", 0, ["F", "F", "M", "M"] * 10),
                ("C", 0, ["M"] * 40),
            ]
        )
    }
    settings = CONTRAST | {"harmonize": True, "features": "measures", "trust": "all"}

    def found():
        read = read_by_server(monkeypatch, cohorts, None, "run", **settings)
        before, after = (
            next(sums for step, site, sums in read if (step, site) == (name, "all"))["cross"]
            for name in ("combat_sums", "contrast_sums")
        )
        before, after = before["measures"][:, 1].ravel(), after["measures"][:, 1].ravel()
        # B's women are in both with nearly one ratio, so that the rest is A's woman.
        return max(likeness(after - ratio * before, cohorts["A"], 0) for ratio in np.r_[0.5:2:0.02])

    assert found() < 0.5
    monkeypatch.setattr(covariates, "_lone", lambda *_: [])
    assert found() > 0.8


def test_a_site_that_takes_its_own_people_out_of_the_result_has_the_only_other_woman(monkeypatch):
    sexes = {"A": ["F"] + ["M"] * 39, "B": ["F", "F", "M", "M"] * 10, "C": ["M"] * 40}
    cohorts = {s: people(40, n, n_regions=30, sex=sexes[s]) for n, s in enumerate(sexes)}
    women = np.equal(sexes["B"], "F")
    of_b = np.tensordot(women - women.mean(), cohorts["B"].measures, 1).T

    def found():
        result = Consortium(cohorts).study(analysis="contrast", term="sex", reference="M")
        effects = result.contrast.first.blocks["measures"].effect[0]
        return likeness(effects * (40 * women.var() + 39 / 40) - of_b, cohorts["A"], 0)

    assert found() < 0.5
    monkeypatch.setattr(covariates, "_lone", lambda *_: [])
    assert found() > 0.999


def test_someone_alone_on_a_scanner_is_in_the_plain_sums_and_not_the_centred_ones(monkeypatch):
    cohorts = hospitals((60, 44))
    cohorts["A"] = recoded(cohorts["A"], scanner=["new"] + ["old"] * 59)
    settings = CONTRAST | {"covariates": "age", "features": "measures"}

    def age_of_lone_control():
        sites = Consortium(cohorts)
        spread = sites.study(**settings).contrast.first.covariates[0].spread
        gram = sites.replies("covariate_sums")[0]["A"]["gram"]["train"]
        counts, ages = sites.replies("table_sums")[0]["A"]["sums"]["age"][:, :2].T
        # The centred sums give the groups' difference in age among everyone else.
        others = ages[1] / counts[1] - spread * gram[0, 1] / gram[1, 1]
        return ages[0] - (counts[0] - 1) * others

    age = float(cohorts["A"].covariates["age"][0])
    assert abs(age_of_lone_control() - age) > 0.5
    sets = rules.singled_out
    monkeypatch.setattr(rules, "singled_out", lambda *model: sets(*model[:3], 1))
    assert age_of_lone_control() == pytest.approx(age)


def test_under_masks_they_stay_and_two_sites_keep_their_own_table():
    cohorts = hospitals((60, 44, 36, 30))
    cohorts["A"] = recoded(cohorts["A"], scanner=["new"] + ["old"] * 59)
    result = Consortium(cohorts).study(**CONTRAST, features="measures")
    assert result.contrast.first.people == 170
    assert list(result.parts["participants"].by_site) == ["A", "B"]
