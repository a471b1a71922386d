"""Traits from labelled files, and their threshold from families and benign software that are left out."""

from dataclasses import replace

import numpy as np
from scipy.sparse import csr_array

from bytewall.detectors.calibration import calibrate
from bytewall.detectors.protocol import Arrays
from bytewall.detectors.rates import share
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.traits.examples import FILES_PER_GROUP, Examples, counted, ranks_within, words_of
from bytewall.rules.traits.model import Traits
from bytewall.rules.traits.svm import fit_svm

FPR = 0.01
SHARED_BY = 2  # groups, before a word counts at all; families, before it counts for malware
COST = 3.0  # of a group's errors, against the size of the weights
FOLDS = 4
_MOST_FILES, _MOST_KEYS = 8192, 8 << 20  # of each class, which bounds time and memory
_CHUNK_BYTES = 1 << 20
_MALWARE, _BENIGN, _GOODWARE = range(3)


def learn_traits(
    passes: Passes, files: np.ndarray, groups: np.ndarray, goodware: Examples | None, earlier: Traits | None
) -> Traits | None:
    """Traits from these `files`, given each sample's group. None if they hold too few families.

    An update keeps the `earlier` traits: the files behind those are gone, and it brings far fewer.
    """
    if earlier is not None:
        return earlier
    malicious = np.array([passes.samples[number].malicious for number in files], bool)
    if len(np.unique(groups[files[malicious]])) < SHARED_BY:
        return None
    malware, benign = (_read(passes, files[chosen], groups) for chosen in (malicious, ~malicious))
    return calibrated_traits(malware, benign, goodware or Examples.of([], []))


def _read(passes: Passes, files: np.ndarray, groups: np.ndarray) -> Examples:
    """A sample of each group. Where the limits cut it short, every group's first file comes first."""
    files = np.array(sorted(files, key=lambda number: passes.samples[number].digest), np.int64)
    ranks = ranks_within(groups[files])
    files = files[np.argsort(ranks, kind="stable")][: min(_MOST_FILES, np.sum(ranks < FILES_PER_GROUP))]
    parts, held = [], 0
    for numbers, found in passes.run("reading words", _words_in, passes.batches(files)):
        if held < _MOST_KEYS:
            parts.append(Examples(found["keys"], found["sizes"], groups[numbers[found["read"]]]))
            held += len(found["keys"])
    return Examples.concatenated(parts)


def _words_in(shared: None, job: Job) -> Arrays:
    found = dict(job.each(lambda sample: words_of(sample.chunks(_CHUNK_BYTES))))
    examples = Examples.of(list(found.values()), list(found))
    return {"keys": examples.keys, "sizes": examples.sizes, "read": examples.groups}


def calibrated_traits(malware: Examples, benign: Examples, goodware: Examples) -> Traits | None:
    """Each group is scored by traits that were learnt without it, and those scores set the threshold."""
    if not len(malware) or not len(benign) + len(goodware):
        return None
    own = Examples.concatenated([malware, benign])
    # The goodware's packages are numbered apart from the user's groups.
    packages = own.groups.max() + 1 + np.unique(goodware.groups, return_inverse=True)[1]
    examples = Examples.concatenated([own, replace(goodware, groups=packages)])
    sources = np.repeat([_MALWARE, _BENIGN, _GOODWARE], [len(malware), len(benign), len(goodware)])
    learner, scores = Learner(examples, sources == _MALWARE), np.zeros(len(examples))
    folds = _folds(examples.groups, sources)
    for fold in range(FOLDS):
        scores[folds == fold] = learner.fit(folds != fold)[1][folds == fold]
    traits = learner.fit(np.ones(len(examples), bool))[0]

    highest = np.full(len(learner.firsts), -np.inf)
    np.maximum.at(highest, learner.groups, scores)
    sources = sources[learner.firsts]
    # The rate must hold both on the user's kind of software and on the goodware's.
    threshold = max(
        calibrate(part, [""] * len(part), FPR).threshold
        for source in (_BENIGN, _GOODWARE)
        if len(part := highest[sources == source])
    )
    passing, found = (
        share(highest[chosen] >= threshold) for chosen in (sources != _MALWARE, sources == _MALWARE)
    )
    fpr = max(FPR, (passing.count + 1) / (passing.total + 1))
    if found.interval[0] <= fpr:
        return traits
    return replace(
        traits, threshold=threshold, fpr=fpr, tpr=float(share(scores[learner.malicious] >= threshold))
    )


def _folds(groups: np.ndarray, sources: np.ndarray) -> np.ndarray:
    """For each file. The groups of each source are dealt out in turn, so that every fold has its share."""
    _, firsts, members = np.unique(groups, return_index=True, return_inverse=True)
    return (ranks_within(sources[firsts]) % FOLDS)[members]


class Learner:
    """Fits traits to any part of some examples. A group's files weigh as much together as a lone file."""

    def __init__(self, examples: Examples, malicious: np.ndarray) -> None:
        words, counts = counted(examples.keys)
        columns = np.searchsorted(words, examples.keys).astype(np.int32)
        starts = np.append(0, np.cumsum(examples.sizes)).astype(np.int32)
        files = csr_array((np.ones(len(columns), np.float32), columns, starts), (len(examples), len(words)))
        self.words, self.files = words[counts >= SHARED_BY], files[:, counts >= SHARED_BY]
        self.malicious = malicious
        # A group that has files of both classes counts once in each.
        _, self.firsts, self.groups, sizes = np.unique(
            np.column_stack([examples.groups, malicious]), True, True, True, axis=0
        )
        self.costs = COST / sizes[self.groups]
        members = csr_array((np.ones(len(examples), np.float32), (self.groups, np.arange(len(examples)))))
        self.holders = (members @ self.files).sign().T

    def fit(self, chosen: np.ndarray) -> tuple[Traits, np.ndarray]:
        """Traits from the chosen files, which must be whole groups, and the scores of all files."""
        taken = chosen[self.firsts].astype(np.float32)
        groups, families = self.holders @ taken, self.holders @ (taken * self.malicious[self.firsts])
        rarities = np.where(groups >= SHARED_BY, 1 + np.log((1 + taken.sum()) / (1 + groups)), 0)
        norms = np.sqrt(self.files @ rarities**2).clip(min=1)
        matrix = self.files.indptr, self.files.indices, 1 / norms, rarities
        signs = np.where(self.malicious, 1.0, -1.0)
        fitted = fit_svm(np.flatnonzero(chosen), matrix, signs, self.costs, families >= SHARED_BY)
        weights, bias, known = fitted[:-1] * rarities, float(fitted[-1]), rarities > 0
        traits = Traits(
            self.words[known], weights[known].astype(np.float16), rarities[known].astype(np.float16), bias
        )
        return traits, bias + self.files @ weights / norms
