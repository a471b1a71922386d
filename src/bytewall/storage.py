"""Writes that survive a kill or a full disk, and never replace a result unasked."""

import glob
import os
import secrets
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bytewall.errors import BytewallError

StrPath = str | os.PathLike[str]

_LONGEST_STEM = 50  # characters, of up to four bytes each, in a name of at most 255 bytes
_TOKEN_DIGITS = 12


def write_atomically(path: StrPath, content: bytes) -> None:
    """Afterwards `path` holds all of `content`, or whatever it held before."""
    path = Path(path)
    partial = hidden_beside(path, f"{secrets.token_hex(_TOKEN_DIGITS // 2)}.partial")
    try:
        with writing_to(path):
            path.parent.mkdir(parents=True, exist_ok=True)
            with partial.open("xb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
    finally:
        with suppress(OSError):
            partial.unlink()


def remove_partials(path: Path) -> None:
    """Remove what killed writes of `path` left. Nobody may be writing it now."""
    for partial in path.parent.glob(
        glob.escape(hidden_beside(path, "").name) + "?" * _TOKEN_DIGITS + ".partial"
    ):
        partial.unlink(missing_ok=True)


def hidden_beside(path: Path, suffix: str) -> Path:
    stem = path.name
    if len(stem) > _LONGEST_STEM:
        stem = f"{stem[:_LONGEST_STEM]}-{zlib.crc32(os.fsencode(stem)):08x}"
    return path.with_name(f".{stem}.{suffix}")


@contextmanager
def writing_to(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BytewallError(f"{path}: cannot be written: {error.strerror or error}") from error
