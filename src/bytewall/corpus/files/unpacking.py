"""Looks through archives and compression, by content and in memory, within the stated limits.

Every byte ends up in an entry or a problem, or is an archive's own structure or padding.
"""

import io
from collections.abc import Generator, Iterable, Iterator
from dataclasses import dataclass, replace
from enum import Enum, auto
from functools import partial
from importlib import import_module
from typing import Any

from bytewall.corpus.files import pe, signatures
from bytewall.corpus.files.allowance import Allowance, check_size
from bytewall.corpus.files.carving import program_end, stream_end
from bytewall.corpus.files.containers.opening import LARGEST_IN_MEMORY, Opening, Parts
from bytewall.corpus.files.containers.zip_ends import NO_DIRECTORY, ZipEnds
from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.failures import (
    BROKEN,
    ExhaustedError,
    LimitError,
    Unexamined,
    UnexaminedError,
    UnsupportedError,
    harmless,
    problem_of,
)
from bytewall.corpus.files.finding import Finder, search_all
from bytewall.corpus.files.locations import Decompressed, File, Layer, Location, Memory, read_chunks, whole_of
from bytewall.corpus.files.regions import MEMBER_MARK, Gap, Note, Region
from bytewall.corpus.files.signatures import PROGRAM, TAR, ZIP, ZIP_END, packing_of, packings_of, sniff
from bytewall.corpus.files.streams import CODEC_MAGIC, Cursor, Ending
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem

_MEMBER_COST = 2**15  # so that countless empty members also use up the allowance
_UNMISTAKABLE = ("xz", "bzip2")  # the other codecs' magic numbers also occur by chance

Found = Iterator[Entry | Problem]
FoundUpTo = Generator[Entry | Problem, None, int]  # returns the offset at which the container ends


class Scope(Enum):
    """What is expected to be a program, and so is reported even if it is none."""

    EVERYTHING = auto()
    NAMED_MEMBERS = auto()  # in an overlay: a self-extractor writes these out, but a bare stream is its data
    NOTHING = auto()  # in a program's sections, and in an archive's comments


def unpack(
    path: str, location: Location, size: int, options: ReadOptions, *, searching: bool = False
) -> Found:
    """Everything inside the archive or compressed file of `size` bytes at `location`."""
    unpacker = Unpacker(options, Allowance(size, options, scanning=searching), searching).within(
        path, location
    )
    return unpacker.within_allowance(path, unpacker.contents(path, location, size))


def left_over(entry: Entry, finder: Finder | None = None, size: int = 0) -> Iterable[Entry | Problem]:
    """What shows only once an entry has been read: its embedded files, and the data after its stream.

    `finder` was fed all its `size` bytes. Without one, a PE file is one sample whatever it holds.
    """
    ending = entry.ending
    seams = ending.seams if ending else ()
    embeds = finder and (finder.has_news or (seams and any(finder.overlay <= seam < size for seam in seams)))
    if not (embeds or (ending and (ending.rest or ending.notes))):
        return ()
    unpacker = entry.unpacker or Unpacker(
        entry.options, Allowance(size, entry.options, scanning=True), searching=True
    )
    return unpacker.within_allowance(entry.path, unpacker.left_over(entry, finder if embeds else None))


