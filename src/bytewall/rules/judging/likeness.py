"""Which files are alike, by the rare keys of their sketches."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csc_array, csgraph, csr_array

from bytewall.compiling import jit
from bytewall.rules.learning.sketches import Sketches
from bytewall.threads import shared_pool

NEIGHBOURS = 12
COMPARED = 32  # other holders of each key, at most, so that the work is linear in the number of files
# A key that no other file holds counts just enough that a chance match does not make a relative.
_OWN_WEIGHT = 0.1
_BATCH = 256  # files


@dataclass(frozen=True)
class Likeness:
    """`neighbours[file]` come most alike first. A similarity is a cosine, or 0 if there is no neighbour."""

    neighbours: np.ndarray
    similarities: np.ndarray

    @classmethod
    def of(cls, sketches: Sketches, emphasis: np.ndarray | float = 1.0) -> "Likeness":
        """The fewer files hold a key, the more it weighs. `emphasis` is a further factor on each key."""
        held, files = holdings(sketches), len(sketches.grams)
        counts = np.maximum(1, np.diff(held.indptr))
        weights = emphasis * np.log((files + 1) / counts)
        weights[counts == 1] *= _OWN_WEIGHT
        lengths = np.sqrt(1 + held @ weights)
        found = cls(np.repeat(np.arange(files)[:, None], NEIGHBOURS, 1), np.zeros((files, NEIGHBOURS)))
        arrays = sketches.grams, held.indptr, held.indices, weights, lengths
        compare = partial(_compare, *arrays, found.neighbours, found.similarities, COMPARED)
        list(shared_pool().map(compare, range(0, files, _BATCH)))
        return found

    def groups(self, least: float) -> np.ndarray:
        """A number for each file, shared with those joined to it by similarities of `least` or more."""
        files, ranks = np.nonzero(self.similarities >= least)
        joins = csr_array(
            (np.ones(len(files)), (files, self.neighbours[files, ranks])), 2 * (len(self.neighbours),)
        )
        return csgraph.connected_components(joins, directed=False)[1]


def holdings(sketches: Sketches) -> csc_array:
    """Which files (rows) hold which keys (columns)."""
    is_key = sketches.grams > 0
    keys, starts = sketches.grams[is_key].astype(np.int32), np.append(0, is_key.sum(axis=1).cumsum())
    shape = len(sketches.grams), len(sketches.keys)
    return csr_array((np.ones(len(keys), bool), keys, starts.astype(np.int32)), shape).tocsc()


@jit
def _compare(
    keys: np.ndarray,
    starts: np.ndarray,
    holders: np.ndarray,
    weights: np.ndarray,
    lengths: np.ndarray,
    neighbours: np.ndarray,
    similarities: np.ndarray,
    compared: int,
    first_file: int,
) -> None:
    """Fill in the neighbours of one batch of files."""
    shared, met = np.zeros(len(keys)), np.empty(len(keys) + 1, np.int32)
    for file in range(first_file, min(len(keys), first_file + _BATCH)):
        count = 0
        for key in keys[file]:
            start, stop = starts[key], starts[key + 1]
            if stop - start > compared + 1:  # the holders beside this file are the same for most of its keys
                own = start + np.searchsorted(holders[start:stop], file)
                start = max(start, min(own - compared // 2, stop - compared - 1))
                stop = start + compared + 1
            for other in holders[start:stop]:
                met[count] = other
                count += shared[other] == 0
                shared[other] += weights[key]
        nearest, best = neighbours[file], similarities[file]
        for other in met[:count]:
            similarity, shared[other] = shared[other] / (lengths[file] * lengths[other]), 0
            rank = len(best) - 1
            if other != file and similarity > best[rank]:
                while rank and similarity > best[rank - 1]:
                    nearest[rank], best[rank] = nearest[rank - 1], best[rank - 1]
                    rank -= 1
                nearest[rank], best[rank] = other, similarity
