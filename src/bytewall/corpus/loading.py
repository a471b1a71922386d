"""From the sources that a user names to one list of distinct, labelled samples."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import fnmatch
from operator import attrgetter
from pathlib import Path

from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import Indexer
from bytewall.corpus.labels.folders import label_by_folder
from bytewall.corpus.labels.layouts import find_layouts
from bytewall.corpus.labels.matching import Listed, RowMatcher
from bytewall.corpus.labels.rows import LabelSheet
from bytewall.corpus.labels.tables import is_table
from bytewall.corpus.labels.vocabulary import (
    BENIGN,
    MALICIOUS,
    SPLITS,
    class_named,
    family_named,
    identity_of,
    split_named,
)
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import StrPath

Sources = StrPath | Sequence[StrPath]

_PROBLEMS_SHOWN = 5


@dataclass(frozen=True)
class Corpus:
    samples: list[Sample]  # sorted by digest
    skipped: list[Problem] = field(default_factory=list)
    copies: dict[str, list[str]] = field(default_factory=dict)  # digest -> paths left out as copies
    rows_without_file: int = 0  # in label files keyed by hash, which often list more than one holds
    by_class: bool = True  # whether labels are classes, as opposed to families
    # With `families`: the label files that were read, and their rows that have a file.
    sheets: list[LabelSheet] = field(default_factory=list, repr=False, compare=False)
    listed: list[Listed] = field(default_factory=list, repr=False, compare=False)


def load_corpus(
    sources: Sources,
    *,
    families: bool = False,
    classes_first: bool = False,
    accept_opcodes: bool = False,
    keep_duplicates: bool = False,
    options: ReadOptions | None = None,
) -> Corpus:
    """Index class folders, archives, label files and `LABEL=PATH` sources, and log what was skipped.

    With `families`, a sample's label is its family, unless `classes_first` and label files state
    both classes.
    """
    names = source_names(sources)
    indexer = Indexer(options or ReadOptions(), accept_opcodes=accept_opcodes)
    gathered = _gather(names, indexer, families, classes_first)
    corpus = dataclasses.replace(gathered, samples=[])
    for group in _grouped_by_digest(_with_one_spelling(gathered.samples)):
        if keep_duplicates:
            corpus.samples.extend(group)
        else:
            _collapse(group, corpus)
    corpus.skipped.sort(key=attrgetter("path", "reason"))
    if not corpus.samples:
        raise BytewallError(f"{', '.join(names)}: no usable samples: {_why_empty(corpus)}")
    _warn_of_skipped(corpus)
    return corpus


def source_names(sources: Sources) -> list[str]:
    return [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def _gather(sources: list[str], indexer: Indexer, families: bool, classes_first: bool) -> Corpus:
    """Every labelled file, copies included."""
    options = indexer.options
    parsed = dict.fromkeys(_parse_source(source, families, options) for source in sources)
    tables = [path for name, path in parsed if not name and is_table(path)]
    layouts = [layout for path in tables for layout in find_layouts(path, options)]
    has_parts = len(layouts) > 1 or any(split_named(Path(path).name) for _, path in parsed)
    matcher = RowMatcher(indexer)
    sheets = [LabelSheet(layout, options, families=families, has_parts=has_parts) for layout in layouts]
    listed = [each for sheet in sheets for each in matcher.listed_in(sheet)]
    by_class = not families or (classes_first and _state_both_classes(listed))
    if families:
        listed = [_named_for_label_tools(each, by_class) for each in listed]
    found = [each.sample if each.sample.label else _unlabelled(each, by_class) for each in listed]
    for name, path in parsed:
        if name or path not in tables:
            found += _read_source(name, path, indexer, by_class=by_class, alone=len(parsed) == 1)
    samples = [each for each in found if isinstance(each, Sample)]
    problems = [*indexer.problems, *(each for each in found if isinstance(each, Problem))]
    corpus = Corpus(
        samples, _worth_reporting(problems, samples, tables), {}, matcher.rows_without_file, by_class
    )
    return dataclasses.replace(corpus, sheets=sheets, listed=listed) if families else corpus


def _state_both_classes(listed: list[Listed]) -> bool:
    stating = (each for each in listed if each.sheet.labels.states_classes and each.row.meaning.is_stated)
    return {each.sample.label for each in stating} >= {BENIGN, MALICIOUS}


def _read_source(
    name: str | None, path: str, indexer: Indexer, *, by_class: bool, alone: bool
) -> Iterable[Sample | Problem]:
    """A folder, archive or file. Its labels come from its folders, unless the user gave it a `name`."""
    options = indexer.options
    if os.path.isdir(path) and next(walk(path, options), None) is None:
        return [Problem(path, "no files were found in it", "missing")]
    contents = list(indexer.index(walk(path, options)))
    if not name:
        return label_by_folder(path, contents, options, families=not by_class, alone=alone)
    label = (class_named(name, options) or MALICIOUS) if by_class else name
    family = None if class_named(name, options) else family_named(name)
    return [each.labelled(label, family=family) for each in contents]


def _worth_reporting(problems: list[Problem], samples: list[Sample], tables: list[str]) -> list[Problem]:
    """One source may pass over a file that another labels, or that is itself a source."""
    unlabelled = {each.path for each in problems if each.kind == "unlabelled"}
    accounted_for = {*tables, *unlabelled.intersection(sample.path for sample in samples)}
    left = (each for each in problems if each.path not in accounted_for and not _is_lock(each))
    return list({(each.path, each.kind): each for each in left}.values())


def _is_lock(problem: Problem) -> bool:
    """A run whose output lies among its data comes across its own lock."""
    return problem.kind == "not-pe" and fnmatch(os.path.basename(problem.path), ".*.lock")


def _named_for_label_tools(listed: Listed, by_class: bool) -> Listed:
    """They speak of families, or of classes in the user's own words, such as `goodware`."""
    label, group = listed.row.meaning.label, listed.row.meaning.group
    name = label if by_class and identity_of(group or "") != label else group
    return listed._replace(sample=dataclasses.replace(listed.sample, label=name or ""))


