"""Nets that max-pool a bank of linear filters: only each channel's winner needs a gradient."""

from abc import abstractmethod
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.indices import Indices
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import TensorMap, chunk_size
from bytewall.networks.engine.net import Encoded, Net
from bytewall.networks.engine.packing import BYTE_VALUES, EMBEDDING_SIZE, PADDING, Packed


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
        states = self.rough_states(packed) if packed.rough_states is None else packed.rough_states
        return self.winners_given(packed, states)

    def winners_given(self, packed: Packed, states: Tensor) -> tuple[Tensor, Tensor]:
        """From `rough_states`, which are exact unless a net says otherwise."""
        return file_maxima(packed, self.activate(states))

    def pair_responses(self, packed: Packed, tiles: Tensor, channels: Tensor) -> Tensor:
        """Each (tile, channel) pair's exact state without the bias: [pairs, groups]. Channels ascend."""
        positions = self.locate(packed.tokens, tiles, channels, packed.gain)
        return _Responses.apply(packed.tokens, self.table(packed.gain), self.filters, positions, channels)

    def states_at(self, packed: Packed, tiles: Tensor) -> Tensor:
        """Differentiable states at one tile for each channel: [n, channels] -> [n, groups, channels]."""
        channels = packed.count_to(self.channels)[:, None].expand(-1, len(tiles)).flatten()
        responses = self.pair_responses(packed, tiles.T.flatten(), channels)
        return responses.unflatten(0, (self.channels, len(tiles))).permute(1, 2, 0) + self.bias

    def pool(self, packed: Packed) -> Tensor:
        packed = replace(packed, rows=packed.as_read())
        with torch.no_grad():
            pooled, winners = self.winners(packed)
        if pooled.is_cpu and not torch.is_grad_enabled():
            return pooled
        return self.activate(self.states_at(packed, winners))  # in fp32, which a GPU's product only nears

    def pool_except(
        self, packed: Packed, states: Tensor, files: Indices | slice, tiles: Indices | Tensor
    ) -> Tensor:
        """The pooled activations of `files`, without `tiles`."""
        return file_maxima(packed, self.activate(states).index_fill(0, packed.index(tiles), -torch.inf))[0][
            files
        ]

    def readout(self, packed: Packed, states: Tensor, tiles: Tensor) -> TensorMap:
        rest = self.pool_except(packed, states, slice(None), tiles)
        starts, stops = (torch.searchsorted(tiles, rows) for rows in packed.layout[:2])

        def score(edited: Tensor) -> Tensor:
            activations = self.activate(edited)
            best, where = kernels.of(edited).segment_max(activations, starts, stops)
            return self.head(torch.where(best > rest, activations.gather(0, where), rest))

        return score

    def encode_with_pull_back(self, rows: Tensor, last: Encoded | None = None) -> tuple[Tensor, TensorMap]:
        pull_back = partial(self._pull_back, rows)
        if last is None or self.halo:
            return self.encode(rows), pull_back
        # A row that wins no channel has no gradient, so most steps leave it as it was.
        changed = torch.from_numpy(np.flatnonzero((rows.numpy() != last[0].numpy()).any(1)))
        states = last[1].detach().clone()
        if len(changed):
            states.index_copy_(0, changed, self.encode(rows.index_select(0, changed)))
        return states, pull_back

    def _pull_back(self, rows: Tensor, gradient: Tensor) -> Tensor:
        return kernels.of(rows).spread(
            self.filters.detach(), gradient, rows, partial(self.locate, rows.view(-1))
        )

    def path_gradient(self, packed: Packed, states: Tensor, alphas: Tensor) -> tuple[Tensor, Tensor]:
        """States are linear along the path, so each step is elementwise on the cached ones."""
        baseline = self.encode(packed.rows.new_full((1 + self.halo, self.stride), PADDING))[0]
        found = []
        for some in alphas.split(max(1, chunk_size(states) // states.numel())):
            along = self.activate(torch.lerp(baseline, states[:, None], some[:, None, None]))
            found.append(file_maxima(packed, along.flatten(1))[1].unflatten(1, (len(some), self.channels)))
        winners = torch.cat(found, 1).transpose(0, 1).contiguous()  # [steps, files, channels]

        def by_group(tiles: Tensor) -> Tensor:
            return tiles.unsqueeze(-2).expand(*tiles.shape[:-1], *self.bias.shape)

        ends = states.gather(0, by_group(winners.flatten(0, 1))).unflatten(0, winners.shape[:2])
        points = torch.lerp(baseline, ends, alphas[:, None, None, None]).requires_grad_()
        with torch.enable_grad():
            (on_points,) = torch.autograd.grad(self.head(self.activate(points)).sum() / len(alphas), points)
        rows = packed.choose(
            packed.marks(winners.flatten(), after=self.halo), winners.numel() * (1 + self.halo)
        )
        on_states = states.new_zeros(len(rows) - self.halo, *states.shape[1:])
        # A step at a time, no two terms meet, so a GPU adds them in the same order on every run.
        for tiles, gradient in zip(by_group(torch.searchsorted(rows, winners)), on_points, strict=True):
            on_states.scatter_add_(0, tiles, gradient)
        return rows, self._pull_back(packed.rows.index_select(0, rows), on_states)

    def maximisers(self) -> Tensor:
        """For each channel, the tile's worth of bytes that drives its filters highest: [channels, stride]."""

        def build() -> Tensor:
            embedding = self.embedding[:BYTE_VALUES].T
            best = torch.stack([(weights @ embedding).argmax(1) for weights in self.filters.sum(0)])
            return best.repeat(1, self.stride // self.width).short()

        return self.derived("maximisers", build)


def file_maxima(packed: Packed, values: Tensor) -> tuple[Tensor, Tensor]:
    """Each column's maximum over each file's tiles, and the first tile that has it."""
    return kernels.of(values).segment_max(values, packed.layout.first_rows, packed.layout.tile_ends)


class _Responses(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, *inputs: Tensor) -> Tensor:
        context.kernels = kernels.of(inputs[0])  # a GPU's backward pass runs in another thread
        context.save_for_backward(*inputs)
        return context.kernels.responses(*inputs)

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        return None, *context.kernels.responses_backward(*context.saved_tensors, gradient), None, None
