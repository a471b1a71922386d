"""What every attack is given, and what it answers for."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import ClassVar

import numpy as np

from bytewall.corpus.files.instructions import Code, decode
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.packing import BYTE_VALUES, Indices, ranges

Generators = Sequence[np.random.Generator]
# The last steps count as progress if they closed this share of what was left.
_PROGRESS = 0.02


@dataclass
class Target:
    content: np.ndarray

    @cached_property
    def code(self) -> Code | None:
        return decode(self.content.tobytes())

    def code_mask(self) -> np.ndarray:
        mask = np.zeros(len(self.content), dtype=bool)
        if self.code:
            mask[ranges(self.code.offsets.astype(np.int64), self.code.lengths.astype(np.int64))] = True
        return mask


@dataclass(frozen=True)
class Goal:
    """Push each file across `threshold`, away from its true class, in at most `iterations` steps."""

    threshold: float
    malicious: np.ndarray
    iterations: int
    step_lengths: tuple[float, ...] | None = None  # the net's own, unless given
    overshoot: float = 1e-3  # past the threshold, so that rescoring on another path agrees

    @property
    def signs(self) -> np.ndarray:
        return np.where(self.malicious, 1, -1).astype(np.float32)

    def gaps(self, scores: np.ndarray) -> np.ndarray:
        """How far each file still has to go; at most zero once it has crossed."""
        return self.signs * (scores.astype(np.float64) - self.threshold) + self.overshoot

    def still_falling(self, history: list[np.ndarray]) -> np.ndarray:
        """From the best gaps before each step and after the last: which files ran out of steps."""
        if len(history) <= self.iterations:
            return np.zeros(len(self.malicious), dtype=bool)
        earlier, final = history[-1 - max(1, self.iterations // 10)], history[-1]
        return (final > 0) & (earlier - final > _PROGRESS * final)


@dataclass
class Outcome:
    files: OpenFiles
    zero_gradient: np.ndarray | bool = False
    still_falling: np.ndarray | bool = False


@dataclass(frozen=True)
class Attack(ABC):
    """`budget` is a share of the file's size, for the attacks that have one."""

    family: ClassVar[str]
    relaxed: ClassVar[bool] = False
    needs_code: ClassVar[bool] = False
    budget: float | None = None

    @property
    def name(self) -> str:
        return self.family if self.budget is None else f"{self.family}-{self.budget:g}"

    def allowance(self, length: int) -> int:
        return int((self.budget or 0) * length)

    def applies_to(self, target: Target) -> bool:
        return not self.needs_code or target.code is not None

    @abstractmethod
    def run(self, files: OpenFiles, targets: Sequence[Target], goal: Goal, rngs: Generators) -> Outcome:
        """Attack `files`, which it may change. Each has its own generator, so batching changes nothing."""

    def may_change(self, target: Target, offsets: Indices) -> bool:
        """Whether the attack's threat model allows these bytes of the original to differ."""
        return not len(offsets)

    def kept_to_budget(self, target: Target, edited: np.ndarray) -> bool:
        length = len(target.content)
        return (
            0 <= len(edited) - length <= self.allowance(length)
            and bool(((edited >= 0) & (edited < BYTE_VALUES)).all())
            and self.may_change(target, np.flatnonzero(edited[:length] != target.content))
        )


def random_bytes(rng: np.random.Generator, count: int) -> np.ndarray:
    return rng.integers(BYTE_VALUES, size=count, dtype=np.uint8)
