"""From samples to calibrated rules."""

import hashlib
import time
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, require_both_classes
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.rules.learning.background import background_of
from bytewall.rules.learning.learner import Roles, learn
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.scoring import best_scores, count_matches
from bytewall.rules.learning.settings import RuleSettings
from bytewall.rules.learning.threshold import counting_voted, set_threshold
from bytewall.rules.learning.voting import voted_rules
from bytewall.rules.ruleset import RuleSet
from bytewall.rules.traits.learning import learn_traits
from bytewall.training.fit import Fit
from bytewall.training.held_out import calibration_files

_PLAN = 4  # changes whenever the passes do, so that no older checkpoint is replayed


def fit(
    detector: Detector, splits: Splits, settings: RuleSettings, checkpoint: Path | None, scheduler: str | None
) -> Fit:
    """Add to the detector's rules, if it has any, and set its threshold."""
    started, tolerance = time.perf_counter(), _tolerance(detector, settings)
    splits = replace(splits, validation=calibration_files(detector, splits))
    samples = [*splits.train, *splits.validation]
    with Passes(samples, checkpoint, _fingerprint(detector, splits, settings), scheduler) as passes:
        roles, selection = learn(passes, len(splits.train), detector)
        supporting = roles.training & roles.malicious
        # Every other file gets a score as if it were new: one that vetoed grams has its left-out score.
        rules, scores = RuleSet.of(selection.rules), selection.left_out
        held_out = np.flatnonzero(~roles.vetoing & ~supporting)
        scores[held_out] = best_scores(passes, "scoring", held_out, rules)
        before_votes = scores.copy()
        if tolerance:
            voted = voted_rules(passes, len(splits.train), tolerance)
            rules, others = RuleSet.of([*selection.rules, *voted]), np.flatnonzero(~supporting)
            # No benign file vetoes these, so the training files are as good as new to them.
            by_vote = best_scores(passes, "scoring", others, RuleSet.of(voted))
            scores[others] = np.maximum(scores[others], by_vote)

        roles.readable[list(passes.lost)] = False
        _require_enough_readable(detector, samples, roles)
        calibration = set_threshold(
            detector, samples, scores if settings.fpr else before_votes, roles, settings.fpr
        )
        trusted = roles.readable & ~roles.distrusted
        if tolerance:
            calibration = counting_voted(calibration, scores[trusted & ~roles.malicious])
        supports = count_matches(
            passes, "counting support", np.flatnonzero(supporting), rules, calibration.threshold
        )
        assert isinstance(detector.scorer, RuleSet)
        groups = _groups(samples, roles)
        traits = learn_traits(passes, np.flatnonzero(trusted), groups, None, detector.scorer.traits)

    detector.scorer = rules.with_supports(supports).with_background(background_of(detector))
    detector.threshold, detector.scorer.traits = calibration.threshold, traits
    detector.remember(splits.train, splits.validation)
    seconds, validating = time.perf_counter() - started, trusted & ~roles.training
    detector.training |= asdict(settings) | {"train_bytes": passes.bytes_read, "train_seconds": seconds}
    log.info("learnt %d rules of %d strings", len(rules), len(rules.grams))
    return Fit(
        settings=settings,
        calibration=calibration,
        validation={samples[number]: float(scores[number]) for number in np.flatnonzero(validating)},
        set_aside=list(compress(samples, roles.distrusted)),
        lost=list(passes.lost.values()),
    )


def _groups(samples: list[Sample], roles: Roles) -> np.ndarray:
    """A number for each file, which it shares with its family, or else with its near-copies."""
    numbers: dict[str | int, int] = {}
    keys = (
        sample.family or first for sample, first in zip(samples, roles.first_copies.tolist(), strict=True)
    )
    return np.array([numbers.setdefault(key, len(numbers)) for key in keys])


def _tolerance(detector: Detector, settings: RuleSettings) -> int:
    tolerance = settings.tolerate_flips
    if tolerance and len(detector.seen):
        log.warning("one benign label can strip an inherited rule, so an update proves nothing about flips")
        return 0
    return tolerance


def _require_enough_readable(detector: Detector, samples: list[Sample], roles: Roles) -> None:
    if not len(background_of(detector).keys):  # which stands for the benign files in an update
        training = compress(samples, roles.readable & roles.training)
        require_both_classes(training, "what could be read of the training split")
    checking = roles.malicious & ~roles.training
    if checking.any() and not roles.readable[checking].any():
        raise BytewallError("no malicious validation file could be read, so the model cannot be checked")


def _fingerprint(detector: Detector, splits: Splits, settings: RuleSettings) -> str:
    digest = hashlib.sha256(f"{_PLAN} {settings}".encode())
    for part in splits.train, splits.validation:
        digest.update(ascii([(sample.digest, sample.malicious, sample.family) for sample in part]).encode())
    for array in *detector.scorer.arrays().values(), background_of(detector).keys, detector.cleared:
        digest.update(array.data)
    return digest.hexdigest()
