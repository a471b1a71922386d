"""From the sources that a user names to one list of distinct, labelled samples."""

import dataclasses
import itertools
import os
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from operator import attrgetter

from bytewall.corpus.folders import label_by_folder
from bytewall.corpus.indexing import Indexer
from bytewall.corpus.matching import Matcher
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem, Sample
from bytewall.corpus.tables import is_table
from bytewall.corpus.vocabulary import SPLITS, class_named
from bytewall.corpus.walking import walk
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
    corpus = gather_corpus(
        sources,
        families=families,
        accept_opcodes=accept_opcodes,
        keep_duplicates=keep_duplicates,
        options=options or ReadOptions(),
    )
    if not corpus.samples:
        raise BytewallError(f"{', '.join(_as_paths(sources))}: no usable samples: {why_empty(corpus)}")
    for problem in corpus.skipped[:_PROBLEMS_SHOWN]:
        log.warning("skipped %s", problem)
    if (more := len(corpus.skipped) - _PROBLEMS_SHOWN) > 0:
        log.warning("skipped %d more; `bytewall inspect --json` lists them all", more)
    if corpus.rows_without_file:
        log.warning("%d labelled hashes match no file", corpus.rows_without_file)
    return corpus


def gather_corpus(
    sources: Sources, *, families: bool, accept_opcodes: bool, keep_duplicates: bool, options: ReadOptions
) -> Corpus:
    """`load_corpus` without its warnings. The result may be empty."""
    named = [_parse_source(source, families, options) for source in _as_paths(sources)]
    indexer = Indexer(options, accept_opcodes=accept_opcodes)
    matcher = Matcher(indexer, families=families)
    found: list[Sample | Problem] = []
    for label, path in named:
        if label:
            found += (content.labelled(label) for content in indexer.index(walk(path, options)))
        elif is_table(path):
            found += matcher.samples_of(path)
        else:
            contents = list(indexer.index(walk(path, options)))
            found += label_by_folder(path, contents, options, families=families)
    samples = [each for each in found if isinstance(each, Sample)]
    problems = {
        *indexer.problems,
        *matcher.unlabelled(),
        *(each for each in found if isinstance(each, Problem)),
    }
    # One source may pass over a file that another labels, or that is itself a source.
    accounted_for = {sample.path for sample in samples} | {path for _, path in named if is_table(path)}
    skipped = [problem for problem in problems if problem.path not in accounted_for]
    corpus = Corpus([], skipped, {}, matcher.rows_without_file)
    for group in _copies(samples):
        if keep_duplicates:
            corpus.samples.extend(group)
        else:
            _collapse(group, corpus)
    skipped.sort(key=attrgetter("path", "reason"))
    return corpus


def why_empty(corpus: Corpus) -> str:
    if corpus.skipped:
        # A missing label is the likelier mistake: most collections have some strays.
        problems = [each for each in corpus.skipped if each.kind == "unlabelled"] or corpus.skipped
        commonest = Counter(problem.reason for problem in problems).most_common(1)[0][0]
        example = next(problem for problem in problems if problem.reason == commonest)
        return f"{len(corpus.skipped)} skipped, such as {example}"
    if corpus.rows_without_file:
        return "no file matches a labelled hash; name the folder or archive of samples with --samples"
    return "no files were found"


def _as_paths(sources: Sources) -> list[str]:
    return [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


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
        corpus.samples.append(dataclasses.replace(first, date=date, split=split))
        if paths := sorted({each.path for each in others} - {first.path}):
            corpus.copies[first.digest] = paths
