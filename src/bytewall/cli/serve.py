"""`bytewall serve`."""

import signal
import threading
from contextlib import suppress
from pathlib import Path
from typing import Annotated

from typer import Option

from bytewall.cli.app import command
from bytewall.cli.options import Device, ModelPath, given
from bytewall.cli.reading import with_scan_options
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.progress import log


@command("serve")
@with_scan_options
def serve_command(
    model: ModelPath,
    *,
    socket: Annotated[
        Path | None, Option(metavar="PATH", help="The Unix socket to make. Only its owner can use it.")
    ] = None,
    tcp: Annotated[
        str | None,
        Option(
            metavar="[HOST:]PORT",
            help="Take streams over TCP, from anyone who can reach it.  [default host: 127.0.0.1]",
        ),
    ] = None,
    tcp_folder: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Let TCP clients name files in this folder. It may be given again."),
    ] = None,
    allow: Annotated[
        Path | None, Option(metavar="FILE", help="Raise no alert for the SHA-256 or rule name on each line.")
    ] = None,
    log_file: Annotated[
        Path | None,
        Option(
            "--log", metavar="FILE", help="Add a JSON line for each alert and each file not fully examined."
        ),
    ] = None,
    metrics: Annotated[
        str | None,
        Option(metavar="[HOST:]PORT", help="Publish counts for Prometheus.  [default host: 127.0.0.1]"),
    ] = None,
    max_stream_mb: Annotated[
        int | None, Option(metavar="N", help="Refuse longer streams.  [default: 100]")
    ] = None,
    idle_seconds: Annotated[
        float | None, Option(metavar="N", help="Drop a client that is silent for longer.  [default: 30]")
    ] = None,
    max_connections: Annotated[
        int | None, Option(metavar="N", help="Further clients wait their turn.  [default: 64]")
    ] = None,
    unexamined: Annotated[
        str | None,
        Option(
            metavar="found|error|ok",
            help="The reply for a file that is locked, damaged or over a limit.  [default: found]",
        ),
    ] = None,
    block_suspicious: Annotated[
        bool, Option("--block-suspicious", help="Answer FOUND for suspicious files, which are otherwise OK.")
    ] = False,
    device: Device = None,
    read_options: ReadOptions,
) -> None:
    """Answer clamd's clients, such as clamdscan and mail filters. SIGHUP reloads the model and allow-list."""
    from bytewall.corpus.files.containers import seven_zip
    from bytewall.scanning.heap import keep_little_spare
    from bytewall.scanning.server import serve

    keep_little_spare()
    chosen = given(
        tcp_folders=tcp_folder,
        unexamined=unexamined,
        max_stream_mb=max_stream_mb,
        idle_seconds=idle_seconds,
        max_connections=max_connections,
    )
    with serve(
        model,
        socket=socket,
        tcp=tcp,
        allow=allow,
        log=log_file,
        metrics=metrics,
        block_suspicious=block_suspicious,
        device=device,
        read_options=read_options,
        **chosen,
    ) as server:

        def reload() -> None:
            with suppress(BytewallError):  # it has been logged
                server.reload()

        for name in "SIGTERM", "SIGINT":
            signal.signal(getattr(signal, name), lambda *_: server.stop())
        for name in {"SIGHUP", "SIGUSR2"}.intersection(dir(signal)):
            signal.signal(getattr(signal, name), lambda *_: threading.Thread(target=reload).start())
        places = [socket, server.tcp_address and "{}:{}".format(*server.tcp_address)]
        log.info("listening on %s: %s", " and ".join(str(each) for each in places if each), server.version)
        if server.metrics_address:
            log.info("metrics on %s:%d", *server.metrics_address)
        if not seven_zip.program():
            log.warning("7z, ISO, CAB and NSIS files cannot be opened; %s", seven_zip.INSTALL_HINT)
        server.wait()
