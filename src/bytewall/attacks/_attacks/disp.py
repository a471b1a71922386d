"""Disp, relaxed: runs of instructions move to the end, and the holes that they leave are optimised.

Nothing is relocated or repaired, and the filler is any bytes: the result is a sequence, not a program.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal
from bytewall.attacks._attacks.guide import guide_to
from bytewall.attacks._attacks.removal import most_harmful
from bytewall.attacks._attacks.steering import Steered, best_of
from bytewall.attacks.attack import Outcome
from bytewall.attacks.splices import Edit, Spans
from bytewall.attacks.target import Target, for_each
from bytewall.explain.blocks import top_blocks
from bytewall.indices import ranges
from bytewall.proofs.threat import Threat

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles

JUMP_BYTES = 5
RUN_BYTES = 1000
_SHORT_RUN_COST = 14  # on average, with its jump back
_MOST_SHORT_RUNS, _ROUND_SHARE = 1000, 0.1


def choose_runs(target: Target, importance: np.ndarray, allowance: int) -> list[tuple[int, int]]:
    """Ascending (start, stop) of runs of whole instructions; each costs its length and a jump back."""
    assert target.code is not None
    starts = target.code.offsets.astype(np.int64)
    stops = starts + target.code.lengths
    stretch_ends = np.append(np.flatnonzero(starts[1:] != stops[:-1]), len(starts) - 1)
    count = max(1, round(allowance / RUN_BYTES))
    size = min(allowance // count - JUMP_BYTES, int(stops[-1] - starts[0]))
    if size <= JUMP_BYTES:
        return []
    # A little for every byte of code, so that among equals the blocks fall inside it.
    inside = target.code_mask * (importance + (np.abs(importance).mean() + 1e-9) * 0.1)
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


def _short_runs(target: Target, spans: Spans, allowance: int) -> list[tuple[int, int]]:
    """The shortest runs over these spans. A run carries along any evidence that lies wholly inside it."""
    assert target.code is not None
    starts, stops = target.code.offsets, target.code.offsets + target.code.lengths
    firsts, lasts = (
        np.searchsorted(stops, spans[0] - (spans[0] == spans[1]), "right"),
        np.searchsorted(starts, spans[1]) - 1,
    )
    runs, taken = [], -1
    for first, last in zip(firsts.tolist(), lasts.tolist(), strict=True):
        first = min(max(first, taken + 1), len(starts) - 1)
        last = max(first, last)
        while stops[last] - starts[first] <= JUMP_BYTES and last + 1 < len(starts):
            last += 1
        start, stop = int(starts[first]), int(stops[last])
        fits = JUMP_BYTES < stop - start <= allowance - JUMP_BYTES
        if first > taken and fits and target.code_mask[start:stop].all():
            runs.append((start, stop))
            taken, allowance = last, allowance - (stop - start + JUMP_BYTES)
    return runs


def _displaced(content: np.ndarray, runs: list[tuple[int, int]]) -> tuple[np.ndarray, np.ndarray]:
    """The file with these runs moved, and the offsets of the holes after the jumps that take their place."""
    starts, stops = np.array(runs, dtype=np.int64).reshape(-1, 2).T
    sizes, jump = stops - starts, np.arange(JUMP_BYTES)
    ends = len(content) + np.cumsum(sizes + JUMP_BYTES)
    homes = ends - sizes - JUMP_BYTES
    edited = np.append(content, np.zeros((sizes + JUMP_BYTES).sum(), np.uint8))
    edited[ranges(homes, sizes)] = content[ranges(starts, sizes)]
    for sources, destinations in (starts, homes), (homes + sizes, stops):
        distances = (destinations - sources - JUMP_BYTES).astype("<i4").view(np.uint8).reshape(-1, 4)
        edited[sources[:, None] + jump] = np.insert(distances, 0, 0xE9, axis=1)
    return edited, ranges(starts + JUMP_BYTES, sizes - JUMP_BYTES)


class Disp(Steered):
    family, title = "disp", "Disp"
    relaxed = in_paper = True

    def applies_to(self, target: Target) -> bool:
        return target.code is not None

    def allows(self, target: Target, edit: Edit) -> bool:
        growth = int(edit.sizes[edit.starts == len(target)].sum())
        in_code = edit.overwrites_only(len(target)) and bool(target.code_mask[edit.replaced].all())
        return in_code and len(edit.replaced) <= growth <= self.allowance(target)

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.optimiser import optimise_from_random

        def displace(target: Target, sign: float, shares: np.ndarray) -> tuple[np.ndarray, ...]:
            edited, holes = _displaced(
                target.content, choose_runs(target, sign * shares, self.allowance(target))
            )
            jump_offsets = np.flatnonzero(edited[: len(target)] != target.content)
            return edited[len(target) :], jump_offsets, edited[jump_offsets], holes

        displaced = for_each(displace, targets, goal.signs, files.integrated_gradients())
        suffixes, jump_offsets, jumps, holes = zip(*displaced, strict=True)
        grown, _ = files.append(suffixes)
        grown.patch(grown.positions(jump_offsets)).write(np.concatenate(jumps))
        return optimise_from_random(grown, holes, goal, rngs)

    def search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        guide, allowance = guide_to(target, iterations), self.allowance(target)
        in_code = guide.evidence.only(guide.evidence.touching(target.code_mask))
        threat = Threat(min(_MOST_SHORT_RUNS, allowance // _SHORT_RUN_COST), JUMP_BYTES + 1)
        spans = most_harmful(in_code, threat, rng, max(1, int(_ROUND_SHARE * iterations)))
        edited, holes = _displaced(target.content, _short_runs(target, spans, allowance))
        edited[holes] = guide.blank[holes]
        return best_of(target, [Edit.between(target.content, edited)])
