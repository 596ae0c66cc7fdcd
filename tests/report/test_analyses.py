import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from builders import hospitals, people, quick, recoded, with_measures

import augfedcbt
from augfedcbt.data.labels import readable
from augfedcbt.data.synthetic import THINNER_IN_PATIENTS, synthetic_cohorts
from augfedcbt.report.geometry import locate
from augfedcbt.report.methods_text import methods_paragraph
from augfedcbt.report.person import page_folder, person_report
from augfedcbt.report.references import WORKS, cited
from augfedcbt.report.run import run_report

CONTRAST = {"analysis": "contrast", "term": "group", "covariates": "age,sex"}


@pytest.fixture(scope="module")
def cohorts():
    sites = synthetic_cohorts()
    return {name: own.aligned(own.regions, ["thickness", "area"]) for name, own in sites.items()}


@pytest.fixture(scope="module")
def norms(cohorts):
    return augfedcbt.run(cohorts, analysis="norms", covariates="age,sex")


def words(figure):
    return [" ".join(text.get_text().split()) for axes in figure.axes for text in axes.texts]


def test_a_contrast_opens_with_its_finding_and_names_the_groups(cohorts, tmp_path):
    result = augfedcbt.run(cohorts, **CONTRAST)
    report = run_report(result)
    tests = result.tables()["contrast/regions"]
    top = tests.loc[tests["p"].idxmin()]
    assert top["region"].removeprefix("rh_") in THINNER_IN_PATIENTS
    assert f"{(tests['q'] < 0.05).sum()} of 68 regional measures" in report.lead
    assert f"Holm's correction leaves {(tests['p_holm'] < 0.05).sum()} and" in report.lead
    largest = tests["cohens_d"][tests["cohens_d"].abs().idxmax()]
    assert f"Cohen's d is {largest:.2f}" in report.facts["Size"]
    assert f"{readable(top['region'])} (cortical thickness)" in report.facts["Size"]
    assert f"{-top['effect']:.3g} mm less in patient" in report.facts["Size"]
    assert f"{result.contrast.first.group_sizes[1]} patient (mean age" in report.facts["People"]
    bar = report.figures["effects"].axes[1]
    assert [text.xy[1] for text in bar.texts] == [0, 1]
    assert words(report.figures["effects"])[2:4] == ["greater in control", "greater in patient"]
    assert (bar.get_ylabel(), bar.get_ylim()[1]) == ("Cohen's d", pytest.approx(abs(largest)))
    drawn = report.figures["forest_regions"].axes[0].collections[1].get_offsets()[:, 0]
    chosen = report.items("charts")[0]["charts"][top["region"]][0]["rows"]
    assert [row[1] for row in chosen[:3]] == list(drawn)
    assert chosen[-1][1:4] == pytest.approx(list(top[["effect", "ci_low", "ci_high"]]), rel=1e-3)
    for name, effect in zip(sorted(cohorts), drawn, strict=True):
        alone = augfedcbt.run({name: cohorts[name]}, **CONTRAST).tables()["contrast/regions"]
        assert effect == pytest.approx(alone["effect"][top.name], abs=0.02)
    edges = result.tables()["contrast/edges"]
    caption = next(i["caption"] for i in report.items("figure") if i["name"] == "connectogram")
    found = edges[edges["q"] < 0.05]["view"].value_counts()
    assert f"{found.sum()} edges pass over all measures, and {found['thickness']} in" in caption
    report.save(tmp_path)
    assert set(pd.read_csv(tmp_path / "report" / "effect_edges.csv")["view"]) == {"thickness"}
    paragraph = (tmp_path / "report" / "methods.txt").read_text(encoding="utf-8")
    assert all(text in paragraph for text in ("Holm, 1979", "mean age", "absolute difference"))
    keys = re.findall(r"@\w+\{(\w+),", (tmp_path / "report" / "references.bib").read_text())
    assert len(set(keys)) == len(re.findall(r", (?:19|20)\d\d[;)]", paragraph))


