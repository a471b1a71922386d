"""The threshold that gives a wanted false-positive rate (FPR), from the scores of benign files."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np

from bytewall.errors import BytewallError

TARGET_FPR = 0.001
# Keeps the benign file that sets the threshold below it on every path and device.
_CLEARANCE = 1e-3
# Some benign programs share a library with one family alone, and score as its variants do. Among a few
# hundred files, one such would decide the default rate. So a handful may pass, if they are a small share.
HANDFUL, _HANDFUL_SHARE = 4, 0.01
# A few of the files whose benign label is distrusted are benign after all, and so count as false positives.
_WRONGLY_SET_ASIDE_SHARE, _MOST_WRONGLY_SET_ASIDE = 0.005, 3
_BY_CHANCE = 0.025  # as at one end of a 95% interval


@dataclass(frozen=True)
class Calibration:
    """`fpr` is the rate to expect on new benign files like the `files` that the threshold was set on.

    It is None if there were none to measure it on.
    """

    threshold: float
    fpr: float | None
    files: int
    set_by: list[str]  # the highest benign files, down to the first that stays below the threshold
    # Those of the `files`, which the model keeps so that later evidence adds to them.
    scores: np.ndarray = field(default_factory=lambda: np.zeros(0), repr=False, compare=False)


def calibrate(
    benign_scores: np.ndarray,
    paths: Sequence[str],
    fpr: float | None = None,
    *,
    natural: tuple[float, float] | None = None,
    set_aside: np.ndarray | None = None,
) -> Calibration:
    """The lowest threshold that gives `fpr` on new files, or the lowest rate that these scores resolve.

    By default it stays in the scorer's `natural` range, if that has one.
    `set_aside` are the scores of files whose benign label is distrusted.
    """
    if not (files := len(benign_scores)):
        raise BytewallError("no benign file could be read, so no threshold can be set")
    order = np.argsort(-benign_scores, kind="stable")
    letting_pass = benign_scores[order].astype(np.float64) + _CLEARANCE  # so many files as the index says
    doubtful = np.sort(set_aside if set_aside is not None else [])[::-1]
    doubtful = doubtful[: min(_MOST_WRONGLY_SET_ASIDE, int(_WRONGLY_SET_ASIDE_SHARE * files))]
    # A new file is as likely to take any of the `files + 1` ranks, so k passing files mean a rate of k + 1.
    allowed = max(0, int((fpr or TARGET_FPR) * (files + 1)) - 1 - len(doubtful))
    threshold = letting_pass[allowed]
    if natural is not None:
        if fpr is None:
            handful = min(HANDFUL, int(_HANDFUL_SHARE * files))
            threshold = np.clip(letting_pass[max(allowed, handful)], *natural)
        elif fpr * (files + 1) < 1:
            threshold = max(natural[0], threshold)
        threshold = np.float32(threshold)  # as exports hold it
    passed = int(np.count_nonzero(benign_scores >= threshold))
    expected = (passed + np.count_nonzero(doubtful >= threshold) + 1) / (files + 1)
    set_by = [paths[index] for index in order[: passed + 1]]
    return Calibration(float(threshold), float(expected), files, set_by, benign_scores)


def kept(threshold: float, earlier_scores: np.ndarray, new_scores: np.ndarray) -> Calibration:
    """The rate of a threshold that stays, by the earlier benign files and the new ones together."""
    scores = np.append(earlier_scores, new_scores)
    return Calibration(threshold, expected_fpr(scores, threshold), len(scores), [], scores)


def expected_fpr(benign_scores: np.ndarray, threshold: float) -> float:
    return (int(np.count_nonzero(benign_scores >= threshold)) + 1) / (len(benign_scores) + 1)


def clearly_exceed(benign_scores: np.ndarray, threshold: float, fpr: float) -> bool:
    """Whether more of them reach the threshold than chance explains at that rate, by the binomial test."""
    from scipy.special import bdtrc

    flagged = np.count_nonzero(benign_scores >= threshold)
    return bool(bdtrc(flagged - 1, len(benign_scores), fpr) < _BY_CHANCE)
