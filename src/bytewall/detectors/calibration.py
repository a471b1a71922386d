"""The threshold, and the rates that a set of scores gives at it."""

from dataclasses import dataclass

import numpy as np

from bytewall.results import Rate

TARGET_FPR = 0.001
# Keeps the benign file that sets the threshold below it on every path and device.
_CLEARANCE = 1e-3


def resolved_fpr(benign_files: int) -> float:
    """The target, or the false-positive rate to expect above the highest of too few benign scores."""
    return max(TARGET_FPR, 1 / (benign_files + 1))


def calibrate(benign_scores: np.ndarray) -> float:
    """The lowest threshold whose expected false-positive rate on new files is `resolved_fpr` or less."""
    rank = max(1, int(TARGET_FPR * (len(benign_scores) + 1)))
    return float(np.sort(benign_scores)[-rank]) + _CLEARANCE


@dataclass(frozen=True)
class Detection:
    tpr: Rate
    fpr: Rate


def detection_rates(scores: np.ndarray, malicious: np.ndarray, threshold: float) -> Detection:
    flagged = scores >= threshold
    return Detection(share(flagged[malicious]), share(flagged[~malicious]))


def share(hits: np.ndarray) -> Rate:
    return Rate(int(np.sum(hits)), np.size(hits))
