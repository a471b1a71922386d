"""Finds the files under some paths, lazily and in sorted order, looking inside archives."""

import io
import os
import stat
import sys
from collections.abc import Iterable, Iterator
from contextlib import nullcontext
from typing import Any

from bytewall.corpus.files.allowance import check_size
from bytewall.corpus.files.containers.opening import LARGEST_IN_MEMORY
from bytewall.corpus.files.entries import OPEN_FLAGS, Entry
from bytewall.corpus.files.failures import LimitError, problem_of
from bytewall.corpus.files.locations import File, Memory
from bytewall.corpus.files.recognisers import SHORT_SNIFF_SIZE
from bytewall.corpus.files.signatures import packing_of, sniff
from bytewall.corpus.files.unpacking import unpack
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.errors import BytewallError
from bytewall.storage import StrPath

Listed = str | Entry | Problem  # a string is the path of a regular file

STANDARD_INPUT = "-"
_SMALL_FILE = 2**16
_FAILURES = OSError, ValueError, BytewallError
_TOO_LONG_FOR_A_PIPE = (
    f"an archive of over {LARGEST_IN_MEMORY // MEBIBYTE} MB on standard input; give its path"
)


def walk(
    paths: StrPath | Iterable[StrPath], options: ReadOptions | None = None, *, searching: bool = False
) -> Iterator[Entry | Problem]:
    """An entry or a problem for every file. Links are followed. Tar members come in stored order.

    Once an entry has been read, `left_over` gives whatever that brought to light. With `searching`, archives'
    comments and stray bytes are searched for programs.
    """
    options = options or ReadOptions()
    for listed in list_files(paths, options, searching=searching):
        yield from entries_of(listed, options, searching=searching)


def list_files(
    paths: StrPath | Iterable[StrPath], options: ReadOptions, *, searching: bool
) -> Iterator[Listed]:
    """The first half of `walk`, which opens no file."""
    for given in [paths] if isinstance(paths, str | os.PathLike) else paths:
        if (path := os.fspath(given)) == STANDARD_INPUT:
            yield from _read_standard_input(options, searching)
        else:
            yield from _list_tree(path)


def entries_of(listed: Listed, options: ReadOptions, *, searching: bool) -> Iterator[Entry | Problem]:
    """The second half of `walk`."""
    if not isinstance(listed, str):
        yield listed
        return
    try:
        size, entry = _sniff(listed, options)
        yield from [entry] if entry else unpack(listed, File(listed), size, options, searching=searching)
    except _FAILURES as error:
        yield problem_of(listed, error, searching)


def plain_entry(path: str, options: ReadOptions) -> Entry | None:
    """None for an archive, or a file that cannot be read."""
    try:
        return _sniff(path, options)[1]
    except _FAILURES:
        return None


def _list_tree(root: str) -> Iterator[str | Problem]:
    # Each item: a path, whether the listing showed a regular file, and the folders above it.
    pending: list[tuple[str, bool, tuple[tuple[int, int], ...]]] = [(root, False, ())]
    while pending:
        path, is_file, above = pending.pop()
        try:
            if is_file or stat.S_ISREG((status := os.stat(path)).st_mode):
                yield path
            elif not stat.S_ISDIR(status.st_mode):
                yield Problem(path, "a pipe, socket or device, not a regular file")
            elif (identity := (status.st_dev, status.st_ino)) in above:
                yield Problem(path, "a link loop: it leads back to a folder above it")
            else:
                above = (*above, identity)
                with os.scandir(path) as listing:
                    children = [(each.path, each.is_file(follow_symlinks=False), above) for each in listing]
                pending += sorted(children, reverse=True)
        except _FAILURES as error:
            yield Problem.from_error(path, error)


def _sniff(path: str, options: ReadOptions) -> tuple[int, Entry | None]:
    """The file's size, and its entry unless it is packed."""
    descriptor = os.open(path, OPEN_FLAGS)
    try:
        size = os.fstat(descriptor).st_size
        head = os.read(descriptor, size + 1 if size <= _SMALL_FILE else SHORT_SNIFF_SIZE)
        if len(head) < size:
            head = sniff(
                lambda wanted: head + os.read(descriptor, wanted - len(head)) if wanted > len(head) else head
            )
    finally:
        os.close(descriptor)
    if packing_of(head):
        return size, None
    check_size(size, options)
    return size, Entry(path, File(path), options, head if len(head) == size else None, size)


def _read_standard_input(options: ReadOptions, searching: bool) -> Iterator[Entry | Problem]:
    piped = _Piped(sys.stdin.buffer)
    if not packing_of(sniff(piped.peek)):
        yield Entry(STANDARD_INPUT, piped, options)
        return
    with piped.open():
        archive = piped.read(LARGEST_IN_MEMORY + 1)
    del piped
    if len(archive) > LARGEST_IN_MEMORY:
        yield problem_of(STANDARD_INPUT, LimitError(_TOO_LONG_FOR_A_PIPE), searching)
    else:
        yield from unpack(STANDARD_INPUT, Memory(archive), len(archive), options, searching=searching)


class _Piped:
    """A pipe that can be read again from its start, for as long as what has passed fits in memory."""

    def __init__(self, pipe: Any) -> None:
        self._pipe, self._kept = pipe, io.BytesIO()

    def open(self) -> nullcontext["_Piped"]:
        if self._kept.closed:
            raise LimitError(_TOO_LONG_FOR_A_PIPE)
        self._kept.seek(0)
        return nullcontext(self)

    def peek(self, size: int) -> bytes:
        self._kept.seek(0)
        return self.read(size)

    def read(self, size: int) -> bytes:
        if self._kept.closed:
            return self._pipe.read(size)
        again = self._kept.read(size)
        fresh = self._pipe.read(size - len(again))
        if self._kept.tell() + len(fresh) > LARGEST_IN_MEMORY:
            self._kept.close()
        else:
            self._kept.write(fresh)
        return again + fresh
