import json
from dataclasses import replace

import numpy as np
import pytest
from builders import small_sites
from nvflare.apis.utils.decomposers import flare_decomposers
from nvflare.fuel.utils import fobs
from simulator import faulty_job, simulate, workspace

import augfedcbt
from augfedcbt.federation import audit
from augfedcbt.federation.checkpoint import Checkpoint
from augfedcbt.flare import wire

pytestmark = pytest.mark.flare
IDENTIFIER, VALUE = "PLANTED-Q7X", np.float32(3.1415927)


def planted():
    cohorts = small_sites((30, 20))
    for cohort in cohorts.values():
        cohort.networks[::4, 0, 1] = cohort.networks[::4, 1, 0] = VALUE
    return {
        name: replace(cohort, subjects=[f"{IDENTIFIER}-{n}" for n in range(len(cohort))])
        for name, cohort in cohorts.items()
    }


def leaks(folder, values):
    needles = [IDENTIFIER.encode(encoding) for encoding in ("utf-8", "utf-32-le")]
    for value in values:
        needles += [np.float32(value).tobytes(), np.float64(value).tobytes(), b"%.6f" % value]
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    return [path.name for path in files if any(needle in path.read_bytes() for needle in needles)]


def run(tmp_path, kit, **settings):
    (tmp_path / "tap").mkdir()
    job = faulty_job(tmp_path / "job", {"tap": str(tmp_path / "tap")}, **settings)
    return simulate(job, kit, "AB")


def test_no_identifier_or_value_leaves_and_the_log_has_every_message(tmp_path):
    kit = workspace(tmp_path, planted())
    done, folder = run(tmp_path, kit)
    assert done.returncode == 0, done.stdout
    values = [VALUE, *VALUE / np.float32(augfedcbt.load_result(folder).view_scale)]
    assert sorted(leaks(tmp_path / "sites", values)) == ["A.npz", "B.npz"]
    assert leaks(tmp_path / "tap", values) == leaks(kit / "server", values) == []
    flare_decomposers.register()
    messages = [wire.decode(fobs.loads(p.read_bytes())) for p in (tmp_path / "tap").glob("A *")]
    sent = [entry for message in messages for entry in audit.describe(message)]
    logged = next((kit / "A").rglob("sent.jsonl")).read_text().splitlines()
    assert sorted(e["sha256"] for e in sent) == sorted(json.loads(e)["sha256"] for e in logged)
    shapes = {name: shape for entry in sent for name, shape in entry["shapes"].items()}
    assert {name for name in shapes if not name.startswith("weights/conv")} == {
        "template",
        "baseline",
    }
    assert shapes["template"] == shapes["baseline"] == (8, 8)


def test_nothing_leaves_when_a_run_fails(tmp_path):
    kit = workspace(tmp_path, planted())
    # The path, and so the site's own traceback, holds the identifier.
    broken = tmp_path / f"{IDENTIFIER}.npz"
    planted()["B"].save(broken)
    augfedcbt.init_site(tmp_path / "other", {"default": broken}, simulator=True)
    broken.write_bytes(broken.read_bytes()[:-100])
    (tmp_path / "other/local/augfedcbt.yaml").rename(kit / "local/augfedcbt.B.yaml")
    done, folder = run(tmp_path, kit, method="fedmedian")
    assert done.returncode != 0
    assert Checkpoint.load(folder / "checkpoint.npz").rounds_done == 0
    assert "errors.log" in leaks(kit / "B", [VALUE])
    # The simulator gives the server a copy of the sites' settings, which a real one never has.
    assert leaks(tmp_path / "tap", [VALUE]) == []
    assert leaks(kit / "server", [VALUE]) == ["augfedcbt.B.yaml"]
    assert IDENTIFIER not in done.stdout
