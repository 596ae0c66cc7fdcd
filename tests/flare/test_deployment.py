import json
import os
import shutil
import signal
import subprocess
import sys
import time

import numpy as np
import psutil
import pytest
import rehearsal
from augfedcbt.federation.policy import SiteConfig
from builders import QUICK, assert_same_templates, small_cohort
from local_federation import SERVER, SITES, LocalFederation
from simulator import ROOT, faulty_job

import augfedcbt
from augfedcbt.flare.layout import Status

COHORTS = dict(zip(SITES, augfedcbt.synthetic_cohorts().values(), strict=True))
MEDIAN = QUICK | {"method": "fedmedian"}
shared_federation = pytest.mark.xdist_group("federation")


def test_site_init_keeps_what_is_there(tmp_path):
    for name in ("startup", "local"):
        (tmp_path / name).mkdir()
    resources = tmp_path / "local" / "resources.json"
    resources.write_text('{"mine": 1, "class_allow_list": ["theirs."]}')
    small_cohort().save(tmp_path / "c.npz")
    augfedcbt.init_site(tmp_path, {"first": tmp_path / "c.npz"}, min_subjects=9)
    augfedcbt.init_site(tmp_path, {"second": tmp_path / "c.npz"}, allow="statistics,template")
    config = SiteConfig.read(tmp_path / "local" / "augfedcbt.yaml")
    assert (list(config.cohorts), config.policy.min_subjects) == (["first", "second"], 9)
    assert config.policy.allow == ("statistics", "template")
    kept = json.loads(resources.read_text())
    assert (kept["mine"], kept["class_allow_list"][0], len(kept["class_allow_list"])) == (
        1,
        "theirs.",
        4,
    )


def test_the_example_site_settings_are_valid():
    assert SiteConfig.read(ROOT / "poc" / "site" / "augfedcbt.yaml").policy.min_subjects == 10


def rehearse(tmp_path, *options):
    (tmp_path / "home").mkdir()
    command = [sys.executable, ROOT / "poc" / "rehearsal.py", "--out", tmp_path / "out", *options]
    environment = os.environ | {"HOME": str(tmp_path / "home"), "PYTHONUNBUFFERED": "1"}
    return subprocess.Popen(command, stdout=subprocess.PIPE, text=True, env=environment)


def left_behind(tmp_path):
    return [p for p in psutil.process_iter(["environ"]) if str(tmp_path) in str(p.info["environ"])]


@pytest.mark.flare
@pytest.mark.parametrize(
    ("options", "settings"), [([], QUICK), (["--poc"], MEDIAN)], ids=["mtls", "poc"]
)
def test_the_rehearsal_gives_the_simulators_templates(tmp_path, options, settings):
    augfedcbt.write_job(tmp_path / "job", **settings)
    with rehearse(tmp_path, "--job", tmp_path / "job", *options) as process:
        assert "Verified" in process.stdout.read()
    assert process.returncode == 0
    assert left_behind(tmp_path) == list((tmp_path / "home").iterdir()) == []


@pytest.mark.flare
def test_an_interrupted_rehearsal_stops_what_it_started(tmp_path):
    with rehearse(tmp_path) as process:
        while len(left_behind(tmp_path)) < 5:
            assert process.poll() is None
            time.sleep(0.2)
        process.send_signal(signal.SIGINT)
    assert process.returncode == 1
    assert left_behind(tmp_path) == []


@pytest.fixture(scope="module")
def federation(tmp_path_factory):
    """Its last site forbids code in jobs, so it is dropped from any job that carries faults."""
    federation = LocalFederation(tmp_path_factory.mktemp("federation"))
    rehearsal.set_up(federation)
    with federation.running():
        yield federation


def finish(federation, job):
    job_id = federation.submit(job)
    return federation.wait(job_id, 200), federation.download(job_id)


def wait_for_rounds(folder, rounds):
    deadline = time.monotonic() + 200
    while Status.read(folder).rounds_done < rounds:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.flare
@shared_federation
def test_a_site_that_forbids_code_is_never_dropped_unremarked(federation, tmp_path):
    augfedcbt.write_job(tmp_path / "job", bundle_code=True, **MEDIAN)
    completed, download = finish(federation, tmp_path / "job")
    assert completed
    result = augfedcbt.load_result(download)
    assert list(result.sites) == ["site-1", "site-2"]
    assert "site-3 did not take the job: NVFLARE_ERROR: BYOC not permitted." in result.warnings
    assert "reached site-1, site-2. Any other" in next(download.rglob("result.json")).read_text()


