"""clamd's commands and replies, for one connection."""

import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from typing import Protocol

from bytewall.corpus.files.entries import OPEN_FLAGS
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.scanning.findings import CLEAN, Finding, examine, examine_descriptor, failure
from bytewall.scanning.scanner import Scanner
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

    scanner: Scanner
    version: str

    @property
    def is_stopping(self) -> bool: ...

    def reload(self) -> None: ...

    def stop(self) -> None: ...

    def statistics(self) -> str: ...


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
        if name in _LOCAL_ONLY and not self.wire.is_local:
            raise Refusal(
                f"{argument or name}: {name} is not allowed over TCP; send files with INSTREAM ERROR"
            )
        return command

    def _answer(self, command: Command) -> None:
        """A scan starts with the model of the moment and keeps it, whatever is reloaded meanwhile."""
        service = self._service
        match command.name:
            case "INSTREAM":
                content = self.wire.stream()
                self._report("stream", _guarded(lambda: examine(service.scanner, content)))
            case "FILDES":
                descriptor = self.wire.descriptor()
                self._report(f"fd[{descriptor}]", self._examine_and_close(service.scanner, descriptor))
            case name if name in _ON_PATHS:
                self._scan_tree(command.argument, name)
            case "PING":
                self._reply("PONG")
            case "VERSION":
                self._reply(service.version)
            case "VERSIONCOMMANDS":
                allowed = (each for each in _COMMANDS if self.wire.is_local or each not in _LOCAL_ONLY)
                self._reply(f"{service.version}| COMMANDS: {' '.join(allowed)}")
            case "STATS":
                self.wire.send(self._numbered(service.statistics()), one_line=False)
            case "RELOAD":
                try:
                    service.reload()
                except BytewallError as error:
                    raise Refusal(f"RELOAD: {_as_detail(str(error))} ERROR") from error
                self._reply("RELOADING")
            case "SHUTDOWN" | "QUIT":
                service.stop()
            case _:
                raise Refusal(_UNKNOWN)

    def _scan_tree(self, root: str, command: str) -> None:
        """Replies name files on disk, never their members: a client may move or delete what they name."""
        scanner, is_clean = self._service.scanner, True

        def examine_path(found: str | OSError) -> tuple[str, Finding]:
            if isinstance(found, OSError):
                return found.filename, failure(found)
            try:
                descriptor = os.open(found, OPEN_FLAGS)
            except (OSError, ValueError) as error:
                return found, failure(error)
            return found, self._examine_and_close(scanner, descriptor)

        if not os.path.isabs(root):
            return self._report(root, Finding("ERROR", "a full path is required"))
        is_folder = os.path.isdir(root)
        threads = core_count() if is_folder and command == "MULTISCAN" else 1
        files = _files_under(root) if is_folder else [root]
        with ThreadPoolExecutor(threads) as pool:
            for path, finding in (
                map_batches_ahead(pool, examine_path, files, 2 * threads)
                if threads > 1
                else map(examine_path, files)
            ):
                if finding != CLEAN:
                    self._report(path, finding)
                    is_clean = False
                if finding.status == "FOUND" and command == "SCAN":
                    break
        return self._report(root, CLEAN) if is_clean else None

    def _examine_and_close(self, scanner: Scanner, descriptor: int) -> Finding:
        try:
            return _guarded(
                lambda: examine_descriptor(scanner, descriptor, self.wire.limits.max_stream_bytes)
            )
        finally:
            os.close(descriptor)

    def _report(self, name: str, finding: Finding) -> None:
        line = f"{name}: OK" if finding is CLEAN else f"{name}: {_as_detail(finding.detail)} {finding.status}"
        self._reply(line)
        if finding is not CLEAN:
            log.info("%s", line)

    def _reply(self, line: str) -> None:
        self.wire.send(self._numbered(line))

    def _numbered(self, reply: str) -> str:
        return f"{self._number}: {reply}" if self._number else reply


def _guarded(work: Callable[[], Finding]) -> Finding:
    """Whatever goes wrong, the client hears of it, and never as OK."""
    try:
        return work()
    except Exception as error:
        log.error("a scan failed: %r", error)
        return Finding("ERROR", f"the scan failed with {type(error).__name__}")


def _as_detail(text: str) -> str:
    """Clients cut a reply at its last colon, and some look for the words of other replies anywhere in it."""
    return printable(text).replace(":", ",").replace("FOUND", "found").replace("OK", "ok")


def _files_under(folder: str) -> Iterator[str | OSError]:
    """Like clamd, it follows no link in a folder."""
    pending = [(folder, True)]
    while pending:
        path, is_folder = pending.pop()
        if not is_folder:
            yield path
            continue
        try:
            with os.scandir(path) as listing:
                pending += sorted(
                    ((each.path, each.is_dir()) for each in listing if not each.is_symlink()), reverse=True
                )
        except OSError as error:
            yield error
