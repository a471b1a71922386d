"""Cheap measures that stand in for the expensive attacks (Lucas et al. 2024, Table 3)."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Sample
from bytewall.detectors.calibration import detection_rates, share
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.evaluation.evaluate import require_malicious
from bytewall.evaluation.threats._attacks.catalogue import BUDGETS, attacks_named
from bytewall.evaluation.threats.checks import PAPER_TARGETS
from bytewall.evaluation.threats.robustness import choose_targets
from bytewall.evaluation.threats.suite import run_attacks
from bytewall.explain.orderings import n_ord, s_ord
from bytewall.search.arguments import check_counts
from bytewall.search.predictor_file import load_predictors
from bytewall.search.results import PROXY_NAMES, Proxies
from bytewall.storage import StrPath

PROXY_ITERATIONS = 10
# The attributions' statistics vary little between files, so a few of the targets serve.
_EXPLAINED_SHARE, _FEWEST_EXPLAINED = 0.15, 6


def proxies(
    model: StrPath | Detector,
    data: Sources,
    *,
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
    predictors = {} if predictor is None else load_predictors(predictor)
    detector = load(model, device=device)
    corpus = load_corpus(data, options=read_options)
    result = measure_proxies(
        detector, detector.unseen(corpus.samples), targets=targets, iterations=iterations, seed=seed
    )
    predicted = {outcome: each.predict(result.by_name()) for outcome, each in predictors.items()}
    return replace(result, predicted=predicted, skipped=[*corpus.skipped, *result.skipped])


def measure_proxies(
    detector: Detector,
    samples: Sequence[Sample],
    *,
    targets: int = PAPER_TARGETS,
    iterations: int = PROXY_ITERATIONS,
    seed: int = 0,
) -> Proxies:
    """`proxies` on exactly these samples. A model that detects none has only a threshold and a TPR."""
    started = time.perf_counter()
    check_counts(targets=targets, iterations=iterations)
    require_malicious(samples)

    scored = detector.score_samples(samples)
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    few = min(targets, max(_FEWEST_EXPLAINED, math.ceil(_EXPLAINED_SHARE * targets)))
    victims, explained = (
        [scored.samples[index] for index in choose_targets(scored, detector.threshold, count, seed)]
        for count in (targets, few)
    )
    values = dict.fromkeys(PROXY_NAMES, math.nan) | {"thresh": detector.threshold, "TPR": rates.tpr}
    values |= _attribution_proxies(detector, explained) | _attack_proxies(detector, victims, iterations, seed)
    return Proxies(
        **values,
        fpr=rates.fpr,
        targets=len(victims),
        explained=len(explained),
        iterations=iterations,
        seconds=time.perf_counter() - started,
        predicted={},
        skipped=scored.skipped,
        stand_in=bool(detector.training.get("stand_in")),
    )


def _attack_proxies(
    detector: Detector, victims: Sequence[Sample], iterations: int, seed: int
) -> dict[str, float]:
    kreuks, (pool_aware,) = attacks_named("kreuk"), attacks_named("pool-aware", BUDGETS[:1])
    trials = run_attacks(detector, victims, [*kreuks, pool_aware], iterations=iterations, seed=seed)
    success = {
        f"kreuk{round(100 * budget):03}": share(trials[attack.name].evaded)
        for budget, attack in zip(BUDGETS, kreuks, strict=True)
    }
    mean = sum(success.values()) / len(success)
    return {**success, "kreukmean": mean, "pool_aware": share(trials[pool_aware.name].evaded)}


def _attribution_proxies(detector: Detector, samples: Sequence[Sample]) -> dict[str, float]:
    """Each statistic is taken over a file's bytes, then averaged over the files."""
    per_file: dict[str, list[float]] = defaultdict(list)
    for sample in samples:
        file = OpenFiles.open(detector.scorer.editable(), [sample.read()])
        for method, attributions in (("grad", file.gradients()), ("IG", file.integrated_gradients())):
            statistics = _statistics(attributions[0].astype(np.float64))
            statistics["nord"] = n_ord(file, attributions, detector.threshold).item()
            statistics["sord"] = s_ord(file, attributions, detector.threshold).item()
            for name, value in statistics.items():
                per_file[f"{method}_{name}"].append(value)
    return {name: float(np.mean(values)) for name, values in per_file.items()}


def _statistics(attributions: np.ndarray) -> dict[str, float]:
    return {
        "l2_norm": float(np.linalg.norm(attributions)),
        "linf_norm": np.abs(attributions).max(),
        "mean": attributions.mean(),
        "std": attributions.std(),
        "smoothness": np.abs(np.diff(attributions)).mean(),
    }
