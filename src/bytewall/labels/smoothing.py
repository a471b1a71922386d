"""What the other samples say about each sample's family, in time and memory linear in their number."""

import numpy as np
from scipy import linalg, sparse
from sklearn.cluster import kmeans_plusplus
from sklearn.metrics import euclidean_distances
from sklearn.utils.extmath import randomized_svd

from bytewall.labels.features import Matrix

_DIMENSIONS = 128
_LANDMARKS = 800
_CHUNK = 4096  # rows whose distances to the landmarks are held at once
_SHRINKAGE = 0.05


class Geometry:
    """Where distinct samples lie. Labels play no part in it, so it serves any number of audits."""

    def __init__(self, view: Matrix, seed: int) -> None:
        view = view.astype(np.float32)
        if view.shape[1] > _DIMENSIONS:
            left, lengths, _ = randomized_svd(view, _DIMENSIONS, n_iter=2, random_state=seed)
            view = left * lengths
        points = view.toarray() if sparse.issparse(view) else view
        self.points = points - points.mean(axis=0)

        # Nystroem features of an exponential kernel, whose cusp follows tight and loose clusters alike.
        count = min(_LANDMARKS, len(points))
        landmarks, _ = kmeans_plusplus(self.points, count, random_state=seed, n_local_trials=1)
        width = np.median(euclidean_distances(self.points[:: len(points) // _CHUNK + 1], landmarks)) or 1

        def kernel(rows: np.ndarray) -> np.ndarray:
            return np.exp(-euclidean_distances(rows, landmarks) / width)

        whitening = _whitening(kernel(landmarks))[0].astype(np.float32)
        self.kernel_features = np.empty((len(points), whitening.shape[1]), np.float32)
        for start in range(0, len(points), _CHUNK):
            chunk = slice(start, start + _CHUNK)
            self.kernel_features[chunk] = kernel(self.points[chunk]) @ whitening


class Smoother:
    """Two classifiers with closed forms for leaving each sample out, so no label vouches for itself.

    Targets have a row of family shares for each sample, and `weights` says how many labels stand behind it.
    """

    def __init__(self, geometry: Geometry, weights: np.ndarray) -> None:
        self._points = geometry.points
        self._weights = weights.astype(np.float32)[:, None]
        scaled = geometry.kernel_features * np.sqrt(self._weights)
        whitening, self._spectrum = _whitening(scaled.T @ scaled)
        del scaled
        self._basis = geometry.kernel_features @ whitening.astype(np.float32)
        self._leverages: dict[float, np.ndarray] = {}

    def ridge(self, targets: np.ndarray, penalty: float) -> np.ndarray:
        """Kernel ridge regression of the targets, around their mean."""
        kept = (self._spectrum / (self._spectrum + penalty)).astype(np.float32)
        if penalty not in self._leverages:
            leverage = np.einsum("ij,ij,j->i", self._basis, self._basis, kept)[:, None] * self._weights
            self._leverages[penalty] = np.minimum(leverage, 1 - 1e-4)
        leverage = self._leverages[penalty]
        mean = targets.mean(axis=0)
        centred = (targets - mean).astype(np.float32)
        fitted = self._basis @ (kept[:, None] * (self._basis.T @ (self._weights * centred)))
        return mean + (fitted - leverage * centred) / (1 - leverage)

    def centre_distances(self, targets: np.ndarray) -> np.ndarray:
        """Squared Mahalanobis distances to the families' centres. Unlike ridge, it is fair to small ones."""
        points, targets = self._points, targets.astype(np.float32)
        sizes = targets.sum(axis=0) + 1e-3
        centres = targets.T @ points / sizes[:, None]
        scatter = (points.T @ points - (centres.T * sizes) @ centres) / len(points)
        scatter += np.eye(len(scatter)) * (_SHRINKAGE * np.trace(scatter) / len(scatter) + 1e-9)
        whitening = _whitening(scatter)[0]
        points, centres = points @ whitening, centres @ whitening
        distances = euclidean_distances(points, centres, squared=True)

        # Take each sample back out of the scatter (Sherman-Morrison), and then out of the centres.
        recoil = sizes / np.maximum(sizes - targets, 1e-2)
        residuals = points - targets @ centres
        pull = (targets * recoil).sum(axis=1, keepdims=True) / len(points)
        overlaps = (residuals * points).sum(axis=1, keepdims=True) - residuals @ centres.T
        slack = np.maximum(1 - pull * (residuals**2).sum(axis=1, keepdims=True), 1e-4)
        return (distances + pull * overlaps**2 / slack) * recoil**2


def _whitening(gram: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """W with `W.T @ gram @ W` the identity, and the eigenvalues. Directions lost in rounding are dropped."""
    values, vectors = linalg.eigh(gram.astype(np.float64), driver="evd")
    kept = values > 1e-7 * values[-1]
    return vectors[:, kept] / np.sqrt(values[kept]), values[kept]
