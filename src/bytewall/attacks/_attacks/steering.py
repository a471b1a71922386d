"""Attacks that follow the gradient where there is one, and the scores where there is none."""

from collections.abc import Callable, Sequence
from functools import cache
from itertools import repeat
from typing import TYPE_CHECKING, ClassVar

import numpy as np

from bytewall.attacks._attacks.goal import Descent, Generators, Goal
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import UNMOVED, Target, for_each

if TYPE_CHECKING:
    from bytewall.networks.engine.editing import OpenFiles


def open_together(targets: Sequence[Target]) -> None:
    """Let these targets share one encoding, which is made when an attack first asks for it."""
    opened = cache(lambda: _opened(targets))
    for number, target in enumerate(targets):
        target.studies["opened"] = opened, number


def open_files(targets: Sequence[Target]) -> "OpenFiles":
    """The targets under their net, for an attack to change."""
    shared: list[tuple[Callable | None, int]] = [
        target.studies.get("opened", (None, 0)) for target in targets
    ]
    opened = shared[0][0]
    if opened and all(each is opened for each, _ in shared):
        return opened().copy([number for _, number in shared])
    return _opened(targets)


def _opened(targets: Sequence[Target]) -> "OpenFiles":
    from bytewall.networks.engine.editing import OpenFiles

    return OpenFiles.open(targets[0].detector.scorer.editable(), [target.content for target in targets])


def best_of(target: Target, edits: Sequence[Edit]) -> Outcome:
    return Outcome(edits[int(target.gaps(edits).argmin()) if len(edits) > 1 else 0])


class Steered(Attack):
    """Its score-guided form also takes over where the gradient vanishes.

    A detector with proofs says exactly what it rests on, which steers better than any gradient.
    """

    has_guided_form: ClassVar[bool] = True

    def descend(self, files: "OpenFiles", targets: Sequence[Target], goal: Goal, rngs: Generators) -> Descent:
        """Follow the gradient. It may overwrite `files` and append to them."""
        raise NotImplementedError

    def search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        """Follow the scores."""
        raise NotImplementedError

    def applies_to(self, target: Target) -> bool:
        return self.has_guided_form or target.detector.scorer.differentiable

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        if self.has_guided_form and targets[0].detector.scorer.certifies:
            return for_each(self.search, targets, rngs, repeat(iterations))
        files = open_files(targets)
        goal = Goal(targets[0].threshold, np.array([target.malicious for target in targets]), iterations)
        before, descent = goal.gaps(files.scores), self.descend(files, targets, goal, rngs)
        gaps = goal.gaps(descent.files.scores)
        vanished, falling, _ = np.broadcast_arrays(descent.zero_gradient, descent.still_falling, gaps)
        stalled, tokens = (
            vanished & (gaps > before - UNMOVED),
            descent.files.split(descent.files.packed.tokens),
        )

        def finish(target: Target, index: int) -> Outcome:
            if vanished[index] and gaps[index] > 0 and self.has_guided_form:
                guided = self.search(target, rngs[index], iterations)
                if stalled[index] or target.gaps([guided.edit])[0] < gaps[index]:
                    return guided
            edited, masked = tokens[index].astype(np.uint8), files.net.masked_offsets(target.content)
            edited[masked] = target.content[masked]
            return Outcome(Edit.between(target.content, edited), bool(stalled[index]), bool(falling[index]))

        return for_each(finish, targets, range(len(targets)))
