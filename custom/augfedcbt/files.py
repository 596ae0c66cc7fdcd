"""Atomic writes, and array files read without pickle."""

import hashlib
import json
import lzma
import math
import os
import uuid
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from tokenize import TokenError
from typing import IO, Any

import numpy as np

from augfedcbt.errors import InputError
from augfedcbt.memory import memory_limit as memory_limit
from augfedcbt.memory import require_memory

ShapeCheck = Callable[[Path, tuple[int, ...]], None]
# zipfile raises RuntimeError for a header that claims a password or an unknown version or method,
# and NumPy parses an array's header as Python.
_DAMAGE: tuple[type[Exception], ...] = (
    *(ValueError, EOFError, RuntimeError, OverflowError, SyntaxError, TypeError, TokenError),
    *(LookupError, zipfile.BadZipFile, zlib.error, lzma.LZMAError),
)


@contextmanager
def atomic_write(path: Path) -> Iterator[IO[bytes]]:
    """Yield a binary stream that replaces `path` only once it is whole and on disk."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        with partial.open("wb") as stream:
            yield stream
            stream.flush()
            os.fsync(stream.fileno())
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


@contextmanager
def atomic_folder(path: Path) -> Iterator[Path]:
    """Yield an empty folder that replaces `path` only once it is filled."""
    path = path.resolve()
    path.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(dir=path.parent, prefix=".", suffix=".partial") as scratch:
        new = Path(scratch) / "new"
        new.mkdir()
        yield new
        if path.exists():
            path.rename(Path(scratch) / "old")
        new.rename(path)


def move_all(moves: list[tuple[Path, Path]]) -> None:
    """Rename each source to its target, in order. If one fails, those before it are undone."""
    done = []
    try:
        for source, target in moves:
            target.parent.mkdir(parents=True, exist_ok=True)
            source.replace(target)
            done.append((source, target))
    except BaseException:
        for source, target in reversed(done):
            target.replace(source)
        raise


def write_text(path: Path, text: str) -> None:
    with atomic_write(path) as stream:
        stream.write(text.encode())


def write_json(path: Path, content: Any) -> None:
    write_text(path, json.dumps(content, indent=2, allow_nan=False) + "\n")


def write_array(path: Path, array: np.ndarray) -> None:
    with atomic_write(path) as stream:
        np.save(stream, array, allow_pickle=False)


def write_arrays(path: Path, arrays: Mapping[str, Any]) -> None:
    with atomic_write(path) as stream:
        np.savez(stream, allow_pickle=False, **arrays)


def read_array(path: Path, vet: ShapeCheck | None = None) -> np.ndarray:
    """Read a .npy file. `vet` may refuse its shape before any data is read."""
    with _reading_numpy(path), path.open("rb") as stream:
        return _read_npy(stream, path, vet)


def read_arrays(path: Path, vet: ShapeCheck | None = None) -> dict[str, np.ndarray]:
    """Read every array of a .npz file."""
    with _reading_numpy(path), zipfile.ZipFile(path) as archive:
        require_memory(path, sum(member.file_size for member in archive.infolist()))
        arrays = {}
        for name in _members(archive):
            with archive.open(name) as stream:
                arrays[name.removesuffix(".npy")] = _read_npy(stream, path, vet)
        return arrays


def file_digest(path: Path) -> str:
    """The SHA-256 of a file, in hexadecimal."""
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()


def array_names(path: Path) -> set[str]:
    """The names in a .npz file, without reading its arrays. Empty for anything else."""
    with suppress(OSError, *_DAMAGE), zipfile.ZipFile(path) as archive:
        return {name.removesuffix(".npy") for name in _members(archive)}
    return set()


def _members(archive: zipfile.ZipFile) -> list[str]:
    """Under NumPy 2.0 and 2.1, release 0.1 stored an argument of `savez` as one more array."""
    return [name for name in archive.namelist() if name != "allow_pickle.npy"]


def _read_npy(stream: IO[bytes], path: Path, vet: ShapeCheck | None) -> np.ndarray:
    npy = np.lib.format
    major, _ = npy.read_magic(stream)
    read_header = npy.read_array_header_1_0 if major == 1 else npy.read_array_header_2_0
    shape, _, dtype = read_header(stream)
    if dtype.hasobject:
        raise InputError(
            f"{path} holds pickled Python objects, which could run code and are never opened. "
            "Save plain numeric and text arrays instead."
        )
    require_memory(path, math.prod(shape) * dtype.itemsize)
    if vet:
        vet(path, shape)
    stream.seek(0)
    return npy.read_array(stream, allow_pickle=False)


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Report a file that the system cannot read or hold as the user's input error."""
    try:
        yield
    except OSError as error:
        place, cause = error.filename or path, error.strerror or error
        raise InputError(f"{place} cannot be read: {cause}. Check the path.") from error
    except MemoryError:
        raise InputError(f"{path} does not fit in memory. Split it, or use more memory.") from None


@contextmanager
def parsing(path: Path, fault: str, *errors: type[Exception]) -> Iterator[None]:
    """Report a library's failure on a damaged file as "`path` is `fault`".

    Args:
        errors: What the library raises for such a file, besides the usual.
    """
    caught = (*_DAMAGE, *errors)
    with reading(path):
        try:
            yield
        except InputError:
            raise
        except caught as error:
            raise InputError(f"{path} is {fault}") from error


def _reading_numpy(path: Path) -> AbstractContextManager[None]:
    return parsing(
        path,
        f"truncated, damaged, pickled or not a NumPy {path.suffix} file. Copy it again, or save it "
        "again with numpy.save or numpy.savez.",
    )
