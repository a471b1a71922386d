"""Ways to repair training labels. Each is fitted to some samples once, and then repairs any labels."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from sklearn.neighbors import NearestNeighbors

from bytewall.corpus.near_copies import clusters
from bytewall.labels.auditing.inference import infer_families
from bytewall.labels.auditing.smoothing import Geometry
from bytewall.labels.data.dataset import Dataset
from bytewall.training.judging.judge import judge_labels
from bytewall.training.judging.likeness import Likeness

_NEIGHBOURS = 10
_AGREEMENT = 0.5
_REASONS = 5  # the neighbours that are shown for a suspect


@dataclass(frozen=True, eq=False)
class Findings:
    """A row for each sample: some `candidates` for its true family (-1 is none), and their `probabilities`.

    `skill` is the share of the labels that content explains. `nearest` gives some samples' neighbours, and
    their similarities, which are 0 where there is none.
    """

    labels: np.ndarray
    candidates: np.ndarray
    probabilities: np.ndarray
    skill: float
    nearest: Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]

    @property
    def wrong(self) -> np.ndarray:
        """The probability that each label is."""
        return 1 - (self.probabilities * (self.candidates == self.labels[:, None])).sum(axis=1)

    def suggestions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label, or the likeliest other if it is more likely wrong than right; and that one's chance."""
        others = np.where(self.candidates == self.labels[:, None], 0, self.probabilities)
        best = np.arange(len(others)), others.argmax(axis=1)
        return np.where((self.wrong > 0.5) & (others[best] > 0), self.candidates[best], self.labels), others[
            best
        ]


class Auditor:
    """It judges PE files by their grams, as training does, and other samples by their features."""

    def __init__(self, dataset: Dataset, some: np.ndarray, seed: int) -> None:
        self._dataset, self._some = dataset, some
        if not dataset.are_programs:
            assert dataset.features is not None
            distinct, self._firsts, self._places = np.unique(dataset.rows[some], True, True)
            self._geometries = [Geometry(view, seed) for view in dataset.features.audit_views(distinct)]

    def examine(self, labels: np.ndarray) -> Findings:
        dataset = self._dataset
        if dataset.are_programs:
            copies = clusters([dataset.samples[each] for each in self._some])
            judged = judge_labels(dataset.sketches(self._some), labels, copies)

            def nearest(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
                return judged.neighbours[samples, :_REASONS], judged.similarities[samples, :_REASONS]

            return Findings(labels, judged.candidates, judged.beliefs, judged.skill, nearest)
        found = infer_families(self._geometries, self._places, labels, len(dataset.families))
        nearest_points = partial(self._nearest_points, found.geometry)
        return Findings(labels, found.candidates, found.probabilities, found.skill, nearest_points)

    def repair(self, labels: np.ndarray) -> np.ndarray:
        return self.examine(labels).suggestions()[0]

    def _nearest_points(self, geometry: Geometry, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, similarities = geometry.nearest(self._places[samples], _REASONS + 1)
        neighbours = self._firsts[points]
        # Copies are one point, and its first stands for it. For that one, the next does if there is any.
        seconds = np.minimum(neighbours + 1, len(self._places) - 1)
        is_itself = neighbours == samples[:, None]
        has_copy = (self._places[seconds] == points) & (seconds != neighbours)
        return np.where(is_itself, seconds, neighbours), similarities * (~is_itself | has_copy)


class NeighbourVote:
    """After Paudice, Muñoz-González and Lupu: take the label that enough of the neighbours share."""

    def __init__(self, dataset: Dataset, some: np.ndarray, seed: int) -> None:
        self._neighbours = neighbours_among(dataset, some)

    def repair(self, labels: np.ndarray) -> np.ndarray:
        theirs = np.sort(labels[self._neighbours])
        tally = (theirs[:, :, None] == theirs[:, None]).sum(axis=2)
        most, own = tally.max(axis=1), (theirs == labels[:, None]).sum(axis=1)
        commonest = theirs[np.arange(len(labels)), tally.argmax(axis=1)]
        return np.where((most >= _AGREEMENT * theirs.shape[1]) & (most > own), commonest, labels)


def neighbours_among(dataset: Dataset, some: np.ndarray) -> np.ndarray:
    """By the table that classifiers get, or else by grams. The nearest come first."""
    if dataset.features is None:
        return Likeness.of(dataset.sketches(some)).neighbours[:, :_NEIGHBOURS]
    rows = dataset.rows[some]
    index = NearestNeighbors(n_neighbors=min(_NEIGHBOURS, len(rows) - 1))
    return index.fit(dataset.features.table(rows)[rows]).kneighbors(return_distance=False)


DEFENCES: dict[str, Callable[..., Auditor | NeighbourVote]] = {"audit": Auditor, "knn": NeighbourVote}
