"""The threshold of updated rules: the parent's, which was set on far more files than an update brings."""

from collections.abc import Sequence

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import Calibration, share
from bytewall.detectors.detector import Detector
from bytewall.progress import log


def standing_threshold(
    detector: Detector, benign: Sequence[Sample], scores: np.ndarray, fpr: float | None
) -> Calibration | None:
    """Its rate stands too, unless these out-of-sample scores belie it.

    None if there is no parent, or if another `fpr` is asked for.
    """
    parent = detector.training.get("started_from", {})
    if "calibrated_fpr" not in parent or fpr != parent.get("fpr"):
        return None
    unreported = scores[~detector.vouched_for(benign)]  # the reported were picked for their high scores
    promised, found = parent["calibrated_fpr"], share(unreported >= detector.threshold)
    if found.interval[0] > promised:
        log.warning(
            "%d of %d new benign files reach the threshold, more than its FPR of %.2f%% explains; "
            "`bytewall calibrate` sets a new one",
            *(found.count, found.total, 100 * promised),
        )
        promised = float(found)
    return Calibration(detector.threshold, promised, found.total, [])
