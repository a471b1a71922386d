"""Training, validation and test sets that depend only on content, labels, dates and the seed."""

import hashlib
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from operator import attrgetter

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, SPLITS, TEST, TRAIN, VALIDATION
from bytewall.corpus.near_copies import clusters
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.progress import log

FEWEST_TO_MEASURE = 4  # held-out files; a rate on fewer shows nothing
FEWEST_TO_SPLIT = 5 * FEWEST_TO_MEASURE  # since a fifth is for the test

_Assignment = dict[str, str]  # digest -> split
_HELD_OUT = (TEST, VALIDATION)  # newest first


@dataclass(frozen=True)
class Splits:
    train: list[Sample]
    validation: list[Sample]
    test: list[Sample]

    def everything(self) -> list[Sample]:
        return [*self.train, *self.validation, *self.test]


def split(samples: Iterable[Sample], seed: int, *, keep_few: bool = False) -> Splits:
    """By the user's own split, else by time, else by seeded hash. Copies and near-copies stay together.

    With `keep_few`, a class of under `FEWEST_TO_SPLIT` distinct files is all for training, but for the files
    that the user holds out.
    """
    fewest = FEWEST_TO_SPLIT if keep_few else 0
    samples = sorted(samples, key=attrgetter("digest", "label"))
    distinct = list({sample.digest: sample for sample in samples}.values())
    if has_own_split(distinct):
        assignment = _by_own_split(distinct, seed, fewest)
    else:
        assignment = _hold_out(distinct, _HELD_OUT, seed, fewest)
    return Splits(*([sample for sample in samples if assignment[sample.digest] == part] for part in SPLITS))


def group_near_copies(samples: Sequence[Sample]) -> list[list[Sample]]:
    groups = defaultdict(list)
    for first, sample in zip(clusters(samples).tolist(), samples, strict=True):
        groups[first].append(sample)
    return list(groups.values())


def as_one(group: Sequence[Sample]) -> Sample:
    """What stands for near-copies in a split. They are as old as the oldest."""
    if len(group) == 1:
        return group[0]
    date = min((each.date for each in group if each.date is not None), default=None)
    return replace(group[0], date=date, label="+".join(sorted({each.label for each in group})))


def has_own_split(samples: Sequence[Sample]) -> bool:
    """One part alone, such as a folder that happens to be called `test`, is not a split."""
    return len({sample.split for sample in samples}) > 1


def require_both_classes(samples: Iterable[Sample], what: str) -> None:
    """`what` names the samples in the message, as in "the training set"."""
    counts = Counter(MALICIOUS if sample.malicious else BENIGN for sample in samples)
    if len(counts) < 2:
        raise BytewallError(
            f"{what} has {counts[BENIGN]} benign and {counts[MALICIOUS]} malicious samples, and needs both "
            "classes; `bytewall inspect` shows how the data is read and split"
        )


def require_both_classes_to_fit(splits: Splits) -> None:
    require_both_classes(splits.everything(), "the data")
    require_both_classes(splits.train, "the training split")
    require_both_classes(splits.validation, "the validation split")


def held_out_size(total: int) -> int:
    """A fifth of a small class, a tenth of a large one; at least one of three."""
    return max(total // 10, min(total // 5, 2000), int(total >= 3))


def _by_own_split(samples: list[Sample], seed: int, fewest: int) -> _Assignment:
    """A part that the user lacks is carved from train. Unassigned samples fill what their class lacks."""
    given = {(sample.label, sample.split) for sample in samples}
    lacking = tuple(part for part in _HELD_OUT if part not in {split for _, split in given})
    pools = defaultdict(list)
    for sample in samples:
        if sample.split == TRAIN:
            pools[lacking].append(sample)
        elif sample.split is None:
            pools[tuple(part for part in _HELD_OUT if (sample.label, part) not in given)].append(sample)
    assignment = {sample.digest: sample.split for sample in samples if sample.split}
    for parts, pool in pools.items():
        assignment |= _hold_out(pool, parts, seed, fewest)
    return assignment


def _hold_out(samples: Sequence[Sample], parts: Sequence[str], seed: int, fewest: int) -> _Assignment:
    """A class with under `fewest` groups of near-copies holds none out."""
    groups = group_near_copies(samples)
    counts = Counter(label for group in groups for label in {each.label for each in group})
    ample = [group for group in groups if all(counts[each.label] >= fewest for each in group)]
    return dict.fromkeys((each.digest for each in samples), TRAIN) | _fill_parts(ample, parts, seed)


def _fill_parts(groups: list[list[Sample]], parts: Sequence[str], seed: int) -> _Assignment:
    """Deal whole groups of near-copies. One is broken up only if a class is too few groups for the parts."""
    samples = [each for group in groups for each in group]
    sizes = Counter(sample.label for sample in samples)
    while True:
        dealt = _deal_groups(groups, sizes, parts, seed)
        assignment = {each.digest: dealt[group[0].digest] for group in groups for each in group}
        filled = Counter(label for label, _ in {(each.label, assignment[each.digest]) for each in samples})
        short = {
            label for label, size in sizes.items() if held_out_size(size) and filled[label] <= len(parts)
        }
        by_size = sorted((group for group in groups if len(group) > 1), key=len)
        largest = {each.label: group for group in by_size for each in group if each.label in short}
        if not largest:
            return assignment
        log.warning(
            "too few %s files differ to fill every split, so near-copies fall on both sides",
            " and ".join(largest),
        )
        broken = {group[0].digest for group in largest.values()}
        singles = [[each] for group in groups if group[0].digest in broken for each in group]
        groups = [group for group in groups if group[0].digest not in broken] + singles


def _deal_groups(
    groups: list[list[Sample]], sizes: Counter[str], parts: Sequence[str], seed: int
) -> _Assignment:
    # A group that would swamp a held-out part is the last to be held out.
    bulk = {
        group[0].digest: len(group)
        for group in groups
        if len(group) > max(2, held_out_size(sizes[group[0].label]))
    }

    def rank(sample: Sample) -> tuple[int, float, bytes]:
        shuffled = hashlib.sha256(f"{seed}:{sample.digest}".encode()).digest()
        return bulk.get(sample.digest, 0), -(sample.date or 0), shuffled

    ranked = sorted(map(as_one, groups), key=rank)  # newest first
    undated = [sample for sample in ranked if sample.date is None]
    dated = [sample for sample in ranked if sample.date is not None]
    return _deal_by_class(undated, parts) | _deal_by_time(dated, parts)


def _deal(ranked: list[Sample], parts: Sequence[str]) -> _Assignment:
    size = held_out_size(len(ranked))
    held_out = [part for part in parts for _ in range(size)]
    return {each.digest: held_out[at] if at < len(held_out) else TRAIN for at, each in enumerate(ranked)}


def _deal_by_class(ranked: list[Sample], parts: Sequence[str]) -> _Assignment:
    classes = defaultdict(list)
    for sample in ranked:
        classes[sample.label].append(sample)
    return {digest: part for members in classes.values() for digest, part in _deal(members, parts).items()}


def _deal_by_time(ranked: list[Sample], parts: Sequence[str]) -> _Assignment:
    """At the same dates for all classes, unless one then gets under a quarter of its share of a part."""
    together, apart = _deal(ranked, parts), _deal_by_class(ranked, parts)
    got, due = (Counter((each.label, dealt[each.digest]) for each in ranked) for dealt in (together, apart))
    if all(4 * got[share] >= count for share, count in due.items()):
        return together
    log.warning("the classes cover different periods, so each is split at its own dates")
    return apart
