"""Zip members, plain or encrypted, each readable without the archive's directory."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import pyzipper

from bytewall.corpus.files.locations import Location
from bytewall.errors import BytewallError

# These two are decompressed with no bound on the output, so they get only this many bytes at a time.
_SIPS = {pyzipper.ZIP_BZIP2: 32, pyzipper.ZIP_LZMA: 1024}


class _BoundedMember(pyzipper.zipfile_aes.AESZipExtFile):
    MIN_READ_SIZE = min(_SIPS.values())

    def _read2(self, size: int) -> bytes:
        return super()._read2(_SIPS.get(self._compress_type, size))


class _UnlistedZip(pyzipper.AESZipFile):
    zipextfile_cls = _BoundedMember

    def _RealGetContents(self) -> None:
        """Skip the directory: parsing it for each member would be quadratic."""


@dataclass(frozen=True, slots=True)
class ZipMember:
    parent: Location
    info: Any
    password: str = field(repr=False)

    @contextmanager
    def open(self) -> Iterator[Any]:
        with self.parent.open() as stream, _UnlistedZip(stream) as archive:
            try:
                member = archive.open(self.info, pwd=self.password.encode())
            except NotImplementedError as error:
                raise BytewallError(f"unsupported zip feature, {error}; repack it with deflate") from error
            except RuntimeError as error:
                if "password" not in str(error):
                    raise
                raise BytewallError("wrong password for this archive; give it with --password") from error
            with member:
                yield member


def zip_members(archive: Location, password: str) -> Iterator[tuple[str, int, Location]]:
    """Name, declared size and location of each file, sorted by name."""
    with archive.open() as stream, pyzipper.AESZipFile(stream) as directory:
        listing = sorted(directory.infolist(), key=lambda info: info.filename)
    for info in listing:
        if not info.filename.endswith("/"):
            yield info.filename, info.file_size, ZipMember(archive, info, password)
