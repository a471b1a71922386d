"""The ways to search a pool (Lucas et al. 2024, 5.2.2). Each attacks a few models to fit a predictor, ranks
the others by their proxies, and confirms the top of that ranking with real attacks.

A model with proofs may need no predictor: its certified share ranks it. Predictions and proofs do not
compare across architectures, so each architecture sends its own best models on to the attacks, which do.
"""

import math
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from bytewall.detectors.protocol import ARCHITECTURES, scorer_class
from bytewall.errors import BytewallError
from bytewall.search.ranking.outcomes import (
    CERTIFIED,
    OF_DETECTED_FILES,
    WORST_CASE_TPR,
    best_first,
    of_all_files,
    predictors_for,
)
from bytewall.search.ranking.pool import Pool, Values
from bytewall.search.ranking.predictor import FEWEST_MODELS, Predictor, fit_predictor
from bytewall.search.results import Candidate, Round

MIN_TPR = 0.8
SUBSET_SHARE = 0.6  # of each setting's values: three of five
SAMPLE_SHARE = 0.2  # of the admissible models
CONFIRMED_SHARE = 0.1


@dataclass
class Search:
    """One pass over a pool. Given `predictors`, by outcome, it attacks nothing to fit them."""

    pool: Pool
    objective: str
    rng: np.random.Generator
    min_tpr: float = MIN_TPR
    predictors: dict[str, Predictor] = field(default_factory=dict)
    examples: dict[Candidate, Values] = field(default_factory=dict)  # the outcomes behind the predictors
    ranked: list[Candidate] = field(default_factory=list)  # the other models, most promising first
    rounds: list[Round] = field(default_factory=list)

    def exhaustive(self) -> None:
        self._inspect_all()
        self.pool.attack(self.pool.candidates)
        self.examples = self.pool.outcomes(self.predictable(self.pool.candidates))

    def subset(self) -> None:
        self._inspect_all()
        self._learn(self._subset(lambda models: models))
        self._confirm(self._untried(self.pool.candidates))

    def admissible(self) -> None:
        self._inspect_all()
        models = self.admitted(self.pool.candidates)
        some = self.predictable(models)
        size = max(FEWEST_MODELS, round(SAMPLE_SHARE * len(some)))
        self._learn([some[index] for index in sorted(self.rng.permutation(len(some))[:size])])
        self._confirm(self._untried(models))

    def adaptive(self) -> None:
        self._learn([] if self.predictors else self._subset(self.admitted))
        waiting = [each for each in self.pool.candidates if each not in self.pool.proxies]
        for epochs in sorted({each.epochs or 0 for each in waiting}):
            if not (judged := [each for each in waiting if (each.epochs or 0) == epochs]):
                continue
            self.pool.inspect(judged)
            waiting = [each for each in waiting if (each.epochs or 0) > epochs]
            unfinished = {each.run for each in waiting}
            ranked = self.rank(self.admitted(judged))
            rivals = _by_architecture(each for each in ranked if each.run in unfinished)
            worse = {each for own in rivals for each in own[math.ceil(len(own) / 2) :]}
            kept = [each for each in ranked if each not in worse]
            self.rounds.append(Round(epochs, [each.name for each in judged], [each.name for each in kept]))
            stopped = {each.run for each in judged} - {each.run for each in kept}
            waiting = [each for each in waiting if each.run not in stopped]
        self._require_admissible()
        self._confirm(self._untried(self.admitted(self.pool.proxies)))

    def fit(self, examples: Mapping[Candidate, Values]) -> None:
        self.examples = {each: examples[each] for each in self.predictable(examples)}
        outcomes = predictors_for(self.objective)
        self.predictors = {outcome: fit_on(self.pool, self.examples, outcome) for outcome in outcomes}

    def admitted(self, models: Iterable[Candidate]) -> list[Candidate]:
        """The models that reach `min_tpr`. Only they can win."""
        return [each for each in models if self.pool.proxies[each]["TPR"] >= self.min_tpr]

    def predictable(self, models: Iterable[Candidate]) -> list[Candidate]:
        """The models that a predictor ranks. The others are ranked by their certified share."""
        if self.objective in OF_DETECTED_FILES:
            return [each for each in models if has_gradients(each.arch)]
        return [each for each in models if self.objective != CERTIFIED and not has_proofs(each.arch)]

    def rank(self, models: Iterable[Candidate]) -> list[Candidate]:
        def key(model: Candidate) -> tuple[tuple[float, ...], str]:
            tpr = self.pool.proxies[model]["TPR"]
            promise = self._predicted(model) if self.predictable([model]) else self._proved(model)
            return best_first([tpr >= self.min_tpr, *promise, tpr]), model.name

        return sorted(models, key=key)

    def finalists(self) -> list[Candidate]:
        """The admissible models that were attacked, best first."""
        models = self.admitted(self.pool.measured)
        return sorted(models, key=lambda model: (best_first(self.figures(model)), model.name))

    def figures(self, model: Candidate) -> list[float]:
        """An attacked model's objective, and then what breaks ties."""
        own, tpr = self.pool.measured[model].outcomes(), self.pool.proxies[model]["TPR"]
        if self.objective in OF_DETECTED_FILES:
            return [own[self.objective], own["mean_robustness"], tpr]
        measured = [] if self.objective == CERTIFIED else [own[self.objective]]
        first = [*measured, *self._proved(model), own[WORST_CASE_TPR]]
        return [*first, of_all_files(own["mean_robustness"], tpr), tpr]

    def _predicted(self, model: Candidate) -> list[float]:
        """Where the predictors cannot tell models apart, Kreuk's success does."""
        own = self.pool.proxies[model]
        known = [self.predictors.get(outcome) for outcome in predictors_for(self.objective)]
        shares = [each.predict(own) if each else math.nan for each in known]
        shares.append(1 - own.get("kreukmean", math.nan))
        if self.objective in OF_DETECTED_FILES:
            return shares
        return [of_all_files(each, own["TPR"]) for each in shares]

    def _proved(self, model: Candidate) -> list[float]:
        """The certified shares, from the largest budget down. Without a proof they are zero."""
        own = self.pool.certified.get(model, {})
        return [own.get(budget, 0.0) for budget in reversed(self.pool.certified_budgets)]

    def _inspect_all(self) -> None:
        self.pool.inspect(self.pool.candidates)
        self._require_admissible()

    def _require_admissible(self) -> None:
        if not self.admitted(self.pool.proxies):
            highest = max(own["TPR"] for own in self.pool.proxies.values())
            raise BytewallError(
                f"too few admissible models: none of {len(self.pool.proxies)} reaches a TPR of "
                f"{self.min_tpr:g} (the highest is {highest:.3f}). Lower --min-tpr, which keeps the work "
                "done so far, or train for longer"
            )

    def _subset(self, usable: Callable[[list[Candidate]], list[Candidate]]) -> list[Candidate]:
        """The usable models of a random sub-grid. Where they are too few to fit on, further runs join it."""
        runs = list(dict.fromkeys(each.run for each in self.predictable(self.pool.candidates)))
        lists: dict[str, dict[Any, None]] = defaultdict(dict)
        for name, value in (setting for run in runs for setting in run if setting[0] != "arch"):
            lists[name][value] = None
        left_out = set()
        for name, values in lists.items():
            picks = self.rng.choice(len(values), round(SUBSET_SHARE * len(values)), replace=False)
            left_out |= {(name, value) for index, value in enumerate(values) if index not in picks}
        chosen = {run for run in runs if left_out.isdisjoint(run)}
        spare = [runs[index] for index in self.rng.permutation(len(runs)) if runs[index] not in chosen]
        while True:
            self.pool.inspect(models := [each for each in self.pool.candidates if each.run in chosen])
            if len(usable(models)) >= FEWEST_MODELS or not spare:
                return usable(models)
            chosen.add(spare.pop())

    def _untried(self, models: Iterable[Candidate]) -> list[Candidate]:
        return [each for each in models if each not in self.pool.measured]

    def _learn(self, models: Sequence[Candidate]) -> None:
        if not self.predictors:
            self.pool.attack(models)
            self.fit(self.pool.outcomes(models))

    def _confirm(self, models: Sequence[Candidate]) -> None:
        self.ranked = self.rank(models)
        if self.objective == CERTIFIED:  # known without attacks, which only break a tie for the lead
            admitted = self.admitted(self.ranked)
            tied = [each for each in admitted if self._proved(each) == self._proved(admitted[0])]
            self.pool.attack(tied[:FEWEST_MODELS])
            return
        best = []
        for own in _by_architecture(self.ranked):
            # Models that are ranked by proofs have had no attacks spent on fitting a predictor.
            fewest = 1 if self.predictable(own[:1]) else FEWEST_MODELS
            best += own[: max(fewest, math.ceil(CONFIRMED_SHARE * len(own)))]
        self.pool.attack(self.admitted(best))


SCENARIOS: dict[str, Callable[[Search], None]] = {
    each.__name__: each for each in (Search.exhaustive, Search.subset, Search.admissible, Search.adaptive)
}


def fit_on(pool: Pool, examples: Mapping[Candidate, Values], outcome: str) -> Predictor:
    return fit_predictor([(pool.proxies[model], own[outcome]) for model, own in examples.items()])


def has_gradients(architecture: str | None) -> bool:
    """A name that is not built in is that of a user's module."""
    return architecture not in ARCHITECTURES or scorer_class(architecture).differentiable


def has_proofs(architecture: str | None) -> bool:
    return architecture in ARCHITECTURES and scorer_class(architecture).certifies


def _by_architecture(models: Iterable[Candidate]) -> list[list[Candidate]]:
    groups = defaultdict(list)
    for model in models:
        groups[model.arch].append(model)
    return list(groups.values())
