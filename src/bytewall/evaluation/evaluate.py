"""The paper's protocol, the worst case beside it, and the certificates."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.calibration import detection_rates
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.model_file import load
from bytewall.errors import BytewallError
from bytewall.evaluation.results import Evaluation, SizeBand
from bytewall.evaluation.threats._attacks.catalogue import BUDGETS
from bytewall.evaluation.threats.checks import PAPER_TARGETS
from bytewall.evaluation.threats.robustness import ALL_ATTACKS, AttackPlan, measure_robustness
from bytewall.evaluation.threats.suite import ITERATIONS
from bytewall.storage import StrPath

_SIZE_EDGES = (0, 32 << 10, 128 << 10, 512 << 10, None)


def evaluate(
    model: StrPath | Detector,
    data: StrPath | Sequence[StrPath],
    *,
    attacks: str | Iterable[str] = ALL_ATTACKS,
    budgets: str | Iterable[float] = BUDGETS,
    targets: int = PAPER_TARGETS,
    repeats: int = 1,
    iterations: int = ITERATIONS,
    seed: int = 0,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Evaluation:
    """Measure a model on the files of `data` that are new to it. Near-copies of seen files stand apart."""
    detector = load(model, device=device)
    corpus = load_corpus(data, options=read_options)
    unseen = detector.unseen(corpus.samples)
    result = evaluate_samples(
        detector,
        unseen,
        attacks=attacks,
        budgets=budgets,
        targets=targets,
        repeats=repeats,
        iterations=iterations,
        seed=seed,
        left_out_as_seen=len(corpus.samples) - len(unseen),
        skipped=corpus.skipped,
    )
    new, met = set(unseen), detector.met(corpus.samples)
    near = [each for each, same in zip(corpus.samples, met, strict=True) if not (same or each in new)]
    if not near:
        return result
    scored = detector.score_samples(near)
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    return replace(result, near_copies=rates, skipped=[*result.skipped, *scored.skipped])


def evaluate_samples(
    detector: Detector,
    samples: Sequence[Sample],
    *,
    attacks: str | Iterable[str] = ALL_ATTACKS,
    budgets: str | Iterable[float] = BUDGETS,
    targets: int = PAPER_TARGETS,
    repeats: int = 1,
    iterations: int = ITERATIONS,
    seed: int = 0,
    self_checks: bool = True,
    left_out_as_seen: int = 0,
    skipped: Sequence[Problem] = (),
) -> Evaluation:
    """`evaluate` on exactly these samples. Without `self_checks` there are no flags and no random control."""
    started = time.perf_counter()
    plan = AttackPlan(attacks, budgets, targets, repeats, iterations, seed, self_checks)
    require_malicious(samples)
    scored = detector.score_samples(samples, certify=True)
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    robustness = measure_robustness(detector, scored, plan)
    return Evaluation(
        architecture=detector.architecture,
        method=detector.training.get("method", "unknown"),
        threshold=detector.threshold,
        tpr=rates.tpr,
        fpr=rates.fpr,
        by_size=_by_size(scored, detector.threshold),
        cut_off=detector.scorer.max_bytes,
        left_out_as_seen=left_out_as_seen,
        skipped=[*skipped, *scored.skipped],
        train_seconds=detector.training.get("train_seconds"),
        seconds=time.perf_counter() - started,
        stand_in=bool(detector.training.get("stand_in")),
        benign_scores=scored.scores[~scored.malicious].tolist(),
        malicious_scores=scored.scores[scored.malicious].tolist(),
        **vars(robustness),
    )


def require_malicious(samples: Sequence[Sample]) -> None:
    if not any(sample.malicious for sample in samples):
        raise BytewallError(
            "there is no malicious file here that the model was not trained or calibrated on, "
            "itself or as a near-copy"
        )


def _by_size(scored: Scored, threshold: float) -> list[SizeBand]:
    sizes = np.array([sample.size for sample in scored.samples])
    bands = []
    for smallest, largest in pairwise(_SIZE_EDGES):
        inside = (sizes >= (smallest or 0)) & (sizes < (largest or np.inf))
        rates = detection_rates(scored.scores[inside], scored.malicious[inside], threshold)
        bands.append(SizeBand(smallest or 0, largest, rates.tpr, rates.fpr))
    return bands
