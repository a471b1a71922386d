"""The limits on unpacking one file on disk, over all its layers and in all threads."""

import math
import threading
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from bytewall.corpus.files.failures import CancelledError, ExhaustedError, LimitError
from bytewall.corpus.options import MEBIBYTE, ReadOptions

Item = TypeVar("Item")

_SHARE_BYTES = 100 * MEBIBYTE  # a scan's limits hold for each so many bytes of the file
_cancellation: ContextVar[Callable[[], str | None]] = ContextVar("cancellation", default=lambda: None)


@contextmanager
def cancelled_when(reason: Callable[[], str | None]) -> Iterator[None]:
    """Unpacking that starts inside asks `reason` again and again, and stops once it gives one."""
    token = _cancellation.set(reason)
    try:
        yield
    finally:
        _cancellation.reset(token)


class Allowance:
    """Only a scan has a time limit: what a model learns from must not depend on the machine's speed."""

    def __init__(self, packed_size: int, options: ReadOptions, *, scanning: bool) -> None:
        self._lock, self._cancellation = threading.Lock(), _cancellation.get()
        self._began: dict[int, float] = {}  # the step that each thread is in
        shares = max(1, packed_size / _SHARE_BYTES)
        self._seconds = self._seconds_left = options.max_scan_seconds * shares if scanning else math.inf
        self._bytes_left = max(options.max_file_bytes, options.max_expansion * packed_size)
        self._excess = f"over {options.max_expansion} times its size (--max-expansion)"
        if scanning and options.max_scan_mb and options.max_scan_mb * shares * MEBIBYTE < self._bytes_left:
            self._bytes_left = int(options.max_scan_mb * shares * MEBIBYTE)
            self._excess = f"over {self._bytes_left // MEBIBYTE} MB (--max-scan-mb)"

    def spend(self, size: int) -> None:
        with self._lock:
            self._bytes_left -= size
        self.require(0)
        self.check()

    def require(self, size: int) -> None:
        """Raise unless this much is left. A reader asks before it unpacks a member."""
        if self._bytes_left < size:
            raise ExhaustedError(f"the archive unpacks to {self._excess}")

    def check(self) -> None:
        """Raise if the time is up, or if nobody wants the answer any more."""
        now = time.monotonic()
        if now - self._began.get(threading.get_ident(), now) > self._seconds_left:
            raise ExhaustedError(f"unpacking takes over {self._seconds:.0f} s (--max-scan-seconds)")
        if reason := self._cancellation():
            raise CancelledError(reason)

    @property
    def whole_seconds_left(self) -> int | None:
        """A little more than is left, as a backstop for a child process. None if there is no limit."""
        return None if math.isinf(self._seconds_left) else max(0, int(self._seconds_left)) + 2

    def timed(self, steps: Iterable[Item]) -> Iterator[Item]:
        """Count the time that it takes to make each item, but not the time until the next is asked for."""
        pending = iter(steps)
        while True:
            thread = threading.get_ident()
            self._began[thread] = began = time.monotonic()
            try:
                item = next(pending)
            except StopIteration:
                return
            finally:
                self._began.pop(thread, None)
                with self._lock:
                    self._seconds_left -= time.monotonic() - began
            yield item


def check_size(size: int, options: ReadOptions) -> None:
    if size > options.max_file_bytes:
        raise LimitError(f"larger than the limit of {options.max_file_mb} MB (--max-file-mb)")
