"""What models see of distinct samples. Whatever is fitted, is fitted on the `train` rows alone.

scikit-learn is loaded late: it takes a second, and PE files need none of it.
"""

import zlib
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
from scipy import sparse

from bytewall.labels.data.opcodes import Opcodes

IMAGE_SIDE = 64
_PAIR_COLUMNS = 2**20
_RARE_PAIR = 5  # samples; rarer pairs are most of the columns, and link almost nothing

Matrix = Any  # a NumPy array or a SciPy CSR matrix


class OpcodeSummary(NamedTuple):
    """What is kept of a sample's mnemonics. `head` and `pairs` are empty unless they were asked for."""

    names: list[str]
    counts: np.ndarray
    head: np.ndarray
    pairs: tuple[np.ndarray, np.ndarray]  # columns and counts

    @classmethod
    def of(cls, opcodes: Opcodes, *, images: bool, pairs: bool) -> Self:
        sequence = opcodes.sequence
        return cls(
            opcodes.names,
            np.bincount(sequence),
            sequence[: IMAGE_SIDE**2 if images else 0].copy(),
            _count_pairs(opcodes) if pairs else (np.empty(0, np.int32), np.empty(0, np.float32)),
        )


def _count_pairs(opcodes: Opcodes) -> tuple[np.ndarray, np.ndarray]:
    codes = np.array([zlib.crc32(name.encode()) for name in opcodes.names], np.uint32)[opcodes.sequence]
    # The first mnemonic follows a blank, so that no sample is left without a pair.
    before = np.concatenate([np.zeros(1, np.uint32), codes[:-1]])
    columns, counts = np.unique((before * 1_000_003 + codes) % _PAIR_COLUMNS, return_counts=True)
    return columns.astype(np.int32), counts.astype(np.float32)


class OpcodeFeatures:
    def __init__(self, summaries: Sequence[OpcodeSummary]) -> None:
        self.vocabulary = sorted({name for summary in summaries for name in summary.names})
        column_of = {name: column for column, name in enumerate(self.vocabulary)}
        columns = [np.array([column_of[name] for name in each.names], np.int32) for each in summaries]
        counts = [(own, each.counts) for own, each in zip(columns, summaries, strict=True)]
        self._counts = _stack(counts, len(self.vocabulary))
        self._pairs = _stack([summary.pairs for summary in summaries], _PAIR_COLUMNS)
        width = IMAGE_SIDE**2 if len(summaries[0].head) else 0
        self._heads = np.zeros((len(summaries), width), np.min_scalar_type(len(self.vocabulary)))
        for head, own, summary in zip(self._heads, columns, summaries, strict=True):
            head[: len(summary.head)] = own[summary.head] + 1

    def table(self, train: np.ndarray) -> Matrix:
        """TF-IDF of the mnemonics, as scikit-learn's `TfidfVectorizer` computes it."""
        return _tfidf(self._counts[:, self._seen_in(train)], train).toarray()

    def images(self, train: np.ndarray) -> np.ndarray:
        """The first 4,096 mnemonics, numbered alphabetically from 1. Padding and unseen mnemonics are 0."""
        seen = self._seen_in(train)
        numbers = np.zeros(len(self.vocabulary) + 1, self._heads.dtype)
        numbers[seen + 1] = np.arange(1, len(seen) + 1)
        return numbers[self._heads].reshape(-1, IMAGE_SIDE, IMAGE_SIDE)

    def audit_views(self, rows: np.ndarray) -> list[Matrix]:
        """Pairs of successive mnemonics: they tell families apart better than single ones do."""
        pairs = self._pairs[rows]
        holders = pairs.getnnz(axis=0)
        common = pairs[:, np.flatnonzero(holders >= min(_RARE_PAIR, holders.max()))]
        return [_square_roots(_tfidf(common, slice(None)))]

    def _seen_in(self, train: np.ndarray) -> np.ndarray:
        return np.flatnonzero(self._counts[train].getnnz(axis=0))


@dataclass(frozen=True, eq=False)
class GivenFeatures:
    """The user's own matrix, which classifiers get as it is."""

    matrix: Matrix

    def table(self, train: np.ndarray) -> Matrix:
        return self.matrix

    def audit_views(self, rows: np.ndarray) -> list[Matrix]:
        """Scalings for the audit to choose from: the columns may be measurements, or counts."""
        from sklearn.preprocessing import StandardScaler

        matrix = self.matrix[rows]
        standardised = StandardScaler(with_mean=not sparse.issparse(matrix)).fit_transform(matrix)
        return [standardised, _square_roots(matrix)] if matrix.min() >= 0 else [standardised]


def _tfidf(counts: Matrix, train: np.ndarray | slice) -> Matrix:
    from sklearn.feature_extraction.text import TfidfTransformer

    return TfidfTransformer().fit(counts[train]).transform(counts)


def _square_roots(counts: Matrix) -> Matrix:
    """Rows whose distances are Hellinger's, in which the commonest columns do not drown the rest."""
    from sklearn.preprocessing import normalize

    return normalize(np.sqrt(counts), copy=False)


def _stack(rows: Sequence[tuple[np.ndarray, np.ndarray]], width: int) -> sparse.csr_matrix:
    columns, values = zip(*rows, strict=True)
    starts = np.cumsum([0, *map(len, columns)])
    return sparse.csr_matrix((np.concatenate(values), np.concatenate(columns), starts), (len(rows), width))
