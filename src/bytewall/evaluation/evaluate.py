"""The paper's protocol, the worst case beside it, and the certificates."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

import numpy as np

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.calibration import detection_rates, share
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.model_file import load
from bytewall.detectors.proofs.threat import EDIT_COUNTS, Certificate
from bytewall.errors import BytewallError
from bytewall.evaluation.results import AttackResult, Evaluation, SizeBand
from bytewall.evaluation.threats._attacks.appending import RandomBytes
from bytewall.evaluation.threats._attacks.catalogue import BUDGETS, FAMILIES, PAPER_FAMILIES, attacks_named
from bytewall.evaluation.threats.checks import PAPER_TARGETS, run_checks
from bytewall.evaluation.threats.suite import ITERATIONS, LARGEST_TARGET, InternalError, Trials, run_attacks
from bytewall.progress import log
from bytewall.results import Rate
from bytewall.storage import StrPath

ALL_ATTACKS = tuple(FAMILIES)
_SIZE_EDGES = (0, 32 << 10, 128 << 10, 512 << 10, None)


def evaluate(
    model: StrPath | Detector,
    data: StrPath | Sequence[StrPath],
    *,
    attacks: str | Iterable[str] = ALL_ATTACKS,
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
    for name, value in (("targets", targets), ("repeats", repeats), ("iterations", iterations)):
        if value < 1:
            raise BytewallError(f"{name} must be at least 1, not {value}")
    suite = attacks_named(attacks)
    if self_checks and any(attack.family == "kreuk" for attack in suite):
        suite.append(RandomBytes(BUDGETS[-1]))
    require_malicious(samples)

    scored = detector.score_samples(samples, certify=True)
    rates = detection_rates(scored.scores, scored.malicious, detector.threshold)
    chosen = choose_targets(scored, detector.threshold, targets, seed)
    victims = [scored.samples[index] for index in chosen]
    log.info("attacking %d detected files", len(victims))
    trials = run_attacks(detector, victims, suite, iterations=iterations, repeats=repeats, seed=seed)
    certificates = [scored.certificates[index] for index in chosen]
    _check_certificates(victims, certificates, trials)
    proved = np.array([each is not None for each in certificates], bool)
    detected = np.flatnonzero(scored.malicious & (scored.scores >= detector.threshold))

    proofs = [scored.certificates[index] for index in np.flatnonzero(scored.malicious)]
    provable = detector.scorer.certifies
    return Evaluation(
        architecture=detector.architecture,
        method=detector.training.get("method", "unknown"),
        threshold=detector.threshold,
        tpr=rates.tpr,
        fpr=rates.fpr,
        by_size=_by_size(scored, detector.threshold),
        targets=len(victims),
        repeats=repeats,
        iterations=iterations,
        attacks={name: _summary(run) for name, run in trials.items()},
        robustness=_paper_robustness(trials),
        worst_case_robustness=_worst_case(trials),
        certified={
            f"{b:g}": share(np.array([bool(p and p.radius >= b) for p in proofs]))
            for b in BUDGETS
            if provable
        },
        certified_edits={
            str(n): share(np.array([bool(p and p.scattered_edits >= n) for p in proofs]))
            for n in EDIT_COUNTS
            if provable
        },
        flags=run_checks(detector, victims, proved, trials, iterations, seed) if self_checks else [],
        cut_off=detector.scorer.max_bytes,
        left_out_as_seen=left_out_as_seen,
        skipped=[*skipped, *scored.skipped],
        train_seconds=detector.training.get("train_seconds"),
        seconds=time.perf_counter() - started,
        stand_in=bool(detector.training.get("stand_in")),
        too_large=[scored.samples[i].path for i in detected if scored.samples[i].size > LARGEST_TARGET],
        benign_scores=scored.scores[~scored.malicious].tolist(),
        malicious_scores=scored.scores[scored.malicious].tolist(),
        radii=[proof.radius if proof else None for proof in proofs if provable],
    )


def require_malicious(samples: Sequence[Sample]) -> None:
    if not any(sample.malicious for sample in samples):
        raise BytewallError(
            "there is no malicious file here that the model was not trained or calibrated on, "
            "itself or as a near-copy"
        )


def choose_targets(scored: Scored, threshold: float, count: int, seed: int) -> list[int]:
    """Detected malicious files, in an order that every model shares, so that models get the same targets."""
    order = np.random.default_rng(seed).permutation(len(scored.samples))
    detected = scored.malicious & (scored.scores >= threshold)
    return sorted([int(i) for i in order if detected[i] and scored.samples[i].size <= LARGEST_TARGET][:count])


def _summary(run: Trials) -> AttackResult:
    attack = run.attack
    return AttackResult(
        family=attack.family,
        budget=attack.budget,
        relaxed=attack.relaxed,
        success_rate=share(run.evaded[run.applicable]),
        attempt_rate=share(run.scores[:, run.applicable] < run.threshold),
        not_applicable=int((~run.applicable).sum()),
        seconds=run.seconds,
    )


def _paper_robustness(trials: dict[str, Trials]) -> Rate:
    runs = [run for run in trials.values() if run.attack.family in PAPER_FAMILIES and run.applicable.any()]
    return min((share(run.survived[run.applicable]) for run in runs), default=Rate(0, 0))


def _worst_case(trials: dict[str, Trials]) -> Rate:
    """A file survives if no attack that applies to it evades. One that none applies to is not counted."""
    if not trials:
        return Rate(0, 0)
    tried = np.any([run.applicable for run in trials.values()], 0)
    evaded = np.any([run.evaded for run in trials.values()], 0)
    return share(~evaded[tried])


def _by_size(scored: Scored, threshold: float) -> list[SizeBand]:
    sizes = np.array([sample.size for sample in scored.samples])
    bands = []
    for smallest, largest in pairwise(_SIZE_EDGES):
        inside = (sizes >= (smallest or 0)) & (sizes < (largest or np.inf))
        rates = detection_rates(scored.scores[inside], scored.malicious[inside], threshold)
        bands.append(SizeBand(smallest or 0, largest, rates.tpr, rates.fpr))
    return bands


def _check_certificates(
    targets: list[Sample], proofs: list[Certificate | None], trials: dict[str, Trials]
) -> None:
    covered = [
        proof.radius * target.size if proof else -1 for target, proof in zip(targets, proofs, strict=True)
    ]
    edits = [proof.scattered_edits if proof else -1 for proof in proofs]
    for name, run in trials.items():
        within = (run.block_bytes <= covered) | (run.small_edits <= edits)
        broken = ((run.scores < run.threshold) & within).any(0)
        if broken.any():
            path = targets[int(broken.argmax())].path
            raise InternalError(
                f"{path} is certified, yet {name} evaded it within that proof: please report this bug"
            )
