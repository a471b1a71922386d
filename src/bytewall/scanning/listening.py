"""The sockets that a server listens on."""

import os
import socket
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.storage import StrPath

_BACKLOG = 1024  # clients that wait for a free connection
_LOOPBACK = "127.0.0.1"


@contextmanager
def unix_listener(path: StrPath) -> Iterator[socket.socket]:
    """Only its owner can connect: nobody can until `listen`, and by then the mode is set."""
    path = Path(path)
    with socket.socket(socket.AF_UNIX) as listener:
        with _blaming(path):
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


def tcp_listener(address: str | int) -> socket.socket:
    """`address` is a port on the loopback, or HOST:PORT."""
    host, _, port = str(address).rpartition(":")
    if not (port.isascii() and port.isdigit() and int(port) < 1 << 16):
        raise BytewallError(f"{address}: a TCP address is PORT or HOST:PORT")
    family = socket.AF_INET6 if ":" in host else socket.AF_INET
    with _blaming(address):
        listener = socket.create_server(
            (host.strip("[]") or _LOOPBACK, int(port)), family=family, backlog=_BACKLOG
        )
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
def _blaming(address: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise BytewallError(f"{address}: cannot listen here: {error.strerror or error}") from error
