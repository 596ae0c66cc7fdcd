"""What is done through FLARE's admin API."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from nvflare.fuel.flare_api import api_spec
from nvflare.fuel.flare_api.flare_api import Session, new_secure_session

from augfedcbt.errors import InputError, RunError
from augfedcbt.flare.authorization import read_json

_ABORT_SECONDS, _CONNECT_SECONDS = 1200, 180
_FLARE_ERRORS = tuple(
    own for own in vars(api_spec).values() if isinstance(own, type) and issubclass(own, Exception)
)


def restart_job(job_id: str, admin_kit: Path, write_job: Callable[[Path, Path], object]) -> str:
    """Abort a job if it is running, and submit one that continues it. Gives the new job's id.

    Args:
        write_job: Given the old job's download and a new folder, writes the new job there.
    """
    with _session(admin_kit, f"restart job {job_id}") as session:
        if not session.get_job_meta(job_id)["status"].startswith("FINISHED"):
            session.abort_job(job_id)
            session.monitor_job(job_id, timeout=_ABORT_SECONDS, poll_interval=0.5)
        with TemporaryDirectory() as scratch:
            download = session.download_job_result(job_id, str(Path(scratch) / "download"))
            write_job(Path(download), job := Path(scratch) / "resumed")
            return session.submit_job(str(job))


def wait_for_sites(sites: set[str], admin_kit: Path) -> None:
    """Return when all of `sites` are connected to the server."""
    with _session(admin_kit, "list its sites") as session:
        deadline = time.monotonic() + _CONNECT_SECONDS
        while absent := sites - {site.name for site in session.get_connected_client_list()}:
            if time.monotonic() > deadline:
                raise RunError(f"These sites did not connect: {', '.join(sorted(absent))}.")
            time.sleep(0.5)


@contextmanager
def _session(admin_kit: Path, purpose: str) -> Iterator[Session]:
    if not (admin_file := admin_kit / "startup" / "fed_admin.json").exists():
        raise InputError(f"{admin_kit} is not an admin's startup kit, which has {admin_file.name}.")
    user = read_json(admin_file)["admin"].get("username", "")
    try:
        with closing(new_secure_session(user, str(admin_kit.resolve()))) as session:
            yield session
    except _FLARE_ERRORS as error:
        raise RunError(f"FLARE could not {purpose}: {error}") from error
