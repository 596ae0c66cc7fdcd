"""Wall-clock time and peak memory of the default study's commands, start-up and report included.

Give cohorts of format 1 to time a checkout of release 0.1 beside this one.
"""

import argparse
import os
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import psutil

COMMANDS = {"simulate": ["simulate"], "masked": ["simulate", "--set=secure=true"], "run": ["run"]}


def measure(words, paths, environment=None):
    """Seconds, and the peak memory of all the command's processes together."""
    with TemporaryDirectory() as out:
        command = [Path(sys.executable).with_name("augfedcbt"), *words, *paths, "--out", out]
        start, peak = time.perf_counter(), 0
        quiet = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}
        process = psutil.Popen(command, env=os.environ | (environment or {}), **quiet)
        while process.poll() is None:
            with suppress(psutil.NoSuchProcess):
                family = [process, *process.children(recursive=True)]
                peak = max(peak, sum(member.memory_info().rss for member in family))
            time.sleep(0.2)
    if process.returncode:
        sys.exit(f"`augfedcbt {' '.join(words)}` failed.")
    return f"{time.perf_counter() - start:.1f} s, {peak / 1e9:.1f} GB"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+", type=Path)
    parser.add_argument("--only", choices=COMMANDS, action="append")
    parser.add_argument("--compare", type=Path, metavar="CHECKOUT")
    arguments = parser.parse_args()
    for name in arguments.only or COMMANDS:
        print(f"{name}: {measure(COMMANDS[name], arguments.cohorts)}", flush=True)
    if arguments.compare:
        other = {"PYTHONPATH": str(arguments.compare.resolve() / "custom")}
        print(f"the other checkout's simulate: {measure(['simulate'], arguments.cohorts, other)}")
