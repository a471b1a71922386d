"""A scanner behind sockets, with a thread for each connection."""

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
from bytewall.scanning.crew import Crew, Job
from bytewall.scanning.heap import return_free_memory
from bytewall.scanning.listening import Door, tcp_listener, unix_listener
from bytewall.scanning.scanner import Scanner
from bytewall.scanning.wire import Limits, Wire
from bytewall.storage import StrPath
from bytewall.threads import core_count

_MOST_TURNS = 3  # by then the GIL is in use all the time
_TIDY_SECONDS = 2
_LARGEST_LIMIT = 10_000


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
        # Every model is loaded by one thread, or each thread's part of the heap would keep room for one.
        self._loader, self._stopping = ThreadPoolExecutor(1), threading.Event()
        self._conversations: set[Conversation] = set()
        self._loader.submit(self._load).result()
        with ExitStack() as cleanup:
            listeners = [cleanup.enter_context(unix_listener(socket))] if socket else []
            listeners += [cleanup.enter_context(tcp_listener(tcp))] if tcp is not None else []
            self.tcp_address: tuple[str, int] | None = (
                None if tcp is None else listeners[-1].getsockname()[:2]
            )
            self._door = Door(listeners)
            crew = Crew(self._next_client, limits.max_connections, min(core_count(), _MOST_TURNS))
            self._closer = threading.Thread(
                target=self._keep_house, args=(cleanup.pop_all(), crew), daemon=True
            )
        self._closer.start()

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def reload(self) -> None:
        """Open the model's file again. Scans go on meanwhile, and if it fails, with the earlier model."""
        try:
            self._loader.submit(self._load).result()
        except BytewallError as error:
            log.error("error: %s; the earlier model stays", error)
            raise
        log.info("reloaded: %s", self.version)

    def stop(self) -> None:
        """Take no new connection. It returns at once, and the requests that have begun are answered."""
        self._stopping.set()

    def wait(self) -> None:
        """Until it has stopped."""
        self._closer.join()

    def close(self) -> None:
        self.stop()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def statistics(self) -> str:
        busy, most = len(self._conversations), self._limits.max_connections
        return f"POOLS: 1\n\nTHREADS: live {most}  idle {most - busy} max {most}\nEND"

    def _load(self) -> None:
        scanner = self._open_scanner(self._model)
        digest = (model_hash(self._model) or "memory")[:12]
        self.scanner, self.version = scanner, f"Bytewall {version('bytewall')}/{digest}/{time.ctime()}"

    def _next_client(self) -> Job | None:
        connection = self._door.admit()
        return partial(self._converse, connection) if connection else None

    def _converse(self, connection: sockets.socket) -> None:
        self._conversations.add(conversation := Conversation(Wire(connection, self._limits), self))
        try:
            conversation.run()
        except Exception as error:
            log.error("a connection failed: %r", error)
        finally:
            self._conversations.remove(conversation)
            conversation.wire.close()

    def _keep_house(self, listeners: ExitStack, crew: Crew) -> None:
        while not self._stopping.wait(_TIDY_SECONDS):
            return_free_memory()
        self._door.shut()
        listeners.close()
        for conversation in self._conversations.copy():
            if conversation.is_waiting:
                with suppress(OSError):
                    conversation.wire.connection.shutdown(sockets.SHUT_RD)
        crew.join()
        self._door.close()
        self._loader.shutdown()


def serve(
    model: StrPath | Detector,
    *,
    socket: StrPath | None = None,
    tcp: str | int | None = None,
    max_stream_mb: int = Limits.max_stream_mb,
    idle_seconds: float = Limits.idle_seconds,
    max_connections: int = Limits.max_connections,
    block_suspicious: bool = False,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Server:
    """Start to answer clamd's clients, on a Unix socket, on a TCP address (PORT or HOST:PORT), or on both."""
    if not socket and tcp is None:
        raise BytewallError("say where to listen, with --socket PATH or --tcp PORT")
    limits = Limits(max_stream_mb, idle_seconds, max_connections)
    for name, value in vars(limits).items():
        if not 0 < value <= _LARGEST_LIMIT:
            raise BytewallError(f"{name} must be above 0 and at most {_LARGEST_LIMIT:,}, not {value}")
    open_scanner = partial(
        Scanner, block_suspicious=block_suspicious, hashed=False, device=device, read_options=read_options
    )
    return Server(model, open_scanner, socket, tcp, limits)
