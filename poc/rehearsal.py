"""Rehearse a deployment on this machine, with the synthetic cohort.

It provisions a server, three sites and an admin with mutual TLS, submits a job, and verifies the
download against the simulator's templates and the sites' own copies. The last site forbids code in
jobs. Whatever it starts is stopped, also on failure or Ctrl-C.
"""

import argparse
import os
import shutil
import signal
import sys
import tempfile
from pathlib import Path

import numpy as np
from local_federation import SITES, LocalFederation

import augfedcbt

HERE = Path(__file__).resolve().parent


def set_up(federation: LocalFederation) -> list[Path]:
    """Provision, and do what each site's administrator would. Gives the cohorts' files."""
    federation.provision()
    paths = [federation.folder / "cohorts" / f"{site}.npz" for site in SITES]
    for path, cohort in zip(paths, augfedcbt.synthetic_cohorts().values(), strict=True):
        cohort.save(path)
        kit = federation.kit(path.stem)
        federation.run("augfedcbt", "site", "init", kit, "--cohort", f"default={path}")
    shutil.copy(HERE / "site" / "authorization.json", federation.kit(SITES[-1]) / "local")
    return paths


def verify(federation: LocalFederation, download: Path, expected: augfedcbt.Result) -> None:
    copies = {"the download": augfedcbt.load_result(download)} | {
        site: augfedcbt.load_result(federation.kit(site) / "augfedcbt_runs") for site in SITES
    }
    for owner, result in copies.items():
        for name, template in expected.templates.items():
            if not np.array_equal(result.templates.get(name, ()), template):
                raise RuntimeError(f"Template {name} of {owner} is not the simulator's.")


def rehearse(federation: LocalFederation, job: Path) -> None:
    print(f"Provisioning in {federation.folder}")
    cohorts = set_up(federation)
    print("Starting the server and three sites")
    with federation.running():
        job_id = federation.submit(job)
        print(f"Submitted {job} as {job_id}")
        if not federation.wait(job_id):
            raise RuntimeError(f"The job failed. See the logs in {federation.folder}.")
        download = federation.download(job_id)
    print("Stopped the federation; running the simulator to compare")
    settings = augfedcbt.load_result(download).settings
    expected = augfedcbt.simulate(cohorts, federation.folder / "simulated", **settings)
    verify(federation, download, expected)
    print("Verified: the download and every site's copy hold the simulator's templates.")
    print(f"Report: {augfedcbt.write_report(download)}")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--job", type=Path, default=HERE.parent / "jobs" / "augfedcbt")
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
        rehearse(LocalFederation(folder, arguments.poc), arguments.job)
    except KeyboardInterrupt:
        sys.exit("Interrupted. Everything that was started has been stopped.")
    except (RuntimeError, augfedcbt.AugFedCBTError) as error:
        sys.exit(f"Error: {error}")


if __name__ == "__main__":
    main()
