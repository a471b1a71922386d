"""The kernel protocol, and each kernel's definition in torch for any device."""

import platform
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.networks.engine.packing import BYTE_VALUES, EMBEDDING_SIZE, PADDING

TensorMap = Callable[[Tensor], Tensor]
Locate = Callable[[Tensor, Tensor], Tensor]  # (tiles, channels) -> the positions of their best windows

_CHUNK_ELEMENTS = 1 << 24
# Sums that must repeat exactly are taken in integers, where their order does not matter.
WHOLE_UNITS = 2.0**36


@dataclass
class Screen:
    """`estimate(rows, offsets)` is each row's responses plus `offsets`, within `margin`: [rows, filters]."""

    estimate: Callable[[Tensor, Tensor], Tensor]
    margin: Tensor


class Kernels:
    """Only `exceeding` has a result whose shape depends on the data, and only it reads a tensor back.

    `table` is [tokens, embedding], and `filters` is [groups, channels, width, embedding].
    """

    def join(self, parts: Sequence[np.ndarray], out: Tensor) -> Tensor:
        """The parts end to end, then a zero, in `out` on the host."""
        np.concatenate([*parts, [0]], out=out.numpy(), casting="unsafe")
        return out

    def lay_out(
        self, data: Tensor, sources: Tensor, starts: Tensor, lengths: Tensor, owners: Tensor, stride: int
    ) -> Tensor:
        """A row for each of `owners`: padding, but for `data[source:][:length]` at each file's start."""
        offsets = _count(len(owners) * stride, data).view(-1, stride) - starts[owners, None]
        outside = (offsets < 0) | (offsets >= lengths[owners, None])
        return (
            data[offsets.add_(sources[owners, None]).masked_fill_(outside, 0)]
            .short()
            .masked_fill_(outside, PADDING)
        )

    def embed(self, tokens: Tensor, table: Tensor) -> Tensor:
        """Not differentiable."""
        return functional.embedding(tokens.int(), table.detach())

    def window_product(self, table: Tensor, filters: Tensor) -> TensorMap:
        """The map from rows of one window each to all the filters' responses, [rows, groups * channels]."""
        weights = filters.flatten(2).flatten(0, 1)
        return partial(in_chunks, lambda rows: _product(self.embed(rows, table).flatten(1), weights))

    def window_screen(self, table: Tensor, filters: Tensor) -> Screen | None:
        """A quicker estimate of `window_product`, if there is one."""
        return None

    def gram_product(self, table: Tensor, filters: Tensor) -> TensorMap:
        """The map from rows, with one of halo, to each channel's highest response in each tile."""

        def maxima(rows: Tensor) -> Tensor:
            windows = self.embed(rows.reshape(-1), table).unfold(0, filters.shape[2], 1).transpose(1, 2)
            responses = windows[: rows[1:].numel()].flatten(1) @ filters[0].flatten(1).T
            return responses.unflatten(0, (-1, rows.shape[1])).amax(1)

        return lambda rows: in_chunks(maxima, rows, halo=1)

    def gram_offsets(
        self, tokens: Tensor, lookup: Tensor, stride: int, tiles: Tensor, channels: Tensor
    ) -> Tensor:
        """Where in each tile its channel's highest response is. `lookup` is [channels, width, tokens]."""
        width = lookup.shape[1]
        windows, places = (
            tokens.unfold(0, stride + width - 1, stride).unfold(1, width, 1),
            _count(width, tokens),
        )
        parts = [
            lookup[channel[:, None, None], places, windows[tile].long()].sum(2).argmax(1)
            for tile, channel in _split(_CHUNK_ELEMENTS // (stride * width), tiles, channels)
        ]
        return torch.cat(parts)

    def segment_max(self, values: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
        """Each column's maximum over each ascending range of rows, and the first row that has it.

        A range with nothing above minus infinity gives that, and row 0.
        """
        rows = _count(len(values), values)
        ranges = torch.searchsorted(stops, rows, right=True).clamp_max(len(stops) - 1)
        members = values.detach().masked_fill(
            ((rows < starts[ranges]) | (rows >= stops[ranges]))[:, None], -torch.inf
        )
        slots = ranges[:, None].expand_as(members)
        best = members.new_full((len(starts), values.shape[1]), -torch.inf).scatter_reduce_(
            0, slots, members, "amax"
        )
        holders = torch.where(members == best[ranges], rows[:, None], len(values) - 1)
        where = torch.full_like(best, len(values) - 1, dtype=torch.long).scatter_reduce_(
            0, slots, holders, "amin"
        )
        return best, where.masked_fill_(best == -torch.inf, 0)

    def exceeding(self, values: Tensor, limits: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
        """The row, column and range of each value above its range's limit, by column: [3, found]."""
        rows = _count(len(values), values)
        ranges = torch.searchsorted(stops, rows, right=True).clamp_max(len(stops) - 1)
        above = (values > limits[ranges]) & ((rows >= starts[ranges]) & (rows < stops[ranges]))[:, None]
        columns, rows = above.T.nonzero(as_tuple=True)
        return torch.stack([rows, columns, ranges[rows]])

    def responses(
        self, tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor
    ) -> Tensor:
        """Each pair's channel's filters on the window at its position: [pairs, groups]. Channels ascend."""
        places = _count(filters.shape[2], tokens)
        parts = [
            (functional.embedding(tokens[at[:, None] + places].int(), table) * filters[:, channel])
            .sum((2, 3))
            .T
            for at, channel in _split(_CHUNK_ELEMENTS // filters[:, 0].numel(), positions, channels)
        ]
        return torch.cat(parts)

    def responses_backward(
        self,
        tokens: Tensor,
        table: Tensor,
        filters: Tensor,
        positions: Tensor,
        channels: Tensor,
        gradient: Tensor,
    ) -> tuple[Tensor, ...]:
        """From a gradient on `responses`, those on the table and on the filters."""
        with torch.enable_grad():
            table, filters = table.detach().requires_grad_(), filters.detach().requires_grad_()
            responses = Kernels.responses(self, tokens, table, filters, positions, channels)
        return torch.autograd.grad(responses, (table, filters), gradient)

    def spread(self, filters: Tensor, gradient: Tensor, rows: Tensor, locate: Locate) -> Tensor:
        """From a gradient on the states of these rows' tiles, the one on the rows' embeddings."""
        (count, _, channels), stride, (width, size) = gradient.shape, rows.shape[1], filters.shape[2:]
        weights = filters.flatten(2).flatten(0, 1)
        if width == stride:
            return (gradient.flatten(1) @ weights).view(-1, stride, size)
        pairs = _count(count * channels, rows)
        offsets = (locate(pairs // channels, pairs % channels) % stride).view(count, 1, 1, channels)
        placed = (offsets == _count(stride, rows)[:, None, None]) * gradient[:, None]
        windows = (placed.flatten(2).flatten(0, 1) @ weights).view(-1, width, size)
        out = windows.new_zeros(rows.numel(), size)
        for place in range(width):
            out[place : place + len(windows)] += windows[:, place]
        return out.view(-1, stride, size)

    def step_bytes(self, values: Tensor, gradient: Tensor, distances: Tensor, table: Tensor) -> Tensor:
        """The byte nearest to each value's embedding, once it has gone its distance against its gradient."""
        embedding, norms = table[:BYTE_VALUES], torch.linalg.vector_norm(gradient, dim=1)
        moving = (norms > 0) & (distances != 0)
        points = self.embed(values, table) - gradient * torch.where(moving, distances / norms, 0)[:, None]
        squares = embedding.square().sum(1)
        parts = points.split(_CHUNK_ELEMENTS // BYTE_VALUES)
        nearest = torch.cat([torch.addmm(squares, part, embedding.T, alpha=-2).argmin(1) for part in parts])
        return torch.where(moving, nearest.short(), values)

    def top_blocks(
        self,
        shares: Tensor,
        owners: Tensor,
        starts: Tensor,
        lengths: Tensor,
        sizes: Tensor,
        counts: Tensor,
        most: int,
    ) -> Tensor:
        """The starts of each file's `counts` disjoint blocks of `sizes`, by falling total: [files, most].

        `shares` is [rows, stride], and `owners` has each row's file. Unused blocks start past the last token.
        """
        end, files = shares.numel(), _count(len(starts), shares)
        running = functional.pad((shares.flatten() * WHOLE_UNITS).long().cumsum(0), (1, 0))
        places, size = _count(end, shares).view_as(shares), sizes[owners, None]
        totals = (running[(places + size).clamp_max(end)] - running[:-1].view_as(shares)).float()
        barred = (places < starts[owners, None]) | (places + size > (starts + lengths)[owners, None])
        segments = torch.searchsorted(owners, files), torch.searchsorted(owners, files, right=True)
        found = []
        for number in range(most):
            highest, columns = totals.masked_fill_(barred, -torch.inf).max(1)
            row = self.segment_max(highest[:, None], *segments)[1][:, 0]
            found.append(torch.where(number < counts, row * shares.shape[1] + columns[row], end))
            barred = (places - found[-1][owners, None]).abs() < size
        return torch.stack(found, 1)


PLAIN = Kernels()


def chunk_size(tensor: Tensor) -> int:
    """How many tokens or numbers to take at a time, so that they fit the cache or keep a GPU busy."""
    return 1 << (18 if tensor.is_cpu else 22)


def chunk_rows(rows: Tensor, halo: int = 0) -> Iterator[Tensor]:
    """Runs of rows, with their halos."""
    step = max(1, chunk_size(rows) // rows.shape[1])
    return (rows[first : first + step + halo] for first in range(0, len(rows) - halo, step))


def in_chunks(encode: TensorMap, rows: Tensor, halo: int = 0) -> Tensor:
    parts = list(map(encode, chunk_rows(rows, halo)))
    return parts[0] if len(parts) == 1 else torch.cat(parts)


def has_usual_rows(table: Tensor) -> bool:
    """A user's own module may embed in any size and type."""
    return table.shape[1] == EMBEDDING_SIZE and table.dtype == torch.float32


def gram_lookup(table: Tensor, filters: Tensor) -> Tensor:
    """What each token adds to each channel at each place in a window: [tokens, width, channels]."""
    return torch.einsum("te,cpe->tpc", table, filters[0]).contiguous()


def channel_starts(channels: Tensor, filters: Tensor) -> Tensor:
    """Where each channel's pairs start among ascending `channels`, and where the last one's stop."""
    return torch.searchsorted(channels, _count(filters.shape[1] + 1, channels))


def _product(inputs: Tensor, weights: Tensor) -> Tensor:
    if weights.is_cpu and torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):
        # Torch's default BLAS leaves AVX-512 unused on AMD processors: oneDNN is over twice as fast.
        # It rearranges its second factor, so that is the one with few rows.
        return torch.ops.mkldnn._linear_pointwise(weights, inputs, None, "none", [], "").T.contiguous()
    return inputs @ weights.T


def _count(end: int, beside: Tensor) -> Tensor:
    return torch.arange(end, device=beside.device)


def _split(size: int, first: Tensor, second: Tensor) -> Iterator[tuple[Tensor, Tensor]]:
    return zip(first.split(size), second.split(size), strict=True)
