"""Suffixes that win pooled channels, for the pool-aware check to start from."""

from dataclasses import replace

import numpy as np
import torch
from torch import Tensor

from bytewall.attacks._attacks.goal import Goal
from bytewall.attacks._attacks.optimiser import optimise
from bytewall.networks.engine.editing import OpenFiles, Patch
from bytewall.networks.engine.max_pool import MaxPoolNet
from bytewall.networks.engine.packing import PADDING

_STEPS_ALONE = 10
_OUT_OF_REACH = 1e3  # in logits


@torch.no_grad()
def winning_suffixes(files: OpenFiles, suffixes: list[np.ndarray], goal: Goal) -> Tensor:
    """As long as `suffixes`, end to end."""
    if not isinstance(files.net, MaxPoolNet):
        return _optimised_alone(files, suffixes, goal)
    pooled = files.net.pool_except(files.packed, files.states, np.arange(len(files)), np.arange(0))
    return torch.cat(
        [
            _greedy_windows(files.net, files, file, pooled[file], len(own), goal)
            for file, own in enumerate(suffixes)
        ]
    )


def keep_better(patch: Patch, values: np.ndarray | Tensor, goal: Goal) -> None:
    """Try `values`, and take them back in the files that they do not help."""
    before, earlier = goal.gaps(patch.files.scores), patch.read()
    worse = goal.gaps(patch.write(values)) >= before
    patch.write(torch.where(patch.per_position(worse), earlier, patch.read()))


def _greedy_windows(
    net: MaxPoolNet, files: OpenFiles, file: int, pooled: Tensor, count: int, goal: Goal
) -> Tensor:
    """Fill each appended window with the channel maximiser that helps most, given those already placed."""
    patterns, stride = net.maximisers(), net.stride
    if not count:
        return patterns.new_empty(0)

    def activations(rows: Tensor) -> Tensor:
        repeated = rows.repeat_interleave(1 + net.halo, 0)
        return net.activate(net.encode(repeated))[:: 1 + net.halo]

    whole = net.derived("maximiser activations", lambda: activations(patterns))
    length = int(files.lengths[file])
    first = length % stride
    start = files.packed.starts[file] + length
    rows = patterns.new_full((-(-(first + count) // stride), stride), PADDING)
    rows.view(-1)[:first] = files.packed.tokens[start - first : start]
    slots = [
        (row, max(0, first - row * stride), min(stride, first + count - row * stride))
        for row in range(len(rows))
    ]
    settled = None  # the pattern for the remaining whole windows, once no other helps
    for row, low, high in sorted(slots, key=lambda slot: slot[1] - slot[2]):
        partial = high - low < stride
        if settled is not None and not partial:
            rows[row] = patterns[settled]
            continue
        candidates = rows[row].repeat(len(patterns), 1)
        candidates[:, low:high] = patterns[:, low:high]
        options = torch.maximum(pooled, activations(candidates) if partial else whole)
        choice = int((float(goal.signs[file]) * net.head(options)).argmin())
        settled = choice if torch.equal(options[choice], pooled) else None
        rows[row], pooled = candidates[choice], options[choice]
    return rows.view(-1)[first : first + count]


def _optimised_alone(files: OpenFiles, suffixes: list[np.ndarray], goal: Goal) -> Tensor:
    """Without known filters: optimise the suffix after an empty file, where nothing competes with it."""
    _, patch = OpenFiles.open(files.net, [np.full(n, PADDING, np.int16) for n in files.lengths]).append(
        suffixes
    )
    optimise(patch, replace(goal, iterations=min(goal.iterations, _STEPS_ALONE), clearance=_OUT_OF_REACH))
    return patch.read()
