"""The scanner's inner loops, in Numba. `GramTable` and `RuleSet` hold their plain definitions."""

import numpy as np

from bytewall.compiling import jit
from bytewall.detectors.rules.grams import KEY_FACTOR

Array = np.ndarray
_ONE = np.uint64(1)
_RUN = 4096  # offsets that are filtered at a time


@jit
def _shift_for(size: int) -> np.uint64:
    """What leaves of a key an index into `size` entries, a power of two."""
    return np.uint64(64 - round(np.log2(size)))


@jit
def _filter_mask(key: np.uint64) -> np.uint64:
    """Two bits of a filter's word, from the part of the key below the word's index."""
    first, second = (key >> np.uint64(35)) & np.uint64(63), (key >> np.uint64(29)) & np.uint64(63)
    return (_ONE << first) | (_ONE << second)


@jit
def build_lookup(keys: Array, filter_bits: int) -> tuple[Array, Array]:
    words = np.zeros(1 << (filter_bits - 6), np.uint64)
    starts = np.zeros(len(words) + 1, np.uint32)
    shift = _shift_for(len(words))
    for key in keys:
        words[key >> shift] |= _filter_mask(key)
        starts[(key >> shift) + _ONE] += 1
    for word in range(len(words)):
        starts[word + 1] += starts[word]
    return words, starts


@jit
def find(grams: Array, keys: Array, words: Array, starts: Array) -> tuple[Array, Array]:
    shift = _shift_for(len(words))
    places, offsets = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64)
    passed, firsts = np.empty(_RUN, np.uint64), np.empty(_RUN, np.uint32)
    found = 0
    for first in range(0, len(grams), _RUN):
        count = np.uint64(0)
        for offset in range(np.uint64(first), np.uint64(min(first + _RUN, len(grams)))):
            key = grams[offset] * KEY_FACTOR
            mask = _filter_mask(key)
            if words[key >> shift] & mask == mask:
                passed[count] = offset
                count += _ONE
        if found + _RUN > len(places):
            places, offsets = np.concatenate((places, places)), np.concatenate((offsets, offsets))
        # A loop of its own, without branches, lets the cache misses overlap.
        for index in range(count):
            firsts[index] = starts[(grams[passed[index]] * KEY_FACTOR) >> shift]
        for index in range(count):
            key, place = grams[passed[index]] * KEY_FACTOR, np.int64(firsts[index])
            while place < len(keys) and keys[place] < key:
                place += 1
            if place < len(keys) and keys[place] == key:
                places[found], offsets[found] = place, passed[index]
                found += 1
    return places[:found], offsets[:found]


@jit
def places_of(wanted: Array, keys: Array, starts: Array) -> Array:
    shift, places = _shift_for(len(starts) - 1), np.empty(len(wanted), np.int32)
    for index, key in enumerate(wanted):
        place = np.int64(starts[key >> shift])
        while keys[place] < key:
            place += 1
        places[index] = place
    return places


@jit
def count_by_rule(places: Array, keys: Array, owners: Array, rules: int) -> Array:
    counts = np.zeros(rules, np.float32)
    # The places seen so far, by open addressing.
    seen = np.full(2 << int(np.log2(len(places) + 1) + 1), -1, np.int64)
    shift = _shift_for(len(seen))
    for place in places:
        slot = np.int64(keys[place] >> shift)
        while seen[slot] not in (-1, place):
            slot = (slot + 1) % len(seen)
        if seen[slot] < 0:
            seen[slot] = member = place
            while member < len(keys) and keys[member] == keys[place]:
                counts[owners[member]] += 1
                member += 1
    return counts
