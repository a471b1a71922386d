"""How a network is trained. Whatever is left as None is chosen from the corpus and the architecture."""

import math
from dataclasses import dataclass, replace
from typing import Self

from bytewall.errors import BytewallError
from bytewall.training.settings import Settings

METHODS = ("greedyblock", "plain", "greedy", "adversarial")
_FRACTIONS = {"budget": 0.5, "bound_budget": 0.5, "dense_dropout": 0.95, "input_dropout": 0.95}  # at most
_PAPER_EPOCHS = 3
_FEWEST_STEPS = 1000
_FEWEST_AUGMENTED = 4000  # with fewer rewritten files in a run, GreedyBlock hardens little
_LARGE_CORPUS = 20_000


@dataclass(frozen=True)
class NetworkSettings(Settings):
    """`budget` is the share of a file that an augmentation changes; 0 turns augmentation off.

    `bound_budget` is the share that the certified architecture learns to withstand; 0 trains it on scores.
    `attacks` is the mix for the adversarial method. An epoch repeats the corpus until it has had
    `min_epoch_steps` steps. `batch_size` is over all processes. `augmented_files` is how many of each batch
    GreedyBlock rewrites: one in the paper.
    """

    arch: str = "malconv"
    method: str = "greedyblock"
    budget: float = 0.03
    dense_dropout: float | None = None
    input_dropout: float = 0.0
    bound_budget: float = 0.05
    attacks: tuple[str, ...] = ("kreuk", "disp", "ipr")
    epochs: int | None = None
    batch_size: int | None = None
    learning_rate: float | None = None
    min_epoch_steps: int = 1
    augmented_files: int | None = 1

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.method not in METHODS:
            raise BytewallError(f"unknown method {self.method!r}; choose from {', '.join(METHODS)}")
        for name, highest in _FRACTIONS.items():
            if not 0 <= ((value := getattr(self, name)) or 0) <= highest:
                raise BytewallError(f"{name} is a fraction from 0 to {highest} (0.03 is 3%), not {value}")
        for name in ("epochs", "batch_size", "learning_rate", "min_epoch_steps", "augmented_files"):
            if (value := getattr(self, name)) is not None and not 0 < value < math.inf:
                raise BytewallError(f"{name} must be above 0, not {value}")

    def completed(self, files: int, learning_rate: float, usual_dropout: float) -> Self:
        """These settings with the blanks filled, for a training set of `files`."""
        filled = replace(
            self,
            batch_size=self.batch_size or (8 if files < _LARGE_CORPUS else 32),
            learning_rate=self.learning_rate or learning_rate,
            dense_dropout=usual_dropout if self.dense_dropout is None else self.dense_dropout,
        )
        enough = max(_PAPER_EPOCHS, math.ceil(_FEWEST_STEPS / filled.epoch_steps(files)))
        needed = math.ceil(_FEWEST_AUGMENTED / (enough * filled.epoch_steps(files)))
        usual = max(1, min(needed, (filled.batch_size or 0) // 2)) if self.method == "greedyblock" else 1
        return replace(filled, epochs=self.epochs or enough, augmented_files=self.augmented_files or usual)

    def epoch_steps(self, files: int) -> int:
        return max(self.min_epoch_steps, math.ceil(files / (self.batch_size or 1)))
