import json
import shutil

import pytest
from augfedcbt.federation.methods import METHODS
from builders import QUICK, assert_same_templates, small_sites
from simulator import ROOT, simulate, workspace

import augfedcbt
from augfedcbt.federation.settings import read_yaml


def content(folder):
    return {p.relative_to(folder): p.read_bytes() for p in folder.rglob("*") if p.is_file()}


def test_the_ready_jobs_are_in_step_with_their_configs_and_the_defaults(tmp_path):
    for method in METHODS:
        config = read_yaml(ROOT / "app_configs" / f"{method}.yaml")
        augfedcbt.write_job(tmp_path / "rendered" / method, **config)
        augfedcbt.write_job(tmp_path / "default" / method, method=method)
    assert content(ROOT / "jobs") == content(tmp_path / "rendered"), "run `make jobs`"
    assert content(ROOT / "jobs") == content(tmp_path / "default")


def test_a_job_never_replaces_other_files(tmp_path):
    (tmp_path / "thesis.txt").write_text("mine")
    with pytest.raises(augfedcbt.InputError, match="not a job"):
        augfedcbt.write_job(tmp_path)
    assert (tmp_path / "thesis.txt").exists()


@pytest.mark.flare
@pytest.mark.parametrize("method", METHODS)
def test_each_job_gives_the_plain_loops_templates(tmp_path, method):
    job = shutil.copytree(ROOT / "jobs" / method, tmp_path / "job")
    short = {} if method == "fedmedian" else QUICK
    config = json.loads((job / "app/config/config_fed_server.json").read_text())
    config["workflows"][0]["args"]["settings"] |= short
    (job / "app/config/config_fed_server.json").write_text(json.dumps(config))
    cohorts = small_sites((30, 20))
    done, folder = simulate(job, workspace(tmp_path, cohorts), cohorts)
    assert done.returncode == 0, done.stdout
    result, expected = augfedcbt.load_result(folder), augfedcbt.run(cohorts, method=method, **short)
    assert_same_templates(result, expected)
    assert result.sites == expected.sites


@pytest.mark.flare
def test_fewer_threads_than_sites_change_nothing(tmp_path):
    cohorts, settings = small_sites((30, 20)), QUICK | {"rounds": 2}
    augfedcbt.write_job(tmp_path / "job", **settings)
    done, folder = simulate(tmp_path / "job", workspace(tmp_path, cohorts), cohorts, threads=1)
    assert done.returncode == 0, done.stdout
    assert_same_templates(augfedcbt.load_result(folder), augfedcbt.run(cohorts, **settings))
