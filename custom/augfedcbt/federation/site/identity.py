"""The key with which a site signs its masking keys. The coordinator never has it."""

import hashlib
import os
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PrivateKey

IDENTITY_FILE = "identity.key"


def site_identity(runs_dir: Path | None) -> Ed25519PrivateKey:
    """The key in `runs_dir`, which is made on first use. Without a folder, a new one."""
    if runs_dir is None:
        return Ed25519PrivateKey.generate()
    path = runs_dir / IDENTITY_FILE
    if not path.exists():
        runs_dir.mkdir(parents=True, exist_ok=True)
        with os.fdopen(os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600), "w") as file:
            file.write(Ed25519PrivateKey.generate().private_bytes_raw().hex())
    return Ed25519PrivateKey.from_private_bytes(bytes.fromhex(path.read_text()))


def fingerprint(identity: str) -> str:
    """What another site pins, for a public identity key in hexadecimal."""
    return hashlib.sha256(bytes.fromhex(identity)).hexdigest()


def fingerprint_of(runs_dir: Path) -> str:
    """The fingerprint of the site that keeps its key in `runs_dir`."""
    return fingerprint(site_identity(runs_dir).public_key().public_bytes_raw().hex())
