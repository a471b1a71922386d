"""The threshold, and the rates that a set of scores gives at it."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.errors import BytewallError
from bytewall.results import Rate

TARGET_FPR = 0.001
# Keeps the benign file that sets the threshold below it on every path and device.
_CLEARANCE = 1e-3
# Some benign files share a library with one family alone, and match as its variants do. By default a
# handful may pass, and up to the last share if the threshold would else be out of most variants' reach.
_HANDFUL, _HANDFUL_SHARE, _MOST_PASSING = 4, 0.01, 0.02
# Of the benign labels that are set aside, about this share of all is right none the less.
_WRONGLY_SET_ASIDE, _MOST_WRONGLY_SET_ASIDE = 0.005, 3


@dataclass(frozen=True)
class Calibration:
    """`fpr` is the rate to expect on new benign files like the `files` that the threshold was set on."""

    threshold: float
    fpr: float
    files: int
    set_by: list[str]  # the highest benign files, down to the first that stays below the threshold


def calibrate(
    benign_scores: np.ndarray,
    paths: Sequence[str],
    fpr: float | None = None,
    *,
    natural: tuple[float, float] | None = None,
    set_aside: np.ndarray | None = None,
) -> Calibration:
    """The lowest threshold that gives `fpr` on new files, or the lowest rate that these scores resolve.

    Where they are too few to resolve the default rate, it stays in the scorer's `natural` range if it can.
    `set_aside` are the scores of files whose benign label is distrusted.
    """
    if not (files := len(benign_scores)):
        raise BytewallError("no benign file could be read, so no threshold can be set")
    order = np.argsort(-benign_scores, kind="stable")
    ranked = benign_scores[order].astype(np.float64) + _CLEARANCE
    doubtful = np.sort(set_aside if set_aside is not None else [])[::-1]
    doubtful = doubtful[: min(_MOST_WRONGLY_SET_ASIDE, int(_WRONGLY_SET_ASIDE * files))]
    passing = max(0, int((fpr or TARGET_FPR) * (files + 1)) - 1 - len(doubtful))
    threshold = ranked[passing]
    if natural is not None:
        lowest, highest = natural
        if fpr is None and passing < _HANDFUL:
            handful = min(_HANDFUL, int(_HANDFUL_SHARE * files))
            threshold = max(lowest, ranked[int(_MOST_PASSING * files)], min(ranked[handful], highest))
        elif fpr is None or fpr * (files + 1) < 1:
            threshold = max(lowest, threshold)
        threshold = np.float32(threshold)  # as exports hold it
    passed = int(np.count_nonzero(benign_scores >= threshold))
    expected = (passed + np.count_nonzero(doubtful >= threshold) + 1) / (files + 1)
    return Calibration(float(threshold), float(expected), files, [paths[i] for i in order[: passed + 1]])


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
    """The chance that a malicious file outscores a benign one. A tie counts half."""
    benign, positives = np.sort(scores[~malicious]), scores[malicious]
    if not (pairs := len(benign) * len(positives)):
        return float("nan")
    return float(
        (np.searchsorted(benign, positives) + np.searchsorted(benign, positives, "right")).sum() / 2 / pairs
    )
