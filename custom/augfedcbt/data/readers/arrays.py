"""The arrays in a NumPy, MATLAB or text file of ready networks."""

import math
import zlib
from pathlib import Path

import h5py
import numpy as np
import scipy.io
import scipy.sparse

from augfedcbt.data.readers.sheets import MISSING, Sheet, is_number
from augfedcbt.data.validity import vet_shape
from augfedcbt.errors import InputError
from augfedcbt.files import read_array, read_arrays, require_memory

BINARY_SUFFIXES = (".npy", ".npz", ".mat")
LABELS = ("subjects", "regions", "views")
Arrays = dict[str, np.ndarray]


def read_binary(path: Path) -> Arrays:
    if path.suffix.lower() == ".npy":
        return {"networks": read_array(path, vet_shape)}
    if path.suffix.lower() == ".npz":
        return read_arrays(path, vet_shape)
    try:
        return _read_hdf5(path) if h5py.is_hdf5(path) else _read_version_5(path)
    except InputError:
        raise
    except (OSError, ValueError, TypeError, LookupError, zlib.error, scipy.io.matlab.MatReadError):
        raise InputError(
            f"{path} is truncated or not a MATLAB file. Copy it again, or if it is plain text, "
            "rename it to end in .txt."
        ) from None


def read_text_matrix(sheet: Sheet) -> Arrays:
    """The matrix, with its regions if a first row or column names them. Empty if it is none."""
    start = next((row for row, cells in enumerate(sheet.rows) if _numeric(cells[1:])), None)
    if start is None:
        return {}
    body = sheet.from_row(start)
    width = max(len(cells) for cells in body.rows)
    vet_shape(sheet.path, (len(body.rows), width))
    if any(len(cells) != width for cells in body.rows):
        body.grid()  # Names the line at fault.
    grid = body.padded(width)
    above = [cell for cell in sheet.rows[start - 1] if cell] if start else []
    rows, across, down = np.arange(len(grid))[:, None], [], []
    if not grid[0, 0] or (len(grid) == grid.shape[1] + 1 and _counts_up(grid[0])):
        above, grid, rows = [cell for cell in grid[0] if cell], grid[1:], rows[1:]
    if grid.shape[1] == len(grid) + 1 and (_counts_up(grid[:, 0]) or not _numeric(grid[:, 0])):
        down, grid = list(grid[:, 0]), grid[:, 1:]
    if len(above) - grid.shape[1] in (0, 1) and not above[0].startswith("#"):
        across = above[-grid.shape[1] :]
    matrix = body.numbers(grid, rows)
    if across and down and not _counts_up(down):
        if sorted(across) != sorted(down):
            raise InputError(f"{sheet.path} names other regions in its rows than in its columns.")
        matrix = matrix[[down.index(region) for region in across]]
    regions = across or down
    named = regions and not _counts_up(regions)
    return {"networks": matrix} | ({"regions": np.array(regions)} if named else {})


def _numeric(cells: list[str] | np.ndarray) -> bool:
    filled = [cell for cell in cells if cell.lower() not in MISSING]
    return bool(filled) and all(map(is_number, filled))


def _counts_up(cells: list[str] | np.ndarray) -> bool:
    """Row or column numbers, as pandas and R write them."""
    digits = [cell.lstrip("VX") for cell in cells]
    return any(digits == [str(n + first) for n in range(len(digits))] for first in (0, 1))


def _vet(path: Path, shape: tuple[int, ...]) -> None:
    require_memory(path, 8 * math.prod(shape))
    vet_shape(path, shape)


def _read_version_5(path: Path) -> Arrays:
    for _, shape, _ in scipy.io.whosmat(path):
        _vet(path, shape)
    arrays = {}
    for name, value in scipy.io.loadmat(path).items():
        if scipy.sparse.issparse(value):
            arrays[name] = value.toarray()
        elif name in LABELS:
            arrays[name] = np.array([str(np.squeeze(cell)).strip() for cell in value.flat])
        elif isinstance(value, np.ndarray):
            arrays[name] = value
    return arrays


def _read_hdf5(path: Path) -> Arrays:
    """MATLAB 7.3 stores every array with its axes reversed, and text as character codes."""
    arrays = {}
    with h5py.File(path, "r") as file:
        for name in file:
            own = isinstance(file.get(name, getlink=True), h5py.HardLink)
            if not own or not isinstance(data := file[name], h5py.Dataset) or data.external:
                continue
            _vet(path, data.shape)
            if h5py.check_ref_dtype(data.dtype):
                if name in LABELS:
                    texts = (map(chr, file[cell][()].flat) for cell in data[()].flat)
                    arrays[name] = np.array(["".join(text) for text in texts])
            elif data.attrs.get("MATLAB_class") != b"char":
                arrays[name] = np.asarray(data[()]).T
    return arrays
