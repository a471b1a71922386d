"""The engine's primitives: each in plain torch for any device, handed to Numba on the CPU."""

import platform
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from importlib import import_module
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.detectors.networks.engine.packing import BYTE_VALUES, EMBEDDING_SIZE, Indices, ranges

_portable = ContextVar("portable", default=False)
_CHUNK_ELEMENTS = 1 << 24


@contextmanager
def portable(enabled: bool = True) -> Iterator[None]:
    """Run on the CPU the code that a GPU runs. A tiny job also gains: it never loads Numba."""
    token = _portable.set(enabled or _portable.get())
    try:
        yield
    finally:
        _portable.reset(token)


def compiled_for(tensor: Tensor) -> Any:
    """The Numba kernels, if they serve this tensor."""
    if tensor.is_cpu and not _portable.get():
        return import_module("bytewall.detectors.networks.engine.compiled")
    return None


def embed(tokens: Tensor, table: Tensor) -> Tensor:
    row_bytes = table.shape[1] * table.element_size()
    fast = compiled_for(tokens)
    if not fast or row_bytes not in (8, 32) or (table.requires_grad and torch.is_grad_enabled()):
        return functional.embedding(tokens.int(), table)
    out = table.new_empty(*tokens.shape, table.shape[1])
    record = np.int64 if row_bytes == 8 else fast.EMBEDDING_ROW
    fast.gather(tokens.reshape(-1), _records(table, record), _records(out, record))
    return out


def _records(tensor: Tensor, record: Any) -> np.ndarray:
    return tensor.detach().numpy().reshape(-1).view(record)


def product_with(weights: Tensor) -> Callable[[Tensor], Tensor]:
    """`inputs -> inputs @ weights.T` in fp32, without autograd."""
    if weights.is_cpu and torch.backends.mkldnn.is_available() and platform.machine() in ("x86_64", "AMD64"):
        # Torch's default BLAS leaves AVX-512 unused on AMD processors: oneDNN is over twice as fast.
        arranged = torch.ops.mkldnn._reorder_linear_weight(weights.detach(), 64)
        return lambda inputs: torch.ops.mkldnn._linear_pointwise(inputs, arranged, None, "none", [], "")
    return lambda inputs: inputs @ weights.detach().T


def _range_rows(starts: Indices, stops: Indices, device: torch.device) -> tuple[Tensor, Tensor]:
    """The rows of all the ranges, and the range that each belongs to."""
    rows, owners = ranges(starts, stops - starts), np.repeat(np.arange(len(starts)), stops - starts)
    return torch.as_tensor(rows, device=device), torch.as_tensor(owners, device=device)


def segment_max(values: Tensor, starts: Indices, stops: Indices) -> tuple[Tensor, Tensor]:
    """Each column's maximum over each range of rows, and the first row that has it (-inf if empty)."""
    values = values.detach()
    best = values.new_full((len(starts), values.shape[1]), -torch.inf)
    where = torch.zeros_like(best, dtype=torch.int32)
    if fast := compiled_for(values):
        fast.segment_max(values.contiguous(), starts, stops, best, where)
        return best, where.long()
    rows, owners = _range_rows(starts, stops, values.device)
    members = values[rows]
    columns = owners[:, None].expand_as(members)
    best.scatter_reduce_(0, columns, members, "amax")
    holders = torch.where(members == best[owners], rows[:, None], len(values) - 1)
    return best, where.long().scatter_reduce_(0, columns, holders, "amin", include_self=False)


def exceeding(values: Tensor, limits: Tensor, starts: Indices, stops: Indices) -> tuple[Tensor, ...]:
    """The (row, column, range) of each value above its range's limit, by ascending column."""
    if fast := compiled_for(values):
        found = torch.from_numpy(fast.exceeding(values.numpy(), limits.numpy(), starts, stops))
    else:
        rows, owners = _range_rows(starts, stops, values.device)
        members, columns = (values[rows] > limits[owners]).nonzero(as_tuple=True)
        found = torch.stack([rows[members], columns, owners[members]], 1)
    return found[found[:, 1].argsort(stable=True)].T.contiguous().unbind()


