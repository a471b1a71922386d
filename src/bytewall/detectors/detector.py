"""A scorer with its threshold and its history."""

import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from bytewall.corpus.sample import SKETCH_BYTES, Problem, Sample
from bytewall.detectors.protocol import Scorer
from bytewall.detectors.readings import CHUNK_BYTES, Content, Reading
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.proofs.threat import Certificate
from bytewall.storage import StrPath

_LOWEST_PROMISE = 1e-7  # a model file may state any


def identities(samples: Iterable[Sample]) -> np.ndarray:
    """The first 60 bits of each digest: enough to recognise a sample, and small enough to store."""
    return np.array([int(sample.digest[:15], 16) for sample in samples], dtype=np.int64)


@dataclass(frozen=True)
class Footprints:
    """The files that a model has seen: their sketches, and which it has never trained on."""

    identities: np.ndarray = field(default_factory=lambda: identities([]))
    sketches: np.ndarray = field(default_factory=lambda: np.zeros((0, SKETCH_BYTES), np.uint8))
    held_out: np.ndarray = field(default_factory=lambda: np.zeros(0, bool))


@dataclass
class Scored:
    """The samples that could be read, with their scores."""

    samples: list[Sample]
    scores: np.ndarray
    certificates: list[Certificate | None]
    skipped: list[Problem]
    rules: dict[str, str] = field(default_factory=dict)  # by path: the one that gave the score
    trait_scores: dict[str, float] = field(default_factory=dict)  # by path
    suspicious: set[str] = field(default_factory=set)  # the paths whose trait score reaches its threshold

    @property
    def malicious(self) -> np.ndarray:
        return np.array([sample.malicious for sample in self.samples], dtype=bool)

    def only(self, samples: Iterable[Sample]) -> "Scored":
        wanted = set(samples)
        kept = [index for index, sample in enumerate(self.samples) if sample in wanted]
        certificates = [self.certificates[index] for index in kept]
        chosen = [self.samples[index] for index in kept]
        return replace(self, samples=chosen, scores=self.scores[kept], certificates=certificates)


@dataclass(eq=False)
class Detector:
    """A file is malicious when its score is at least `threshold`."""

    scorer: Scorer
    threshold: float = 0.0
    training: dict[str, Any] = field(default_factory=dict)
    seen: np.ndarray = field(default_factory=lambda: identities([]))  # trained or calibrated on
    footprints: Footprints = field(default_factory=Footprints)  # a seen file without one counts as trained on
    cleared: np.ndarray = field(default_factory=lambda: identities([]))  # its reported false positives
    benign_scores: np.ndarray = field(default_factory=lambda: np.zeros(0))  # those that set its threshold

    @property
    def architecture(self) -> str:
        return self.scorer.architecture

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Write it as a model file, with whatever `threshold` it has now."""
        from bytewall.detectors import model_file
        from bytewall.outputs.claims import claim_file

        if not math.isfinite(self.threshold):
            raise BytewallError(f"the threshold must be a finite number, not {self.threshold}")
        with claim_file(path, overwrite=overwrite):
            model_file.save(self, path)

    def score(self, contents: Iterable[Content]) -> np.ndarray:
        """The scores of files that are already in memory. Unlike `scan`, it takes any bytes."""
        scores = []
        for reading in self.scorer.read(Reading((content,)) for content in contents):
            if reading.error:
                raise reading.error
            scores.append(reading.score)
        return np.array(scores)

    def score_samples(self, samples: Sequence[Sample], *, certify: bool = False) -> Scored:
        readings = (Reading(sample.chunks(CHUNK_BYTES)) for sample in samples)
        results = self.scorer.read(readings, certify_at=self.threshold if certify else None)
        read, scores, certificates, skipped, rules = [], [], [], [], {}
        trait_scores, suspicious = {}, set()
        for sample, reading in zip(samples, results, strict=True):
            if reading.error:
                log.warning("skipped %s", reading.error)
                skipped.append(Problem.from_error(sample.path, reading.error))
            else:
                read.append(sample)
                scores.append(reading.score)
                certificates.append(reading.certificate)
                if reading.rule:
                    rules[sample.path] = reading.rule
                if reading.trait_score is not None:
                    trait_scores[sample.path] = reading.trait_score
                if reading.suspicious:
                    suspicious.add(sample.path)
        return Scored(read, np.array(scores), certificates, skipped, rules, trait_scores, suspicious)

    def remember(self, trained: Sequence[Sample], held_out: Sequence[Sample]) -> None:
        """Record files as seen. The `held_out` ones only set its threshold, or chose it among others."""
        from bytewall.corpus.near_copies import sketches_of

        samples, earlier = [*trained, *held_out], self.footprints
        known, firsts = np.unique(np.append(identities(samples), earlier.identities), return_index=True)
        self.footprints = Footprints(
            known,
            np.concatenate([sketches_of(samples), earlier.sketches])[firsts],
            np.append(np.arange(len(samples)) >= len(trained), earlier.held_out)[firsts],
        )
        self.seen = np.union1d(self.seen, known)

    def benign_evidence(self) -> np.ndarray:
        """The scores behind its promised FPR.

        If it has not kept them, the promise counts as the fewest files that could have given it. All that is
        known of those is that they are below the threshold, so their scores are minus infinity.
        """
        promised = (self.training.get("started_from", {}) | self.training).get("calibrated_fpr")
        if len(self.benign_scores) or not promised:
            return self.benign_scores
        return np.full(round(1 / np.clip(promised, _LOWEST_PROMISE, 1)) - 1, -np.inf)

    def has_seen(self, samples: Sequence[Sample]) -> np.ndarray:
        """Which of these very files it was trained or calibrated on."""
        return np.isin(identities(samples), self.seen)

    def only_calibrated_on(self, samples: Sequence[Sample]) -> np.ndarray:
        """Which of these very files it was only calibrated on."""
        return np.isin(identities(samples), self.footprints.identities[self.footprints.held_out])

    def was_reported(self, samples: Sequence[Sample]) -> np.ndarray:
        """Which of these were reported as false positives. Their benign label is never distrusted."""
        benign = np.array([not sample.malicious for sample in samples], bool)
        return benign & np.isin(identities(samples), self.cleared)

    def unseen(self, samples: Sequence[Sample], among: Sequence[Sample] = ()) -> list[Sample]:
        """The new files: it was trained or calibrated neither on them nor on a near-copy.

        A model of format version 1 has no sketches, so it looks for its own files here, and `among` these.
        """
        return self._unlike(self.seen, samples, among)

    def untrained(self, samples: Sequence[Sample], among: Sequence[Sample] = ()) -> list[Sample]:
        """As `unseen`, but including the files that it was only calibrated on."""
        held_out = self.footprints.identities[self.footprints.held_out]
        return self._unlike(np.setdiff1d(self.seen, held_out), samples, among)

    def _unlike(self, known: np.ndarray, samples: Sequence[Sample], among: Sequence[Sample]) -> list[Sample]:
        from bytewall.corpus.near_copies import near_any, sketches_of  # which a scan has no use for

        sketches = self.footprints.sketches[np.isin(self.footprints.identities, known)]
        if len(unsketched := np.setdiff1d(known, self.footprints.identities)):
            at_hand = [*samples, *among]
            sketches = np.concatenate(
                [sketches, sketches_of(at_hand)[np.isin(identities(at_hand), unsketched)]]
            )
        like = np.isin(identities(samples), known) | near_any(sketches_of(samples), sketches)
        return [sample for sample, is_like in zip(samples, like, strict=True) if not is_like]
