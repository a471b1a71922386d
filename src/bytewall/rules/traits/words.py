"""The words in a file, in plain NumPy. `kernels` finds the same ones much faster.

A word is a run of ASCII letters, as single bytes or as UTF-16. A capital after a small letter starts a new
word, so `CreateRemoteThread` is three. A word's *key* is a 32-bit hash of its first eight letters, ignoring
case.
"""

import re
from collections.abc import Iterator

import numpy as np

SHORTEST = 5  # random bytes often hold runs of four letters
STEM = 8  # the letters that make a key
# Whether a word starts at some offset, and its key, depend on only so many bytes before it and from it on.
BEFORE, AFTER = 2, 2 * STEM
OVERLAP = BEFORE + AFTER - 1
KEY_FACTOR = np.uint64(0x9E3779B97F4A7C15)
LOWER_CASE = 0x20

_PIECE_BYTES = 1 << 20
_SPELLING, _LONGEST_SPELLING = re.compile(rb"[A-Z]*[a-z]*"), 32


def new_tail() -> np.ndarray:
    """What stands before a file's first chunk. Feed as many zeros after the last, to finish its words."""
    return np.zeros(OVERLAP, np.uint8)


def pieces(chunk: np.ndarray) -> Iterator[np.ndarray]:
    """Parts that are small enough to keep a list of their words in memory."""
    return (chunk[start : start + _PIECE_BYTES] for start in range(0, len(chunk), _PIECE_BYTES))


def find_words(chunk: np.ndarray, tail: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Keys, with repeats, and offsets from the chunk's start. `tail` carries its end to the next call."""
    text = np.concatenate([tail, chunk])
    tail[:] = text[-OVERLAP:]
    small = text | LOWER_CASE
    letters, capitals = small - ord("a") < 26, text != small
    keys, offsets = [], []
    for step, is_letter in (1, letters), (2, letters & np.append(text[1:] == 0, False)):
        continues = np.zeros(len(text), bool)
        continues[step:] = is_letter[step:] & is_letter[:-step] & (capitals[:-step] | ~capitals[step:])
        is_start = (is_letter & ~continues)[BEFORE : BEFORE + len(chunk)]
        for place in range(1, SHORTEST):
            is_start &= continues[BEFORE + step * place :][: len(chunk)]
        starts = BEFORE + np.flatnonzero(is_start)
        stems, goes_on = small[starts].astype(np.uint64), np.ones(len(starts), bool)
        for place in range(1, STEM):
            goes_on &= continues[starts + step * place]
            stems |= (small[starts + step * place] * goes_on).astype(np.uint64) << np.uint64(8 * place)
        keys.append((stems * KEY_FACTOR >> np.uint64(32)).astype(np.uint32))
        offsets.append(starts - OVERLAP)
    return np.concatenate(keys), np.concatenate(offsets)


def spelling_at(content: bytes, offset: int) -> str:
    """The word that starts there, as the file has it."""
    step = 1 if content[offset + 1] else 2
    match = _SPELLING.match(content[offset : offset + step * _LONGEST_SPELLING : step])
    return match[0].decode() if match else ""
