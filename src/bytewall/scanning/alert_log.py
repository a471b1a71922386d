"""The server's log: a line of JSON for each alert, and for each file that was not fully examined."""

import json
import os
import threading
from datetime import UTC, datetime

from bytewall.corpus.files.regions import MEMBER_MARK
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.scanning.findings import Finding
from bytewall.storage import StrPath

FORMAT_VERSION = 1
_FLAGS = os.O_WRONLY | os.O_APPEND | os.O_CREAT | getattr(os, "O_BINARY", 0)
_FIELDS = ("sha256", "verdict", "rule", "family", "score", "threshold", "trait_score", "heuristic", "error")


class AlertLog:
    """The file is opened for each write, so it can be rotated at any time and without a signal."""

    def __init__(self, path: StrPath) -> None:
        self._path, self._lock = os.path.abspath(path), threading.Lock()
        self.lost_lines = 0
        self._is_failing = self._is_mid_line = False
        try:
            self._append(b"")
        except OSError as error:
            raise BytewallError(f"{path}: cannot write the log here: {error.strerror}") from error

    def record(self, name: str, finding: Finding, model: str) -> None:
        """A scan is answered even if its lines cannot be written."""
        common = {"format_version": FORMAT_VERSION, "time": datetime.now(UTC).isoformat(), "name": name}
        common |= {"reply": finding.status, "model": model, "inner": None} | dict.fromkeys(_FIELDS)
        records = [
            common
            | {"inner": each.path.partition(MEMBER_MARK)[2] or None}
            | {field: getattr(each, field) for field in _FIELDS}
            for each in finding.verdicts
        ] or [common | {"verdict": "error", "error": finding.detail}]
        lines = "".join(json.dumps(each) + "\n" for each in records).encode()
        with self._lock:
            try:
                self._append(b"\n" * self._is_mid_line + lines)
                self._is_failing = False
            except OSError as error:
                self.lost_lines += len(records)
                if not self._is_failing:
                    log.error(
                        "error: %s: %s; lines are lost until it can be written", self._path, error.strerror
                    )
                self._is_failing = True

    def _append(self, data: bytes) -> None:
        descriptor = os.open(self._path, _FLAGS, 0o640)
        try:
            while data:
                count = os.write(descriptor, data)  # a disk that fills takes only a part
                self._is_mid_line, data = not data.endswith(b"\n", 0, count), data[count:]
        finally:
            os.close(descriptor)
