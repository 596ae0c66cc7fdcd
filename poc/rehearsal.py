"""Rehearse a deployment on this machine, with the synthetic cohort.

It provisions a server, three sites and an admin with mutual TLS, and submits a plain job and a
masked one. It verifies each download and the sites' own copies against a run in one process. The
sites pin each other's keys, and the last forbids code in jobs. Whatever it starts is stopped, also
on failure or Ctrl-C.
"""

import argparse
import os
import re
import signal
import sys
import tempfile
from itertools import cycle
from pathlib import Path

import numpy as np
from local_federation import LocalFederation

import augfedcbt
from augfedcbt.federation.checkpoint import CHECKPOINT_FILE, Checkpoint

JOBS = [Path(__file__).resolve().parents[1] / "jobs" / name for name in ("augfedcbt", "masked")]


def set_up(federation: LocalFederation) -> list[Path]:
    """Provision, and do what each site's administrator would. Gives the cohorts' files."""
    federation.provision()
    paths = [federation.folder / "cohorts" / f"{site}.npz" for site in federation.sites]
    prints = {}
    for path, cohort in zip(paths, cycle(augfedcbt.synthetic_cohorts().values())):
        cohort.save(path)
        options = ["--cohort", f"default={path}", *(["--forbid-code"] if path == paths[-1] else [])]
        printed = federation.run("augfedcbt", "site", "init", federation.kit(path.stem), *options)
        (prints[path.stem],) = re.findall(r"\b[0-9a-f]{64}\b", printed)
    for site in federation.sites:
        augfedcbt.init_site(federation.kit(site), peers=prints)
    return paths


def verify(federation: LocalFederation, download: Path, expected: augfedcbt.Result) -> None:
    copies = {"the download": augfedcbt.load_result(download)}
    run = Checkpoint.load(next(download.rglob(CHECKPOINT_FILE))).run
    for site in federation.sites:
        copies[site] = augfedcbt.load_result(federation.kit(site) / "augfedcbt_runs" / run)
    for owner, result in copies.items():
        for name, template in expected.templates.items():
            if not np.array_equal(result.templates.get(name, ()), template):
                raise RuntimeError(f"Template {name} of {owner} is not that of one process.")


def rehearse(federation: LocalFederation, jobs: list[Path]) -> None:
    print(f"Provisioning in {federation.folder}")
    cohorts, downloads = set_up(federation), []
    print("Starting the server and three sites")
    with federation.running():
        for job in jobs:
            job_id = federation.submit(job)
            print(f"Submitted {job} as {job_id}")
            if not federation.wait(job_id):
                raise RuntimeError(f"The job failed. See the logs in {federation.folder}.")
            downloads.append(federation.download(job_id))
    print("Stopped the federation; running each study in one process to compare")
    for download in downloads:
        verify(
            federation, download, augfedcbt.run(cohorts, **augfedcbt.load_result(download).settings)
        )
        print("Verified: the download and every site's copy hold the same templates.")
        print(f"Report: {augfedcbt.write_report(download)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", type=Path, action="append", help="of a template; repeatable")
    parser.add_argument("--out", type=Path, default=Path("rehearsal"), help="gets a new folder")
    parser.add_argument("--poc", action="store_true", help="use `nvflare poc`")
    arguments = parser.parse_args()
    for number in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(number, signal.default_int_handler)
    arguments.out.mkdir(parents=True, exist_ok=True)
    folder = Path(tempfile.mkdtemp(prefix="run-", dir=arguments.out))
    # Matplotlib would keep its font list in the user's home.
    os.environ["MPLCONFIGDIR"] = str(folder.resolve() / "matplotlib")
    try:
        rehearse(LocalFederation(folder, arguments.poc), arguments.job or JOBS)
    except KeyboardInterrupt:
        sys.exit("Interrupted. Everything that was started has been stopped.")
    except (RuntimeError, augfedcbt.AugFedCBTError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
