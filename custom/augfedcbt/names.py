"""Names that become parts of paths, and the random streams that hang on them."""

import re
import zlib

import numpy as np

from augfedcbt.errors import InputError

CONSORTIUM = "consortium"
# FLARE's simulator keeps a folder for each site beside its own.
RESERVED = (CONSORTIUM, "server", "local", "startup")
WINDOWS_DEVICE = re.compile(r"con|prn|aux|nul|(com|lpt)\d", re.I)


def check_name(name: str) -> str:
    if not re.fullmatch(r"[A-Za-z0-9_][A-Za-z0-9_-]{0,63}", name):
        raise InputError(
            f"{name!r} cannot serve as a name. Use up to 64 letters, digits, '_' and '-' "
            "(not first); a name is never a path."
        )
    return name


def check_site_name(name: str) -> str:
    if name.lower() in RESERVED:
        raise InputError(f"{name!r} is reserved and cannot name a site. Choose another name.")
    return check_name(name)


def random_stream(seed: int, *labels: str | int) -> np.random.Generator:
    """A stream that depends on the seed and labels alone, so a resumed run draws the same."""
    return np.random.default_rng([seed, *(zlib.crc32(str(label).encode()) for label in labels)])
