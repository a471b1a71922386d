"""Header fields that alone predict the label: a detector may learn them instead of anything harmful."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.files.pe import HEAD_SIZE, header_fields
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.progress import log, track

_DISARMED_FIELDS = ("Machine", "Subsystem")
_FEWEST_PER_CLASS = 10
_MOST_SAMPLES = 4000
_TELLING = 0.7  # the share of the way from chance to a perfect score
_FOLDS = 3
_FILES_PER_RANGE, _FEWEST_RANGES, _MOST_RANGES = 8, 2, 32  # of a field's values, for each class


@dataclass(frozen=True)
class Shortcut:
    field: str
    balanced_accuracy: float  # of guessing the class from the range that this field is in, cross-validated
    masked: bool  # Bytewall's own detectors do not see it


def find_shortcuts(samples: Sequence[Sample]) -> list[Shortcut]:
    """Strongest first. `samples` come sorted by digest, so the first of each class are a fair draw."""
    classes = _header_fields_by_class(samples)
    if len(classes) < 2:
        return []
    headers = [fields for members in classes for fields in members]
    labels = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    chance, shortcuts = 1 / len(classes), []
    for name in dict.fromkeys(name for fields in headers for name in fields):
        score = balanced_accuracy(np.array([fields.get(name, -1) for fields in headers], float), labels)
        if score >= chance + _TELLING * (1 - chance):
            shortcuts.append(Shortcut(name, score, name in _DISARMED_FIELDS))
    return sorted(shortcuts, key=lambda shortcut: -shortcut.balanced_accuracy)


def balanced_accuracy(values: np.ndarray, labels: np.ndarray) -> float:
    """The values are cut into equally full ranges, and each guesses its main class. `labels` are sorted.

    A decision tree does as well, but scikit-learn takes longer to load than all of `inspect` does to run.
    """
    sizes = np.bincount(labels)
    weights, folds = 1 / (len(sizes) * sizes[labels]), np.arange(len(labels)) % _FOLDS
    ranges = len(sizes) * int(np.clip(sizes.min() // _FILES_PER_RANGE, _FEWEST_RANGES, _MOST_RANGES))
    right = np.zeros(len(labels), bool)
    for known in (folds != fold for fold in range(_FOLDS)):
        distinct, which = np.unique(values[known], return_inverse=True)
        filled = np.cumsum(np.bincount(which, weights[known]))
        # Cuts lie on both sides of the value that fills a range, since many files may share that one.
        full = np.searchsorted(filled, np.linspace(0, filled[-1], ranges, endpoint=False))
        cuts = np.intersect1d([full - 1, full], np.arange(len(distinct) - 1))
        inside = np.searchsorted((distinct[cuts] + distinct[cuts + 1]) / 2, values)
        votes = np.zeros((len(cuts) + 1, len(sizes)))
        np.add.at(votes, (inside[known], labels[known]), weights[known])
        right[~known] = (votes.argmax(1)[inside] == labels)[~known]
    return float(np.mean(np.bincount(labels, right) / sizes))


def _header_fields_by_class(samples: Sequence[Sample]) -> list[list[dict[str, int]]]:
    members = defaultdict(list)
    for sample in samples:
        members[sample.label].append(sample)
    quota = max(_MOST_SAMPLES // len(members), _FEWEST_PER_CLASS)
    found = defaultdict(list)
    for sample in track([each for group in members.values() for each in group[:quota]], "Reading headers"):
        try:
            if fields := header_fields(next(sample.chunks(HEAD_SIZE))):
                found[sample.label].append({"file size": sample.size} | fields)
        except BytewallError as error:
            log.warning("skipped %s", error)
    return [group for group in found.values() if len(group) >= _FEWEST_PER_CLASS]
