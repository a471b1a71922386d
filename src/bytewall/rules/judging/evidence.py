"""What the other files' labels say about each file's class.

There are two kinds of evidence. *Relatives* are files that share many rare grams. A *trait* is a gram that
almost only one class has.

Each file is tested against a few `candidates`: a row of classes, with its own label first and -1 for an
empty slot. Any other class has an evidence of zero.
"""

import math

import numpy as np

from bytewall.compiling import jit

_TRAIT_SHARE = 0.2  # the prior probability that a gram is a trait
_MIXING = 4.0  # the other grams' labels follow a beta-binomial law of this concentration


def candidate_classes(labels: np.ndarray, neighbours: np.ndarray, classes: int, most: int) -> np.ndarray:
    """Every class if there are at most `most`. Otherwise the labels of the nearest neighbours."""
    if classes <= most:
        return (labels[:, None] + np.arange(classes)) % classes
    candidates, filled = np.full((len(labels), most), -1), np.zeros(len(labels), np.int64)
    for column in labels, *labels[neighbours.T]:
        new = np.flatnonzero((candidates != column[:, None]).all(axis=1) & (filled < most))
        candidates[new, filled[new]] = column[new]
        filled[new] += 1
    return candidates


@jit
def from_relatives(
    order: np.ndarray,
    parents: np.ndarray,
    links: np.ndarray,
    candidates: np.ndarray,
    priors: np.ndarray,
    votes: np.ndarray,
) -> np.ndarray:
    """Each candidate's log likelihood, by belief propagation up and down the tree of relatives.

    A file has its parent's class with the probability `links`, and else one drawn from the `priors`.
    `votes` is the log odds that each label gives its class. A file's own vote is left out of its result.
    """
    totals, sent = np.zeros(candidates.shape), np.zeros(candidates.shape)
    known, message = np.zeros(candidates.shape[1]), np.zeros(candidates.shape[1])
    for step in range(2 * len(order)):
        upwards = step < len(order)
        file = order[len(order) - 1 - step] if upwards else order[step - len(order)]
        if parents[file] < 0:
            continue
        source, target = (file, parents[file]) if upwards else (parents[file], file)
        for slot in range(len(known)):
            known[slot] = totals[source, slot] - sent[file, slot] + votes[source] * (slot == 0)
        _pass_on(known, priors[source], candidates[source], candidates[target], links[file], message)
        for slot in range(len(known)):
            sent[file, slot] = message[slot]
            totals[target, slot] += message[slot]
    return totals


@jit
def _pass_on(
    known: np.ndarray, priors: np.ndarray, own: np.ndarray, wanted: np.ndarray, link: float, out: np.ndarray
) -> None:
    """The message from a file with the candidates `own` to a relative with the candidates `wanted`."""
    highest, rest, total = 0.0, 1.0, 0.0
    for slot in range(len(known)):
        highest, rest = max(highest, known[slot]), rest - priors[slot]
    for slot in range(len(known)):
        total += priors[slot] * math.exp(known[slot] - highest)
    unlinked = (1 - link) * (total + max(rest, 0) * math.exp(-highest)) + 1e-300
    for place in range(len(wanted)):
        out[place] = 0
        for slot in range(len(own)):
            if own[slot] == wanted[place] >= 0:
                likelihood = link * math.exp(known[slot] - highest) + unlinked
                out[place] = math.log(likelihood / (link * math.exp(-highest) + unlinked))


@jit
def from_traits(
    starts: np.ndarray, holders: np.ndarray, candidates: np.ndarray, shares: np.ndarray, noise: float
) -> np.ndarray:
    """How many of a file's grams are traits of each candidate, going by the other files that hold them.

    It finds what likeness misses, such as one payload in many different programs.
    """
    found, counts = np.zeros(candidates.shape), np.zeros(len(shares), np.int64)
    for gram in range(len(starts) - 1):
        files, commonest = holders[starts[gram] : starts[gram + 1]], 0
        if not len(files):
            continue
        for file in files:
            counts[candidates[file, 0]] += 1
            if counts[candidates[file, 0]] > counts[commonest]:
                commonest = candidates[file, 0]
        others, most = len(files) - 1, counts[commonest]
        inside = _trait_chance(most - 1, others, shares[commonest], noise)
        outside = _trait_chance(min(most, others), others, shares[commonest], noise)
        for file in files:
            counts[candidates[file, 0]] = 0
            for slot in range(candidates.shape[1] if outside or inside else 0):
                if candidates[file, slot] == commonest:
                    found[file, slot] += outside if slot else inside
        if others == most == 1:  # a pair that disagrees has no commonest label
            label = candidates[files[0], 0] + candidates[files[1], 0] - commonest
            file = files[0] if candidates[files[0], 0] == commonest else files[1]
            for slot in range(candidates.shape[1]):
                if candidates[file, slot] == label:
                    found[file, slot] += _trait_chance(1, 1, shares[label], noise)
    return found


@jit
def _trait_chance(alike: int, holders: int, share: float, noise: float) -> float:
    """The probability that a gram is a trait of a class, if `alike` of its `holders` have that label.

    The class has `share` of all the labels, and `noise` is the rate of wrong ones.
    """
    noise = min(noise, (1 - share) / 2)
    if alike <= holders * (share + 1 - noise) / 2:
        return 0.0
    ours, theirs, unlike = _MIXING * share, _MIXING * (1 - share), holders - alike
    mixed = math.lgamma(alike + ours) + math.lgamma(unlike + theirs) - math.lgamma(holders + _MIXING)
    mixed -= math.lgamma(ours) + math.lgamma(theirs) - math.lgamma(_MIXING)
    pure = math.log(_TRAIT_SHARE * share) + alike * math.log1p(-noise) + unlike * math.log(noise)
    return 1 / (1 + math.exp(min(mixed - pure, 50.0)))
