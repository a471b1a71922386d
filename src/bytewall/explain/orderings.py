"""N-Ord and S-Ord (Wang et al. 2020): how few of the top-ranked bytes a verdict needs, and how few suffice.

Each follows a file's maliciousness, sigmoid(score - threshold), as its bytes are masked or restored in order
of attribution. Every step counts alike, and the area lies in [0, 1]: the smaller, the fewer bytes it took.
"""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np
import torch
from scipy.special import expit

from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.engine.packing import PADDING

# The share of a file that has been edited after each step. Verdicts turn early, so the steps start small.
SHARES = (1 / 1024, 1 / 256, 1 / 64, 1 / 16, 1 / 4)


def n_ord(
    files: OpenFiles, attributions: Sequence[np.ndarray], threshold: float, shares: Sequence[float] = SHARES
) -> np.ndarray:
    """For each file, the area under the curve as its most important bytes are replaced with padding."""
    padding = torch.full_like(files.packed.tokens, PADDING)
    return _area(files.copy(), padding, attributions, threshold, shares)


def s_ord(
    files: OpenFiles, attributions: Sequence[np.ndarray], threshold: float, shares: Sequence[float] = SHARES
) -> np.ndarray:
    """For each file, the area over the curve as its most important bytes are added to an all-padding file."""
    blank = OpenFiles.open(files.net, [np.full(length, PADDING, np.int16) for length in files.lengths])
    return 1 - _area(blank, files.packed.tokens, attributions, threshold, shares)


def _area(
    files: OpenFiles,
    source: torch.Tensor,
    attributions: Sequence[np.ndarray],
    threshold: float,
    shares: Sequence[float],
) -> np.ndarray:
    """Copy tokens from `source` into `files`, each step adding to the last."""
    rankings = [np.argsort(-own, kind="stable") for own in attributions]
    curve = [files.scores.copy()]
    for done, due in pairwise([0, *shares]):
        positions = files.positions(
            [np.sort(order[int(done * len(order)) : int(due * len(order))]) for order in rankings]
        )
        curve.append(files.patch(positions).write(source[files.packed.index(positions)]))
    return np.trapezoid(expit(np.array(curve, dtype=np.float64) - threshold), axis=0) / len(shares)
