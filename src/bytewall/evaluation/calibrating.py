"""A new threshold for a trained model, from the user's own clean files."""

import os
import re
from dataclasses import replace
from itertools import chain

from bytewall.corpus.files.walking import walk
from bytewall.corpus.labels.tables import is_table
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named
from bytewall.corpus.loading import Corpus, Sources, load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError


def load_benign(sources: Sources, options: ReadOptions | None) -> Corpus:
    """The benign files of these sources. One that says nothing of classes is benign throughout."""
    names = source_names(sources)
    stated = [name if _has_labels(name, options or ReadOptions()) else f"{BENIGN}={name}" for name in names]
    corpus = load_corpus(stated, options=options)
    if not (benign := [each for each in corpus.samples if not each.malicious]):
        raise BytewallError(f"{', '.join(names)}: no file here is benign; benign=PATH says that all are")
    return replace(corpus, samples=benign)


def source_names(sources: Sources) -> list[str]:
    return [os.fspath(each) for each in ([sources] if isinstance(sources, str | os.PathLike) else sources)]


def _has_labels(source: str, options: ReadOptions) -> bool:
    if is_table(source) or not os.path.lexists(source) or options.malicious_labels:
        return True
    source = os.path.abspath(source)
    outside = len(os.path.dirname(source))
    words = (re.split(r"[/\\!]|\.(?=zip|tar|tgz)", each.path[outside:]) for each in walk(source, options))
    return MALICIOUS in map(class_named, chain.from_iterable(words))
