"""The last pass: the strings of the benign training files, which later updates must keep out of rules."""

from functools import reduce

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.detectors.readings import as_array
from bytewall.indices import ranges
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.background import Background, gram_hashes
from bytewall.rules.extraction import CHUNK_BYTES, Extracted, extract
from bytewall.rules.extraction_kernels import TEXT, text_runs
from bytewall.rules.goodware.bloom import filter_of
from bytewall.rules.goodware.counting import MOST_COUNT, KeyCounter
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.strings import grams_at_every_offset

_MOST_KEYS = 1 << 22  # from one training, besides those of false positives; they take 8 MB
_MOST_BYTES = 1 << 30  # of benign files in one training, which show what is common well enough


def with_files(
    background: Background,
    passes: Passes,
    benign: np.ndarray,
    reported: np.ndarray,
    shared_keys: np.ndarray,
    goodware: Goodware,
) -> Background:
    """Add a filter for these files, and for the keys that several families share.

    If there are too many keys, the rarest are left out, but never those of a `reported` false positive.
    """
    sizes = np.array([sample.size for sample in passes.samples])
    counter = KeyCounter(_MOST_KEYS + int(sizes[reported].sum()) // 4)
    counter.add(shared_keys, 2)
    for files, count in (reported, MOST_COUNT), (benign[np.cumsum(sizes[benign]) <= _MOST_BYTES], 1):
        for _, result in passes.run(
            "recording benign strings", _keys, passes.batches(files), (goodware, background)
        ):
            counter.add(result["keys"], count)
    filters = [filter_of(keys)] if len(keys := counter.keys()) else []
    results = passes.run("recording false positives", _text_grams, passes.batches(reported))
    grams = reduce(np.union1d, (result["grams"] for _, result in results), background.grams)
    return Background([*background.filters, *filters], grams)


def _text_grams(shared: None, job: Job) -> Arrays:
    def grams_of(sample: Sample) -> np.ndarray:
        found = [np.zeros(0, np.uint32)]
        for content in map(as_array, sample.chunks(CHUNK_BYTES)):
            starts, stops, _ = text_runs(content, grams_at_every_offset(content)).T
            found.append(np.unique(gram_hashes(content, ranges(starts, stops - starts - GRAM_BYTES + 1))))
        return np.concatenate(found)

    return {"grams": np.concatenate([np.zeros(0, np.uint32), *(grams for _, grams in job.each(grams_of))])}


def _keys(shared: tuple[Goodware, Background], job: Job) -> Arrays:
    """Text is kept even if goodware has it, since it shows which toolchains the benign files have."""
    goodware, background = shared

    def new_keys(sample: Sample) -> np.ndarray:
        chunks = extract(sample.chunks(CHUNK_BYTES))
        keys = (
            Extracted.joined(each[(each.sorts == TEXT) | ~goodware.knows(each.keys)] for each in chunks)
            .distinct()
            .keys
        )
        return keys[~background.knows(keys)]

    return {"keys": np.concatenate([np.zeros(0, np.uint64), *(keys for _, keys in job.each(new_keys))])}
