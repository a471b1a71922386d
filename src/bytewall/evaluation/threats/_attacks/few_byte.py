"""The few-byte attack: the most important bytes, set to their most evasive values."""

from collections.abc import Sequence

import numpy as np

from bytewall.corpus.files.pe import disarmed_offsets
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.packing import Indices
from bytewall.evaluation.threats._attacks.base import Attack, Target
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome
from bytewall.evaluation.threats._attacks.optimiser import optimise

MOST_BYTES = 5


def _fixed_offsets(target: Target) -> list[int]:
    """Changing the signatures would make the file no PE, and the masked fields are never read."""
    masked = disarmed_offsets(target.content.tobytes())
    return [0, 1, *range(0x3C, 0x40), *range(masked[0] - 4, masked[0]), *masked] if masked else []


class FewByte(Attack):
    """Five free bytes can do whatever fewer can, so one run covers the paper's one to five."""

    family = "few-byte"

    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        offsets = []
        for target, sign, shares in zip(targets, goal.signs, files.integrated_gradients(), strict=True):
            importance = sign * shares
            importance[_fixed_offsets(target)] = -np.inf
            count = min(MOST_BYTES, len(importance))
            offsets.append(np.sort(np.argpartition(importance, -count)[-count:]))
        return optimise(files.patch(files.positions(offsets)), goal)

    def may_change(self, target: Target, offsets: Indices) -> bool:
        return len(offsets) <= MOST_BYTES and not np.isin(offsets, _fixed_offsets(target)).any()
