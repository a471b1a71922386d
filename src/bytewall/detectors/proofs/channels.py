"""The evidence of a score that sums max-pooled channels, as the certified network's does."""

from collections.abc import Callable, Sequence
from importlib import import_module

import numpy as np

from bytewall.detectors.proofs.certificate import ROUNDING_MARGIN, Allowance, Evidence, certify
from bytewall.detectors.proofs.threat import (
    BLOCKS,
    EDIT_COUNTS,
    GRAM_BYTES,
    RADII,
    SMALL_EDIT_BYTES,
    Certificate,
)

TILE_BYTES = SMALL_EDIT_BYTES + GRAM_BYTES  # so that a small edit touches at most two cells
PIECE_CELL_BYTES = 4096
_MOST_CELLS = 1024
# Moving the PE header moves the two masked fields, which then zero two places of a 90-byte stretch.
_MOVED_MASK = Allowance(blocks=1, block_bytes=90, small_edits=2)

# Activations [..., channels] -> what each adds to the score: rising, and zero at minus infinity.
Strength = Callable[[np.ndarray], np.ndarray]


def discount(tiles: np.ndarray, length: int, masked: Sequence[int]) -> None:
    """Void the tiles that read padding or a masked byte: they can change without being edited."""
    tiles[max(0, (length - GRAM_BYTES + 1) // TILE_BYTES) :] = -np.inf
    for offset in masked:
        tiles[max(0, offset - GRAM_BYTES + 1) // TILE_BYTES : offset // TILE_BYTES + 1] = -np.inf


def coarsen(cells: np.ndarray, factor: int) -> np.ndarray:
    whole = len(cells) // factor * factor
    merged = cells[:whole].reshape(-1, factor, cells.shape[1]).max(1) if factor > 1 else cells
    return merged if whole == len(cells) else np.vstack([merged, cells[whole:].max(0)])


class _Bound:
    """Which cell stands for each channel in the lower bound, for each of some ascending budgets in bytes.

    A channel keeps its best cell unless the edits touch it, and never falls below its floor: the best
    cell that they cannot destroy together with all better ones. The score is a sum over channels, so the
    worst edits are those that touch the best cells with the most to lose.
    """

    def __init__(self, cells: np.ndarray, cell_bytes: int, budgets: np.ndarray, strength: Strength) -> None:
        self.factor = 1 << ((len(cells) - 1) // _MOST_CELLS).bit_length()
        merged = coarsen(cells, self.factor)
        self.channels = np.ascontiguousarray(merged.T)
        self.covering = import_module("bytewall.detectors.proofs.covering")
        self.blocks, self.cell_bytes = BLOCKS + _MOVED_MASK.blocks, cell_bytes * self.factor
        self.reaches = np.array([_MOVED_MASK.reach(budget, self.cell_bytes) for budget in budgets])
        self.tops = self.channels.argmax(1)
        self.floors = self.covering.first_uncovered(self.channels, self.reaches, self.blocks)
        strengths = strength(self.values(np.vstack([self.tops, self.floors])))
        self.top_strengths, self.losses = strengths[0], strengths[0] - strengths[1:]

    def values(self, chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen < 0, -np.inf, self.channels[np.arange(len(self.channels)), chosen])

    def touched(self, budget: int) -> np.ndarray:
        """The channels whose best cells the worst edits touch."""
        return self.covering.heaviest_cover(self.tops, self.losses[budget], self.reaches[budget], self.blocks)

    def losses_to_small_edits(self, strength: Strength) -> np.ndarray:
        """For each of `EDIT_COUNTS`. Each small edit touches at most two cells."""
        destroyed = 2 * (np.array(EDIT_COUNTS) + _MOVED_MASK.small_edits)
        ranked = np.sort(self.channels)[:, ::-1]
        floors = np.where(destroyed < ranked.shape[1], ranked.take(destroyed, 1, mode="clip"), -np.inf)
        return self.top_strengths - strength(floors.T)


def bounding_tiles(tiles: np.ndarray, budget: int, strength: Strength) -> np.ndarray:
    """The tile that stands for each channel in the lower bound at this budget, or -1 for none."""
    bound = _Bound(tiles, TILE_BYTES, np.array([budget]), strength)
    cells = np.where(bound.touched(0), bound.floors[0], bound.tops)
    members = np.clip(cells * bound.factor + np.arange(bound.factor)[:, None], 0, len(tiles) - 1)
    chosen = cells * bound.factor + np.take_along_axis(tiles, members, 0).argmax(0)
    return np.where(bound.values(cells) == -np.inf, -1, chosen)


def certify_channels(
    cells: np.ndarray, cell_bytes: int, length: int, strength: Strength, needed: float
) -> Certificate | None:
    """The certificate of a file with these discounted cells, if its strengths must sum to `needed`."""
    bound = _Bound(cells, cell_bytes, RADII * length, strength)
    if (spare := bound.top_strengths.sum() - needed) < ROUNDING_MARGIN:
        return None
    losses = bound.losses.__getitem__, bound.losses_to_small_edits(strength).__getitem__
    return certify(Evidence(bound.tops, bound.cell_bytes, length, *losses, _MOVED_MASK), spare)
