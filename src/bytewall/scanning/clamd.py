"""clamd's commands and replies, for one connection."""

import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from bytewall.corpus.files.entries import OPEN_FLAGS
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.scanning.findings import CLEAN, Examiner, Finding, failure
from bytewall.scanning.paths import files_under, folder_holding, open_inside
from bytewall.scanning.wire import Command, Refusal, Wire
from bytewall.text import printable
from bytewall.threads import core_count, map_batches_ahead

_ON_PATHS = ("SCAN", "CONTSCAN", "MULTISCAN", "ALLMATCHSCAN")
_LOCAL_ONLY = (*_ON_PATHS, "FILDES", "RELOAD", "SHUTDOWN", "QUIT")
_IN_SESSIONS = ("SCAN", "INSTREAM", "FILDES", "PING", "VERSION", "VERSIONCOMMANDS", "STATS", "END")
_NEED_PREFIX = ("INSTREAM", "IDSESSION", "END", "VERSIONCOMMANDS", "ALLMATCHSCAN")
_COMMANDS = tuple(dict.fromkeys((*_LOCAL_ONLY, *_IN_SESSIONS, "IDSESSION")))
_UNKNOWN = "UNKNOWN COMMAND"


class Service(Protocol):
    """What a conversation needs of its server."""

    tcp_folders: list[Path]

    @property
    def version(self) -> str: ...

    @property
    def is_stopping(self) -> bool: ...

    def reload(self) -> None: ...

    def stop(self) -> None: ...

    def statistics(self) -> str: ...

    def examine(
        self, name: str, work: Callable[[Examiner], Finding], has_left: Callable[[], bool]
    ) -> Finding: ...


class Conversation:
    """One command, or a session of many. Each is answered before the next is read."""

    def __init__(self, wire: Wire, service: Service) -> None:
        self.wire, self._service = wire, service
        self.is_waiting = False  # for the next command of a session
        self._number = 0  # of the command within its session

    def run(self) -> None:
        with suppress(EOFError, OSError):  # the client has gone, or reads no replies
            try:
                self._converse()
            except Refusal as refusal:
                log.debug("refused a client: %s", refusal)
                self._reply(str(refusal))
                self.wire.linger()

    def _converse(self) -> None:
        if (command := self._next_command()).name != "IDSESSION":
            return self._answer(command)
        while True:
            self._number, self.is_waiting = self._number + 1, True
            if self._service.is_stopping or (command := self._next_command()).name == "END":
                return None
            self.is_waiting = False
            self._answer(command)

    def _next_command(self) -> Command:
        name, argument, prefixed = command = self.wire.command()
        needs_prefix = self._number or name in _NEED_PREFIX
        if name not in _COMMANDS or bool(argument) != (name in _ON_PATHS) or (needs_prefix and not prefixed):
            raise Refusal(_UNKNOWN)
        if self._number and name not in _IN_SESSIONS:
            raise Refusal("Command invalid inside IDSESSION. ERROR")
        if not self._allows(name):
            raise Refusal(
                f"{argument or name}: {name} is not allowed over TCP; send files with INSTREAM ERROR"
            )
        return command

    def _allows(self, name: str) -> bool:
        return (
            self.wire.is_local
            or name not in _LOCAL_ONLY
            or (name in _ON_PATHS and bool(self._service.tcp_folders))
        )

    def _answer(self, command: Command) -> None:
        service = self._service
        match command.name:
            case "INSTREAM":
                content = self.wire.stream()
                self._scan("stream", lambda examiner: examiner.examine(content))
            case "FILDES":
                descriptor = self.wire.descriptor()
                self._scan(f"fd[{descriptor}]", partial(_examine_and_close, descriptor))
            case name if name in _ON_PATHS:
                self._scan_tree(command.argument, name)
            case "PING":
                self._reply("PONG")
            case "VERSION":
                self._reply(service.version)
            case "VERSIONCOMMANDS":
                allowed = (each for each in _COMMANDS if self._allows(each))
                self._reply(f"{service.version}| COMMANDS: {' '.join(allowed)}")
            case "STATS":
                self.wire.send(self._numbered(service.statistics()), one_line=False)
            case "RELOAD":
                try:
                    service.reload()
                except BytewallError as error:
                    raise Refusal(f"RELOAD: {_as_cause(str(error))} ERROR") from error
                self._reply("RELOADING")
            case "SHUTDOWN" | "QUIT":
                service.stop()
            case _:
                raise Refusal(_UNKNOWN)

    def _scan_tree(self, root: str, command: str) -> None:
        """Replies name files on disk, never their members: a client may move or delete what they name."""
        if not os.path.isabs(root):
            return self._report(root, Finding("ERROR", "a full path is required"))
        inside = None if self.wire.is_local else folder_holding(root, self._service.tcp_folders)
        if not (inside or self.wire.is_local):
            raise Refusal(f"{root}: {command} is not allowed over TCP outside a --tcp-folder ERROR")
        has_left, is_clean = self.wire.watch(self._numbered(root)), True

        def examine_path(found: str | OSError) -> tuple[str, Finding]:
            path = found.filename if isinstance(found, OSError) else found
            return path, self._service.examine(path, partial(_examine_path, found, inside), has_left)

        is_folder = _is_folder(root, inside)
        threads = core_count() if is_folder and command == "MULTISCAN" else 1
        files = files_under(root) if is_folder else [root]
        with ThreadPoolExecutor(threads) as pool:
            for path, finding in (
                map_batches_ahead(pool, examine_path, files, 2 * threads)
                if threads > 1
                else map(examine_path, files)
            ):
                if finding.status != "OK":
                    self._report(path, finding)
                    is_clean = False
                if (finding.status == "FOUND" and command == "SCAN") or has_left():
                    return None
        return self._report(root, CLEAN) if is_clean else None

    def _scan(self, name: str, work: Callable[[Examiner], Finding]) -> None:
        self._report(name, self._service.examine(name, work, self.wire.watch(self._numbered(name))))

    def _report(self, name: str, finding: Finding) -> None:
        if finding.status == "OK":
            return self._reply(f"{name}: OK")
        detail = finding.detail if finding.status == "FOUND" else _as_cause(finding.detail)
        self._reply(line := f"{name}: {detail} {finding.status}")
        return log.info("%s", line)

    def _reply(self, line: str) -> None:
        self.wire.send(self._numbered(line))

    def _numbered(self, reply: str) -> str:
        return f"{self._number}: {reply}" if self._number else reply


def _examine_path(path: str | OSError, folder: Path | None, examiner: Examiner) -> Finding:
    """A path from a TCP client has the `folder` that it must stay inside."""
    if isinstance(path, OSError):
        return failure(path)
    try:
        descriptor = open_inside(folder, path) if folder else os.open(path, OPEN_FLAGS)
    except (OSError, ValueError) as error:
        return failure(error)
    return _examine_and_close(descriptor, examiner)


def _examine_and_close(descriptor: int, examiner: Examiner) -> Finding:
    try:
        return examiner.examine_descriptor(descriptor)
    finally:
        os.close(descriptor)


def _is_folder(path: str, inside: Path | None) -> bool:
    if inside:
        try:
            os.close(open_inside(inside, path))
        except (OSError, ValueError):
            return False
    return os.path.isdir(path)


def _as_cause(text: str) -> str:
    """Clients cut an error at its last colon, and some look for the words of other replies anywhere in it."""
    return printable(text).replace(":", ",").replace("FOUND", "found").replace("OK", "ok")
