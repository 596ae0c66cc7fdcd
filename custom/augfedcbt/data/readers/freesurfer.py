"""The `?h.ANNOTATION.stats` files in a SUBJECTS_DIR of FreeSurfer or FastSurfer."""

import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import pandas as pd

from augfedcbt.data.atlases import atlas_name
from augfedcbt.data.readers.morphology import Measure, choose_atlas
from augfedcbt.data.readers.request import Request, examples
from augfedcbt.data.readers.sheets import read_text
from augfedcbt.data.readers.vocabulary import region_name, view_name
from augfedcbt.errors import InputError

# The last two have the name's form, but hold no annotation's measures.
_STATS_FILE = re.compile(r"([lr]h)\.(?!curv\.|w-g\.)(.+)\.stats")
Subjects = list[tuple[str, list[Path]]]


def find_subjects(source: Path) -> Subjects:
    """Each subject's stats files, from a SUBJECTS_DIR, one subject's folder or one such file."""
    if source.is_file():
        folder = source.resolve().parent
        subject = folder.parent if folder.name == "stats" else folder
        return [(subject.name, [source])] if _STATS_FILE.fullmatch(source.name) else []
    if own := _stats_in(source):
        return [(source.resolve().name, own)]
    found: Subjects = []
    for folder in sorted(source.glob("[!.]*/")):
        visits = [(f"{folder.name}/{v.name}", _stats_in(v)) for v in sorted(folder.glob("ses-*/"))]
        found += visits or [(folder.name, _stats_in(folder))]
    return found if any(files for _, files in found) else []


def read_subjects(subjects: Subjects, request: Request) -> list[Measure]:
    templates = [name for name, _ in subjects if name.startswith("fsaverage")]
    if templates:
        request.note(f"Skipped FreeSurfer's own templates: {examples(templates)}.")
    people = [(name, files) for name, files in subjects if name not in templates]
    atlas = choose_atlas({_parts(path)[1] for _, files in people for path in files}, request)
    rows: dict[tuple[str, str], list[pd.Series]] = defaultdict(list)
    without = []
    for name, files in people:
        # Reversed, so that of two spellings of one atlas the first by name wins.
        chosen = {_parts(path)[0]: path for path in reversed(files) if _parts(path)[1] == atlas}
        if not chosen:
            without.append(name)
        for hemi, path in chosen.items():
            if request.hemi in (None, "both", hemi):
                for view, values in _read_stats(path).items():
                    rows[hemi, str(view)].append(values.rename(name))
    if without:
        request.note(f"Skipped {len(without)} without {atlas} stats: {examples(without, 50)}.")
    return [
        Measure(f"the {hemi} stats files", atlas, hemi, view, pd.DataFrame(series))
        for (hemi, view), series in rows.items()
    ]


def _stats_in(folder: Path) -> list[Path]:
    files = sorted((folder / "stats").glob("?h.*.stats"))
    return [path for path in files if _STATS_FILE.fullmatch(path.name)]


def _parts(path: Path) -> tuple[str, str]:
    hemi, _, annotation = path.stem.partition(".")
    return hemi, atlas_name(annotation)


def _read_stats(path: Path) -> pd.DataFrame:
    """Regions by measures."""
    header: Sequence[str] = ()
    rows = {}
    for number, line in enumerate(read_text(path).splitlines(), start=1):
        cells = line.split()
        if cells[:2] == ["#", "ColHeaders"]:
            header = cells[3:]
        elif cells and not line.lstrip().startswith("#") and (region := region_name(cells[0])):
            try:
                rows[region] = dict(zip(map(view_name, header), map(float, cells[1:]), strict=True))
            except ValueError:
                raise InputError(
                    f"{path}, line {number} does not fit the file's ColHeaders line. The file is "
                    "truncated or edited. Copy it again, or move that subject away."
                ) from None
    if not rows:
        raise InputError(f"{path} is truncated: it has no regions. Copy it again, or move it away.")
    return pd.DataFrame.from_dict(rows, orient="index")
