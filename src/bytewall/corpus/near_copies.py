"""Near-copies: files that share about nine tenths or more of their 8-byte strings, going by their sketches.

A sketch is cut into bands. Near-copies differ in fewer places than there are bands, so they agree on a
whole one, and a file is compared only with a few others that do. No step looks at all pairs.
"""

from collections.abc import Iterator, Sequence

import numpy as np

from bytewall.corpus.sample import SKETCH_BYTES, Sample

_BANDS = SKETCH_BYTES // 8
_MOST_DIFFERING = _BANDS - 1
_NEIGHBOURS = 8  # on each side, among the files that share a band
_ORDER_BITS = np.uint64(24)
_FACTOR = np.uint64(0x9E3779B97F4A7C15)


def sketches_of(samples: Sequence[Sample]) -> np.ndarray:
    """A row for each. That of a sample without a sketch is zero, and near nothing."""
    joined = b"".join(sample.sketch or bytes(SKETCH_BYTES) for sample in samples)
    return np.frombuffer(joined, np.uint8).reshape(-1, SKETCH_BYTES)


def near_any(sketches: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Which of `sketches` are near one of the `known`."""
    found = np.zeros(len(sketches), bool)
    for own, other in _candidates(sketches, known):
        own, other = own[~found[own]], other[~found[own]]
        found[own[_are_near(sketches[own], known[other])]] = True
    return found


def clusters(samples: Sequence[Sample]) -> np.ndarray:
    """For each sample, the index of the first that a chain of near-copies joins it to."""
    sketches, firsts = sketches_of(samples), np.arange(len(samples))
    for own, other in _candidates(sketches, sketches):
        apart = firsts[own] != firsts[other]
        own, other = own[apart], other[apart]
        near = _are_near(sketches[own], sketches[other])
        _join(firsts, own[near], other[near])
    return firsts


def clusters_by_class(samples: Sequence[Sample]) -> np.ndarray:
    """As `clusters`, but a cluster that has both classes counts as two."""
    keys = 2 * clusters(samples) + np.array([sample.malicious for sample in samples], bool)
    _, firsts, numbers = np.unique(keys, return_index=True, return_inverse=True)
    return firsts[numbers]


def highest_of_each(cluster: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """The index of each cluster's highest score, in order. Near-copies are one piece of evidence."""
    order = np.argsort(-scores, kind="stable")
    return np.sort(order[np.unique(cluster[order], return_index=True)[1]])


def _are_near(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    differing, filled = np.count_nonzero(these != those, axis=1), np.count_nonzero(these | those, axis=1)
    return differing * SKETCH_BYTES <= _MOST_DIFFERING * filled


def _candidates(sketches: np.ndarray, known: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Batches of pairs that share a band, as indices into each."""
    for band in range(_BANDS if len(known) else 0):
        (asking, wanted), (order, keys) = _sorted_by_band(sketches, band), _sorted_by_band(known, band)
        if not len(keys):
            continue
        places = np.searchsorted(keys, wanted)
        for step in range(-_NEIGHBOURS, _NEIGHBOURS):
            beside = np.clip(places + step, 0, len(keys) - 1)
            shared = (keys[beside] ^ wanted) >> _ORDER_BITS == 0
            yield asking[shared], order[beside[shared]]


def _sorted_by_band(sketches: np.ndarray, band: int) -> tuple[np.ndarray, np.ndarray]:
    """Rows and their keys. Where many share the band, the next one brings the most alike together."""
    bands = sketches.view("<u8")
    rows = np.flatnonzero(bands[:, band])
    keys = (bands[rows, band] * _FACTOR) >> _ORDER_BITS << _ORDER_BITS
    keys |= bands[rows, (band + 1) % _BANDS] >> (np.uint64(64) - _ORDER_BITS)
    order = np.argsort(keys, kind="stable")
    return rows[order], keys[order]


def _join(firsts: np.ndarray, these: np.ndarray, those: np.ndarray) -> None:
    while (apart := firsts[these] != firsts[those]).any():
        these, those = firsts[these[apart]], firsts[those[apart]]
        np.minimum.at(firsts, np.maximum(these, those), np.minimum(these, those))
        while ((above := firsts[firsts]) != firsts).any():
            firsts[:] = above
