"""What a set of scores says about a detector: its rates at a threshold, and its AUC."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.results import Rate


@dataclass(frozen=True)
class Detection:
    tpr: Rate
    fpr: Rate


def detection_rates(scores: np.ndarray, malicious: np.ndarray, threshold: float) -> Detection:
    flagged = scores >= threshold
    return Detection(share(flagged[malicious]), share(flagged[~malicious]))


def share(hits: np.ndarray) -> Rate:
    return Rate(int(np.sum(hits)), np.size(hits))


def auc(scores: np.ndarray, malicious: np.ndarray) -> float:
    """The chance that a malicious file outscores a benign one. NaN if a class is missing."""
    pairs = np.count_nonzero(malicious) * np.count_nonzero(~malicious)
    return float(wins(scores, malicious).sum() / pairs) if pairs else float("nan")


def roc_curve(benign: Sequence[float], malicious: Sequence[float]) -> list[np.ndarray]:
    """The FPR and the TPR with each score as the threshold, from the highest down."""
    thresholds = np.unique([*benign, *malicious])[::-1]
    return [1 - np.searchsorted(np.sort(scores), thresholds) / len(scores) for scores in (benign, malicious)]


def wins(scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each chosen file, how many of the other files it outscores. A tie counts half."""
    others, own = np.sort(scores[~chosen]), scores[chosen]
    return (np.searchsorted(others, own) + np.searchsorted(others, own, "right")) / 2
