"""The checkpoint of a training of rules: a line that names the format and the run, then each job's result."""

import struct
import zlib
from contextlib import ExitStack
from pathlib import Path

from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import writing_to

MAGIC = b"Bytewall rules checkpoint "
FORMAT_VERSION = 1
_RECORD = struct.Struct("<QI")  # length, checksum


class Journal:
    """Read the records of an earlier run until there are no more, then write. A torn record is dropped."""

    def __init__(self, path: Path, fingerprint: str, cleanup: ExitStack) -> None:
        heading = b"%s%d %s\n" % (MAGIC, FORMAT_VERSION, fingerprint.encode())
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch()
        self._path, self._file = path, cleanup.enter_context(path.open("r+b", buffering=0))
        self._end = path.stat().st_size
        found = self._file.read(len(heading))
        if found == heading:
            log.info("resuming from %s", path)
        elif MAGIC.startswith(found[: len(MAGIC)]):
            if found:
                log.info("%s is from a run with other data; starting again", path)
            self._cut(0)
            self._append(heading)
        else:
            raise BytewallError(
                f"{path}: is from a run of another architecture; "
                "repeat that run's command to finish it, or delete this file to start again"
            )

    def read(self) -> bytes | None:
        start = self._file.tell()
        if start + _RECORD.size <= self._end:
            length, checksum = _RECORD.unpack(self._file.read(_RECORD.size))
            if 0 < length <= self._end - start and zlib.crc32(packed := self._file.read(length)) == checksum:
                return packed
        self._cut(start)
        return None

    def write(self, packed: bytes) -> None:
        self._append(_RECORD.pack(len(packed), zlib.crc32(packed)) + packed)

    def _cut(self, length: int) -> None:
        self._file.seek(length)
        self._end = self._file.truncate()

    def _append(self, content: bytes) -> None:
        rest = memoryview(content)
        with writing_to(self._path):
            while rest:
                rest = rest[self._file.write(rest) :]
