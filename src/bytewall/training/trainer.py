"""All that `train` knows of an architecture. Each has its `Trainer` in its own package."""

import os
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Protocol

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import architecture_named, class_at
from bytewall.training.fit import Fit
from bytewall.training.settings import Settings


@dataclass(frozen=True)
class Run:
    """One training of `detector`. If it has a `parent`, it is an update, and starts as a copy of that."""

    detector: Detector
    splits: Splits  # without the files that are too large to train on
    checkpoint: Path | None = None
    scheduler: str | None = None
    parent: Detector | None = None
    reported: list[Sample] = field(default_factory=list)  # false positives, of any size
    updatable: bool = False  # whether to spend time on what only a later update needs


class Trainer(Protocol):
    """It holds no state. Importing its module must not load torch."""

    settings_class: ClassVar[type[Settings]]
    needs_validation: ClassVar[bool]  # only files that it does not learn from can set its threshold
    forgets: ClassVar[bool]  # an update may lose what the earlier model knew
    natural_thresholds: ClassVar[tuple[float, float] | None]  # where few benign files leave the threshold

    def settings(self, detector: Detector, given: dict[str, Any]) -> Settings:
        """From what the user has `given`, which may be meant for another architecture, and the parent's."""

    def require_enough(self, run: Run) -> None:
        """Refuse splits that it cannot learn from, and say what to add."""

    def fit(self, run: Run, settings: Any) -> Fit:
        """Train the run's detector in place, and set its threshold. `settings` are of `settings_class`."""

    def check_threshold(self, detector: Detector, threshold: float) -> None:
        """Warn of what this new threshold would cost that clean files cannot show."""


def trainer_of(architecture: str) -> Trainer:
    return class_at(architecture_named(architecture).trainer)()


def is_leading_process() -> bool:
    """Under torchrun, one process writes."""
    return os.environ.get("RANK", "0") == "0"
