"""A scanner behind sockets, with a thread for each connection."""

import selectors
import socket as sockets
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from functools import partial
from importlib.metadata import version
from typing import Self

from bytewall.corpus.options import ReadOptions
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import model_hash
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.scanning.clamd import Conversation
from bytewall.scanning.listening import tcp_listener, unix_listener
from bytewall.scanning.scanner import Scanner
from bytewall.scanning.wire import Limits, Wire
from bytewall.storage import StrPath

_RETRY_SECONDS = 0.1
_LARGEST_LIMIT = 10**6


class Server:
    """It runs in threads of its own until `close`, or the end of its `with` block. `serve` starts one."""

    scanner: Scanner
    version: str

    def __init__(
        self,
        model: StrPath | Detector,
        open_scanner: Callable[[StrPath | Detector], Scanner],
        socket: StrPath | None,
        tcp: str | int | None,
        limits: Limits,
    ) -> None:
        self._model, self._open_scanner, self._limits = model, open_scanner, limits
        self._reloading, self._room = threading.Lock(), threading.Semaphore(limits.max_connections)
        self._conversations: set[Conversation] = set()
        self.is_stopping = False
        self._load()
        with ExitStack() as cleanup:
            self._pool = cleanup.enter_context(ThreadPoolExecutor(limits.max_connections, "bytewall client"))
            cleanup.callback(self._end_waiting_sessions)
            self._alarm, self._bell = map(cleanup.enter_context, sockets.socketpair())
            listeners = [cleanup.enter_context(unix_listener(socket))] if socket else []
            listeners += [cleanup.enter_context(tcp_listener(tcp))] if tcp is not None else []
            self.tcp_address: tuple[str, int] | None = (
                None if tcp is None else listeners[-1].getsockname()[:2]
            )
            self._thread = threading.Thread(
                target=self._accept, args=(listeners, cleanup.pop_all()), daemon=True
            )
        self._thread.start()

    def reload(self) -> None:
        """Open the model's file again. Scans go on meanwhile, and if it fails, with the earlier model."""
        try:
            self._load()
        except BytewallError as error:
            log.error("error: %s; the earlier model stays", error)
            raise
        log.info("reloaded: %s", self.version)

    def stop(self) -> None:
        """Take no new connection. It returns at once, and the requests that have begun are answered."""
        self.is_stopping = True
        with suppress(OSError):  # it has stopped already
            self._bell.send(b"!")

    def wait(self) -> None:
        """Until it has stopped."""
        self._thread.join()

    def close(self) -> None:
        self.stop()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def statistics(self) -> str:
        live, most = len(self._conversations), self._limits.max_connections
        return (
            f"POOLS: 1\n\nSTATE: VALID PRIMARY\nTHREADS: live {live}  idle 0 max {most}\nQUEUE: 0 "
            "items\n\nEND"
        )

    def _load(self) -> None:
        with self._reloading:
            scanner = self._open_scanner(self._model)
            digest = (model_hash(self._model) or "memory")[:12]
            self.scanner, self.version = scanner, f"Bytewall {version('bytewall')}/{digest}/{time.ctime()}"

    def _accept(self, listeners: list[sockets.socket], cleanup: ExitStack) -> None:
        with cleanup, selectors.DefaultSelector() as selector:
            for each in *listeners, self._alarm:
                each.setblocking(False)
                selector.register(each, selectors.EVENT_READ, each)
            while not self.is_stopping:
                for key, _ in selector.select():
                    if key.data is not self._alarm and self._room.acquire(timeout=_RETRY_SECONDS):
                        self._admit(key.data)

    def _admit(self, listener: sockets.socket) -> None:
        try:
            connection, _ = listener.accept()
        except OSError as error:
            self._room.release()
            if not isinstance(error, BlockingIOError | ConnectionAbortedError):
                log.error("cannot take a connection: %s", error.strerror)
                time.sleep(_RETRY_SECONDS)
            return
        self._conversations.add(conversation := Conversation(Wire(connection, self._limits), self))
        self._pool.submit(self._converse, conversation)

    def _converse(self, conversation: Conversation) -> None:
        try:
            conversation.run()
        except Exception as error:
            log.error("a connection failed: %r", error)
        finally:
            self._conversations.remove(conversation)
            conversation.wire.close()
            self._room.release()

    def _end_waiting_sessions(self) -> None:
        for conversation in self._conversations.copy():
            if conversation.is_waiting:
                with suppress(OSError):
                    conversation.wire.connection.shutdown(sockets.SHUT_RD)


def serve(
    model: StrPath | Detector,
    *,
    socket: StrPath | None = None,
    tcp: str | int | None = None,
    max_stream_mb: int = Limits.max_stream_mb,
    idle_seconds: float = Limits.idle_seconds,
    max_connections: int = Limits.max_connections,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Server:
    """Start to answer clamd's clients, on a Unix socket, on a TCP address (PORT or HOST:PORT), or on both."""
    if not socket and tcp is None:
        raise BytewallError("say where to listen, with --socket PATH or --tcp PORT")
    limits = Limits(max_stream_mb, idle_seconds, max_connections)
    for name, value in vars(limits).items():
        if not 0 < value < _LARGEST_LIMIT:
            raise BytewallError(f"{name} must be above 0 and below {_LARGEST_LIMIT:,}, not {value}")
    open_scanner = partial(Scanner, hashed=False, device=device, read_options=read_options)
    return Server(model, open_scanner, socket, tcp, limits)