def test_each_level_of_a_category_has_its_own_finding(cohorts):
    def with_arms(cohort):
        groups = cohort.covariates["group"]
        arms = [g if g == "patient" or row % 2 else "other" for row, g in enumerate(groups)]
        return replace(cohort, covariates={"group": arms})

    sites = {name: with_arms(cohort) for name, cohort in cohorts.items()}
    report = run_report(augfedcbt.run(sites, analysis="contrast", term="group"))
    assert re.match("For other against control, (nothing|[^F]* leaves 0 and)", report.lead)
    assert "less in patient" in report.items("facts")[1]["facts"]["Size"]
    assert "greater in patient" in words(report.figures["effects_2"])


def test_a_masked_contrast_has_no_forest_plot_and_says_so(cohorts):
    result = augfedcbt.run(cohorts, **CONTRAST | {"term": "age", "secure": True})
    report = run_report(result)
    assert not [name for name in report.figures if "forest" in name]
    assert any("forest" in note for note in report.notes)
    assert report.facts["Sites"].startswith("3 were compared through masked sums")
    assert "rises with age" in words(report.figures["effects"])
    assert "Bonawitz" in methods_paragraph(result)
    assert "heterogeneity of the sites' own estimates by I²" in methods_paragraph(result)


def test_a_brain_wide_effect_and_scan_quality_are_on_the_first_screen():
    def site(seed):
        plain = people(80, seed, n_regions=12)
        ill = np.array(plain.covariates["group"]) == "patient"
        holes = np.random.default_rng(seed).normal(3 + ill, 0.5)
        measures = plain.measures + 0.1 * holes[:, None, None] * [1, 0]
        covariates = {"DX_GROUP": plain.covariates["group"], "SurfaceHoles": np.exp(holes).round()}
        return with_measures(measures, covariates | {"age": plain.covariates["age"]}, f"s{seed}")

    settings = {"term": "DX_GROUP", "covariates": "age", "features": "measures"}
    sites = {name: site(seed) for seed, name in enumerate("ABC")}
    report = run_report(augfedcbt.run(sites, analysis="contrast", **settings))
    assert report.title == "Contrast: diagnosis"
    assert "brain-wide: view 1 is higher in patient in 12 of 12 regions." in report.lead
    assert "of which 0 remain after adjusting for scan quality" in report.lead
    assert report.facts["Scan quality"].startswith("Surface holes: greater in patient")
    assert report.facts["Sites"].startswith("3 gave their own effects. Of 1")


def test_a_plan_has_each_model_and_draws_what_has_no_place_as_intervals():
    models = {
        "links": {"features": "edges", "where": "age<25"},
        "growth": {"term": "group:age", "features": "measures"},
        "scores": {"term": "age", "features": "columns", "outcomes": "iq"},
    }
    columns = {"age": {"label": "Age", "unit": "years"}, "iq": {"label": "IQ", "unit": "points"}}
    sites = {
        name: recoded(cohort, iq=np.random.default_rng(len(cohort)).normal(100, 15, len(cohort)))
        for name, cohort in hospitals().items()
    }
    result = augfedcbt.run(sites, **CONTRAST, models=models, columns=columns)
    report = run_report(result)
    assert list(report.facts) == list(models)
    assert list(dict.fromkeys(s["model"] for s in report.sections if s["model"])) == list(models)
    assert "with Age < 25" in report.items("facts")[0]["facts"]["People"]
    assert [len(item["charts"]) for item in report.items("charts")] == [5, 5]
    assert len(report.figures["growth_regions_intervals"].axes[0].get_yticks()) == 10
    axes = report.figures["scores_columns_intervals"].axes[0]
    assert (axes.get_yticklabels()[0].get_text(), axes.get_xlabel()) == ("IQ", "partial r")
    units = [item["table"]["unit"] for item in report.items("table") if "outcome" in item["table"]]
    assert [list(unit) for unit in units] == [["points per year"]]


def test_a_private_template_claims_no_count(cohorts):
    result = augfedcbt.run(cohorts, method="fedmedian", secure=True, epsilon=2)
    assert "the people of 3 sites" in run_report(result).lead
    assert "ε = 2" in methods_paragraph(result)
    assert "No differential privacy" not in methods_paragraph(result)


