"""Processes that read files for a long scan on many cores.

Reading, checking and hashing a file holds Python's lock for so long that threads gain nothing past a few.
A reader hands back plain small files. Archives, large files, and all that it fails on stay with the scan.
"""

import os
import pickle
import socket
import subprocess
import sys
import threading
import weakref
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count, islice
from queue import SimpleQueue

from bytewall.corpus.files.walking import Listed, entries_of, plain_entry
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors.readings import CHUNK_BYTES, as_array
from bytewall.errors import BytewallError
from bytewall.scanning.sources import AlreadyRead, Source, Unread
from bytewall.threads import core_count, map_ahead

_FILES_BEFORE_STARTING = 1024  # which take about as long as the readers need to start
_FEWEST_CORES, _MOST_READERS = 6, 12
_RUN_FILES, _RUN_BYTES = 32, 8 << 20  # of one request
# The scan's own search path, and not the working folder, which may be full of samples.
_PROGRAM = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"

_Answer = tuple[tuple, str | None, int] | None  # a file's facts, why it is refused, and the bytes sent


class Readers:
    """They start once enough files have passed, and the scan does not wait for them."""

    def __init__(self, options: ReadOptions, hashed: bool) -> None:
        self._options, self._hashed, self._files = options, hashed, count(1)
        self._idle: SimpleQueue[socket.socket] = SimpleQueue()
        self._ready, self._owner = threading.Event(), 0

    def sources(self, listed: Iterable[Listed]) -> Iterator[Source]:
        pending = iter(listed)
        while not (self._ready.is_set() and self._owner == os.getpid()):  # a fork must not share the channels
            if (each := next(pending, None)) is None:
                return
            yield from self._unread(each)
            if isinstance(each, str) and next(self._files) == _FILES_BEFORE_STARTING:
                self._start()
        for run in map_ahead(self._threads, self._ask, _runs(pending), self._count):
            for each, read in run:
                yield from [read] if read else self._unread(each)

    def _unread(self, each: Listed) -> Iterator[Source]:
        return (Unread(entry, self._hashed) for entry in entries_of(each, self._options, searching=True))

    def _start(self) -> None:
        if os.name != "posix" or (cores := core_count()) < _FEWEST_CORES:
            return
        self._count, self._owner = min(_MOST_READERS, cores - 2), os.getpid()
        self._threads = ThreadPoolExecutor(self._count, "bytewall reader")
        for _ in range(self._count):
            self._threads.submit(self._launch)

    def _launch(self) -> None:
        ours, theirs = socket.socketpair()
        with theirs:
            process = subprocess.Popen(
                [sys.executable, "-c", _PROGRAM, *sys.path],
                stdin=theirs.fileno(),
                stdout=subprocess.DEVNULL,
                env=os.environ | {"OMP_NUM_THREADS": "1"},
                start_new_session=True,  # so that Ctrl-C reaches the scan alone
            )
        weakref.finalize(self, _dismiss, ours, process)
        _send(ours, pickle.dumps((self._options, self._hashed)))
        _receive(ours)
        self._idle.put(ours)
        self._ready.set()

    def _ask(self, run: list[Listed]) -> list[tuple[Listed, AlreadyRead | None]]:
        paths, read = [each for each in run if isinstance(each, str)], {}
        channel = self._idle.get()
        try:
            _send(channel, pickle.dumps((os.getcwd(), paths)))
            answers, contents = pickle.loads(_receive(channel)), as_array(_receive(channel))
            for path, answer in zip(paths, answers, strict=True):
                if answer:
                    facts, refused, length = answer
                    read[path] = AlreadyRead(path, facts, refused, contents[:length])
                    contents = contents[length:]
        except (OSError, EOFError):
            channel.close()
        finally:
            self._idle.put(channel)
        return [(each, read.get(each) if isinstance(each, str) else None) for each in run]


def _runs(listed: Iterator[Listed]) -> Iterator[list[Listed]]:
    """A run ends at anything but a path, since that may hold a file's content."""
    while True:
        run = []
        for each in islice(listed, _RUN_FILES):
            run.append(each)
            if not isinstance(each, str):
                break
        if not run:
            return
        yield run


def _dismiss(channel: socket.socket, process: subprocess.Popen) -> None:
    channel.close()
    process.kill()
    process.wait()


def serve() -> None:
    """A reader's whole life. Its standard input is the channel."""
    with socket.socket(fileno=0) as channel, suppress(EOFError, ConnectionError):
        options, hashed = pickle.loads(_receive(channel))
        _send(channel)
        while True:
            folder, paths = pickle.loads(_receive(channel))
            answers, contents, room = [], [], _RUN_BYTES
            for path in paths:
                answer, content = _read(os.path.join(folder, path), options, hashed, min(room, CHUNK_BYTES))
                answers.append(answer)
                contents.append(content)
                room -= len(content)
            _send(channel, pickle.dumps(answers))
            _send(channel, *contents)


def _read(path: str, options: ReadOptions, hashed: bool, room: int) -> tuple[_Answer, bytes]:
    entry = plain_entry(path, options)
    if not (entry and 0 < (entry.size or 0) <= room):
        return None, b""
    source = Unread(entry, hashed)
    try:
        content = b"".join(islice(source, 2))
    except BytewallError as error:
        refused = tuple(source.facts), Problem.from_error(path, error).reason, 0
        return refused if source.facts.not_pe and not source.left_over() else None, b""
    if len(content) != entry.size or source.left_over():
        return None, b""
    return (tuple(source.facts), None, len(content)), content


def _send(channel: socket.socket, *parts: bytes) -> None:
    for part in sum(map(len, parts)).to_bytes(8), *parts:
        channel.sendall(part)


def _receive(channel: socket.socket) -> bytes:
    return _exactly(channel, int.from_bytes(_exactly(channel, 8)))


def _exactly(channel: socket.socket, size: int) -> bytes:
    """In one call unless a signal comes, since each call has to wait for Python's lock."""
    data = b""
    while len(data) < size:
        if not (more := channel.recv(size - len(data), socket.MSG_WAITALL)):
            raise EOFError
        data += more
    return data
