"""The containers that the program 7-Zip reads. It lists the members, then sends them in one stream."""

import os
import re
import shutil
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import IO, NamedTuple

from bytewall.corpus.files.containers.children import Child
from bytewall.corpus.files.containers.opening import LARGEST_IN_MEMORY, Opening, Parts, TooLarge, held
from bytewall.corpus.files.failures import LimitError, LockedError, UnexaminedError, UnsupportedError
from bytewall.corpus.files.locations import File, Memory, read_chunks
from bytewall.corpus.files.regions import Member, Note
from bytewall.corpus.options import MEBIBYTE

INSTALL_HINT = "install 7-Zip, as with `apt install 7zip`"
_LONGEST_LISTING = 32 * MEBIBYTE
_RUN_COST = 2**18  # so that countless small archives also use up the allowance
_FIELD = re.compile(r"^(Path|Size|Folder|Attributes|Mode|CRC) = (.*)$", re.MULTILINE)
_PHYSICAL_SIZE = re.compile(r"^Physical Size = (\d+)$", re.MULTILINE)
_CLAMAV_NAMES = {"7z": "7Zip"}


def program() -> str | None:
    return shutil.which("7zz") or shutil.which("7z")


class _Item(NamedTuple):
    name: str
    size: int | None  # an NSIS installer does not record every size
    crc: str | None


def parts(opening: Opening, form: str | None = None) -> Parts:
    """`form` is 7-Zip's name for the format, if that is not the kind's own."""
    if not (executable := program()):
        raise UnsupportedError(f"{opening.kind} data, which is not read; {INSTALL_HINT}")
    with _as_file(opening) as file:
        archive = _Archive(executable, form or opening.kind, file, opening)
        items, size, failure = archive.listing()
        if any(item.size is None for item in items[:-1]):
            yield from archive.members_one_by_one(items)
        elif items:
            yield from archive.members(items)
        if failure:
            raise failure
    opening.stop = min(opening.stop, opening.at + size) if size else opening.stop


@contextmanager
def _as_file(opening: Opening) -> Iterator[IO[bytes]]:
    """7-Zip must seek. What is not a whole file on disk is copied to a file that exists only in memory."""
    location = opening.region.location
    if type(location) is File and (opening.at, opening.stop) == (0, opening.region.size):
        with location.open() as file:
            yield file
        return
    if not hasattr(os, "memfd_create"):
        raise UnsupportedError(f"{opening.kind} data that is not a file of its own is read only on Linux")
    with open(os.memfd_create("bytewall"), "wb") as copy:
        packed = opening.packed()
        opening.allowance.spend(packed.size * bool(opening.at))  # many may start in the same bytes
        copy.writelines(read_chunks(packed, MEBIBYTE))
        copy.flush()
        yield copy


@dataclass(frozen=True)
class _Archive:
    executable: str
    form: str
    file: IO[bytes]
    opening: Opening

    def listing(self) -> tuple[list[_Item], int, Exception | None]:
        """Its files, its own size, and what is wrong with it."""
        allowance = self.opening.allowance
        with self._run("l", "-slt") as child:
            text = child.read(_LONGEST_LISTING, allowance).decode(errors="replace").replace("\r\n", "\n")
            if child.read(1, allowance):
                raise LimitError(f"{self.opening.kind} data with too many members to list")
            failure = self._failure(child)
        # An archive's comment may imitate a listing. The real one comes last, and has no such line.
        about, has_items, listed = text.rpartition("\n----------\n")
        records = (dict(_FIELD.findall(record)) for record in listed.split("\n\n") if has_items)
        items = [
            _Item(fields["Path"], int(fields["Size"]) if fields.get("Size") else None, fields.get("CRC"))
            for fields in records
            if "Path" in fields and not _is_folder(fields)
        ]
        size = _PHYSICAL_SIZE.search(about or listed)
        return items, int(size[1]) if size else 0, failure

    def members(self, items: list[_Item]) -> Iterator[Member]:
        allowance = self.opening.allowance
        with self._run("x", "-so") as child:
            for name, size, crc in items:
                if size is None:
                    yield held(name, self._rest(child))
                    continue
                allowance.require(size)
                if size > min(LARGEST_IN_MEMORY, self.opening.options.max_file_bytes):
                    yield Member(name, size, TooLarge())
                    sum(map(len, child.chunks(size, allowance)))
                    continue
                content = child.read(size, allowance)
                if len(content) < size or (crc and int(crc, 16) != zlib.crc32(content)):
                    self._rest(child)
                    raise self._damaged(f"a wrong checksum or size for {name}")
                yield held(name, content)
            if self._rest(child):
                raise self._damaged("it holds more than it lists")

    def members_one_by_one(self, items: list[_Item]) -> Parts:
        names = list(dict.fromkeys(item.name for item in items))
        is_in_doubt = len(names) < len(items)
        for name in names:
            with self._run("x", "-so", "-spd", f"-i!{name}") as child:
                content = self._rest(child)
            is_in_doubt |= not content
            yield held(name, content)
        if is_in_doubt:  # a name stood for several files, or could not be asked for
            with self._run("x", "-so") as child:
                content = self._rest(child)
            yield Note(self.opening.at, Memory(content), len(content))

    def _rest(self, child: Child) -> bytes:
        content = child.read(LARGEST_IN_MEMORY + 1, self.opening.allowance)
        if len(content) > LARGEST_IN_MEMORY:
            TooLarge().open()
        if failure := self._failure(child):
            raise failure
        return content

    def _run(self, *arguments: str) -> Child:
        self.opening.allowance.spend(_RUN_COST)
        # Given as standard input, it has no neighbours that 7-Zip could take for further volumes.
        path = "/dev/stdin" if os.name == "posix" else self.file.name
        with suppress(OSError):
            self.file.seek(0)
        options = [
            f"-t{self.form}",
            f"-p{self.opening.options.password or '-'}",
            "-sccUTF-8",
            "-mmt=1",
            "-bd",
        ]
        command = [self.executable, *arguments, *options, "--", path]
        return Child(command, self.file, self.opening.allowance.whole_seconds_left)

    def _failure(self, child: Child) -> Exception | None:
        if not (complaint := child.failure(self.opening.allowance)):
            return None
        if "Wrong password" in complaint:
            return LockedError(_CLAMAV_NAMES.get(self.form, self.form.capitalize()))
        if "Unsupported Method" in complaint:
            return UnsupportedError(f"{self.opening.kind} data in a compression that 7-Zip does not read")
        if "allocate" in complaint:
            return LimitError(f"{self.opening.kind} data that needs too much memory to unpack")
        return self._damaged(complaint.replace("/dev/stdin", "").replace("ERROR", "error")[:150])

    def _damaged(self, cause: str) -> Exception:
        return UnexaminedError(f"damaged: {self.opening.kind} data ({cause})")


def _is_folder(fields: dict[str, str]) -> bool:
    return fields.get("Folder") == "+" or fields.get("Attributes", "").startswith("D")
