"""The labels that training does not rely on."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import compress

import numpy as np

from bytewall.corpus.near_copies import clusters, clusters_by_class
from bytewall.corpus.sample import Sample
from bytewall.rules.judging.judge import judge_labels
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.sketches import Sketches

# Of two variants that disagree, the benign one is trusted: a false alarm costs more than a miss.
_DISTRUSTED_BENIGN, _DISTRUSTED_MALICIOUS = 0.6, 0.25
_LEANING = 0.6


@dataclass(frozen=True)
class Doubts:
    """Each array has a value for each file."""

    chances: np.ndarray  # the probability that its label is wrong
    distrusted: np.ndarray
    leaning: np.ndarray  # the other files suggest the other class, if only weakly

    @classmethod
    def of(cls, samples: Sequence[Sample], sketches: Sketches, vouched: np.ndarray) -> "Doubts":
        """The user has `vouched` for some files: they and their near-copies are trusted.

        A class is never distrusted as a whole.
        """
        malicious = np.array([sample.malicious for sample in samples])
        first_copies = clusters_by_class(samples)
        doubtable = ~np.isin(first_copies, first_copies[vouched])
        if len(np.unique(malicious[doubtable])) < 2:
            return cls(np.zeros(len(samples)), *np.zeros((2, len(samples)), bool))
        judgement = judge_labels(sketches, malicious, clusters(samples))
        chances = doubtable * judgement.wrong[first_copies]
        distrusted = chances > np.where(malicious, _DISTRUSTED_MALICIOUS, _DISTRUSTED_BENIGN)
        for members in malicious, ~malicious:
            distrusted[members] &= not distrusted[members].all()
        return cls(chances, distrusted, doubtable & (judgement.expected[:, 1] > _LEANING)[first_copies])


@lru_cache(1)  # a search trains many networks on the same files
def distrusted_among(samples: tuple[Sample, ...], vouched: tuple[bool, ...]) -> frozenset[Sample]:
    """For networks. Training rules takes the sketches anyway, and uses `Doubts` directly."""
    with Passes(samples) as passes:
        doubts = Doubts.of(samples, Sketches.take(passes), np.array(vouched))
    return frozenset(compress(samples, doubts.distrusted))
