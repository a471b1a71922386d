"""What the byte optimiser aims at, and what it reports."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks.target import CLEARANCE, gaps_to

if TYPE_CHECKING:  # an attack on rules loads no torch
    from bytewall.networks.engine.editing import OpenFiles

Generators = Sequence[np.random.Generator]
# The last steps count as progress if they closed this share of what was left.
_PROGRESS = 0.02


@dataclass(frozen=True)
class Goal:
    """Push each file across `threshold`, away from its true class, in at most `iterations` steps."""

    threshold: float
    malicious: np.ndarray
    iterations: int
    step_lengths: tuple[float, ...] | None = None  # the net's own, unless given
    clearance: float = CLEARANCE

    @property
    def signs(self) -> np.ndarray:
        return np.where(self.malicious, 1, -1).astype(np.float32)

    def gaps(self, scores: np.ndarray) -> np.ndarray:
        return gaps_to(self.threshold, scores, self.malicious, self.clearance)

    def still_falling(self, history: list[np.ndarray]) -> np.ndarray:
        """From the best gaps before each step and after the last: which files ran out of steps."""
        if len(history) <= max(1, self.iterations):
            return np.zeros(len(self.malicious), dtype=bool)
        earlier, final = history[-1 - max(1, self.iterations // 10)], history[-1]
        return (final > 0) & (earlier - final > _PROGRESS * final)


@dataclass
class Descent:
    """The files as the optimiser left them, and why it stopped on each."""

    files: "OpenFiles"
    zero_gradient: np.ndarray | bool = False
    still_falling: np.ndarray | bool = False


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(256, size=count, dtype=np.uint8)
