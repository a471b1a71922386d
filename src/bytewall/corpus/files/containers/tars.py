"""Tar members, in one pass over the archive."""

import tarfile
from collections.abc import Callable, Iterator
from typing import Any

from bytewall.corpus.files.containers.opening import Opening, Parts
from bytewall.corpus.files.locations import File, Location, Memory, part_of, whole_of
from bytewall.corpus.files.regions import Member, Note
from bytewall.corpus.files.signatures import TAR, packing_of
from bytewall.corpus.files.streams import SHORTEST_NOTE, Cursor
from bytewall.corpus.options import MEBIBYTE

# A compressed tar can only be read from its start, so members are taken while passing. Larger ones are
# few, and pay for another pass instead of for memory.
_LARGEST_HELD = 64 * MEBIBYTE


class _StrictHeader(tarfile.TarInfo):
    """tarfile takes a damaged header for the end of the archive, and believes any length of name."""

    @classmethod
    def fromtarfile(cls, archive: tarfile.TarFile) -> Any:
        try:
            return super().fromtarfile(archive)
        except tarfile.EOFHeaderError:  # type: ignore[attr-defined]
            raise
        except tarfile.HeaderError as error:
            raise tarfile.ReadError(f"tar archive with a bad or missing header ({error})") from error

    def _proc_member(self, archive: tarfile.TarFile) -> Any:
        if self.size < 0 or (self.size > MEBIBYTE and not self.isreg()):
            raise tarfile.ReadError("tar archive with a header of impossible size")
        return super()._proc_member(archive)  # type: ignore[misc]


class _Recorder:
    """Keeps the extended headers and the padding that tarfile reads. Plain headers become zeros."""

    def __init__(self, cursor: Cursor) -> None:
        self._cursor, self.tell, self.recorded = cursor, cursor.tell, bytearray()

    def read(self, size: int) -> bytes:
        chunk = self._cursor.read(size)
        self.recorded += bytes(size) if size == tarfile.BLOCKSIZE and packing_of(chunk) == TAR else chunk
        return chunk


def parts(opening: Opening) -> Parts:
    with opening.region.location.open() as stream:
        cursor = Cursor(stream, stream.seek(opening.at))
        yield from tar_parts(opening.region.location, cursor, opening.allowance.spend)
        opening.stop = cursor.tell()


def tar_parts(
    archive: Location, cursor: Cursor, count_padding: Callable[[int], None]
) -> Iterator[Member | Note]:
    """The tars that follow each other from the cursor on, in stored order. It is left past their padding."""
    while packing_of(cursor.peek(tarfile.BLOCKSIZE)) == TAR:
        yield from _one_tar(archive, cursor)
        cursor.skip_zeros(count_padding)


def _one_tar(archive: Location, cursor: Cursor) -> Iterator[Member | Note]:
    recorder: Any = _Recorder(cursor)
    with tarfile.TarFile(fileobj=recorder, tarinfo=_StrictHeader) as tar:
        while True:
            member = tar.next()
            if len((recorded := bytes(recorder.recorded)).strip(b"\0")) > SHORTEST_NOTE:
                yield Note(cursor.tell() - len(recorded), Memory(recorded), len(recorded))
            if not member:
                return
            recorder.recorded.clear()
            tar.members.clear()  # type: ignore[attr-defined]
            name = member.name.removeprefix("./")
            if member.size < 0:
                raise tarfile.ReadError("tar archive with a header of impossible size")
            if member.isreg() and not member.issparse():
                yield Member(name, member.size, _take(archive, cursor, member.size))
                cursor.seek(member.offset_data + member.size)
                recorder.read(-member.size % tarfile.BLOCKSIZE)
                if cursor.tell() != tar.offset:
                    raise EOFError("the archive is cut short")
            elif not member.isdir():
                yield Member(name, member.size, None)
                cursor.seek(tar.offset)


def _take(archive: Location, cursor: Cursor, size: int) -> Location:
    if isinstance(whole_of(archive), File) or size > _LARGEST_HELD:
        return part_of(archive, cursor.tell(), size)
    if len(content := cursor.read(size)) < size:
        raise EOFError("the archive is cut short")
    return Memory(content)
