"""IPR, relaxed: a search over same-length changes at decoded instructions."""

from collections.abc import Sequence
from itertools import pairwise
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal
from bytewall.attacks._attacks.guide import guide_to
from bytewall.attacks._attacks.patience import is_hopeless
from bytewall.attacks._attacks.steering import Steered, best_of
from bytewall.attacks.attack import Outcome
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import Target, for_each, host_map
from bytewall.indices import Indices, ranges

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles

_FAMILIES = 4
_LONGEST_FUNCTION = 256  # instructions
# Each round works on the functions that the score then rests on most.
_ROUND_STEPS = 10
_ROUND_BYTES = 32_000
_GUIDED_SHARE = 0.25  # of the iterations
_BITS = ((np.arange(256)[:, None] >> np.arange(8) & 1) * 2 - 1).astype(np.float32)


class _Functions:
    """A file's code, cut after each return and at each gap, and the part of it that a round works on."""

    def __init__(self, target: Target, rng: np.random.Generator) -> None:
        from iced_x86 import FlowControl

        code = target.code
        assert code is not None
        self.target, self.rng, self.wide = target, rng, code.bitness == 64
        offsets, sizes = code.offsets.astype(np.int64), code.lengths.astype(np.int64)
        self.lengths = np.where(code.flow == FlowControl.NEXT, code.lengths, -code.lengths)
        ends = (code.flow[:-1] == FlowControl.RETURN) | (offsets[1:] != offsets[:-1] + sizes[:-1])
        firsts = np.append(0, np.flatnonzero(ends) + 1)
        within = ranges(np.zeros_like(firsts), np.diff(firsts, append=len(offsets)))
        self.firsts = np.flatnonzero(within % _LONGEST_FUNCTION == 0)
        self.lasts = np.append(self.firsts[1:], len(offsets))
        self.starts, self.sizes = offsets[self.firsts], np.add.reduceat(sizes, self.firsts)
        self.chosen = self.offsets = np.arange(0)
        self.spent = 0  # the bytes that differ, where there is only so much room for them
        self.boldness = 1.0  # the share of the chosen functions that one step changes

    def choose(self, shares: np.ndarray) -> Indices:
        """Pick this round's functions, and return their bytes' offsets."""
        running = np.append(0, np.cumsum(np.abs(shares), dtype=np.float64))
        density = (running[self.starts + self.sizes] - running[self.starts]) / self.sizes
        order = np.argsort(-density * self.rng.random(len(density)), kind="stable")[
            : np.count_nonzero(density)
        ]
        self.chosen = np.sort(order[np.cumsum(self.sizes[order]) <= _ROUND_BYTES])
        self.offsets = ranges(self.starts[self.chosen], self.sizes[self.chosen])
        return self.offsets

    def rewrite(self, text: np.ndarray, gradient: np.ndarray, table: np.ndarray) -> np.ndarray:
        """Make the changes in the chosen functions that the gradient favours. Returns the new `lengths`."""
        from bytewall.attacks._attacks.rewrites import rewrite_functions

        stops, count = np.cumsum(self.sizes[self.chosen]), len(self.chosen)
        columns = stops - self.sizes[self.chosen], stops, self.firsts[self.chosen], self.lasts[self.chosen]
        draws = self.rng.integers(_FAMILIES, size=count), self.rng.integers(1 << 30, size=count)
        some = self.rng.permutation(count)[: int(np.ceil(self.boldness * count))]
        lengths = self.lengths.copy()
        rewrite_functions(text, lengths, np.stack([*columns, *draws], 1)[some], self.wide, gradient, table)
        return lengths

    def settle(self, lengths: np.ndarray, before: np.ndarray, text: np.ndarray, helps: bool) -> bool:
        """Keep a step if it helps and there is room for it. The next is bolder if so, and else more timid."""
        spent = self.spent
        if (room := self.target.room) is not None:
            original = self.target.content[self.offsets]
            spent += int(np.count_nonzero(text != original) - np.count_nonzero(before != original))
            helps = helps and spent <= room
        self.boldness = min(1.0, self.boldness * 1.5) if helps else max(0.02, self.boldness / 2)
        if helps:
            self.lengths, self.spent = lengths, spent
        return helps


