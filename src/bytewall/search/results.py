"""What `proxies` and `search` return. Rates are fractions, and NaN where nothing could be counted."""

from dataclasses import dataclass, field, fields
from pathlib import Path

from bytewall.corpus.sample import Problem
from bytewall.evaluation.results import Evaluation
from bytewall.results import Rate


@dataclass(frozen=True)
class ProxyValues:
    """Table 3 of Lucas et al. (2024) under its own names, and the pool-aware check's success at 1%."""

    grad_l2_norm: float
    grad_linf_norm: float
    grad_nord: float
    grad_sord: float
    grad_mean: float
    grad_std: float
    grad_smoothness: float
    IG_l2_norm: float
    IG_linf_norm: float
    IG_nord: float
    IG_sord: float
    IG_mean: float
    IG_std: float
    IG_smoothness: float
    kreuk001: float
    kreuk003: float
    kreuk005: float
    kreukmean: float
    thresh: float
    TPR: float
    pool_aware: float

    def by_name(self) -> dict[str, float]:
        return {name: getattr(self, name) for name in PROXY_NAMES}


PROXY_NAMES = tuple(each.name for each in fields(ProxyValues))


@dataclass(frozen=True)
class Proxies(ProxyValues):
    """The cheap attacks ran on `targets` detected files, and the attributions on `explained` of those."""

    fpr: Rate
    targets: int
    explained: int
    iterations: int
    seconds: float
    predicted: dict[str, float] = field(default_factory=dict)  # by outcome, if a predictor was given
    skipped: list[Problem] = field(default_factory=list)
    stand_in: bool = False


@dataclass(frozen=True, order=True)
class Candidate:
    """A model of the pool. One from a folder has only the settings that its file records."""

    name: str
    budget: float | None = None
    dense_dropout: float | None = None
    input_dropout: float | None = None
    epochs: int | None = None


@dataclass(frozen=True)
class Standing:
    """One candidate on the validation files. `predicted` and `measured` are keyed by outcome.

    The outcomes are `ipr` and `disp` (attack success), `robustness` (the paper's), `worst_case_robustness`
    and `mean_robustness`. `predicted` always comes from a fit that did not see this model; `measured` and
    `attacks` are empty unless it was attacked.
    """

    candidate: Candidate
    role: str  # "fitted", "confirmed", "ranked", "dropped" or "inadmissible"
    tpr: float
    train_seconds: float | None
    proxies: dict[str, float]
    predicted: dict[str, float]
    measured: dict[str, float]
    attacks: dict[str, Rate]  # success of each attack
    fpr: Rate | None = None


@dataclass(frozen=True)
class PredictorSummary:
    """`r` is Pearson's, on `held_out` models that the fit did not see. Without an `r`, `note` says why."""

    outcome: str
    proxies: list[str]  # in the order chosen
    fitted_on: int
    held_out: int
    r: float | None
    note: str | None


@dataclass(frozen=True)
class Round:
    """The adaptive scenario after one epoch: the names of the models that it judged, and those it kept."""

    epochs: int
    judged: list[str]
    kept: list[str]


@dataclass(frozen=True)
class SearchResult:
    """`test` is the winner on the test files, which nothing else has touched."""

    scenario: str
    objective: str  # the outcome that was maximised
    architecture: str
    min_tpr: float
    model: Path
    best: Standing
    test: Evaluation
    pool_size: int
    epochs_trained: int
    epochs_saved: int
    models_attacked: int
    attacks_saved: int
    targets: int
    iterations: int
    predictors: list[PredictorSummary]
    rounds: list[Round]
    standings: list[Standing]  # every model that was looked at, best first
    notes: list[str]
    skipped: list[Problem]
    seconds: float
    stand_in: bool = False
