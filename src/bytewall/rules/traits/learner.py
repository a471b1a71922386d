"""The words' weights and rarities, from examples of malware, benign files and goodware."""

import numpy as np
from scipy.sparse import csr_array

from bytewall.rules.traits.examples import Examples, counted, ranks_within
from bytewall.rules.traits.model import Traits
from bytewall.rules.traits.svm import fit_svm

MALWARE, BENIGN, GOODWARE = range(3)  # an example's source
SHARED_BY = 2  # groups, before a word counts at all; families, before it counts for malware
COST = 2.0  # of a group's errors, against the size of the weights
# Malware should score 1 and benign files -1. Goodware only has to stay on the benign side, so that it speaks
# for toolchains that the benign files lack, but does not overrule the user's own labels.
GOODWARE_MARGIN = 0.0
_FOLDS = 4
_MOST_WORDS = 1 << 17  # the most widespread, so that a scan's table stays in the processor's cache


class Learner:
    """Fits traits to any part of the examples. The files of a user's group share one weight."""

    def __init__(self, malware: Examples, benign: Examples, goodware: Examples) -> None:
        examples = Examples.concatenated([malware, benign, goodware])
        self.sources = np.repeat([MALWARE, BENIGN, GOODWARE], [len(malware), len(benign), len(goodware)])
        # The goodware's packages are numbered apart from the user's groups.
        self.groups = _numbered(self.sources == GOODWARE, examples.groups)
        # A group that has files of both classes counts once in each.
        self.units = _numbered(self.sources, self.groups)
        _, self.firsts, sizes = np.unique(self.units, return_index=True, return_counts=True)
        self.costs = COST / np.where(self.sources == GOODWARE, 1, sizes[self.units])
        members = csr_array((np.ones(len(examples), np.float32), (self.units, np.arange(len(examples)))))
        words, files = _matrix_of(examples)
        holders = members @ files
        holders.data[:] = 1
        spread = holders.sum(0)
        kept = np.sort(np.argsort(-spread, kind="stable")[: min(_MOST_WORDS, np.sum(spread >= SHARED_BY))])
        self.words, self.files, self.holders = words[kept], files[:, kept], holders[:, kept]

    def fit(self, chosen: np.ndarray) -> tuple[Traits, np.ndarray]:
        """Traits from the chosen files, which must be whole groups, and the scores of all files."""
        taken = (self.sources[self.firsts, None] == np.arange(3)) & chosen[self.firsts, None]
        holders = self.holders.T @ taken.astype(np.float32)  # for each word and source, the groups with it
        own, own_holders = taken[:, :GOODWARE].sum(), holders[:, :GOODWARE].sum(1)
        known = holders.sum(1) >= SHARED_BY
        rarities = known * (1 + np.log((1 + own) / (1 + own_holders)))
        norms = np.sqrt(self.files @ rarities**2).clip(min=1)
        fitted = fit_svm(
            np.flatnonzero(chosen),
            (self.files.indptr, self.files.indices, 1 / norms, rarities),
            signs=np.where(self.sources == MALWARE, 1.0, -1.0),
            margins=np.where(self.sources == GOODWARE, GOODWARE_MARGIN, 1.0),
            costs=self.costs,
            may_rise=holders[:, MALWARE] >= SHARED_BY,
        )
        weights, bias = fitted[:-1] * rarities, float(fitted[-1])
        traits = Traits(self.words[known], weights[known].astype("f2"), rarities[known].astype("f2"), bias)
        return traits, bias + self.files @ weights / norms

    def left_out_scores(self) -> np.ndarray:
        """Of every file, by traits learnt without its group. Each source's groups are dealt out in turn."""
        _, firsts = np.unique(self.groups, return_index=True)
        folds, scores = ranks_within(self.sources[firsts])[self.groups] % _FOLDS, np.zeros(len(self.groups))
        for fold in np.unique(folds):
            scores[folds == fold] = self.fit(folds != fold)[1][folds == fold]
        return scores

    def highest_of_groups(self, scores: np.ndarray, source: int) -> np.ndarray:
        highest = np.full(len(self.firsts), -np.inf)
        np.maximum.at(highest, self.units, scores)
        return highest[self.sources[self.firsts] == source]


def _matrix_of(examples: Examples) -> tuple[np.ndarray, csr_array]:
    """All the words, and which files have each."""
    words, _ = counted(examples.keys)
    columns = np.searchsorted(words, examples.keys).astype(np.int32)
    starts = np.append(0, np.cumsum(examples.sizes)).astype(np.int32)
    files = csr_array((np.ones(len(columns), np.float32), columns, starts), (len(examples), len(words)))
    return words, files


def _numbered(*columns: np.ndarray) -> np.ndarray:
    """The same number for rows that agree in every column."""
    return np.unique(np.column_stack(columns), axis=0, return_inverse=True)[1].ravel()
