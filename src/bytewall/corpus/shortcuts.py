"""Header fields that alone predict the label: a detector may learn them instead of anything harmful."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.files.pe import HEAD_SIZE, parse_headers
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.progress import log, track

_DISARMED_FIELDS = ("Machine", "Subsystem")
_FEWEST_PER_CLASS = 10
_MOST_SAMPLES = 4000
_TELLING = 0.7  # the share of the way from chance to a perfect score


@dataclass(frozen=True)
class Shortcut:
    field: str
    balanced_accuracy: float  # of a few thresholds on this field, cross-validated
    masked: bool  # Bytewall's own detectors do not see it


def find_shortcuts(samples: Sequence[Sample]) -> list[Shortcut]:
    """Strongest first. `samples` come sorted by digest, so the first of each class are a fair draw."""
    from sklearn.model_selection import cross_val_score
    from sklearn.tree import DecisionTreeClassifier

    classes = _header_fields_by_class(samples)
    if len(classes) < 2:
        return []
    headers = [fields for members in classes for fields in members]
    labels = np.repeat(np.arange(len(classes)), list(map(len, classes)))
    chance = 1 / len(classes)
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(classes), class_weight="balanced", random_state=0)
    shortcuts = []
    for name in dict.fromkeys(name for fields in headers for name in fields):
        # Ranks, because the tree rounds to float32 and would merge near timestamps.
        values, ranks = np.unique([float(fields.get(name, -1)) for fields in headers], return_inverse=True)
        if len(values) > 1:
            score = cross_val_score(tree, ranks[:, None], labels, scoring="balanced_accuracy", cv=3).mean()
            if score >= chance + _TELLING * (1 - chance):
                shortcuts.append(Shortcut(name, float(score), name in _DISARMED_FIELDS))
    return sorted(shortcuts, key=lambda shortcut: -shortcut.balanced_accuracy)


def _header_fields_by_class(samples: Sequence[Sample]) -> list[list[dict[str, int]]]:
    members = defaultdict(list)
    for sample in samples:
        members[sample.label].append(sample)
    quota = max(_MOST_SAMPLES // len(members), _FEWEST_PER_CLASS)
    found = defaultdict(list)
    for sample in track([each for group in members.values() for each in group[:quota]], "Reading headers"):
        if fields := _header_fields(sample):
            found[sample.label].append(fields)
    return [group for group in found.values() if len(group) >= _FEWEST_PER_CLASS]


def _header_fields(sample: Sample) -> dict[str, int] | None:
    try:
        headers = parse_headers(next(sample.chunks(HEAD_SIZE)))
    except BytewallError as error:
        log.warning("skipped %s", error)
        return None
    if not headers:
        return None
    fields = {"file size": sample.size, "e_lfanew": headers.DOS_HEADER.e_lfanew}
    for header in headers.FILE_HEADER, headers.OPTIONAL_HEADER:
        fields |= {name: getattr(header, name) for name, *_ in header.__keys__}
    return fields
