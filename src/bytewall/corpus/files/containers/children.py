"""Native readers run in child processes, so that a crash, a hang or a bomb costs one file."""

import os
import queue
import subprocess
import threading
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from typing import IO, Any, Self

from bytewall.corpus.files.allowance import Allowance
from bytewall.corpus.options import MEBIBYTE

_MEMORY_CAP = 2048 * MEBIBYTE  # of address space. 7-Zip reserves a whole dictionary, of up to 1.5 GB.
_CHECK_SECONDS = 0.05
_LONGEST_COMPLAINT = 4096


class Child:
    """Threads empty its pipes, so that waiting for it can be given up at any time, on any system."""

    def __init__(self, command: list[str], stdin: int | IO[bytes], cpu_seconds: int | None = None) -> None:
        self.process = subprocess.Popen(
            command,
            stdin=stdin,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,  # so that Ctrl-C reaches the scan alone
        )
        _confine(self.process.pid, cpu_seconds)
        self._chunks: queue.Queue[bytes] = queue.Queue(16)
        self._ahead, self._complaint, self._has_ended = BytesIO(), b"", False
        self._pumps = [threading.Thread(target=pump, daemon=True) for pump in (self._pump, self._pump_errors)]
        for pump in self._pumps:
            pump.start()

    def chunks(self, size: int, allowance: Allowance) -> Iterator[bytes]:
        """The next `size` bytes of its output, or fewer if that ends."""
        while size and not self._has_ended:
            if chunk := self._ahead.read(size):
                size -= len(chunk)
                yield chunk
                continue
            allowance.check()
            with suppress(queue.Empty):
                chunk = self._chunks.get(timeout=_CHECK_SECONDS)
                self._ahead, self._has_ended = BytesIO(chunk), not chunk

    def read(self, size: int, allowance: Allowance) -> bytes:
        content = BytesIO()
        content.writelines(self.chunks(size, allowance))
        return content.getvalue()

    def failure(self, allowance: Allowance) -> str | None:
        """Once its output has ended: what went wrong, if anything did."""
        while self._pumps[1].is_alive():
            allowance.check()
            self._pumps[1].join(_CHECK_SECONDS)
        if (code := self.process.wait()) < 0:
            return f"its reader was stopped by signal {-code}"
        complaint = " ".join(self._complaint.decode(errors="replace").split())
        return complaint or f"its reader failed with code {code}" if code else None

    def close(self) -> None:
        self.process.kill()
        self.process.wait()
        with suppress(OSError):
            if self.process.stdin:
                self.process.stdin.close()
        with suppress(queue.Empty):
            for _ in range(self._chunks.maxsize):  # room for what is left in the pipe, so the pump can end
                self._chunks.get_nowait()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _pump(self) -> None:
        pipe: Any = self.process.stdout
        with pipe:
            while chunk := os.read(pipe.fileno(), 2**16):
                self._chunks.put(chunk)
        self._chunks.put(b"")

    def _pump_errors(self) -> None:
        pipe: Any = self.process.stderr
        with pipe:
            while chunk := os.read(pipe.fileno(), _LONGEST_COMPLAINT):
                self._complaint = (self._complaint + chunk)[:_LONGEST_COMPLAINT]


def _confine(pid: int, cpu_seconds: int | None) -> None:
    """On Linux: little memory, no writing to files, and an end even if the scan itself is killed."""
    with suppress(ImportError, ProcessLookupError):
        from resource import RLIMIT_AS, RLIMIT_CORE, RLIMIT_CPU, RLIMIT_FSIZE, prlimit

        caps = {RLIMIT_AS: _MEMORY_CAP, RLIMIT_FSIZE: 0, RLIMIT_CORE: 0, RLIMIT_CPU: cpu_seconds}
        for kind, cap in caps.items():
            with suppress(PermissionError, ValueError):  # it has inherited a lower cap
                if cap is not None:
                    prlimit(pid, kind, (cap, cap))
