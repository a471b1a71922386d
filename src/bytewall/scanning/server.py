"""A scanner behind sockets, with a thread for each connection."""

import math
import os
import socket as sockets
import threading
import time
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress
from dataclasses import dataclass, replace
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Literal, Self, cast

from bytewall.corpus.files.allowance import cancelled_when
from bytewall.corpus.options import ReadOptions
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import model_hash
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.scanning.alert_log import AlertLog
from bytewall.scanning.clamd import Conversation
from bytewall.scanning.findings import CLEAN, Examiner, Finding, Status
from bytewall.scanning.heap import return_free_memory
from bytewall.scanning.listening import Acceptor, tcp_listener, unix_listener
from bytewall.scanning.scanner import Scanner
from bytewall.scanning.wire import Limits, Wire
from bytewall.scanning.workers import Job, Workers
from bytewall.storage import StrPath
from bytewall.threads import core_count

if TYPE_CHECKING:
    from bytewall.scanning.metrics import Metrics

_VERSION = version("bytewall")
_MOST_TURNS = 3  # by then the GIL is in use all the time
_TIDY_SECONDS = 2
_LARGEST_LIMIT = 10_000
_GRACE_SECONDS = 3  # for the scans that are running when the server is told to stop
_MAX_SCAN_MB = 512  # unless the user sets it; every connection may unpack this much at once


@dataclass(frozen=True)
class _Loaded:
    examiner: Examiner
    source: StrPath | Detector
    digest: str
    number: int  # stands for ClamAV's database version. Clients drop their cached verdicts when it rises.


class Server:
    """It runs in threads of its own until `close`, or the end of its `with` block. `serve` starts one."""

    def __init__(
        self,
        model: StrPath | Detector,
        open_examiner: Callable[[StrPath | Detector], Examiner],
        limits: Limits,
        *,
        socket: StrPath | None,
        tcp: str | int | None,
        tcp_folders: list[Path],
        alert_log: AlertLog | None,
        metrics: str | int | None,
    ) -> None:
        self._open_examiner, self._limits, self._log = open_examiner, limits, alert_log
        self.tcp_folders = tcp_folders
        # Every model is loaded by one thread, or each thread's part of the heap would keep room for one.
        self._loader, self._stopping = ThreadPoolExecutor(1), threading.Event()
        self._conversations: set[Conversation] = set()
        self._cancel_at = math.inf
        self._metrics: Metrics | None = None
        self.tcp_address: tuple[str, int] | None = None
        self.metrics_address: tuple[str, int] | None = None
        with ExitStack() as cleanup:
            if metrics is not None:
                from bytewall.scanning import metrics as prometheus

                self._metrics = prometheus.Metrics(lambda: alert_log.lost_lines if alert_log else 0)
                self.metrics_address = cleanup.enter_context(self._metrics.published(metrics))
            self._loaded = self._loader.submit(self._load, model, 0).result()
            listeners = [cleanup.enter_context(unix_listener(socket))] if socket else []
            if tcp is not None:
                listeners.append(cleanup.enter_context(tcp_listener(tcp)))
                self.tcp_address = listeners[-1].getsockname()[:2]
            self._acceptor = Acceptor(listeners)
            workers = Workers(self._next_client, limits.max_connections, min(core_count(), _MOST_TURNS))
            self._closer = threading.Thread(
                target=self._run_until_stopped, args=(cleanup.pop_all(), workers), daemon=True
            )
        self._closer.start()

    @property
    def scanner(self) -> Scanner:
        return self._loaded.examiner.scanner

    @property
    def version(self) -> str:
        """Clients parse the first three fields, and some start only if the first is ClamAV's."""
        loaded = self._loaded
        ours = f"Bytewall {_VERSION} {loaded.digest[:12]}"
        return f"ClamAV 1.0.0/{loaded.number}/{time.ctime(loaded.number)}/{ours}"

    @property
    def is_stopping(self) -> bool:
        return self._stopping.is_set()

    def reload(self, model: StrPath | Detector | None = None) -> None:
        """Change to `model`, or open the model's file again. The allow-list is read again too.

        Scans go on meanwhile, and if it fails, with the earlier model and list.
        """

        def change() -> None:
            self._loaded = self._load(model or self._loaded.source, self._loaded.number)

        try:
            self._loader.submit(change).result()
        except BytewallError as error:
            log.error("error: %s; the earlier model stays", error)
            if self._metrics:
                self._metrics.failed_reloads.inc()
            raise
        log.info("reloaded: %s", self.version)

    def stop(self) -> None:
        """Take no new connection. It returns at once, and the requests that have begun are answered."""
        self._cancel_at = min(self._cancel_at, time.monotonic() + _GRACE_SECONDS)
        self._stopping.set()

    def wait(self) -> None:
        """Until it has stopped."""
        while self._closer.is_alive():
            self._closer.join(0.5)  # on Windows, Ctrl-C cannot interrupt a wait that has no end

    def close(self) -> None:
        self.stop()
        self.wait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def statistics(self) -> str:
        busy, most = len(self._conversations), self._limits.max_connections
        return (
            "POOLS: 1\n\nSTATE: VALID PRIMARY\n"
            f"THREADS: live {most}  idle {most - busy} max {most} idle-timeout 30\n"
            "QUEUE: 0 items\n\n"
            "MEMSTATS: heap N/A mmap N/A used N/A free N/A releasable N/A "
            "pools 1 pools_used N/A pools_total N/A\nEND"
        )

    def examine(
        self, name: str, work: Callable[[Examiner], Finding], has_left: Callable[[], bool]
    ) -> Finding:
        """A scan starts with the model of the moment and keeps it, whatever is reloaded meanwhile."""
        loaded, began = self._loaded, time.monotonic()

        def reason_to_cancel() -> str | None:
            if time.monotonic() > self._cancel_at:
                return "the server is stopping"
            return "the client has left" if has_left() else None

        try:
            with cancelled_when(reason_to_cancel):
                finding = work(loaded.examiner)
        except Exception as error:  # whatever goes wrong, the client hears of it, and never as OK
            log.error("a scan failed: %r", error)
            finding = Finding("ERROR", f"the scan failed with {type(error).__name__}")
        if self._log and finding is not CLEAN:
            self._log.record(name, finding, loaded.digest)
        if self._metrics:
            self._metrics.record(finding, time.monotonic() - began)
        return finding

    def _load(self, model: StrPath | Detector, earlier_number: int) -> _Loaded:
        examiner, digest = self._open_examiner(model), model_hash(model) or "memory"
        if self._metrics:
            self._metrics.model.info(
                {"sha256": digest, "architecture": examiner.scanner.detector.architecture}
            )
        return _Loaded(examiner, model, digest, max(int(time.time()), earlier_number + 1))

    def _next_client(self) -> Job | None:
        connection = self._acceptor.accept()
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

    def _run_until_stopped(self, listeners: ExitStack, workers: Workers) -> None:
        while not self._stopping.wait(_TIDY_SECONDS):
            return_free_memory()
        self._acceptor.stop()
        listeners.close()
        for conversation in self._conversations.copy():
            if conversation.is_waiting:
                with suppress(OSError):
                    conversation.wire.connection.shutdown(sockets.SHUT_RD)
        workers.join()
        self._acceptor.close()
        self._loader.shutdown()


