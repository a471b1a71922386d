"""From samples to calibrated rules."""

import hashlib
import time
from dataclasses import asdict, replace
from pathlib import Path

import numpy as np

from bytewall.corpus.near_copies import highest_of_each
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors.calibration import Calibration, calibrate
from bytewall.detectors.detector import Detector
from bytewall.detectors.rules.ruleset import NATURAL_THRESHOLDS, RuleSet
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.training.fit import Fit
from bytewall.training.held_out import calibration_files
from bytewall.training.rules.learning import Roles, learn
from bytewall.training.rules.passes import Passes
from bytewall.training.rules.scoring import best_scores, count_matches
from bytewall.training.rules.standing import standing_threshold
from bytewall.training.rules.voting import VOTED_SCORE, voted_rules
from bytewall.training.settings import RuleSettings, Settings

_PLAN = 3  # changes whenever the passes do, so that no older checkpoint is replayed


def fit(
    detector: Detector, splits: Splits, settings: Settings, checkpoint: Path | None, scheduler: str | None
) -> Fit:
    """Add to the detector's rules, if it has any, and set its threshold."""
    started, tolerance = time.perf_counter(), _tolerance(detector, settings)
    splits = replace(splits, validation=calibration_files(detector, splits))
    samples = [*splits.train, *splits.validation]
    with Passes(samples, checkpoint, _fingerprint(detector, splits, settings), scheduler) as passes:
        roles, selection = learn(passes, len(splits.train), detector)
        rules, scores = RuleSet.of(selection.rules), selection.left_out
        malicious_training = roles.training & roles.malicious
        held_out = np.flatnonzero(~roles.vetoing & ~malicious_training)
        scores[held_out] = best_scores(passes, "scoring", held_out, rules)
        unvoted = scores.copy()
        if tolerance:
            voted = voted_rules(passes, len(splits.train), tolerance)
            rules, others = RuleSet.of([*selection.rules, *voted]), np.flatnonzero(~malicious_training)
            # No benign file vetoes these, so the training files are as good as new to them.
            by_vote = best_scores(passes, "scoring", others, RuleSet.of(voted))
            scores[others] = np.maximum(scores[others], by_vote)

        present = ~np.isin(np.arange(len(samples)), list(passes.lost))
        if not len(detector.background.keys):  # which stands for the benign files in an update
            kept = [samples[number] for number in np.flatnonzero(present & roles.training)]
            require_both_classes(kept, "what could be read of the training split")
        if any(each.malicious for each in splits.validation) and not any(
            present & roles.malicious & ~roles.training
        ):
            raise BytewallError("no malicious validation file could be read, so the model cannot be checked")
        benign = present & ~roles.malicious
        calibration = _calibrate(
            detector, samples, scores if settings.fpr else unvoted, benign, roles, settings.fpr
        )
        if tolerance:
            calibration = _with_voted(calibration, scores[benign & ~roles.distrusted])
        supporters = np.flatnonzero(malicious_training)
        supports = count_matches(passes, "counting support", supporters, rules, calibration.threshold)

    detector.scorer, detector.threshold = rules.with_supports(supports), calibration.threshold
    detector.remember(splits.train, splits.validation)
    seconds, validating = time.perf_counter() - started, present & ~roles.training & ~roles.distrusted
    detector.training |= asdict(settings) | {"train_bytes": passes.bytes_read, "train_seconds": seconds}
    log.info("learnt %d rules of %d strings", len(rules), len(rules.grams))
    return Fit(
        settings=settings,
        calibration=calibration,
        validation={samples[number]: float(scores[number]) for number in np.flatnonzero(validating)},
        set_aside=[samples[number] for number in np.flatnonzero(roles.distrusted)],
        lost=list(passes.lost.values()),
    )


def _tolerance(detector: Detector, settings: Settings) -> int:
    tolerance = settings.tolerate_flips if isinstance(settings, RuleSettings) else 0
    if tolerance and len(detector.seen):
        log.warning("one benign label can strip an inherited rule, so an update proves nothing about flips")
        return 0
    return tolerance


def _calibrate(
    detector: Detector,
    samples: list[Sample],
    scores: np.ndarray,
    benign: np.ndarray,
    roles: Roles,
    fpr: float | None,
) -> Calibration:
    # An earlier model's rules were made to miss the benign files that it has trained on.
    untrained = set(detector.untrained([samples[number] for number in np.flatnonzero(benign)]))
    numbers = np.flatnonzero([sample in untrained for sample in samples])
    numbers = numbers[highest_of_each(roles.first_copies[numbers], scores[numbers])]
    trusted, doubtful = numbers[~roles.distrusted[numbers]], scores[numbers[roles.distrusted[numbers]]]
    files = [samples[number] for number in trusted]
    return standing_threshold(detector, files, scores[trusted], fpr) or calibrate(
        scores[trusted], [each.path for each in files], fpr, natural=NATURAL_THRESHOLDS, set_aside=doubtful
    )


def _with_voted(calibration: Calibration, benign_scores: np.ndarray) -> Calibration:
    """Unless a rate is asked for, voted rules' false positives raise the promised rate, not the threshold."""
    if calibration.threshold > VOTED_SCORE:
        log.warning("no voted rule reaches the threshold, so none proves anything; a higher --fpr lowers it")
    passing = np.count_nonzero(benign_scores >= calibration.threshold)
    return replace(calibration, fpr=max(calibration.fpr, (passing + 1) / (len(benign_scores) + 1)))


def _fingerprint(detector: Detector, splits: Splits, settings: Settings) -> str:
    digest = hashlib.sha256(f"{_PLAN} {settings}".encode())
    for part in splits.train, splits.validation:
        digest.update(ascii([(sample.digest, sample.malicious, sample.family) for sample in part]).encode())
    for array in *detector.scorer.arrays().values(), detector.background.keys, detector.cleared:
        digest.update(array.data)
    return digest.hexdigest()
