"""IPR, relaxed: a score-guided search over same-length changes at decoded instructions."""

from collections.abc import Sequence

import numpy as np
from iced_x86 import FlowControl

from bytewall.corpus.files.instructions import Code
from bytewall.detectors.networks.engine.editing import OpenFiles, Patch
from bytewall.detectors.networks.engine.packing import Indices, ranges
from bytewall.evaluation.threats._attacks.base import Attack, Target
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome

_FAMILIES = 4
_LONGEST_FUNCTION = 256  # instructions
# Each round works on the functions that the score then rests on most.
_ROUND_STEPS = 10
_ROUND_BYTES = 32_000


class _Functions:
    """A file's code, cut after each return and at each gap, and the part of it that a round works on."""

    def __init__(self, code: Code, rng: np.random.Generator) -> None:
        self.rng, self.wide = rng, code.bitness == 64
        offsets, sizes = code.offsets.astype(np.int64), code.lengths.astype(np.int64)
        self.lengths = np.where(code.flow == FlowControl.NEXT, sizes, -sizes)
        ends = (code.flow[:-1] == FlowControl.RETURN) | (offsets[1:] != offsets[:-1] + sizes[:-1])
        firsts = np.append(0, np.flatnonzero(ends) + 1)
        within = ranges(np.zeros_like(firsts), np.diff(firsts, append=len(offsets)))
        self.firsts = np.flatnonzero(within % _LONGEST_FUNCTION == 0)
        self.lasts = np.append(self.firsts[1:], len(offsets))
        self.starts, self.sizes = offsets[self.firsts], np.add.reduceat(sizes, self.firsts)
        self.chosen = np.arange(0)
        self.boldness = 1.0  # the share of the chosen functions that one step changes

    def choose(self, shares: np.ndarray) -> Indices:
        """Pick this round's functions, and return their bytes' offsets."""
        running = np.append(0, np.cumsum(np.abs(shares), dtype=np.float64))
        density = (running[self.starts + self.sizes] - running[self.starts]) / self.sizes
        order = np.argsort(-density * self.rng.random(len(density)), kind="stable")[
            : np.count_nonzero(density)
        ]
        self.chosen = np.sort(order[np.cumsum(self.sizes[order]) <= _ROUND_BYTES])
        return ranges(self.starts[self.chosen], self.sizes[self.chosen])

    def plan(self) -> np.ndarray:
        stops, count = np.cumsum(self.sizes[self.chosen]), len(self.chosen)
        columns = stops - self.sizes[self.chosen], stops, self.firsts[self.chosen], self.lasts[self.chosen]
        draws = self.rng.integers(_FAMILIES, size=count), self.rng.integers(1 << 30, size=count)
        return np.stack([*columns, *draws], 1)[
            self.rng.permutation(count)[: int(np.ceil(self.boldness * count))]
        ]


class Ipr(Attack):
    family = "ipr"
    relaxed = needs_code = True

    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        codes = [
            _Functions(target.code, rng) for target, rng in zip(targets, rngs, strict=True) if target.code
        ]
        history = [goal.gaps(files.scores)]
        active, stalled = history[0] > 0, np.zeros(len(files), dtype=bool)
        while active.any() and len(history) <= goal.iterations:
            offsets = [np.arange(0)] * len(files)
            for file, shares in zip(
                np.flatnonzero(active), files.copy(np.flatnonzero(active)).gradients(), strict=True
            ):
                offsets[file] = codes[file].choose(shares)
                stalled[file] = not len(offsets[file])
            patch = files.patch(files.positions(offsets))
            for _ in range(min(_ROUND_STEPS, goal.iterations + 1 - len(history))):
                if active.any():
                    history.append(_step(patch, codes, goal, active))
                    active &= (history[-1] > 0) & ~stalled
        return Outcome(files, stalled, goal.still_falling(history))

    def may_change(self, target: Target, offsets: Indices) -> bool:
        return bool(target.code_mask()[offsets].all())


def _step(patch: Patch, codes: list[_Functions], goal: Goal, active: np.ndarray) -> np.ndarray:
    """Make the changes that the gradient favours, and take them back where the true score disagrees."""
    from bytewall.evaluation.threats._attacks.rewrites import rewrite_functions

    files = patch.files
    gaps, table = goal.gaps(files.scores), files.table.cpu().numpy()
    gradient, before = patch.gradient().cpu().numpy(), patch.read().cpu().numpy()
    text = before.astype(np.uint8)
    bounds = np.searchsorted(patch.owners, np.arange(len(files) + 1))
    lengths = {file: codes[file].lengths.copy() for file in np.flatnonzero(active)}
    for file, trial_lengths in lengths.items():
        own, code = slice(bounds[file], bounds[file + 1]), codes[file]
        rewrite_functions(
            text[own], trial_lengths, code.plan(), code.wide, gradient[own], table * goal.signs[file]
        )
    worse = active & (goal.gaps(patch.write(text)) > gaps)
    for file, trial_lengths in lengths.items():
        code = codes[file]
        code.boldness = max(0.02, code.boldness / 2) if worse[file] else min(1.0, code.boldness * 1.5)
        code.lengths = code.lengths if worse[file] else trial_lengths
    if worse.any():
        patch.write(np.where(worse[patch.owners], before, text))
    return goal.gaps(files.scores)
