"""The neighbours by which the labels of PE files are judged.

They are the files that share rare keys, unless a *payload* tells them apart: an infected copy is nearly the
same file as its original, yet both of their labels are right.
"""

from dataclasses import replace
from functools import partial

import numpy as np

from bytewall.compiling import jit
from bytewall.rules.judging.judge import Judgement, independent, judge_labels
from bytewall.rules.judging.likeness import Likeness, holdings
from bytewall.rules.learning.sketches import Sketches

_PAYLOAD_EMPHASIS = 1e4


def judge_files(sketches: Sketches, labels: np.ndarray, copies: np.ndarray) -> Judgement:
    """`labels` count from 0. `copies` has, for each file, the first of its near-copies."""

    def find_neighbours(emphasis: np.ndarray | float, some: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        likeness = Likeness.of(replace(sketches, grams=sketches.grams[some]), emphasis)
        return likeness.neighbours, likeness.similarities

    judged = judge_labels(partial(find_neighbours, 1.0), labels, copies)
    if not (payloads := _payloads(sketches, judged, independent(labels, copies)[0])).any():
        return judged
    return judge_labels(partial(find_neighbours, np.where(payloads, _PAYLOAD_EMPHASIS, 1.0)), labels, copies)


def _payloads(sketches: Sketches, judged: Judgement, files: np.ndarray) -> np.ndarray:
    """A mask of the keys that mark a class.

    That all of a key's holders are one class must explain their labels better than their neighbours do, and
    by more than chance would give to any of so many keys. Variants that merely agree add nothing to this.
    """
    held = holdings(replace(sketches, grams=sketches.grams[files]))
    labels, holders = judged.candidates[files, 0], np.diff(held.indptr)
    agreeing = _commonest_counts(held.indptr, labels[held.indices])
    noise = (judged.wrong[files].sum() + 1) / (len(files) + 2)
    as_one_class = agreeing * np.log(1 - noise) + (holders - agreeing) * np.log(noise / labels.max())
    gains = as_one_class + judged.surprises[files] @ held
    return (holders > 1) & (gains > np.log(1 + np.count_nonzero(holders > 1)))


@jit
def _commonest_counts(starts: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """How often the commonest label occurs in each stretch of `labels`."""
    most, counts = np.zeros(len(starts) - 1, np.int32), np.zeros(len(labels) and labels.max() + 1, np.int32)
    for key in range(len(most)):
        for label in labels[starts[key] : starts[key + 1]]:
            counts[label] += 1
            most[key] = max(most[key], counts[label])
        for label in labels[starts[key] : starts[key + 1]]:
            counts[label] = 0
    return most
