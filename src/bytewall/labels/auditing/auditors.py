"""The judge of labels, with the neighbours that suit the kind of data."""

from collections.abc import Callable
from functools import partial

import numpy as np

from bytewall.corpus.near_copies import clusters
from bytewall.labels.data.dataset import Dataset
from bytewall.rules.judging.files import judge_files
from bytewall.rules.judging.judge import Judgement


def auditor_for(dataset: Dataset, some: np.ndarray, seed: int) -> Callable[[np.ndarray], Judgement]:
    """A function that judges any labels of the samples with these indices."""
    if dataset.are_programs:
        copies = clusters([dataset.samples[each] for each in some])
        return partial(judge_files, dataset.sketches(some), copies=copies)
    # Loading scikit-learn takes as long as the audit of 2,000 PE files.
    from bytewall.labels.auditing.by_features import judge_points, points_of

    assert dataset.features is not None
    distinct, firsts, places = np.unique(dataset.rows[some], return_index=True, return_inverse=True)
    views = [points_of(view, seed)[places] for view in dataset.features.audit_views(distinct)]
    return lambda labels: max(
        (judge_points(points, labels, firsts[places]) for points in views), key=lambda each: each.skill
    )
