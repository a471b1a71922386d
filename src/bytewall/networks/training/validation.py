"""A network's validation scores, and the threshold that they give."""

from dataclasses import dataclass

import numpy as np

from bytewall.corpus.near_copies import clusters_by_class, highest_of_each
from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.calibration import Calibration, calibrate
from bytewall.detectors.detector import Scored

_MOST_SET_ASIDE = 0.1  # of the benign files
# Benign files are distrusted only where they lie this much further from the rest than these are spread.
_GAP = 1.0


@dataclass(frozen=True)
class Validation:
    """`samples`, `scores` and `malicious` leave out the files that are `set_aside`."""

    samples: list[Sample]
    scores: np.ndarray
    malicious: np.ndarray
    calibration: Calibration
    set_aside: list[Sample]
    lost: list[Problem]

    @classmethod
    def of(cls, parts: list[Scored], fpr: float | None) -> "Validation":
        samples = [sample for part in parts for sample in part.samples]
        scores = np.concatenate([part.scores for part in parts])
        malicious = np.concatenate([part.malicious for part in parts])
        cluster = clusters_by_class(samples)
        distinct = highest_of_each(cluster, scores)
        doubted = distinct[_among_the_malicious(scores[distinct], malicious[distinct])]
        distrusted = np.isin(cluster, cluster[doubted])
        trusted = distinct[~(malicious | distrusted)[distinct]]
        paths = [samples[index].path for index in trusted]
        return cls(
            [samples[index] for index in np.flatnonzero(~distrusted)],
            scores[~distrusted],
            malicious[~distrusted],
            calibrate(scores[trusted], paths, fpr, set_aside=scores[doubted]),
            [samples[index] for index in np.flatnonzero(distrusted)],
            [problem for part in parts for problem in part.skipped],
        )


def _among_the_malicious(scores: np.ndarray, malicious: np.ndarray) -> np.ndarray:
    """The few benign files that score as malicious ones do, far above all the other benign files."""
    ranked = np.sort(scores[~malicious])[::-1]
    if not (malicious.any() and len(ranked)):
        return np.zeros(len(scores), bool)
    typical, lowest = np.quantile(scores[malicious], [0.5, 0.05])
    for count in range(int(_MOST_SET_ASIDE * len(ranked)), 0, -1):
        last, rest = ranked[count - 1], ranked[count:]
        spread = rest[0] - np.median(rest)
        if (
            last >= min(lowest, (typical + rest[0]) / 2)
            and last - rest[0] > _GAP * spread
            and rest[0] < lowest
        ):
            return ~malicious & (scores >= last)
    return np.zeros(len(scores), bool)
