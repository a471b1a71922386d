"""Input that comes when it comes: a scan must answer for what it has before it waits for more."""

import codecs
import os
import sys
import threading
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from bytewall.corpus.files.walking import STANDARD_INPUT
from bytewall.corpus.sample import Problem
from bytewall.errors import BytewallError
from bytewall.storage import StrPath

Item = TypeVar("Item")

_PATHS_AHEAD, _BYTES_AHEAD = 1024, 32 << 20
_LONGEST_LINE = 1 << 20


def bursts(items: Iterable[Item]) -> Iterator[Iterator[Item]]:
    """Runs of items, each of which ends where it would have to wait. A thread takes the items meanwhile."""
    backlog = _Backlog()
    threading.Thread(target=backlog.fill, args=(items,), name="bytewall input", daemon=True).start()
    try:
        while backlog.wait():
            yield backlog.take_ready()
    finally:
        backlog.close()


class _Backlog:
    """Bounded both in items and in bytes, which `queue.Queue` cannot be."""

    def __init__(self) -> None:
        self._items: deque[Any] = deque()
        self._bytes, self._ended = 0, False
        self._failure: BaseException | None = None
        self._changed = threading.Condition()

    def fill(self, items: Iterable[Any]) -> None:
        try:
            for item in items:
                with self._changed:
                    self._items.append(item)
                    self._bytes += _size_of(item)
                    self._changed.notify()
                    if self._load() >= 1:
                        self._changed.wait_for(lambda: self._ended or self._load() < 0.5)
                    if self._ended:
                        return
        except BaseException as error:
            self._failure = error
        finally:
            self.close()

    def wait(self) -> bool:
        """Whether there is more. The items' own failure comes after all that preceded it."""
        with self._changed:
            self._changed.wait_for(lambda: self._items or self._ended)
        if self._failure and not self._items:
            raise self._failure
        return bool(self._items)

    def take_ready(self) -> Iterator[Any]:
        while self._items:
            with self._changed:
                self._bytes -= _size_of(item := self._items.popleft())
                if self._load() < 0.5:
                    self._changed.notify()
            yield item

    def close(self) -> None:
        with self._changed:
            self._ended = True
            self._changed.notify_all()

    def _load(self) -> float:
        return max(len(self._items) / _PATHS_AHEAD, self._bytes / _BYTES_AHEAD)


def _size_of(item: object) -> int:
    return len(item) if isinstance(item, bytes) else 0


def listed_paths(file: StrPath) -> Iterator[str]:
    """The paths in a file (or `-`) that has one to a line, or NULs between them as from `find -print0`."""
    # Unbuffered: a thread that is still waiting at exit must hold no buffer's lock.
    if os.fspath(file) == STANDARD_INPUT:
        return _paths_in(nullcontext(getattr(sys.stdin.buffer, "raw", sys.stdin.buffer)))
    try:
        return _paths_in(open(file, "rb", buffering=0))
    except OSError as error:
        raise BytewallError(str(Problem.from_error(os.fspath(file), error))) from error


def _paths_in(opened: AbstractContextManager[Any]) -> Iterator[str]:
    rest, separator = b"", b"\n"
    with opened as listing:
        while True:
            chunk = listing.read(1 << 16)
            separator = b"\0" if b"\0" in chunk else separator
            *lines, rest = (rest + (chunk or separator)).split(separator)
            if len(rest) > _LONGEST_LINE:
                raise BytewallError("the file list has a line of over 1 MB; is it a list of paths?")
            for line in filter(bytes.strip, lines):
                path = os.fsdecode(
                    line.removeprefix(codecs.BOM_UTF8).removesuffix(b"\r" * (separator == b"\n"))
                )
                if path:
                    yield os.path.join(os.curdir, path) if path == STANDARD_INPUT else path
            if not chunk:
                return
