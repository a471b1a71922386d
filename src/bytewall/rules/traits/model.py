"""The stored traits, and a file's trait score.

Each known word has a weight and a rarity. Over the distinct known words in a file, the score is
`bias + sum(weight) / sqrt(sum(rarity ** 2))`: a linear model on a normalised TF-IDF vector.
"""

import math
from dataclasses import dataclass
from functools import cache, cached_property
from importlib import import_module
from typing import Any, Self

import numpy as np

from bytewall.detectors.protocol import Arrays, Resemblance, Word
from bytewall.detectors.readings import Content, as_array
from bytewall.rules.traits.words import OVERLAP, find_words, new_tail, pieces, spelling_at

VERSION = 1  # of the words, their keys and the score
# Sums of half-precision numbers are exact in double precision, so a score never depends on the words' order.
_WORD_TYPES = {"words": np.uint32, "weights": np.float16, "rarities": np.float16}
_NUMBERS = "bias", "threshold", "fpr", "tpr"
_END = bytes(OVERLAP)


@cache
def compiled() -> Any:
    return import_module("bytewall.rules.traits.kernels")


@dataclass(frozen=True, eq=False)
class Traits:
    """A file is suspicious when its trait score is at least `threshold`.

    That is infinite if the traits showed no skill on families that were left out of their training.
    """

    words: np.ndarray  # keys, in ascending order
    weights: np.ndarray
    rarities: np.ndarray
    bias: float
    threshold: float = math.inf
    fpr: float = 0.0  # the share of new benign software that is expected to be suspicious
    tpr: float = 0.0  # the share of the left-out families that had a suspicious file

    def tally(self) -> "Tally":
        return Tally(self)

    def score(self, content: Content, *, plain: bool = False) -> float:
        tally = self.tally()
        tally.feed(content, plain=plain)
        return tally.finish(plain=plain)

    def weigh(self, content: bytes) -> Resemblance:
        """The score, and each known word's share of it beyond the bias."""
        tally, tail, offsets = self.tally(), new_tail(), np.full(len(self.words), len(content))
        start = 0
        for piece in *pieces(as_array(content)), new_tail():
            keys, found_at = find_words(piece, tail)
            places, known = tally.add(keys)
            np.minimum.at(offsets, places, start + found_at[known])
            start += len(piece)
        held = np.flatnonzero(offsets < len(content))
        shares = self.weights[held].astype(np.float64) / tally.norm
        words = [
            Word(spelling_at(content, offset), offset, share)
            for offset, share in zip(offsets[held].tolist(), shares.tolist(), strict=True)
        ]
        words.sort(key=lambda word: (-word.attribution, word.offset))
        return Resemblance(tally.score, self.threshold, words)

    @cached_property
    def lookup(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The keys with an end mark, where those with each prefix start, and what each adds to the sums."""
        words, bits = np.append(self.words, np.uint32(2**32 - 1)), len(self.words).bit_length() + 1
        prefixes = np.arange(1 << bits, dtype=np.uint32) << np.uint32(32 - bits)
        terms = np.zeros((len(words), 2), np.float32)
        terms[:-1, 0], terms[:-1, 1] = self.weights, self.rarities**2
        return words, np.searchsorted(words, prefixes).astype(np.uint32), terms

    def arrays(self) -> Arrays:
        numbers = np.array([VERSION, *(getattr(self, name) for name in _NUMBERS)], np.float64)
        return {name: getattr(self, name) for name in _WORD_TYPES} | {"numbers": numbers}

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        """From what `arrays` gave. They come from a file, and the kernel indexes without checking."""
        numbers, size = arrays["numbers"], arrays["words"].size
        if numbers.dtype != np.float64 or numbers.shape != (1 + len(_NUMBERS),) or numbers[0] != VERSION:
            raise ValueError("its traits are malformed, or come from a newer Bytewall")
        if any(
            arrays[name].dtype != kind or arrays[name].shape != (size,) for name, kind in _WORD_TYPES.items()
        ):
            raise ValueError("its traits are malformed")
        traits = cls(arrays["words"], arrays["weights"], arrays["rarities"], *numbers[1:].tolist())
        if not traits._is_sound():
            raise ValueError("its traits are out of order or out of range")
        return traits

    def _is_sound(self) -> bool:
        return bool(
            (self.words[1:] > self.words[:-1]).all()
            and np.isfinite(self.weights).all()
            and ((self.rarities >= 1) & (self.rarities < 1 << 7)).all()
            and math.isfinite(self.bias)
            and self.threshold > -math.inf
            and 0 <= self.fpr <= 1
            and 0 <= self.tpr <= 1
        )


class Tally:
    """The known words of one file, whose chunks are fed in order. `plain` does without Numba."""

    def __init__(self, traits: Traits) -> None:
        self._traits, self._tail = traits, new_tail()
        self._seen, self._sums = np.zeros(len(traits.words) + 1, bool), np.zeros(2)

    def feed(self, chunk: Content, *, plain: bool = False) -> None:
        for piece in pieces(as_array(chunk)):
            if plain:
                self.add(find_words(piece, self._tail)[0])
            else:
                compiled().add_words(piece, self._tail, self._seen, self._sums, *self._traits.lookup)

    def finish(self, *, plain: bool = False) -> float:
        """The trait score. Call it once, after the last chunk."""
        self.feed(_END, plain=plain)
        return self.score

    def add(self, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Count these words. Returns the known ones' places among the traits, and which are known."""
        words, _, terms = self._traits.lookup
        places = np.searchsorted(words, keys)
        known = (words[places] == keys) & (places < len(words) - 1)
        new = np.unique(places[known & ~self._seen[places]])
        self._seen[new] = True
        self._sums += terms[new].sum(0, np.float64)
        return places[known], known

    @property
    def norm(self) -> float:
        return math.sqrt(self._sums[1]) or 1.0

    @property
    def score(self) -> float:
        return self._traits.bias + float(self._sums[0]) / self.norm

    @property
    def suspicious(self) -> bool:
        return self.score >= self._traits.threshold
