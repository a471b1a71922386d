"""The labels that training does not rely on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from bytewall.corpus.near_copies import clusters, clusters_by_class
from bytewall.corpus.sample import Sample
from bytewall.rules.judging.files import judge_files
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.sketches import Sketches

# A false alarm costs as much as so many misses. So of two variants that disagree, the benign one is trusted.
_ALARM_COST = 2.0


@dataclass(frozen=True)
class Doubts:
    """Each array has a value for each file."""

    chances: np.ndarray  # the probability that its label is wrong
    distrusted: np.ndarray

    @classmethod
    def of(cls, samples: Sequence[Sample], sketches: Sketches, vouched: np.ndarray) -> "Doubts":
        """The user has `vouched` for some files: they and their near-copies are trusted.

        A class is never distrusted as a whole.
        """
        malicious = np.array([sample.malicious for sample in samples])
        first_copies = clusters_by_class(samples)
        doubtable = ~np.isin(first_copies, first_copies[vouched])
        if len(np.unique(malicious[doubtable])) < 2:
            return cls(np.zeros(len(samples)), np.zeros(len(samples), bool))
        judgement = judge_files(sketches, malicious, clusters(samples))
        chances = doubtable * judgement.wrong[first_copies]
        distrusted = chances > np.where(malicious, 1, _ALARM_COST) / (1 + _ALARM_COST)
        for members in malicious, ~malicious:
            distrusted[members] &= not distrusted[members].all()
        return cls(chances, distrusted)


@lru_cache(1)  # a search trains many networks on the same files
def distrusted_among(samples: tuple[Sample, ...], vouched: tuple[bool, ...]) -> frozenset[Sample]:
    """For networks. Training rules takes the sketches anyway, and uses `Doubts` directly."""
    with Passes(samples) as passes:
        doubts = Doubts.of(samples, Sketches.take(passes), np.array(vouched))
    return frozenset(compress(samples, doubts.distrusted))
