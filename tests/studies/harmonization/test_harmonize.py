import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from builders import hospitals, people, recoded, with_measures
from consortium import Consortium
from neuroCombat import neuroCombat

import augfedcbt
from augfedcbt.cli.subjects import harmonize

SETTINGS = {"method": "fedmedian", "rounds": 2, "harmonize": True, "covariates": "age,sex"}


def pooled_combat(cohorts, values):
    table = pd.concat(pd.DataFrame(c.covariates).assign(site=n) for n, c in cohorts.items())
    table = table.astype({"age": float}).drop(columns="group").reset_index(drop=True)
    with warnings.catch_warnings(action="ignore"):
        return neuroCombat(values.T, table, "site", ["sex"], ["age"])["data"].T


@pytest.mark.parametrize(("measures", "secure"), [(True, False), (True, True), (False, False)])
def test_it_matches_pooled_neurocombat(tmp_path, measures, secure):
    cohorts = hospitals(n_regions=12)
    if not measures:
        # Squared, the edges are no longer differences, so none is withheld as folded.
        cohorts = {
            n: replace(c, networks=c.networks**2, measures=None, signed=True)
            for n, c in cohorts.items()
        }
    Consortium(cohorts, tmp_path).study(**SETTINGS, final_fit=True, secure=secure)
    ours = [augfedcbt.load_cohort(tmp_path / name / "run" / "harmonized.npz") for name in cohorts]

    def values(some, view):
        own = [c.measures if measures else c.networks[:, *np.triu_indices(12, 1)] for c in some]
        return np.concatenate(own)[..., view].astype(float)

    for view in (0, 1):
        before = values(cohorts.values(), view)
        expected = pooled_combat(cohorts, before)
        assert np.abs((before - expected) / expected.std(axis=0)).max() > 0.3
        assert np.abs((values(ours, view) - expected) / expected.std(axis=0)).max() < 0.001


def test_held_out_people_show_the_sites_share_and_never_reach_the_fit():
    cohorts = hospitals((200, 150, 150), n_regions=12)
    sites = Consortium(cohorts)
    result = sites.study(**SETTINGS)
    model = result.parts["harmonization"]
    assert model.held_out
    assert model.site_variance[0].min() > 0.5
    assert model.site_variance[1].max() < 3 * model.by_chance
    for name, endpoint in sites.endpoints.items():
        rows = endpoint._opened[1].site.data.groups["test"].rows
        cohorts[name].measures[rows] *= 2
        cohorts[name].networks[rows] *= 2
    np.testing.assert_array_equal(Consortium(cohorts).study(**SETTINGS).template, result.template)


def test_a_new_site_fits_on_its_controls_and_keeps_its_patients_difference(tmp_path):
    augfedcbt.run(hospitals(), **SETTINGS).save(tmp_path / "run")
    controls, usual = people(200, seed=7, shift=0.5), people(200, seed=8)
    patients = with_measures(controls.measures - 0.15, controls.covariates)
    with pytest.raises(augfedcbt.InputError, match="Give --calibrate"):
        augfedcbt.harmonize(tmp_path / "run", patients)
    own = augfedcbt.harmonize(tmp_path / "run", controls, calibrate=controls)
    assert np.abs(own.measures.mean(axis=0) - usual.measures.mean(axis=0)).max() < 0.12
    augfedcbt.harmonize(tmp_path / "run", patients, tmp_path / "out.npz", calibrate=controls)
    gap = augfedcbt.load_cohort(tmp_path / "out.npz").measures - own.measures
    assert -0.16 < gap.min() <= gap.max() < -0.08
    with pytest.raises(augfedcbt.InputError, match="overwrite an input"):
        augfedcbt.harmonize(tmp_path / "run", tmp_path / "out.npz", tmp_path / "out.npz")


def test_a_site_that_took_part_keeps_its_patients_difference_without_calibrating(tmp_path):
    sites = hospitals()
    Consortium(sites, tmp_path).study(**SETTINGS)
    result, copy = augfedcbt.run(sites, **SETTINGS), tmp_path / "B" / "run"
    controls = augfedcbt.load_cohort(copy / "harmonized.npz")
    patients = with_measures(1.001 * sites["B"].measures - 0.15, sites["B"].covariates)
    for source, cohort in ((copy, patients), (result, replace(patients, sites=["B"] * 44))):
        gap = augfedcbt.harmonize(source, cohort).measures - controls.measures
        assert -0.17 < gap.min() <= gap.max() < -0.1
    np.testing.assert_allclose(augfedcbt.harmonize(result, sites["B"]).measures, controls.measures)
    with pytest.raises(augfedcbt.InputError, match="harmonised already"):
        augfedcbt.harmonize(copy, controls)


def test_a_harmonised_template_scores_only_harmonised_scans():
    run = augfedcbt.run(sites := hospitals(), **SETTINGS)
    new = people(30, seed=7, shift=0.5)
    with pytest.raises(augfedcbt.InputError, match="Give --calibrate"):
        augfedcbt.score(run, new)
    for cohort, controls in ((new, new), (sites["B"], None)):
        done = augfedcbt.harmonize(run, cohort, calibrate=controls)
        np.testing.assert_array_equal(
            augfedcbt.score(run, done).cbts, augfedcbt.score(run, cohort, calibrate=controls).cbts
        )


