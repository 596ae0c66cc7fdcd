import subprocess
import sys

import pytest
from command import augfedcbt as command

import augfedcbt

COMMANDS = "demo import check fetch simulate run resume job site reproduce report compare score"
COMMANDS += " harmonize expected"


@pytest.mark.parametrize("name", [*COMMANDS.split(), "site init", "site sheet", "site ledger"])
def test_each_command_has_an_example(name):
    example = command(*name.split(), "--help").stdout.partition("Example")[2]
    assert f"augfedcbt {name} " in example


def test_help_loads_no_heavy_library():
    script = "import sys, augfedcbt.cli; print(*sys.modules)"
    loaded = subprocess.check_output([sys.executable, "-c", script], text=True).split()
    assert not {"numpy", "torch", "pandas", "nvflare", "pydantic"} & set(loaded)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("simulate none.npz --out out", "none.npz cannot be read"),
        ("simulate none.npz --out out --set out=x", "unknown key 'out'"),
        ("job --out out --config none.yaml", "none.yaml cannot be read"),
        ("import none --out out", "none does not exist"),
        ("report out", "holds no finished run"),
        ("resume out", "holds no simulation"),
        ("resume out --set rounds=3", "cannot change"),
        ("site init out", "not a startup kit"),
        ("fetch other", "The only one is abide"),
    ],
)
def test_bad_input_gets_a_message_and_writes_nothing(tmp_path, line, message):
    done = command(*line.split(), check=False, cwd=tmp_path)
    assert (done.returncode, list(tmp_path.iterdir())) == (1, [])
    assert message in done.stderr


def test_every_public_name_loads():
    assert all(getattr(augfedcbt, name) for name in augfedcbt.__all__)
