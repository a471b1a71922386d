"""The second pass: from each seed, a bounded number of strings that its rules may be made of.

Two samples of its strings come along as *probes*, which show how well its toolchain is known: its start-up
code, and some of its text whether or not goodware has that.
"""

from dataclasses import dataclass

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.background import Background
from bytewall.rules.extraction import CHUNK_BYTES, Extracted, extract
from bytewall.rules.extraction_kernels import CODE, TEXT
from bytewall.rules.goodware.bloom import filter_of, holds
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.startup import startup_code
from bytewall.rules.strings import Strings

_QUOTAS = range(256, 2049)  # of text, and of code, from each seed: as many as `_ALL_CANDIDATES` allows
_ALL_CANDIDATES = 1 << 22
_SEEDS_COMPARED = 8
_MOST_COMPARED = 1 << 17  # strings of either sort, from each of those

# An entry is a probe of either kind; goodware has it; an earlier model's benign files had it.
STARTUP_PROBE, TEXT_PROBE, IN_GOODWARE, IN_BACKGROUND = 1, 2, 4, 8
REPEATED = 16  # the seed has several copies, all of which an attacker would have to remove


@dataclass(frozen=True)
class Candidates:
    """`strings` are distinct, and in the order of their `keys`.

    Seed `i` has the entries from `starts[i]` to `starts[i + 1]`. An entry has a string's number, its offset
    and sort in that seed, and its `flags`.
    """

    strings: Strings
    keys: np.ndarray
    starts: np.ndarray
    numbers: np.ndarray
    offsets: np.ndarray
    sorts: np.ndarray
    flags: np.ndarray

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
            *(every[name] for name in ("offsets", "sorts", "flags")),
        )

    def entries(self, seed: int) -> slice:
        return slice(self.starts[seed], self.starts[seed + 1])


def _candidates(shared: tuple[int, Goodware, Background], job: Job) -> Arrays:
    """Strings that the seeds beside it have too come first, so a short stub in a long file is not missed."""
    quota, goodware, background = shared
    files = dict(job.each(lambda sample: _sampled(sample, goodware, background)))
    nothing = Extracted.joined([])
    recurring = _repeats(np.concatenate([nothing.keys, *(each[0].keys for each in files.values())]))

    def entries_of(content: bytes, unknown: Extracted, text: Extracted, repeats: np.ndarray) -> Arrays:
        window, values = startup_code(content), np.frombuffer(content, np.uint8)
        startup = Extracted.joined(extract([content[window.start : window.stop]])).distinct()
        startup = startup[startup.sorts == CODE]
        startup.offsets[:] += window.start
        chosen = unknown.lowest(quota, quota, holds(recurring, unknown.keys))
        chosen = Extracted.joined([startup, text, chosen]).distinct()
        lasts = chosen.offsets + (chosen.lengths - GRAM_BYTES) * (chosen.sorts != CODE)
        in_background = background.knows(chosen.keys) | background.has_ends_of(values, chosen.offsets, lasts)
        flags = IN_GOODWARE * goodware.knows(chosen.keys) + IN_BACKGROUND * in_background
        flags += REPEATED * holds(repeats, chosen.keys)
        flags[: len(startup)] += STARTUP_PROBE
        flags[len(startup) : len(startup) + len(text)] += TEXT_PROBE
        return vars(chosen) | {
            "content": Strings.cut_from(values, chosen.offsets, chosen.lengths).content,
            "flags": flags.astype(np.uint8),
            "counts": np.array([len(chosen)]),
        }

    unread = nothing, nothing, filter_of(nothing.keys)
    parts = [entries_of(b"", *unread)] * len(job.samples)  # for a file that cannot be read
    for index, content in job.each(Sample.read):
        parts[index] = entries_of(content, *files.get(index, unread))
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}


def _sampled(
    sample: Sample, goodware: Goodware, background: Background
) -> tuple[Extracted, Extracted, np.ndarray]:
    """A bounded sample of the strings that are not known, the probes of text, and a filter of repeats."""
    unknown, text = [], []
    for found in extract(sample.chunks(CHUNK_BYTES)):
        unknown.append(found[~(goodware.knows(found.keys) | background.knows(found.keys))])
        text.append(found[found.sorts == TEXT])
    copies = Extracted.joined(unknown)
    return (
        copies.distinct().lowest(_MOST_COMPARED, _MOST_COMPARED),
        Extracted.joined(text).distinct().lowest(_QUOTAS[0], 0),
        _repeats(copies.keys),
    )


def _repeats(keys: np.ndarray) -> np.ndarray:
    """A filter of the keys that occur more than once."""
    ascending = np.sort(keys)
    return filter_of(ascending[1:][ascending[1:] == ascending[:-1]])
