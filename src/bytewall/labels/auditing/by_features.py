"""The audit of opcode lists, and of the user's own matrix."""

from functools import partial

import numpy as np
from threadpoolctl import threadpool_limits

from bytewall.labels.auditing.findings import NEIGHBOURS_SHOWN, Findings
from bytewall.labels.auditing.inference import infer_families
from bytewall.labels.auditing.smoothing import Geometry
from bytewall.labels.data.dataset import Dataset


class FeatureAuditor:
    """It uses one thread: sums, and so borderline verdicts, would vary with the number of cores."""

    def __init__(self, dataset: Dataset, some: np.ndarray, seed: int) -> None:
        assert dataset.features is not None
        self._families = len(dataset.families)
        distinct, self._firsts, self._places = np.unique(
            dataset.rows[some], return_index=True, return_inverse=True
        )
        with threadpool_limits(1):
            self._geometries = [Geometry(view, seed) for view in dataset.features.audit_views(distinct)]

    def examine(self, labels: np.ndarray) -> Findings:
        with threadpool_limits(1):
            found = infer_families(self._geometries, self._places, labels, self._families)
        nearest = partial(self._nearest, found.geometry)
        return Findings(labels, found.candidates, found.probabilities, found.skill, nearest)

    def _nearest(self, geometry: Geometry, samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        points, similarities = geometry.nearest(self._places[samples], NEIGHBOURS_SHOWN + 1)
        neighbours = self._firsts[points]
        # Copies share a point, which is shown as its first copy. That copy itself is shown the second.
        seconds = np.minimum(neighbours + 1, len(self._places) - 1)
        is_itself = neighbours == samples[:, None]
        has_copy = (self._places[seconds] == points) & (seconds != neighbours)
        return np.where(is_itself, seconds, neighbours), similarities * (~is_itself | has_copy)
