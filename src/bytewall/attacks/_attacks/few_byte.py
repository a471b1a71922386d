"""The few-byte attack: the most important bytes, set to their most evasive values."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal, random_bytes
from bytewall.attacks._attacks.guide import guide_to
from bytewall.attacks._attacks.removal import most_harmful
from bytewall.attacks._attacks.steering import Steered, best_of
from bytewall.attacks.attack import Outcome
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import Target
from bytewall.corpus.files.pe import HEAD_SIZE, disarmed_offsets
from bytewall.proofs.threat import Threat

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles

MOST_BYTES = 5
_VALUES_TRIED = 4


def _fixed_offsets(target: Target) -> list[int]:
    """Changing the signatures would make the file no PE, and the masked fields are never read."""
    masked = disarmed_offsets(target.content[:HEAD_SIZE].tobytes())
    return [0, 1, *range(0x3C, 0x40), *range(masked[0] - 4, masked[0]), *masked] if masked else []


class FewByte(Steered):
    """Five free bytes can do whatever fewer can, so one run covers the paper's one to five."""

    family, budgeted = "few-byte", False

    def allows(self, target: Target, edit: Edit) -> bool:
        is_few = edit.overwrites_only() and edit.spent <= MOST_BYTES
        return is_few and not np.isin(edit.replaced, _fixed_offsets(target)).any()

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.optimiser import optimise

        offsets = []
        for target, sign, shares in zip(targets, goal.signs, files.integrated_gradients(), strict=True):
            importance = sign * shares
            importance[_fixed_offsets(target)] = -np.inf
            count = min(MOST_BYTES, len(importance))
            offsets.append(np.sort(np.argpartition(importance, -count)[-count:]))
        return optimise(files.patch(files.positions(offsets)), goal)

    def search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        guide, fixed = guide_to(target, iterations), _fixed_offsets(target)
        _, stops = most_harmful(guide.evidence, Threat(MOST_BYTES, 1), rng, iterations)
        offsets = stops - 1
        for _ in range(guide.evidence.widest - 1):  # a later byte of the same copy serves as well
            offsets = offsets + np.isin(offsets, fixed)
        offsets = np.setdiff1d(offsets[offsets < len(target)], fixed)
        values = [guide.blank[offsets], *(random_bytes(rng, len(offsets)) for _ in range(_VALUES_TRIED - 1))]
        return best_of(target, [Edit(offsets, offsets + 1, np.ones_like(offsets), each) for each in values])
