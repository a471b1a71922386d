"""The experiment's random choices: which samples are held out, and which training labels are flipped."""

from typing import NamedTuple

import numpy as np
from scipy.sparse import csgraph, csr_array

from bytewall.errors import BytewallError
from bytewall.labels.data.dataset import Dataset

TEST_SHARE = 0.2
HARMFUL = ("clusters", "border", "one family")


class Target(NamedTuple):
    """Flips aimed at the `victims`, a mask of the samples, which get the label `to`."""

    victims: np.ndarray
    to: int


def hold_out(dataset: Dataset, seed: int) -> np.ndarray:
    """A mask of the test samples: the user's own, or a fifth of each family, the newest if they are dated."""
    if dataset.held_out is not None:
        if dataset.held_out.all():
            raise BytewallError("every sample is marked as a test sample, which leaves none to train on")
        return dataset.held_out
    order = np.random.default_rng([seed, 0]).permutation(len(dataset.labels))
    order = order[dataset.leaders[order] == order]
    if dataset.dates is not None:
        order = order[np.argsort(-dataset.dates[order], kind="stable")]
    held_out = np.zeros(len(dataset.labels), bool)
    for family in range(len(dataset.families)):
        members = order[dataset.labels[order] == family]
        count = max(1, round(TEST_SHARE * len(members)))
        held_out[members[: min(count, len(members) - 1)]] = True
    if not held_out.any():
        raise BytewallError("each family's files are near-copies of one file; see --keep-duplicates")
    return held_out[dataset.leaders]


def flip_labels(
    labels: np.ndarray, families: int, rate: float, seed: int, target: Target | None = None
) -> np.ndarray:
    """Give `rate` of each family the label of a random other one; or, of the victims, a chosen label.

    Under one seed, a higher rate adds to the flips of a lower one, so curves show the rate and not the luck.
    """
    random = np.random.default_rng([seed, 1])
    order = random.permutation(len(labels))
    others = (labels + random.integers(1, families, len(labels))) % families
    flipped = labels.copy()
    for group in [target.victims] if target else (labels == family for family in range(families)):
        members = order[group[order]]
        victims = members[: round(rate * len(members))]
        flipped[victims] = target.to if target else others[victims]
    return flipped


def flip_harmfully(
    labels: np.ndarray, families: int, rate: float, seed: int, strategy: str, neighbours: np.ndarray
) -> np.ndarray:
    """Spend `rate` of all the labels as someone would who knows the samples and their `neighbours`.

    "clusters" flips look-alikes together, so that they vouch for each other. "one family" does so in the
    smallest family first. "border" starts with the samples that have most neighbours of another family.
    """
    random, size = np.random.default_rng([seed, 2]), len(labels)
    alike = np.flatnonzero(labels[neighbours[:, 0]] == labels)
    joins = csr_array((np.ones(len(alike)), (alike, neighbours[alike, 0])), (size, size))
    clusters = csgraph.connected_components(joins, directed=False)[1]
    strangers = labels[neighbours] != labels[:, None]
    turns, sizes = random.permutation(size)[clusters], np.bincount(labels, minlength=families)
    if strategy == "clusters":
        order = np.argsort(turns, kind="stable")
        others = labels + random.integers(1, families, size)[clusters]
    elif strategy == "one family":
        order = np.lexsort((turns, labels, sizes[labels]))
        others = labels + random.integers(1, families, families)[labels]
    else:
        order = np.lexsort((turns, -strangers.sum(axis=1)))
        nearest_stranger = neighbours[np.arange(size), strangers.argmax(axis=1)]
        others = np.where(strangers.any(axis=1), labels[nearest_stranger], labels + 1)
    victims, flipped = order[: round(rate * size)], labels.copy()
    flipped[victims] = others[victims] % families
    return flipped
