from pathlib import Path

import pytest

from augfedcbt import InputError
from augfedcbt.evaluation.protocol import Design
from augfedcbt.federation.settings import Settings, gather

DOCS = Path(__file__).parents[2] / "docs"


@pytest.mark.parametrize(
    ("assignment", "message"),
    [
        ("round=3", "unknown key 'round'. Did you mean 'rounds'"),
        ("rounds=0", "rounds='0'"),
        ("rounds=many", "rounds='many'"),
        ("rounds", "expected KEY=VALUE"),
        ("learning_rate=nan", "learning_rate="),
        ("method=best", "Choose from dgn"),
        ("test_fraction=0.95", "nobody to train on"),
        ("round_timeout=0", "round_timeout="),
        ("cohort=../../etc/passwd", "never a path"),
        ("sites=a,../b", "never a path"),
        ("sites=consortium", "reserved"),
    ],
)
def test_a_bad_setting_names_itself(assignment, message):
    with pytest.raises(InputError, match=message):
        Settings.parse(gather(None, [assignment]))


def test_options_win_over_assignments_and_those_over_the_file(tmp_path):
    (tmp_path / "c.yaml").write_bytes(
        b"\xef\xbb\xbfrounds: 5\r\nseed: 1\r\nlearning_rate: 1e-3\r\n"
    )
    values = gather(
        tmp_path / "c.yaml", ["rounds=010", "seed=2", "widths=4,3"], seed=3, method=None
    )
    settings = Settings.parse(values)
    assert (settings.rounds, settings.seed, settings.widths) == (10, 3, (4, 3))
    assert settings.learning_rate == 0.001


def test_every_key_is_documented():
    manual = (DOCS / "settings.md").read_text()
    assert [k for k in Settings.model_fields | Design.model_fields if f"`{k}`" not in manual] == []
