"""Nets that max-pool a bank of linear filters: only each channel's winner needs a gradient."""

from abc import abstractmethod
from dataclasses import replace

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Net, TensorMap
from bytewall.detectors.networks.engine.packing import (
    BYTE_VALUES,
    EMBEDDING_SIZE,
    PADDING,
    Indices,
    Packed,
    distinct,
    ranges,
)

_PATH_ELEMENTS = 1 << 22


class MaxPoolNet(Net):
    """A tile's state is its filters' responses, [groups, channels], which are linear in the embeddings."""

    step_lengths = (50, 50, 50, 50, 10, 3)  # the longest all but picks each position's best byte
    explanation_limit, explanation_steps = 32 << 20, 64

    def __init__(self, groups: int, channels: int, width: int) -> None:
        super().__init__()
        reach = (width * EMBEDDING_SIZE) ** -0.5  # as `nn.Conv1d` starts
        self.channels, self.width = channels, width
        self.embedding = nn.Parameter(torch.randn(PADDING + 1, EMBEDDING_SIZE))
        self.filters = nn.Parameter(
            torch.empty(groups, channels, width, EMBEDDING_SIZE).uniform_(-reach, reach)
        )
        self.bias = nn.Parameter(torch.empty(groups, channels).uniform_(-reach, reach))

    @abstractmethod
    def activate(self, states: Tensor) -> Tensor:
        """[..., groups, channels] -> [..., channels]"""

    def locate(self, tokens: Tensor, tiles: Tensor, channels: Tensor, gain: float = 1.0) -> Tensor:
        """Where in `tokens` each channel's filter sat when it gave each tile its state."""
        return tiles * self.stride

    def byte_embedding(self) -> Tensor:
        return self.embedding

    def merge(self, pieces: Tensor) -> Tensor:
        return pieces.amax(0)

    def winners(self, packed: Packed) -> tuple[Tensor, Tensor]:
        """Each channel's highest activation in each file, and the tile that has it: [files, channels]."""
        activations = self.activate(self.encode(packed.rows, packed.gain))
        return kernels.segment_max(activations, packed.first_rows, packed.tile_ends)

    def pair_states(self, packed: Packed, tiles: Tensor, channels: Tensor) -> Tensor:
        """The exact state of each (tile, channel) pair, [groups, pairs]; `channels` ascending."""
        positions = self.locate(packed.tokens, tiles, channels, packed.gain)
        raw = kernels.responses(packed.tokens, self.table(packed.gain), self.filters, positions, channels)
        return raw.T + self.bias[:, channels]

    def states_at(self, packed: Packed, tiles: Tensor) -> Tensor:
        """Differentiable states at one tile for each channel: [n, channels] -> [n, groups, channels]."""
        channels = torch.arange(self.channels, device=tiles.device).repeat_interleave(len(tiles))
        states = self.pair_states(packed, tiles.T.flatten(), channels)
        return states.unflatten(1, (self.channels, len(tiles))).permute(2, 0, 1)

    def pool(self, packed: Packed) -> Tensor:
        packed = replace(packed, rows=packed.as_read())
        with torch.no_grad():
            pooled, winners = self.winners(packed)
        return self.activate(self.states_at(packed, winners)) if torch.is_grad_enabled() else pooled

    def pool_except(self, packed: Packed, states: Tensor, files: Indices, tiles: Indices) -> Tensor:
        """The pooled activations of `files`, without `tiles`."""
        kept = ranges(packed.first_rows[files], packed.tile_counts[files])
        kept = np.delete(kept, np.searchsorted(kept, tiles))
        activations = self.activate(states.index_select(0, packed.index(kept)))
        return kernels.segment_max(activations, *_segments(packed, kept, files))[0]

    def readout(self, packed: Packed, states: Tensor, tiles: Indices) -> TensorMap:
        files = distinct(packed.owners(tiles))
        rest = self.pool_except(packed, states, files, tiles)
        starts, stops = _segments(packed, tiles, files)

        def score(edited: Tensor) -> Tensor:
            activations = self.activate(edited)
            best, where = kernels.segment_max(activations, starts, stops)
            return self.head(torch.where(best > rest, activations.gather(0, where), rest))

        return score

    def encode_with_pull_back(self, rows: Tensor) -> tuple[Tensor, TensorMap]:
        return self.encode(rows), lambda gradient: self._pull_back(rows, gradient)

    def _pull_back(self, rows: Tensor, gradient: Tensor) -> Tensor:
        tiles, channels = gradient.abs().sum(1).nonzero(as_tuple=True)
        positions = self.locate(rows.view(-1), tiles, channels)
        on_tokens = kernels.spread(
            self.filters, positions, channels, gradient[tiles, :, channels], rows.numel()
        )
        return on_tokens.view(*rows.shape, -1)

    def path_gradient(self, packed: Packed, states: Tensor, alphas: Tensor) -> tuple[Indices, Tensor]:
        """States are linear along the path, so each step is elementwise on the cached ones."""
        baseline = self.filters.detach().sum(2) @ self.embedding.detach()[PADDING] + self.bias.detach()
        found = []
        for some in alphas.split(max(1, _PATH_ELEMENTS // states.numel())):
            along = self.activate(torch.lerp(baseline, states[:, None], some[:, None, None]))
            where = kernels.segment_max(along.flatten(1), packed.first_rows, packed.tile_ends)[1]
            found.append(where.unflatten(1, (len(some), self.channels)))
        winners = torch.cat(found, 1).flatten(0, 1)  # [files * steps, channels]

        def by_group(tiles: Tensor) -> Tensor:
            return tiles[:, None].expand(-1, len(self.filters), -1)

        weights = alphas.repeat(len(packed))[:, None, None]
        points = torch.lerp(baseline, states.gather(0, by_group(winners)), weights).requires_grad_()
        with torch.enable_grad():
            (on_points,) = torch.autograd.grad(self.head(self.activate(points)).sum(), points)
        rows = np.unique(winners.unique().cpu().numpy()[:, None] + np.arange(self.halo + 1))
        on_states = states.new_zeros(len(rows), *states.shape[1:])
        on_states.scatter_add_(0, by_group(torch.searchsorted(packed.index(rows), winners)), on_points)
        return rows, self._pull_back(packed.rows[packed.index(rows)], on_states / len(alphas))

    def maximisers(self) -> Tensor:
        """For each channel, the tile's worth of bytes that drives its filters highest: [channels, stride]."""

        def build() -> Tensor:
            embedding = self.embedding[:BYTE_VALUES].T
            best = torch.stack([(weights @ embedding).argmax(1) for weights in self.filters.sum(0)])
            return best.repeat(1, self.stride // self.width).short()

        return self.derived("maximisers", build)


def _segments(packed: Packed, tiles: Indices, files: Indices) -> tuple[Indices, Indices]:
    """Where each file's share of the ascending `tiles` starts and stops."""
    return np.searchsorted(tiles, packed.first_rows[files]), np.searchsorted(tiles, packed.tile_ends[files])
