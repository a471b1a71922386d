"""Scores for any number of files of any length. Each thread reads, hashes and matches its own files."""

from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from itertools import chain
from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.readings import Content, Reading
from bytewall.detectors.rules.grams import is_compiled, stretches
from bytewall.errors import BytewallError
from bytewall.threads import core_count, map_batches_ahead

if TYPE_CHECKING:
    from bytewall.detectors.rules.ruleset import RuleSet

# Up to here, matching without the compiled kernels is over before they would have loaded.
_PLAIN_BYTES = 8 << 20
_PLAIN_FILES = 16
_MOST_THREADS = 16
# Past this many, a gram's further copies are forgotten. That can only weaken a certificate.
_MOST_COPIES = 1 << 20


class Matcher:
    """Finds a rule set's grams. For a `one_off` job it starts plainly, and compiles if the job goes on."""

    def __init__(self, rules: "RuleSet", certify_at: float | None = None, one_off: bool = False) -> None:
        self.rules, self.certify_at = rules, certify_at
        self.plain_bytes_left = _PLAIN_BYTES if one_off and not is_compiled() else 0

    @property
    def plain(self) -> bool:
        return self.plain_bytes_left > 0

    def find(self, chunks: Iterable[Content]) -> tuple[np.ndarray, np.ndarray, int]:
        """The places and offsets of a file's matches, and its length."""
        found: list[tuple[np.ndarray, np.ndarray]] = []
        length = held = 0
        for start, stretch in stretches(chunks):
            if self.plain:
                self.plain_bytes_left -= max(len(stretch), _PLAIN_BYTES // _PLAIN_FILES)
            places, offsets = self.rules.table.find(stretch, plain=self.plain)
            found.append((places, offsets + start if start else offsets))
            length, held = start + len(stretch), held + len(places)
            if held > _MOST_COPIES:
                places, offsets = _joined(found)
                places, firsts = np.unique(places, return_index=True)
                found, held = [(places, offsets[firsts])], 0
        if not length:
            raise BytewallError("the file is empty")
        return *_joined(found), length

    def fill_in(self, reading: Reading) -> Reading:
        try:
            places, offsets, reading.length = self.find(reading.chunks)
        except BytewallError as error:
            reading.error = error
            return reading
        scores, reading.score = self.rules.rule_scores(places, plain=self.plain), 0.0
        if len(places):
            best = int(scores.argmax())
            reading.score = float(scores[best])
            reading.rule, reading.family = self.rules.name(best), self.rules.family(best)
        if self.certify_at is not None and reading.score >= self.certify_at:
            from bytewall.detectors.rules.evidence import certify_matches

            reading.certificate = certify_matches(
                self.rules, scores, places, offsets, reading.length, self.certify_at
            )
            if self.rules.flips.any():
                matching = scores.astype(np.float64) >= self.certify_at
                reading.certified_flips = int(self.rules.flips[matching].max())
        return reading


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
    places, offsets = zip(*found, strict=True)
    return np.concatenate(places), np.concatenate(offsets)
