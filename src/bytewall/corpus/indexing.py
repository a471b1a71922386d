"""Reads each file once, in threads, to admit it and to find its size, digest and sketch."""

import functools
import hashlib
import itertools
import json
import re
import zlib
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.locations import Decompressed, File, Location, Memory, outermost
from bytewall.corpus.files.unpacking import left_over
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem, Sample, UnreadableError, stamp_of
from bytewall.errors import BytewallError
from bytewall.progress import track
from bytewall.threads import TINY_FILE_BYTES, core_count, map_ahead

_MOST_THREADS = 8
_BATCH_FILES = 64  # a task for each small file would cost more than hashing it
_BATCH_BYTES = 4 * MEBIBYTE
_OPCODE_LINE = re.compile(r'\W*([a-z][a-z0-9]{1,19})(?: [a-z][a-z0-9]{1,19})*["\s,;]*')
_DISASSEMBLER_SPELLINGS = {"retn", "jz", "jnz", "jnb", "rep", "repe", "repne", "lock", "setz", "setnz"}


@dataclass(frozen=True, slots=True)
class IndexedFile:
    """A usable file that has no label yet."""

    path: str
    size: int
    digest: str
    location: Location | None
    checksum: str | None  # of the content as it is, by the algorithm that was asked for
    sketch: bytes | None
    stamp: int | None

    def labelled(
        self, label: str, date: float | None = None, split: str | None = None, family: str | None = None
    ) -> Sample:
        return Sample(
            self.path,
            self.size,
            self.digest,
            label,
            date,
            split,
            self.location,
            family,
            self.sketch,
            self.stamp,
        )


class Indexer:
    """Turns a walk into contents. What cannot be used is added to `problems`."""

    def __init__(self, options: ReadOptions, *, accept_opcodes: bool) -> None:
        from bytewall.corpus.sketching import Sketcher  # Numba is slow to load, and `scan` may not need it

        self._new_sketcher = Sketcher
        self.options = options
        self.problems: list[Problem] = []
        self._accept_opcodes = accept_opcodes
        self._held: set[Memory] = set()
        self._held_bytes = 0

    def index(
        self, found: Iterable[Entry | Problem], *, checksum: str = "", problems: list[Problem] | None = None
    ) -> Iterator[IndexedFile]:
        """`checksum` names one of hashlib's algorithms. `problems` collects in place of the indexer's own."""
        for outcome in track(self._in_threads(found, checksum), "Reading samples"):
            if isinstance(outcome, Problem):
                (self.problems if problems is None else problems).append(outcome)
            else:
                self._account_for_memory(outcome)
                yield outcome

    def _in_threads(self, found: Iterable[Entry | Problem], checksum: str) -> Iterator[IndexedFile | Problem]:
        def examine_all(batch: Iterable[Entry | IndexedFile | Problem]) -> list[IndexedFile | Problem]:
            outcomes: list[IndexedFile | Problem] = []
            for each in batch:
                if isinstance(each, Entry):
                    outcomes += [self._examine(each, checksum), *examine_all(left_over(each))]
                else:
                    outcomes.append(each)
            return outcomes

        # While the files are tiny they are examined here, and the threads only pass the outcomes on.
        are_tiny = False
        batches = (examine_all(batch) if are_tiny else batch for batch in _batches(found))
        with ThreadPoolExecutor(threads := min(_MOST_THREADS, core_count())) as pool:
            for outcomes in map_ahead(pool, examine_all, batches, threads):
                sizes = (each.size for each in outcomes if isinstance(each, IndexedFile))
                are_tiny = all(size < TINY_FILE_BYTES for size in sizes)
                yield from outcomes

    def _examine(self, entry: Entry, checksum: str) -> IndexedFile | Problem:
        try:
            stamp, sketcher = stamp_of(entry.location), self._new_sketcher()
            header, digest, opcodes = HeaderWatch(), hashlib.sha256(), False
            plain = hashlib.new(checksum, usedforsecurity=False) if checksum else None
            for number, chunk in enumerate(entry.chunks(MEBIBYTE)):
                header.feed(chunk)
                if not (number or header.may_be_pe):
                    opcodes = self._accept_opcodes and _is_opcode_list(chunk)
                if not (header.may_be_pe or opcodes):
                    break
                digest.update(disarmed := header.disarmed(chunk))
                sketcher.update(disarmed)
                if plain:
                    plain.update(chunk)
        except (UnreadableError, OSError) as error:
            return Problem.from_error(entry.path, error)
        if not opcodes and (reason := header.refusal()):
            also = ", and not an opcode list" if self._accept_opcodes and header.size else ""
            return Problem(entry.path, reason + also, "not-pe")
        as_it_is = plain.hexdigest() if plain else None
        sketch = None if opcodes else sketcher.sketch()  # all opcode lists are made of the same few strings
        location = _for_keeping(entry.location)
        return IndexedFile(entry.path, header.size, digest.hexdigest(), location, as_it_is, sketch, stamp)

    def _account_for_memory(self, content: IndexedFile) -> None:
        if (memory := _memory_behind(content.location)) and memory not in self._held:
            self._held.add(memory)
            self._held_bytes += len(memory.content)
            if self._held_bytes > self.options.max_memory_mb * MEBIBYTE:
                raise BytewallError(
                    f"{content.path}: samples in compressed tars and nested archives are kept in memory, "
                    f"and these need over {self.options.max_memory_mb} MB; repack them as one zip or "
                    "plain tar, or raise --max-memory-mb"
                )


def _batches(found: Iterable[Entry | Problem]) -> Iterator[list[Entry | Problem]]:
    batch: list[Entry | Problem] = []
    held = 0
    for each in found:
        batch.append(each)
        if isinstance(each, Entry) and (memory := _memory_behind(each.location)):
            held += len(memory.content)
        if len(batch) == _BATCH_FILES or held > _BATCH_BYTES:
            yield batch
            batch, held = [], 0
    yield batch


def _memory_behind(location: Location | None) -> Memory | None:
    return memory if location and isinstance(memory := outermost(location), Memory) else None


def _for_keeping(location: Location) -> Location | None:
    if isinstance(location, Memory):
        return Decompressed(Memory(zlib.compress(location.content, 1)), "zlib")
    return None if isinstance(location, File) else location


def _is_opcode_list(head: bytes) -> bool:
    """One word a line, and many of them mnemonics: lists of ids and notes have the one or the other."""
    lines = filter(str.strip, head[:1024].decode(json.detect_encoding(head), "replace").lower().splitlines())
    words = [match and match[1] for match in map(_OPCODE_LINE.fullmatch, itertools.islice(lines, 40))]
    return 2 * sum(word in _mnemonics() for word in words) > len(words)


@functools.cache
def _mnemonics() -> set[str]:
    from bytewall.corpus.files.instructions import mnemonic_names

    return {*mnemonic_names().values(), *_DISASSEMBLER_SPELLINGS}