def test_harmonisation_is_shown_before_and_after(cohorts):
    result = augfedcbt.run(cohorts, method="fedmedian", harmonize=True, covariates="age")
    before, after = run_report(result).figures["site_variance"].axes[0].lines[:2]
    assert (before.get_label(), after.get_label()) == ("before", "after")
    assert before.get_xdata()[0] > after.get_xdata()[0]
    assert "ComBat" in methods_paragraph(result)
    assert "preserving age" in methods_paragraph(result)


def test_a_sites_copy_does_not_pass_for_the_consortium(cohorts, tmp_path):
    settings = {"method": "fedcbt", "rounds": 2, "local_steps": 1, "widths": [4, 3]}
    augfedcbt.run(cohorts, out=tmp_path, **settings)
    report = run_report(augfedcbt.load_result(tmp_path / "site_files" / "synthetic_A"))
    assert "1 site" not in report.lead
    assert "site_templates" in report.figures
    assert "copy of synthetic_A" in report.notes[-1]


def test_an_analysis_without_figures_gets_its_tables_and_a_fault_comes_first(norms):
    other = norms.model_copy(update={"analysis": "mine", "faults": ["bad"], "warnings": ["bad"]})
    report = run_report(other)
    assert "report/participants_groups.csv" in report.files
    assert "must not be used" in report.lead


def test_the_centiles_of_norms_hold_most_people(norms, cohorts, tmp_path):
    norms.report(tmp_path)
    table = pd.read_csv(tmp_path / "report" / "centiles.csv")
    cohort = cohorts["synthetic_A"]
    curve = table.query("group == 'sex F' and region == 'rh_cuneus' and view == 'area'")
    women = np.array(cohort.covariates["sex"]) == "F"
    ages = np.array(cohort.covariates["age"], dtype=float)[women]
    low, high = (np.interp(ages, curve["age"], curve[f"centile_{c}"]) for c in (2.5, 97.5))
    values = cohort.measures[women, cohort.regions.index("rh_cuneus"), 1]
    assert np.mean((low < values) & (values < high)) > 0.8
    assert (high / low).max() < 2


def test_a_persons_page_finds_a_thinned_region(norms, cohorts, tmp_path):
    controls = cohorts["synthetic_A"]
    person = replace(controls.select([0]), subjects=("../<b>x",), people=())
    person.measures[0, person.regions.index("rh_precentral"), 0] -= 1.2
    scores = augfedcbt.score(norms, person, tmp_path, calibrate=controls)
    lead = person_report(norms, scores, 0, locate(norms.regions)).lead
    assert "low cortical thickness in R precentral" in lead
    (page,) = tmp_path.glob("pages/*/report.html")
    assert "For research only" in page.read_text(encoding="utf-8")
    assert "<b>" not in page.read_text(encoding="utf-8")
    first = pd.read_csv(page.parent / "report" / "values.csv").iloc[0]
    assert (first["region"], first["unit"]) == ("rh_precentral", "mm")
    assert first["z"] == pytest.approx(np.nanmin(scores.z))


def test_any_identifiers_get_folders_of_their_own(norms, cohorts):
    names = ("sub-01", "a", "A", "..", "海", "馬", "NUL", "2.a", "x" * 300)
    cohort = replace(cohorts["synthetic_A"].select(range(9)), subjects=names, people=())
    scores = augfedcbt.score(norms, cohort)
    folders = [page_folder(scores, row).name.lower() for row in range(9)]
    assert folders[0] == "sub-01"
    assert len(set(folders)) == 9
    assert all(re.fullmatch(r"(\d+\.)?[\w-]{1,60}", name, re.ASCII) for name in folders)
    assert "nul" not in folders


def test_each_citation_finds_one_work():
    assert all(cited(f"({work.citation})") == [work] for work in WORKS)


def test_templates_by_level_open_with_their_difference():
    result = augfedcbt.run(hospitals(), **quick(method="fedcbt", by="group", covariates="age"))
    report, tests = run_report(result), result.tables()["template/differences"]
    assert "For patient against control" in report.lead
    assert f"{tests['cohens_d'].abs().max():.2f} (95%" in report.facts["Size, patient"]
    assert len(report.figures["level_templates"].axes[0].images) == 1
    assert set(report.items("table")[0]["table"]["region"]) == set(result.regions)
