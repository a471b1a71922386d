"""Index arithmetic that NumPy lacks."""

import numpy as np
from numpy.typing import NDArray

Indices = NDArray[np.int64]


def ranges(starts: Indices, counts: Indices) -> Indices:
    """`arange(start, start + count)` for each pair, concatenated."""
    ends = np.cumsum(counts)
    return np.repeat(starts - ends + counts, counts) + np.arange(ends[-1] if len(ends) else 0)


def runs(mask: np.ndarray) -> tuple[Indices, Indices]:
    """Where each run of true values starts and stops."""
    edges = np.flatnonzero(np.diff(mask, prepend=False, append=False))
    return edges[::2], edges[1::2]
