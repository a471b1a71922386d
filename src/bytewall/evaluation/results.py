"""What an evaluation reports: scores and counts, never bytes."""

from dataclasses import dataclass, field

from bytewall.corpus.sample import Problem
from bytewall.detectors.calibration import Detection
from bytewall.evaluation.threats.results import Robustness
from bytewall.results import Rate


@dataclass(frozen=True)
class SizeBand:
    """Files from `smallest` bytes up to, but not including, `largest`."""

    smallest: int
    largest: int | None
    tpr: Rate
    fpr: Rate


@dataclass(frozen=True, kw_only=True)
class Evaluation(Robustness):
    """Detection, beside the robustness.

    `near_copies` has the rates on those of the files `left_out_as_seen` that are near-copies of seen ones.
    """

    architecture: str
    method: str
    threshold: float
    tpr: Rate
    fpr: Rate
    by_size: list[SizeBand]
    cut_off: int | None
    left_out_as_seen: int
    skipped: list[Problem]
    train_seconds: float | None
    seconds: float
    stand_in: bool = False
    near_copies: Detection | None = None
    # For figures: the test scores.
    benign_scores: list[float] = field(default_factory=list, repr=False)
    malicious_scores: list[float] = field(default_factory=list, repr=False)
