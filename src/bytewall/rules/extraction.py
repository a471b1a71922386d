"""The strings of a file that a rule may be made of.

- *Text* is a run of printable characters, in ASCII or UTF-16. A long run is cut into pieces.
- A *phrase* is a few words from inside such text, like the project's name in a source path.
- *Code* is 16 bytes of anything else, or a printable run that looks nothing like words.

Content alone decides where each starts and stops, so files that share some bytes agree on the strings there.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.files.pe import HEAD_SIZE, disarmed_offsets
from bytewall.rules.extraction_kernels import CODE, find_strings, keys_at
from bytewall.rules.strings import HASH_FACTOR, Strings, grams_at_every_offset

CHUNK_BYTES = 1 << 20  # the size of chunk that every caller passes, since strings end at a chunk's edge


@dataclass(frozen=True)
class Extracted:
    """A *key* is a 64-bit hash of a string."""

    keys: np.ndarray
    offsets: np.ndarray
    lengths: np.ndarray
    sorts: np.ndarray  # `CODE`, `PHRASE` or `TEXT`

    def __getitem__(self, chosen: np.ndarray) -> "Extracted":
        return Extracted(*(array[chosen] for array in vars(self).values()))

    def __len__(self) -> int:
        return len(self.keys)

    @classmethod
    def joined(cls, parts: Iterable["Extracted"]) -> "Extracted":
        nothing = cls(np.zeros(0, np.uint64), np.zeros(0, np.int64), *np.zeros((2, 0), np.uint8))
        return cls(
            *map(np.concatenate, zip(*(vars(each).values() for each in (nothing, *parts)), strict=True))
        )

    def distinct(self) -> "Extracted":
        """The first copy of each string."""
        return self[_firsts(self.keys)]

    def lowest(self, text: int, code: int, favoured: np.ndarray | bool = False) -> "Extracted":
        """So many strings of either sort: the `favoured` first, then those with the lowest keys.

        That is a random sample on which all files agree.
        """
        ranks, is_code = (
            self.keys >> np.uint64(1) | np.uint64(1 << 63) * ~np.bool_(favoured),
            self.sorts == CODE,
        )
        parts = (np.flatnonzero(~is_code), text), (np.flatnonzero(is_code), code)
        chosen = [
            own[np.argpartition(ranks[own], most)[:most]] if len(own) > most else own for own, most in parts
        ]
        return self[np.concatenate(chosen)]


def extract(chunks: Iterable[bytes]) -> Iterator[Extracted]:
    """Every copy, chunk by chunk.

    None overlaps the header fields that public collections zero in their malware, so a scan needs no mask.
    """
    start, masked = 0, []
    for chunk in chunks:
        content = np.frombuffer(chunk, np.uint8)
        found = Extracted(*find_strings(content, grams_at_every_offset(content)))
        found.offsets[:] += start
        if not start and (masked := disarmed_offsets(chunk[:HEAD_SIZE])):
            found = found[(found.offsets > masked[-1]) | (found.offsets + found.lengths <= masked[0])]
        start += len(chunk)
        yield found


def keys_of(strings: Strings) -> np.ndarray:
    return keys_at(grams_at_every_offset(strings.content), strings.starts, strings.lengths)


@jit
def _firsts(keys: np.ndarray) -> np.ndarray:
    """The indices at which a key first occurs, by open addressing."""
    bits = int(np.log2(len(keys) + 1)) + 2
    seen, firsts, count = np.zeros(1 << bits, np.uint64), np.empty(len(keys) + 1, np.int64), np.uint64(0)
    for index, key in enumerate(keys):
        slot = key * HASH_FACTOR >> np.uint64(64 - bits)
        while min(seen[slot], seen[slot] ^ key):  # another key is there
            slot = (slot + np.uint64(1)) & np.uint64(len(seen) - 1)
        firsts[count] = index
        count += np.uint64(seen[slot] == 0)
        seen[slot] = key
    return firsts[:count]
