"""The threshold of rules, from the scores that benign files would get if their whole group were new."""

from dataclasses import replace

import numpy as np

from bytewall.corpus.near_copies import clusters, highest_of_each
from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import (
    HANDFUL,
    TARGET_FPR,
    Calibration,
    calibrate,
    clearly_exceed,
    expected_fpr,
    kept,
)
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.rules.learning.voting import VOTED_SCORE
from bytewall.rules.ruleset import NATURAL_THRESHOLDS


def set_threshold(
    detector: Detector, benign: list[Sample], scores: np.ndarray, fpr: float | None
) -> Calibration:
    # An earlier model's rules were made to miss the benign files that it has trained on.
    untrained = set(detector.untrained(benign))
    numbers = np.flatnonzero([sample in untrained for sample in benign])
    numbers = numbers[highest_of_each(clusters([benign[number] for number in numbers]), scores[numbers])]
    files, scores = [benign[number] for number in numbers], scores[numbers]
    if inherited := _inherited(detector, files, scores, fpr):
        return inherited
    if not files:
        if fpr:
            raise BytewallError(
                "--fpr needs benign files that the model has not trained on; add some, or omit it"
            )
        return Calibration(NATURAL_THRESHOLDS[0], None, 0, [])
    # Among few files, the highest are those that share code with a family. They would raise the threshold to
    # the top of its range, at every family's cost, and still be flagged.
    are_few = fpr is None and TARGET_FPR * len(files) < HANDFUL
    natural = NATURAL_THRESHOLDS[0], NATURAL_THRESHOLDS[0 if are_few else 1]
    return calibrate(scores, [each.path for each in files], fpr, natural=natural)


def counting_voted(calibration: Calibration, benign_scores: np.ndarray) -> Calibration:
    """Unless a rate is asked for, voted rules' false positives raise the promised rate, not the threshold."""
    if calibration.threshold > VOTED_SCORE:
        log.warning("no voted rule reaches the threshold, so none proves anything; a higher --fpr lowers it")
    if calibration.fpr is None:
        return calibration
    return replace(calibration, fpr=max(calibration.fpr, expected_fpr(benign_scores, calibration.threshold)))


def _inherited(
    detector: Detector, benign: list[Sample], scores: np.ndarray, fpr: float | None
) -> Calibration | None:
    """An update keeps its parent's threshold, which was set on far more files than an update brings.

    Its rate is that of the parent's benign files and these together. None if there is no parent, or if
    another `fpr` is asked for.
    """
    parent = detector.training.get("started_from", {})
    if "calibrated_fpr" not in parent or fpr != parent.get("fpr"):
        return None
    is_reported, promised = detector.was_reported(benign), parent["calibrated_fpr"]
    unreported = scores[~is_reported]  # the reported were picked for their high scores
    if promised and clearly_exceed(unreported, detector.threshold, promised):
        log.warning(
            "%d of %d new benign files reach the threshold, more than its FPR of %.2f%% explains; "
            "`bytewall calibrate` sets a new one",
            *(np.count_nonzero(unreported >= detector.threshold), len(unreported), 100 * promised),
        )
    pooled = kept(
        detector.threshold, detector.benign_evidence(), scores[~is_reported & ~detector.has_seen(benign)]
    )
    if not pooled.files:
        return replace(pooled, fpr=promised)
    if is_reported.any():  # without its highest files, the rest cannot show a lower rate
        return replace(pooled, fpr=max(promised or 0, pooled.fpr or 0))
    return pooled
