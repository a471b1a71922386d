"""How one attack fared on every target."""

from dataclasses import dataclass, field, replace

import numpy as np

from bytewall.attacks.attack import Attack


@dataclass
class Trials:
    """Arrays are [repeats, targets]; `scores` is NaN where it does not apply.

    `block_bytes` and `small_edits` are what an edit that turned the verdict costs in the certificates'
    threats, and infinite for any other.
    """

    attack: Attack
    scores: np.ndarray
    block_bytes: np.ndarray
    small_edits: np.ndarray
    stalls: np.ndarray
    still_falling: np.ndarray
    durations: list[float] = field(default_factory=list)  # of its batches, which may overlap

    @classmethod
    def blank(cls, attack: Attack, shape: tuple[int, int]) -> "Trials":
        return cls(
            attack, np.full(shape, np.nan), *np.full((2, *shape), np.inf), *np.zeros((2, *shape), bool)
        )

    @property
    def seconds(self) -> float:
        return sum(self.durations)

    @property
    def applicable(self) -> np.ndarray:
        return ~np.isnan(self.scores[0])

    @property
    def successes(self) -> np.ndarray:
        return np.isfinite(self.block_bytes)

    @property
    def evaded(self) -> np.ndarray:
        return self.successes.max(0)

    @property
    def stalled(self) -> np.ndarray:
        return self.stalls.min(0) & ~self.evaded

    @property
    def tried(self) -> np.ndarray:
        """The targets on which its success or failure shows something."""
        return self.applicable & ~self.stalled

    @property
    def survived(self) -> np.ndarray:
        return self.tried & ~self.evaded

    def without(self, targets: np.ndarray) -> "Trials":
        """As if the attack did not apply to the targets in this mask."""
        scores, costs = np.where(targets, np.nan, self.scores), np.where(targets, np.inf, self.block_bytes)
        return replace(self, scores=scores, block_bytes=costs, stalls=self.stalls & ~targets)
