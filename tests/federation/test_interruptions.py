"""The steps under faults, at every point of a run. tests/flare repeats them in real FLARE."""

import json
from itertools import count

import pytest
from augfedcbt.federation.loop import drive
from augfedcbt.federation.methods import METHODS
from augfedcbt.federation.policy import Policy
from builders import QUICK, assert_same_templates, small_cohort, small_sites

from augfedcbt import RunError
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint
from augfedcbt.federation.messages import Kind, Task
from augfedcbt.federation.server import Server
from augfedcbt.federation.settings import Settings
from augfedcbt.federation.site import Site


class Killed(Exception):
    pass


def study(folder, between=lambda task, replies: None, cohorts=None, policies=None, **settings):
    """Starts a run, or with new sites and server continues the one in `folder`."""
    sites = {
        name: Site(name, lambda _, c=cohort: c, folder / name, (policies or {}).get(name, Policy()))
        for name, cohort in (cohorts or small_sites()).items()
    }

    def ask(task, request, names, timeout):
        replies = {name: sites[name].handle(task, request) for name in names}
        between(task, replies)
        return replies

    saved = folder / CHECKPOINT_FILE
    fresh = Checkpoint(settings=Settings.parse(QUICK | settings), run="run")
    return drive(
        Server(Checkpoint.load(saved) if saved.exists() else fresh, list(sites), ask, folder)
    )


def kill_at(number):
    tasks = count()

    def between(task, replies):
        if next(tasks) == number:
            raise Killed

    return between


@pytest.mark.parametrize("method", METHODS)
def test_a_run_killed_at_any_task_ends_with_the_same_templates(tmp_path, method):
    expected = study(tmp_path / "whole", method=method)
    for number in count():
        try:
            study(tmp_path / str(number), kill_at(number), method=method)
        except Killed:
            resumed = study(tmp_path / str(number))
        else:
            break
        assert_same_templates(resumed, expected)
        assert resumed.sites == expected.sites
    assert number >= 7


def test_a_resumed_run_refuses_a_changed_cohort(tmp_path):
    with pytest.raises(Killed):
        study(tmp_path, kill_at(3))
    with pytest.raises(RunError, match=r"B: its cohort .* has changed"):
        study(tmp_path, cohorts=small_sites() | {"B": small_cohort(22, seed=9)})


@pytest.mark.parametrize("lost", [task for task in Task if task is not Task.HALT])
def test_a_site_may_miss_any_phase(tmp_path, lost):
    def between(task, replies):
        if task is lost:
            del replies["C"]

    result = study(tmp_path, between, method="augfedcbt-plus")
    assert {(incident.site, incident.phase) for incident in result.incidents} == {("C", lost)}
    assert result.sites["A"].rounds == [1, 2, 3, 4]
    assert result.warnings[0].startswith("C missed")


def test_the_policy_wins_over_the_job(tmp_path):
    strict = Policy(min_subjects=12, allow=(Kind.STATISTICS, Kind.WEIGHTS, Kind.TEMPLATE))
    result = study(tmp_path / "1", policies={"A": strict}, test_fraction=0.05)
    site = result.sites["A"]
    assert (site.subjects.test, site.scores, site.generator, result.baseline) == (12, {}, {}, None)
    log = (tmp_path / "1" / "A" / "run" / "sent.jsonl").read_text().splitlines()
    assert {json.loads(line)["kind"] for line in log} == set(strict.allow)
    with pytest.raises(RunError, match="A: its policy does not let median_sums leave"):
        study(tmp_path / "2", policies={"A": strict}, method="fedmedian")
    with pytest.raises(RunError, match="C: it has fewer than the 21 subjects"):
        study(tmp_path / "3", policies={"C": Policy(min_subjects=21)})


@pytest.mark.parametrize("change", [{"run": "../../out"}, {"settings": {"cohort": "/etc/passwd"}}])
def test_a_request_cannot_name_a_path(tmp_path, change):
    site = Site("A", lambda name: pytest.fail(name), tmp_path / "kit" / "runs", Policy())
    request = Checkpoint(settings=Settings()).request(1) | change
    assert list(site.handle(Task.DESCRIBE, request)) == ["error"]
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files
    assert all(path.is_relative_to(tmp_path / "kit" / "runs") for path in files)
