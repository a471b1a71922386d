"""Ways to repair training labels. Each is fitted to some samples once, and then repairs any labels."""

from collections.abc import Callable

import numpy as np

from bytewall.labels.auditing.auditors import auditor_for
from bytewall.labels.data.dataset import Dataset

_NEIGHBOURS = 10
_AGREEMENT = 0.5

Repair = Callable[[np.ndarray], np.ndarray]


def by_audit(dataset: Dataset, some: np.ndarray, seed: int) -> Repair:
    examine = auditor_for(dataset, some, seed)
    return lambda labels: examine(labels).suggestions()[0]


def by_neighbours(dataset: Dataset, some: np.ndarray, seed: int) -> Repair:
    """After Paudice, Muñoz-González and Lupu: take the label that enough of the neighbours share."""
    neighbours = neighbours_among(dataset, some)

    def repair(labels: np.ndarray) -> np.ndarray:
        theirs = np.sort(labels[neighbours])
        tally = (theirs[:, :, None] == theirs[:, None]).sum(axis=2)
        most, own = tally.max(axis=1), (theirs == labels[:, None]).sum(axis=1)
        commonest = theirs[np.arange(len(labels)), tally.argmax(axis=1)]
        return np.where((most >= _AGREEMENT * theirs.shape[1]) & (most > own), commonest, labels)

    return repair


def neighbours_among(dataset: Dataset, some: np.ndarray) -> np.ndarray:
    """Each sample's neighbours, nearest first: by the classifiers' features, or else by grams."""
    if dataset.features is None:
        from bytewall.rules.judging.likeness import Likeness

        return Likeness.of(dataset.sketches(some)).neighbours[:, :_NEIGHBOURS]
    from sklearn.neighbors import NearestNeighbors

    rows = dataset.rows[some]
    index = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows) - 1))
    return index.fit(dataset.features.table(rows)[rows]).kneighbors(return_distance=False)


DEFENCES = {"audit": by_audit, "knn": by_neighbours}