def serve(
    model: StrPath | Detector,
    *,
    socket: StrPath | None = None,
    tcp: str | int | None = None,
    tcp_folders: StrPath | Iterable[StrPath] = (),
    allow: StrPath | None = None,
    log: StrPath | None = None,
    metrics: str | int | None = None,
    block_suspicious: bool = False,
    unexamined: Literal["found", "error", "ok"] = "found",
    max_stream_mb: int = Limits.max_stream_mb,
    idle_seconds: float = Limits.idle_seconds,
    max_connections: int = Limits.max_connections,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Server:
    """Start to answer clamd's clients, on a Unix socket, on a TCP address (PORT or HOST:PORT), or on both."""
    if not socket and tcp is None:
        raise BytewallError("say where to listen, with --socket PATH or --tcp PORT")
    if unexamined not in ("found", "error", "ok"):
        raise BytewallError(f"--unexamined takes found, error or ok, not {unexamined!r}")
    limits = Limits(max_stream_mb, idle_seconds, max_connections)
    for name, value in vars(limits).items():
        if not 0 < value <= _LARGEST_LIMIT:
            raise BytewallError(f"{name} must be above 0 and at most {_LARGEST_LIMIT:,}, not {value}")
    options = read_options or ReadOptions()
    options = replace(options, max_scan_mb=options.max_scan_mb or _MAX_SCAN_MB)

    def open_examiner(model: StrPath | Detector) -> Examiner:
        scanner = Scanner(
            model,
            allow=allow,
            block_suspicious=block_suspicious,
            hashed="alerts" if log else False,
            device=device,
            read_options=options,
        )
        return Examiner(scanner, cast(Status, unexamined.upper()))

    return Server(
        model,
        open_examiner,
        limits,
        socket=socket,
        tcp=tcp,
        tcp_folders=_checked_folders(tcp_folders),
        alert_log=AlertLog(log) if log else None,
        metrics=metrics,
    )


def _checked_folders(given: StrPath | Iterable[StrPath]) -> list[Path]:
    folders = [
        Path(os.path.abspath(each)) for each in ([given] if isinstance(given, str | os.PathLike) else given)
    ]
    if folders and os.open not in os.supports_dir_fd:
        raise BytewallError("--tcp-folder does not work on this system; send files with INSTREAM")
    for folder in folders:
        if not folder.is_dir():
            raise BytewallError(f"{folder}: no such folder (--tcp-folder)")
    return folders
