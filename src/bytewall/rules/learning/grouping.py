"""Which files belong together: the variants of a family, or the files of one benign package."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from scipy.sparse import csgraph, csr_array

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.rules.judging.likeness import COMPARED, Likeness
from bytewall.rules.learning.sketches import Sketches

# The overlap from which two files are variants: if a name does not say so, and even if their names differ.
_VARIANTS, _DESPITE_NAMES = 0.1, 0.7
# They must also be this alike by their rare strings, or an unknown runtime would join all that use it.
_ALIKE = 0.15


def groups_of(samples: Sequence[Sample], sketches: Sketches, trusted: np.ndarray) -> np.ndarray:
    """A number for each file. Files of different classes never share one.

    Variants whose names disagree take the commonest of them, since scanners' names have many aliases.
    A name that only one file has says nothing about its relatives.
    """
    malicious = np.array([sample.malicious for sample in samples])
    keys = [(sample.malicious, (sample.family or "").casefold()) for sample in samples]
    sizes = Counter(keys)
    numbers = {key: number for number, key in enumerate(sizes)}
    names = np.array([numbers[key] if key[1] and sizes[key] > 1 else -1 for key in keys])

    holders = sketches.holders(np.ones(len(samples), bool))
    likeness = Likeness.of(sketches, emphasis=1 / np.clip(holders, 1, COMPARED))
    neighbours = likeness.neighbours
    files, others = np.repeat(np.arange(len(samples)), neighbours.shape[1]), neighbours.ravel()
    comparable = (malicious[files] == malicious[others]) & trusted[files] & trusted[others]
    comparable &= likeness.similarities.ravel() >= _ALIKE
    files, others = files[comparable], others[comparable]
    # What both classes have is a runtime that the goodware lacks, and makes no files alike.
    counts = (sketches.holders(trusted & malicious) == 0) | (sketches.holders(trusted & ~malicious) == 0)
    overlaps = _overlaps(sketches.grams, sketches.is_text, counts, files, others)

    def joined(chosen: np.ndarray) -> np.ndarray:
        links = csr_array((overlaps[chosen], (files[chosen], others[chosen])), (len(samples), len(samples)))
        return csgraph.connected_components(links, directed=False)[1]

    # Families that are mostly one runtime overlap too, but each file is closer still to its own family.
    is_namesake, closest_namesake = (
        (names[files] == names[others]) & (names[files] >= 0),
        np.zeros(len(samples)),
    )
    np.maximum.at(closest_namesake, files, overlaps * is_namesake)
    is_alias = (overlaps >= closest_namesake[files]) & (names[files] >= 0) & (names[others] >= 0)
    names = _commonest(joined((overlaps >= _DESPITE_NAMES) & (is_alias | is_namesake)), names)
    # Unnamed variants take the commonest name among their named relatives, and else get a number.
    linked = (overlaps >= _VARIANTS) & (names[files] < 0)
    clusters = joined(linked & (names[others] < 0))
    offered = _commonest(
        np.append(clusters, clusters[files[linked]]), np.append(names, names[others[linked]])
    )
    names = np.where(names < 0, offered[: len(names)], names)
    return np.unique(np.where(names < 0, len(sizes) + clusters, names), return_inverse=True)[1]


def _commonest(clusters: np.ndarray, names: np.ndarray) -> np.ndarray:
    """For each item, the commonest name in its cluster, or -1 if there is none."""
    pairs, counts = np.unique(np.stack([clusters, names])[:, names >= 0], axis=1, return_counts=True)
    commonest, order = np.full(clusters.max() + 1, -1), np.argsort(-counts, kind="stable")
    named, firsts = np.unique(pairs[0, order], return_index=True)
    commonest[named] = pairs[1, order[firsts]]
    return commonest[clusters]


@jit
def _overlaps(
    rows: np.ndarray,
    is_text: np.ndarray,
    counts: np.ndarray,
    files: np.ndarray,
    others: np.ndarray,
) -> np.ndarray:
    """For each pair, the cosine of their sets of text, or of their sets of code if that is higher.

    Unlike `Likeness`, it counts the strings that only one file has: two large programs are not variants for
    sharing a small library.
    """
    overlaps, marked_by = np.zeros(len(files)), np.full(len(is_text), -1, np.int32)
    own, other, both = np.zeros(2), np.zeros(2), np.zeros(2)
    for pair, file in enumerate(files):
        if not pair or file != files[pair - 1]:
            own[:] = 0
            for key in rows[file]:
                if key and counts[key]:
                    marked_by[key] = file
                    own[int(is_text[key])] += 1
        other[:] = both[:] = 0
        for key in rows[others[pair]]:
            if key and counts[key]:
                other[int(is_text[key])] += 1
                both[int(is_text[key])] += marked_by[key] == file
        for sort in range(2):
            overlaps[pair] = max(overlaps[pair], both[sort] / np.sqrt((own[sort] + 1) * (other[sort] + 1)))
    return overlaps
