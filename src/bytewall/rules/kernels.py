"""The scanner's inner loops, in Numba. `StringTable` and `RuleSet` hold their plain definitions.

Each string is found by its *window*: the rarest stretch of it that is as long as the shortest string.
A window of 11 bytes holds four 8-byte grams, so testing every fourth offset of a file meets one of them. Each
test has three stages: a sieve of those grams, a filter of whole windows, and a comparison of the strings.
"""

import numpy as np

from bytewall.compiling import inlined, jit
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.strings import HASH_FACTOR

Array = np.ndarray
_ONE, _SIX, _LOW_SIX = np.uint64(1), np.uint64(6), np.uint64(63)
_WIDEST_WINDOW = 12
_ENTRY = np.dtype([("start", "i8"), ("number", "i4"), ("tag", "u2"), ("length", "u1"), ("place", "u1")])
_RUN = 2048  # offsets that are tested at a time


@inlined
def _words_for(bits: int) -> Array:
    """A table of at least so many bits. It is never tiny, and never over 64 MB."""
    return np.zeros(1 << min(max(int(np.log2(bits / 64 + 1)) + 1, 10), 23), np.uint64)


@inlined
def _shift_for(size: int) -> np.uint64:
    """What leaves of a hash an index into `size` entries, a power of two."""
    return np.uint64(64 - round(np.log2(size)))


@inlined
def _steps(window: int) -> tuple[np.uint64, np.uint64]:
    """The distance between tests, and the factor that hashes a tested gram.

    A window of 8 bytes is tested at every second offset, so the factor shifts the eighth byte out.
    """
    stride = max(2, window - GRAM_BYTES + 1)
    return np.uint64(stride), HASH_FACTOR << np.uint64(8 * (stride + GRAM_BYTES - 1 - window))


@inlined
def _window_key(grams: Array, start: np.uint64, window: int) -> np.uint64:
    return (grams[start] * HASH_FACTOR + grams[start + np.uint64(window - GRAM_BYTES)]) * HASH_FACTOR


@inlined
def _filter_mask(key: np.uint64) -> np.uint64:
    """Two bits of a filter's word, from the part of the key below the word's index."""
    return (_ONE << ((key >> np.uint64(35)) & _LOW_SIX)) | (_ONE << ((key >> np.uint64(29)) & _LOW_SIX))


@jit
def _rarest_windows(grams: Array, starts: Array, lengths: Array, window: int) -> Array:
    """Where each window starts in its string. A gram that many strings share is common in files, too."""
    counts = np.zeros(1 << min(max(int(np.log2(len(grams))) + 2, 10), 24), np.uint8)
    shift, places = _shift_for(len(counts)), np.zeros(len(starts), np.uint8)
    for gram in grams:
        slot = (gram * HASH_FACTOR) >> shift
        counts[slot] += counts[slot] < 255
    for number, start in enumerate(starts):
        least, total, span = 1 << 30, 0, window - GRAM_BYTES
        for at in range(lengths[number] - GRAM_BYTES + 1):
            total += counts[(grams[start + at] * HASH_FACTOR) >> shift]
            if at >= span:
                if total < least:
                    least, places[number] = total, at - span
                total -= counts[(grams[start + at - span] * HASH_FACTOR) >> shift]
    return places


@jit
def index(grams: Array, starts: Array, lengths: Array) -> tuple:
    """From the strings, all that `find` takes besides the file."""
    window = min(int(np.int64(lengths.min())), _WIDEST_WINDOW)
    places, (stride, factor) = _rarest_windows(grams, starts, lengths, window), _steps(window)
    sieve, words = _words_for(16 * np.int64(stride) * len(starts)), _words_for(16 * len(starts))
    sieve_shift, shift = _shift_for(64 * len(sieve)), _shift_for(len(words))
    keys, firsts = np.empty(len(starts), np.uint64), np.zeros(len(words) + 1, np.uint32)
    for number, start in enumerate(starts):
        first = np.uint64(start + places[number])
        for step in range(stride):
            inside = np.minimum(np.uint64(step), np.uint64(window - GRAM_BYTES))
            bit = ((grams[first + inside] >> (np.uint64(8) * (step - inside))) * factor) >> sieve_shift
            sieve[bit >> _SIX] |= _ONE << (bit & _LOW_SIX)
        keys[number] = key = _window_key(grams, first, window)
        words[key >> shift] |= _filter_mask(key)
        firsts[key >> shift] += 1
    # The strings are listed word by word of the filter, with all that a comparison needs in one place.
    firsts[:], entries = np.cumsum(firsts), np.empty(len(starts), _ENTRY)
    for number, key in enumerate(keys):
        firsts[key >> shift] -= 1
        entry = entries[firsts[key >> shift]]
        entry.start, entry.number, entry.tag = starts[number], number, _tag(key)
        entry.length, entry.place = lengths[number], places[number]
    return window, sieve, words, firsts, entries, grams


