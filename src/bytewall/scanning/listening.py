"""The sockets that a server listens on."""

import os
import selectors
import socket
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import cycle, islice
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import StrPath

_BACKLOG = 1024  # clients that wait for a free connection
_RETRY_SECONDS = 0.1
_LOOPBACK = "127.0.0.1"


class Acceptor:
    """Takes clients from several listeners in turn. Any number of threads may wait in `accept`."""

    def __init__(self, listeners: list[socket.socket]) -> None:
        self._listeners, self._is_stopped = listeners, False
        self._in_turn, self._selector = cycle(listeners), selectors.DefaultSelector()
        self._alarm, self._bell = socket.socketpair()
        for each in *listeners, self._alarm:
            each.setblocking(False)
            self._selector.register(each, selectors.EVENT_READ)

    def accept(self) -> socket.socket | None:
        """The next connection, or None once it has been stopped."""
        while not self._is_stopped:
            for listener in islice(self._in_turn, len(self._listeners)):
                try:
                    return listener.accept()[0]
                except (BlockingIOError, ConnectionAbortedError):
                    pass
                except OSError as error:  # such as too many open files, which passes
                    if not self._is_stopped:
                        log.error("cannot take a connection: %s", error.strerror)
                        time.sleep(_RETRY_SECONDS)
            self._selector.select()
        return None

    def stop(self) -> None:
        self._is_stopped = True
        self._bell.send(b"!")

    def close(self) -> None:
        for each in self._selector, self._alarm, self._bell:
            each.close()


@contextmanager
def unix_listener(path: StrPath) -> Iterator[socket.socket]:
    """Only its owner can connect: nobody can until `listen`, and by then the mode is set."""
    if not hasattr(socket, "AF_UNIX"):
        raise BytewallError("this system has no Unix sockets; use --tcp PORT")
    path = Path(path)
    with socket.socket(socket.AF_UNIX) as listener:
        with blaming(path):
            if path.is_socket() and _is_abandoned(path):
                path.unlink()
            if os.path.lexists(path):
                kind = "another server listens here" if path.is_socket() else "exists, and is no socket"
                raise BytewallError(f"{path}: {kind}; choose another name")
            listener.bind(os.fspath(path))
        bound, absolute = path.stat(), path.absolute()
        try:
            path.chmod(0o600)
            listener.listen(_BACKLOG)
            yield listener
        finally:
            with suppress(OSError):
                if os.path.samestat(bound, absolute.stat()):
                    absolute.unlink()


def host_and_port(address: str | int) -> tuple[str, int]:
    """`address` is a port on the loopback, or HOST:PORT."""
    host, _, port = str(address).rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise BytewallError(f"{address}: a TCP address is PORT or HOST:PORT")
    return host.strip("[]") or _LOOPBACK, int(port)


def tcp_listener(address: str | int) -> socket.socket:
    host, port = host_and_port(address)
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with blaming(address):
        listener = socket.create_server((host, port), family=family, backlog=_BACKLOG)
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def _is_abandoned(path: Path) -> bool:
    with socket.socket(socket.AF_UNIX) as probe:
        probe.setblocking(False)
        try:
            probe.connect(os.fspath(path))
        except OSError as error:
            return isinstance(error, ConnectionRefusedError)
    return False


@contextmanager
def blaming(address: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BytewallError(f"{address}: cannot listen here: {error.strerror or error}") from error
