import json
import os
import shutil
import signal
import subprocess
import sys
import time
from itertools import cycle

import numpy as np
import psutil
import pytest
import rehearsal
from builders import QUICK, assert_same_templates, saved, small_sites
from local_federation import ADMIN, SERVER, LocalFederation
from simulator import ROOT, add_faults, faulty_job, tapped

import augfedcbt
from augfedcbt.disclosure.ledger import LEDGER_FILE
from augfedcbt.federation.checkpoint import Checkpoint
from augfedcbt.flare.layout import Status

SITES = ("site-1", "site-2", "site-3", "site-4")
COHORTS = dict(zip(SITES, cycle(augfedcbt.synthetic_cohorts().values())))
MEDIAN = {"method": "fedmedian", "rounds": 4}
# Each worker starts a federation of its own, so these two groups run side by side.
with_policies, with_faults = map(pytest.mark.xdist_group, ("policies", "faults"))


def interruptible(command, **options):
    """A shell's background job, which these tests may be, hands on that it ignores Ctrl-C."""
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        return subprocess.Popen(command, text=True, **options)
    finally:
        signal.signal(signal.SIGINT, earlier)


def rehearse(tmp_path, *options):
    (tmp_path / "home").mkdir()
    command = [sys.executable, ROOT / "poc" / "rehearsal.py", "--out", tmp_path / "out", *options]
    environment = os.environ | {"HOME": str(tmp_path / "home"), "PYTHONUNBUFFERED": "1"}
    return interruptible(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, env=environment)


def left_behind(tmp_path):
    return [p for p in psutil.process_iter(["environ"]) if str(tmp_path) in str(p.info["environ"])]


@pytest.mark.flare
def test_the_rehearsal_verifies_a_masked_job(tmp_path):
    augfedcbt.write_job(tmp_path / "job", **MEDIAN, secure=True)
    with rehearse(tmp_path, "--job", tmp_path / "job", "--poc") as process:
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
        assert "Interrupted" in process.stdout.read()
    assert process.returncode == 1
    assert left_behind(tmp_path) == []


@pytest.fixture(scope="module")
def running_federation(tmp_path_factory):
    """Its last site forbids code in jobs, so it is dropped from any job that carries faults."""
    federation = LocalFederation(tmp_path_factory.mktemp("federation"), sites=SITES)
    rehearsal.set_up(federation)
    for site in SITES[:-1]:
        augfedcbt.init_site(federation.kit(site), forbid_code=False)
    with federation.running():
        yield federation


@pytest.fixture
def federation(running_federation):
    """With empty ledgers, since another test's templates would alter this one's."""
    for ledger in running_federation.folder.rglob(LEDGER_FILE):
        ledger.unlink()
    return running_federation


def finish(federation, job):
    job_id = federation.submit(job)
    return federation.wait(job_id, 200), federation.download(job_id)


def run_of(folder):
    """A job that started over would give the same templates, but under another run's name."""
    files = [*folder.rglob("checkpoint.npz"), *folder.rglob("resume.npz")]
    return Checkpoint.load(files[0]).run


def wait_for_rounds(folder, rounds):
    deadline = time.monotonic() + 200
    while Status.read(folder).rounds_done < rounds:
        assert time.monotonic() < deadline
        time.sleep(0.02)


@pytest.mark.flare
@with_policies
def test_a_site_that_forbids_code_is_never_dropped_unremarked(federation, tmp_path):
    augfedcbt.write_job(tmp_path / "job", bundle_code=True, **MEDIAN)
    completed, download = finish(federation, tmp_path / "job")
    assert completed
    result = augfedcbt.load_result(download)
    assert list(result.sites) == list(SITES[:3])
    assert "site-4 did not take the job: NVFLARE_ERROR: BYOC not permitted." in result.warnings
    assert (
        "reached site-1, site-2, site-3. Any other"
        in next(download.rglob("result.json")).read_text()
    )


@pytest.mark.flare
@with_policies
def test_a_sites_privacy_filter_acts_before_its_updates_leave(federation, tmp_path):
    """Not in the simulator, which runs the filters of privacy.json at the server only."""
    settings = QUICK | {"method": "fedcbt", "learning_rate": 0.1, "sites": ["site-1"]}
    settings |= {"rounds": 1, "local_steps": 30}
    augfedcbt.write_job(tmp_path / "job", **settings)
    filters = federation.kit("site-1") / "local" / "privacy.json"
    shutil.copy(ROOT / "poc" / "site" / filters.name, filters)
    try:
        completed, download = finish(federation, tmp_path / "job")
        augfedcbt.write_job(tmp_path / "masked", secure=True, sites=SITES[:3])
        with pytest.raises(augfedcbt.InputError, match=r"site-1: .*cannot act on masked weights"):
            augfedcbt.load_result(finish(federation, tmp_path / "masked")[1])
    finally:
        filters.unlink()
    assert completed
    alone = {"site-1": COHORTS["site-1"]}
    start = augfedcbt.run(alone, **settings | {"learning_rate": 1e-12}).model

    def furthest(model):
        # The offsets are no update: they leave with the template, after the rounds.
        return max(np.abs(model[name] - start[name]).max() for name in start.keys() - {"offsets"})

    clip = 0.1 * settings["rounds"]
    assert 0 < furthest(augfedcbt.load_result(download).model) <= clip + 1e-5
    assert furthest(augfedcbt.run(alone, **settings).model) > 2 * clip
    logs = (federation.kit("site-1") / "augfedcbt_runs").rglob("sent.jsonl")
    assert any('"after_filters": true' in log.read_text() for log in logs)


