"""Which files are alike, by the rare grams of their sketches. Labels play no part in it."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.sparse import csgraph, csr_array

from bytewall.compiling import jit
from bytewall.rules.learning.sketches import Sketches
from bytewall.threads import shared_pool

NEIGHBOURS = 12
_COMPARED = 32  # other holders of each gram, at most, so that the work is linear in the number of files
_THINNING = 4  # of the grams with twice as many holders or more, one in so many is used
# A gram that no other file holds counts just enough that a chance match does not make a relative.
_OWN_WEIGHT = 0.01
_BATCH = 256  # files


@dataclass(frozen=True)
class Likeness:
    """Gram `g` is held by `holders[starts[g] : starts[g + 1]]`; by none, if no two files share it.

    `neighbours[file]` come most alike first. A similarity is a cosine, and 0 where there is no neighbour.
    """

    starts: np.ndarray
    holders: np.ndarray
    neighbours: np.ndarray
    similarities: np.ndarray

    @classmethod
    def of(cls, sketches: Sketches) -> "Likeness":
        grams, counts = sketches.grams, sketches.holders(np.ones(len(sketches.grams), bool))
        starts = np.zeros(len(counts) + 1, np.uint32)
        np.cumsum(np.where(counts > 1, counts, 0), out=starts[1:], dtype=np.uint32)
        sizes = np.maximum(1, np.arange(len(grams) + 1))
        weights = np.log((len(grams) + 1) / sizes) ** 2 / np.minimum(sizes, _COMPARED)
        weights[0] *= _OWN_WEIGHT
        weights[2 * _COMPARED :] *= _THINNING
        holders, lengths = np.empty(starts[-1], np.int32), np.ones(len(grams))
        _index(grams, starts, starts.copy(), weights, holders, lengths)
        neighbours = np.repeat(np.arange(len(grams), dtype=np.int32)[:, None], NEIGHBOURS, 1)
        similarities = np.zeros(neighbours.shape, np.float32)
        compare = partial(
            _compare, grams, starts, weights, holders, np.sqrt(lengths), neighbours, similarities
        )
        list(shared_pool().map(compare, range(0, len(grams), _BATCH)))
        return cls(starts, holders, neighbours, similarities)

    def groups(self, least: float) -> np.ndarray:
        """A number for each file, shared with those joined to it by similarities of `least` or more."""
        files, ranks = np.nonzero(self.similarities >= least)
        joins = csr_array(
            (np.ones(len(files)), (files, self.neighbours[files, ranks])), 2 * (len(self.neighbours),)
        )
        return csgraph.connected_components(joins, directed=False)[1]

    def tree(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The maximum spanning forest of the similarities.

        It gives an order with parents first, each file's parent (-1 for a root), and their similarity.
        """
        files = len(self.neighbours)
        # Every file is also joined to one more node, more loosely than to any neighbour.
        ends = np.column_stack([self.neighbours, np.full(files, files, np.int32)])
        costs = np.column_stack([np.where(self.similarities, 2 - self.similarities, 0), np.full(files, 2)])
        rows = np.minimum(np.arange(files + 2, dtype=np.int32), files) * np.int32(ends.shape[1])
        graph = csr_array((costs.ravel(), ends.ravel(), rows), (files + 1, files + 1))
        graph.eliminate_zeros()
        tree = csgraph.minimum_spanning_tree(graph)
        order, parents = csgraph.breadth_first_order(tree, files, directed=False)
        parents = parents[:files]
        return (
            order[1:],
            np.where(parents < files, parents, -1),
            2 - (tree + tree.T)[np.arange(files), parents],
        )


@jit
def _index(
    grams: np.ndarray,
    starts: np.ndarray,
    ends: np.ndarray,
    weights: np.ndarray,
    holders: np.ndarray,
    lengths: np.ndarray,
) -> None:
    """Fill in `holders`, and each file's squared length. `ends` starts as a copy of `starts`."""
    for file in range(len(grams)):
        for gram in grams[file]:
            count = starts[gram + 1] - starts[gram]
            if count:
                holders[ends[gram]] = file
                ends[gram] += 1
            if gram and (count < 2 * _COMPARED or gram % _THINNING == 0):
                lengths[file] += weights[count]


@jit
def _compare(
    grams: np.ndarray,
    starts: np.ndarray,
    weights: np.ndarray,
    holders: np.ndarray,
    lengths: np.ndarray,
    neighbours: np.ndarray,
    similarities: np.ndarray,
    first_file: int,
) -> None:
    """Fill in the neighbours of one batch of files."""
    shared, met = np.zeros(len(grams), np.float32), np.empty(len(grams) + 1, np.int32)
    for file in range(first_file, min(len(grams), first_file + _BATCH)):
        count, others = 0, _holders_to_compare(file, grams[file], starts, holders)
        for first, stop, total in others:
            weight = np.float32(weights[total])
            for other in holders[first:stop]:
                met[count] = other
                count += shared[other] == 0
                shared[other] += weight
        nearest, best = neighbours[file], similarities[file]
        for other in met[:count]:
            similarity, shared[other] = shared[other] / (lengths[file] * lengths[other]), 0
            rank = NEIGHBOURS - 1
            if other != file and similarity > best[rank]:
                while rank and similarity > best[rank - 1]:
                    nearest[rank], best[rank] = nearest[rank - 1], best[rank - 1]
                    rank -= 1
                nearest[rank], best[rank] = other, similarity


@jit
def _holders_to_compare(file: int, grams: np.ndarray, starts: np.ndarray, holders: np.ndarray) -> np.ndarray:
    """A row for each shared gram: where they start and stop in `holders`, and how many the gram has in all.

    Of a common gram's holders, they are those listed beside the file, who are the same for most grams.
    """
    rows, count = np.empty((len(grams), 3), np.int64), 0
    for gram in grams:  # without a branch, so that the reads from memory overlap
        start, stop = np.int64(starts[gram]), np.int64(starts[gram + 1])
        rows[count] = start, stop, stop - start
        count += (stop > start) & ((stop - start < 2 * _COMPARED) | (gram % _THINNING == 0))
    for row in rows[:count]:
        start, stop, total = row
        if total > _COMPARED + 1:
            own = start + np.searchsorted(holders[start:stop], file)
            row[0] = max(start, min(own - _COMPARED // 2, stop - _COMPARED - 1))
            row[1] = row[0] + _COMPARED + 1
    return rows[:count]
