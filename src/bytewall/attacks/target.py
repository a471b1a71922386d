"""A file under attack."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from copy import copy
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any, TypeVar

import numpy as np

from bytewall.attacks.donors import Donors
from bytewall.attacks.splices import Edit, Splice
from bytewall.corpus.files.pe import Section, sections
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.indices import ranges
from bytewall.threads import shared_pool

if TYPE_CHECKING:
    from bytewall.corpus.files.instructions import Code

UNMOVED = 1e-4  # a smaller change in a score may be rounding
CLEARANCE = 1e-3  # past the threshold, so that rescoring on another path agrees

Result = TypeVar("Result")


def gaps_to(
    threshold: float, scores: np.ndarray, malicious: np.ndarray | bool, clearance: float = CLEARANCE
) -> np.ndarray:
    """How far each score still has to go; at most zero once its verdict has turned."""
    return (scores.astype(np.float64) - threshold) * np.where(malicious, 1, -1) + clearance


@dataclass(eq=False)
class Target:
    """`content` is the file's bytes, which cannot be written to. `donors` are files of the other class."""

    detector: Detector = field(repr=False)
    content: np.ndarray = field(repr=False)
    malicious: bool = True
    donors: Donors | None = field(default=None, repr=False)
    room: int | None = None  # in bytes, in place of an attack's own budget
    studies: dict[Any, Any] = field(default_factory=dict, repr=False)  # of the original, which attacks share

    def __post_init__(self) -> None:
        self.content = self.content.view()
        self.content.flags.writeable = False

    def __len__(self) -> int:
        return len(self.content)

    @property
    def threshold(self) -> float:
        return self.detector.threshold

    def with_room(self, room: int) -> "Target":
        """It shares what has been found out about the file so far."""
        limited = copy(self)
        limited.room = room
        return limited

    def score(self, splices: Iterable[Splice] = ()) -> float:
        """The detector's score for the file with these splices."""
        if not (edit := Edit.of(splices)).fits(len(self)):
            raise BytewallError("splices must lie inside the file, and must not overlap")
        return float(self.detector.score([edit.applied_to(self.content)])[0])

    def gaps(self, edits: Sequence[Edit]) -> np.ndarray:
        """How far the file still has to go after each edit."""
        return self.gaps_at(self.detector.score(edit.applied_to(self.content) for edit in edits))

    def gaps_at(self, scores: np.ndarray) -> np.ndarray:
        return gaps_to(self.threshold, scores, self.malicious)

    @cached_property
    def gap(self) -> float:
        return float(self.gaps_at(self.detector.score([self.content]))[0])

    @cached_property
    def sections(self) -> list[Section]:
        return sections(self.content.tobytes())

    @cached_property
    def code(self) -> "Code | None":
        from bytewall.corpus.files.instructions import decode

        return decode(self.content.tobytes())

    @cached_property
    def code_mask(self) -> np.ndarray:
        mask = np.zeros(len(self), dtype=bool)
        if self.code:
            mask[ranges(self.code.offsets.astype(np.int64), self.code.lengths.astype(np.int64))] = True
        return mask


def is_on_gpu(detector: Detector) -> bool:
    return detector.scorer.differentiable and detector.scorer.editable().device.type == "cuda"


def host_map(detector: Detector) -> Callable[..., Iterator[Any]]:
    """`map`, on all cores if the net is on a GPU. On a CPU, each core already has its own batch."""
    return shared_pool().map if is_on_gpu(detector) else map


def for_each(work: Callable[..., Result], targets: Sequence[Target], *more: Iterable[Any]) -> list[Result]:
    return list(host_map(targets[0].detector)(work, targets, *more)) if targets else []
