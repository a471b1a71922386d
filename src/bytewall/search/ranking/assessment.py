"""How well the proxies predicted models that a fit did not see, and where each model stands."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from bytewall.search.ranking.outcomes import (
    CERTIFIED,
    OF_ALL_FILES,
    OUTCOMES,
    predictors_for,
    with_worst_case_tpr,
)
from bytewall.search.ranking.predictor import FEWEST_MODELS, Predictor, correlate
from bytewall.search.ranking.scenarios import MIN_TPR, Search, fit_on
from bytewall.search.results import Candidate, PredictorSummary, Standing

_FOLDS = 3


@dataclass(frozen=True)
class Assessment:
    predictor: Predictor
    predicted: dict[Candidate, float]
    summary: PredictorSummary


def assess(search: Search, stored: Mapping[str, Predictor], *, supplied: bool) -> dict[str, Assessment]:
    """By outcome. Figures that were `supplied` from other tools are not compared with Bytewall's own."""
    pool = search.pool
    truth = search.examples if supplied else pool.outcomes(search.predictable(pool.measured))
    models = search.predictable(pool.proxies)
    assessments = {}
    for outcome in stored or (OUTCOMES if models else ()):
        predictor = stored.get(outcome) or fit_on(pool, search.examples, outcome)
        predicted = {model: predictor.predict(pool.proxies[model]) for model in models}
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
    models, runs = list(search.examples), list(dict.fromkeys(each.run for each in search.examples))
    groups = [runs.index(each.run) for each in models] if len(runs) >= _FOLDS else range(len(models))
    predicted: dict[Candidate, float] = {}
    for fold in {group % _FOLDS for group in groups}:
        held = {model for model, group in zip(models, groups, strict=True) if group % _FOLDS == fold}
        rest = {model: own for model, own in search.examples.items() if model not in held}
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
            certified=pool.certified.get(model, {}),
            predicted=_predictions(model, pool.proxies[model]["TPR"], assessments),
            measured=pool.measured[model].outcomes() if model in pool.measured else {},
            attacks=dict(pool.measured[model].attacks) if model in pool.measured else {},
        )
        for model in order
    ]


def _predictions(model: Candidate, tpr: float, assessments: Mapping[str, Assessment]) -> dict[str, float]:
    predicted = {
        outcome: each.predicted[model]
        for outcome, each in assessments.items()
        if each.predictor.weights and model in each.predicted
    }
    return with_worst_case_tpr(predicted, tpr)


def _role(search: Search, model: Candidate) -> str:
    if not search.admitted([model]):
        return "inadmissible"
    if model in search.pool.measured:
        return "fitted" if model in search.examples and model not in search.ranked else "confirmed"
    dropped = any(model.name in each.judged and model.name not in each.kept for each in search.rounds)
    return "dropped" if dropped else "ranked"


def cautions(search: Search, assessments: Mapping[str, Assessment]) -> list[str]:
    notes = (
        *_about_the_objective(search),
        *_about_the_predictor(search, assessments),
        *_about_the_winner(search),
    )
    return list(notes)


def _about_the_objective(search: Search) -> Iterator[str]:
    objective, of_all = search.objective, search.objective in OF_ALL_FILES
    figures = [search.figures(each)[0] for each in search.finalists()]
    if objective == CERTIFIED:
        if not figures[0]:
            yield "No model has a file certified at the largest budget. Try smaller --budgets."
    elif (tied := figures.count(figures[0])) > max(1, len(figures) // 2):
        yield (
            f"{tied} of {len(figures)} attacked models tie on {objective}, so it hardly ranks them. "
            + (
                "Ties go to the higher certified share, then mean robustness times TPR."
                if of_all
                else "Ties go to the higher mean robustness, then the higher TPR."
            )
        )
    if not of_all and len({each.arch for each in search.pool.candidates}) > 1:
        yield (
            f"{objective} counts only the files that a model detects, and not every attack applies to every "
            "architecture. The objective worst_case_tpr compares architectures fairly."
        )


def _about_the_predictor(search: Search, assessments: Mapping[str, Assessment]) -> Iterator[str]:
    models = search.predictable(search.pool.proxies)
    outcomes = [each for each in predictors_for(search.objective) if each in assessments]
    if 0 < (admissible := len(search.admitted(models))) < FEWEST_MODELS:
        yield _too_few_models(admissible, len(models), search.min_tpr)
    elif search.predictable(search.ranked) and not any(
        assessments[each].predictor.weights for each in outcomes
    ):
        yield f"No proxy predicted {search.objective}, so Kreuk's success chose the models to confirm."


def _about_the_winner(search: Search) -> Iterator[str]:
    fprs, winner = search.pool.fprs, search.finalists()[0]
    if search.objective in OF_ALL_FILES and (tpr := search.pool.proxies[winner]["TPR"]) < MIN_TPR:
        yield f"The winner detects only {tpr:.0%} of the malicious validation files. --min-tpr sets a floor."
    if fprs and not fprs[winner].total:
        yield "No benign file was left to choose with, so nothing stops a model that flags everything."
    elif fprs and fprs[winner].interval[0] > min(fprs[each].interval[1] for each in search.admitted(fprs)):
        yield (
            f"The winner flags more benign files than other models do ({fprs[winner].describe()}), and a low "
            "threshold makes a model look robust. --fpr gives every model the same rate."
        )


def _too_few_models(admissible: int, models: int, min_tpr: float) -> str:
    opening = f"Too few admissible models to fit a predictor on, which takes {FEWEST_MODELS}"
    if admissible == models:
        return f"{opening}: there are only {models}."
    remedy = " Lower --min-tpr, or train for longer." if models >= FEWEST_MODELS else ""
    return f"{opening}: {admissible} of {models} reach a TPR of {min_tpr:g}.{remedy}"
