"""What a certificate is about: the edits that it covers."""

from dataclasses import dataclass

import numpy as np

GRAM_BYTES = 8
BLOCKS = 5
SMALL_EDIT_BYTES = 56
RADII = np.arange(1, 21) / 200  # the shares that are tried: up to 10%
EDIT_COUNTS = (1, 2, 5, 10, 20, 50, 100)


@dataclass(frozen=True)
class Threat:
    """Up to `places` stretches are replaced. `size` is the bytes of each or, if it is `shared`, of all."""

    places: int
    size: int
    shared: bool = False

    @classmethod
    def blocks(cls, budget: float, length: int) -> "Threat":
        return cls(BLOCKS, int(budget * length), shared=True)

    @classmethod
    def small_edits(cls, count: int) -> "Threat":
        return cls(count, SMALL_EDIT_BYTES)


@dataclass(frozen=True)
class Certificate:
    """What the verdict "malicious" is proved to survive, besides any amount of appending.

    `radius` is the share of the file that may be replaced, in up to `BLOCKS` blocks, by anything of any
    length. `scattered_edits` is how many places of up to `SMALL_EDIT_BYTES` may be replaced instead.
    """

    radius: float
    scattered_edits: int
