"""What a corpus holds and what is wrong with it, before hours are spent on training."""

import statistics
from collections import Counter, defaultdict
from dataclasses import dataclass
from typing import get_args

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, SPLITS
from bytewall.corpus.loading import Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, ProblemKind, Sample
from bytewall.corpus.shortcuts import Shortcut, find_shortcuts
from bytewall.corpus.splits import FEWEST_TO_SPLIT, Splits, group_near_copies, has_own_split, split

_TARGET_FPR = 0.001


@dataclass(frozen=True)
class ClassSummary:
    samples: int
    train: int
    validation: int
    test: int
    smallest_bytes: int
    median_bytes: int
    largest_bytes: int
    total_bytes: int


@dataclass(frozen=True)
class Inspection:
    samples: int
    classes: dict[str, ClassSummary]
    split_by: str  # "own split", "time" or "content hash"
    resolvable_fpr: float | None  # for a network: one false positive among the benign validation files
    resolvable_fpr_of_rules: float | None  # whose threshold is set on the training files too
    duplicates: int
    near_copies: int  # besides the first of each group
    skipped_counts: dict[str, int]  # by kind of problem
    rows_without_file: int
    shortcuts: list[Shortcut]
    warnings: list[str]
    copies: dict[str, list[str]]  # the path that is kept -> paths of its copies
    near_copy_groups: list[list[str]]  # their paths, the largest group first
    skipped: list[Problem]


def inspect_corpus(
    data: Sources, *, families: bool = False, seed: int = 0, read_options: ReadOptions | None = None
) -> Inspection:
    """Read and split `data` as `train` would, or with `families` as the label tools would."""
    corpus = load_corpus(data, families=families, accept_opcodes=families, options=read_options)
    splits = split(corpus.samples, seed)
    classes = _summarise(splits)
    training, validating = (
        sum(not each.malicious for each in part) for part in (splits.train, splits.validation)
    )
    shortcuts = find_shortcuts(corpus.samples)
    kinds = Counter(problem.kind for problem in corpus.skipped)
    groups = [group for group in group_near_copies(corpus.samples) if len(group) > 1]
    groups.sort(key=len, reverse=True)
    return Inspection(
        samples=len(corpus.samples),
        classes=classes,
        split_by=_split_basis(corpus.samples),
        resolvable_fpr=1 / validating if validating else None,
        resolvable_fpr_of_rules=1 / (training + validating) if training + validating else None,
        duplicates=sum(map(len, corpus.copies.values())),
        near_copies=sum(len(group) - 1 for group in groups),
        near_copy_groups=[sorted(each.path for each in group) for group in groups],
        skipped_counts={kind: kinds[kind] for kind in get_args(ProblemKind)},
        rows_without_file=corpus.rows_without_file,
        shortcuts=shortcuts,
        warnings=([] if families else _class_warnings(classes)) + _shortcut_warnings(shortcuts),
        copies={
            each.path: corpus.copies[each.digest] for each in corpus.samples if each.digest in corpus.copies
        },
        skipped=corpus.skipped,
    )


def _summarise(splits: Splits) -> dict[str, ClassSummary]:
    sizes: dict[str, list[int]] = defaultdict(list)
    counts: Counter[tuple[str, str]] = Counter()
    for part in SPLITS:
        for sample in getattr(splits, part):
            sizes[sample.label].append(sample.size)
            counts[sample.label, part] += 1
    return {
        label: ClassSummary(
            samples=len(each),
            **{part: counts[label, part] for part in SPLITS},
            smallest_bytes=min(each),
            median_bytes=statistics.median_low(each),
            largest_bytes=max(each),
            total_bytes=sum(each),
        )
        for label, each in sorted(sizes.items())
    }


def _split_basis(samples: list[Sample]) -> str:
    if has_own_split(samples):
        return "own split"
    return "time" if any(sample.date is not None for sample in samples) else "content hash"


def _class_warnings(classes: dict[str, ClassSummary]) -> list[str]:
    warnings = []
    for label in BENIGN, MALICIOUS:
        if label not in classes:
            who = "A network" if label == BENIGN else "Training"
            warnings.append(f"There are no {label} samples. {who} needs some: add another source.")
        elif lacking := [part for part in SPLITS if not getattr(classes[label], part)]:
            warnings.append(f"No {label} sample falls in: {', '.join(lacking)}.")
        if label in classes and classes[label].samples < FEWEST_TO_SPLIT:
            warnings.append(
                f"With under {FEWEST_TO_SPLIT} {label} samples, rules hold out only those that you assign."
            )
    if (benign := classes.get(BENIGN)) and 0 < benign.validation < 1 / _TARGET_FPR:
        warnings.append(
            f"A threshold for a false-positive rate of {_TARGET_FPR:.1%} takes {1 / _TARGET_FPR:,.0f} benign "
            f"files. Rules have {benign.train + benign.validation:,} here, "
            f"and a network {benign.validation:,}."
        )
    return warnings


def _shortcut_warnings(shortcuts: list[Shortcut]) -> list[str]:
    if not (visible := [shortcut.field for shortcut in shortcuts if not shortcut.masked]):
        return []
    return [f"The classes can be told apart by {', '.join(visible)} alone. A detector may learn just that."]
