"""The one byte optimiser: gradient steps on embeddings, projected back to bytes and rescored."""

import numpy as np
import torch

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.editing import OpenFiles, Patch
from bytewall.detectors.networks.engine.packing import BYTE_VALUES, Indices
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome, random_bytes

# The finished files leave the batch once they are this share of it.
_NARROW_AT = 0.25


def optimise_from_random(files: OpenFiles, offsets: list[Indices], goal: Goal, rngs: Generators) -> Outcome:
    """Set each file's ascending `offsets` to random bytes, then optimise them."""
    patch = files.patch(files.positions(offsets))
    patch.write(np.concatenate([random_bytes(rng, len(own)) for rng, own in zip(rngs, offsets, strict=True)]))
    return optimise(patch, goal)


@torch.no_grad()
def optimise(patch: Patch, goal: Goal) -> Outcome:
    """Move the patch's bytes towards the goal, and leave each file at the best that any step reached."""
    files, table = patch.files, patch.files.table
    unit = float(table[:BYTE_VALUES].square().sum(1).mean().sqrt())
    lengths = unit * np.array(goal.step_lengths or files.net.step_lengths, np.float32)
    values = best = patch.read()
    history = [gaps := goal.gaps(files.scores)]
    failures = np.zeros(len(files), dtype=np.int64)
    stalled = np.zeros(len(files), dtype=bool)
    active = _any_in_file(patch, slice(None)) & (gaps > 0)

    while active.any() and len(history) <= goal.iterations:
        if active.sum() <= (1 - _NARROW_AT) * len(patch.touched):
            keep = patch.per_position(active)
            patch.write(torch.where(keep, values, best))
            patch = files.patch(patch.positions[active[patch.owners]])
            values, best = values[keep], best[keep]

        gradient = patch.gradient()
        norms = torch.linalg.vector_norm(gradient, dim=1)
        moving = ((norms > 0) & patch.per_position(active)).nonzero().squeeze(1)
        alphas = patch.per_position(goal.signs * lengths[failures % len(lengths)])
        steps = gradient.index_select(0, moving) / norms[moving, None] * alphas[moving, None]
        perturbed = kernels.embed(values[moving], table) - steps
        values = values.index_copy(0, moving, kernels.nearest_bytes(perturbed, table))
        reached = goal.gaps(patch.write(values))

        improved = active & (reached < gaps)
        best = torch.where(patch.per_position(improved), values, best)
        history.append(gaps := np.where(improved, reached, gaps))
        failures += ~improved
        stalled |= active & ~_any_in_file(patch, moving.cpu().numpy())
        active &= ~stalled & (gaps > 0)

    if not torch.equal(values, best):
        patch.write(best)
    return Outcome(files, stalled, goal.still_falling(history))


def _any_in_file(patch: Patch, chosen: Indices | slice) -> np.ndarray:
    return np.bincount(patch.owners[chosen], minlength=len(patch.files)) > 0
