"""The user's own files of one class, as a source of content to append."""

from collections.abc import Sequence
from functools import cached_property

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector, Scored
from bytewall.detectors.readings import as_array

_MOST_FILES, _FILE_BYTES = 24, 1 << 20
_EXCERPT_BYTES, _MOST_EXCERPTS = 2000, 1024


class Donors:
    """`files` and `excerpts` are ranked: the most benign, or the most malicious, comes first."""

    def __init__(self, detector: Detector, ranked: Sequence[Sample], malicious: bool) -> None:
        self._detector, self._samples, self._sign = detector, ranked[:_MOST_FILES], -1 if malicious else 1

    @classmethod
    def among(cls, detector: Detector, scored: Scored, malicious: bool) -> "Donors | None":
        order = np.argsort(scored.scores * (-1 if malicious else 1), kind="stable")
        ranked = [scored.samples[index] for index in order[scored.malicious[order] == malicious]]
        return cls(detector, ranked, malicious) if ranked else None

    @cached_property
    def files(self) -> list[np.ndarray]:
        """Up to the first megabyte of each."""
        return [as_array(next(sample.chunks(_FILE_BYTES))) for sample in self._samples]

    @cached_property
    def excerpts(self) -> list[np.ndarray]:
        starts = ((file, start) for file in self.files for start in range(0, len(file), _EXCERPT_BYTES))
        excerpts = [file[start : start + _EXCERPT_BYTES] for file, start in starts]
        excerpts = excerpts[:: -(-len(excerpts) // _MOST_EXCERPTS)]
        return [
            excerpts[index]
            for index in np.argsort(self._sign * self._detector.score(excerpts), kind="stable")
        ]
