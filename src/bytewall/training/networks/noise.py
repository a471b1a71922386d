"""Dropout and shifts. Each file draws from its own generator, so sharding or resuming changes nothing."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from bytewall.detectors.networks.engine.net import Dropout, Net, no_dropout
from bytewall.detectors.networks.engine.packing import DROPPED, PADDING, Packed

_PATTERN_TOKENS = 1 << 21


def shifted(net: Net, content: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """The file behind a random length of padding, if the net asks for that."""
    if not net.training_shifts:
        return content
    shift = net.training_shifts[rng.integers(len(net.training_shifts))]
    tokens = np.concatenate([np.full(shift, PADDING, np.int16), content])
    tokens[shift:][net.masked_offsets(content)] = 0  # packing will no longer find the header
    return tokens


def dense_dropout(rate: float, rngs: Sequence[np.random.Generator]) -> Dropout:
    def drop(hidden: Tensor) -> Tensor:
        kept = np.stack([rng.random(hidden.shape[1]) >= rate for rng in rngs])
        return hidden * torch.as_tensor(kept / np.float32(1 - rate), device=hidden.device)

    return drop if rate else no_dropout


class InputDropout:
    """Drops whole byte positions. Masks are cut from one long random pattern: drawing them costs a scan."""

    def __init__(self, rate: float, seed: int, device: torch.device) -> None:
        self.rate = rate
        dropped = np.random.default_rng(seed).random(2 * _PATTERN_TOKENS if rate else 0, np.float32) < rate
        self.pattern = torch.as_tensor(dropped * np.int16(DROPPED), device=device)

    def apply(self, packed: Packed, rngs: Sequence[np.random.Generator]) -> None:
        if not self.rate:
            return
        packed.gain = 1 / (1 - self.rate)
        for start, length, rng in zip(packed.starts, packed.lengths, rngs, strict=True):
            for tokens in packed.tokens[start : start + length].split(_PATTERN_TOKENS):
                first = int(rng.integers(_PATTERN_TOKENS))
                torch.maximum(tokens, self.pattern[first : first + len(tokens)], out=tokens)
