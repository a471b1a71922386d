"""Sources that the user offers as clean, which need no labels."""

import os
import re
from itertools import chain

from bytewall.corpus.files.walking import walk
from bytewall.corpus.labels.tables import is_table
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named
from bytewall.corpus.loading import Corpus, Sources, load_corpus, source_names
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

_BETWEEN_FOLDERS = re.compile(r"[/\\!]|\.(?=zip|tar|tgz)")


def load_clean(sources: Sources, options: ReadOptions | None) -> Corpus:
    """A source is benign throughout, unless it has labels that may call some of its files malicious."""
    names = source_names(sources)
    stated = [name if _has_labels(name, options or ReadOptions()) else f"{BENIGN}={name}" for name in names]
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


def _has_labels(source: str, options: ReadOptions) -> bool:
    if is_table(source) or not os.path.lexists(source) or options.malicious_labels:
        return True
    outside = len(os.path.dirname(source := os.path.abspath(source)))
    folders = (_BETWEEN_FOLDERS.split(each.path[outside:]) for each in walk(source, options))
    return MALICIOUS in map(class_named, chain.from_iterable(folders))
