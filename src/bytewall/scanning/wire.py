"""What a client of clamd sends: commands, streams in chunks, and open files. See clamd(8)."""

import io
import math
import os
import selectors
import socket
import struct
import threading
import time
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from typing import NamedTuple

from bytewall.corpus.options import MEBIBYTE

_ENDINGS = {b"z": b"\0", b"n": b"\n"}
_LONGEST_COMMAND = 4200  # a command's name and the longest path
_LENGTH = struct.Struct(">I")
_STEP = 1 << 18
_PATIENCE = 10  # a request may take this many times the idle limit, however steadily it trickles
_LINGER_SECONDS = 1
_WATCH_SECONDS = 0.25  # between looks at whether a waiting client is still there
TIMED_OUT = "COMMAND READ TIMED OUT"


@dataclass(frozen=True)
class Limits:
    max_stream_mb: int = 100
    idle_seconds: float = 30
    max_connections: int = 64

    @property
    def max_stream_bytes(self) -> int:
        return self.max_stream_mb * MEBIBYTE


class Command(NamedTuple):
    name: str
    argument: str
    prefixed: bool


class Refusal(Exception):
    """Its text is the last reply on the connection."""


class Wire:
    """One client's connection. Reading raises `EOFError` once the client has gone."""

    def __init__(self, connection: socket.socket, limits: Limits) -> None:
        self.connection, self.limits = connection, limits
        self.is_local = connection.family not in (socket.AF_INET, socket.AF_INET6)
        self.ending = b"\n"  # of the last command, and so of its replies
        self._data, self._at, self._deadline = b"", 0, 0.0
        self._descriptor: int | None = None
        self._next_look, self._has_left, self._sent_ahead = math.inf, False, 0
        self._sending, self._first_byte = threading.Lock(), b""
        connection.settimeout(limits.idle_seconds)

    def command(self) -> Command:
        self._deadline = time.monotonic() + _PATIENCE * self.limits.idle_seconds
        self._need_a_byte()
        prefixed = _ENDINGS.get(self._data[self._at : self._at + 1])
        self.ending = prefixed or b"\n"
        while (end := self._data.find(self.ending, self._at, self._at + _LONGEST_COMMAND)) < 0:
            if len(self._data) - self._at >= _LONGEST_COMMAND:
                raise Refusal("Command too long. ERROR")
            if not prefixed:  # it needs no ending, and is whatever came in one piece
                end = len(self._data)
                break
            self._receive()
        line, self._at = self._data[self._at + bool(prefixed) : end], min(end + 1, len(self._data))
        name, _, argument = os.fsdecode(line if prefixed else line.rstrip(b"\r\0")).partition(" ")
        return Command(name, argument, bool(prefixed))

    def stream(self) -> bytes:
        """Chunks that have come together are joined in one step, as there are many small ones."""
        content, room, due = io.BytesIO(), self.limits.max_stream_bytes, 0  # `due` of a chunk that has begun
        while True:
            data, start = memoryview(self._data), self._at
            at, last = start + due, len(data) - _LENGTH.size
            pieces, size = [data[start:at]], None
            while at <= last and size != 0:
                (size,) = _LENGTH.unpack_from(data, at)
                start, at, room = at + _LENGTH.size, at + _LENGTH.size + size, room - size
                pieces.append(data[start:at])
            if room < 0:
                raise Refusal("INSTREAM size limit exceeded. ERROR")
            self._at, due = min(at, len(data)), max(0, at - len(data))
            if size == 0 and not content.tell():
                return b"".join(pieces)
            content.writelines(pieces)
            if size == 0:
                return content.getvalue()
            self._receive()

    def descriptor(self) -> int:
        """The caller closes it. It comes with bytes that mean nothing, and one read never goes past those."""
        if self._descriptor is None:
            self._need_a_byte()
        if (descriptor := self._descriptor) is None:
            raise Refusal("No file descriptor received. ERROR")
        self._descriptor, self._at = None, len(self._data)
        return descriptor

    def send(self, reply: str, *, one_line: bool = True) -> None:
        """A file's name may hold a line break, which must not start a reply of its own."""
        encoded = os.fsencode(reply)
        encoded = (encoded.replace(self.ending, b"?") if one_line else encoded) + self.ending
        with self._sending:
            self.connection.sendall(encoded[self._sent_ahead :])
            self._sent_ahead, self._first_byte = 0, b""

    def watch(self, reply_start: str) -> Callable[[], bool]:
        """A function that says whether the client has left. The next reply must begin so."""
        self._next_look, self._first_byte = time.monotonic() + _WATCH_SECONDS, os.fsencode(reply_start)[:1]

        def has_left() -> bool:
            if not self._has_left and (now := time.monotonic()) > self._next_look:
                self._next_look = now + _WATCH_SECONDS
                self._has_left = self._is_closed()
            return self._has_left

        return has_left

    def _is_closed(self) -> bool:
        """A client that only stops sending still wants its reply. Sending to it is the one way to tell."""
        with self._sending, selectors.DefaultSelector() as selector:
            selector.register(self.connection, selectors.EVENT_READ)
            try:
                if selector.select(0) and not self.connection.recv(1, socket.MSG_PEEK):
                    self._sent_ahead += self.connection.send(self._first_byte[self._sent_ahead :])
            except OSError:
                return True
        return False

    def linger(self) -> None:
        """Take what the client is still sending, or it might fail before it reads the reply."""
        self.connection.shutdown(socket.SHUT_WR)
        self.connection.settimeout(_LINGER_SECONDS)
        deadline = time.monotonic() + _LINGER_SECONDS
        with suppress(OSError):
            while self.connection.recv(_STEP) and time.monotonic() < deadline:
                pass

    def close(self) -> None:
        self._hold(None)
        self.connection.close()

    def _need_a_byte(self) -> None:
        if self._at == len(self._data):
            self._receive()

    def _receive(self) -> None:
        if time.monotonic() > self._deadline:
            raise Refusal(TIMED_OUT)
        try:
            if self.is_local:
                more, descriptors, *_ = socket.recv_fds(self.connection, _STEP, 1)
                for descriptor in descriptors:
                    self._hold(descriptor)
            else:
                more = self.connection.recv(_STEP)
        except TimeoutError:
            raise Refusal(TIMED_OUT) from None
        if not more:
            raise EOFError
        self._data, self._at = self._data[self._at :] + more, 0

    def _hold(self, descriptor: int | None) -> None:
        if self._descriptor is not None:
            os.close(self._descriptor)
        self._descriptor = descriptor
