"""Zip members, plain or encrypted, each readable without the archive's directory."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from typing import Any

import pyzipper

from bytewall.corpus.files.containers import seven_zip
from bytewall.corpus.files.containers.opening import Opening, Parts
from bytewall.corpus.files.containers.zip_ends import END_SIZE, NO_DIRECTORY
from bytewall.corpus.files.failures import LockedError, UnexaminedError, UnsupportedError
from bytewall.corpus.files.locations import Location
from bytewall.corpus.files.regions import Gap, Member, Note, Region
from bytewall.corpus.files.signatures import ZIP_MEMBER_MAGIC
from bytewall.corpus.files.streams import SHORTEST_NOTE

# These two are decompressed with no bound on the output, so they get only this many bytes at a time.
_LARGEST_READ = {pyzipper.ZIP_BZIP2: 32, pyzipper.ZIP_LZMA: 1024}
_METHODS = pyzipper.ZIP_STORED, pyzipper.ZIP_DEFLATED, *_LARGEST_READ
_DIRECTORY_COST = 16  # a directory takes about this many times its size in memory
_LOCAL_HEADER = struct.Struct("<4s22xHH")  # the magic number, and the lengths of the name and the extra field
_HAS_END_MARKER, _HAS_DESCRIPTOR = 2, 8
_LONGEST_DESCRIPTOR = 24
_LONGEST_EMPTY = 64  # nothing, compressed and encrypted


class _BoundedMember(pyzipper.zipfile_aes.AESZipExtFile):
    MIN_READ_SIZE = min(_LARGEST_READ.values())

    def _read2(self, size: int) -> bytes:
        return super()._read2(_LARGEST_READ.get(self._compress_type, size))

    def read_init(self) -> None:
        """The library stops at the declared size. One byte more shows whether the content does."""
        super().read_init()
        self._ends_itself = (
            self._compress_type != pyzipper.ZIP_LZMA or self._zinfo.flag_bits & _HAS_END_MARKER
        )
        self._left += bool(self._ends_itself)

    def tell(self) -> int:
        return super().tell() + bool(self._ends_itself)

    def check_integrity(self) -> None:
        decompressor = getattr(self._decompressor, "_decomp", self._decompressor)
        unused = getattr(decompressor, "unused_data", b"").strip(b"\0")
        surplus = (self._ends_itself and not self._left) or unused
        while self._compress_left > 0 and not surplus:
            surplus = self._read2(2**16).strip(b"\0") and self._ends_itself
        if surplus:
            raise pyzipper.BadZipFile("the member holds more than the archive's directory says")
        super().check_integrity()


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
                raise UnsupportedError(f"unsupported zip feature, {error}; repack it with deflate") from error
            except RuntimeError as error:
                if "password" not in str(error):
                    raise
                raise LockedError("Zip") from error
            with member:
                yield member


def parts(opening: Opening) -> Parts:
    """The files, sorted by name, and then all the zip's other bytes."""
    region, start = opening.region, opening.at
    if not (end := opening.zip_ends.starting_at(start)):
        raise UnexaminedError(NO_DIRECTORY)
    if opening.embedded:  # the search that found it goes on through its comment
        end = end._replace(stop=end.record + END_SIZE)
    opening.stop = max(end.stop, start + 1)
    opening.allowance.spend(_DIRECTORY_COST * (end.record - end.directory))
    with region.slice(0, end.record + END_SIZE).open() as stream, pyzipper.AESZipFile(stream) as directory:
        listing = directory.infolist()
    unusual = {info.filename for info in listing if info.compress_type not in _METHODS}
    for info in sorted(listing, key=lambda info: info.filename):
        is_file = info.file_size or info.compress_size > _LONGEST_EMPTY or not info.filename.endswith("/")
        if is_file and info.compress_type in _METHODS:
            yield Member(
                info.filename, info.file_size, ZipMember(region.location, info, opening.options.password)
            )
    if unusual:  # such as Deflate64
        done = {info.filename for info in listing} - unusual
        others = seven_zip.parts(replace(opening, at=max(0, min(end.base, start))))
        yield from (part for part in others if not (isinstance(part, Member) and part.name in done))
    start += 4 * (region.read(start, 4) != ZIP_MEMBER_MAGIC)  # the mark of a zip that might have been split
    yield from _between_members(region, start, end.directory, listing)
    for first, stop in (end.directory, end.record), (end.record + END_SIZE, end.stop):
        if stop - first > SHORTEST_NOTE:
            yield Note(first, region.slice(first, stop), stop - first)


def _between_members(region: Region, covered: int, stop: int, listing: list[Any]) -> list[Note | Gap]:
    found: list[Note | Gap] = []
    descriptor = 0
    with region.location.open() as stream:
        for info in sorted(listing, key=lambda info: info.header_offset):
            if not 0 <= (at := info.header_offset) <= stop - _LOCAL_HEADER.size:
                continue
            stream.seek(at)
            magic, *lengths = _LOCAL_HEADER.unpack(stream.read(_LOCAL_HEADER.size))
            if magic != ZIP_MEMBER_MAGIC:
                continue
            if at > covered + descriptor:
                found.append(Gap(covered, at))
            content = min(at + _LOCAL_HEADER.size + sum(lengths), stop)
            if sum(lengths) > SHORTEST_NOTE:
                found.append(Note(at + 1, region.slice(at + 1, content), content - at - 1))
            covered = max(covered, content + info.compress_size)
            descriptor = _LONGEST_DESCRIPTOR if info.flag_bits & _HAS_DESCRIPTOR else 0
    return [*found, Gap(covered, stop)] if stop > covered + descriptor else found
