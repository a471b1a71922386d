"""How well the proxies predicted models that a fit did not see, and where each model stands."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from bytewall.search.grid import run_of
from bytewall.search.outcomes import OUTCOMES
from bytewall.search.predictor import FEWEST_MODELS, Predictor, correlate
from bytewall.search.results import Candidate, PredictorSummary, Standing
from bytewall.search.scenarios import Search, fit_on

_FOLDS = 3


@dataclass(frozen=True)
class Assessment:
    predictor: Predictor
    predicted: dict[Candidate, float]
    summary: PredictorSummary


def assess(search: Search, stored: Mapping[str, Predictor], *, supplied: bool) -> dict[str, Assessment]:
    """By outcome. Figures that were `supplied` from other tools are not compared with Bytewall's own."""
    pool = search.pool
    truth = search.taught if supplied else pool.outcomes(pool.measured)
    assessments = {}
    for outcome in stored or OUTCOMES:
        predictor = stored.get(outcome) or fit_on(pool, search.taught, outcome)
        predicted = {model: predictor.predict(own) for model, own in pool.proxies.items()}
        if predictor.weights:
            predicted |= _out_of_fold(search, outcome)
        pairs = [(predicted[model], own[outcome]) for model, own in truth.items()]
        pairs = [pair for pair in pairs if not math.isnan(sum(pair))]
        summary = PredictorSummary(
            outcome, list(predictor.weights), predictor.fitted_on, len(pairs), *correlate(pairs)
        )
        assessments[outcome] = Assessment(predictor, predicted, summary)
    return assessments


def _out_of_fold(search: Search, outcome: str) -> dict[Candidate, float]:
    """Selection is repeated in each fold. A run's epochs are alike, so they are held out together."""
    models, runs = list(search.taught), list(dict.fromkeys(map(run_of, search.taught)))
    groups = [runs.index(run_of(each)) for each in models] if len(runs) >= _FOLDS else range(len(models))
    predicted: dict[Candidate, float] = {}
    for fold in {group % _FOLDS for group in groups}:
        held = {model for model, group in zip(models, groups, strict=True) if group % _FOLDS == fold}
        rest = {model: own for model, own in search.taught.items() if model not in held}
        predictor = fit_on(search.pool, rest, outcome)
        predicted |= {model: predictor.predict(search.pool.proxies[model]) for model in held}
    return predicted


def standings(search: Search, assessments: Mapping[str, Assessment]) -> list[Standing]:
    """The admissible models that were attacked, by their figures; then the others, by their promise."""
    pool, finalists = search.pool, search.finalists()
    order = [*finalists, *search.rank(model for model in pool.proxies if model not in finalists)]
    return [
        Standing(
            candidate=model,
            role=_role(search, model),
            tpr=pool.proxies[model]["TPR"],
            fpr=pool.fprs.get(model),
            train_seconds=pool.train_seconds.get(model),
            proxies=dict(pool.proxies[model]),
            predicted={
                outcome: each.predicted[model]
                for outcome, each in assessments.items()
                if each.predictor.weights
            },
            measured=pool.measured[model].outcomes() if model in pool.measured else {},
            attacks=dict(pool.measured[model].attacks) if model in pool.measured else {},
        )
        for model in order
    ]


def _role(search: Search, model: Candidate) -> str:
    if not search.accurate([model]):
        return "inadmissible"
    if model in search.pool.measured:
        return "confirmed" if model in search.ranked else "fitted"
    dropped = any(model.name in each.judged and model.name not in each.kept for each in search.rounds)
    return "dropped" if dropped else "ranked"


def cautions(search: Search, assessments: Mapping[str, Assessment]) -> list[str]:
    notes = []
    finalists = search.pool.outcomes(search.finalists())
    figures = [own[search.objective] for own in finalists.values()]
    if (tied := figures.count(figures[0])) > max(1, len(figures) // 2):
        notes.append(
            f"{tied} of {len(figures)} attacked models tie on {search.objective}, so it hardly ranks them. "
            "Ties go to the higher mean robustness, then the higher TPR."
        )
    if (admissible := len(search.accurate(search.pool.proxies))) < FEWEST_MODELS:
        notes.append(_too_few_models(admissible, len(search.pool.proxies), search.min_tpr))
    elif search.ranked and not assessments[search.objective].predictor.weights:
        notes.append(
            f"No proxy predicted {search.objective}, so Kreuk's success chose the models to confirm."
        )
    fprs, winner = search.pool.fprs, next(iter(finalists))
    if fprs and fprs[winner].interval[0] > min(fprs[each].interval[1] for each in search.accurate(fprs)):
        notes.append(
            f"The winner flags more benign files than other models do ({fprs[winner].describe()}), and a low "
            "threshold makes a model look robust. Calibrate the models on the same files."
        )
    return notes


def _too_few_models(admissible: int, models: int, min_tpr: float) -> str:
    opening = f"Too few admissible models to fit a predictor on, which takes {FEWEST_MODELS}"
    if admissible == models:
        return f"{opening}: there are only {models}."
    remedy = " Lower --min-tpr, or train for longer." if models >= FEWEST_MODELS else ""
    return f"{opening}: {admissible} of {models} reach a TPR of {min_tpr:g}.{remedy}"
