"""What the real attacks say about a model: the figures that a predictor learns and a search maximises."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from bytewall.evaluation.threats._attacks.catalogue import PAPER_FAMILIES
from bytewall.results import Rate

OBJECTIVES = ("robustness", "worst_case_robustness", "mean_robustness")
OUTCOMES = ("ipr", "disp", *OBJECTIVES)
# The other two are zero for every model that one attack always beats, and then rank nothing.
DEFAULT_OBJECTIVE = "mean_robustness"


@dataclass(frozen=True)
class Measurement:
    """`attacks` holds each attack's success. The two robustness figures are `evaluate`'s."""

    attacks: Mapping[str, Rate]
    robustness: Rate
    worst_case_robustness: Rate

    def outcomes(self) -> dict[str, float]:
        counted = {"robustness": self.robustness, "worst_case_robustness": self.worst_case_robustness}
        return outcomes_of(self.attacks) | counted


def outcomes_of(success: Mapping[str, float]) -> dict[str, float]:
    """From success rates by attack, such as `disp-0.03`. Rates alone cannot give the worst case."""

    def rates(families: str | tuple[str, ...]) -> list[float]:
        return [rate for name, rate in success.items() if name.startswith(families) and not math.isnan(rate)]

    return {
        "ipr": _mean(rates("ipr")),
        "disp": _mean(rates("disp")),
        "robustness": 1 - max(rates(PAPER_FAMILIES), default=math.nan),
        "worst_case_robustness": math.nan,
        "mean_robustness": 1 - _mean(rates("")),
    }


def best_first(values: Iterable[float]) -> tuple[float, ...]:
    """A sort key: highest first, with later values breaking ties, and NaN last."""
    return tuple(math.inf if math.isnan(value) else -value for value in values)


def _mean(rates: list[float]) -> float:
    return fmean(rates) if rates else math.nan
