"""Tar members, in one pass over the archive."""

import tarfile
from collections.abc import Iterator
from typing import Any

from bytewall.corpus.files.locations import File, Location, Memory, Slice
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


def tar_members(archive: Location) -> Iterator[tuple[str, int, Location | None]]:
    """Name, size and location of each member in stored order. Links and devices have no location."""
    with archive.open() as stream, tarfile.TarFile(fileobj=stream, tarinfo=_StrictHeader) as tar:
        while member := tar.next():
            tar.members.clear()  # type: ignore[attr-defined]
            name = member.name.removeprefix("./")
            if member.isdir():
                continue
            if not member.isreg() or member.issparse():
                yield name, 0, None
            elif isinstance(archive, File) or member.size > _LARGEST_HELD:
                yield name, member.size, Slice(archive, member.offset_data, member.size)
            else:
                yield name, member.size, Memory(tar.extractfile(member).read())  # type: ignore[union-attr]
        stream.read(MEBIBYTE)  # past the padding, a compressed stream verifies its checksum