@pytest.mark.flare
@shared_federation
def test_a_sites_privacy_filter_acts_before_its_updates_leave(federation, tmp_path):
    """Not in the simulator, which runs the filters of privacy.json at the server only."""
    settings = QUICK | {"method": "fedcbt", "learning_rate": 0.5, "sites": ["site-1"]}
    augfedcbt.write_job(tmp_path / "job", **settings)
    filters = federation.kit("site-1") / "local" / "privacy.json"
    shutil.copy(ROOT / "poc" / "site" / filters.name, filters)
    try:
        completed, download = finish(federation, tmp_path / "job")
    finally:
        filters.unlink()
    assert completed
    alone = {"site-1": COHORTS["site-1"]}
    start = augfedcbt.run(alone, **settings | {"learning_rate": 1e-12}).model

    def furthest(model):
        return max(np.abs(model[name] - start[name]).max() for name in start)

    clip = 0.01 * settings["rounds"] * settings["local_steps"]
    assert 0 < furthest(augfedcbt.load_result(download).model) <= clip + 1e-5
    assert furthest(augfedcbt.run(alone, **settings).model) > 2 * clip
    logs = (federation.kit("site-1") / "augfedcbt_runs").rglob("sent.jsonl")
    assert any('"after_filters": true' in log.read_text() for log in logs)


@pytest.mark.flare
@shared_federation
def test_another_version_fails_the_first_phase(federation, tmp_path):
    job = tmp_path / "job"
    augfedcbt.write_job(job, **MEDIAN)
    shutil.copytree(job / "app", job / "old")
    (job / "old" / "custom").mkdir()
    (job / "old" / "custom" / "old.py").write_text(
        "from augfedcbt.federation import site\n"
        "from augfedcbt.flare.executor import SiteExecutor as Executor\n"
        "site.__version__ = '0.0.1'\n"
    )
    config = job / "old" / "config" / "config_fed_client.json"
    config.write_text(
        config.read_text().replace("augfedcbt.flare.executor.SiteExecutor", "old.Executor")
    )
    deploy_map = {"app": ["server", "site-1", "site-3"], "old": ["site-2"]}
    meta = json.loads((job / "meta.json").read_text()) | {"deploy_map": deploy_map}
    (job / "meta.json").write_text(json.dumps(meta))
    completed, download = finish(federation, job)
    assert not completed
    with pytest.raises(
        augfedcbt.InputError, match=r"site-2: it runs augfedcbt 0.0.1.*same version"
    ):
        augfedcbt.load_result(download)
    logs = (federation.kit("site-2") / "augfedcbt_runs").rglob("errors.log")
    assert any("Install the same version" in log.read_text() for log in logs)


@pytest.mark.flare
@shared_federation
def test_a_killed_job_process_and_then_a_killed_server_are_resumed(federation, tmp_path):
    settings = QUICK | {"method": "fedcbt", "rounds": 60, "sites": SITES[:2], "round_timeout": 60}
    completed, download = finish(
        federation, faulty_job(tmp_path / "job", {"site-2 train 3": "kill"}, **settings)
    )
    assert not completed
    assert augfedcbt.write_resume_job(download, tmp_path / "second") == 2

    job_id = federation.submit(tmp_path / "second")
    on_server = federation.kit(SERVER) / job_id / "result"
    wait_for_rounds(on_server, 5)
    federation.kill()
    assert 5 <= augfedcbt.write_resume_job(on_server, tmp_path / "third") < 60

    federation.start(SERVER, *SITES)
    completed, download = finish(federation, tmp_path / "third")
    assert completed
    expected = augfedcbt.run({site: COHORTS[site] for site in SITES[:2]}, **settings)
    assert_same_templates(augfedcbt.load_result(download), expected)


@pytest.mark.flare
@shared_federation
def test_a_lost_site_leaves_a_quorum(federation, tmp_path):
    settings = MEDIAN | {"round_timeout": 6, "min_sites": 1, "sites": SITES[:2]}
    job_id = federation.submit(faulty_job(tmp_path / "job", {"site-2 train 3": 100}, **settings))
    wait_for_rounds(federation.kit(SERVER) / job_id / "result", 2)
    federation.kill("site-2")
    assert federation.wait(job_id, 200)
    result = augfedcbt.load_result(federation.download(job_id))
    assert (result.sites["site-1"].rounds, result.sites["site-2"].rounds) == ([1, 2, 3, 4], [1, 2])
    assert list(result.templates) == ["site-1", "consortium"]
