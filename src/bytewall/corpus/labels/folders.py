"""Labels and splits from the names of the folders, on disk or in archives, that samples lie in."""

import functools
import os
import re
from collections import Counter
from collections.abc import Callable, Iterator, Sequence

from bytewall.corpus.files.regions import MEMBER_MARK
from bytewall.corpus.indexing import IndexedFile
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, TRAIN, class_named, family_named, split_named
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError

# The names of the folders and archives around a sample, from the source's own name inwards.
Trail = tuple[str, ...]

_ARCHIVE_SUFFIX = re.compile(r"(\.(zip|tar|tgz|txz|tbz2?|gz|xz|bz2))+$", re.IGNORECASE)


def label_by_folder(
    source: str, contents: Sequence[IndexedFile], options: ReadOptions, *, families: bool, alone: bool
) -> Iterator[Sample | Problem]:
    trails = _trails(source, contents, families)
    distinct = set(trails)
    family_of, class_of = _family_rule(distinct), _class_rule(distinct, options)
    label_of, split_of = family_of if families else class_of, _split_rule(distinct, options)
    # Alone, `malware/` may be the title of a collection. Beside other sources it reads as a label too.
    for trail in () if alone else sorted(filter(None, distinct)):
        if {class_named(trail[0], options), class_of(trail)} == {BENIGN, MALICIOUS}:
            raise BytewallError(
                f"{source}: is ambiguous: it is named {trail[0]}, but {'/'.join(trail)} in it is named as "
                f"{class_of(trail)}; give the folders in it as sources, or state one class with LABEL=PATH"
            )
    meanings = {trail: (label_of(trail), split_of(trail), family_of(trail) or "") for trail in distinct}
    for content, trail in zip(contents, trails, strict=True):
        label, split, name = meanings[trail]
        if label:
            is_family = families or (label == MALICIOUS and "*" in options.malicious_labels)
            yield content.labelled(label, split=split, family=family_named(name) if is_family else None)
        elif families:
            yield Problem(content.path, "not in a family's folder", "unlabelled")
        elif any(class_named(name, options) for name in trail[1:]):
            yield Problem(content.path, "the folders around it name both classes", "unlabelled")
        else:
            reason = "not in a folder named benign or malicious (see --benign-labels, --malicious-labels)"
            yield Problem(content.path, reason, "unlabelled")


def _trails(source: str, contents: Sequence[IndexedFile], families: bool) -> list[Trail]:
    outside = len(os.path.join(os.path.dirname(source), ""))
    member_counts = Counter(each.path.rpartition(MEMBER_MARK)[0] for each in contents if each.location)

    @functools.cache
    def names_in(folder: str) -> Trail:
        return tuple(_ARCHIVE_SUFFIX.sub("", name) for name in folder.split("/") if name)

    def trail_of(content: IndexedFile) -> Trail:
        path = content.path
        if content.location and MEMBER_MARK in path[len(source) :]:
            archive = path.rpartition(MEMBER_MARK)[0]
            # An archive around a single sample is its wrapping, not its family.
            is_wrapping = families and member_counts[archive] == 1
            path = archive if is_wrapping else source + path[len(source) :].replace(MEMBER_MARK, "/")
        return names_in(path[outside:].replace("\\", "/").rpartition("/")[0])

    return [trail_of(content) for content in contents]


def _levels(trails: set[Trail]) -> list[set[str]]:
    """The names at each depth."""
    depths = range(max(map(len, trails), default=0))
    return [{trail[depth] for trail in trails if depth < len(trail)} for depth in depths]


def _class_rule(trails: set[Trail], options: ReadOptions) -> Callable[[Trail], str | None]:
    def classes_in(names: Sequence[str] | set[str]) -> list[str]:
        return [label for name in names if (label := class_named(name, options))]

    # Where the two classes stand side by side, folders further out (say, `malware/`) are only a title.
    side_by_side = [depth for depth, names in enumerate(_levels(trails)) if len(set(classes_in(names))) == 2]
    others = MALICIOUS if "*" in options.malicious_labels else None

    def label_of(trail: Trail) -> str | None:
        if side_by_side:
            return next(iter(classes_in(trail[side_by_side[0] :])), others)
        named = set(classes_in(trail))
        return named.pop() if len(named) == 1 else None if named else others

    return label_of


def _family_rule(trails: set[Trail]) -> Callable[[Trail], str | None]:
    def without_splits(trail: Trail) -> Trail:
        return trail[:1] + tuple(name for name in trail[1:] if not split_named(name))

    # Families are the first folders that differ; benign files have none, however they are filed.
    levels = _levels({without_splits(trail) for trail in trails})
    forks = (
        depth for depth, names in enumerate(levels) if len(names) > 1 or class_named(min(names)) == BENIGN
    )
    depth = next(forks, len(levels) - 1)
    return lambda trail: next(iter(without_splits(trail)[depth:]), None)


def _split_rule(trails: set[Trail], options: ReadOptions) -> Callable[[Trail], str | None]:
    def split_at(depth: int) -> Callable[[Trail], str | None]:
        return lambda trail: split_named(trail[depth]) if depth < len(trail) else None

    # A lone `test/` is common inside software: it is a split only beside `train/`, and near the top.
    levels = _levels(trails)
    for depth, names in enumerate(levels[1:], start=1):
        splits = set(map(split_named, names)) - {None}
        if TRAIN in splits and len(splits) > 1:
            return split_at(depth)
        if len({class_named(name, options) for name in levels[depth - 1]} - {None}) == 2:
            break
    return split_at(0)
