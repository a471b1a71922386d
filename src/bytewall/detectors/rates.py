"""What a set of scores says about a detector: its rates at a threshold, and its AUC."""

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


def wins(scores: np.ndarray, chosen: np.ndarray) -> np.ndarray:
    """For each chosen file, how many of the other files it outscores. A tie counts half."""
    others, own = np.sort(scores[~chosen]), scores[chosen]
    return (np.searchsorted(others, own) + np.searchsorted(others, own, "right")) / 2
