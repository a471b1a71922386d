"""The few families that each sample may belong to, so that the audit's cost does not grow with the rest."""

from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy import sparse

from bytewall.compiling import jit

_LENGTH = 12
_CHUNK = 1024  # samples whose scores for all the families are held at once


@dataclass(frozen=True, eq=False)
class Shortlist:
    """`families[sample]` is a row of family numbers. An array of that shape has a value for each of them."""

    families: np.ndarray
    count: int  # of all the families

    @classmethod
    def of(cls, votes: sparse.csr_array, features: np.ndarray) -> "Shortlist":
        """Each sample's likeliest families, by a ridge regression on `features` that leaves the sample out.

        Its own label is not added to the list: that would make a wrong label look likelier than it is.
        """
        samples, count = votes.shape
        if count <= _LENGTH:
            return cls(np.tile(np.arange(count), (samples, 1)), count)
        inverse = np.linalg.inv(features.T @ features + np.eye(features.shape[1])).astype(np.float32)
        coefficients, rows = inverse @ (votes.astype(np.float32).T @ features).T, []
        for start in range(0, samples, _CHUNK):
            some = features[start : start + _CHUNK]
            leverages = ((some @ inverse) * some).sum(axis=1, keepdims=True)
            scores = some @ coefficients - leverages * votes[start : start + _CHUNK].toarray()
            rows.append(np.argpartition(-scores, _LENGTH)[:, :_LENGTH].copy())
        return cls(np.sort(np.concatenate(rows)), count)

    def shares(self, votes: sparse.csr_array) -> np.ndarray:
        """The share of each sample's votes for each listed family. `votes` has a column for every family."""
        own = votes[np.arange(len(self.families))[:, None], self.families]
        return own.toarray() / votes.sum(axis=1)[:, None]

    def spread(self, values: np.ndarray) -> sparse.csr_array:
        """The same values in a matrix with a column for every family."""
        starts = np.arange(0, values.size + 1, values.shape[1])
        return sparse.csr_array((values.ravel(), self.families.ravel(), starts), (len(values), self.count))

    def sums(self, values: np.ndarray) -> np.ndarray:
        """Each family's sum over the samples."""
        return np.bincount(self.families.ravel(), values.ravel(), self.count)

    def products(self, by_sample: np.ndarray, by_family: np.ndarray) -> np.ndarray:
        """`by_sample @ by_family.T`, for the listed families only."""
        by_sample, by_family = (np.ascontiguousarray(each, np.float32) for each in (by_sample, by_family))
        return _products(by_sample, by_family, self.families)


@partial(jit, fastmath=True)
def _products(by_sample: np.ndarray, by_family: np.ndarray, families: np.ndarray) -> np.ndarray:
    """Numba knows that a row is contiguous, and so vectorises the sum, only if the row is taken by index."""
    products = np.empty(families.shape, np.float32)
    for sample, slot in np.ndindex(families.shape):
        own, other, total = by_sample[sample], by_family[families[sample, slot]], np.float32(0)
        for column in range(len(own)):
            total += own[column] * other[column]
        products[sample, slot] = total
    return products
