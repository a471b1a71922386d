"""What the real attacks say about a model: the figures that a predictor learns and a search maximises."""

import math
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from statistics import fmean

from bytewall.attacks._attacks.catalogue import PAPER_FAMILIES
from bytewall.results import Rate

WORST_CASE_TPR = "worst_case_tpr"
TPR_AT_BUDGET, CERTIFIED = "tpr_at_budget", "certified"  # measured and proved, at the largest budget
# Shares of all malicious files, so a detector that finds little scores little.
OF_ALL_FILES = (WORST_CASE_TPR, TPR_AT_BUDGET, CERTIFIED)
# Shares of the detected files, which only mean something beside a high TPR.
OF_DETECTED_FILES = ("robustness", "worst_case_robustness", "mean_robustness")
OBJECTIVES = (*OF_ALL_FILES, *OF_DETECTED_FILES)
OUTCOMES = ("ipr", "disp", *OF_DETECTED_FILES)  # those that have a predictor
_COUNTED = ("robustness", "worst_case_robustness", WORST_CASE_TPR, TPR_AT_BUDGET)


@dataclass(frozen=True)
class Measurement:
    """`attacks` holds each attack's success, and `counted` the figures that `evaluate` counts over them."""

    attacks: Mapping[str, Rate]
    counted: Mapping[str, Rate]

    @classmethod
    def of(cls, rates: Mapping[str, Rate]) -> "Measurement":
        counted = {name: rate for name, rate in rates.items() if name in _COUNTED}
        return cls({name: rate for name, rate in rates.items() if name not in counted}, counted)

    def outcomes(self) -> dict[str, float]:
        return outcomes_of(self.attacks) | dict(self.counted)


def predictors_for(objective: str) -> tuple[str, ...]:
    """The outcomes whose predictors rank models for an objective. A later one breaks ties.

    The worst case is zero for every model that one attack always beats, and the mean still ranks those.
    """
    if objective in OF_DETECTED_FILES:
        return (objective,)
    return () if objective == CERTIFIED else ("worst_case_robustness", "mean_robustness")


def of_all_files(robustness: float, tpr: float) -> float:
    """A share of the detected files as a share of all. A prediction may have strayed below zero."""
    return max(robustness, 0.0) * tpr if tpr else 0.0


def with_worst_case_tpr(predicted: dict[str, float], tpr: float) -> dict[str, float]:
    if "worst_case_robustness" not in predicted:
        return predicted
    return predicted | {WORST_CASE_TPR: of_all_files(min(predicted["worst_case_robustness"], 1.0), tpr)}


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
