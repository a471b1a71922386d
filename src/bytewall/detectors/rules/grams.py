"""Grams, each 8 bytes as one little-endian integer, and a table that finds them in a file."""

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Any

import numpy as np

from bytewall.detectors.proofs.threat import GRAM_BYTES
from bytewall.detectors.readings import Content, as_array

# Odd, so that grams and keys are one to one, and a key's top bits depend on every byte.
KEY_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_FILTER_BITS_PER_GRAM = 32
_FILTER_BITS = range(16, 30)


def keys_of(grams: np.ndarray) -> np.ndarray:
    return grams * KEY_FACTOR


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
    return import_module("bytewall.detectors.rules.kernels")


class GramTable:
    """Grams in the order of their keys. One may be listed several times, and is found at its first place."""

    def __init__(self, grams: np.ndarray) -> None:
        self.keys = keys_of(grams)
        wanted = (len(grams) * _FILTER_BITS_PER_GRAM).bit_length()
        self._filter_bits = int(np.clip(wanted, _FILTER_BITS[0], _FILTER_BITS[-1]))
        self._lookup: tuple[np.ndarray, np.ndarray] | None = None

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_lookup": None}

    def find(self, content: np.ndarray, *, plain: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Every occurrence: its place in the table, and its offset. `plain` does without Numba."""
        if plain:
            return self._find_plainly(content)
        return compiled().find(grams_at_every_offset(content), self.keys, *self.lookup())

    def places_of(self, keys: np.ndarray) -> np.ndarray:
        """Of keys that the table holds."""
        return compiled().places_of(keys, self.keys, self.lookup()[1])

    def lookup(self) -> tuple[np.ndarray, np.ndarray]:
        """A bit filter that rejects most keys, and where the keys with each prefix start."""
        if self._lookup is None:
            self._lookup = compiled().build_lookup(self.keys, self._filter_bits)
        return self._lookup

    def _find_plainly(self, content: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        keys = keys_of(grams_at_every_offset(content))
        offsets = np.argsort(keys)  # ascending searches stay in the cache
        places = np.empty(len(keys), np.int64)
        places[offsets] = np.searchsorted(self.keys, keys[offsets])
        inside = np.flatnonzero(places < len(self.keys))
        offsets = inside[self.keys[places[inside]] == keys[inside]]
        return places[offsets], offsets
