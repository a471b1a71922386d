"""The one proof: what the worst edits can take from a monotone score. It is set out in docs/proofs.md.

A cell is a run of offsets. An edit destroys the grams of the cells that it touches, and no others: those
of untouched cells are still in the file, wherever they have moved to.
"""

from bisect import bisect_left
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from bytewall.detectors.proofs.threat import (
    BLOCKS,
    EDIT_COUNTS,
    GRAM_BYTES,
    RADII,
    SMALL_EDIT_BYTES,
    Certificate,
)

# Far more than fp32 rounding differs between paths and devices.
ROUNDING_MARGIN = 1e-3
_MOST_CELLS = 4096
_NOTHING = Certificate(0.0, 0)


@dataclass(frozen=True)
class Allowance:
    """What the attacker gets on top of the threat, because the detector itself blanks some bytes."""

    blocks: int = 0
    block_bytes: int = 0
    small_edits: int = 0

    def reach(self, budget: float, cell_bytes: int) -> int:
        """The most that the blocks' lengths (last cell minus first) can sum to, for a budget in bytes."""
        blocks = BLOCKS + self.blocks
        # A block that touches cells i < j holds at least (j - i - 1) * cell_bytes - (GRAM_BYTES - 3) bytes.
        return (int(np.ceil(budget)) + self.block_bytes + (GRAM_BYTES - 3) * blocks) // cell_bytes + blocks


@dataclass(frozen=True)
class Evidence:
    """The cells that a score rests on, and the most that it loses when each is touched.

    That may depend on the attacker's means, so it is asked for by a radius's or an edit count's index.
    """

    cells: np.ndarray
    cell_bytes: int
    length: int
    block_losses: Callable[[int], np.ndarray]
    edit_losses: Callable[[int], np.ndarray]
    allowance: Allowance = Allowance()

    @classmethod
    def fixed(cls, offsets: np.ndarray, losses: np.ndarray, length: int) -> "Evidence":
        """Of grams at known offsets, whose losses are the same for any attacker."""
        return cls(offsets, 1, length, lambda _: losses, lambda _: losses)

    def worst_block_loss(self, radius: int) -> float:
        from bytewall.detectors.proofs.covering import heaviest_cover

        merged = max(1, self.length // (_MOST_CELLS * self.cell_bytes))
        cells, owners = np.unique(self.cells // merged, return_inverse=True)
        losses = np.bincount(owners, self.block_losses(radius))
        reach = self.allowance.reach(RADII[radius] * self.length, self.cell_bytes * merged)
        return losses[heaviest_cover(cells, losses, reach, BLOCKS + self.allowance.blocks)].sum()

    def worst_edit_loss(self, count: int) -> float:
        from bytewall.detectors.proofs.covering import heaviest_windows

        # The grams that one small edit touches start within this many cells of each other.
        span = -(-(SMALL_EDIT_BYTES + GRAM_BYTES - 2) // self.cell_bytes)
        cells, owners = np.unique(self.cells, return_inverse=True)
        losses = np.bincount(owners, self.edit_losses(count))
        return heaviest_windows(cells, losses, span, EDIT_COUNTS[count] + self.allowance.small_edits)


def certify(evidence: Evidence, fatal_loss: float, known: Certificate = _NOTHING) -> Certificate:
    """The most that the verdict survives, if it takes `fatal_loss` to turn it. `known` is already proved."""

    def most(steps: list[float], worst_loss: Callable[[int], float], proved: float) -> float:
        def fails(step: int) -> bool:
            return worst_loss(step) > fatal_loss - ROUNDING_MARGIN

        untried = steps.index(proved) + 1 if proved else 0
        if untried == len(steps) or fails(untried):
            return proved
        return steps[bisect_left(range(len(steps)), True, untried + 1, key=fails) - 1]

    return Certificate(
        most(RADII.tolist(), evidence.worst_block_loss, known.radius),
        int(most(list(EDIT_COUNTS), evidence.worst_edit_loss, known.scattered_edits)),
    )
