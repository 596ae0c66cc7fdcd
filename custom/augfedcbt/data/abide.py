"""Downloads the public ABIDE-I tables."""

import shutil
from importlib.resources import files
from pathlib import Path

import pooch

from augfedcbt.errors import InputError

PARTICIPANTS = "phenotipic_combined.csv"
_ORIGIN = (
    "https://raw.githubusercontent.com/sssilvar/abide-baseline/"
    "a3b78b8af03e408632db2d2361f514a9d607a091/data"
)
TERMS = """\
Licence: ABIDE-I is under CC BY-NC-SA (attribution, non-commercial, share alike).
Cite: Di Martino et al. (2014), The Autism Brain Imaging Data Exchange, Molecular Psychiatry.
The FreeSurfer tables come from github.com/sssilvar/abide-baseline, which states no licence."""


def fetch_abide(out: str | Path | None = None, mirror: str | Path | None = None) -> Path:
    """The folder with the tables, each verified. Those already there are not fetched again.

    Args:
        out: By default, a folder in the user's cache.
        mirror: A URL or a folder that holds all the files side by side.
    """
    folder = Path(out) if out else pooch.os_cache("augfedcbt") / "abide1"
    base = str(mirror or _ORIGIN).rstrip("/").removeprefix("file://")
    pooch.get_logger().setLevel("WARNING")
    for line in (files(__package__) / "abide1.sha256").read_text().splitlines():
        name, digest = line.split()
        source = f"{base}/{name}" if mirror or name == PARTICIPANTS else f"{base}/ABIDE-I_FS/{name}"
        downloader = pooch.HTTPDownloader(timeout=30) if "://" in base else _copy
        if (folder / name).exists() and pooch.file_hash(str(folder / name)) != digest:
            raise InputError(
                f"{folder / name} is not the published table of that name, and would be "
                "overwritten. Move it, or choose another --out."
            )
        try:
            pooch.retrieve(source, f"sha256:{digest}", name, folder, downloader=downloader)
        except OSError as error:
            raise InputError(
                f"{source} could not be fetched: {error}. Check the address, or try --mirror."
            ) from error
        except ValueError as error:
            raise InputError(
                f"{source} does not have its pinned checksum, so it was not kept. Try again, or "
                "try another --mirror."
            ) from error
    return folder


def _copy(source: str, target: str, _: object) -> None:
    shutil.copyfile(source, target)
