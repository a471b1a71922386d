"""Dropout and random bytes, cut from long patterns that the seed gives: drawing them anew would cost a scan.

Each file has its own random places in the patterns, so sharing a batch out or resuming changes nothing.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bytewall.networks.engine.net import Dropout, Net, no_dropout
from bytewall.networks.engine.packing import BYTE_VALUES, DROPPED, PADDING, Packed, send
from bytewall.networks.training.settings import NetworkSettings

DRAWS = 3  # for each file: its places among the bytes, the dense layers' masks and the inputs' masks
_LENGTH, _INPUT_LENGTH = 1 << 20, 1 << 22


class Patterns:
    def __init__(self, net: Net, settings: NetworkSettings) -> None:
        rng, device = np.random.default_rng(settings.seed), net.device
        self.dense_rate, self.input_rate = settings.dense_dropout or 0, settings.input_dropout
        self.bytes = send(rng.integers(BYTE_VALUES, size=_LENGTH, dtype=np.uint8), device)
        self.dense = send(
            (rng.random(_LENGTH, np.float32) >= self.dense_rate) / np.float32(1 - self.dense_rate), device
        )
        dropped = (
            rng.random((_INPUT_LENGTH // net.stride if self.input_rate else 0, net.stride), np.float32)
            < self.input_rate
        )
        self.rows = send(dropped * np.int16(DROPPED), device)


@dataclass(frozen=True)
class Noise:
    """That of one batch. `draws` is [DRAWS, files]."""

    patterns: Patterns
    draws: Tensor

    def bytes_at(self, offsets: Tensor, files: Tensor) -> Tensor:
        return self.patterns.bytes.index_select(0, (self.draws[0].index_select(0, files) + offsets) % _LENGTH)

    def dense_dropout(self) -> Dropout:
        used = 0

        def drop(hidden: Tensor) -> Tensor:
            nonlocal used
            units = torch.arange(used, used := used + hidden.shape[1], device=hidden.device)
            return hidden * self.patterns.dense[(self.draws[1, :, None] + units) % _LENGTH]

        return drop if self.patterns.dense_rate else no_dropout

    def drop_inputs(self, packed: Packed) -> None:
        """Whole byte positions, in place."""
        if rate := self.patterns.input_rate:
            rows = (
                packed.count_to(len(packed.rows))
                + (self.draws[2] - packed.layout.first_rows)[packed.row_owners]
            )
            masks = self.patterns.rows.index_select(0, rows % len(self.patterns.rows))
            packed.rows.clamp_min_(masks.mul_(packed.rows < PADDING))
            packed.gain = 1 / (1 - rate)
