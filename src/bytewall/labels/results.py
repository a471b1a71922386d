"""What `flip` and `audit` return. Rates and scores are fractions."""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

UNDEFENDED = "none"
RANDOM = "random"
USUAL_FPR = 0.01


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
    tpr_at_fpr: float | None = None  # for two classes, if the test files resolve the study's rate
    strategy: str = RANDOM  # by which the flips were chosen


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
    group: str  # the paper's "classic", "boosting" or "deep"; "bytewall"; or "custom" for the user's own
    defence: str
    rates: list[float]
    accuracy: Spread
    balanced_accuracy: Spread
    precision: Spread
    recall: Spread
    family_recall: dict[str, Spread]
    area: float  # under the mean accuracy, divided by the span of the rates
    balanced_area: float  # the same for balanced accuracy
    tpr_at_fpr: Spread | None = None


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
    fpr: float = USUAL_FPR
    worst_case: bool = False  # curves then have each score's lowest value over the strategies

    @property
    def how(self) -> str:
        """Words that can follow "the labels were flipped"."""
        if self.targeted:
            return "from {} to {}".format(*self.targeted)
        return "in the most harmful of four ways" if self.worst_case else "at random within each family"


@dataclass(frozen=True)
class Neighbour:
    path: str
    label: str
    similarity: float  # from 0 to 1


@dataclass(frozen=True)
class Suspect:
    path: str  # the row number, if a feature matrix was audited
    label: str
    suggested: str
    confidence: float  # estimated probability that `suggested` is the true family
    held_out: bool = False  # in the user's validation or test set, so its label is left as it is
    corrected: bool = False  # otherwise it is only listed for review
    neighbours: list[Neighbour] = field(default_factory=list)  # the nearest first

    @property
    def outcome(self) -> str:
        return "corrected" if self.corrected else "held out" if self.held_out else "to review"

    @property
    def reason(self) -> str:
        """Its nearest neighbours' labels and similarities."""
        return ", ".join(f"{each.label} {each.similarity:.2f}" for each in self.neighbours[:3])


@dataclass(frozen=True)
class AuditResult:
    data: DataSummary
    suspects: list[Suspect]  # most confident first
    noise_rate: float  # estimated share of wrong labels
    noise: list[list[float]]  # noise[i][j]: estimated share of true family i that is labelled j
    flags: list[str]  # reasons to distrust this audit
    paths: list[str] = field(repr=False, compare=False)  # every labelled sample, audited or not
    labels: np.ndarray = field(repr=False, compare=False)  # one for each path, with the corrections

    @property
    def summary(self) -> str:
        outcomes, families = Counter(each.outcome for each in self.suspects), self.data.families
        text = (
            f"{len(self.suspects):,} of {sum(families.values()):,} labels in {len(families):,} families are "
            f"suspect; an estimated {self.noise_rate:.1%} are wrong."
        )
        fates = {
            "corrected": "sure enough to correct",
            "to review": "for you to review",
            "held out": "left alone, in your validation or test set",
        }
        counted = [f"{outcomes[name]:,} {fate}" for name, fate in fates.items() if outcomes[name]]
        return f"{text} Of the suspects: {'; '.join(counted)}." if counted else text

    def flows(self, least: float) -> list[tuple[str, str, float]]:
        """True family, wrong label and share of the family, from the largest down to `least`."""
        names = list(self.data.families)
        flows = [
            (family, names[label], shares[label])
            for family, shares in zip(names, self.noise, strict=True)
            for label in np.flatnonzero(np.array(shares) >= least).tolist()
            if names[label] != family
        ]
        return sorted(flows, key=lambda flow: -flow[2])
