"""Which attacks run, and how hard. It is checked before any file is read."""

import re
from collections.abc import Iterable

from bytewall.attacks._attacks.appending import Kreuk, RandomBytes
from bytewall.attacks._attacks.catalogue import BUDGETS, FAMILIES, AttackChoice, attacks_named
from bytewall.attacks.checks import PAPER_TARGETS
from bytewall.attacks.suite import ITERATIONS
from bytewall.errors import BytewallError

ALL_ATTACKS = tuple(FAMILIES)
_LARGEST_BUDGET = 0.5

Budgets = str | float | Iterable[float | str]


class AttackPlan:
    """Without `self_checks` there are no flags, and no control for Kreuk."""

    def __init__(
        self,
        attacks: AttackChoice = ALL_ATTACKS,
        budgets: Budgets = BUDGETS,
        targets: int = PAPER_TARGETS,
        repeats: int = 1,
        iterations: int = ITERATIONS,
        seed: int = 0,
        self_checks: bool = True,
    ) -> None:
        for name, value in (("targets", targets), ("repeats", repeats), ("iterations", iterations)):
            if value < 1:
                raise BytewallError(f"{name} must be at least 1, not {value}")
        self.budgets = parse_budgets(budgets)
        self.attacks = attacks_named(attacks, self.budgets)
        if self_checks and any(isinstance(attack, Kreuk) for attack in self.attacks):
            self.attacks.append(RandomBytes(self.budgets[-1]))
        self.targets, self.repeats, self.iterations = targets, repeats, iterations
        self.seed, self.self_checks = seed, self_checks


def parse_budgets(budgets: Budgets) -> list[float]:
    """Ascending shares, from fractions or percentages: "0.01,0.05" and "1%, 5%" are the same."""
    if isinstance(budgets, str):
        budgets = re.findall(r"[^\s,;%]+\s*%?", budgets)
    shares = set()
    for budget in budgets if isinstance(budgets, Iterable) else [budgets]:
        text = str(budget).strip()
        try:
            share = float(f"{float(text.removesuffix('%')) / (100 if text.endswith('%') else 1):g}")
        except ValueError:
            share = 0
        if not 0 < share <= _LARGEST_BUDGET:
            raise BytewallError(f"a budget is a share of a file up to 0.5, such as 0.03 or 3%, not {text!r}")
        shares.add(share)
    if not shares:
        raise BytewallError("name at least one budget, such as 0.03")
    return sorted(shares)
