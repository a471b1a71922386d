"""What `proxies` and `search` return. Rates are fractions, and NaN where nothing could be counted."""

from collections.abc import Mapping
from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any, Self

from bytewall.corpus.sample import Problem
from bytewall.evaluation.results import Evaluation
from bytewall.results import Rate

Run = tuple[tuple[str, Any], ...]


@dataclass(frozen=True, kw_only=True)
class ProxyValues:
    """Table 3 of Lucas et al. (2024) under its own names, and the pool-aware check at the lowest budget.

    A proxy is None if it does not apply: rules have no gradients, and Kreuk runs only at the budgets given.
    """

    grad_l2_norm: float | None = None
    grad_linf_norm: float | None = None
    grad_nord: float | None = None
    grad_sord: float | None = None
    grad_mean: float | None = None
    grad_std: float | None = None
    grad_smoothness: float | None = None
    IG_l2_norm: float | None = None
    IG_linf_norm: float | None = None
    IG_nord: float | None = None
    IG_sord: float | None = None
    IG_mean: float | None = None
    IG_std: float | None = None
    IG_smoothness: float | None = None
    kreuk001: float | None = None
    kreuk003: float | None = None
    kreuk005: float | None = None
    kreukmean: float | None = None
    thresh: float
    TPR: float
    pool_aware: float | None = None

    def by_name(self) -> dict[str, float]:
        """Those that apply."""
        return {name: value for name in PROXY_NAMES if (value := getattr(self, name)) is not None}


PROXY_NAMES = tuple(each.name for each in fields(ProxyValues))


@dataclass(frozen=True, kw_only=True)
class Proxies(ProxyValues):
    """The cheap attacks ran on `targets` detected files, and the attributions on `explained` of those.

    `certified` is no estimate: by budget, it is the share of all malicious files that is proved to stay
    detected. It is empty for an architecture without proofs.
    """

    fpr: Rate
    budgets: list[float]
    certified: dict[str, Rate]
    targets: int
    explained: int
    iterations: int
    seconds: float
    predicted: dict[str, float] = field(default_factory=dict)  # by outcome, if a predictor was given
    skipped: list[Problem] = field(default_factory=list)
    stand_in: bool = False


@dataclass(frozen=True, order=True)
class Candidate:
    """A model of the pool. `settings` are those that the grid chose, or that its file records."""

    name: str
    budget: float | None = None
    dense_dropout: float | None = None
    input_dropout: float | None = None
    epochs: int | None = None
    arch: str | None = None  # a user's module goes by its class's name
    settings: dict[str, Any] = field(default_factory=dict, compare=False)

    @classmethod
    def of(cls, name: str, arch: str | None, settings: Mapping[str, Any]) -> Self:
        budget, dense, dropped, epochs = map(
            settings.get, ("budget", "dense_dropout", "input_dropout", "epochs")
        )
        return cls(name, budget, dense, dropped, epochs, arch, dict(settings))

    @property
    def run(self) -> Run:
        """What decides its training run. The run's models differ only in the epoch that they stop at."""
        return ("arch", self.arch), *(each for each in self.settings.items() if each[0] != "epochs")


@dataclass(frozen=True)
class Standing:
    """One candidate on the validation files. `predicted` and `measured` are keyed by outcome.

    The outcomes are the objectives that attacks measure, and `ipr` and `disp` (attack success). `predicted`
    always comes from a fit that did not see this model; `measured` and `attacks` are empty unless it was
    attacked. `certified` is as in `Proxies`.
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
    certified: dict[str, Rate] = field(default_factory=dict)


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
    budgets: list[float] = field(default_factory=list)
