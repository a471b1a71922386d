"""Ways to repair training labels. Each is fitted to the samples once, and then repairs any labels of them."""

from collections.abc import Callable

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bytewall.labels.features import GivenFeatures, OpcodeFeatures
from bytewall.labels.inference import Beliefs, infer_families
from bytewall.labels.smoothing import Geometry

_NEIGHBOURS = 10
_AGREEMENT = 0.5


class Auditor:
    def __init__(self, features: OpcodeFeatures | GivenFeatures, rows: np.ndarray, seed: int) -> None:
        distinct, self._places = np.unique(rows, return_inverse=True)
        self._geometries = [Geometry(view, seed) for view in features.audit_views(distinct)]

    def infer(self, labels: np.ndarray, families: int) -> Beliefs:
        return infer_families(self._geometries, self._places, labels, families)

    def repair(self, labels: np.ndarray, families: int) -> np.ndarray:
        return self.infer(labels, families).corrected(labels)


class NeighbourVote:
    """After Paudice, Muñoz-González and Lupu: take the label that enough of the neighbours share."""

    def __init__(self, features: OpcodeFeatures | GivenFeatures, rows: np.ndarray, seed: int) -> None:
        index = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows) - 1)).fit(features.table(rows)[rows])
        self._neighbours = index.kneighbors_graph()

    def repair(self, labels: np.ndarray, families: int) -> np.ndarray:
        tally = self._neighbours @ np.eye(families)[labels]
        most, own = tally.max(axis=1), tally[np.arange(len(labels)), labels]
        return np.where((most >= _AGREEMENT * tally.sum(axis=1)) & (most > own), tally.argmax(axis=1), labels)


DEFENCES: dict[str, Callable[..., Auditor | NeighbourVote]] = {"audit": Auditor, "knn": NeighbourVote}
