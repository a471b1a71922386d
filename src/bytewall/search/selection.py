"""How a search chooses its winner. Its jobs do not depend on that, so another choice can reuse them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Self

import numpy as np

from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.results import to_plain
from bytewall.search.arguments import choice
from bytewall.search.ranking.assessment import assess, cautions, standings
from bytewall.search.ranking.outcomes import (
    CERTIFIED,
    OBJECTIVES,
    OF_ALL_FILES,
    WORST_CASE_TPR,
    predictors_for,
)
from bytewall.search.ranking.pool import Pool
from bytewall.search.ranking.predictor import Predictor
from bytewall.search.ranking.scenarios import MIN_TPR, SCENARIOS, Search, has_proofs
from bytewall.search.ranking.success_rates import read_success_rates
from bytewall.search.results import Candidate, PredictorSummary, Round, Standing
from bytewall.search.stored.begun import StoredSearch
from bytewall.search.stored.earlier import refusal
from bytewall.search.stored.predictor_file import load_predictors
from bytewall.storage import StrPath


@dataclass(frozen=True)
class Selection:
    scenario: str
    objective: str
    min_tpr: float
    predictors: dict[str, Predictor]  # of an earlier search, by outcome
    supplied: dict[Candidate, dict[str, float]] = field(default_factory=dict)  # outcomes from other tools

    @classmethod
    def of(
        cls,
        scenario: str,
        objective: str | None,
        min_tpr: float | None,
        predictor: StrPath | None,
        success_rates: StrPath | None,
        budgets: Sequence[float],
        stored: StoredSearch,
    ) -> Self:
        """From the arguments of `search`, checked, and with their defaults."""
        scenario = choice("scenario", scenario, SCENARIOS)
        if objective is None:
            has_worst_case = stored.has_objectives_of_all_files and success_rates is None
            objective = WORST_CASE_TPR if has_worst_case else "mean_robustness"
        objective = choice("objective", objective, OBJECTIVES)
        if objective in OF_ALL_FILES and not stored.has_objectives_of_all_files:
            raise refusal(f"objective {objective}")
        if min_tpr is None:
            min_tpr = 0.0 if objective in OF_ALL_FILES else MIN_TPR
        if not 0 <= min_tpr <= 1:
            raise BytewallError(f"min_tpr is a fraction from 0 to 1, not {min_tpr}")
        predictors = {} if predictor is None else load_predictors(predictor, budgets)
        if predictor is not None and any(outcome not in predictors for outcome in _needed_for(objective)):
            raise BytewallError(f"{predictor}: does not predict {objective}")
        return cls(scenario, objective, min_tpr, predictors)

    def for_pool(
        self, candidates: Sequence[Candidate], success_rates: StrPath | None, options: ReadOptions | None
    ) -> Self:
        """Checked against these models, and with their `success_rates`."""
        if self.objective == CERTIFIED and not any(has_proofs(each.arch) for each in candidates):
            raise BytewallError("no model of this pool gives proofs; those of --arch rules,certified do")
        if success_rates is None:
            return self
        supplied = read_success_rates(success_rates, candidates, options.encoding if options else None)
        outcomes = next(iter(supplied.values()))  # all models have the same attacks
        if any(math.isnan(outcomes[outcome]) for outcome in _needed_for(self.objective)):
            raise BytewallError(
                f"{success_rates}: its attacks do not give {self.objective}; use mean_robustness"
            )
        return replace(self, supplied=supplied)

    def as_stored(self) -> dict[str, Any]:
        return to_plain(
            {
                "scenario": self.scenario,
                "objective": self.objective,
                "min_tpr": self.min_tpr,
                "predictor": self.predictors,
                "success_rates": {each.name: own for each, own in self.supplied.items()},
            }
        )

    def rank(self, pool: Pool, seed: int) -> "Ranking":
        """Run the scenario, which has the pool train, measure and attack its models."""
        search = Search(
            pool, self.objective, np.random.default_rng(seed), self.min_tpr, dict(self.predictors)
        )
        if self.supplied:
            pool.inspect(self.supplied)
            search.fit(self.supplied)
        SCENARIOS[self.scenario](search)
        assessments = assess(search, self.predictors, supplied=bool(self.supplied))
        return Ranking(
            selection=self,
            standings=standings(search, assessments),
            predictors={outcome: each.predictor for outcome, each in assessments.items()},
            summaries=[each.summary for each in assessments.values()],
            rounds=search.rounds,
            cautions=cautions(search, assessments),
        )


@dataclass(frozen=True)
class Ranking:
    """What a selection found. The winner stands first."""

    selection: Selection
    standings: list[Standing]
    predictors: dict[str, Predictor]
    summaries: list[PredictorSummary]
    rounds: list[Round]
    cautions: list[str]


def _needed_for(objective: str) -> tuple[str, ...]:
    """Success rates, and some predictors, do not give the worst case. The mean then ranks alone."""
    return predictors_for(objective)[-1:]
