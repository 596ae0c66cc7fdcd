"""Telling what a folder holds: a finished run, an unfinished one, or a downloaded job."""

from pathlib import Path

from augfedcbt.errors import InputError

RESULT_FILE = "result.json"
UNFINISHED = "unfinished"


def require_no_run(folder: Path) -> None:
    """Refuse the folder of a run, finished or not, for other work: it has room for one report."""
    if (folder / RESULT_FILE).exists() or (folder / UNFINISHED).exists():
        raise InputError(f"{folder} holds a run, whose report would be lost. Choose another --out.")


def find_one(folder: Path, name: str, what: str) -> Path:
    """The file of this name that lies least deep under a folder, but not in an unfinished run."""
    for depth in range(5):
        pattern = "[!.]*/" * depth + name
        found = [p for p in folder.glob(pattern) if UNFINISHED not in p.relative_to(folder).parts]
        if len(found) > 1:
            places = ", ".join(str(path.parent) for path in sorted(found)[:3])
            raise InputError(f"{folder} holds more than one {what} ({places}). Name one.")
        if found:
            return found[0]
    raise InputError(f"{folder} holds no {what}: there is no {name} in it. Check the path.")
