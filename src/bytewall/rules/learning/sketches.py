"""The first pass: a few grams of every file, from which labels are checked and variants found."""

from dataclasses import dataclass

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.rules.grams import keys_of
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.sampling import first_ranked, sample_grams

OTHER_GRAMS = 32
_TEXT_GRAMS = range(128, 1025)
_ALL_GRAMS = 1 << 25

_GROUP_SHARE = 0.25  # the share of its rare grams that a file has in common with its group
# A file teaches nothing new if earlier seeds of its group hold these shares of its text and other grams.
_KNOWN_TEXT, _KNOWN_OTHER = 0.9, 0.75


def short_keys(grams: np.ndarray) -> np.ndarray:
    """32-bit hashes."""
    return (keys_of(grams) >> np.uint64(32)).astype(np.uint32)


@dataclass(frozen=True)
class Sketches:
    """`grams[file]` are indices into `keys`: `OTHER_GRAMS` other grams, then mostly text. Zero fills gaps."""

    grams: np.ndarray
    keys: np.ndarray

    @classmethod
    def take(cls, passes: Passes, files: int | None = None) -> "Sketches":
        """Of the first `files` samples, or of all."""
        files = files or len(passes.samples)
        keys = np.zeros((files, _width(files)), np.uint32)
        for numbers, result in passes.run("sketching", _sketch, passes.batches(np.arange(files)), files):
            keys[numbers] = result["keys"]
        # Sorting each key together with its place is several times quicker than an indirect sort.
        pairs = keys.reshape(-1).astype(np.uint64)
        pairs <<= np.uint64(32)
        pairs |= np.arange(len(pairs), dtype=np.uint32)
        pairs.sort()
        return cls(keys, _renumber(pairs, keys.reshape(-1)))

    def holders(self, files: np.ndarray) -> np.ndarray:
        """How many of these files hold each gram."""
        return _holders(self.grams, np.flatnonzero(files), len(self.keys))

    def groups(self, files: np.ndarray, benign: np.ndarray) -> np.ndarray:
        """A number for each of these malicious files, which it shares with its variants."""
        rare = (self.holders(benign) == 0) & (self.holders(files) > 1)
        return _assign_groups(self.grams, np.flatnonzero(files), rare)

    def novel(self, files: np.ndarray, groups: np.ndarray, benign: np.ndarray) -> np.ndarray:
        """Which of these files, in order of their groups, differ from the earlier novel ones there."""
        return _novel(self.grams, files, groups, self.holders(benign) == 0)


def sketched_grams(sample: Sample, files: int) -> np.ndarray:
    """The grams whose short keys are a file's row, in the sketches of so many `files`."""
    row = np.zeros(_width(files), np.uint64)
    text = len(row) - OTHER_GRAMS
    sampled = sample_grams(sample, 4 * OTHER_GRAMS + text // 2, 1)
    words = first_ranked(sampled.grams, np.flatnonzero(sampled.is_text), text)
    spare = max(0, text // 2 - len(words))  # a packed file has little text
    others = first_ranked(sampled.grams, np.flatnonzero(~sampled.is_text), OTHER_GRAMS + spare)
    for start, chosen in (0, others), (OTHER_GRAMS + spare, words):
        row[start : start + len(chosen)] = sampled.grams[chosen]
    return row


def _width(files: int) -> int:
    return OTHER_GRAMS + min(max(_ALL_GRAMS // files, _TEXT_GRAMS[0]), _TEXT_GRAMS[-1])


def _sketch(files: int, job: Job) -> Arrays:
    keys = np.zeros((len(job.samples), _width(files)), np.uint32)
    for index, grams in job.each(lambda sample: sketched_grams(sample, files)):
        keys[index] = short_keys(grams)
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


@jit
def _assign_groups(grams: np.ndarray, files: np.ndarray, rare: np.ndarray) -> np.ndarray:
    """Each rare gram votes for the group of the last file that held it."""
    groups, last_group = np.empty(len(files), np.int64), np.full(len(rare), -1, np.int32)
    votes, count = np.zeros(len(files), np.int32), 0
    for index, file in enumerate(files):
        own = grams[file][rare[grams[file]]]
        best, most = count, _GROUP_SHARE * len(own) + 1
        for gram in own:
            group = last_group[gram]
            if group >= 0:
                votes[group] += 1
                if votes[group] > most:
                    best, most = int(group), float(votes[group])
        for gram in own:
            votes[max(0, last_group[gram])] = 0
            last_group[gram] = best
        groups[index], count = best, max(count, best + 1)
    return groups


@jit
def _novel(grams: np.ndarray, files: np.ndarray, groups: np.ndarray, rare: np.ndarray) -> np.ndarray:
    novel, last_group = np.zeros(len(files), np.bool_), np.full(len(rare), -1, np.int32)
    for index, file in enumerate(files):
        held, known = np.zeros(2), np.zeros(2)
        for column, gram in enumerate(grams[file]):
            if gram and rare[gram]:
                held[int(column >= OTHER_GRAMS)] += 1
                known[int(column >= OTHER_GRAMS)] += last_group[gram] == groups[index]
        is_first = index == 0 or groups[index] != groups[index - 1]
        novel[index] = is_first or known[0] < _KNOWN_OTHER * held[0] or known[1] < _KNOWN_TEXT * held[1]
        if novel[index]:
            for gram in grams[file]:
                last_group[gram] = groups[index]
    return novel
