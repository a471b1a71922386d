"""What an evaluation reports: scores and counts, never bytes."""

from dataclasses import dataclass, field

from bytewall.corpus.sample import Problem
from bytewall.detectors.calibration import Detection
from bytewall.results import Rate


@dataclass(frozen=True)
class AttackResult:
    """`success_rate` counts a file once if any repeat evades; `attempt_rate` counts every repeat.

    Both are shares of the targets that the attack applies to, and `coverage` is the share of those.
    """

    family: str
    budget: float | None
    relaxed: bool
    success_rate: Rate
    attempt_rate: Rate
    not_applicable: int
    seconds: float
    coverage: Rate = field(init=False)

    def __post_init__(self) -> None:
        applicable = self.success_rate.total
        object.__setattr__(self, "coverage", Rate(applicable, applicable + self.not_applicable))


@dataclass(frozen=True)
class Flag:
    """A reason to doubt the measured figures."""

    name: str
    message: str


@dataclass(frozen=True)
class SizeBand:
    """Files from `smallest` bytes up to, but not including, `largest`."""

    smallest: int
    largest: int | None
    tpr: Rate
    fpr: Rate


@dataclass(frozen=True)
class Evaluation:
    """Attack rates and both robustness figures are shares of the targets, which are all detected files.

    `robustness` is the paper's: one minus the highest success among Kreuk, Disp and IPR.
    `certified` and `certified_edits` are shares of all malicious test files, and empty without a proof.
    `near_copies` has the rates on those of the files `left_out_as_seen` that are near-copies of seen ones.
    `too_large` are the detected malicious files that could not be targets.
    """

    architecture: str
    method: str
    threshold: float
    tpr: Rate
    fpr: Rate
    by_size: list[SizeBand]
    targets: int
    repeats: int
    iterations: int
    attacks: dict[str, AttackResult]
    robustness: Rate
    worst_case_robustness: Rate
    certified: dict[str, Rate]
    certified_edits: dict[str, Rate]
    flags: list[Flag]
    cut_off: int | None
    left_out_as_seen: int
    skipped: list[Problem]
    train_seconds: float | None
    seconds: float
    stand_in: bool = False
    near_copies: Detection | None = None
    too_large: list[str] = field(default_factory=list)
    # For figures: the test scores, and each malicious file's certified radius (None without a certificate).
    benign_scores: list[float] = field(default_factory=list, repr=False)
    malicious_scores: list[float] = field(default_factory=list, repr=False)
    radii: list[float | None] = field(default_factory=list, repr=False)
