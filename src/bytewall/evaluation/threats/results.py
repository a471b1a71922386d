"""What the attacks and proofs show: scores and counts, never bytes."""

from dataclasses import dataclass, field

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


@dataclass(frozen=True, kw_only=True)
class Robustness:
    """Attack rates and both robustness figures are shares of the targets, which are all detected files.

    `robustness` is the paper's: one minus the highest success among Kreuk, Disp and IPR.
    `worst_case_tpr`, `certified` and `certified_edits` are shares of all malicious test files. The last two
    are empty without a proof. `too_large` are the detected malicious files that could not be targets.
    """

    targets: int
    repeats: int
    iterations: int
    attacks: dict[str, AttackResult]
    robustness: Rate
    worst_case_robustness: Rate
    worst_case_tpr: Rate = field(default=Rate(0, 0))
    certified: dict[str, Rate]
    certified_edits: dict[str, Rate]
    flags: list[Flag]
    too_large: list[str] = field(default_factory=list)
    # For figures: each malicious file's certified radius, or None without a certificate.
    radii: list[float | None] = field(default_factory=list, repr=False)
