import os
import re
import shutil
from dataclasses import replace
from itertools import pairwise
from xml.etree import ElementTree

import pandas as pd
import pytest
from builders import QUICK, small_cohort, small_sites
from playwright.sync_api import sync_playwright

import augfedcbt
from augfedcbt.data.atlases import ATLASES
from augfedcbt.federation.methods import METHODS
from augfedcbt.federation.result import Incident
from augfedcbt.report.methods_text import methods_paragraph, references
from augfedcbt.report.networks import Regions

SCRIPT = "<script>document.title='x'</script>"
NAMES = (SCRIPT, "=SUM(A1)", r"$\frac{a$", "海馬", "a,b", '"q"', "@x", "region")


@pytest.fixture(scope="module")
def page():
    browser = shutil.which("chromium")
    if not browser and not os.environ.get("CI"):
        pytest.skip("needs chromium on PATH")
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser).new_page()


def opened(page, path):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(path.as_uri())
    assert [url for url in requests if not url.startswith("data:")] == [path.as_uri()]
    widths = page.evaluate("[...document.images].map(image => image.naturalWidth)")
    assert len(widths) == 5
    assert all(widths)
    assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
    return page.inner_text("body")


@pytest.mark.xdist_group("browser")
def test_names_stay_text(page, tmp_path):
    result = augfedcbt.run(
        {n: replace(c, regions=NAMES) for n, c in small_sites().items()}, **QUICK
    )
    result.incidents.append(Incident(site="B", phase="train", round=2, reason="<b>late</b>"))
    text = opened(page, result.report(tmp_path))
    assert all(name in text for name in (*NAMES, "<b>late</b>", "plain average", "Gurbuz"))
    assert page.locator("script, b").count() == 0
    files = tmp_path / "report"
    table = pd.read_csv(files / "template_A.csv", index_col=0)
    assert list(table.index[:2]) == list(table.columns[:2]) == [SCRIPT, "'=SUM(A1)"]
    assert table.to_numpy() == pytest.approx(result.templates["A"])
    drawn = "".join(ElementTree.parse(files / "template.svg").getroot().itertext())
    assert all(name in drawn for name in NAMES)
    assert {path.stem for path in files.glob("*.png")} == {
        path.stem for path in files.glob("*.svg")
    }


@pytest.mark.xdist_group("browser")
def test_twenty_sites_and_148_regions(page, tmp_path):
    regions = [f"{hemi}_{name}" for hemi in ("lh", "rh") for name in ATLASES["Destrieux"]]
    cohorts = {
        f"hospital_{n}": replace(small_cohort(10, n, 148, 1), regions=regions) for n in range(20)
    }
    result = augfedcbt.run(cohorts, method="fedmedian", rounds=2)
    assert "hospital_19" in opened(page, result.report(tmp_path))
    figure = result.plot()
    boxes = [text.get_window_extent() for text in figure.axes[0].texts[: 2 * 148 : 2]]
    assert not any(box.overlaps(below) for box, below in pairwise(boxes))
    assert all(figure.bbox.contains(box.x0, box.y0) for box in boxes)


def test_a_new_report_replaces_only_its_own_files(tmp_path):
    augfedcbt.run(small_sites((20, 20)), method="fedmedian").report(tmp_path)
    (tmp_path / "report" / "mine.svg").write_text("edited")
    augfedcbt.run(small_sites((20,)), method="fedmedian", test_fraction=0).report(tmp_path)
    names = {path.name for path in (tmp_path / "report").iterdir()}
    assert {"mine.svg", "template_A.csv"} <= names
    assert not {"template_B.csv", "scores.png"} & names


def test_regions_are_grouped_by_lobe_only_where_the_atlas_is_known():
    known = Regions(["rh_cuneus", "rh_precentral", "rh_lingual"])
    assert known.names == ["rh_precentral", "rh_cuneus", "rh_lingual"]
    assert known.groups == [("frontal", 0, 1), ("occipital", 1, 3)]
    assert Regions(["b", "a"]).names == ["b", "a"]


@pytest.mark.parametrize("method", METHODS)
def test_the_methods_paragraph_is_filled_in_and_every_citation_listed(method):
    paragraph = methods_paragraph(
        augfedcbt.run(small_sites((30,)), method=method, seed=41, **QUICK)
    )
    assert "from 19 training subjects" in paragraph
    assert "seed 41" in paragraph
    assert len(references(paragraph)) == len(
        set(re.findall(r"[\w.]+ \w+ [\w.]+, 20\d\d", paragraph))
    )
