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
from bytewall.evaluation.threats._attacks.goal import Generators, Goal, Outcome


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
