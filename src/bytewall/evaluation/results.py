"""What an evaluation reports: scores and counts, never bytes."""

from dataclasses import dataclass, field

from bytewall.corpus.sample import Problem
from bytewall.results import Rate


@dataclass(frozen=True)
class AttackResult:
    """`success_rate` counts a file once if any repeat evades; `attempt_rate` counts every repeat."""

    family: str
    budget: float | None
    relaxed: bool
    success_rate: Rate
    attempt_rate: Rate
    not_applicable: int
    seconds: float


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
    # For figures: the test scores, and each malicious file's certified radius (None without a certificate).
    benign_scores: list[float] = field(default_factory=list, repr=False)
    malicious_scores: list[float] = field(default_factory=list, repr=False)
    radii: list[float | None] = field(default_factory=list, repr=False)
