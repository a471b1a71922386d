"""What a verdict rests on, in the one form that proofs and the removal attack both take."""

from dataclasses import dataclass, replace

import numpy as np

from bytewall.indices import Indices
from bytewall.proofs.threat import Threat


@dataclass(frozen=True)
class Allowance:
    """What an attacker gets on top of the threat. With an `anchor`, one edit must start by that offset."""

    blocks: int
    block_bytes: int
    small_edits: int
    anchor: int | None = None

    def added_to(self, threat: Threat) -> Threat:
        if threat.shared:
            return Threat(threat.places + self.blocks, threat.size + self.block_bytes, shared=True)
        return replace(threat, places=threat.places + self.small_edits)


@dataclass(frozen=True)
class Evidence:
    """A *channel* is worth its strongest surviving *copy*: a stretch of bytes that no edit has touched.

    Copies are listed by channel, from `firsts`, with the strongest first. A copy's *drop* is what its
    channel loses once it and all before it are destroyed. Channels count towards *sums*, as the pairs in
    `channels` and `sums` say, and the verdict turns when every sum has lost its `fatal` amount.
    """

    offsets: Indices
    widths: Indices
    drops: np.ndarray
    firsts: Indices  # and the number of copies, at the end
    channels: Indices
    sums: Indices
    fatal: np.ndarray
    length: int  # of the file
    allowance: Allowance | None = None

    @classmethod
    def of_one_sum(
        cls, offsets: Indices, drops: np.ndarray, copies: Indices, fatal: float, length: int, width: int
    ) -> "Evidence":
        """`copies` is the number that each channel has."""
        firsts, channels = np.append(0, np.cumsum(copies)), np.arange(len(copies))
        widths = np.full(len(offsets), width)
        return cls(offsets, widths, drops, firsts, channels, channels * 0, np.array([fatal]), length)

    @property
    def widest(self) -> int:
        return int(self.widths.max(initial=1))

    def bytes_of_copies(self) -> Indices:
        """A row of offsets for each copy. A narrow copy repeats its bytes to fill the row."""
        inside = np.arange(self.widest) % self.widths[:, None]
        return np.minimum(self.offsets[:, None] + inside, self.length - 1)

    def only(self, destructible: np.ndarray) -> "Evidence":
        """For an attacker who can destroy just these copies: each other one protects those after it."""
        safe = np.append(0, np.cumsum(~destructible))
        kept = safe[1:] == np.repeat(safe[self.firsts[:-1]], np.diff(self.firsts))
        firsts = np.append(0, np.cumsum(kept))[self.firsts]
        return replace(
            self, offsets=self.offsets[kept], widths=self.widths[kept], drops=self.drops[kept], firsts=firsts
        )

    def touching(self, marked: np.ndarray) -> np.ndarray:
        """Which copies hold any of the bytes that a mask over the file marks."""
        return marked.take(self.bytes_of_copies(), mode="clip").max(1)