@pytest.mark.flare
@with_faults
def test_a_killed_job_process_and_then_a_killed_server_are_resumed(federation, tmp_path):
    settings = {
        "method": "fedmedian",
        "tolerance": 1e-14,
        "rounds": 30,
        "sites": SITES[:2],
        "round_timeout": 60,
    }
    completed, download = finish(
        federation, faulty_job(tmp_path / "job", {"site-2 train 3": "kill"}, **settings)
    )
    assert not completed
    assert augfedcbt.write_resume_job(download, tmp_path / "second") == 2

    job_id = federation.submit(tmp_path / "second")
    on_server = federation.kit(SERVER) / job_id / "result"
    wait_for_rounds(on_server, 5)
    federation.kill()
    assert 5 <= augfedcbt.write_resume_job(on_server, tmp_path / "third") < 30

    federation.start(SERVER, *SITES)
    kit = federation.kit(ADMIN)
    new = federation.run("augfedcbt", "resume", job_id, "--startup-kit", kit).split()[-1]
    assert federation.wait(new, 200)
    download = federation.download(new)
    assert run_of(download) == run_of(tmp_path / "third") == run_of(tmp_path / "second")
    with pytest.raises(augfedcbt.InputError, match="has finished"):
        augfedcbt.write_resume_job(download, tmp_path / "fourth")
    expected = augfedcbt.run({site: COHORTS[site] for site in SITES[:2]}, **settings)
    assert_same_templates(augfedcbt.load_result(download), expected)


@pytest.mark.flare
@with_policies
def test_the_recipe_runs_in_prodenv_and_the_admin_cannot_read_a_sites_files(federation):
    program = f"""
import augfedcbt
from nvflare.fuel.flare_api.flare_api import new_secure_session
from nvflare.recipe import ProdEnv

kit = {str(federation.kit(ADMIN))!r}
recipe = augfedcbt.StudyRecipe(method="fedmedian", rounds=3, sites="site-1,site-2")
run = recipe.execute(ProdEnv(kit, login_timeout=60, username={ADMIN!r}))
augfedcbt.load_result(run.get_result()).save("recipe")
session = new_secure_session({ADMIN!r}, kit, timeout=60)
for target in ("server", "site-1"):
    print("READ", session.api.do_command(f"cat {{target}} local/resources.json"))
session.close()
"""
    _, of_server, of_site = federation.run("python", "-c", program).split("READ")
    assert ("class_allow_list" in of_server, "class_allow_list" in of_site) == (True, False)
    assert "not authorized" in of_site.lower()
    expected = augfedcbt.run(
        {site: COHORTS[site] for site in SITES[:2]}, method="fedmedian", rounds=3
    )
    assert_same_templates(augfedcbt.load_result(federation.folder / "recipe"), expected)


@pytest.mark.flare
@with_faults
def test_one_command_aborts_a_job_and_resumes_it(federation, tmp_path):
    settings = MEDIAN | {"sites": SITES[:2]}
    job_id = federation.submit(faulty_job(tmp_path / "job", {"site-2 train 3": 300}, **settings))
    wait_for_rounds(federation.kit(SERVER) / job_id / "result", 2)
    federation.kill("site-2")
    federation.start("site-2")
    new = federation.run(
        "augfedcbt", "resume", job_id, "--startup-kit", federation.kit(ADMIN)
    ).split()[-1]
    assert federation.wait(new, 200)
    expected = augfedcbt.run({site: COHORTS[site] for site in SITES[:2]}, **settings)
    assert_same_templates(augfedcbt.load_result(federation.download(new)), expected)


@pytest.mark.flare
@with_faults
def test_submit_attaches_after_an_interruption_and_outlasts_a_restarted_site(federation, tmp_path):
    settings = {"method": "fedmedian", "rounds": 4, "sites": SITES[:2]}
    job = faulty_job(tmp_path / "job", {"site-2 train 3": 300}, **settings)
    command = federation.submit_command(job, tmp_path / "my run")
    pipes = {"stderr": subprocess.PIPE, "env": federation.environment}
    with interruptible(command, **pipes) as process:
        assert any("waiting for site-2: 2/4" in line for line in process.stderr)
        process.send_signal(signal.SIGINT)
    federation.kill("site-2")
    federation.launch("site-2")
    said = subprocess.run(command, check=True, text=True, timeout=150, **pipes).stderr
    assert said.startswith("Attached")
    assert "Resuming after round 2" in said
    expected = augfedcbt.run({site: COHORTS[site] for site in SITES[:2]}, **settings)
    assert_same_templates(augfedcbt.load_result(tmp_path / "my run"), expected)
    visible = {path.name for path in (tmp_path / "my run").iterdir()}
    assert visible & {"report.html", "tb_events", "unfinished"} == {"report.html", "tb_events"}


