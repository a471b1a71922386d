"""What each file is to the training."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.rules.judging.doubts import Doubts
from bytewall.rules.learning.grouping import groups_of
from bytewall.rules.learning.sketches import Sketches


@dataclass(frozen=True)
class Roles:
    """Each array has a value for each file. A file whose label is not `trusted` plays no part."""

    malicious: np.ndarray
    training: np.ndarray
    trusted: np.ndarray
    chances: np.ndarray  # that the label is wrong
    groups: np.ndarray  # a number that the file shares with its family, or with related benign files

    @classmethod
    def of(
        cls,
        samples: Sequence[Sample],
        training_files: int,
        sketches: Sketches,
        vouched: np.ndarray,
        contradicted: np.ndarray,
    ) -> "Roles":
        """The user has `vouched` for some labels, and an earlier model has `contradicted` others."""
        malicious = np.array([sample.malicious for sample in samples])
        doubts = Doubts.of(samples, sketches, vouched)
        trusted = ~(doubts.distrusted | contradicted)
        training = np.arange(len(samples)) < training_files
        return cls(malicious, training, trusted, doubts.chances, groups_of(samples, sketches, trusted))

    @property
    def teaching(self) -> np.ndarray:
        return self.training & self.trusted & self.malicious

    @property
    def vetoing(self) -> np.ndarray:
        return self.training & self.trusted & ~self.malicious

    def by_group(self, files: np.ndarray) -> list[np.ndarray]:
        """These numbers of files, group by group. Each group keeps their order."""
        files = files[np.argsort(self.groups[files], kind="stable")]
        return np.split(files, np.flatnonzero(np.diff(self.groups[files])) + 1) if len(files) else []
