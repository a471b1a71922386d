"""Disp, relaxed: runs of instructions move to the end, and the holes that they leave are optimised.

Nothing is relocated or repaired, and the filler is any bytes: the result is a sequence, not a program.
"""

from collections.abc import Sequence

import numpy as np

from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.packing import Indices, ranges
from bytewall.evaluation.threats._attacks.base import Attack, Target
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome
from bytewall.evaluation.threats._attacks.optimiser import optimise_from_random
from bytewall.explain.blocks import top_blocks

JUMP_BYTES = 5
RUN_BYTES = 1000


def _jump(source: int, destination: int) -> np.ndarray:
    return np.frombuffer(
        b"\xe9" + (destination - source - JUMP_BYTES).to_bytes(4, "little", signed=True), np.uint8
    )


def choose_runs(target: Target, importance: np.ndarray, allowance: int) -> list[tuple[int, int]]:
    """Ascending (start, stop) of runs of whole instructions; each costs its length and a jump back."""
    assert target.code is not None
    starts = target.code.offsets.astype(np.int64)
    stops = starts + target.code.lengths
    stretch_ends = np.append(np.flatnonzero(starts[1:] != stops[:-1]), len(starts) - 1)
    pieces = max(1, round(allowance / RUN_BYTES))
    size = min(allowance // pieces - JUMP_BYTES, int(stops[-1] - starts[0]))
    if size <= JUMP_BYTES:
        return []
    # A little for every byte of code, so that among equals the blocks fall inside it.
    inside = target.code_mask() * (importance + (np.abs(importance).mean() + 1e-9) * 0.1)
    runs = []
    for block in top_blocks(inside[starts[0] : stops[-1]], size):
        first = int(np.searchsorted(starts, starts[0] + block))
        end = starts[0] + block + size
        while first < len(starts) and stops[first] <= min(end, starts[first] + allowance - JUMP_BYTES):
            limit = min(end, starts[first] + allowance - JUMP_BYTES)
            last = min(
                np.searchsorted(stops, limit, "right") - 1, stretch_ends[np.searchsorted(stretch_ends, first)]
            )
            if stops[last] - starts[first] > JUMP_BYTES:
                runs.append((int(starts[first]), int(stops[last])))
                allowance -= runs[-1][1] - runs[-1][0] + JUMP_BYTES
            first = last + 1
        if allowance <= 4 * JUMP_BYTES:
            break
    return sorted(runs)


class Disp(Attack):
    family = "disp"
    relaxed = needs_code = True

    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        suffixes, jumps, jump_offsets, filler_offsets = [], [], [], []
        for target, sign, shares in zip(targets, goal.signs, files.integrated_gradients(), strict=True):
            runs = choose_runs(target, sign * shares, self.allowance(len(target.content)))
            moved, end = [np.zeros(0, np.uint8)], len(target.content)
            for start, stop in runs:
                jumps.append(_jump(start, end))
                moved += [target.content[start:stop], _jump(end + stop - start, stop)]
                end += stop - start + JUMP_BYTES
            suffixes.append(np.concatenate(moved))
            starts, stops = np.array(runs, dtype=np.int64).reshape(-1, 2).T
            jump_offsets.append(ranges(starts, np.full_like(starts, JUMP_BYTES)))
            filler_offsets.append(ranges(starts + JUMP_BYTES, stops - starts - JUMP_BYTES))
        grown, _ = files.append(suffixes)
        if jumps:
            grown.patch(grown.positions(jump_offsets)).write(np.concatenate(jumps))
        return optimise_from_random(grown, filler_offsets, goal, rngs)

    def may_change(self, target: Target, offsets: Indices) -> bool:
        return len(offsets) <= self.allowance(len(target.content)) and bool(target.code_mask()[offsets].all())
