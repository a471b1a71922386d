"""What an evaluation reports: scores and counts, never bytes."""

import math
from dataclasses import dataclass, field

from bytewall.attacks.results import Robustness
from bytewall.corpus.sample import Problem
from bytewall.detectors.rates import Detection
from bytewall.results import Rate

NEAR_COPY = "near-copy"
# The kinds of test file. A malicious one is just "malicious" where nothing tells whether its family is new.
KNOWN_FAMILY, NEW_FAMILY = "known_family", "new_family"


@dataclass(frozen=True)
class SizeBand:
    """Files from `smallest` bytes up to, but not including, `largest`."""

    smallest: int
    largest: int | None
    tpr: Rate
    fpr: Rate


@dataclass(frozen=True)
class Verdicts:
    """The shares of some files that get each verdict. No file is in both."""

    malicious: Rate
    suspicious: Rate


@dataclass(frozen=True, slots=True)
class FileScore:
    """`split` is train, validation or test, or near-copy for one of a file that the model has seen."""

    path: str
    malicious: bool
    family: str | None
    month: str | None
    split: str
    score: float
    flagged: bool
    rule: str | None
    trait_score: float | None = None
    suspicious: bool = False  # and not flagged


@dataclass(frozen=True, kw_only=True)
class Detecting:
    """One model on its test files. Rates are at its own threshold, and months are written as 2026-01.

    Only `tpr_at` is at other thresholds: by FPR, and None where there are too few benign files.
    """

    model: str | None = None
    model_sha256: str | None = None
    architecture: str
    threshold: float
    tpr: Rate
    fpr: Rate
    auc: float = math.nan
    tpr_at: dict[str, Rate | None] = field(default_factory=dict)
    by_family: dict[str, Rate] = field(default_factory=dict)
    by_month: dict[str, Detection] = field(default_factory=dict)
    by_size: list[SizeBand]
    verdicts: dict[str, Verdicts] = field(default_factory=dict)  # by the kind of file
    trait_auc: float | None = None  # of the trait score, without the known families
    calibrated_fpr: float | None = None  # the rate that its threshold was set for
    trained_until: str | None = None  # the month of its newest malicious training file
    # For figures: the test scores.
    benign_scores: list[float] = field(default_factory=list, repr=False)
    malicious_scores: list[float] = field(default_factory=list, repr=False)


@dataclass(frozen=True, kw_only=True)
class Evaluation(Robustness, Detecting):
    """Detection, beside the robustness.

    `near_copies` has the rates on those of the files `left_out_as_seen` that are near-copies of seen ones.
    `missed` and `false_positives` start with the worst. They are None in a search or the demo.
    """

    method: str
    cut_off: int | None
    left_out_as_seen: int
    skipped: list[Problem]
    train_seconds: float | None
    seconds: float
    stand_in: bool = False
    near_copies: Detection | None = None
    data: list[str] = field(default_factory=list)
    missed: list[str] | None = None
    false_positives: list[str] | None = None
    file_scores: list[FileScore] = field(default_factory=list, repr=False)
