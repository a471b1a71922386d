"""A goodware set from the user's own clean software."""

import os
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.walking import walk
from bytewall.corpus.loading import Sources, source_names
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.errors import BytewallError
from bytewall.outputs.claims import claim_file
from bytewall.progress import log, track
from bytewall.rules.extraction import CHUNK_BYTES, extract
from bytewall.rules.extraction_kernels import CODE
from bytewall.rules.goodware.bloom import filter_of
from bytewall.rules.goodware.counting import KeyCounter
from bytewall.rules.goodware.sets import write_set
from bytewall.rules.traits.examples import Examples, joined, package_examples
from bytewall.storage import StrPath
from bytewall.threads import core_count, map_batches_ahead, shared_pool

MOST_STRINGS = 1 << 26  # which takes 800 MB to count, and 134 MB to store


@dataclass(frozen=True)
class GoodwareSet:
    """`forgotten` counts the rare strings that were dropped because the set was full."""

    path: Path
    files: int
    bytes_read: int
    strings: int
    forgotten: int
    not_pe: int
    skipped: list[Problem]


@dataclass(frozen=True)
class _Program:
    size: int
    code: np.ndarray  # keys
    text: np.ndarray
    example: Examples


def goodware(
    sources: Sources, out: StrPath, *, overwrite: bool = False, read_options: ReadOptions | None = None
) -> GoodwareSet:
    """Hash the strings of every PE file in these files, folders and archives, for `train --goodware`."""
    names, counter, path = source_names(sources), KeyCounter(MOST_STRINGS), Path(out)
    sizes, skipped = [], []

    def count(results: Iterable[_Program | Problem]) -> Iterator[Examples]:
        for result in results:
            if isinstance(result, Problem):
                skipped.append(result)
                continue
            sizes.append(result.size)
            counter.add(result.code)
            counter.add(result.text, 2)  # rules rest most on text, so it is the last to be forgotten
            yield result.example

    with claim_file(path, overwrite=overwrite, inputs=[names, read_options]):
        found = track(walk(names, read_options), "hashing")
        examples = joined(count(map_batches_ahead(shared_pool(), _read, found, 2 * core_count())))
        problems = [each for each in skipped if each.kind != "not-pe"]
        if missing := [each for each in problems if each.path in names and each.kind == "missing"]:
            raise BytewallError(str(missing[0]))
        if not sizes:
            raise BytewallError(f"{', '.join(names)}: no PE file could be read; name clean Windows programs")
        write_set(path, filter_of(keys := counter.keys()), examples)
    if problems:
        log.warning("skipped %d files that could not be read, such as %s", len(problems), problems[0])
    not_pe = len(skipped) - len(problems)
    return GoodwareSet(path, len(sizes), sum(sizes), len(keys), counter.forgotten, not_pe, problems)


def _read(entry: Entry | Problem) -> _Program | Problem:
    if isinstance(entry, Problem):
        return entry
    header, code, text = HeaderWatch(), [], []

    def hashed_chunks() -> Iterator[bytes]:
        """One reading serves both the strings and the example."""
        for chunk in entry.chunks(CHUNK_BYTES):
            header.feed(chunk)
            if not header.may_be_pe:
                return
            for found in extract([chunk]):
                found = found.distinct()
                code.append(found.keys[found.sorts == CODE])
                text.append(found.keys[found.sorts != CODE])
            yield chunk

    try:
        example = package_examples([hashed_chunks()])
    except BytewallError as error:
        return Problem.from_error(entry.path, error)
    if reason := header.refusal():
        return Problem(entry.path, reason, "not-pe")
    # The programs of one folder are taken to be one package.
    package = np.full(len(example), zlib.crc32(os.fsencode(os.path.dirname(entry.path))))

    return _Program(header.size, np.concatenate(code), np.concatenate(text), replace(example, groups=package))
