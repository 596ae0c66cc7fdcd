"""Kill `augfedcbt simulate` at random moments, resume it, and compare with an unbroken run.

The victim is drawn too: every process at once, the server, one site, or the command itself.
"""

import argparse
import random
import subprocess
import sys
import time
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import psutil

import augfedcbt

COMMAND = Path(sys.executable).with_name("augfedcbt")
SHORT = ["--set=rounds=12", "--set=local_steps=8"]
SHORT += ["--set=round_timeout=40", "--set=start_timeout=40", "--set=generator_timeout=40"]
QUIET = {"stdout": subprocess.DEVNULL, "stderr": subprocess.DEVNULL}


def start(paths, out):
    # With every site needed, a dead site fails the run and leaves it to be resumed.
    options = [*SHORT, f"--set=min_sites={len(paths)}"]
    return psutil.Popen([COMMAND, "simulate", *paths, "--out", out, *options], **QUIET)


def kill(process, victim):
    with suppress(psutil.NoSuchProcess):
        family = [process, *process.children(recursive=True)]
        chosen = {
            "all": family,
            "command": family[:1],
            "server": family[1:2],
            "site": family[2:][-1:],
        }
        for member in chosen[victim] or family:
            member.kill()
    process.wait()


def trial(paths, out, moment, victim, expected):
    process = start(paths, out)
    time.sleep(moment)
    kill(process, victim)
    if subprocess.run([COMMAND, "resume", out], **QUIET).returncode:
        if (out / "unfinished").exists():
            return "FAILED to resume"
        return "killed before anything was written"
    result = augfedcbt.load_result(out)
    same = all(np.array_equal(result.templates.get(n), t) for n, t in expected.templates.items())
    logs = [path.read_text() for path in out.glob("site_files/*/sent.jsonl")]
    repeated = max(log.count('"kind": "weights"') for log in logs) - result.settings["rounds"]
    return f"{'same' if same else 'DIFFERENT'} templates, {repeated} round(s) repeated"


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cohorts", nargs="+")
    parser.add_argument("--kills", type=int, default=20)
    arguments, draw = parser.parse_args(), random.Random(0)
    with TemporaryDirectory() as scratch:
        begun = time.perf_counter()
        start(arguments.cohorts, Path(scratch, "whole")).wait()
        duration = time.perf_counter() - begun
        expected = augfedcbt.load_result(Path(scratch, "whole"))
        for number in range(arguments.kills):
            moment, victim = (
                draw.uniform(0, duration),
                draw.choice(["all", "server", "site", "command"]),
            )
            outcome = trial(arguments.cohorts, Path(scratch, str(number)), moment, victim, expected)
            print(f"{victim} at {moment:.1f} of {duration:.0f} s: {outcome}", flush=True)
