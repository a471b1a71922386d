"""What a model keeps of its benign training files, so that an update can do without them."""

from dataclasses import dataclass, field

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.rules.strings import HASH_FACTOR, grams_at_every_offset


@dataclass(frozen=True, eq=False)
class Background:
    """`filters` are Bloom filters of the keys that no rule may use, one from each training.

    A string can also lie inside a longer one, where it has no key. So for reported false positives, `grams`
    has a sorted 32-bit hash of every 8-byte gram of their text. Models of earlier releases have only these,
    for all their benign files.
    """

    filters: list[np.ndarray] = field(default_factory=list)
    grams: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint32))

    def knows(self, keys: np.ndarray) -> np.ndarray:
        from bytewall.rules.goodware.bloom import any_holds  # which loads Numba

        return any_holds(self.filters, keys)

    def has_ends_of(self, content: np.ndarray, firsts: np.ndarray, lasts: np.ndarray) -> np.ndarray:
        """For strings of a file, whether `grams` has the grams at both of these offsets."""
        if not len(self.grams):
            return np.zeros(len(firsts), bool)
        hashes = gram_hashes(content, np.stack([firsts, lasts]))
        return (self.grams.take(np.searchsorted(self.grams, hashes), mode="clip") == hashes).all(axis=0)

    def arrays(self) -> Arrays:
        return {"grams": self.grams} | {str(number): words for number, words in enumerate(self.filters)}

    @classmethod
    def restore(cls, arrays: Arrays) -> "Background":
        grams, filters = arrays["grams"], [arrays[str(number)] for number in range(len(arrays) - 1)]
        are_sound = all(each.dtype == np.uint64 and each.ndim == 1 and len(each) for each in filters)
        if not (are_sound and grams.dtype == np.uint32 and grams.ndim == 1):
            raise ValueError("its record of benign strings is malformed")
        return cls(filters, grams)


def gram_hashes(content: np.ndarray, offsets: np.ndarray) -> np.ndarray:
    return (grams_at_every_offset(content)[offsets] * HASH_FACTOR >> np.uint64(32)).astype(np.uint32)
