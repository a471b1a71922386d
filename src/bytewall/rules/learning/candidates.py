"""The second pass: from each seed, a bounded number of strings that its rules may be made of."""

from dataclasses import dataclass

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.background import Background
from bytewall.rules.extraction import CHUNK_BYTES, Extracted, extract
from bytewall.rules.extraction_kernels import CODE
from bytewall.rules.goodware.bloom import filter_of, holds
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.startup import startup_code
from bytewall.rules.strings import Strings

_QUOTAS = range(256, 2049)  # of text, and of code, from each seed: as many as `_ALL_CANDIDATES` allows
_ALL_CANDIDATES = 1 << 22
_SEEDS_COMPARED = 8
_MOST_COMPARED = 1 << 17  # strings of either sort, from each of those


@dataclass(frozen=True)
class Candidates:
    """`strings` are distinct, and in the order of their `keys`.

    Seed `i` has the entries from `starts[i]` to `starts[i + 1]`. An entry has a string's number, and its
    offset and sort in that seed.
    """

    strings: Strings
    keys: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    offsets: np.ndarray
    sorts: np.ndarray
    in_startup: np.ndarray
    # For each seed, the share of its strings that goodware lacks, and its number of start-up strings.
    unknown_shares: np.ndarray
    startup_sizes: np.ndarray

    @classmethod
    def take(
        cls, passes: Passes, seeds: list[np.ndarray], goodware: Goodware, background: Background
    ) -> "Candidates":
        """`seeds` come family by family."""
        quota = int(np.clip(_ALL_CANDIDATES // sum(map(len, seeds)), _QUOTAS[0], _QUOTAS[-1]))
        batches = (
            each[at : at + _SEEDS_COMPARED] for each in seeds for at in range(0, len(each), _SEEDS_COMPARED)
        )
        shared = quota, goodware, background
        results = [result for _, result in passes.run("sampling", _candidates, batches, shared)]
        every = {name: np.concatenate([each.pop(name) for each in results]) for name in list(results[0])}
        keys, firsts, numbers = np.unique(every["keys"], return_index=True, return_inverse=True)
        return cls(
            Strings(every["content"], every["lengths"]).take(firsts),
            keys,
            np.append(0, np.cumsum(every["counts"])),
            numbers.astype(np.int32),
            *(every[name] for name in ("offsets", "sorts", "in_startup", "unknown_shares", "startup_sizes")),
        )

    def entries(self, seed: int) -> slice:
        return slice(self.starts[seed], self.starts[seed + 1])


def _candidates(shared: tuple[int, Goodware, Background], job: Job) -> Arrays:
    """Strings that the seeds beside it have too come first, so a short stub in a long file is not missed."""
    quota, goodware, background = shared
    nothing = Extracted.joined([])
    unknown = dict(job.each(lambda sample: _unknown_strings(sample, goodware)))
    together = np.sort(np.concatenate([nothing.keys, *(strings.keys for strings, _ in unknown.values())]))
    recurring = filter_of(together[1:][together[1:] == together[:-1]])

    def entries_of(content: bytes, strings: Extracted, unknown_share: float) -> Arrays:
        window, bytes_ = startup_code(content), np.frombuffer(content, np.uint8)
        startup = Extracted.joined(extract([content[window.start : window.stop]])).distinct()
        startup = startup[startup.sorts == CODE]
        startup.offsets[:] += window.start
        sampled = strings.lowest(quota, quota, holds(recurring, strings.keys))
        chosen = Extracted.joined([startup[~goodware.knows(startup.keys)], sampled]).distinct()
        lasts = chosen.offsets + (chosen.lengths - GRAM_BYTES) * (
            chosen.sorts != CODE
        )  # code goes by its start
        chosen = chosen[~background.has_ends_of(bytes_, chosen.offsets, lasts)]
        return vars(chosen) | {
            "content": Strings.cut_from(bytes_, chosen.offsets, chosen.lengths).content,
            "in_startup": np.isin(chosen.keys, startup.keys, assume_unique=True),
            "counts": np.array([len(chosen)]),
            "unknown_shares": np.array([unknown_share]),
            "startup_sizes": np.array([len(startup)]),
        }

    parts = [entries_of(b"", nothing, 0.0)] * len(job.samples)  # for a file that cannot be read
    for index, content in job.each(Sample.read):
        parts[index] = entries_of(content, *unknown.get(index, (nothing, 0.0)))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _unknown_strings(sample: Sample, goodware: Goodware) -> tuple[Extracted, float]:
    """A bounded sample of those that goodware lacks, and their share of all."""
    parts, total = [], 0
    for found in extract(sample.chunks(CHUNK_BYTES)):
        parts.append(found[~goodware.knows(found.keys)])
        total += len(found)
    unknown = Extracted.joined(parts)
    return unknown.distinct().lowest(_MOST_COMPARED, _MOST_COMPARED), len(unknown) / max(1, total)
