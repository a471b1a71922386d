"""A detector that can be proved robust: 8-gram filters at every offset, max-pooled, under a monotone head.

Appending can only add 8-grams, and replace those that read the padding, on which no proof counts.
"""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from bytewall.indices import Indices
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import gram_lookup
from bytewall.networks.engine.max_pool import MaxPoolNet, file_maxima
from bytewall.networks.engine.net import Dropout, no_dropout
from bytewall.networks.engine.packing import EMBEDDING_SIZE, PADDING, Packed, fetch
from bytewall.proofs import channels as proof
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import GRAM_BYTES, Certificate


class CertifiedNet(MaxPoolNet):
    architecture = "certified"
    stride, halo = proof.TILE_BYTES, 1
    period, overlap = proof.PIECE_CELL_BYTES, GRAM_BYTES - 1
    learning_rate = 2e-2
    certifies = True
    default_method = "plain"  # it trains on its bound
    dense_dropouts: ClassVar = dict.fromkeys(("plain", "greedyblock", "greedy", "adversarial"), 0.1)

    def __init__(self, channels: int = 64) -> None:
        super().__init__(1, channels, GRAM_BYTES)
        self.weights = nn.Parameter(torch.full((channels,), 0.5))  # each channel starts by weighing about 1
        self.offset = nn.Parameter(torch.tensor(-channels / 2))
        # Equally long embeddings let a filter prefer any one byte to all others.
        self.embedding.data = functional.normalize(self.embedding.data) * EMBEDDING_SIZE**0.5
        self.embedding.data[PADDING] = 0
        self.bias.data -= 2  # about the most that a random filter finds in a file

    def settings(self) -> dict[str, Any]:
        return {"channels": self.channels}

    def tile_counts(self, lengths: Indices) -> Indices:
        return np.maximum(1, -(-lengths // self.stride))

    def activate(self, states: Tensor) -> Tensor:
        return states.squeeze(-2)

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        """A sum of terms that each rise with one channel, which is what the certificate relies on."""
        return dropout(pooled.sigmoid()) @ functional.softplus(self.weights) + self.offset

    def strength(self, activations: np.ndarray) -> np.ndarray:
        """The head's terms, in double precision."""
        weights = self.derived("weights", lambda: functional.softplus(self.weights).double().cpu().numpy())
        return weights * (1 + np.tanh(activations.astype(np.float64) / 2)) / 2

    @torch.no_grad()
    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        build = kernels.of(rows).gram_product
        product = self.derived((build, gain), lambda: build(self.table(gain), self.filters.detach()))
        return product(rows)[:, None].add_(self.bias)

    def locate(self, tokens: Tensor, tiles: Tensor, channels: Tensor, gain: float = 1.0) -> Tensor:
        lookup = self.derived(
            ("lookup", gain),
            lambda: gram_lookup(self.table(gain), self.filters).permute(2, 1, 0).contiguous(),
        )
        return tiles * self.stride + kernels.of(tokens).gram_offsets(
            tokens, lookup, self.stride, tiles, channels
        )

    def evidence(self, packed: Packed) -> tuple[Tensor, Tensor, list[np.ndarray]]:
        """What `winners` gives, and each file's tile activations as far as a proof can count on them."""
        activations = self.activate(self.encode(packed.rows, packed.gain))
        pooled, winners = file_maxima(packed, activations)
        tiles = fetch(activations)
        own = [tiles[first:end] for first, end in zip(packed.first_rows, packed.tile_ends, strict=True)]
        for file_tiles, length, masked in zip(own, packed.lengths.tolist(), packed.masked, strict=True):
            proof.discount(file_tiles, length, masked)
        return pooled, winners, own

    def pool_with_evidence(self, packed: Packed) -> tuple[Tensor, list[np.ndarray]]:
        pooled, _, evidence = self.evidence(packed)
        return pooled, evidence

    def evidence_in(self, content: np.ndarray, threshold: float) -> Evidence:
        from bytewall.networks.certified_evidence import gram_evidence

        return gram_evidence(self, content, threshold)

    def certify(
        self, cells: np.ndarray, cell_bytes: int, length: int, threshold: float
    ) -> Certificate | None:
        return proof.certify_channels(
            cells, cell_bytes, length, self.strength, threshold - self.offset.item()
        )
