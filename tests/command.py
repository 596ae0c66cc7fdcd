"""Runs the command line as a user does, in a process of its own."""

import subprocess
import sys
from pathlib import Path

BIN = Path(sys.executable).parent


def augfedcbt(*arguments, check=True, **options):
    done = subprocess.run(
        [BIN / "augfedcbt", *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert "Traceback" not in done.stderr, done.stderr
    assert not check or done.returncode == 0, done.stdout + done.stderr
    return done
