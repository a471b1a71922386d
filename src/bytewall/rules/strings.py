"""Byte strings of any length, held end to end in one array."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from bytewall.indices import ranges
from bytewall.proofs.threat import GRAM_BYTES

SHORTEST, LONGEST = GRAM_BYTES, 128  # the lengths of a rule's strings, in bytes
# An odd number with well-mixed bits: the top bits of a product with it depend on every byte of a gram.
HASH_FACTOR = np.uint64(0x9E3779B97F4A7C15)
_BLOCK = 1 << 16


def grams_at_every_offset(content: np.ndarray) -> np.ndarray:
    """The eight bytes at each offset, as one little-endian integer. It is a view, not a copy."""
    count = max(0, len(content) - GRAM_BYTES + 1)
    return np.ndarray(count, "<u8", np.ascontiguousarray(content), strides=(1,))


@dataclass(frozen=True, eq=False)
class Strings:
    content: np.ndarray
    lengths: np.ndarray

    @classmethod
    def of(cls, strings: Sequence[bytes]) -> "Strings":
        content = np.frombuffer(bytearray().join(strings), np.uint8)
        return cls(content, np.fromiter(map(len, strings), np.uint8, len(strings)))

    @classmethod
    def cut_from(cls, content: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> "Strings":
        # A block at a time, since the indices take eight times the memory of the bytes.
        blocks = (slice(first, first + _BLOCK) for first in range(0, len(offsets), _BLOCK))
        parts = [content[ranges(offsets[block], lengths[block].astype(np.int64))] for block in blocks]
        return cls(np.concatenate([content[:0], *parts]), lengths)

    @classmethod
    def joined(cls, parts: Iterable["Strings"]) -> "Strings":
        every = [cls.of([]), *parts]
        return cls(
            *(np.concatenate([getattr(each, name) for each in every]) for name in ("content", "lengths"))
        )

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths, dtype=np.int64) - self.lengths

    def take(self, chosen: np.ndarray) -> "Strings":
        return self.cut_from(self.content, self.starts[chosen], self.lengths[chosen])

    def __len__(self) -> int:
        return len(self.lengths)

    def __iter__(self) -> Iterator[bytes]:
        content, spans = self.content.tobytes(), zip(self.starts.tolist(), self.lengths.tolist(), strict=True)
        return (content[start : start + length] for start, length in spans)