@pytest.mark.flare
@with_policies
@pytest.mark.parametrize(
    ("change", "reason"),
    [
        ({"sites": "site-1,site-10", "start_timeout": 1}, "Not connected to the server: site-10."),
        ({"sites": "site-1,site-4", "bundle_code": True}, "site-4 did not take the job"),
        ({"sites": "site-1", "cohort": "other"}, "no cohort named 'other'"),
    ],
)
def test_submit_stops_at_a_fault_that_resuming_cannot_mend(federation, tmp_path, change, reason):
    augfedcbt.write_job(tmp_path / "job", **MEDIAN | change)
    command = federation.submit_command(tmp_path / "job", tmp_path / "run")
    done = subprocess.run(command, capture_output=True, text=True, env=federation.environment)
    assert (done.returncode, "Resuming" in done.stderr) == (1, False)
    assert reason in done.stderr


@pytest.mark.flare
@with_policies
def test_one_site_does_not_pass_for_a_consortium_that_was_not_named(federation, tmp_path):
    augfedcbt.write_job(tmp_path, **MEDIAN)
    meta = json.loads((tmp_path / "meta.json").read_text())
    reaching_one = {"deploy_map": {"app": ["server", "site-1"]}}
    (tmp_path / "meta.json").write_text(json.dumps(meta | reaching_one))
    completed, download = finish(federation, tmp_path)
    assert not completed
    with pytest.raises(augfedcbt.InputError, match=r"too few are connected .*\(site-1\)"):
        augfedcbt.load_result(download)


@pytest.mark.flare
@with_policies
def test_a_masked_median_awaits_a_killed_site_and_the_server_gets_only_noise(federation, tmp_path):
    job, tap = tmp_path / "job", tmp_path / "tap"
    tap.mkdir()
    settings = {"method": "fedmedian", "secure": True, "rounds": 12, "tolerance": 1e-14}
    settings |= {"trust": "all"}  # The fourth site has the first one's people.
    augfedcbt.write_job(job, **settings, round_timeout=8, sites=SITES)
    shutil.copytree(job / "app", job / "tapped")
    add_faults(job / "tapped", "server", "task_result_filters", {"tap": str(tap)})
    meta = json.loads((job / "meta.json").read_text())
    (job / "meta.json").write_text(
        json.dumps(meta | {"deploy_map": {"tapped": ["server"], "app": SITES}})
    )
    job_id = federation.submit(job)
    wait_for_rounds(federation.kit(SERVER) / job_id / "result", 2)
    federation.kill("site-2")
    assert not federation.wait(job_id, 200)
    with pytest.raises(augfedcbt.InputError, match=r"Resume when they are back\. site-2"):
        augfedcbt.load_result(download := federation.download(job_id))
    federation.launch("site-2")
    augfedcbt.write_resume_job(download, tmp_path / "rest", round_timeout=100)
    federation.run(*federation.submit_command(tmp_path / "rest", tmp_path / "run"))
    result = augfedcbt.load_result(tmp_path / "run")
    assert_same_templates(result, augfedcbt.run(COHORTS, **settings))
    received = [*tapped(tap, "* train *"), *tapped(tap, "* template *")]
    assert {key for message in received for key in message} == {"masked"}
    words = np.concatenate([f["words"] for message in received for f in message["masked"].values()])
    assert np.unpackbits(words.view(np.uint8)).mean() == pytest.approx(0.5, abs=0.002)


@pytest.mark.flare
def test_the_recipe_runs_in_pocenv(tmp_path):
    federation = LocalFederation(tmp_path)
    federation.write_project()
    cohorts = dict(zip(federation.sites, small_sites().values(), strict=True))
    saved(cohorts, tmp_path / "sites")
    program = (
        "import augfedcbt; from nvflare.recipe import PocEnv\n"
        f"env = PocEnv(project_conf_path='project.yml', username={ADMIN!r})\n"
        "run = augfedcbt.StudyRecipe('sites', method='fedmedian').execute(env)\n"
        "augfedcbt.load_result(env.get_job_result(run.job_id)).save('result')"
    )
    try:
        federation.run("python", "-c", program)
    finally:
        federation.kill()
    assert_same_templates(
        augfedcbt.load_result(tmp_path / "result"), augfedcbt.run(cohorts, method="fedmedian")
    )
