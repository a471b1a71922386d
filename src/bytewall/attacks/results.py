"""What the attacks and proofs show: scores and counts, never bytes."""

from dataclasses import dataclass, field

from bytewall.results import Rate

NOT_MEASURED = Rate(0, 0)


@dataclass(frozen=True)
class AttackResult:
    """`success_rate` counts a file once if any repeat evades; `attempt_rate` counts every repeat.

    Both are shares of the targets that the attack applies to and did not stall on. `coverage` is the share
    that it applies to.
    """

    family: str
    budget: float | None
    relaxed: bool
    success_rate: Rate
    attempt_rate: Rate
    not_applicable: int
    seconds: float
    stalled: int = 0
    edits: int | None = None  # for an attack that is limited to this many small edits
    title: str = ""
    coverage: Rate = field(init=False)

    def __post_init__(self) -> None:
        applicable = self.success_rate.total + self.stalled
        object.__setattr__(self, "coverage", Rate(applicable, applicable + self.not_applicable))


@dataclass(frozen=True)
class Flag:
    """A reason to doubt the measured figures."""

    name: str
    message: str


@dataclass(frozen=True)
class Bracket:
    """The share of all malicious test files that stay detected in one threat lies between these two."""

    proved: Rate
    measured: Rate


@dataclass(frozen=True, kw_only=True)
class Robustness:
    """Shares of all malicious test files: the brackets, `worst_case_tpr`, `certified` and `certified_edits`.

    `bracket` is by budget, and `bracket_edits` by the number of small edits. `worst_case_tpr` is against
    every attack that ran, in whatever threat. Where the `targets` are fewer than the `detected` files, they
    stand for the rest.

    Shares of the targets: the attacks' rates, `worst_case_robustness`, and the paper's `robustness`, which
    is one minus the highest success among Kreuk, Disp and IPR.

    `false_alarms` is, by budget, the share of unflagged benign files that appended content gets flagged.
    `too_large` are the detected malicious files that could not be targets.
    """

    bracket: dict[str, Bracket] = field(default_factory=dict)
    bracket_edits: dict[str, Bracket] = field(default_factory=dict)
    worst_case_tpr: Rate = NOT_MEASURED
    detected: int = 0
    targets: int
    repeats: int
    iterations: int
    attacks: dict[str, AttackResult]
    robustness: Rate
    worst_case_robustness: Rate
    certified: dict[str, Rate]
    certified_edits: dict[str, Rate]
    false_alarms: dict[str, Rate] = field(default_factory=dict)
    flags: list[Flag]
    too_large: list[str] = field(default_factory=list)
    # For figures: each malicious file's certified radius, or None without a certificate.
    radii: list[float | None] = field(default_factory=list, repr=False)
