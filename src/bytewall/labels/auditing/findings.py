"""What an audit finds, whichever evidence it goes by."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.near_copies import clusters
from bytewall.labels.data.dataset import Dataset

NEIGHBOURS_SHOWN = 5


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
        """The probability that each label is wrong."""
        return 1 - (self.probabilities * (self.candidates == self.labels[:, None])).sum(axis=1)

    def suggestions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label, or the likeliest other if it is more likely wrong than right; and that one's chance."""
        others = np.where(self.candidates == self.labels[:, None], 0, self.probabilities)
        best = np.arange(len(others)), others.argmax(axis=1)
        is_suspect = (self.wrong > 0.5) & (others[best] > 0)
        return np.where(is_suspect, self.candidates[best], self.labels), others[best]


Auditor = Callable[[np.ndarray], Findings]  # it takes a label for each of its samples


def auditor_for(dataset: Dataset, some: np.ndarray, seed: int) -> Auditor:
    """PE files are judged by their grams, as in training, and other samples by their features."""
    if dataset.are_programs:
        return _by_grams(dataset, some)
    # Loading scikit-learn takes as long as the audit of 2,000 PE files.
    from bytewall.labels.auditing.by_features import FeatureAuditor

    return FeatureAuditor(dataset, some, seed).examine


def _by_grams(dataset: Dataset, some: np.ndarray) -> Auditor:
    from bytewall.rules.judging.judge import judge_labels

    sketches, copies = dataset.sketches(some), clusters([dataset.samples[each] for each in some])

    def examine(labels: np.ndarray) -> Findings:
        judged = judge_labels(sketches, labels, copies)

        def nearest(samples: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
            shown = np.s_[samples, :NEIGHBOURS_SHOWN]
            return judged.neighbours[shown], judged.similarities[shown]

        return Findings(labels, judged.candidates, judged.beliefs, judged.skill, nearest)

    return examine
