"""From single fits to curves over the rates, with their spread over the seeds."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

import numpy as np

from bytewall.labels.flipping.sweep import Sweep
from bytewall.labels.results import UNDEFENDED, Curve, Fit, FlipResult, Spread


def summarise(sweep: Sweep, fits: list[Fit], keep_duplicates: bool) -> FlipResult:
    study = sweep.study
    curves = draw_curves(fits, {name: model.group for name, model in study.models.items()})
    return FlipResult(
        data=study.dataset.summary,
        rates=sweep.rates,
        seeds=sweep.seeds,
        targeted=study.targeted,
        keep_duplicates=keep_duplicates,
        collapse_rate=0.5 if study.targeted else 1 - 1 / len(study.dataset.families),
        ranking=[curve.model for curve in curves if curve.defence == UNDEFENDED],
        curves=curves,
        fits=fits,
        fpr=study.fpr,
        worst_case=sweep.worst_case,
    )


def draw_curves(fits: Sequence[Fit], groups: Mapping[str, str]) -> list[Curve]:
    """Undefended curves first; under each defence, the largest area first. `groups` is by model."""
    by_curve: dict[tuple[str, str], list[Fit]] = defaultdict(list)
    for fit in fits:
        by_curve[fit.model, fit.defence].append(fit)
    curves = [_curve(own, groups[model]) for (model, _), own in by_curve.items()]
    return sorted(curves, key=lambda each: (each.defence != UNDEFENDED, each.defence, -each.area, each.model))


def _curve(fits: list[Fit], group: str) -> Curve:
    rates, seeds = sorted({fit.rate for fit in fits}), sorted({fit.seed for fit in fits})
    trials = defaultdict(list)  # one for each strategy
    for fit in fits:
        trials[fit.rate, fit.seed].append(fit)

    def spread(score: Callable[[Fit], float]) -> Spread:
        scores = np.array([[min(map(score, trials[rate, seed])) for seed in seeds] for rate in rates])
        return Spread(scores.mean(axis=1).tolist(), scores.min(axis=1).tolist(), scores.max(axis=1).tolist())

    def family_spread(family: str) -> Spread:
        return spread(lambda fit: fit.family_recall[family])

    def area(heights: list[float]) -> float:
        return float(np.trapezoid(heights, rates) / np.ptp(rates)) if len(rates) > 1 else heights[0]

    accuracy, balanced_accuracy = spread(lambda fit: fit.accuracy), spread(lambda fit: fit.balanced_accuracy)
    has_tprs = all(fit.tpr_at_fpr is not None for fit in fits)
    return Curve(
        model=fits[0].model,
        group=group,
        defence=fits[0].defence,
        rates=rates,
        accuracy=accuracy,
        balanced_accuracy=balanced_accuracy,
        precision=spread(lambda fit: fit.precision),
        recall=spread(lambda fit: fit.recall),
        family_recall={
            family: family_spread(family)
            for family in fits[0].family_recall
            if all(family in fit.family_recall for fit in fits)
        },
        area=area(accuracy.mean),
        balanced_area=area(balanced_accuracy.mean),
        tpr_at_fpr=spread(lambda fit: fit.tpr_at_fpr or 0) if has_tprs else None,
    )
