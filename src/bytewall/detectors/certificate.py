"""Lower bounds on the certified detector's score under edits. The proof is in docs/certified.md.

A cell is a run of tiles. An edit destroys the 8-grams of the cells that it touches, and no others: those
of untouched cells are still in the file, wherever they have moved to.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from importlib import import_module

import numpy as np

GRAM_BYTES = 8
TILE_BYTES = 128
BLOCKS = 5
SMALL_EDIT_BYTES = TILE_BYTES - GRAM_BYTES  # an edit this short touches at most two cells
PIECE_CELL_BYTES = 4096
RADII = np.arange(21) / 200  # the shares that are tried: up to 10%
_MOST_CELLS = 1024
# Moving the PE header moves the two masked fields, which then zero bytes of a 90-byte stretch elsewhere.
_MASK_STRETCH = 90
# Far more than fp32 rounding differs between paths and devices.
ROUNDING_MARGIN = 1e-3


@dataclass(frozen=True)
class Certificate:
    """What the verdict "malicious" is proved to survive, besides any amount of appending.

    `radius` is the share of the file that may be replaced, in up to `BLOCKS` blocks, by anything of any
    length. `scattered_edits` is how many places of up to `SMALL_EDIT_BYTES` may be replaced instead.
    """

    radius: float
    scattered_edits: int


def discount(tiles: np.ndarray, length: int, masked: Sequence[int]) -> None:
    """Void the tiles that read padding or a masked byte: they can change without being edited."""
    tiles[max(0, (length - GRAM_BYTES + 1) // TILE_BYTES) :] = -np.inf
    for offset in masked:
        tiles[max(0, offset - GRAM_BYTES + 1) // TILE_BYTES : offset // TILE_BYTES + 1] = -np.inf


def coarsen(cells: np.ndarray, factor: int) -> np.ndarray:
    whole = len(cells) // factor * factor
    merged = cells[:whole].reshape(-1, factor, cells.shape[1]).max(1) if factor > 1 else cells
    return merged if whole == len(cells) else np.vstack([merged, cells[whole:].max(0)])


def survivors(cells: np.ndarray, cell_bytes: int, budgets: np.ndarray, blocks: int = BLOCKS) -> np.ndarray:
    """For each ascending budget in bytes, each channel's best cell that no rewrite can leave it below.

    The result is [budgets, channels], with -1 where every cell of a channel can be destroyed.
    """
    blocks += 1
    # A block that touches cells i < j holds at least (j - i - 1) * cell_bytes - (GRAM_BYTES - 3) bytes.
    reaches = (budgets + _MASK_STRETCH + (GRAM_BYTES - 3) * blocks) // cell_bytes + blocks
    cover = import_module("bytewall.detectors.covering")
    return cover.first_uncovered(np.ascontiguousarray(cells.T), reaches.astype(np.int64), blocks)


def _factor(cells: np.ndarray) -> int:
    return 1 << ((len(cells) - 1) // _MOST_CELLS).bit_length()


def surviving_tiles(tiles: np.ndarray, budget: int) -> np.ndarray:
    """The tile that sets each channel's lower bound, or -1."""
    factor = _factor(tiles)
    (cells,) = survivors(coarsen(tiles, factor), TILE_BYTES * factor, np.array([budget]))
    members = np.clip(cells * factor + np.arange(factor)[:, None], 0, len(tiles) - 1)
    return np.where(cells < 0, -1, cells * factor + np.take_along_axis(tiles, members, 0).argmax(0))


def certify(
    cells: np.ndarray,
    cell_bytes: int,
    length: int,
    head: Callable[[np.ndarray], np.ndarray],
    threshold: float,
) -> Certificate | None:
    """The certificate of a file with these discounted cells, or None if it cannot be given one."""
    factor = _factor(cells)
    cells = coarsen(cells, factor)
    chosen = survivors(cells, cell_bytes * factor, np.ceil(RADII * length))
    by_radius = np.where(chosen < 0, -np.inf, np.take_along_axis(cells, chosen, 0))
    by_rank = np.sort(cells.T).T[::-1]
    holds = head(np.vstack([by_radius, by_rank])) >= threshold + ROUNDING_MARGIN
    radii, ranks = int(holds[: len(RADII)].sum()), int(holds[len(RADII) :].sum())
    if not radii:
        return None
    # Each small edit, and the moved mask, can take two cells from every channel.
    return Certificate(float(RADII[radii - 1]), max(0, (ranks - 1) // 2 - 1))
