"""Recognisable identifiers, values and covariates, to search messages and files for."""

from dataclasses import replace

import numpy as np
from builders import with_measures

IDENTIFIER, NOTE, RARE = "PLANTED-Q7X", "PLANTED-NOTE", "PLANTED-LEVEL"
MEASURE, AGE = 2.7182817, 17.654321


def planted(cohort):
    measures, covariates = (
        cohort.measures.copy(),
        {k: list(v) for k, v in cohort.covariates.items()},
    )
    measures[:5, :2] = [[MEASURE], [2.25]]
    covariates["age"][1], covariates["sex"][7] = AGE, RARE
    return replace(
        with_measures(measures, covariates | {"notes": [NOTE] * len(cohort)}, IDENTIFIER),
        people=[f"{IDENTIFIER}-person-{number}" for number in range(len(cohort))],
    )


def found(content, scales):
    edge = np.float32(MEASURE - 2.25)
    needles = [
        text.encode(code) for text in (IDENTIFIER, NOTE, RARE) for code in ("utf-8", "utf-32-le")
    ]
    for value in (MEASURE, AGE, edge, *edge / np.float32(scales)):
        double = np.float64(value).tobytes()
        needles += [np.float32(value).tobytes(), double, double[::-1], b"%.6f" % value]
    return [needle for needle in needles if needle in content]
