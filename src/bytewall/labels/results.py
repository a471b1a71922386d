"""What `flip` and `audit` return. Rates and scores are fractions."""

from dataclasses import dataclass, field

import numpy as np

UNDEFENDED = "none"


@dataclass(frozen=True)
class DataSummary:
    """The samples that were used, and those that were not."""

    families: dict[str, int]  # samples in each family; the order of every per-family list and matrix
    dropped_families: dict[str, int]  # too small to use
    duplicates_collapsed: int
    skipped: dict[str, str]  # path -> reason


@dataclass(frozen=True)
class Fit:
    """One model trained on flipped labels, and scored on the untouched test labels."""

    model: str
    rate: float
    seed: int
    defence: str  # "none", "audit" or "knn"
    accuracy: float
    balanced_accuracy: float
    precision: float  # macro average
    recall: float  # macro average
    family_recall: dict[str, float]
    wrong_labels: float  # share of the training labels that were wrong, after the defence
    test_samples: int
    seconds: float = field(repr=False, compare=False)


@dataclass(frozen=True)
class Spread:
    """A score at each rate of a curve: its mean, lowest and highest value over the seeds."""

    mean: list[float]
    low: list[float]
    high: list[float]


@dataclass(frozen=True)
class Curve:
    """One model under one defence, across the rates."""

    model: str
    group: str  # the paper's figures: "classic", "boosting" or "deep"; "custom" for the user's estimators
    defence: str
    rates: list[float]
    accuracy: Spread
    balanced_accuracy: Spread
    precision: Spread
    recall: Spread
    family_recall: dict[str, Spread]
    area: float  # under the mean accuracy, divided by the span of the rates
    balanced_area: float  # the same for balanced accuracy


@dataclass(frozen=True)
class FlipResult:
    data: DataSummary
    rates: list[float]
    seeds: list[int]
    targeted: tuple[str, str] | None  # (from, to); None for random flips in every family
    keep_duplicates: bool
    collapse_rate: float  # where the true label stops being the most common: (K-1)/K, or 1/2 if targeted
    ranking: list[str]  # undefended models, largest area first
    curves: list[Curve]  # by defence, then largest area first
    fits: list[Fit]


@dataclass(frozen=True)
class Suspect:
    path: str  # the row number, if a feature matrix was audited
    label: str
    suggested: str
    confidence: float  # estimated probability that `suggested` is the true family
    held_out: bool = False  # in the user's validation or test set, so its label is left as it is


@dataclass(frozen=True)
class AuditResult:
    data: DataSummary
    suspects: list[Suspect]  # most confident first
    noise_rate: float  # estimated share of wrong labels
    noise: list[list[float]]  # noise[i][j]: estimated share of true family i that is labelled j
    flags: list[str]  # reasons to distrust this audit
    paths: list[str] = field(repr=False, compare=False)  # every labelled sample, audited or not
    labels: np.ndarray = field(repr=False, compare=False)  # one for each path, with the suspects corrected
