"""Attacks that only append: Kreuk et al.'s, and random bytes as its control."""

from collections.abc import Sequence

import numpy as np
import torch

from bytewall.detectors.networks.engine.editing import OpenFiles, Patch
from bytewall.evaluation.threats._attacks.base import Attack, Target
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome, random_bytes
from bytewall.evaluation.threats._attacks.optimiser import optimise

_RANDOM_DRAWS = 10


def random_suffixes(attack: Attack, files: OpenFiles, rngs: Generators) -> list[np.ndarray]:
    return [random_bytes(rng, attack.allowance(n)) for rng, n in zip(rngs, files.lengths, strict=True)]


def keep_better(patch: Patch, values: np.ndarray | torch.Tensor, goal: Goal) -> None:
    """Try `values`, and take them back in the files that they do not help."""
    before, earlier = goal.gaps(patch.files.scores), patch.read()
    worse = goal.gaps(patch.write(values)) >= before
    patch.write(torch.where(patch.per_position(worse), earlier, patch.read()))


class Kreuk(Attack):
    family = "kreuk"

    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        _, patch = files.append(random_suffixes(self, files, rngs))
        return optimise(patch, goal)


class RandomBytes(Attack):
    family = "random"

    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        grown, patch = files.append(random_suffixes(self, files, rngs))
        for _ in range(_RANDOM_DRAWS - 1):
            keep_better(patch, np.concatenate(random_suffixes(self, files, rngs)), goal)
        return Outcome(grown)
