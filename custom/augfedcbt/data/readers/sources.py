"""Finds what the given files and folders hold, and hands it to the right reader."""

from collections.abc import Collection, Sequence
from pathlib import Path

from augfedcbt.data.cohort import Cohort
from augfedcbt.data.readers import freesurfer
from augfedcbt.data.readers.arrays import BINARY_SUFFIXES, read_binary, read_text_matrix
from augfedcbt.data.readers.file_names import pattern_match
from augfedcbt.data.readers.morphology import Measure, assemble
from augfedcbt.data.readers.networks import assemble_networks
from augfedcbt.data.readers.request import Request, examples
from augfedcbt.data.readers.sheets import Sheet, read_sheets
from augfedcbt.data.readers.tables import read_table
from augfedcbt.data.readers.vocabulary import names_subjects
from augfedcbt.errors import InputError

_TABLE_SUFFIXES = (".csv", ".tsv", ".txt", ".xlsx", ".xls")


def read_sources(sources: Sequence[Path], request: Request, skip: Collection[Path]) -> Cohort:
    """`skip` holds files that a folder may contain for another purpose, such as the output."""
    subjects: freesurfer.Subjects = []
    files: dict[Path, None] = {}
    for source in sources:
        if not source.exists():
            raise InputError(f"{source} does not exist. Check the path.")
        if found := freesurfer.find_subjects(source):
            subjects += found
        else:
            files |= dict.fromkeys(
                _files_in(source, request, skip) if source.is_dir() else [source]
            )
    measures: list[Measure] = freesurfer.read_subjects(subjects, request) if subjects else []
    others: dict[Path, list[Sheet]] = {}
    for path in files:
        sheets = _sheets(path, named=path in sources)
        own = [measure for sheet in sheets for measure in read_table(sheet, request)]
        measures += own
        if not own:
            others[path] = sheets
    if measures or subjects:
        if mixed := [path for path in others if path in sources and _is_binary(path)]:
            raise InputError(f"{mixed[0]} holds networks and the rest measures. Import them apart.")
        _note_unused(others, request)
        return assemble(measures, request)
    matrices = {}
    for path, sheets in others.items():
        if _is_binary(path):
            matrices[path] = read_binary(path)
        elif sheets and not _lists_subjects(sheets[0]) and (arrays := read_text_matrix(sheets[0])):
            matrices[path] = arrays
    if not matrices:
        raise InputError(
            f"Found nothing to import in {examples(sources)}. Expected FreeSurfer subjects "
            "(SUBJECT/stats/lh.aparc.stats), tables with columns such as lh_bankssts_thickness or "
            "L_bankssts_thickavg, or matrices of numbers."
        )
    _note_unused([path for path in others if path not in matrices], request)
    return assemble_networks(matrices, request)


def _files_in(folder: Path, request: Request, skip: Collection[Path]) -> list[Path]:
    skipped = {path.resolve() for path in skip}
    # Excel keeps a lock file, ~$NAME, beside an open workbook.
    found = [*folder.glob("[!.~]*"), *folder.glob("[!.]*/[!.~]*")]
    if request.pattern:
        found = [path for path in folder.rglob("[!.~]*") if pattern_match(path, request.pattern)]
    return sorted(
        path
        for path in found
        if path.is_file() and not skipped & {path.resolve(), path.resolve().parent}
    )


def _is_binary(path: Path) -> bool:
    return path.suffix.lower() in BINARY_SUFFIXES


def _sheets(path: Path, named: bool) -> list[Sheet]:
    """A folder may hold files of any kind, but one that looks like a table must be readable."""
    try:
        return [] if _is_binary(path) else read_sheets(path)
    except InputError:
        if named or path.suffix.lower() in _TABLE_SUFFIXES:
            raise
        return []


def _lists_subjects(sheet: Sheet) -> bool:
    return any(names_subjects(cell) for cells in sheet.rows[:1] for cell in cells)


def _note_unused(paths: Collection[Path], request: Request) -> None:
    if paths:
        request.note(f"Found no use for {examples((path.name for path in paths), 8)}.")
