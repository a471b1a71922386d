"""Cheap measures that stand in for the expensive attacks (Lucas et al. 2024, Table 3)."""

import math
import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from bytewall.attacks._attacks.catalogue import BUDGETS, attacks_named
from bytewall.attacks.checks import PAPER_TARGETS
from bytewall.attacks.plan import AttackPlan, Budgets, parse_budgets
from bytewall.attacks.robustness import choose_targets, measure_robustness
from bytewall.attacks.suite import run_attacks
from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.model_file import load
from bytewall.detectors.rates import detection_rates, share
from bytewall.evaluation.evaluate import require_malicious
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.search.arguments import check_counts
from bytewall.search.ranking.outcomes import with_worst_case_tpr
from bytewall.search.results import PROXY_NAMES, Proxies
from bytewall.search.stored.predictor_file import load_predictors
from bytewall.storage import StrPath

PROXY_ITERATIONS = 10
_KREUKS = {0.01: "kreuk001", 0.03: "kreuk003", 0.05: "kreuk005"}
# The attributions' statistics vary little between files, so a few of the targets serve.
_EXPLAINED_SHARE, _FEWEST_EXPLAINED = 0.15, 6


def proxies(
    model: StrPath | Detector,
    data: Sources,
    *,
    budgets: Budgets = BUDGETS,
    targets: int = PAPER_TARGETS,
    iterations: int = PROXY_ITERATIONS,
    predictor: StrPath | None = None,
    seed: int = 0,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Proxies:
    """Measure a model's proxies on the files of `data` that are new to it.

    `predictor` is the `predictor.json` of an earlier search, which turns them into predicted outcomes.
    """
    budgets = parse_budgets(budgets)
    predictors = {} if predictor is None else load_predictors(predictor, budgets)
    detector = load(model, device=device)
    if predictors and not detector.scorer.differentiable:
        log.warning("rules have no gradients, so the predictor is not used; their certified share is exact")
        predictors = {}
    corpus = load_corpus(data, options=read_options)
    new = detector.unseen(corpus.samples)
    result = measure_proxies(
        detector, new, budgets=budgets, targets=targets, iterations=iterations, seed=seed
    )
    predicted = {outcome: each.predict(result.by_name()) for outcome, each in predictors.items()}
    predicted = with_worst_case_tpr(predicted, result.TPR)
    return replace(result, predicted=predicted, skipped=[*corpus.skipped, *result.skipped])


def measure_proxies(
    detector: Detector,
    samples: Sequence[Sample],
    *,
    budgets: Budgets = BUDGETS,
    targets: int = PAPER_TARGETS,
    iterations: int = PROXY_ITERATIONS,
    seed: int = 0,
) -> Proxies:
    """`proxies` on exactly these samples. Those that need a detected file are NaN if there is none."""
    started = time.perf_counter()
    check_counts(targets=targets, iterations=iterations)
    require_malicious(samples)

    budgets = parse_budgets(budgets)
    scored = detector.score_samples(samples, certify=True)
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    values: dict[str, Any] = {"thresh": detector.threshold, "TPR": rates.tpr}
    attacked, explained = [], []
    if detector.scorer.differentiable:
        few = min(targets, max(_FEWEST_EXPLAINED, math.ceil(_EXPLAINED_SHARE * targets)))
        attacked, explained = (
            [scored.samples[index] for index in choose_targets(scored, detector.threshold, count, seed)]
            for count in (targets, few)
        )
        values |= _attribution_proxies(detector, explained)
        values |= _attack_proxies(detector, attacked, budgets, iterations, seed)
    return Proxies(
        **values,
        fpr=rates.fpr,
        budgets=budgets,
        certified=_certified(detector, scored, budgets),
        targets=len(attacked),
        explained=len(explained),
        iterations=iterations,
        seconds=time.perf_counter() - started,
        skipped=scored.skipped,
        stand_in=bool(detector.training.get("stand_in")),
    )


def _certified(detector: Detector, scored: Scored, budgets: Sequence[float]) -> dict[str, Rate]:
    if not detector.scorer.certifies:
        return {}
    no_attacks = AttackPlan("none", budgets, targets=1, self_checks=False)
    return measure_robustness(detector, scored, no_attacks).certified


def _attack_proxies(
    detector: Detector, attacked: Sequence[Sample], budgets: Sequence[float], iterations: int, seed: int
) -> dict[str, float]:
    attacks = [*attacks_named("kreuk", budgets), *attacks_named("pool-aware", budgets[:1])]
    trials = run_attacks(detector, attacked, attacks, iterations=iterations, seed=seed)
    *kreuks, pool_aware = (share(trials[attack.name].evaded) for attack in attacks)
    named = {_KREUKS[budget]: rate for budget, rate in zip(budgets, kreuks, strict=True) if budget in _KREUKS}
    return {**named, "kreukmean": sum(kreuks) / len(kreuks), "pool_aware": pool_aware}


def _attribution_proxies(detector: Detector, samples: Sequence[Sample]) -> dict[str, float]:
    """Each statistic is taken over a file's bytes, then averaged over the files."""
    from bytewall.explain.orderings import n_ord, s_ord
    from bytewall.networks.engine.editing import OpenFiles  # rules need no torch

    per_file: dict[str, list[float]] = {name: [] for name in PROXY_NAMES if name.startswith(("grad_", "IG_"))}
    for sample in samples:
        file = OpenFiles.open(detector.scorer.editable(), [sample.read()])
        for method, attributions in (("grad", file.gradients()), ("IG", file.integrated_gradients())):
            statistics = _statistics(attributions[0].astype(np.float64))
            statistics["nord"] = n_ord(file, attributions, detector.threshold).item()
            statistics["sord"] = s_ord(file, attributions, detector.threshold).item()
            for name, value in statistics.items():
                per_file[f"{method}_{name}"].append(value)
    return {name: float(np.mean(values)) if values else math.nan for name, values in per_file.items()}


def _statistics(attributions: np.ndarray) -> dict[str, float]:
    return {
        "l2_norm": float(np.linalg.norm(attributions)),
        "linf_norm": np.abs(attributions).max(),
        "mean": attributions.mean(),
        "std": attributions.std(),
        "smoothness": np.abs(np.diff(attributions)).mean(),
    }
