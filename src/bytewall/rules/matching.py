"""Scores for any number of files of any length. Each thread reads, hashes and matches its own files."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.readings import Content, Reading
from bytewall.errors import BytewallError
from bytewall.rules.table import is_compiled
from bytewall.threads import core_count, map_batches_ahead

if TYPE_CHECKING:
    from bytewall.rules.ruleset import RuleSet
    from bytewall.rules.traits.model import Tally

# Up to here, matching without the compiled kernels is over before they would have loaded.
_PLAIN_BYTES = 8 << 20
_PLAIN_FILES = 16
_MOST_THREADS = 16
# Past this many copies, only one of each string is kept in each part of the file. That is enough for a proof.
_MOST_COPIES, _PARTS = 1 << 20, 128


@dataclass(frozen=True)
class Matches:
    """Every copy of the rules' strings in one file, and the score that each rule gives it."""

    rules: "RuleSet"
    strings: np.ndarray  # their numbers in the rules' table
    offsets: np.ndarray  # in the file
    length: int  # of the file
    scores: np.ndarray

    def flagging(self, threshold: float) -> np.ndarray:
        """Which rules reach it. NumPy would else round the threshold to the scores' single precision."""
        return self.scores.astype(np.float64) >= threshold


def counts_needed(scales: np.ndarray, threshold: float) -> np.ndarray:
    """The counts that reach the threshold, when they are divided in single precision as scores are."""
    lowest = np.maximum(0, np.ceil(threshold * scales.astype(np.float64)) - 1)
    near = (lowest[:, None] + np.arange(2)).astype(np.float32) / scales[:, None]
    return lowest + (near.astype(np.float64) < threshold).sum(1)


class Matcher:
    """Finds a rule set's strings. A `one_off` job starts in plain NumPy, and loads Numba if it goes on."""

    def __init__(self, rules: "RuleSet", certify_at: float | None = None, one_off: bool = False) -> None:
        self.rules, self.certify_at = rules, certify_at
        self.plain_bytes_left = _PLAIN_BYTES if one_off and not is_compiled() else 0

    @property
    def plain(self) -> bool:
        return self.plain_bytes_left > 0

    def find(self, chunks: Iterable[Content]) -> Matches:
        found: list[tuple[np.ndarray, np.ndarray]] = []
        length = held = 0
        for (strings, offsets), read in self.rules.table.find_in_chunks(chunks, self._takes_plainly):
            found.append((strings, offsets))
            length, held = read, held + len(strings)
            if held > _MOST_COPIES:
                strings, offsets = _joined(found)
                _, firsts = np.unique(strings * _PARTS + offsets * _PARTS // length, return_index=True)
                found, held = [(strings[firsts], offsets[firsts])], 0
        if not length:
            raise BytewallError("the file is empty")
        strings, offsets = _joined(found)
        return Matches(
            self.rules, strings, offsets, length, self.rules.rule_scores(strings, plain=self.plain)
        )

    def _takes_plainly(self, size: int) -> bool:
        if self.plain:
            self.plain_bytes_left -= max(size, _PLAIN_BYTES // _PLAIN_FILES)
        return self.plain

    def fill_in(self, reading: Reading) -> Reading:
        tally = self.rules.traits.tally() if self.rules.traits else None
        try:
            matches = self.find(self._feeding(tally, reading.chunks) if tally else reading.chunks)
        except BytewallError as error:
            reading.error = error
            return reading
        reading.length, reading.score = matches.length, 0.0
        if tally:
            reading.trait_score, reading.suspicious = tally.finish(plain=self.plain), tally.suspicious
        if len(matches.strings):
            best = int(matches.scores.argmax())
            reading.score = float(matches.scores[best])
            reading.rule, reading.family = self.rules.name(best), self.rules.family(best)
        if self.certify_at is not None and reading.score >= self.certify_at:
            from bytewall.rules.evidence import certificate_of

            reading.certificate = certificate_of(matches, self.certify_at)
            if self.rules.flips.any():
                reading.certified_flips = int(self.rules.flips[matches.flagging(self.certify_at)].max())
        return reading

    def _feeding(self, tally: "Tally", chunks: Iterable[Content]) -> Iterator[Content]:
        for chunk in chunks:
            yield chunk
            tally.feed(chunk, plain=self.plain)


def match_readings(
    rules: "RuleSet", readings: Iterable[Reading], certify_at: float | None, one_off: bool
) -> Iterator[Reading]:
    matcher, pending = Matcher(rules, certify_at, one_off), iter(readings)
    for reading in pending:
        yield matcher.fill_in(reading)
        if not matcher.plain:
            break
    if (following := next(pending, None)) is None:
        return
    threads = min(core_count(), _MOST_THREADS)
    with ThreadPoolExecutor(threads) as executor:
        yield from map_batches_ahead(executor, matcher.fill_in, chain([following], pending), 2 * threads)


def _joined(found: list[tuple[np.ndarray, np.ndarray]]) -> tuple[np.ndarray, np.ndarray]:
    if len(found) == 1:
        return found[0]
    strings, offsets = zip(*found, strict=True)
    return np.concatenate(strings), np.concatenate(offsets)
