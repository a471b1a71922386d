"""One false-positive rate for a whole pool, since a lower threshold makes any model look more robust."""

from collections.abc import Sequence

from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import TARGET_FPR, Calibration, calibrate
from bytewall.detectors.detector import Detector
from bytewall.detectors.rates import detection_rates
from bytewall.networks.training.validation import Validation
from bytewall.training.trainer import trainer_of

# On a small corpus, `train` cannot resolve its target, and lets a few benign files pass.
_FEW_FILES, _MOST_BY_DEFAULT = 5, 0.01


def common_calibration(
    detector: Detector, samples: Sequence[Sample], fpr: float | None, *, may_lower: bool
) -> Calibration | None:
    """A threshold for `fpr`, or for `train`'s default rate. None if the model's own should stay.

    Unless it `may_lower`, only a threshold that clearly flags too many of the benign samples is replaced.
    """
    scored = detector.score_samples(samples)
    flagged = detection_rates(scored.scores, scored.malicious, detector.threshold).fpr
    limit = fpr or min(_MOST_BY_DEFAULT, max(TARGET_FPR, _FEW_FILES / (flagged.total + 1)))
    if not may_lower and flagged.interval[0] <= limit:
        return None
    if natural := trainer_of(detector.architecture).natural_thresholds:
        # As in training, a few benign files cannot lower it to almost nothing.
        benign = scored.only(each for each in scored.samples if not each.malicious)
        paths = [each.path for each in benign.samples]
        calibration = calibrate(benign.scores, paths, fpr, natural=natural)
    else:
        calibration = Validation.of([scored], fpr).calibration
    return calibration if may_lower or calibration.threshold > detector.threshold else None
