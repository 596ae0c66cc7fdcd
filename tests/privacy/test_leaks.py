"""Planted identifiers, values and covariates never leave, in any study or kind of message."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
from builders import QUICK, hospitals, with_measures
from consortium import Consortium

import augfedcbt
from augfedcbt.catalog import plan_study
from augfedcbt.federation.messages import Kind
from augfedcbt.methods import METHODS
from augfedcbt.sheet import study_sheet

IDENTIFIER, NOTE, RARE = "PLANTED-Q7X", "PLANTED-NOTE", "PLANTED-LEVEL"
MEASURE, AGE = 2.7182817, 17.654321
MODEL = {"covariates": "age,sex"}
STUDIES = {name: QUICK | {"method": name} for name in METHODS} | {
    "harmonized": MODEL | {"method": "fedmedian", "harmonize": True},
    "contrast": MODEL | {"analysis": "contrast", "term": "group", "harmonize": True},
    "norms": MODEL | {"analysis": "norms"},
    "masked": MODEL | {"analysis": "norms", "secure": True},
    "private": {"method": "fedmedian", "secure": True, "epsilon": 1},
}


def planted(cohort):
    measures, covariates = (
        cohort.measures.copy(),
        {k: list(v) for k, v in cohort.covariates.items()},
    )
    measures[:5, :2] = [[MEASURE], [0.5]]
    covariates["age"][1], covariates["sex"][7] = AGE, RARE
    return replace(
        with_measures(measures, covariates | {"notes": [NOTE] * len(cohort)}, IDENTIFIER),
        people=[f"{IDENTIFIER}-person-{number}" for number in range(len(cohort))],
    )


def found(content, scales):
    edge = np.float32(MEASURE - 0.5)
    needles = [
        text.encode(code) for text in (IDENTIFIER, NOTE, RARE) for code in ("utf-8", "utf-32-le")
    ]
    for value in (MEASURE, AGE, edge, *edge / np.float32(scales)):
        double = np.float64(value).tobytes()
        needles += [np.float32(value).tobytes(), double, double[::-1], b"%.6f" % value]
    return [needle for needle in needles if needle in content]


@pytest.mark.parametrize("name", STUDIES)
def test_nothing_planted_leaves_and_the_log_and_the_sheet_have_all_that_does(tmp_path, name):
    cohorts = {site: planted(cohort) for site, cohort in hospitals().items()}
    sites = Consortium(cohorts, tmp_path / "sites")
    result = sites.study(**STUDIES[name])
    result.save(tmp_path / "result")
    assert len(found(pickle.dumps(cohorts), result.view_scale)) >= 6
    assert found(pickle.dumps(sites.heard), result.view_scale) == []
    for path in (path for path in (tmp_path / "result").rglob("*") if path.is_file()):
        assert found(path.read_bytes(), result.view_scale) == []
    log = (tmp_path / "sites" / "A" / "run" / "sent.jsonl").read_text().splitlines()
    replies = [replies["A"] for _, replies in sites.heard if "A" in replies]
    assert len(log) == sum(len(reply.get("masked", reply)) for reply in replies)
    sheet = study_sheet(plan_study(STUDIES[name]), sites.doors["A"].config.policy)
    assert all(
        f"| {kind} |" in sheet for kind in {json.loads(line)["kind"] for line in log} - {"keys"}
    )


def test_those_studies_send_every_kind():
    steps = [step for settings in STUDIES.values() for step in plan_study(settings).steps]
    assert {sent.kind for step in steps for sent in step.sent.values()} == set(Kind)


def test_a_refusal_names_no_value():
    cohort = planted(hospitals()["A"])
    cohort = replace(
        cohort, covariates={**cohort.covariates, "age": [NOTE, *cohort.covariates["age"][1:]]}
    )
    sites = Consortium({"A": cohort})
    with pytest.raises(augfedcbt.RunError, match="mixes numbers and text"):
        sites.study(**STUDIES["norms"])
    assert NOTE in sites.doors["A"].last_error
    assert found(pickle.dumps(sites.heard), [1]) == []
