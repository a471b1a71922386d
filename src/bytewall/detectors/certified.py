"""A detector that can be proved robust: 8-gram filters at every offset, max-pooled, under a monotone head.

Adding bytes anywhere can only add 8-grams, so it cannot lower the score. `certificate` bounds the rest.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bytewall.detectors import certificate
from bytewall.detectors.engine import kernels
from bytewall.detectors.engine.max_pool import MaxPoolNet
from bytewall.detectors.engine.net import Dropout, no_dropout
from bytewall.detectors.engine.packing import PADDING, Indices, Packed


class CertifiedNet(MaxPoolNet):
    """`bound_budget` is the share of a malicious file that training assumes rewritten; 0 trains on scores."""

    architecture = "certified"
    stride, halo = certificate.TILE_BYTES, 1
    period, overlap = certificate.PIECE_CELL_BYTES, certificate.GRAM_BYTES - 1
    learning_rate = 1e-2
    monotone = True

    def __init__(self, channels: int = 64, bound_budget: float = 0.05) -> None:
        super().__init__(1, channels, certificate.GRAM_BYTES)
        self.bound_budget = bound_budget
        self.weights = nn.Parameter(torch.zeros(channels))
        self.offset = nn.Parameter(torch.zeros(()))
        self.embedding.data[PADDING] = 0

    def settings(self) -> dict[str, Any]:
        return {"channels": self.channels, "bound_budget": self.bound_budget}

    def tile_counts(self, lengths: Indices) -> Indices:
        return np.maximum(1, -(-lengths // self.stride))

    def activate(self, states: Tensor) -> Tensor:
        return states.squeeze(-2)

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        """Never falls when a pooled value rises. Minus infinity stands for a channel with no evidence."""
        return dropout(pooled.relu()) @ functional.softplus(self.weights) + self.offset

    def _lookup(self, gain: float) -> Tensor:
        """What each token adds to each channel at each place in a gram: [token, place, channel]."""
        return self.derived(
            f"lookup {gain}",
            lambda: torch.einsum("te,cpe->tpc", self.table(gain), self.filters[0]).contiguous(),
        )

    @torch.no_grad()
    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        if fast := kernels.compiled_for(rows):
            lookups = self.derived(f"lanes {gain}", lambda: _in_lanes(self._lookup(gain), fast.LANES))
            parts = lookups.new_empty(len(lookups), len(rows) - self.halo, fast.LANES)
            for lookup, part in zip(lookups, parts, strict=True):
                fast.gram_maxima(rows.reshape(-1), lookup, self.stride, part)
            maxima = parts.transpose(0, 1).flatten(1)[:, : self.channels]
        else:
            maxima = torch.cat(
                [self._plain_maxima(chunk, gain) for chunk in kernels.chunk_rows(rows, self.halo)]
            )
        return maxima[:, None].add_(self.bias)

    def _plain_maxima(self, rows: Tensor, gain: float) -> Tensor:
        grams = kernels.embed(rows.reshape(-1), self.table(gain)).unfold(0, self.width, 1).transpose(1, 2)
        responses = grams[: (len(rows) - self.halo) * self.stride].flatten(1) @ self.filters[0].flatten(1).T
        return responses.unflatten(0, (-1, self.stride)).amax(1)

    def locate(self, tokens: Tensor, tiles: Tensor, channels: Tensor, gain: float = 1.0) -> Tensor:
        lookup = self.derived(f"by channel {gain}", lambda: self._lookup(gain).permute(2, 1, 0).contiguous())
        if fast := kernels.compiled_for(tokens):
            offsets = torch.zeros(len(tiles), dtype=torch.long, device=tiles.device)
            fast.gram_offsets(tokens, lookup, self.stride, tiles.contiguous(), channels.contiguous(), offsets)
        else:
            grams = tokens.unfold(0, self.stride + self.width - 1, self.stride)[tiles].unfold(
                1, self.width, 1
            )
            places = torch.arange(self.width, device=tiles.device)
            offsets = lookup[channels[:, None, None], places, grams.long()].sum(2).argmax(1)
        return tiles * self.stride + offsets

    def evidence(self, packed: Packed) -> tuple[Tensor, Tensor, list[np.ndarray]]:
        """What `winners` gives, and each file's tile activations without those that a proof cannot count on."""
        activations = self.activate(self.encode(packed.rows, packed.gain))
        pooled, winners = kernels.segment_max(activations, packed.first_rows, packed.tile_ends)
        tiles = activations.cpu().numpy()
        own = [tiles[first:end] for first, end in zip(packed.first_rows, packed.tile_ends, strict=True)]
        for file_tiles, length, masked in zip(own, packed.lengths, packed.masked, strict=True):
            certificate.discount(file_tiles, length, masked)
        return pooled, winners, own

    def training_logits(self, packed: Packed, malicious: np.ndarray, dropout: Dropout) -> Tensor:
        """A malicious file is scored by what survives the worst rewrite; a benign one as it is."""
        if not self.bound_budget:
            return super().training_logits(packed, malicious, dropout)
        _, chosen, evidence = self.evidence(packed)
        for file in np.flatnonzero(malicious):
            tiles = certificate.surviving_tiles(evidence[file], int(self.bound_budget * packed.lengths[file]))
            if (tiles >= 0).all():  # a file too short to prove anything about is learnt from its score
                chosen[file] = packed.index(packed.first_rows[file] + tiles)
        return self.head(self.activate(self.states_at(packed, chosen)), dropout)


def _in_lanes(lookup: Tensor, lanes: int) -> Tensor:
    return torch.stack(functional.pad(lookup, (0, -lookup.shape[2] % lanes)).split(lanes, 2))