def _unlabelled(listed: Listed, by_class: bool) -> Problem:
    place = f"line {listed.row.line} of {listed.sheet.layout.path}"
    return Problem(listed.sample.path, f"has no {'label' if by_class else 'family'} on {place}", "unlabelled")


def _warn_of_skipped(corpus: Corpus) -> None:
    for problem in corpus.skipped[:_PROBLEMS_SHOWN]:
        log.warning("skipped %s", problem)
    if (more := len(corpus.skipped) - _PROBLEMS_SHOWN) > 0:
        log.warning("skipped %d more; `bytewall inspect --json` lists them all", more)
    if corpus.rows_without_file:
        log.warning("%d labelled hashes match no file (see --samples)", corpus.rows_without_file)


def _why_empty(corpus: Corpus) -> str:
    causes = []
    if corpus.rows_without_file:
        causes.append("no usable file matches a labelled hash (--samples names their folder or archive)")
    if corpus.skipped:
        # Most collections have some strays, so another cause is the likelier mistake.
        problems = [each for each in corpus.skipped if each.kind != "not-pe"] or corpus.skipped
        commonest = Counter(problem.reason for problem in problems).most_common(1)[0][0]
        example = next(problem for problem in problems if problem.reason == commonest)
        causes.append(f"{len(corpus.skipped)} skipped, such as {example}")
        if example.kind == "unlabelled":
            causes.append("malicious=PATH or benign=PATH labels a whole folder")
    return "; ".join(causes) or "none were given"


def _with_one_spelling(samples: list[Sample]) -> Iterator[Sample]:
    """A label or family that is spelled in several ways goes by the commonest."""
    labels = _usual_spellings(sample.label for sample in samples)
    families = _usual_spellings(sample.family for sample in samples if sample.family)
    for sample in samples:
        label, family = labels[sample.label], sample.family and families[sample.family]
        is_usual = (label, family) == (sample.label, sample.family)
        yield sample if is_usual else dataclasses.replace(sample, label=label, family=family)


def _usual_spellings(names: Iterable[str]) -> dict[str, str]:
    counts = Counter(names)
    usual = {identity_of(name): name for name in sorted(counts, key=lambda name: (counts[name], name))}
    return {name: usual[identity_of(name)] for name in counts}


def _parse_source(source: str, families: bool, options: ReadOptions) -> tuple[str | None, str]:
    """The label given as `LABEL=PATH`, if any, and the path: absolute, so that it holds in any process."""
    if os.path.lexists(source):
        return None, os.path.abspath(source)
    name, _, path = source.partition("=")
    if not os.path.lexists(path):
        raise BytewallError(f"{source}: no such file or folder")
    if not (families or class_named(name, options) or "*" in options.malicious_labels):
        raise BytewallError(f"{source}: the label before '=' must be benign or malicious")
    return name, os.path.abspath(path)


def _grouped_by_digest(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    for _, group in itertools.groupby(sorted(samples, key=attrgetter("digest")), attrgetter("digest")):
        yield sorted(group, key=attrgetter("label", "path"))


def _collapse(group: list[Sample], corpus: Corpus) -> None:
    """Add one sample for these copies, or none if their labels disagree."""
    first, *others = group
    if not others:
        corpus.samples.append(first)
    elif first.label != others[-1].label:
        for sample in dict.fromkeys(group):
            rival = first if sample.label != first.label else others[-1]
            reason = f"labelled {sample.label}, but the same content is {rival.label} as {rival.path}"
            corpus.skipped.append(Problem(sample.path, reason, "conflict"))
    else:
        # A file that the user holds out anywhere must not be trained on.
        split = max((each.split for each in group if each.split), key=SPLITS.index, default=None)
        date = min((each.date for each in group if each.date is not None), default=None)
        family = next((each.family for each in group if each.family), None)
        corpus.samples.append(dataclasses.replace(first, date=date, split=split, family=family))
        if paths := sorted({each.path for each in others} - {first.path}):
            corpus.copies[first.digest] = paths
