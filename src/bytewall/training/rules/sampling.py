"""A file's grams, sampled by content, so that two files that share a gram agree on whether to take it."""

from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.files.pe import HEAD_SIZE, disarmed_offsets
from bytewall.corpus.sample import Sample
from bytewall.detectors.proofs.threat import GRAM_BYTES
from bytewall.detectors.rules.grams import KEY_FACTOR, grams_at_every_offset, stretches

CHUNK_BYTES = 1 << 20
_ALL_TEXT_BYTES = 4 << 20  # in a longer file, text is sampled too
# Not the table's factor, or the sampled grams would crowd into one end of it.
_RANK_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_FEWEST_DISTINCT_BYTES = 4

# Four counters of four bits: bytes that are no text, lower-case letters, capitals, and letters of any case.
_CLASSES = np.array(
    [
        (not (32 <= byte < 127 or byte == 0))
        | (char.islower() or char == b"_") << 4
        | (char.isupper() or char == b"_") << 8
        | char.isalpha() << 12
        for byte, char in ((byte, bytes([byte])) for byte in range(256))
    ],
    np.uint32,
)
_HIGH_BYTES = np.uint64(0xFF00FF00FF00FF00)


def _kinds_by_count() -> np.ndarray:
    """1 where these counts are those of words, not just of printable bytes; 2 where they may be UTF-16's."""
    other, lower, upper, letters = (np.arange(1 << 16) >> shift & 15 for shift in (0, 4, 8, 12))
    words = (other == 0) & (letters >= 4) & ((lower >= 5) | (upper >= 6))
    return np.where(words, 1, 2 * ((other == 0) & (letters == 4))).astype(np.uint8)


_KINDS = _kinds_by_count()


@dataclass(frozen=True)
class Sampled:
    """Distinct grams, each with the offset of its first copy."""

    grams: np.ndarray
    offsets: np.ndarray
    is_text: np.ndarray

    def __getitem__(self, chosen: np.ndarray) -> "Sampled":
        return Sampled(self.grams[chosen], self.offsets[chosen], self.is_text[chosen])


def first_ranked(grams: np.ndarray, among: np.ndarray, count: int) -> np.ndarray:
    """The `count` of these indices whose grams every file would take first, in that order."""
    ranks = grams[among] * _RANK_FACTOR
    first = np.argpartition(ranks, count)[:count] if count < len(among) else np.arange(len(among))
    return among[first[np.argsort(ranks[first])]]


def sample_grams(sample: Sample, others: int, densest: float) -> Sampled:
    """The text, and about `others` other grams, but at most that share of them.

    None overlaps a field that public collections zero in their malware, so a scan needs no mask.
    """
    size = max(1, sample.size)  # a file that has gone has none
    shares = min(1, _ALL_TEXT_BYTES / size), min(densest, others / size)
    limits = [np.uint64(min(int(share * 2**64), 2**64 - 1)) for share in shares]
    parts, masked = [], np.zeros(0, np.int64)
    for start, stretch in stretches(sample.chunks(CHUNK_BYTES)):
        if not start:
            masked = np.array(disarmed_offsets(stretch[:HEAD_SIZE].tobytes()), np.int64)
        grams = grams_at_every_offset(stretch)
        offsets, is_text = _sample(stretch, grams, *limits, masked - start, _CLASSES, _KINDS)
        parts.append((grams[offsets], offsets + start, is_text))
    whole = Sampled(*map(np.concatenate, zip(*parts, strict=True)))
    return whole if len(parts) == 1 else whole[np.unique(whole.grams, return_index=True)[1]]


@jit
def _sample(
    content: np.ndarray,
    grams: np.ndarray,
    text_limit: np.uint64,
    other_limit: np.uint64,
    masked: np.ndarray,
    classes: np.ndarray,
    kinds: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    offsets, is_text = np.empty(len(grams), np.int64), np.empty(len(grams), np.bool_)
    counts, taken = np.uint64(0), np.uint64(0)
    for byte in content[: GRAM_BYTES - 1]:
        counts += classes[byte]
    for offset in range(np.uint64(len(grams))):
        counts += classes[content[offset + np.uint64(GRAM_BYTES - 1)]]
        kind, gram = kinds[counts], grams[offset]
        text = (kind == 1) | ((kind == 2) & (gram & _HIGH_BYTES == 0))
        offsets[taken], is_text[taken] = offset, text
        taken += np.uint64((gram * _RANK_FACTOR <= (text_limit if text else other_limit)) & (gram != 0))
        counts -= classes[content[offset]]

    bits = int(np.log2(taken + 1)) + 2
    seen, kept = np.zeros(1 << bits, np.uint64), 0
    for index in range(taken):
        at, gram = offsets[index], grams[offsets[index]]
        if _is_dull(gram) or (len(masked) and at <= masked[-1] and _overlaps(at, masked)):
            continue
        slot = np.int64((gram * KEY_FACTOR) >> np.uint64(64 - bits))
        while seen[slot] and seen[slot] != gram:
            slot = (slot + 1) & (len(seen) - 1)
        if not seen[slot]:
            seen[slot], offsets[kept], is_text[kept] = gram, at, is_text[index]
            kept += 1
    return offsets[:kept], is_text[:kept].copy()


@jit
def _is_dull(gram: np.uint64) -> bool:
    """Padding and small numbers, which any program may hold."""
    repeats = 0
    for byte in range(1, GRAM_BYTES):
        value, again = (gram >> np.uint64(8 * byte)) & np.uint64(255), False
        for earlier in range(byte):
            again |= (gram >> np.uint64(8 * earlier)) & np.uint64(255) == value
        repeats += again
        if byte + 1 - repeats >= _FEWEST_DISTINCT_BYTES:
            return False
    return True


@jit
def _overlaps(start: int, offsets: np.ndarray) -> bool:
    for offset in offsets:  # noqa: SIM110 (Numba has no `any` over a generator)
        if start <= offset < start + GRAM_BYTES:
            return True
    return False
