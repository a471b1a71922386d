"""Writes that survive a kill or a full disk, and never replace a result unasked."""

import os
import secrets
from pathlib import Path

from bytewall.errors import BytewallError

StrPath = str | os.PathLike[str]


def claim_output(path: StrPath, *, overwrite: bool) -> Path:
    """Check, before the work starts, that the file `path` may be written."""
    path = Path(path)
    if path.is_dir():
        raise BytewallError(f"{path}: is a folder; name a file to write")
    if path.exists() and not overwrite:
        raise BytewallError(f"{path}: already exists; choose another name or pass --overwrite")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise BytewallError(f"{path.parent}: cannot make this folder: {error.strerror}") from error
    if not os.access(path.parent, os.W_OK):
        raise BytewallError(f"{path.parent}: no permission to write here")
    return path


def write_atomically(path: StrPath, content: bytes) -> None:
    """Afterwards `path` holds all of `content`, or whatever it held before."""
    path = Path(path)
    partial = path.with_name(f".{secrets.token_hex(6)}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with partial.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        partial.replace(path)
    except OSError as error:
        raise BytewallError(f"{path}: cannot be written: {error.strerror}") from error
    finally:
        if partial.exists():
            partial.unlink()
