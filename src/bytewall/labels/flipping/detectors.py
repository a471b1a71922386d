"""Bytewall's own detectors in a study. They train as `train` does, on the user's files as they are."""

import logging
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, VALIDATION
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, split
from bytewall.errors import BytewallError
from bytewall.labels.flipping.models import Predictions
from bytewall.progress import logging_from
from bytewall.training.train import new_detector, train_on_splits
from bytewall.training.trainer import trainer_of

_FEWEST_OF_A_CLASS = 3  # to train on, and to set a threshold


def relabelled(samples: Sequence[Sample], malicious: np.ndarray, seed: int) -> list[Sample]:
    """A family's name must not give a flip away: a file that turns malicious takes another such file's."""
    names = [sample.family for sample in samples if sample.malicious] or [None]
    drawn = np.random.default_rng([seed, 3]).integers(len(names), size=len(samples))
    return [
        replace(sample, label=MALICIOUS, family=sample.family if sample.malicious else names[number])
        if is_malicious
        else replace(sample, label=BENIGN, family=None)
        for sample, is_malicious, number in zip(samples, malicious, drawn.tolist(), strict=True)
    ]


def detect(
    arch: str, samples: Sequence[Sample], labels: np.ndarray, test: Sequence[Sample], seed: int, device: str
) -> Predictions:
    """`labels` are 1 for malicious. Validation files come from `samples` too, and so have flipped labels."""
    if (sizes := np.bincount(labels)).min() < _FEWEST_OF_A_CLASS:
        return Predictions(np.full(len(test), sizes.argmax()), np.zeros(len(test)))
    splits = _splits(relabelled(samples, labels, seed), seed)
    detector = new_detector(arch, seed, device)
    settings = trainer_of(arch).settings_class(method=detector.scorer.default_method, seed=seed)
    with logging_from(logging.ERROR):  # every flip would be named
        train_on_splits(detector, splits, settings)
    scored = detector.score_samples(test)
    if scored.skipped:
        raise BytewallError(str(scored.skipped[0]))
    return Predictions((scored.scores >= detector.threshold).astype(np.int64), scored.scores)


def _splits(samples: list[Sample], seed: int) -> Splits:
    """The user's validation split is kept, unless a part would lack a class."""
    train = [each for each in samples if each.split != VALIDATION]
    validation = [each for each in samples if each.split == VALIDATION]
    if all(len({each.label for each in part}) == 2 for part in (train, validation)):
        return Splits(train, validation, [])
    drawn = split([replace(each, split=None) for each in samples], seed)
    return Splits([*drawn.train, *drawn.test], drawn.validation, [])
