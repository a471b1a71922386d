"""A file's grams, sampled by content, so that two files that share a gram agree on whether to take it."""

from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.files.pe import HEAD_SIZE, disarmed_offsets
from bytewall.corpus.sample import Sample
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.grams import KEY_FACTOR, grams_at_every_offset, stretches

CHUNK_BYTES = 1 << 20
_ALL_TEXT_BYTES = 4 << 20  # in a longer file, text is sampled too
# Not the table's factor, or the sampled grams would crowd into one end of it.
RANK_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_ONE = np.uint64(1)
# The kinds of gram. A dull one is padding or a small number, which any program may hold.
_DULL, _OTHER, _TEXT = range(3)
_FEWEST_DISTINCT_BYTES = 4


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
    ranks = grams[among] * RANK_FACTOR
    first = np.argpartition(ranks, count)[:count] if count < len(among) else np.arange(len(among))
    return among[first[np.argsort(ranks[first])]]


def sample_grams(sample: Sample, others: int, densest: float) -> Sampled:
    """The text, and about `others` other grams, but at most that share of them.

    None overlaps a field that public collections zero in their malware, so a scan needs no mask.
    """
    size = max(1, sample.size)  # a file that has gone has none
    shares = 0, min(densest, others / size), _ALL_TEXT_BYTES / size  # by kind
    limits = np.array([min(int(share * 2**64), 2**64 - 1) for share in shares], np.uint64)
    parts, masked = [], []
    for start, stretch in stretches(sample.chunks(CHUNK_BYTES)):
        if not start:
            masked = disarmed_offsets(stretch[:HEAD_SIZE].tobytes())
        grams = grams_at_every_offset(stretch)
        kinds = _kinds(stretch)
        for offset in masked:
            kinds[max(0, offset - start - GRAM_BYTES + 1) : max(0, offset - start + 1)] = _DULL
        offsets = _distinct(grams, _within_limits(grams, kinds, limits))
        parts.append((grams[offsets], offsets + start, kinds[offsets] == _TEXT))
    whole = Sampled(*map(np.concatenate, zip(*parts, strict=True)))
    return whole if len(parts) == 1 else whole[_distinct(whole.grams, np.arange(len(whole.grams)))]


@jit
def _kinds(content: np.ndarray) -> np.ndarray:
    """Of the gram at each offset. The loops have no branch and no table, so they run on whole vectors."""
    # Four counters of four bits: bytes that are no text, lower-case letters, capitals, and letters.
    counters = np.empty(len(content), np.uint16)
    for at, byte in enumerate(content):
        lower, upper, joins = (byte >= 97) & (byte <= 122), (byte >= 65) & (byte <= 90), byte == 95
        other = (byte > 126) | ((byte < 32) & (byte != 0))
        counters[at] = other | (lower | joins) << 4 | (upper | joins) << 8 | (lower | upper) << 12
    kinds = np.empty(max(0, len(content) - GRAM_BYTES + 1), np.uint8)
    for at in range(len(kinds)):
        counts, distinct = np.uint16(0), np.uint8(0)
        for place in range(GRAM_BYTES):
            counts, is_new = np.uint16(counts + counters[at + place]), True
            for earlier in range(place):
                is_new &= content[at + earlier] != content[at + place]
            distinct = np.uint8(distinct + is_new)
        letters = counts >> 12
        is_word = (letters >= 4) & ((counts & 0xF0 >= 0x50) | (counts & 0xF00 >= 0x600))
        is_wide = (letters == 4) & (
            content[at + 1] | content[at + 3] | content[at + 5] | content[at + 7] == 0
        )
        kind = _TEXT if (counts & 15 == 0) & (is_word | is_wide) else _OTHER
        kinds[at] = kind if distinct >= _FEWEST_DISTINCT_BYTES else _DULL
    return kinds


@jit
def _within_limits(grams: np.ndarray, kinds: np.ndarray, limits: np.ndarray) -> np.ndarray:
    """The offsets of the grams whose rank is from 1 to the limit of their kind."""
    offsets, taken = np.empty(len(grams), np.int64), np.uint64(0)
    for offset in range(np.uint64(len(grams))):
        offsets[taken] = offset
        taken += np.uint64(grams[offset] * RANK_FACTOR - _ONE < limits[kinds[offset]])
    return offsets[:taken]


@jit
def _distinct(grams: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    """Those of the offsets at which a gram first occurs, by open addressing. No gram is zero."""
    bits = int(np.log2(len(offsets) + 1)) + 2
    seen, firsts, kept = np.zeros(1 << bits, np.uint64), np.empty_like(offsets), np.uint64(0)
    for offset in offsets:
        gram = grams[offset]
        slot = (gram * KEY_FACTOR) >> np.uint64(64 - bits)
        while min(seen[slot], seen[slot] ^ gram):  # another gram is there
            slot = (slot + _ONE) & np.uint64(len(seen) - 1)
        firsts[kept] = offset
        kept += np.uint64(seen[slot] == 0)
        seen[slot] = gram
    return firsts[:kept]
