"""From the sources that a user names to one list of distinct, labelled samples."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import Indexer
from bytewall.corpus.labels.folders import label_by_folder
from bytewall.corpus.labels.matching import Matcher
from bytewall.corpus.labels.tables import is_table
from bytewall.corpus.labels.vocabulary import SPLITS, class_named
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


def load_corpus(
    sources: Sources,
    *,
    families: bool = False,
    accept_opcodes: bool = False,
    keep_duplicates: bool = False,
    options: ReadOptions | None = None,
) -> Corpus:
    """Index class folders, archives, label files and `LABEL=PATH` sources, and log what was skipped."""
    names = [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]
    indexer = Indexer(options or ReadOptions(), accept_opcodes=accept_opcodes)
    gathered = _gather(names, indexer, families)
    corpus = Corpus([], gathered.skipped, {}, gathered.rows_without_file)
    for group in _copies(_with_one_spelling(gathered.samples)):
        if keep_duplicates:
            corpus.samples.extend(group)
        else:
            _collapse(group, corpus)
    corpus.skipped.sort(key=attrgetter("path", "reason"))
    if not corpus.samples:
        raise BytewallError(f"{', '.join(names)}: no usable samples: {_why_empty(corpus)}")
    _warn_of_skipped(corpus)
    return corpus


def _gather(sources: list[str], indexer: Indexer, families: bool) -> Corpus:
    """Every labelled file, copies included."""
    options = indexer.options
    parsed = dict.fromkeys(_parse_source(source, families, options) for source in sources)
    matcher = Matcher(indexer, families=families)
    found: list[Sample | Problem] = []
    tables = set()
    for label, path in parsed:
        if os.path.isdir(path) and next(walk(path, options), None) is None:
            found.append(Problem(path, "no files were found in it", "missing"))
        elif label:
            found += (content.labelled(label) for content in indexer.index(walk(path, options)))
        elif is_table(path):
            tables.add(path)
            found += matcher.samples_of(path)
        else:
            found += label_by_folder(
                path, list(indexer.index(walk(path, options))), options, families=families
            )
    samples = [each for each in found if isinstance(each, Sample)]
    problems = [
        *indexer.problems,
        *matcher.unlabelled(),
        *(each for each in found if isinstance(each, Problem)),
    ]
    # One source may pass over a file that another labels, or that is itself a source.
    unlabelled = {each.path for each in problems if each.kind == "unlabelled"}
    accounted_for = tables | unlabelled.intersection(sample.path for sample in samples)
    skipped = {(each.path, each.kind): each for each in problems if each.path not in accounted_for}
    return Corpus(samples, list(skipped.values()), {}, matcher.rows_without_file)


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
    return "; ".join(causes) or "none were given"


def _with_one_spelling(samples: list[Sample]) -> Iterator[Sample]:
    """`Zbot` and `zbot` are one label, as are `clean` and `benign`, under the commoner spelling."""

    def meaning(label: str) -> str:
        return class_named(label) or label.casefold()

    counts = Counter(sample.label for sample in samples)
    usual = {meaning(label): label for label in sorted(counts, key=lambda label: (counts[label], label))}
    for sample in samples:
        label = usual[meaning(sample.label)]
        yield sample if label == sample.label else dataclasses.replace(sample, label=label)


def _parse_source(source: str, families: bool, options: ReadOptions) -> tuple[str | None, str]:
    """The label given as `LABEL=PATH`, if any, and the path: absolute, so that it holds in any process."""
    if os.path.lexists(source):
        return None, os.path.abspath(source)
    name, _, path = source.partition("=")
    if not os.path.lexists(path):
        raise BytewallError(f"{source}: no such file or folder")
    if not (label := name if families else class_named(name, options)):
        raise BytewallError(f"{source}: the label before '=' must be benign or malicious")
    return label, os.path.abspath(path)


def _copies(samples: Iterable[Sample]) -> Iterator[list[Sample]]:
    for _, group in itertools.groupby(sorted(samples, key=attrgetter("digest")), attrgetter("digest")):
        yield sorted(group, key=attrgetter("label", "path"))


def _collapse(group: list[Sample], corpus: Corpus) -> None:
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
