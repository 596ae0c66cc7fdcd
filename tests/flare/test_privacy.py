"""What really crosses FLARE. tests/privacy searches every kind of study in one process."""

import json

import pandas as pd
import pytest
from builders import hospitals
from planted import IDENTIFIER, found, planted
from simulator import faulty_job, simulate, tapped, workspace

import augfedcbt
from augfedcbt.federation import audit
from augfedcbt.flare.layout import Status

pytestmark = pytest.mark.flare
COHORTS = {site: planted(cohort) for site, cohort in hospitals((60, 44)).items()}


def leaks(folder, scales=(1,)):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return sorted(path.name for path in files if found(path.read_bytes(), scales))


def run(tmp_path, kit, **settings):
    (tmp_path / "tap").mkdir()
    job = faulty_job(tmp_path / "job", {"tap": str(tmp_path / "tap")}, **settings)
    return simulate(job, kit, "AB")


def test_a_contrast_leaks_nothing_logs_every_message_and_needs_no_pytorch(tmp_path):
    settings = {"analysis": "contrast", "term": "group", "covariates": "age,sex", "harmonize": True}
    kit = workspace(tmp_path, COHORTS)
    done, folder = run(tmp_path, kit, **settings)
    assert done.returncode == 0, done.stdout
    result, expected = augfedcbt.load_result(folder), augfedcbt.run(COHORTS, **settings)
    pd.testing.assert_frame_equal(*(own.tables()["contrast/edges"] for own in (result, expected)))
    assert leaks(tmp_path / "sites") == ["A.npz", "B.npz"]
    assert (
        leaks(tmp_path / "tap", result.view_scale) == leaks(kit / "server", result.view_scale) == []
    )
    sent = [
        entry
        for message in tapped(tmp_path / "tap", "A *")
        for entry in audit.describe(message, {})
    ]
    logged = next((kit / "A").rglob("sent.jsonl")).read_text().splitlines()
    assert sorted(e["sha256"] for e in sent) == sorted(json.loads(e)["sha256"] for e in logged)
    assert "torch" not in (tmp_path / "A modules").read_text().split()


def test_a_failed_run_gives_the_cure_and_nothing_else(tmp_path):
    kit = workspace(tmp_path, COHORTS)
    # The path, and so the site's own traceback, holds the identifier.
    broken = tmp_path / f"{IDENTIFIER}.npz"
    COHORTS["B"].save(broken)
    augfedcbt.init_site(tmp_path / "other", {"default": broken}, simulator=True)
    broken.write_bytes(broken.read_bytes()[:-100])
    (tmp_path / "other/local/augfedcbt.yaml").rename(kit / "local/augfedcbt.B.yaml")
    done, folder = run(tmp_path, kit, method="fedmedian")
    assert done.returncode != 0
    assert not (folder / "result.json").exists()
    cure = "B: its cohort 'default' is missing or damaged. At the site, run `augfedcbt check`"
    assert cure in Status.read(folder).failure
    assert cure in next((kit / "A").rglob("errors.log")).read_text()
    assert "errors.log" in leaks(kit / "B")
    # The simulator gives the server a copy of the sites' settings, which a real one never has.
    assert leaks(tmp_path / "tap") == []
    assert leaks(kit / "server") == ["augfedcbt.B.yaml"]
    assert IDENTIFIER not in done.stdout
