"""The first pass: a few strings of every file, from which labels are checked and variants found.

Strings that goodware has are left out, so that files are not alike for sharing a runtime.
"""

from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.rules.extraction import CHUNK_BYTES, Extracted, extract
from bytewall.rules.extraction_kernels import CODE
from bytewall.rules.goodware import BUNDLED
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.passes import Job, Passes

_WIDTHS = range(160, 1025)  # strings of each file: as many as `_ALL_STRINGS` allows
_ALL_STRINGS = 1 << 25
_CODE_SHARES = 1 / 8, 1 / 2  # of a row: beside much text, and beside none, as in a packed file


@dataclass(frozen=True)
class Sketches:
    """`grams[file]` are indices into `keys`, which are odd for text and even for code. Zero fills gaps."""

    grams: np.ndarray
    keys: np.ndarray

    @classmethod
    def take(cls, passes: Passes, goodware: Goodware | None = None, files: int | None = None) -> "Sketches":
        """Of the first `files` samples, or of all. The default `goodware` is the bundled set."""
        files = files or len(passes.samples)
        shared = goodware or Goodware.load([BUNDLED]), sketch_width(files)
        keys = np.zeros((files, sketch_width(files)), np.uint32)
        for numbers, result in passes.run("sketching", _sketch, passes.batches(np.arange(files)), shared):
            keys[numbers] = result["keys"]
        # Sorting each key together with its place is several times quicker than an indirect sort.
        pairs = keys.reshape(-1).astype(np.uint64)
        pairs <<= np.uint64(32)
        pairs |= np.arange(len(pairs), dtype=np.uint32)
        pairs.sort()
        return cls(keys, _renumber(pairs, keys.reshape(-1)))

    @property
    def is_text(self) -> np.ndarray:
        return (self.keys & 1).astype(bool)

    def holders(self, files: np.ndarray) -> np.ndarray:
        """How many of these files hold each key."""
        return _holders(self.grams, np.flatnonzero(files), len(self.keys))


def sketch_width(files: int) -> int:
    return min(max(_ALL_STRINGS // files, _WIDTHS[0]), _WIDTHS[-1])


def sketched_strings(sample: Sample, goodware: Goodware, width: int) -> Extracted:
    """A file's row: its text with the lowest keys, then its code with the lowest keys."""
    (least, most), kept = (int(share * width) for share in _CODE_SHARES), Extracted.joined([])
    for found in extract(sample.chunks(CHUNK_BYTES)):
        found = found[~goodware.knows(found.keys)]
        kept = (Extracted.joined([kept, found]) if kept else found).distinct().lowest(width - least, most)
    text = int(np.count_nonzero(kept.sorts != CODE))
    return kept.lowest(text, max(least, most - text))


def _sketch(shared: tuple[Goodware, int], job: Job) -> Arrays:
    keys = np.zeros((len(job.samples), shared[1]), np.uint32)
    for index, row in job.each(lambda sample: sketched_strings(sample, *shared)):
        keys[index, : len(row)] = (row.keys >> np.uint64(8) << np.uint64(1)) + (row.sorts != CODE)
    return {"keys": keys}


@jit
def _renumber(pairs: np.ndarray, out: np.ndarray) -> np.ndarray:
    """Put each key's index in its place in `out`, and return the distinct keys, from zero on."""
    keys, last = np.empty(len(pairs) + 1, np.uint32), 0
    keys[0] = 0
    for pair in pairs:
        if pair >> np.uint64(32) != keys[last]:
            last += 1
            keys[last] = pair >> np.uint64(32)
        out[pair & np.uint64(0xFFFFFFFF)] = last
    return keys[: last + 1].copy()


@jit
def _holders(grams: np.ndarray, files: np.ndarray, size: int) -> np.ndarray:
    counts = np.zeros(size, np.int32)
    for file in files:
        for gram in grams[file]:
            counts[gram] += gram > 0
    return counts
