"""The stretches of a file that hold the most attribution."""

from collections.abc import Iterator

import numpy as np


def top_blocks(attributions: np.ndarray, size: int) -> Iterator[int]:
    """The starts of non-overlapping blocks of `size` bytes, by falling total attribution."""
    running = np.zeros(len(attributions) + 1)
    np.cumsum(attributions, out=running[1:], dtype=np.float64)
    totals = running[size:] - running[:-size]
    while len(totals) and totals[start := int(totals.argmax())] > -np.inf:
        yield start
        totals[max(0, start - size + 1) : start + size] = -np.inf
