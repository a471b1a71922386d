"""The evidence of a score that sums max-pooled channels, as the certified network's does."""

from collections.abc import Callable, Sequence
from dataclasses import replace

import numpy as np

from bytewall.corpus.files.pe import HEAD_SIZE
from bytewall.proofs.evidence import Allowance, Evidence
from bytewall.proofs.threat import BLOCKS, GRAM_BYTES, SMALL_EDIT_BYTES, Certificate

TILE_BYTES = SMALL_EDIT_BYTES + GRAM_BYTES  # so that a small edit touches at most two cells
PIECE_CELL_BYTES = 4096
# Far more than fp32 rounding differs between paths and devices.
ROUNDING_MARGIN = 1e-3
MOST_COPIES = 256  # of a channel: more than the most small edits can destroy
_NEGLIGIBLE = 1e-3  # a copy's strength
_MOST_CELLS = 1024
# An edit in the header can move the two masked fields, which then zero two places of a 90-byte stretch.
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


def evidence_of_ranked(
    offsets: np.ndarray, strengths: np.ndarray, needed: float, length: int, width: int
) -> Evidence:
    """From each channel's strongest copies, [channels, ranks], if their strengths must sum to `needed`."""
    kept = strengths > _NEGLIGIBLE
    drops = -np.diff(strengths * kept, append=0)
    fatal = strengths[:, 0] @ kept[:, 0] - needed
    return Evidence.of_one_sum(offsets[kept], drops[kept], kept.sum(1), fatal, length, width)


def strongest(activations: np.ndarray) -> np.ndarray:
    """The places of each row's `MOST_COPIES` highest values, from the highest down."""
    count = min(MOST_COPIES, activations.shape[1])
    some = np.argpartition(activations, -count)[:, -count:]
    return np.take_along_axis(some, np.argsort(-np.take_along_axis(activations, some, 1)), 1)


def certify_channels(
    cells: np.ndarray, cell_bytes: int, length: int, strength: Strength, needed: float
) -> Certificate | None:
    """The certificate of a file with these discounted cells, if its strengths must sum to `needed`."""
    from bytewall.proofs.certificate import certify

    channels = np.ascontiguousarray(cells.T)
    ranked = strongest(channels)
    strengths = strength(np.take_along_axis(channels, ranked, 1).T).T
    width = cell_bytes + GRAM_BYTES - 1
    evidence = evidence_of_ranked(ranked * cell_bytes, strengths, needed + ROUNDING_MARGIN, length, width)
    if evidence.fatal[0] <= 0:
        return None
    # The mask moves only if an edit starts before its last byte, whose tile is the last to be void.
    void = np.flatnonzero(cells[: min(HEAD_SIZE, length - GRAM_BYTES + 1) // cell_bytes, 0] == -np.inf)
    anchor = int(void[-1] + 1) * cell_bytes if len(void) else None
    return certify(replace(evidence, allowance=replace(_MOVED_MASK, anchor=anchor)))


def bounding_tiles(tiles: np.ndarray, budget: int, strength: Strength) -> np.ndarray:
    """For training: the tile that stands for each channel in a quick lower bound, or -1 for none.

    A channel keeps its best cell unless the worst edits touch it, and never falls below its floor: the
    best cell that they cannot destroy together with all better ones.
    """
    from bytewall.proofs.covering import first_uncovered, heaviest_cover

    factor = 1 << ((len(tiles) - 1) // _MOST_CELLS).bit_length()
    channels = np.ascontiguousarray(coarsen(tiles, factor).T)
    blocks = BLOCKS + _MOVED_MASK.blocks
    reach = (budget + _MOVED_MASK.block_bytes + (GRAM_BYTES - 3) * blocks) // (TILE_BYTES * factor) + blocks

    def values(chosen: np.ndarray) -> np.ndarray:
        return np.where(chosen < 0, -np.inf, channels[np.arange(len(channels)), chosen])

    tops, (floors,) = channels.argmax(1), first_uncovered(channels, np.array([reach]), blocks)
    places, owners = np.unique(tops, return_inverse=True)
    losses = np.bincount(owners, strength(values(tops)) - strength(values(floors)))
    cells = np.where(heaviest_cover(places, losses, reach, blocks)[owners], floors, tops)
    members = np.clip(cells * factor + np.arange(factor)[:, None], 0, len(tiles) - 1)
    chosen = cells * factor + np.take_along_axis(tiles, members, 0).argmax(0)
    return np.where(values(cells) == -np.inf, -1, chosen)
