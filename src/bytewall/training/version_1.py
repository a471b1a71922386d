"""All that training knows of models and runs of format version 1.

They do not record which files they held out, so a migration cannot tell either. It takes their data, which
is split again here as it was then.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress
from pathlib import Path
from typing import Any

from bytewall.corpus.labels.vocabulary import SPLITS, VALIDATION
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, split
from bytewall.detectors.detector import Detector
from bytewall.progress import log


def split_file_by_file(samples: Sequence[Sample], seed: int) -> Splits:
    """The split of version 1, which is blind to near-copies."""
    whole = {(sample.digest, sample.label): sample for sample in samples}
    blind = split((replace(sample, sketch=None) for sample in samples), seed)
    return Splits(*([whole[each.digest, each.label] for each in getattr(blind, part)] for part in SPLITS))


def recall_held_out(detector: Detector, training: dict[str, Any], samples: Sequence[Sample]) -> None:
    """Work out which files a model of format version 1 was only calibrated on, since it does not say.

    Its split is made again. Unless that gives just the files that it has seen, all count as trained on.
    """
    if len(detector.footprints.identities) or not len(detector.seen):
        return
    is_users = any(each.split == VALIDATION for each in samples)  # so any earlier model had the same one
    if training.get("method") == "imported":
        detector.remember([], list(compress(samples, detector.has_seen(samples))))
    elif type(seed := training.get("seed")) is int and (is_users or "started_from" not in training):
        splits = split_file_by_file(samples, seed)
        for malicious in False, True:
            train, validation, test = (
                [each for each in getattr(splits, part) if each.malicious == malicious] for part in SPLITS
            )
            if detector.has_seen([*train, *validation]).all() and not detector.has_seen(test).any():
                detector.remember(train, validation)


def warn_of_resumed_split(checkpoint: Path) -> None:
    log.warning(
        "%s: began with a split that ignores near-copies and an earlier model's files. It keeps that "
        "split, but such files set no threshold and count as seen",
        checkpoint,
    )