@dataclass(frozen=True)
class Unpacker:
    """One file on disk, at one depth within it."""

    options: ReadOptions
    allowance: Allowance
    searching: bool  # also for files that no archive lists, whose ends can only be guessed
    depth: int = 0
    scope: Scope = Scope.EVERYTHING
    layers: tuple[Layer, ...] = ()  # the containers around this depth, from the outermost inwards

    def within_allowance(self, path: str, found: Found) -> Found:
        try:
            yield from self.allowance.timed(found)
        except ExhaustedError as error:
            yield self._problem(path, type(error)(f"{error}; the rest is skipped"))

    def contents(self, path: str, location: Location, size: int) -> Found:
        return self._guarded(path, self._contents(path, location, size))

    def left_over(self, entry: Entry, finder: Finder | None) -> Found:
        if finder:
            seams = entry.ending.seams if entry.ending else []
            yield from self._guarded(entry.path, self._embedded(entry, finder, seams))
        yield from self._guarded(entry.path, self._after_stream(entry.path, entry.location, entry.ending))

    def _guarded(self, path: str, found: Found) -> Found:
        try:
            yield from found
        except ExhaustedError:
            raise
        except Exception as error:
            yield self._problem(path, error)

    def _problem(self, path: str, error: Exception) -> Problem:
        return problem_of(path, error, self.searching, self.layers)

    def _harmless(self, path: str, reason: str) -> Problem:
        return harmless(path, reason, self.searching, self.layers)

    def within(self, path: str, location: Location) -> "Unpacker":
        return replace(self, layers=(*self.layers, Layer(path, location))) if _is_direct(location) else self

    def _contents(self, path: str, location: Location, size: int) -> Found:
        with location.open() as stream:
            cursor = Cursor(stream)
            head = sniff(cursor.peek)
            kind = packing_of(head)
            ending = getattr(stream, "ending", None)
            seams = ending.seams if ending else []
            if self.scope != Scope.EVERYTHING and signatures.kind_at(head, 0) not in (TAR, PROGRAM):
                check_size(size, self.options)
                yield from self._search_data(path, location, cursor, seams)
            elif kind is None:
                check_size(size, self.options)
                counted = isinstance(location, Decompressed)
                yield Entry(path, location, self.options, counted=counted, unpacker=self)
                return
            elif kind in CODEC_MAGIC:
                inner = self._deeper()
                # Between two codecs, nothing else would count the bytes.
                packed = self._in_memory(cursor) if ending else location
                yield from inner.contents(path, Decompressed(packed, kind), 0)
            elif _is_direct(location):
                yield from (self.within(path, location) if self.depth else self)._sequence(
                    Region(path, location, size), 0
                )
            else:
                if kind == TAR:
                    parts = _reader("tars").tar_parts(location, cursor, self.allowance.spend)
                    yield from self._deeper()._members(Region(path, location, size), parts, TAR)
                origin, rest = cursor.tell(), self._in_memory(cursor)
                yield from (self if origin else self.within(path, rest))._sequence(
                    Region(path, rest, len(rest.content), origin, seams), 0
                )
        yield from self._after_stream(path, location, ending)

    def _after_stream(self, path: str, location: Location, ending: Ending | None) -> Found:
        """What a compressed file holds besides its content: long headers, and data after its end."""
        if not (ending and isinstance(location, Decompressed)):
            return
        if ending.notes:
            notes = Memory(bytes(ending.notes[1:]))
            yield from self._note(Region(path, notes, len(notes.content), origin=1))
        if ending.rest:
            outer = replace(self, depth=self.depth - 1)
            yield from outer._sequence(self._region(path, location.parent), ending.rest)

    def _sequence(self, region: Region, at: int) -> Found:
        """Archives and streams that lie end to end."""
        zip_ends = ZipEnds(region)
        if self.scope == Scope.EVERYTHING and not at:
            kinds = packings_of(sniff(partial(region.read, 0)))
            if kinds and signatures.CONTAINERS[kinds[0]].looks_like:
                yield from self._loose_containers(region, kinds)
                return
            if kinds and region.read(0, 1) == b"\0":  # here zeros are part of it, and not padding
                at = yield from self._container(region, 0, kinds[0], zip_ends)
        while (at := region.skip_zeros(at)) < region.size:
            head = sniff(partial(region.read, at))
            kind = packing_of(head)
            if self.scope != Scope.EVERYTHING:
                yield from self._search(region.part(at, region.size))
            elif kind == ZIP and not zip_ends.starting_at(at):
                yield from self._stray(region.part(at, region.size), NO_DIRECTORY)
            elif kind:
                at = yield from self._container(region, at, kind, zip_ends)
                continue
            elif pe.header_pointer(head) is not None:
                yield replace(
                    self._program(region, at, region.size), ending=Ending(seams=region.seams_after(at))
                )
            else:
                yield from self._stray(region.part(at, region.size))
            return

    def _container(self, region: Region, at: int, kind: str, zip_ends: ZipEnds) -> FoundUpTo:
        self.allowance.spend(_MEMBER_COST)
        if kind in CODEC_MAGIC:
            return (yield from self._stream(region, at, kind))
        if not (reader := signatures.CONTAINERS[kind].reader):
            raise UnsupportedError(f"{kind} data, which is not read; unpack it and give its files")
        embedded = self.scope != Scope.EVERYTHING
        opening = Opening(kind, region, at, region.size, self.options, self.allowance, zip_ends, embedded)
        yield from self._deeper()._members(region, _reader(reader).parts(opening), kind)
        return opening.stop

    def _loose_containers(self, region: Region, kinds: list[str]) -> Found:
        """Those that have no fixed start. One file can be several at once, and an archive's prefix too."""
        stop = region.size
        for kind in kinds:
            try:
                stop = min(stop, (yield from self._container(region, 0, kind, ZipEnds(region))))
            except ExhaustedError:
                raise
            except Exception as error:
                yield self._problem(region.path, error)
        if self.searching and kinds == [signatures.IMAGE]:
            yield from self._search(region.part(stop, region.size))
        elif self.searching:
            finder = search_all(read_chunks(region.location, MEBIBYTE), signatures.search_behind_prefix)
            yield from _only_alarms(self._finds(region, finder))

    def _stream(self, region: Region, at: int, codec: str) -> FoundUpTo:
        inner, reports_all = self._deeper(), self.scope == Scope.EVERYTHING
        stop, holds_files = stream_end(region, at, codec, self.allowance)
        if reports_all or holds_files or codec in _UNMISTAKABLE:
            packed = region.slice(at, stop or region.size)
            yield from inner.contents(region.name(at), Decompressed(packed, codec), 0)
        return stop or (region.size if reports_all else at + 1)

    def _members(self, region: Region, parts: Parts, kind: str) -> Found:
        named = self if self.scope == Scope.NOTHING else replace(self, scope=Scope.EVERYTHING)
        empty = named.scope == Scope.EVERYTHING
        for part in parts:
            if isinstance(part, Note):
                self.allowance.spend(part.size)
                stream = f"{region.path}{MEMBER_MARK}{part.name}"
                path, origin = (stream, 0) if part.name else (region.path, region.origin)
                yield from self._note(Region(path, part.content, part.size, origin + part.start))
            elif isinstance(part, Gap):
                if (gap := region.part(*part)).skip_zeros(0) < gap.size:
                    yield from named._stray(gap)
            else:
                empty, path = False, f"{region.path}{MEMBER_MARK}{part.name}"
                passed_over = part.size > self.options.max_file_bytes and kind == ZIP
                self.allowance.spend(_MEMBER_COST + (0 if passed_over else part.size))
                if part.location:
                    yield from named.contents(path, part.location, part.size)
                else:
                    yield self._without_content(path, part.size)
        if empty:
            what = "an archive" if kind in (ZIP, TAR) else f"not a PE file: {kind} data"
            yield self._harmless(region.path, f"{what} with no files in it")

    def _without_content(self, path: str, size: int) -> Problem:
        if size:
            return self._problem(path, UnsupportedError("a sparse file in an archive; repack it"))
        return self._harmless(path, "a link or device in an archive")

    def _stray(self, region: Region, reason: str | None = None) -> Found:
        """Bytes that belong to no member or stream."""
        if self.scope == Scope.EVERYTHING:
            name = region.name(0) if region.origin else region.path
            stray = self._harmless(name, f"{region.size:,} bytes that belong to no member or stream")
            yield self._problem(name, UnexaminedError(reason)) if reason else stray
        if self.searching:
            yield from self._search(region, reported=self.scope == Scope.EVERYTHING)

    def _note(self, region: Region) -> Found:
        """An archive's own names or comments, where a program may hide."""
        if self.searching:
            yield from replace(self, scope=Scope.NOTHING)._search(region)

    def _search(self, region: Region, *, reported: bool = False) -> Found:
        if (finder := search_all(read_chunks(region.location, MEBIBYTE))).has_news:
            yield from self._finds(region, finder, reported=reported)

    def _search_data(self, path: str, location: Location, cursor: Cursor, seams: list[int]) -> Found:
        if (finder := search_all(self._counted(cursor))).has_news:
            yield from self._finds(replace(self._region(path, location), seams=seams), finder)

    def _embedded(self, entry: Entry, finder: Finder, seams: list[int]) -> Found:
        region = replace(self._region(entry.path, entry.location), seams=seams)
        inner = self.within(entry.path, region.location)
        # What is appended may lower a score, so the program is also scored without it.
        cuts = [at for at in (*finder.finds, *seams) if finder.overlay <= at < region.size]
        if cuts and finder.in_program:
            yield replace(inner._program(region, 0, min(cuts)), searched=True, second_opinion=True)
        yield from inner._finds(region, finder)

    def _finds(self, region: Region, finder: Finder, *, reported: bool = False) -> Found:
        """What the search came across. In a `reported` region, a broken zip adds no second error."""
        zip_ends, finds = ZipEnds(region), dict(finder.finds)
        for at in [at for at, kind in finds.items() if kind == ZIP_END]:
            del finds[at]
            if end := zip_ends.at(at):
                finds.setdefault(end.first, ZIP)
        cuts = sorted({*finds, *finder.stops, *region.seams_after(0), region.size})
        covered = 0
        for at, kind in sorted(finds.items()):
            if at < covered:
                continue
            in_image = at < finder.overlay
            expects_nothing = in_image or self.scope == Scope.NOTHING
            inner = replace(self, scope=Scope.NOTHING if expects_nothing else Scope.NAMED_MEMBERS)
            try:
                if kind == PROGRAM:
                    yield inner._carve(region, at, cuts, searched=not in_image)
                elif kind != ZIP or zip_ends.starting_at(at):
                    covered = yield from inner._container(region, at, kind, zip_ends)
                elif not reported:
                    reported = True
                    yield self._problem(region.name(at), UnexaminedError(NO_DIRECTORY))
            except ExhaustedError:
                raise
            except Exception as error:
                yield self._problem(region.name(at), error)
                self.allowance.spend(region.size - at)  # the next find may go over the same bytes
        if finder.failure:
            yield self._problem(region.path, LimitError(finder.failure))

    def _carve(self, region: Region, at: int, cuts: list[int], *, searched: bool) -> Entry:
        """Outside an overlay nothing has searched it, so it is a layer of its own."""
        stop, whole = program_end(region, at, cuts, self.allowance)
        entry = (self if searched else self._deeper())._program(region, at, stop)
        return replace(entry, searched=searched, second_opinion=not whole)

    def _program(self, region: Region, start: int, stop: int) -> Entry:
        self.allowance.spend(stop - start)
        return Entry(region.name(start), region.slice(start, stop), self.options, unpacker=self)

    def _deeper(self) -> "Unpacker":
        if self.depth >= self.options.max_nesting:
            raise LimitError(f"nested in more than {self.depth} layers of archives (--max-nesting)")
        return replace(self, depth=self.depth + 1)

    def _region(self, path: str, location: Location) -> Region:
        with location.open() as stream:
            if _is_direct(location):
                return Region(path, location, stream.seek(0, io.SEEK_END))
            held = self._in_memory(stream)
        return Region(path, held, len(held.content))

    def _counted(self, stream: Any) -> Iterator[bytes]:
        while chunk := stream.read(MEBIBYTE):
            self.allowance.spend(len(chunk))
            yield chunk

    def _in_memory(self, stream: Any) -> Memory:
        content = io.BytesIO()
        for chunk in self._counted(stream):
            content.write(chunk)
            if content.tell() > LARGEST_IN_MEMORY:
                limit = LARGEST_IN_MEMORY // MEBIBYTE
                raise LimitError(f"an archive of over {limit} MB inside another; unpack the outer one")
        return Memory(content.getvalue())


def _is_direct(location: Location) -> bool:
    """Whether it can be read in any order, which a stream out of an archive cannot."""
    return isinstance(whole_of(location), File | Memory)


def _reader(name: str) -> Any:
    """Imported on first use, since some bring large libraries."""
    return import_module(f"bytewall.corpus.files.containers.{name}")


def _only_alarms(found: Found) -> Found:
    """A search through a PDF also meets its attachments, which their encoding has cut into pieces."""
    for each in found:
        if isinstance(each, Entry):
            yield replace(each, second_opinion=True)
        elif isinstance(each, Unexamined) and each.heuristic not in (None, BROKEN):
            yield each
