"""The ways to search a pool (Lucas et al. 2024, 5.2.2). Each attacks a few models to fit a predictor, ranks
the others by their proxies, and confirms the top of that ranking with real attacks.
"""

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np

from bytewall.errors import BytewallError
from bytewall.search.grid import Run, run_of
from bytewall.search.outcomes import best_first
from bytewall.search.pool import Pool, Values
from bytewall.search.predictor import FEWEST_MODELS, Predictor, fit_predictor
from bytewall.search.results import Candidate, Round

MIN_TPR = 0.8
SUBSET_SHARE = 0.6  # of each setting's values: three of five
SAMPLE_SHARE = 0.2  # of the admissible models
CONFIRMED_SHARE = 0.1


@dataclass
class Search:
    """One pass over a pool. Given a `predictor`, it attacks nothing to fit one."""

    pool: Pool
    objective: str
    rng: np.random.Generator
    min_tpr: float = MIN_TPR
    predictor: Predictor | None = None
    taught: dict[Candidate, Values] = field(default_factory=dict)  # the outcomes behind the predictor
    ranked: list[Candidate] = field(default_factory=list)  # the others, most promising first
    rounds: list[Round] = field(default_factory=list)

    def exhaustive(self) -> None:
        self._inspect_all()
        self.pool.attack(self.pool.candidates)
        self.taught = self.pool.outcomes(self.pool.candidates)

    def subset(self) -> None:
        self._inspect_all()
        self._learn(self._subset(lambda models: models))
        self._confirm(self._untried(self.pool.candidates))

    def admissible(self) -> None:
        self._inspect_all()
        models = self.accurate(self.pool.candidates)
        size = max(FEWEST_MODELS, round(SAMPLE_SHARE * len(models)))
        self._learn([models[index] for index in sorted(self.rng.permutation(len(models))[:size])])
        self._confirm(self._untried(models))

    def adaptive(self) -> None:
        self._learn([] if self.predictor else self._subset(self.accurate))
        alive = {run_of(each) for each in self.pool.candidates} - {run_of(each) for each in self.pool.proxies}
        stops = sorted({each.epochs or 0 for each in self.pool.candidates})
        for epochs in stops:
            if not (judged := [each for each in self._models_of(alive) if each.epochs == epochs]):
                break
            self.pool.inspect(judged)
            kept = self.rank(self.accurate(judged))
            kept = kept if epochs == stops[-1] else kept[: math.ceil(len(kept) / 2)]
            self.rounds.append(Round(epochs, [each.name for each in judged], [each.name for each in kept]))
            alive = {run_of(each) for each in kept}
        self._require_admissible()
        self._confirm(self._untried(self.accurate(self.pool.proxies)))

    def accurate(self, models: Iterable[Candidate]) -> list[Candidate]:
        """The admissible ones. Only they can win: detecting little is an easy way to look robust."""
        return [each for each in models if self.pool.proxies[each]["TPR"] >= self.min_tpr]

    def rank(self, models: Iterable[Candidate]) -> list[Candidate]:
        """Where the predictor cannot tell models apart, Kreuk's success does."""

        def key(model: Candidate) -> tuple[tuple[float, ...], str]:
            own = self.pool.proxies[model]
            promise = self.predictor.predict(own) if self.predictor else math.nan
            return best_first(
                [own["TPR"] >= self.min_tpr, promise, -own["kreukmean"], own["TPR"]]
            ), model.name

        return sorted(models, key=key)

    def finalists(self) -> list[Candidate]:
        """The admissible models that were attacked, best first."""

        def key(model: Candidate) -> tuple[tuple[float, ...], str]:
            own, tpr = self.pool.measured[model].outcomes(), self.pool.proxies[model]["TPR"]
            return best_first([own[self.objective], own["mean_robustness"], tpr]), model.name

        return sorted(self.accurate(self.pool.measured), key=key)

    def _inspect_all(self) -> None:
        self.pool.inspect(self.pool.candidates)
        self._require_admissible()

    def _require_admissible(self) -> None:
        if not self.accurate(self.pool.proxies):
            highest = max(own["TPR"] for own in self.pool.proxies.values())
            raise BytewallError(
                f"too few admissible models: none of {len(self.pool.proxies)} reaches a TPR of "
                f"{self.min_tpr:g} (the highest is {highest:.3f}). Lower --min-tpr, which keeps the work "
                "done so far, or train for longer"
            )

    def _subset(self, usable: Callable[[list[Candidate]], list[Candidate]]) -> list[Candidate]:
        """The usable models of a random sub-grid. Where they are too few to fit on, further runs join it."""
        runs = sorted({run_of(each) for each in self.pool.candidates})
        axes = [sorted(set(values)) for values in zip(*runs, strict=True)]
        picks = [self.rng.choice(values, round(SUBSET_SHARE * len(values)), replace=False) for values in axes]
        chosen = {run for run in runs if all(value in some for value, some in zip(run, picks, strict=True))}
        spare = [runs[index] for index in self.rng.permutation(len(runs)) if runs[index] not in chosen]
        while True:
            self.pool.inspect(models := self._models_of(chosen))
            if len(usable(models)) >= FEWEST_MODELS or not spare:
                return usable(models)
            chosen.add(spare.pop())

    def _models_of(self, runs: set[Run]) -> list[Candidate]:
        return [each for each in self.pool.candidates if run_of(each) in runs]

    def _untried(self, models: Iterable[Candidate]) -> list[Candidate]:
        return [each for each in models if each not in self.pool.measured]

    def _learn(self, models: Sequence[Candidate]) -> None:
        if self.predictor is None:
            self.pool.attack(models)
            self.taught = self.pool.outcomes(models)
            self.predictor = fit_on(self.pool, self.taught, self.objective)

    def _confirm(self, models: Sequence[Candidate]) -> None:
        self.ranked = self.rank(models)
        self.pool.attack(self.accurate(self.ranked[: math.ceil(CONFIRMED_SHARE * len(models))]))


SCENARIOS: dict[str, Callable[[Search], None]] = {
    each.__name__: each for each in (Search.exhaustive, Search.subset, Search.admissible, Search.adaptive)
}


def fit_on(pool: Pool, taught: Mapping[Candidate, Values], outcome: str) -> Predictor:
    return fit_predictor([(pool.proxies[model], own[outcome]) for model, own in taught.items()])