@inlined
def _tag(key: np.uint64) -> np.uint16:
    """Bits of the key that neither the filter's word nor its mask is made of."""
    return np.uint16(key >> np.uint64(13))


@jit
def _is_copy(grams: Array, offset: int, known: Array, start: int, length: int) -> bool:
    last = length - GRAM_BYTES
    if offset < 0 or offset + last >= len(grams) or grams[offset + last] != known[start + last]:
        return False
    at = 0
    while at < last and grams[offset + at] == known[start + at]:
        at += GRAM_BYTES
    return at >= last


@jit
def find(
    grams: Array,
    window: int,
    sieve: Array,
    words: Array,
    firsts: Array,
    entries: Array,
    known: Array,
) -> tuple[Array, Array]:
    """The first stages are loops without branches, so that their cache misses overlap."""
    stride, factor = _steps(window)
    sieve_shift, shift = _shift_for(64 * len(sieve)), _shift_for(len(words))
    numbers, offsets, found = np.empty(_RUN, np.int64), np.empty(_RUN, np.int64), 0
    run, windows = _RUN * np.int64(stride), max(0, len(grams) - window + GRAM_BYTES)
    sieved, passed = np.empty(_RUN + 1, np.uint64), np.empty(run + 1, np.uint64)
    listed = np.empty((len(passed), 2), np.uint32)
    for first in range(0, windows, run):
        # The test at an offset serves the windows that start there, and at the offsets just before it.
        stop, tests = np.uint64(np.minimum(first + run, windows)), np.uint64(0)
        for offset in range(np.uint64(first) + stride - _ONE, stop, stride):
            bit = (grams[offset] * factor) >> sieve_shift
            sieved[tests] = offset
            tests += (sieve[bit >> _SIX] >> (bit & _LOW_SIX)) & _ONE
        count = np.uint64(0)
        for test in range(tests):
            for start in range(sieved[test] + _ONE - stride, sieved[test] + _ONE):
                key = _window_key(grams, start, window)
                passed[count], mask = start, _filter_mask(key)
                count += np.uint64(words[key >> shift] & mask == mask)
        for start in range(stop - stop % stride, stop):  # the last few windows have no test
            passed[count] = start
            count += _ONE
        for index in range(count):
            word = _window_key(grams, passed[index], window) >> shift
            listed[index, 0], listed[index, 1] = firsts[word], firsts[word + _ONE]
        most = 0
        for index in range(count):
            most += listed[index, 1] - listed[index, 0]
        if found + most >= len(numbers):
            numbers, offsets = _grown(numbers, found + most), _grown(offsets, found + most)
        found = _compare(grams, window, passed[:count], listed, entries, known, numbers, offsets, found)
    return numbers[:found], offsets[:found]


@jit
def _grown(array: Array, least: int) -> Array:
    return np.concatenate((array, np.empty(least + 1, array.dtype)))


@jit
def _compare(
    grams: Array,
    window: int,
    passed: Array,
    listed: Array,
    entries: Array,
    known: Array,
    numbers: Array,
    offsets: Array,
    found: int,
) -> int:
    """Add the copies whose windows start at the offsets that `passed`, and return how many there are now."""
    pending = found
    for index, start in enumerate(passed):
        tag = _tag(_window_key(grams, start, window))
        for at in range(listed[index, 0], listed[index, 1]):
            numbers[pending], offsets[pending] = at, np.int64(start) - entries[at].place
            pending += entries[at].tag == tag
    for index in range(found, pending):
        entry, offset = entries[numbers[index]], offsets[index]
        numbers[found], offsets[found] = entry.number, offset
        found += _is_copy(grams, offset, known, entry.start, entry.length)
    return found


@jit
def count_by_rule(numbers: Array, firsts: Array, owners: Array, rules: int) -> Array:
    """String `n` belongs to the rules `owners[firsts[n] : firsts[n + 1]]`."""
    counts, last = np.zeros(rules, np.float32), -1
    for number in np.sort(numbers):
        if number != last:
            for owner in owners[firsts[number] : firsts[number + 1]]:
                counts[owner] += 1
        last = number
    return counts
