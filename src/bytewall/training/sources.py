"""Sources that need no labels, since the command says what they are: clean files, or one family."""

import os
import re
from dataclasses import replace
from itertools import chain

from bytewall.corpus.files.walking import walk
from bytewall.corpus.labels.tables import is_table
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named, family_named, identity_of
from bytewall.corpus.loading import Corpus, Sources, load_corpus, source_names
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.progress import log

_BETWEEN_FOLDERS = re.compile(r"[/\\!]|\.(?=zip|tar|tgz)")


def load_clean(sources: Sources, options: ReadOptions | None) -> Corpus:
    """A source is benign throughout, unless it has labels that may call some of its files malicious."""
    names = source_names(sources)
    stated = [name if _has_labels(name, {MALICIOUS}, options) else f"{BENIGN}={name}" for name in names]
    corpus = load_corpus(stated, options=options)
    if all(each.malicious for each in corpus.samples):
        raise BytewallError(f"{', '.join(names)}: no file here is benign; benign=PATH says that all are")
    return corpus


def load_reported(sources: Sources | None, options: ReadOptions | None) -> Corpus:
    """Reported false positives. In a good month their folder is empty."""
    names = [
        name for name in source_names(sources or []) if not os.path.isdir(name) or any(walk(name, options))
    ]
    return load_clean(names, options) if names else Corpus([])


def load_family(sources: Sources, family: str, options: ReadOptions | None) -> Corpus:
    """Every malicious file gets this family's name. A source without labels is malicious throughout."""
    if not family_named(family := family.strip()):
        raise BytewallError(f"--family takes the name of a family, such as zbot, not {family!r}")
    names = source_names(sources)
    bare = [name for name in names if not _has_labels(name, {BENIGN, MALICIOUS}, options)]
    if folders := list(filter(os.path.isdir, bare)):
        log.info("every file in %s counts as %s; benign=PATH marks clean files", ", ".join(folders), family)
    unlabelled = set(bare)
    stated = [f"{MALICIOUS}={name}" if name in unlabelled else name for name in names]
    corpus = load_corpus(stated, options=options)
    earlier = {identity_of(each.family) for each in corpus.samples if each.malicious and each.family}
    if others := sorted(earlier - {identity_of(family)}):
        log.warning(
            "--family %s replaces the data's own family names (%d, such as %s); leave it out to keep them",
            *(family, len(others), others[0]),
        )
    renamed = [replace(each, family=family) if each.malicious else each for each in corpus.samples]
    return replace(corpus, samples=renamed)


def _has_labels(source: str, classes: set[str], options: ReadOptions | None) -> bool:
    """Whether it may say that some of its files are of one of these classes."""
    options = options or ReadOptions()
    if is_table(source) or not os.path.lexists(source) or options.malicious_labels:
        return True
    outside = len(os.path.dirname(source := os.path.abspath(source)))
    folders = (_BETWEEN_FOLDERS.split(each.path[outside:]) for each in walk(source, options))
    return any(class_named(name, options) in classes for name in chain.from_iterable(folders))
