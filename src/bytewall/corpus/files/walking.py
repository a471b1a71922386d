"""Finds the files under some paths, lazily and in sorted order, looking inside archives."""

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from pathlib import Path
from typing import Any

from bytewall.corpus.files.locations import File, Memory
from bytewall.corpus.files.unpacking import (
    LARGEST_IN_MEMORY,
    SNIFF_SIZE,
    Entry,
    check_size,
    is_packed,
    unpack,
)
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.errors import BytewallError
from bytewall.storage import StrPath

__all__ = ["STANDARD_INPUT", "Entry", "listed_paths", "walk"]

STANDARD_INPUT = "-"
_SMALL_FILE = 2**16
# Non-blocking, in case a pipe takes a file's place between listing and opening.
_OPEN_FLAGS = os.O_RDONLY | getattr(os, "O_NONBLOCK", 0) | getattr(os, "O_BINARY", 0)


def walk(paths: StrPath | Iterable[StrPath], options: ReadOptions | None = None) -> Iterator[Entry | Problem]:
    """An entry or a problem for every file. Links are followed. Tar members come in stored order."""
    options = options or ReadOptions()
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        path = os.fspath(given)
        yield from _read_standard_input(options) if path == STANDARD_INPUT else _walk_tree(path, options)


def listed_paths(file: StrPath) -> list[str]:
    """The paths in a file (or `-`) that has one to a line, or NULs between them as from `find -print0`."""
    try:
        listing = sys.stdin.buffer.read() if os.fspath(file) == STANDARD_INPUT else Path(file).read_bytes()
    except OSError as error:
        raise BytewallError(str(Problem.from_error(os.fspath(file), error))) from error
    text = listing.decode("utf-8-sig", "surrogateescape")
    lines = text.split("\0") if "\0" in text else text.replace("\r\n", "\n").split("\n")
    return [line for line in lines if line.strip()]


def _walk_tree(root: str, options: ReadOptions) -> Iterator[Entry | Problem]:
    # Each item: a path, whether the listing showed a regular file, and the folders above it.
    pending: list[tuple[str, bool, tuple[tuple[int, int], ...]]] = [(root, False, ())]
    while pending:
        path, is_file, above = pending.pop()
        try:
            if is_file or stat.S_ISREG((status := os.stat(path)).st_mode):
                yield from _read_file(path, options)
            elif not stat.S_ISDIR(status.st_mode):
                yield Problem(path, "a pipe, socket or device, not a regular file")
            elif (identity := (status.st_dev, status.st_ino)) in above:
                yield Problem(path, "a link loop: it leads back to a folder above it")
            else:
                above = (*above, identity)
                with os.scandir(path) as listing:
                    children = [(each.path, each.is_file(follow_symlinks=False), above) for each in listing]
                pending += sorted(children, reverse=True)
        except (OSError, ValueError, BytewallError) as error:
            yield Problem.from_error(path, error)


def _read_file(path: str, options: ReadOptions) -> Iterable[Entry | Problem]:
    descriptor = os.open(path, _OPEN_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        head = os.read(descriptor, size + 1 if size <= _SMALL_FILE else SNIFF_SIZE)
    finally:
        os.close(descriptor)
    if is_packed(head):
        return unpack(path, File(path), size, options)
    check_size(size, options)
    return [Entry(path, File(path), options, content=head if len(head) == size else None)]


def _read_standard_input(options: ReadOptions) -> Iterator[Entry | Problem]:
    head = sys.stdin.buffer.read(SNIFF_SIZE)
    piped = _Piped(head, sys.stdin.buffer)
    if not is_packed(head):
        yield Entry(STANDARD_INPUT, piped, options)
        return
    archive = piped.read(LARGEST_IN_MEMORY + 1)
    if len(archive) > LARGEST_IN_MEMORY:
        limit = LARGEST_IN_MEMORY // MEBIBYTE
        yield Problem(STANDARD_INPUT, f"an archive of over {limit} MB on standard input; give its path")
    else:
        yield from unpack(STANDARD_INPUT, Memory(archive), len(archive), options)


class _Piped:
    """A stream with its first bytes put back. It can be read once."""

    def __init__(self, head: bytes, rest: Any) -> None:
        self._head, self._rest = io.BytesIO(head), rest

    def open(self) -> nullcontext["_Piped"]:
        return nullcontext(self)

    def read(self, size: int) -> bytes:
        start = self._head.read(size)
        return start + self._rest.read(size - len(start))
