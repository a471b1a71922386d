"""The one byte optimiser: gradient steps on embeddings, projected back to bytes and rescored."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bytewall.attacks._attacks.goal import Descent, Generators, Goal, random_bytes
from bytewall.attacks._attacks.patience import is_hopeless
from bytewall.indices import Indices
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles, Patch
from bytewall.networks.engine.packing import BYTE_VALUES

# The finished files leave the batch once they are this share of it.
_NARROW_AT = 0.25


def optimise_from_random(
    files: OpenFiles, offsets: Sequence[Indices], goal: Goal, rngs: Generators
) -> Descent:
    """Set each file's ascending `offsets` to random bytes, then optimise them."""
    patch = files.patch(files.positions(offsets))
    patch.write(np.concatenate([random_bytes(rng, len(own)) for rng, own in zip(rngs, offsets, strict=True)]))
    return optimise(patch, goal)


def optimise(patch: Patch, goal: Goal) -> Descent:
    """Move the patch's bytes towards the goal, and leave each file at the best that any step reached."""
    files = patch.files
    signs = files.packed.index(goal.signs)
    targets = goal.threshold - goal.clearance * signs.double()
    history, stalled = descend(
        patch, signs, targets, goal.iterations, goal.step_lengths or files.net.step_lengths
    )
    return Descent(files, stalled.cpu().numpy(), goal.still_falling(history))


@torch.no_grad()
def descend(
    patch: Patch, signs: Tensor, targets: Tensor, iterations: int, step_lengths: Sequence[float]
) -> tuple[list[np.ndarray], Tensor]:
    """Lower the scores whose sign is 1, and raise the others, until they reach their targets.

    Returns the best gaps before each step and after the last, and which files met a zero gradient. With
    fixed shapes it looks at neither, and takes every step: finished files stand still.
    """
    files, table = patch.files, patch.files.table
    may_look = not files.packed.fixed_shapes
    unit = table[:BYTE_VALUES].square().sum(1).mean().sqrt()
    paces = torch.stack([unit * length for length in step_lengths])[:, None] * signs
    values = best = patch.read()
    gaps = signs * (files.logits - targets)
    history = [gaps.cpu().numpy()] if may_look else []
    stalled = torch.zeros_like(patch.is_touched)
    active = patch.is_touched & (gaps > 0)

    for _ in range(iterations):
        if may_look:
            if not (count := int(active.sum())):
                break
            if count <= (1 - _NARROW_AT) * int(patch.is_touched.sum()):
                keep = patch.per_position(active)
                patch.put(torch.where(keep, values, best))
                patch, values, best = Patch(files, patch.places[keep]), values[keep], best[keep]

        gradient = patch.gradient()
        distances = patch.per_position(paces[0] * active)
        values = kernels.of(values).step_bytes(values, gradient, distances, table)
        before = files.logits
        reached = signs * (patch.put(values) - targets)

        improved = active & (reached < gaps)
        best = torch.where(patch.per_position(improved), values, best)
        gaps = torch.where(improved, reached, gaps)
        if len(paces) > 1:
            paces = torch.where(improved, paces, paces.roll(-1, 0))
        if may_look:
            history.append(gaps.cpu().numpy())
            if (unmoved := active & (files.logits == before)).any():
                pull = table.new_zeros(len(files)).index_add_(0, patch.place_owners, gradient.square().sum(1))
                stalled |= unmoved & (pull == 0)
                active &= ~stalled
            if (hopeless := is_hopeless(history, iterations)).any():
                active &= ~files.packed.index(hopeless)
        active &= gaps > 0

    if not (may_look and torch.equal(values, best)):
        patch.put(best)
    return history, stalled
