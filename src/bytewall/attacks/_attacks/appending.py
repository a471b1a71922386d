"""Attacks that append bytes of their own making: Kreuk et al.'s, and two checks on it."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal, random_bytes
from bytewall.attacks._attacks.steering import Steered
from bytewall.attacks.target import Target

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles

_RANDOM_DRAWS = 10


class _Appending(Steered):
    appends_only, has_guided_form = True, False

    def random_suffixes(self, targets: Sequence[Target], rngs: Generators) -> list[np.ndarray]:
        return [random_bytes(rng, self.allowance(target)) for rng, target in zip(rngs, targets, strict=True)]


class Kreuk(_Appending):
    family, title, in_paper = "kreuk", "Kreuk", True

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.optimiser import optimise

        return optimise(files.append(self.random_suffixes(targets, rngs))[1], goal)


class PoolAware(_Appending):
    """Appended bytes that win no pooled channel get no gradient. This check starts from bytes that do win."""

    family, rival = "pool-aware", "kreuk"

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.optimiser import optimise
        from bytewall.attacks._attacks.pool_aware import keep_better, winning_suffixes

        suffixes = self.random_suffixes(targets, rngs)
        _, patch = files.append(suffixes)
        keep_better(patch, winning_suffixes(files, suffixes, goal), goal)
        return optimise(patch, goal)


class RandomBytes(_Appending):
    family, title, rival = "random", "random bytes", "kreuk"

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        from bytewall.attacks._attacks.pool_aware import keep_better

        grown, patch = files.append(self.random_suffixes(targets, rngs))
        for _ in range(min(goal.iterations, _RANDOM_DRAWS) - 1):
            keep_better(patch, np.concatenate(self.random_suffixes(targets, rngs)), goal)
        return Descent(grown)
