"""Files as sets of words, which is all that traits are learnt from. A goodware set carries some."""

import zlib
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Self

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.detectors.readings import Content, as_array
from bytewall.indices import ranges
from bytewall.rules.traits.model import VERSION, compiled
from bytewall.rules.traits.words import new_tail, pieces

FILES_PER_GROUP = 4
_MOST_WORDS = 1 << 16  # of one file, and of a stored set's vocabulary
_STORED_WORDS = 1_300_000  # in all of a goodware set's examples, at two bytes each
_TYPES = {"vocabulary": np.uint32, "members": np.uint16, "sizes": np.int64, "groups": np.int64}


def words_of(chunks: Iterable[Content]) -> np.ndarray:
    """A file's distinct keys, in order. Of too many it keeps the lowest, which are a random sample."""
    keys, tail = np.zeros(0, np.uint32), new_tail()
    for chunk in chain(chunks, [new_tail()]):
        for piece in pieces(as_array(chunk)):
            keys = counted(np.append(keys, compiled().find_keys(piece, tail)))[0][:_MOST_WORDS]
    return keys


def counted(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The distinct keys in order, and their counts. Asking for counts makes NumPy sort, which is fastest."""
    return np.unique(keys, return_counts=True)


@dataclass(frozen=True, eq=False)
class Examples:
    """The keys of each file's words, one file after another."""

    keys: np.ndarray
    sizes: np.ndarray  # how many each file has
    groups: np.ndarray  # a number for each file, which related files share

    @classmethod
    def of(cls, files: Sequence[np.ndarray], groups: Sequence[int] | np.ndarray) -> Self:
        sizes = np.array([len(keys) for keys in files], np.int64)
        return cls(np.concatenate([np.zeros(0, np.uint32), *files]), sizes, np.asarray(groups, np.int64))

    @classmethod
    def concatenated(cls, parts: Sequence["Examples"]) -> Self:
        parts = [cls.of([], []), *parts]
        return cls(*map(np.concatenate, zip(*((p.keys, p.sizes, p.groups) for p in parts), strict=True)))

    def __len__(self) -> int:
        return len(self.sizes)

    def only(self, files: np.ndarray) -> Self:
        starts = np.cumsum(self.sizes) - self.sizes
        return type(self)(
            self.keys[ranges(starts[files], self.sizes[files])], self.sizes[files], self.groups[files]
        )

    def arrays(self) -> Arrays:
        """Only the commonest words are stored, as indices into a list of them."""
        words, counts = counted(self.keys)
        vocabulary = np.sort(words[np.argsort(-counts, kind="stable")[:_MOST_WORDS]])
        members = np.searchsorted(vocabulary, self.keys)
        kept = vocabulary.take(members, mode="clip") == self.keys
        sizes = np.bincount(np.repeat(np.arange(len(self)), self.sizes)[kept], minlength=len(self))
        values = {"vocabulary": vocabulary, "members": members[kept], "sizes": sizes, "groups": self.groups}
        return {name: values[name].astype(kind) for name, kind in _TYPES.items()} | {
            "version": np.array([VERSION])
        }

    @classmethod
    def restore(cls, arrays: Arrays) -> Self:
        """From what `arrays` gave. They come from a file, so nothing is trusted."""
        if arrays["version"].tolist() != [VERSION]:
            raise ValueError("its example programs come from another version of Bytewall")
        if any(arrays[name].dtype != kind or arrays[name].ndim != 1 for name, kind in _TYPES.items()):
            raise ValueError("its example programs are malformed")
        vocabulary, members, sizes, groups = (arrays[name] for name in _TYPES)
        if (
            len(sizes) != len(groups)
            or not ((sizes >= 0) & (sizes <= _MOST_WORDS)).all()
            or sizes.sum() != len(members)
            or (members >= len(vocabulary)).any()
        ):
            raise ValueError("its example programs are out of range")
        return cls(vocabulary[members], sizes, groups)


def ranks_within(groups: np.ndarray) -> np.ndarray:
    """For each item, how many earlier ones are in its group."""
    order, ranks = np.argsort(groups, kind="stable"), np.empty(len(groups), np.int64)
    ranks[order] = np.arange(len(groups)) - np.searchsorted(groups[order], groups[order])
    return ranks


def package_examples(files: Iterable[Iterable[Content]]) -> Examples:
    """A few of one goodware package's files, each given as its chunks. Their order makes no difference."""
    chosen: dict[int, np.ndarray] = {}
    for keys in map(words_of, files):
        chosen = dict(sorted((chosen | {zlib.crc32(keys.data): keys}).items())[:FILES_PER_GROUP])
    return Examples.of(list(chosen.values()), [min(chosen, default=0)] * len(chosen))


def joined(parts: Iterable[Examples]) -> Examples:
    """As many as a goodware set stores: every package's first file, then every second one, and so on."""
    held: list[Examples] = []
    size = 0
    for part in parts:
        held.append(part)
        size += len(part.keys)
        if size > 2 * _STORED_WORDS:
            held, size = [_bounded(Examples.concatenated(held))], _STORED_WORDS
    return _bounded(Examples.concatenated(held))


def _bounded(examples: Examples) -> Examples:
    order = np.lexsort((examples.groups, ranks_within(examples.groups)))
    return examples.only(order[np.cumsum(examples.sizes[order]) <= _STORED_WORDS])
