"""A table that finds every copy of many strings in a file."""

import sys
from collections.abc import Callable, Iterable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from bytewall.detectors.readings import Content, as_array
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.strings import HASH_FACTOR, LONGEST, Strings, grams_at_every_offset

_KERNELS = "bytewall.rules.kernels"
_PLAIN_FILTER_BITS = 22

Found = tuple[np.ndarray, np.ndarray]  # for each copy, the number of its string and its offset


def compiled() -> Any:
    return import_module(_KERNELS)


def is_compiled() -> bool:
    return _KERNELS in sys.modules


class StringTable:
    """The strings must be distinct. A string's *number* is its index among them."""

    def __init__(self, strings: Strings) -> None:
        self.strings = strings

    def __getstate__(self) -> dict[str, Any]:
        return {"strings": self.strings}

    def find(self, content: np.ndarray, *, plain: bool = False) -> Found:
        """`plain` does without Numba, which takes longer to load than a small file takes to search."""
        if not len(self.strings):
            return np.zeros(0, np.int64), np.zeros(0, np.int64)
        if plain:
            return self._find_plainly(content)
        return compiled().find(grams_at_every_offset(content), *self._index)

    def find_in_chunks(
        self, chunks: Iterable[Content], takes_plainly: Callable[[int], bool] = lambda size: False
    ) -> Iterator[tuple[Found, int]]:
        """The copies that end in each chunk, and the number of bytes read so far."""
        length, tail = 0, np.zeros(0, np.uint8)
        for chunk in map(as_array, chunks):
            numbers, offsets = self.find(chunk, plain=(plain := takes_plainly(len(chunk))))
            if length:
                more, starts = self.find(np.concatenate([tail, chunk[:LONGEST]]), plain=plain)
                starts -= len(tail)
                crossing = (starts < 0) & (starts + self.strings.lengths[more] > 0)
                numbers = np.append(more[crossing], numbers)
                offsets = np.append(starts[crossing], offsets) + length
            tail = chunk[-LONGEST:] if len(chunk) >= LONGEST else np.append(tail, chunk)[-LONGEST:]
            length += len(chunk)
            yield (numbers, offsets), length

    def held_in(self, chunks: Iterable[Content]) -> np.ndarray:
        """The numbers of the strings that a file holds, each once."""
        held = np.zeros(0, np.int32)
        for (numbers, _), _ in self.find_in_chunks(chunks):
            held = np.sort(np.append(held, numbers.astype(np.int32)))
            held = held[np.diff(held, prepend=-1) > 0]
        return held

    @cached_property
    def _index(self) -> tuple[Any, ...]:
        strings = self.strings
        return compiled().index(grams_at_every_offset(strings.content), strings.starts, strings.lengths)

    def _find_plainly(self, content: np.ndarray) -> Found:
        """Compare bytes only where both the first and the last gram of some string are in place."""
        numbers, firsts, ends = self._plain_index
        grams, whole = grams_at_every_offset(content), content.tobytes()
        offsets, found = np.flatnonzero(firsts[_slots(grams)]), []
        for length in np.flatnonzero(np.bincount(self.strings.lengths)).tolist():
            starts = offsets[offsets <= len(content) - length]
            for start in starts[ends[_end_slots(grams, starts, length)]].tolist():
                if (number := numbers.get(whole[start : start + length])) is not None:
                    found.append((number, start))
        columns = np.array(found, np.int64).reshape(-1, 2).T.copy()
        return columns[0], columns[1]

    @cached_property
    def _plain_index(self) -> tuple[dict[bytes, int], np.ndarray, np.ndarray]:
        strings, grams = self.strings, grams_at_every_offset(self.strings.content)
        firsts, ends = np.zeros((2, 1 << _PLAIN_FILTER_BITS), bool)
        firsts[_slots(grams[strings.starts])] = True
        ends[_end_slots(grams, strings.starts, strings.lengths)] = True
        return dict(zip(strings, range(len(strings)), strict=True)), firsts, ends


def _slots(grams: np.ndarray) -> np.ndarray:
    return (grams * HASH_FACTOR >> np.uint64(64 - _PLAIN_FILTER_BITS)).view(np.int64)


def _end_slots(grams: np.ndarray, starts: np.ndarray, lengths: np.ndarray | int) -> np.ndarray:
    return _slots(grams[starts] * HASH_FACTOR + grams[starts + lengths - GRAM_BYTES])
