"""A Bloom filter of keys. It never misses a key that it was given, but claims a few others too."""

import numpy as np

from bytewall.compiling import inlined, jit

_BITS_PER_KEY = 5


def filter_of(keys: np.ndarray, keys_per_word: float = 4) -> np.ndarray:
    """All the bits of one key lie in one 64-bit word, so that a test reads memory once.

    With four keys to a word, it claims 0.5% of other keys; with nearly eight, 3%.
    """
    words = np.zeros(int(len(keys) / keys_per_word) + 1, np.uint64)
    _add(words, keys)
    return words


def any_holds(filters: list[np.ndarray], keys: np.ndarray) -> np.ndarray:
    held = np.zeros(len(keys), bool)
    for words in filters:
        held |= holds(words, keys)
    return held


@inlined
def _place(words: np.ndarray, key: np.uint64) -> tuple[np.uint64, np.uint64]:
    """The key's word, and its bits there. Its lowest byte plays no part, so that it can hold a count."""
    mask, mixed = np.uint64(0), (key >> np.uint64(8)) * np.uint64(0x9FB21C651E98DF25)
    for bit in range(_BITS_PER_KEY):
        mask |= np.uint64(1) << (mixed >> np.uint64(58 - 6 * bit) & np.uint64(63))
    return (key >> np.uint64(32)) * np.uint64(len(words)) >> np.uint64(32), mask


@jit
def _add(words: np.ndarray, keys: np.ndarray) -> None:
    for key in keys:
        word, mask = _place(words, key)
        words[word] |= mask


@jit
def holds(words: np.ndarray, keys: np.ndarray) -> np.ndarray:
    held = np.empty(len(keys), np.bool_)
    for index, key in enumerate(keys):
        word, mask = _place(words, key)
        held[index] = words[word] & mask == mask
    return held