def responses(tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor) -> Tensor:
    """Each (position, channel) pair's own filters applied at that position: [pairs, groups].

    `filters` is [groups, channels, width, embedding], and `channels` must be ascending.
    """
    if compiled_for(tokens):
        return _FusedResponses.apply(tokens, table, filters, positions, channels)
    offsets = torch.arange(filters.shape[2], device=tokens.device)
    step = _CHUNK_ELEMENTS // filters[:, 0].numel()
    parts = [
        (embed(tokens[at[:, None] + offsets], table) * filters[:, owner]).sum((2, 3)).T
        for at, owner in zip(positions.split(step), channels.split(step), strict=True)
    ]
    return torch.cat(parts)


class _FusedResponses(torch.autograd.Function):
    @staticmethod
    def forward(
        context: Any, tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor
    ) -> Tensor:
        fast = context.fast = compiled_for(tokens)
        channel_starts = np.searchsorted(channels.numpy(), np.arange(filters.shape[1] + 1))
        context.shapes = table.shape, filters.shape
        records = _records(table, fast.EMBEDDING_ROW)
        context.inputs = tokens, records, filters.detach().flatten(2), positions.contiguous(), channel_starts
        out = table.new_empty(len(positions), len(filters))
        fast.responses(*context.inputs, out)
        return out

    @staticmethod
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        table_shape, filter_shape = context.shapes
        on_filters = gradient.new_zeros(filter_shape)
        on_tables = gradient.new_zeros(filter_shape[1], *table_shape)
        context.fast.responses_backward(
            *context.inputs, gradient.contiguous(), on_filters.flatten(2), on_tables
        )
        return None, on_tables.sum(0), on_filters, None, None


def spread(filters: Tensor, positions: Tensor, channels: Tensor, gradient: Tensor, length: int) -> Tensor:
    """The transpose of `responses`: a gradient on pairs, as one on the embeddings of `length` tokens."""
    filters = filters.detach()
    out = filters.new_zeros(length, EMBEDDING_SIZE)
    if fast := compiled_for(filters):
        arrays = filters.flatten(2), positions, channels, gradient, out.view(-1)
        fast.spread(*(array.contiguous().numpy() for array in arrays))
        return out
    offsets = torch.arange(filters.shape[2], device=filters.device)
    step = _CHUNK_ELEMENTS // filters[:, 0].numel()
    for at, owner, factor in zip(
        positions.split(step), channels.split(step), gradient.split(step), strict=True
    ):
        windows = (filters[:, owner] * factor.T[:, :, None, None]).sum(0)
        out.index_put_(((at[:, None] + offsets).flatten(),), windows.flatten(0, 1), accumulate=True)
    return out


def nearest_bytes(points: Tensor, table: Tensor) -> Tensor:
    """The byte whose embedding is closest to each point."""
    embedding = table[:BYTE_VALUES].detach()
    norms = embedding.square().sum(1)
    if (fast := compiled_for(points)) and embedding.shape[1] == EMBEDDING_SIZE:
        out = points.new_empty(len(points), dtype=torch.int16)
        fast.nearest(points.contiguous(), embedding.T.contiguous(), norms, out)
        return out
    parts = points.split(_CHUNK_ELEMENTS // BYTE_VALUES)
    return torch.cat([torch.addmm(norms, part, embedding.T, alpha=-2).argmin(1) for part in parts]).short()


def chunk_rows(rows: Tensor, halo: int = 0) -> Iterator[Tensor]:
    """Runs of rows, with their halos, whose embeddings fit the cache (or keep a GPU busy)."""
    step = max(1, (1 << (18 if rows.is_cpu else 22)) // rows.shape[1])
    return (rows[first : first + step + halo] for first in range(0, len(rows) - halo, step))