def test_a_missing_region_stays_missing_and_costs_nothing_else():
    run, whole = augfedcbt.run(hospitals(), **SETTINGS), people(60, seed=7, shift=0.5)
    measures = whole.measures.copy()
    measures[0, 2] = np.nan
    gapped = with_measures(measures, whole.covariates)
    ours, expected = (augfedcbt.harmonize(run, c, calibrate=c).measures for c in (gapped, whole))
    np.testing.assert_allclose(ours, np.where(np.isnan(measures), np.nan, expected), atol=0.01)


def test_a_slip_among_the_controls_or_a_code_for_an_age_changes_nobody_else():
    run, site = augfedcbt.run(hospitals(), **SETTINGS), people(60, seed=7, shift=0.5)
    measures, ages = site.measures.copy(), site.covariates["age"]
    measures[0, 2, 0] *= 10
    bad = recoded(with_measures(measures, site.covariates), age=[ages[0], "999", *ages[2:]])
    ours, expected = (augfedcbt.harmonize(run, c, calibrate=c).measures for c in (bad, site))
    np.testing.assert_allclose(ours[2:], expected[2:], atol=0.02)
    np.testing.assert_allclose(ours[1], expected[1], atol=0.1)


def test_other_units_versions_or_orders_are_refused():
    def edges_alone(cohort, order=slice(None)):
        return replace(cohort, networks=cohort.networks[:, order][:, :, order], measures=None)

    sites = {name: edges_alone(c) for name, c in hospitals(n_regions=20).items()}
    run, site = augfedcbt.run(sites, **SETTINGS), edges_alone(people(30, seed=7, n_regions=20))
    months = recoded(site, age=[12 * float(age) for age in site.covariates["age"]])
    six, seven = (recoded(site, FreeSurferVersion=[v] * 30) for v in ("6.0.1", "7.4.1"))
    shuffled = edges_alone(site, np.random.default_rng(0).permutation(20))
    cases = {"other units": (months, months), "one version": (six, seven)}
    for message, (scans, controls) in (cases | {"another order": (shuffled, shuffled)}).items():
        with pytest.raises(augfedcbt.InputError, match=message):
            augfedcbt.harmonize(run, scans, calibrate=controls)
    assert len(augfedcbt.harmonize(run, site, calibrate=site)) == 30


def test_edges_that_were_not_negative_stay_so(tmp_path):
    cohorts = {name: replace(c, measures=None) for name, c in hospitals().items()}
    assert augfedcbt.harmonize(augfedcbt.run(cohorts, **SETTINGS), cohorts["B"]).networks.min() == 0


def test_a_cohort_of_several_sites_is_not_taken_for_one():
    one = people(40, seed=7)
    two = replace(one, sites=["X", "Y"] * 20)
    harmonized = augfedcbt.run(hospitals(), **SETTINGS)
    norms = augfedcbt.run(hospitals(), analysis="norms", covariates="age,sex")
    for use, run in ((augfedcbt.harmonize, harmonized), (augfedcbt.score, norms)):
        for cohort, controls in ((two, None), (one, two)):
            with pytest.raises(augfedcbt.InputError, match=r"2 sites .*--split-by"):
                use(run, cohort, calibrate=controls)


def test_harmonize_and_import_name_their_file_alike_and_say_whom_it_replaced(tmp_path, capsys):
    augfedcbt.run(hospitals(), **SETTINGS).save(tmp_path / "run")
    people(30, seed=7).save(first := tmp_path / "first.npz")
    people(20, seed=8).save(second := tmp_path / "second.npz")
    for _ in range(2):
        harmonize(tmp_path / "run", first, tmp_path / "out", first)
    assert "replaced" not in capsys.readouterr().out
    harmonize(tmp_path / "run", second, tmp_path / "out", second)
    assert "out.npz replaced a cohort that held 30 other" in capsys.readouterr().out
    notes = augfedcbt.import_cohort(first, tmp_path / "out").notes
    assert any("out.npz replaced a cohort that held 20 other" in note for note in notes)


def test_the_sites_share_is_the_pooled_one_and_takes_no_sum_of_a_single_feature():
    """Beside the fit's totals, such sums gave an edge that one person of a site alone has."""
    cohorts = hospitals()
    sites = Consortium(cohorts)
    result = sites.study(analysis="contrast", term="group", harmonize=True, secure=False)
    assert sites.replies("fitted_site_variance")[0]["A"]["sums"].shape == (2, 2, 2)
    fit, design = result.harmonization.fits["measures"], result.harmonization.design
    residuals = [
        (c.measures[..., 0] - fit.expected(design.matrix(c.covariates, len(c)), 0))
        / fit.deviation[0]
        for c in cohorts.values()
    ]
    within = sum(len(site) * site.var(axis=0).sum() for site in residuals)
    share = 1 - within / (140 * np.vstack(residuals).var(axis=0).sum())
    assert result.harmonization.site_variance[0, 0] == pytest.approx(share)
