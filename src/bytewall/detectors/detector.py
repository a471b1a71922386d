"""A scorer with its threshold and its history."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.proofs.threat import Certificate
from bytewall.detectors.protocol import Scorer
from bytewall.detectors.readings import CHUNK_BYTES, Content, Reading
from bytewall.progress import log


def identities(samples: Iterable[Sample]) -> np.ndarray:
    """The first 60 bits of each digest: enough to recognise a sample, and small enough to store."""
    return np.array([int(sample.digest[:15], 16) for sample in samples], dtype=np.int64)


@dataclass
class Scored:
    """The samples that could be read, with their scores."""

    samples: list[Sample]
    scores: np.ndarray
    certificates: list[Certificate | None]
    skipped: list[Problem]

    @property
    def malicious(self) -> np.ndarray:
        return np.array([sample.malicious for sample in self.samples], dtype=bool)


@dataclass(eq=False)
class Detector:
    """A file is malicious when its score is at least `threshold`."""

    scorer: Scorer
    threshold: float = 0.0
    training: dict[str, Any] = field(default_factory=dict)
    seen: np.ndarray = field(default_factory=lambda: identities([]))  # trained or calibrated on
    benign_summary: np.ndarray | None = None  # what a network's explanations stand against

    @property
    def architecture(self) -> str:
        return self.scorer.architecture

    def score(self, contents: Iterable[Content]) -> np.ndarray:
        """The scores of files that are already in memory. Unlike `scan`, it takes any bytes."""
        scores = []
        for reading in self.scorer.read(Reading([content]) for content in contents):
            if reading.error:
                raise reading.error
            scores.append(reading.score)
        return np.array(scores)

    def score_samples(self, samples: Sequence[Sample], *, certify: bool = False) -> Scored:
        readings = (Reading(sample.chunks(CHUNK_BYTES)) for sample in samples)
        results = self.scorer.read(readings, certify_at=self.threshold if certify else None)
        read, scores, certificates, skipped = [], [], [], []
        for sample, reading in zip(samples, results, strict=True):
            if reading.error:
                log.warning("skipped %s", reading.error)
                skipped.append(Problem.from_error(sample.path, reading.error))
            else:
                read.append(sample)
                scores.append(reading.score)
                certificates.append(reading.certificate)
        return Scored(read, np.array(scores), certificates, skipped)

    def unseen(self, samples: Sequence[Sample]) -> list[Sample]:
        known = np.isin(identities(samples), self.seen)
        return [sample for sample, seen in zip(samples, known, strict=True) if not seen]
