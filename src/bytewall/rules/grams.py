"""Grams, each 8 bytes as one little-endian integer, and a table that finds them in a file.

A gram's *key* is a hash of it that can be undone.
"""

import sys
from collections.abc import Iterable, Iterator
from functools import cached_property
from importlib import import_module
from typing import Any

import numpy as np

from bytewall.detectors.readings import Content, as_array
from bytewall.proofs.threat import GRAM_BYTES

# Odd, so that grams and keys are one to one, and a key's top bits depend on every byte.
KEY_FACTOR = np.uint64(0x9E3779B97F4A7C15)
INVERSE_FACTOR = np.uint64(pow(int(KEY_FACTOR), -1, 1 << 64))
_SIEVE_BITS, _FILTER_BITS = 24, 12  # for each gram, at least
_PREFIX_BITS = 22
_KERNELS = "bytewall.rules.kernels"
_WORDS = range(1 << 10, (1 << 23) + 1)


def keys_of(grams: np.ndarray) -> np.ndarray:
    return grams * KEY_FACTOR


def grams_of(keys: np.ndarray) -> np.ndarray:
    return keys * INVERSE_FACTOR


def grams_at_every_offset(content: np.ndarray) -> np.ndarray:
    """A view, not a copy."""
    count = max(0, len(content) - GRAM_BYTES + 1)
    return np.ndarray(count, "<u8", np.ascontiguousarray(content), strides=(1,))


def stretches(chunks: Iterable[Content]) -> Iterator[tuple[int, np.ndarray]]:
    """Offsets and bytes, such that every gram of the whole lies in exactly one stretch."""
    end, tail = 0, np.zeros(0, np.uint8)
    for chunk in map(as_array, chunks):
        if len(tail):
            yield end - len(tail), np.concatenate([tail, chunk[: GRAM_BYTES - 1]])
        yield end, chunk
        end += len(chunk)
        if len(chunk) < GRAM_BYTES:
            chunk = np.concatenate([tail, chunk])
        tail = chunk[1 - GRAM_BYTES :]


def compiled() -> Any:
    return import_module(_KERNELS)


def is_compiled() -> bool:
    return _KERNELS in sys.modules


class GramTable:
    """Grams in the order of their keys. One may be listed several times, and is found at its first place."""

    def __init__(self, grams: np.ndarray) -> None:
        self.keys = keys_of(grams)
        self._lookup: tuple[np.ndarray, ...] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return {"keys": self.keys, "_lookup": None}

    def find(self, content: np.ndarray, *, plain: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Every occurrence: its place in the table, and its offset. `plain` does without Numba."""
        if plain:
            return self._find_plainly(content)
        return compiled().find(grams_at_every_offset(content), self.keys, *self.lookup())

    def holds(self, grams: np.ndarray) -> np.ndarray:
        return compiled().holds(grams, self.keys, *self.lookup()[1:])

    def places_of(self, keys: np.ndarray) -> np.ndarray:
        """Of keys that the table holds."""
        return compiled().places_of(keys, self.keys, self.lookup()[-1])

    def lookup(self) -> tuple[np.ndarray, ...]:
        """Two bit filters that reject most grams, and where the keys with each prefix start."""
        if self._lookup is None:
            wanted = (1 << (len(self.keys) * bits // 64).bit_length() for bits in (_SIEVE_BITS, _FILTER_BITS))
            sizes = (min(max(words, _WORDS[0]), _WORDS[-1]) for words in wanted)
            self._lookup = compiled().build_lookup(self.keys, *sizes)
        return self._lookup

    def _find_plainly(self, content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = keys_of(grams_at_every_offset(content))
        offsets = np.flatnonzero(self._prefixes[_prefixes_of(keys)])
        places = np.searchsorted(self.keys, keys[offsets])
        held = self.keys.take(places, mode="clip") == keys[offsets]
        return places[held], offsets[held]

    @cached_property
    def _prefixes(self) -> np.ndarray:
        present = np.zeros(1 << _PREFIX_BITS, bool)
        present[_prefixes_of(self.keys)] = True
        return present


def _prefixes_of(keys: np.ndarray) -> np.ndarray:
    return (keys >> np.uint64(64 - _PREFIX_BITS)).view(np.int64)
