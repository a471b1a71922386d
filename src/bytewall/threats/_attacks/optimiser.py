"""The one byte optimiser: gradient steps on embeddings, projected back to bytes and rescored."""

import numpy as np
import torch

from bytewall.detectors.engine import kernels
from bytewall.detectors.engine.editing import OpenFiles, Patch
from bytewall.detectors.engine.packing import BYTE_VALUES, Indices
from bytewall.threats._attacks.base import Generators, Goal, Outcome, random_bytes

# A step's length, in units of a typical byte embedding's.
STEP = 1.0
DECAY = 1.0
SIGN = False
# The finished files leave the batch once they are this share of it.
_NARROW_AT = 0.25


def optimise_from_random(files: OpenFiles, offsets: list[Indices], goal: Goal, rngs: Generators) -> Outcome:
    """Set each file's ascending `offsets` to random bytes, then optimise them."""
    patch = files.patch(files.positions(offsets))
    patch.write(np.concatenate([random_bytes(rng, len(own)) for rng, own in zip(rngs, offsets, strict=True)]))
    return optimise(patch, goal)


@torch.no_grad()
def optimise(patch: Patch, goal: Goal) -> Outcome:
    """Move the patch's bytes towards the goal, and leave each file at the best that any step reached.

    Each position keeps a point in embedding space, of which its byte is the nearest. Steps add up there,
    so a byte is not pulled back and forth as the channels that its window wins change.
    """
    files = patch.files
    table = files.table
    step = STEP * table[:BYTE_VALUES].square().sum(1).mean().sqrt()
    values = best = patch.read()
    points = kernels.embed(values, table)
    gaps = goal.gaps(files.scores)
    history = [gaps]
    stalled = np.zeros(len(files), dtype=bool)
    active = np.isin(np.arange(len(files)), patch.touched) & (gaps > 0)

    while active.any() and len(history) <= goal.iterations:
        if active.sum() <= (1 - _NARROW_AT) * len(patch.touched):
            keep = patch.per_position(active)
            patch.write(torch.where(keep, values, best))
            patch = files.patch(patch.positions[active[patch.owners]])
            values, best, points = values[keep], best[keep], points[keep]

        gradient = patch.gradient()
        norms = torch.linalg.vector_norm(gradient, dim=1)
        moving = ((norms > 0) & patch.per_position(active)).nonzero().squeeze(1)
        moved = np.zeros(len(files), dtype=bool)
        moved[patch.owners[moving.cpu().numpy()]] = True
        stalled |= active & ~moved
        pushes = (patch.per_position(goal.signs)[moving] * step / norms[moving])[:, None]
        stepped = points.index_select(0, moving) * DECAY - pushes * gradient.index_select(0, moving)
        points.index_copy_(0, moving, stepped)
        values = values.index_copy(0, moving, kernels.nearest_bytes(stepped, table))

        reached = goal.gaps(patch.write(values))
        improved = active & (reached < gaps)
        best = torch.where(patch.per_position(improved), values, best)
        gaps = np.where(improved, reached, gaps)
        active &= moved & (gaps > 0)
        history.append(gaps)

    if not torch.equal(values, best):
        patch.write(best)
    return Outcome(files, stalled, goal.still_falling(history))
