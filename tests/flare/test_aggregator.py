from itertools import permutations

import numpy as np
import pytest
from augfedcbt.federation.combining import FedAvg
from augfedcbt.federation.rounds import Round
from nvflare.apis.dxo import DataKind, from_shareable
from nvflare.apis.fl_constant import ReservedKey
from nvflare.apis.fl_context import FLContext

from augfedcbt import RunError
from augfedcbt.federation.settings import Settings
from augfedcbt.flare import wire
from augfedcbt.flare.aggregator import RoundAggregator

COUNTS = {"A": 10, "B": 30, "C": 60}


def aggregate(updates, counts=COUNTS):
    aggregator = RoundAggregator()
    aggregator.round = Round(0, {"w": np.array([1.0, 2.0])}, FedAvg(Settings(), COUNTS, {}), 2)
    for site, values in updates.items():
        reply = wire.encode(
            {"weights": {"w": np.array(values)}, "statistics": {"subjects": counts[site]}}
        )
        assert from_shareable(reply).data_kind == DataKind.WEIGHT_DIFF
        reply.set_peer_props({ReservedKey.IDENTITY_NAME: site})
        aggregator.accept(reply, FLContext())
    return from_shareable(aggregator.aggregate(FLContext())).data["w"], aggregator.round.failures


def test_unequal_sites_by_hand():
    weights, _ = aggregate({"A": [10.0, 0], "B": [0, 10.0], "C": [-5.0, 5]})
    np.testing.assert_allclose(weights, [1 + 1 - 3, 2 + 3 + 3])


def test_the_order_of_arrival_changes_no_bit():
    updates = {"A": [3e17, 0.1], "B": [-1e17, 0.7], "C": [1.0, 1 / 3]}
    assert (
        len({aggregate(dict(order))[0].tobytes() for order in permutations(updates.items())}) == 1
    )


@pytest.mark.parametrize(
    ("values", "count", "reason"),
    [
        ([np.nan, 0], 60, "NaN"),
        ([np.inf, 0], 60, "infinite"),
        ([1.0], 60, "shape"),
        ([1.0, 1], -60, "sample count"),
        ([1.0, 1], 6000, "sample count"),
    ],
)
def test_a_bad_update_is_rejected_and_the_rest_renormalised(values, count, reason):
    weights, failures = aggregate(
        {"A": [4.0, 0], "B": [0, 4.0], "C": values}, COUNTS | {"C": count}
    )
    np.testing.assert_allclose(weights, [1 + 1, 2 + 3])
    assert reason in failures["C"]


def test_too_few_updates_fail_the_round():
    with pytest.raises(RunError, match=r"Only 1 site.*B: .*NaN"):
        aggregate({"A": [4.0, 0], "B": [np.nan, 0]})
