"""What fitting any architecture leaves behind, besides the detector itself."""

from dataclasses import dataclass, field

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.calibration import Calibration
from bytewall.training.settings import Settings


@dataclass(frozen=True)
class EpochRecord:
    """`tpr` and `auc` are on the validation files."""

    epoch: int
    loss: float
    tpr: float
    threshold: float
    auc: float | None = None


@dataclass(frozen=True)
class Retired:
    """A rule that cannot reach the threshold without the grams of the false positives."""

    rule: str
    family: str | None
    support: int


@dataclass(frozen=True)
class FamilyRecord:
    """What was learnt of one family, or of one group of unnamed variants."""

    family: str | None
    files: int
    rules: int
    explained: float  # the share of its text that known software has too
    unknown_toolchain: bool  # its runtime is not known software, and so cannot be told from its own code
    like_benign_files: bool = True  # benign training files have its toolchain; if not, its rules need more


@dataclass(frozen=True)
class Fit:
    settings: Settings  # with their blanks filled
    calibration: Calibration
    validation: dict[Sample, float]  # the scores of the trusted validation files that could be used
    set_aside: list[Sample]  # their labels were distrusted
    lost: list[Problem]  # files that went missing or changed on the way
    history: list[EpochRecord] = field(default_factory=list)
    epoch_kept: int | None = None
    retired: list[Retired] = field(default_factory=list)
    families: list[FamilyRecord] = field(default_factory=list)
