"""Looks through archives and compression, by content and in memory, within the stated limits."""

import io
from collections.abc import Iterator
from dataclasses import dataclass

from bytewall.corpus.files.locations import Decompressed, File, Location, Memory, codec_of, read_chunks
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem, UnreadableError
from bytewall.errors import BytewallError

MEMBER_MARK = "!"
SNIFF_SIZE = 512
_MEMBER_COST = 2**15  # so that countless empty members also use up the allowance
LARGEST_IN_MEMORY = 256 * MEBIBYTE


class _OverexpandedError(BytewallError):
    """Ends the whole archive, not just the member at hand."""


class Allowance:
    """How much more one file on disk may unpack to, over all its layers."""

    def __init__(self, packed_size: int, options: ReadOptions) -> None:
        self._options = options
        self._left = max(options.max_file_bytes, options.max_expansion * packed_size)

    def spend(self, size: int) -> None:
        self._left -= size
        if self._left < 0:
            times = self._options.max_expansion
            raise _OverexpandedError(f"the archive unpacks to over {times} times its size (--max-expansion)")


@dataclass(frozen=True, slots=True)
class Entry:
    """One file's decoded content. It stays readable, from any thread, after the walk has moved on."""

    path: str
    location: Location
    options: ReadOptions
    content: bytes | None = None  # small files arrive whole with the first read
    allowance: Allowance | None = None  # for compressed members, whose size shows only in reading

    def chunks(self, size: int) -> Iterator[bytes]:
        """Every chunk but the last has `size` bytes."""
        if self.content is not None:
            yield from (self.content[start : start + size] for start in range(0, len(self.content), size))
            return
        seen = 0
        try:
            for chunk in read_chunks(self.location, size):
                seen += len(chunk)
                check_size(seen, self.options)
                if self.allowance:
                    self.allowance.spend(len(chunk))
                yield chunk
        except Exception as error:
            raise UnreadableError(Problem.from_error(self.path, error)) from error


def check_size(size: int, options: ReadOptions) -> None:
    if size > options.max_file_bytes:
        raise BytewallError(f"larger than the limit of {options.max_file_mb} MB (--max-file-mb)")


def is_packed(head: bytes) -> bool:
    return not head.startswith(b"MZ") and bool(codec_of(head) or _is_zip(head) or _is_tar(head))


def unpack(path: str, location: Location, size: int, options: ReadOptions) -> Iterator[Entry | Problem]:
    """Everything inside the archive or compressed file of `size` bytes at `location`."""
    try:
        yield from _Unpacker(options, Allowance(size, options)).entries(path, location, size, depth=0)
    except _OverexpandedError as error:
        yield Problem(path, f"{error}; the rest is skipped")


@dataclass
class _Unpacker:
    options: ReadOptions
    allowance: Allowance

    def entries(self, path: str, location: Location, size: int, depth: int) -> Iterator[Entry | Problem]:
        try:
            with location.open() as stream:
                head = stream.read(SNIFF_SIZE)
            if not is_packed(head):
                check_size(size, self.options)
                inner_stream = isinstance(location, Decompressed) and depth > 1
                yield Entry(path, location, self.options, allowance=self.allowance if inner_stream else None)
            elif depth >= self.options.max_nesting:
                raise BytewallError(f"nested in more than {depth} layers of archives (--max-nesting)")
            elif not _is_tar(head) and (codec := codec_of(head)):
                # Between two codecs, nothing else would count the bytes.
                packed = self._in_memory(location) if isinstance(location, Decompressed) else location
                yield from self.entries(path, Decompressed(packed, codec), 0, depth + 1)
            else:
                yield from self._members(path, location, head, depth + 1)
        except _OverexpandedError:
            raise
        except Exception as error:
            yield Problem.from_error(path, error)

    def _members(self, path: str, archive: Location, head: bytes, depth: int) -> Iterator[Entry | Problem]:
        members: Iterator[tuple[str, int, Location | None]]
        if _is_tar(head):
            from bytewall.corpus.files.tars import tar_members

            cannot_seek = isinstance(archive, Decompressed) and archive.codec == "zlib"
            members = tar_members(self._in_memory(archive) if cannot_seek else archive)
        else:
            from bytewall.corpus.files.zips import zip_members

            # A zip is read from its end, which a stream out of another archive cannot do.
            seekable = archive if isinstance(archive, File | Memory) else self._in_memory(archive)
            members = zip_members(seekable, self.options.password)
        name = None
        for name, size, location in members:
            member_path = f"{path}{MEMBER_MARK}{name}"
            passed_over = size > self.options.max_file_bytes and not _is_tar(head)
            self.allowance.spend(_MEMBER_COST + (0 if passed_over else size))
            if location:
                yield from self.entries(member_path, location, size, depth)
            else:
                yield Problem(member_path, "a link, device or sparse file in an archive")
        if name is None:
            yield Problem(path, "an archive with no files in it")

    def _in_memory(self, archive: Location) -> Memory:
        content = io.BytesIO()
        for piece in read_chunks(archive, MEBIBYTE):
            self.allowance.spend(content.write(piece))
            if content.tell() > LARGEST_IN_MEMORY:
                limit = LARGEST_IN_MEMORY // MEBIBYTE
                raise BytewallError(f"an archive of over {limit} MB inside another; unpack the outer one")
        return Memory(content.getvalue())


def _is_zip(head: bytes) -> bool:
    return head.startswith((b"PK\x03\x04", b"PK\x05\x06"))


def _is_tar(head: bytes) -> bool:
    return head[257:263] in (b"ustar\0", b"ustar ")
