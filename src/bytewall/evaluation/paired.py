"""The difference between two models on the same files, with a 95% interval that uses the pairing."""

import math
from dataclasses import dataclass
from statistics import NormalDist

import numpy as np

from bytewall.detectors.rates import wins

_Z = NormalDist().inv_cdf(0.975)


@dataclass(frozen=True)
class Change:
    """The later model's figure less the earlier one's. All is NaN where there were no files."""

    value: float = math.nan
    low: float = math.nan
    high: float = math.nan


def rate_change(earlier: np.ndarray, later: np.ndarray) -> Change:
    """Of two models' flags, by Tango's score interval. It leaves out zero just when McNemar's test does."""
    if not (files := len(earlier)):
        return Change()
    gained, lost = int(np.sum(later & ~earlier)), int(np.sum(earlier & ~later))
    return Change((gained - lost) / files, -_upper_end(lost, gained, files), _upper_end(gained, lost, files))


def _upper_end(gained: int, lost: int, files: int) -> float:
    from scipy.optimize import brentq

    def room(change: float) -> float:
        linear = (2 * files - gained + lost) * change - gained - lost
        root = math.sqrt(max(0, linear**2 + 8 * files * lost * change * (1 - change)))
        losing = (root - linear) / (4 * files)  # the likeliest share of lost files, given this change
        variance = files * (2 * losing + change * (1 - change))
        return gained - lost - files * change + _Z * math.sqrt(max(0, variance))

    return 1.0 if gained == files else brentq(room, (gained - lost) / files + 1e-12, 1)


def auc_change(earlier: np.ndarray, later: np.ndarray, malicious: np.ndarray) -> Change:
    """Of two models' scores, by DeLong's method."""
    if min(np.sum(malicious), np.sum(~malicious)) < 2:
        return Change()
    changes = [
        (wins(later, own) - wins(earlier, own)) / np.count_nonzero(~own) for own in (malicious, ~malicious)
    ]
    value = float(changes[0].mean())
    reach = _Z * math.sqrt(sum(each.var(ddof=1) / len(each) for each in changes))
    return Change(value, max(-1, value - reach), min(1, value + reach))
