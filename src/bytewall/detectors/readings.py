"""A file on its way through a detector."""

from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np

from bytewall.errors import BytewallError
from bytewall.proofs.threat import Certificate

CHUNK_BYTES = 4 << 20

Content = bytes | memoryview | np.ndarray


@dataclass(eq=False, slots=True)
class Reading:
    """`chunks` may raise `BytewallError`, which ends this file only."""

    chunks: Iterable[Content]
    length: int = 0  # of what the detector read
    score: float = float("nan")
    certificate: Certificate | None = None
    certified_flips: int | None = None  # of training labels, which the detection is proved to survive
    rule: str | None = None  # the one that gave the score, in a detector made of rules
    family: str | None = None  # that rule's
    trait_score: float | None = None  # how much it resembles malware in general, if the model can tell
    suspicious: bool = False  # the trait score reaches its own threshold
    error: BytewallError | None = None


def as_array(content: Content) -> np.ndarray:
    return content if isinstance(content, np.ndarray) else np.frombuffer(content, dtype=np.uint8)
