"""What the other samples say about each sample's family, in time and memory linear in their number."""

import numpy as np
from scipy import linalg, sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import euclidean_distances
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd

from bytewall.labels.auditing.shortlist import Shortlist
from bytewall.labels.data.features import Matrix

_DIMENSIONS = 128
_LANDMARKS = 800
_CHUNK = 4096  # rows whose distances to the landmarks are held at once
_SHRINKAGE = 0.05
_CELLS_CHECKED = 1 << 20
_SEARCHED = 20_000  # samples, among which neighbours are sought


class Geometry:
    """Where distinct samples lie. Labels play no part in it, so it serves any number of audits."""

    def __init__(self, view: Matrix, seed: int) -> None:
        view = view.astype(np.float32)
        if view.shape[1] > _DIMENSIONS:
            left, lengths, _ = randomized_svd(view, _DIMENSIONS, n_iter=2, random_state=seed)
            view = left * lengths
        points = view.toarray() if sparse.issparse(view) else view
        self.points = points - points.mean(axis=0)

        # Nystroem features of an exponential kernel, which suits both tight and loose clusters.
        count = min(_LANDMARKS, len(points))
        landmarks, _ = kmeans_plusplus(self.points, count, random_state=seed, n_local_trials=1)
        some = self.points[:: len(points) // _CHUNK + 1]
        self._width = np.median(euclidean_distances(some, landmarks)) or 1

        def kernel(rows: np.ndarray) -> np.ndarray:
            return np.exp(-euclidean_distances(rows, landmarks) / self._width)

        whitening = _whitening(kernel(landmarks))[0].astype(np.float32)
        self.kernel_features = np.empty((len(points), whitening.shape[1]), np.float32)
        for start in range(0, len(points), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self.kernel_features[chunk] = kernel(self.points[chunk]) @ whitening

    def nearest(self, samples: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
        """The points nearest to these, which may be themselves, and the kernel's similarity to each."""
        searched = np.arange(0, len(self.points), len(self.points) // _SEARCHED + 1)
        index = NearestNeighbors(n_neighbors=min(count, len(searched))).fit(self.points[searched])
        distances, places = index.kneighbors(self.points[samples])
        return searched[places], np.exp(-distances / self._width)


class Smoother:
    """Two classifiers with closed forms for leaving each sample out, so no label vouches for itself.

    Targets have shares for each sample's shortlist, and `weights` says how many labels stand behind them.
    """

    def __init__(self, geometry: Geometry, weights: np.ndarray, shortlist: Shortlist) -> None:
        self.geometry, self.shortlist = geometry, shortlist
        self._weights = weights.astype(np.float32)[:, None]
        scaled = geometry.kernel_features * np.sqrt(self._weights)
        whitening, self._spectrum = _whitening(scaled.T @ scaled)
        del scaled
        self._basis = geometry.kernel_features @ whitening.astype(np.float32)
        self._weighted_sum = (self._weights * self._basis).sum(axis=0)
        self._leverages: dict[float, np.ndarray] = {}

    def ridge(self, targets: np.ndarray, penalty: float) -> np.ndarray:
        """Kernel ridge regression of the targets, around their mean."""
        (means, moments), (kept, leverage) = self._moments(targets), self._shrinkage(penalty)
        fitted, mean = self.shortlist.products(self._basis, kept * moments), means[self.shortlist.families]
        return mean + (fitted - leverage * (targets - mean)) / (1 - leverage)

    def errors(self, targets: np.ndarray, penalties: np.ndarray) -> tuple[list[float], float]:
        """The squared error of `ridge` at each penalty, and of the mean alone.

        They cover all the families, since a shortlist is itself a guess. Large data is subsampled.
        """
        some = slice(None, None, len(targets) * self.shortlist.count // _CELLS_CHECKED + 1)
        (means, moments), weights = self._moments(targets), self._weights[some]
        centred, errors = self.shortlist.spread(targets)[some].toarray() - means, []
        for kept, leverage in map(self._shrinkage, penalties):
            residuals = (self._basis[some] @ (kept * moments).T - centred) / (1 - leverage[some])
            errors.append(float((weights * residuals**2).sum()))
        return errors, float((weights * centred**2).sum())

    def _moments(self, targets: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Each family's mean target, and its centred targets in the basis."""
        means = self.shortlist.sums(targets) / len(targets)
        moments = self.shortlist.spread(self._weights * targets.astype(np.float32)).T @ self._basis
        return means, moments - np.outer(means.astype(np.float32), self._weighted_sum)

    def _shrinkage(self, penalty: float) -> tuple[np.ndarray, np.ndarray]:
        """The share of each direction that is kept, and each sample's pull on its own prediction."""
        kept = (self._spectrum / (self._spectrum + penalty)).astype(np.float32)
        if penalty not in self._leverages:
            leverage = np.einsum("ij,ij,j->i", self._basis, self._basis, kept)[:, None] * self._weights
            self._leverages[penalty] = np.minimum(leverage, 1 - 1e-4)
        return kept, self._leverages[penalty]

    def centre_distances(self, targets: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances to the families' centres. Unlike ridge, it is fair to small ones."""
        points, shortlist, targets = self.geometry.points, self.shortlist, targets.astype(np.float32)
        sizes, members = shortlist.sums(targets) + 1e-3, shortlist.spread(targets)
        centres = members.T @ points / sizes[:, None]
        scatter = (points.T @ points - (centres.T * sizes) @ centres) / len(points)
        scatter += np.eye(len(scatter)) * (_SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-9)
        whitening = _whitening(scatter)[0]
        points, centres = points @ whitening, centres @ whitening
        lengths = (points**2).sum(axis=1, keepdims=True) + (centres**2).sum(axis=1)[shortlist.families]
        distances = np.maximum(0, lengths - 2 * shortlist.products(points, centres))

        # Take each sample back out of the scatter (Sherman-Morrison), and then out of the centres.
        recoil = sizes[shortlist.families] / np.maximum(sizes[shortlist.families] - targets, 1e-2)
        residuals = points - members @ centres
        pull = (targets * recoil).sum(axis=1, keepdims=True) / len(points)
        overlaps = (residuals * points).sum(axis=1, keepdims=True) - shortlist.products(residuals, centres)
        slack = np.maximum(1 - pull * (residuals**2).sum(axis=1, keepdims=True), 1e-4)
        return (distances + pull * overlaps**2 / slack) * recoil**2


def _whitening(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W with `W.T @ gram @ W` the identity, and the eigenvalues. Directions lost in rounding are dropped."""
    values, vectors = linalg.eigh(gram.astype(np.float64), driver="evd")
    kept = values > 1e-7 * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]), values[kept]
