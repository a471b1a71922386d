"""What a set of scores says about detection, as a whole and by family, month and size."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from datetime import UTC, datetime, timedelta
from itertools import compress, pairwise

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, TEST, TRAIN, VALIDATION
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.rates import Detection, auc, detection_rates, share
from bytewall.evaluation.results import (
    KNOWN_FAMILY,
    NEAR_COPY,
    NEW_FAMILY,
    Detecting,
    FileScore,
    SizeBand,
    Verdicts,
)
from bytewall.results import Rate

FPRS = (0.0001, 0.001, 0.01, 0.05)
_SIZE_EDGES = (0, 32 << 10, 128 << 10, 512 << 10, None)
_EPOCH = datetime.fromtimestamp(0, UTC)


def measure_detection(detector: Detector, scored: Scored) -> Detecting:
    """Either class may be missing."""
    scores, malicious, threshold = scored.scores, scored.malicious, detector.threshold

    def rates_by(keys: Iterable[str | None]) -> dict[str, Detection]:
        members = defaultdict(list)
        for index, key in enumerate(keys):
            if key:
                members[key].append(index)
        return {
            key: detection_rates(scores[at], malicious[at], threshold) for key, at in sorted(members.items())
        }

    rates = detection_rates(scores, malicious, threshold)
    families = rates_by(each.family if each.malicious else None for each in scored.samples)
    kinds = _kinds(scored.samples, detector.training.get("families"))
    return Detecting(
        architecture=detector.architecture,
        threshold=threshold,
        tpr=rates.tpr,
        fpr=rates.fpr,
        auc=auc(scores, malicious),
        tpr_at={f"{fpr:g}": tpr_at(scores, malicious, fpr) for fpr in FPRS},
        by_family={family: each.tpr for family, each in families.items()},
        by_month=rates_by(month_of(each.date) for each in scored.samples),
        by_size=_by_size(scored, threshold),
        verdicts=_verdicts(scored, kinds, threshold),
        trait_auc=_trait_auc(scored, kinds != KNOWN_FAMILY),
        calibrated_fpr=detector.training.get("calibrated_fpr"),
        trained_until=detector.training.get("trained_until"),
        benign_scores=scores[~malicious].tolist(),
        malicious_scores=scores[malicious].tolist(),
    )


def _kinds(samples: list[Sample], trained_on: list[str] | None) -> np.ndarray:
    """A model that was trained without family names, or by an earlier Bytewall, has no list of them."""
    known = set(trained_on or ())

    def kind(sample: Sample) -> str:
        if not sample.malicious:
            return BENIGN
        if not (known and sample.family):
            return MALICIOUS
        return KNOWN_FAMILY if sample.family in known else NEW_FAMILY

    return np.array([kind(sample) for sample in samples], str)


def _verdicts(scored: Scored, kinds: np.ndarray, threshold: float) -> dict[str, Verdicts]:
    flagged = scored.scores >= threshold
    suspicious = np.array([each.path in scored.suspicious for each in scored.samples], bool) & ~flagged
    return {
        kind: Verdicts(share(flagged[kinds == kind]), share(suspicious[kinds == kind]))
        for kind in (KNOWN_FAMILY, NEW_FAMILY, MALICIOUS, BENIGN)
        if kind in kinds
    }


def _trait_auc(scored: Scored, chosen: np.ndarray) -> float | None:
    if not scored.trait_scores:
        return None
    scores = np.array([scored.trait_scores[each.path] for each in scored.samples])
    return auc(scores[chosen], scored.malicious[chosen])


def tpr_at(scores: np.ndarray, malicious: np.ndarray, fpr: float) -> Rate | None:
    """At the lowest threshold that flags at most `fpr` of the benign files. None if one alone is more."""
    benign = np.sort(scores[~malicious])[::-1]
    allowed = int(round(fpr * len(benign), 6))
    return share(scores[malicious] > benign[allowed]) if allowed else None


def day_of(date: float | None) -> str | None:
    return None if date is None else (_EPOCH + timedelta(seconds=date)).date().isoformat()


def month_of(date: float | None) -> str | None:
    return (day := day_of(date)) and day[:7]


def _by_size(scored: Scored, threshold: float) -> list[SizeBand]:
    sizes, malicious = np.array([sample.size for sample in scored.samples]), scored.malicious
    bands = []
    for smallest, largest in pairwise(_SIZE_EDGES):
        inside = (sizes >= (smallest or 0)) & (sizes < (largest or np.inf))
        rates = detection_rates(scored.scores[inside], malicious[inside], threshold)
        bands.append(SizeBand(smallest or 0, largest, rates.tpr, rates.fpr))
    return bands


def splits_of(detector: Detector, samples: list[Sample]) -> dict[Sample, str]:
    """What each file is to the model, whatever a label file says: only new ones are test files."""
    met = list(compress(samples, detector.has_seen(samples)))
    splits = dict.fromkeys(samples, NEAR_COPY) | dict.fromkeys(detector.unseen(samples), TEST)
    return (
        splits
        | dict.fromkeys(met, TRAIN)
        | dict.fromkeys(compress(met, detector.only_calibrated_on(met)), VALIDATION)
    )


def file_scores(scored: Scored, splits: dict[Sample, str], threshold: float) -> Iterator[FileScore]:
    for each, score in zip(scored.samples, scored.scores.tolist(), strict=True):
        flagged = score >= threshold
        rule = scored.rules.get(each.path) if flagged else None
        about = each.path, each.malicious, each.family, month_of(each.date), splits[each]
        suspicious = not flagged and each.path in scored.suspicious
        yield FileScore(*about, score, flagged, rule, scored.trait_scores.get(each.path), suspicious)


def mistakes(files: Iterable[FileScore]) -> tuple[list[FileScore], list[FileScore]]:
    """Among the test files, the missed ones and the false positives. The worst come first."""
    wrong = [each for each in files if each.split == TEST and each.flagged != each.malicious]
    wrong.sort(key=lambda each: (each.score if each.malicious else -each.score, each.path))
    return [each for each in wrong if each.malicious], [each for each in wrong if not each.malicious]
