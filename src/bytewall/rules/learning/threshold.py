"""The threshold of rules, from out-of-sample scores of the benign training and validation files."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bytewall.corpus.near_copies import highest_of_each
from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import Calibration, calibrate, clearly_exceed, kept
from bytewall.detectors.detector import Detector
from bytewall.detectors.rates import share
from bytewall.progress import log
from bytewall.rules.learning.learner import Roles
from bytewall.rules.learning.voting import VOTED_SCORE
from bytewall.rules.ruleset import NATURAL_THRESHOLDS


def set_threshold(
    detector: Detector, samples: list[Sample], scores: np.ndarray, roles: Roles, fpr: float | None
) -> Calibration:
    # An earlier model's rules were made to miss the benign files that it has trained on.
    benign = [samples[number] for number in np.flatnonzero(roles.readable & ~roles.malicious)]
    untrained = set(detector.untrained(benign))
    numbers = np.flatnonzero([sample in untrained for sample in samples])
    numbers = numbers[highest_of_each(roles.first_copies[numbers], scores[numbers])]
    trusted, doubtful = numbers[~roles.distrusted[numbers]], scores[numbers[roles.distrusted[numbers]]]
    files = [samples[number] for number in trusted]
    return inherited_threshold(detector, files, scores[trusted], fpr) or calibrate(
        scores[trusted], [each.path for each in files], fpr, natural=NATURAL_THRESHOLDS, set_aside=doubtful
    )


def counting_voted(calibration: Calibration, benign_scores: np.ndarray) -> Calibration:
    """Unless a rate is asked for, voted rules' false positives raise the promised rate, not the threshold."""
    if calibration.threshold > VOTED_SCORE:
        log.warning("no voted rule reaches the threshold, so none proves anything; a higher --fpr lowers it")
    passing = np.count_nonzero(benign_scores >= calibration.threshold)
    return replace(calibration, fpr=max(calibration.fpr or 0, (passing + 1) / (len(benign_scores) + 1)))


def inherited_threshold(
    detector: Detector, benign: Sequence[Sample], scores: np.ndarray, fpr: float | None
) -> Calibration | None:
    """An update keeps its parent's threshold, which was set on far more files than an update brings.

    Its rate is that of the parent's benign files and these together. None if there is no parent, or if
    another `fpr` is asked for.
    """
    parent = detector.training.get("started_from", {})
    if "calibrated_fpr" not in parent or fpr != parent.get("fpr"):
        return None
    unreported = scores[~detector.was_reported(benign)]  # the reported were picked for their high scores
    promised, found = parent["calibrated_fpr"], share(unreported >= detector.threshold)
    if promised and clearly_exceed(unreported, detector.threshold, promised):
        log.warning(
            "%d of %d new benign files reach the threshold, more than its FPR of %.2f%% explains; "
            "`bytewall calibrate` sets a new one",
            *(found.count, found.total, 100 * promised),
        )
    new = scores[~detector.was_reported(benign) & ~detector.has_seen(benign)]
    pooled = kept(detector.threshold, detector.benign_evidence(), new)
    if len(unreported) < len(scores):  # without its highest files, the rest cannot show a lower rate
        return replace(pooled, fpr=max(promised or 0, pooled.fpr or 0))
    return pooled
