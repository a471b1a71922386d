"""For models that are already trained: which files choose the winner, and which test it."""

from collections.abc import Sequence
from itertools import chain

import numpy as np

from bytewall.corpus.labels.vocabulary import TEST
from bytewall.corpus.sample import Sample
from bytewall.corpus.splits import Splits, as_one, group_near_copies, has_own_split, split


def choosing_and_testing(
    samples: Sequence[Sample], new: list[Sample], untrained: list[Sample], seed: int
) -> Splits:
    """The user's test files never choose the winner, and nor do their near-copies."""
    if not (has_own_split(samples) and any(each.split == TEST for each in samples)):
        return in_halves(group_near_copies(new), seed, by_time=True)
    test = set(split(samples, seed).test)
    choosing = [each for group in group_near_copies(untrained) if test.isdisjoint(group) for each in group]
    return Splits([], choosing, [each for each in new if each in test])


def in_halves(groups: list[list[Sample]], seed: int, *, by_time: bool) -> Splits:
    """Of the files that have dates, the newer half tests. The others are halved at random, by class."""
    shuffled = [groups[index] for index in np.random.default_rng(seed).permutation(len(groups))]
    dates = [as_one(group).date if by_time else None for group in shuffled]
    undated = [group for group, date in zip(shuffled, dates, strict=True) if date is None]
    dated = [
        shuffled[at] for _, at in sorted((date, at) for at, date in enumerate(dates) if date is not None)
    ]
    halves = Splits([], [], [])
    for own in _by_class(undated):
        halves.validation.extend(chain(*own[::2]))
        halves.test.extend(chain(*own[1::2]))
    # All are cut at one date, unless the classes cover different periods.
    one_cut = all(
        4 * len(own) >= len(whole)
        for half in _cut(dated)
        for own, whole in zip(_by_class(half), _by_class(dated), strict=True)
    )
    for older, newer in map(_cut, [dated] if one_cut else _by_class(dated)):
        halves.validation.extend(chain(*older))
        halves.test.extend(chain(*newer))
    return halves


def _by_class(groups: list[list[Sample]]) -> list[list[list[Sample]]]:
    return [[group for group in groups if group[0].malicious is kind] for kind in (False, True)]


def _cut(groups: list[list[Sample]]) -> list[list[list[Sample]]]:
    middle = (len(groups) + 1) // 2
    return [groups[:middle], groups[middle:]]
