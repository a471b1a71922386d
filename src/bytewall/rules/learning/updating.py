"""What an update does to rules besides adding some: it clears false positives, and records benign grams."""

import time
from collections.abc import Sequence
from dataclasses import asdict, replace
from itertools import compress
from pathlib import Path

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import Arrays
from bytewall.errors import BytewallError
from bytewall.rules.learning import fitting
from bytewall.rules.learning.background import background_of, with_files
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.scoring import matches_in
from bytewall.rules.learning.settings import RuleSettings
from bytewall.rules.learning.threshold import inherited_threshold
from bytewall.rules.ruleset import RuleSet
from bytewall.training.fit import Fit, Retired


def fit_updatable(
    detector: Detector,
    splits: Splits,
    reported: list[Sample],
    settings: RuleSettings,
    checkpoint: Path | None,
    scheduler: str | None,
) -> Fit:
    """Clear the `reported` false positives, learn rules, and record the benign files' grams for next time."""
    benign = [each for each in splits.train if not each.malicious]
    unrecorded = detector.untrained(benign) if len(background_of(detector).keys) else benign
    retired = _clear(detector, reported, scheduler) if reported else []
    if len(benign) == len(splits.train):
        fit = _fit_benign_alone(detector, splits, settings)
    else:
        fit = fitting.fit(detector, splits, settings, checkpoint, scheduler)
    # A few false positives are no record of what benign programs hold.
    if len(benign) < len(splits.train) or len(background_of(detector).keys):
        trusted = {*unrecorded, *reported}.difference(fit.set_aside)
        rules = detector.scorer
        assert isinstance(rules, RuleSet)
        rules.background = with_files(detector, [each for each in benign if each in trusted], scheduler)
    return replace(fit, retired=retired)


def _clear(detector: Detector, samples: Sequence[Sample], scheduler: str | None) -> list[Retired]:
    """Take these files' grams out of the rules that flag them."""
    rules = detector.scorer
    assert isinstance(rules, RuleSet)
    shared, struck = (rules, detector.threshold), [np.zeros(0, np.int64)]
    with Passes(samples, scheduler=scheduler) as passes:
        batches = passes.batches(np.arange(len(samples)))
        struck += (result["places"] for _, result in passes.run("clearing", _at_fault, batches, shared))
    is_struck = np.zeros(len(rules.grams), bool)
    is_struck[np.concatenate(struck)] = True
    kept, retired = [], []
    for number, rule in enumerate(rules):
        left = rule.grams[~is_struck[rules.members(number)]]
        needed = rules.needed(number, detector.threshold) if len(left) < len(rule.grams) else None
        if needed and len(left) < needed:
            retired.append(Retired(rules.name(number), rule.family, rule.support))
        elif len(left):
            kept.append(replace(rule, grams=left, flips=0))
    detector.scorer = RuleSet.of(kept).with_background(rules.background)
    detector.scorer.traits = rules.traits
    return retired


def _at_fault(shared: tuple[RuleSet, float], job: Job) -> Arrays:
    """The places of the grams that get these files flagged."""
    rules, threshold = shared
    found = [np.zeros(0, np.int64)]
    for _, matches in matches_in(rules, job):
        flagging = np.flatnonzero(matches.flagging(threshold)).tolist()
        found += (np.intersect1d(matches.places, rules.members(number)) for number in flagging)
    return {"places": np.concatenate(found)}


def _fit_benign_alone(detector: Detector, splits: Splits, settings: RuleSettings) -> Fit:
    """With no malicious file there is no rule to learn. Files that are still flagged are set aside."""
    started, scored = time.perf_counter(), detector.score_samples(splits.train)
    if not (calibration := inherited_threshold(detector, [], np.zeros(0), settings.fpr)):
        raise BytewallError(
            "there is no malicious file to learn from; `bytewall calibrate` sets another rate"
        )
    detector.remember(splits.train, [])
    totals = {
        "train_bytes": sum(each.size for each in scored.samples),
        "train_seconds": time.perf_counter() - started,
    }
    detector.training |= asdict(settings) | totals
    set_aside = list(compress(scored.samples, scored.scores >= detector.threshold))
    return Fit(settings, calibration, validation={}, set_aside=set_aside, lost=scored.skipped)
