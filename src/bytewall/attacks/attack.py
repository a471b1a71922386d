"""What an attack states about itself, and what it answers with."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import ClassVar, Self

import numpy as np

from bytewall.attacks.splices import Edit, Splice
from bytewall.attacks.target import Target


@dataclass(frozen=True)
class Outcome:
    """An attack has `stalled` if nothing told it where to go, so that its failure shows nothing."""

    edit: Edit
    stalled: bool = False
    still_falling: bool = False  # when its steps ran out


class Attack:
    """Subclass this, and write `propose`. The suite checks the splices against `allows`, and scores them.

    `budget` is the share of a file's size that may be changed, added or removed. Without one, any may.
    """

    family: ClassVar[str]  # its name in options and results; by default the class's
    title: ClassVar[str]  # its name on a page
    budgeted: ClassVar[bool] = True  # it runs once for each budget
    relaxed: ClassVar[bool] = False  # it models a published attack without that attack's safeguards
    in_paper: ClassVar[bool] = False  # it counts towards the paper's measure of robustness
    appends_only: ClassVar[bool] = False
    aims_at_malicious: ClassVar[bool] = True  # else it turns benign files into alarms
    rival: ClassVar[str | None] = None  # the gradient attack that should do at least as well
    budget: float | None = None
    edits: int | None = None  # for one that is limited to this many small edits

    def __init__(self, budget: float | None = None) -> None:
        if budget is not None:
            self.budget = budget

    def __init_subclass__(cls) -> None:
        cls.family = vars(cls).get("family", cls.__name__.lower())
        cls.title = vars(cls).get("title", cls.family)

    @classmethod
    def variants(cls, budgets: Iterable[float]) -> list[Self]:
        return [cls(budget) for budget in budgets] if cls.budgeted and cls.budget is None else [cls()]

    @property
    def name(self) -> str:
        if self.edits:
            return f"{self.family}-{self.edits}-edits"
        return self.family if self.budget is None else f"{self.family}-{self.budget:g}"

    def allowance(self, target: Target) -> int:
        """The budget in bytes."""
        return int((self.budget or 0) * len(target)) if target.room is None else target.room

    def applies_to(self, target: Target) -> bool:
        return True

    def propose(self, target: Target, rng: np.random.Generator) -> Iterable[Splice] | None:
        """The best splices that it finds, or None if it has stalled."""
        raise NotImplementedError(f"{type(self).__name__} needs a method `propose(target, rng)`")

    def run(
        self, targets: Sequence[Target], rngs: Sequence[np.random.Generator], iterations: int
    ) -> list[Outcome]:
        """`propose` for a batch. Each target has its own generator, so batching changes nothing."""
        proposals = map(self.propose, targets, rngs)
        return [Outcome(Edit.of(splices or ()), stalled=splices is None) for splices in proposals]

    def allows(self, target: Target, edit: Edit) -> bool:
        """Whether the edit lies in this attack's threat."""
        if self.appends_only and (edit.starts < len(target)).any():
            return False
        return self.budget is None or edit.spent <= self.allowance(target)

    def builds_on(self, earlier: "Attack") -> bool:
        """Whether it may take over the other's evasions, where its own threat allows them."""
        return False
