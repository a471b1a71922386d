"""One model on new files: what it detects, and how far that holds under attack."""

import time
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from bytewall.attacks._attacks.catalogue import BUDGETS, AttackChoice
from bytewall.attacks.checks import PAPER_TARGETS
from bytewall.attacks.plan import ALL_ATTACKS, AttackPlan, Budgets
from bytewall.attacks.robustness import measure_robustness
from bytewall.attacks.suite import ITERATIONS
from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.model_file import load, model_hash
from bytewall.detectors.rates import detection_rates
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import file_scores, measure_detection, mistakes, splits_of
from bytewall.evaluation.naming import model_name, short_names
from bytewall.evaluation.results import NEAR_COPY, Evaluation
from bytewall.storage import StrPath


def evaluate(
    model: StrPath | Detector,
    data: StrPath | Sequence[StrPath],
    *,
    attacks: AttackChoice = ALL_ATTACKS,
    budgets: Budgets = BUDGETS,
    targets: int = PAPER_TARGETS,
    repeats: int = 1,
    iterations: int = ITERATIONS,
    seed: int = 0,
    score_seen: bool = True,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Evaluation:
    """Measure a model on the files of `data` that are new to it. One class is enough.

    Without `score_seen` it is quicker, and the table of scores lacks the training and validation files.
    """
    started = time.perf_counter()
    plan = AttackPlan(attacks, budgets, targets, repeats, iterations, seed)
    detector, sha256 = load(model, device=device), model_hash(model)
    corpus = load_corpus(data, options=read_options)
    splits = splits_of(detector, corpus.samples)
    new = detector.score_samples([each for each in splits if splits[each] == TEST], certify=True)
    if not new.samples:
        raise BytewallError(
            "there is no file here that the model was not trained or calibrated on, itself or as a near-copy"
        )
    result = _evaluation(detector, new, plan, started)
    left_out = [each for each in splits if splits[each] != TEST]
    seen = detector.score_samples([each for each in left_out if score_seen or splits[each] == NEAR_COPY])
    near = seen.only(each for each in splits if splits[each] == NEAR_COPY)
    near_rates = detection_rates(near.scores, near.malicious, detector.threshold)
    files = [each for scored in (new, seen) for each in file_scores(scored, splits, detector.threshold)]
    missed, flagged = mistakes(files)
    return replace(
        result,
        model=model_name(model),
        model_sha256=sha256,
        data=short_names(data),
        missed=[each.path for each in missed],
        false_positives=[each.path for each in flagged],
        file_scores=files,
        left_out_as_seen=len(left_out),
        near_copies=near_rates if near.samples else None,
        skipped=[*corpus.skipped, *new.skipped, *seen.skipped],
    )


def evaluate_samples(
    detector: Detector, samples: Sequence[Sample], *, left_out_as_seen: int = 0, **options: Any
) -> Evaluation:
    """`evaluate` on exactly these samples. The `options` are those of `AttackPlan`."""
    started, plan = time.perf_counter(), AttackPlan(**options)
    require_malicious(samples)
    result = _evaluation(detector, detector.score_samples(samples, certify=True), plan, started)
    return replace(result, left_out_as_seen=left_out_as_seen)


def _evaluation(detector: Detector, scored: Scored, plan: AttackPlan, started: float) -> Evaluation:
    return Evaluation(
        **vars(measure_detection(detector, scored)),
        **vars(measure_robustness(detector, scored, plan)),
        method=detector.training.get("method", "unknown"),
        cut_off=detector.scorer.max_bytes,
        left_out_as_seen=0,
        skipped=scored.skipped,
        train_seconds=detector.training.get("train_seconds"),
        seconds=time.perf_counter() - started,
        stand_in=bool(detector.training.get("stand_in")),
    )


def require_malicious(samples: Sequence[Sample]) -> None:
    if not any(sample.malicious for sample in samples):
        raise BytewallError(
            "there is no malicious file here that the model was not trained or calibrated on, "
            "itself or as a near-copy"
        )
