"""The experiment's random choices: which samples are held out, and which training labels are flipped."""

import numpy as np

from bytewall.errors import BytewallError
from bytewall.labels.dataset import Dataset

TEST_SHARE = 0.2


def hold_out(dataset: Dataset, seed: int) -> np.ndarray:
    """A mask of the test samples: the user's own, or a fifth of each family, the newest if they are dated."""
    if dataset.held_out is not None:
        if dataset.held_out.all():
            raise BytewallError("every sample is marked as a test sample, which leaves none to train on")
        return dataset.held_out
    order = np.random.default_rng([seed, 0]).permutation(len(dataset.labels))
    if dataset.dates is not None:
        order = order[np.argsort(-dataset.dates[order], kind="stable")]
    held_out = np.zeros(len(order), bool)
    for family in range(len(dataset.families)):
        members = order[dataset.labels[order] == family]
        held_out[members[: max(1, round(TEST_SHARE * len(members)))]] = True
    return held_out


def flip_labels(
    labels: np.ndarray, families: int, rate: float, seed: int, targeted: tuple[int, int] | None = None
) -> np.ndarray:
    """Give `rate` of each family the label of a random other one; or, of one family, that of a chosen one.

    Under one seed, a higher rate adds to the flips of a lower one, so curves show the rate and not the luck.
    """
    random = np.random.default_rng([seed, 1])
    order = random.permutation(len(labels))
    others = (labels + random.integers(1, families, len(labels))) % families
    flipped = labels.copy()
    for family in targeted[:1] if targeted else range(families):
        members = order[labels[order] == family]
        victims = members[: round(rate * len(members))]
        flipped[victims] = targeted[1] if targeted else others[victims]
    return flipped
