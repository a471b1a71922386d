"""The scanner's inner loops, in Numba. `GramTable` and `RuleSet` hold their plain definitions."""

import numpy as np

from bytewall.compiling import jit
from bytewall.rules.grams import INVERSE_FACTOR, KEY_FACTOR

Array = np.ndarray
_ONE, _SIX, _LOW_SIX = np.uint64(1), np.uint64(6), np.uint64(63)
_SEVEN_FACTOR = KEY_FACTOR << np.uint64(8)  # shifts a gram's last byte out of the product
_RUN = 4096  # offsets that are filtered at a time


@jit
def _shift_for(size: int) -> np.uint64:
    """What leaves of a key an index into `size` entries, a power of two."""
    return np.uint64(64 - round(np.log2(size)))


@jit
def _filter_mask(key: np.uint64) -> np.uint64:
    """Two bits of a filter's word, from the part of the key below the word's index."""
    first, second = (key >> np.uint64(35)) & _LOW_SIX, (key >> np.uint64(29)) & _LOW_SIX
    return (_ONE << first) | (_ONE << second)


@jit
def build_lookup(keys: Array, sieve_words: int, filter_words: int) -> tuple[Array, Array, Array]:
    sieve, words = np.zeros(sieve_words, np.uint64), np.zeros(filter_words, np.uint64)
    starts = np.zeros(len(words) + 1, np.uint32)
    sieve_shift, shift = _shift_for(64 * len(sieve)), _shift_for(len(words))
    for key in keys:
        gram = key * INVERSE_FACTOR
        for seven in (gram, gram >> np.uint64(8)):
            bit = (seven * _SEVEN_FACTOR) >> sieve_shift
            sieve[bit >> _SIX] |= _ONE << (bit & _LOW_SIX)
        words[key >> shift] |= _filter_mask(key)
        starts[(key >> shift) + _ONE] += 1
    for word in range(len(words)):
        starts[word + 1] += starts[word]
    return sieve, words, starts


@jit
def find(grams: Array, keys: Array, sieve: Array, words: Array, starts: Array) -> tuple[Array, Array]:
    """Each stage is a loop without branches, so that its cache misses overlap."""
    sieve_shift, shift = _shift_for(64 * len(sieve)), _shift_for(len(words))
    places, offsets = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64)
    sieved, passed = np.empty(_RUN, np.uint64), np.empty(_RUN + 1, np.uint64)
    firsts, found = np.empty(_RUN, np.uint32), 0
    for first in range(0, len(grams), _RUN):
        # Two neighbouring grams have seven bytes in common, so one probe serves both.
        stop, pairs = np.uint64(min(first + _RUN, len(grams))), np.uint64(0)
        for offset in range(np.uint64(first) + _ONE, stop, np.uint64(2)):
            bit = (grams[offset] * _SEVEN_FACTOR) >> sieve_shift
            sieved[pairs] = offset
            pairs += (sieve[bit >> _SIX] >> (bit & _LOW_SIX)) & _ONE
        count = np.uint64(0)
        for index in range(pairs):
            for offset in (sieved[index] - _ONE, sieved[index]):
                key = grams[offset] * KEY_FACTOR
                passed[count], mask = offset, _filter_mask(key)
                count += np.uint64(words[key >> shift] & mask == mask)
        if stop & _ONE:  # the last gram has no neighbour
            passed[count] = stop - _ONE
            count += _ONE
        for index in range(count):
            firsts[index] = starts[(grams[passed[index]] * KEY_FACTOR) >> shift]
        if found + _RUN > len(places):
            places, offsets = np.concatenate((places, places)), np.concatenate((offsets, offsets))
        for index in range(count):
            key, place = grams[passed[index]] * KEY_FACTOR, np.int64(firsts[index])
            while place < len(keys) and keys[place] < key:
                place += 1
            if place < len(keys) and keys[place] == key:
                places[found], offsets[found] = place, passed[index]
                found += 1
    return places[:found], offsets[:found]


@jit
def holds(grams: Array, keys: Array, words: Array, starts: Array) -> Array:
    shift, held = _shift_for(len(words)), np.zeros(len(grams), np.bool_)
    for index, gram in enumerate(grams):
        key = gram * KEY_FACTOR
        if words[key >> shift] & _filter_mask(key) == _filter_mask(key):
            for place in range(starts[key >> shift], starts[(key >> shift) + _ONE]):
                if keys[place] >= key:
                    held[index] = keys[place] == key
                    break
    return held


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
