"""The files that may set a model's threshold: those that it has not trained on, nor on a near-copy."""

from collections.abc import Sequence
from itertools import chain, compress
from operator import attrgetter

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, SPLITS, TEST, TRAIN, VALIDATION
from bytewall.corpus.near_copies import near_any, sketches_of
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import (
    Splits,
    as_one,
    group_near_copies,
    has_own_split,
    held_out_size,
    split,
)
from bytewall.detectors.detector import Detector, identities
from bytewall.progress import log
from bytewall.training.trainer import trainer_of


def usual_splits(detector: Detector, samples: list[Sample], seed: int) -> Splits:
    keep_few = not trainer_of(detector.architecture).needs_validation
    return with_fresh_validation(detector, split(samples, seed, keep_few=keep_few))


def calibration_files(detector: Detector, splits: Splits) -> list[Sample]:
    """The validation files that may set the threshold. The training files stay, as a checkpoint needs.

    A class that has none borrows half of its test files, unless the user chose those. Failing that, it
    keeps the near-copies of this run's training files.
    """
    untrained, kept = _untrained_and_apart(detector, splits.validation, splits)
    if len(kept) == len(splits.validation):
        return kept
    spare = _untrained_and_apart(detector, [each for each in splits.test if each.split != TEST], splits)[1]
    for malicious in {each.malicious for each in splits.validation} - {each.malicious for each in kept}:
        groups = group_near_copies([each for each in spare if each.malicious == malicious])
        kept += [*chain(*groups[::2])] or [each for each in untrained if each.malicious == malicious]
    if left_out := len(set(splits.validation).difference(kept)):
        log.info("%d validation files set no threshold: they, or near-copies, are trained on", left_out)
    return sorted(kept, key=attrgetter("digest"))


def with_fresh_validation(detector: Detector, splits: Splits) -> Splits:
    """Make up for validation files that cannot set a threshold. The user's held-out files stay held out."""
    if len(_untrained_and_apart(detector, splits.validation, splits)[1]) == len(splits.validation):
        return splits
    samples = sorted(splits.everything(), key=attrgetter("digest"))
    parts = {each: part for part in SPLITS for each in getattr(splits, part)}
    fixed = held_out_by_user(samples)
    untrained = set(detector.untrained(samples))
    for sample, is_seen in zip(samples, detector.has_seen(samples), strict=True):
        if sample in untrained and is_seen and sample not in fixed:
            parts[sample] = VALIDATION  # as it was for the earlier model
        elif sample not in untrained and parts[sample] == VALIDATION and sample not in fixed:
            parts[sample] = TRAIN

    def preference(group: list[Sample]) -> tuple[bool, bool, float]:
        """Validation files first, then training files, then test files; the newest of each first."""
        places = {parts[each] for each in group}
        return places != {VALIDATION}, TEST in places, -(as_one(group).date or 0)

    groups = group_near_copies([each for each in samples if parts[each] != TEST or each not in fixed])
    for label in BENIGN, MALICIOUS:
        own = [group for group in groups if any(each.label == label for each in group)]
        free = sorted(filter(untrained.issuperset, own), key=preference)
        usable = sum(all(parts[each] == VALIDATION for each in group) for group in free)
        due = min(held_out_size(len(own)), (len(free) + 1) // 2)
        if 2 * usable < due:
            parts |= {each: VALIDATION for group in free[:due] for each in group}
        if not free:  # rules can do without, and a network's training says what is wrong
            parts |= {each: VALIDATION for each in splits.validation if each.label == label}
    return Splits(*([each for each in samples if parts[each] == part] for part in SPLITS))


def held_out_by_user(samples: Sequence[Sample]) -> dict[Sample, str]:
    own = samples if has_own_split(samples) else ()
    return {each: each.split for each in own if each.split and each.split != TRAIN}


def _untrained_and_apart(
    detector: Detector, samples: list[Sample], splits: Splits
) -> tuple[list[Sample], list[Sample]]:
    """The samples that the model has not trained on, and those of them that it will not."""
    untrained = detector.untrained(samples, among=splits.everything())
    near = near_any(sketches_of(untrained), sketches_of(splits.train))
    near |= np.isin(identities(untrained), identities(splits.train))
    return untrained, list(compress(untrained, ~near))