class Ipr(Steered):
    family, title, budgeted = "ipr", "IPR", False
    relaxed = in_paper = True

    def applies_to(self, target: Target) -> bool:
        return target.code is not None

    def allows(self, target: Target, edit: Edit) -> bool:
        return edit.overwrites_only() and bool(target.code_mask[edit.replaced].all())

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        codes, each = for_each(_Functions, targets, rngs), host_map(targets[0].detector)
        history = [goal.gaps(files.scores)]
        active, stalled = history[0] > 0, np.zeros(len(files), dtype=bool)
        while active.any() and len(history) <= goal.iterations:
            offsets, chosen = [np.arange(0)] * len(files), np.flatnonzero(active)
            picks = each(_Functions.choose, [codes[file] for file in chosen], files.copy(chosen).gradients())
            for file, own in zip(chosen, picks, strict=True):
                offsets[file], stalled[file] = own, not len(own)
            active &= ~stalled
            if active.any():
                history += _round(
                    files, offsets, codes, goal, min(_ROUND_STEPS, goal.iterations + 1 - len(history))
                )
                active &= (history[-1] > 0) & ~is_hopeless(history, goal.iterations)
        return Descent(files, stalled, goal.still_falling(history))

    def search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        """Change the bytes that the evidence lies in, and above all those of the copies that are left."""
        from bytewall.proofs.duel import harm_to_sums, is_fatal, shares_of_copies

        guide, code = guide_to(target, iterations), _Functions(target, rng)
        evidence = guide.evidence.only(guide.evidence.touching(target.code_mask))
        copies, shares = evidence.bytes_of_copies(), shares_of_copies(evidence)
        edited = target.content.copy()
        intact, originals = np.ones(len(copies), bool), target.content[copies]
        for step in range(max(1, int(_GUIDED_SHARE * iterations))):
            if step % _ROUND_STEPS == 0:
                weights = np.repeat(shares * np.where(intact, 1, 0.1), evidence.widest)
                blame = np.bincount(copies.ravel(), weights, len(target))
                needed = np.bincount(copies.ravel(), np.repeat(shares * intact, evidence.widest), len(target))
                if not len(offsets := code.choose(needed)):
                    break
                away = _BITS[target.content[offsets]] * blame[offsets, None].astype(np.float32)
            before, text = edited[offsets], edited[offsets]
            lengths = code.rewrite(text, away, _BITS)
            edited[offsets] = text
            left = (edited[copies] == originals).all(1)
            if code.settle(lengths, before, text, shares @ left < shares @ intact):
                intact = left
                if (
                    is_fatal(harm_to_sums(evidence, ~intact).min())
                    and target.gaps([Edit.between(target.content, edited)])[0] <= 0
                ):
                    break
            else:
                edited[offsets] = before
                code.boldness = code.boldness if target.room is not None else 1.0
        return best_of(target, [Edit.between(target.content, edited)])


def _round(
    files: "OpenFiles", offsets: list[Indices], codes: list[_Functions], goal: Goal, steps: int
) -> list[np.ndarray]:
    """The gaps after each step. A step that the true score refuses is just written over by the next."""
    from bytewall.networks.engine.packing import fetch

    patch, table = files.patch(files.positions(offsets)), fetch(files.table)
    own = [slice(*pair) for pair in pairwise(np.cumsum([0, *map(len, offsets)]))]
    best, gradient = fetch(patch.read().byte()), fetch(patch.gradient())
    gaps, tables, history = goal.gaps(files.scores), [table * sign for sign in goal.signs], []
    each = host_map(codes[0].target.detector)
    for step in range(1, steps + 1):
        if not (active := [file for file, some in enumerate(offsets) if len(some) and gaps[file] > 0]):
            break
        text = best.copy()
        arguments = [(codes[file], text[own[file]], gradient[own[file]], tables[file]) for file in active]
        lengths = list(each(_Functions.rewrite, *zip(*arguments, strict=True)))
        reached = goal.gaps(patch.write(text))
        kept = [
            file
            for file, trial in zip(active, lengths, strict=True)
            if codes[file].settle(trial, best[own[file]], text[own[file]], reached[file] <= gaps[file])
        ]
        for file in kept:
            best[own[file]], gaps[file] = text[own[file]], reached[file]
        if kept and step < steps:
            onwards = fetch(patch.gradient())
            list(each(np.copyto, *([array[own[file]] for file in kept] for array in (gradient, onwards))))
        history.append(gaps.copy())
    patch.write(best)
    return history or [gaps]
