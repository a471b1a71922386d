"""The kernels on a CPU, compiled by Numba."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.networks.engine.kernels import cpu_loops as loops
from bytewall.networks.engine.kernels import cpu_responses
from bytewall.networks.engine.kernels.cpu_compiling import arrays
from bytewall.networks.engine.kernels.cpu_table import table_screen
from bytewall.networks.engine.kernels.plain import (
    Kernels,
    Locate,
    Screen,
    TensorMap,
    channel_starts,
    gram_lookup,
    has_usual_rows,
)
from bytewall.networks.engine.packing import BYTE_VALUES, EMBEDDING_SIZE


class NumbaKernels(Kernels):
    def __init__(self) -> None:
        # glibc keeps freed memory up to twice the largest block freed, if that is under 32 MB (mallopt(3)).
        # Without this it hands each batch's arrays back to the system, and faults them in again.
        np.empty(31 << 20, np.uint8)

    def join(self, parts: Sequence[np.ndarray], out: Tensor) -> Tensor:
        """NumPy would wait for Python's lock after each array."""
        joined = out.numpy()
        flat = [np.ascontiguousarray(part, joined.dtype) for part in parts]
        stretches = np.array([(array.ctypes.data, array.nbytes) for array in flat], np.int64).reshape(-1, 2)
        loops.join(stretches, joined[:-1].view(np.uint8))
        joined[-1] = 0
        return out

    def lay_out(
        self, data: Tensor, sources: Tensor, starts: Tensor, lengths: Tensor, owners: Tensor, stride: int
    ) -> Tensor:
        rows = data.new_empty(len(owners), stride, dtype=torch.int16)
        loops.lay_out(data, sources, starts, lengths, owners, rows)
        return rows

    def embed(self, tokens: Tensor, table: Tensor) -> Tensor:
        if not has_usual_rows(table):
            return super().embed(tokens, table)
        out = table.new_empty(*tokens.shape, EMBEDDING_SIZE)
        loops.gather(tokens.reshape(-1), _records(table), _records(out))
        return out

    def window_screen(self, table: Tensor, filters: Tensor) -> Screen | None:
        return table_screen(table, filters.flatten(0, 1))

    def gram_product(self, table: Tensor, filters: Tensor) -> TensorMap:
        channels = filters.shape[1]
        padded = functional.pad(gram_lookup(table, filters), (0, -channels % loops.LANES))
        lookups = torch.stack(padded.split(loops.LANES, 2))

        def maxima(rows: Tensor) -> Tensor:
            parts = lookups.new_empty(len(lookups), len(rows) - 1, loops.LANES)
            for lookup, part in zip(lookups, parts, strict=True):
                loops.gram_maxima(rows.reshape(-1), lookup, rows.shape[1], part)
            return parts.transpose(0, 1).flatten(1)[:, :channels]

        return maxima

    def gram_offsets(
        self, tokens: Tensor, lookup: Tensor, stride: int, tiles: Tensor, channels: Tensor
    ) -> Tensor:
        offsets = tiles.new_zeros(len(tiles))
        loops.gram_offsets(tokens, lookup, stride, tiles.contiguous(), channels.contiguous(), offsets)
        return offsets

    def segment_max(self, values: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
        best = values.new_empty(len(starts), values.shape[1])
        where = starts.new_empty(best.shape)
        loops.segment_max(values.contiguous(), starts, stops, best, where)
        return best, where

    def exceeding(self, values: Tensor, limits: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
        return torch.from_numpy(loops.exceeding(*arrays(values, limits, starts, stops)))

    def responses(
        self, tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor
    ) -> Tensor:
        out = table.new_empty(len(positions), len(filters))
        cpu_responses.responses(*_pairs(tokens, table, filters, positions, channels), out)
        return out

    def responses_backward(
        self,
        tokens: Tensor,
        table: Tensor,
        filters: Tensor,
        positions: Tensor,
        channels: Tensor,
        gradient: Tensor,
    ) -> tuple[Tensor, ...]:
        on_filters, on_tables = (
            filters.new_empty(filters.shape),
            table.new_empty(filters.shape[1], *table.shape),
        )
        inputs = _pairs(tokens, table, filters, positions, channels)
        cpu_responses.responses_backward(*inputs, gradient.contiguous(), on_filters, on_tables)
        return on_tables.sum(0), on_filters

    def spread(self, filters: Tensor, gradient: Tensor, rows: Tensor, locate: Locate) -> Tensor:
        """Few tiles win a channel, so only those with a gradient are visited."""
        (count, _, channels), stride = gradient.shape, rows.shape[1]
        offsets = rows.new_zeros(count, channels)
        if filters.shape[2] != stride:
            pairs = gradient.any(1).nonzero(as_tuple=True)
            offsets[pairs] = (locate(*pairs) % stride).short()
        out = filters.new_empty(*rows.shape, EMBEDDING_SIZE)
        loops.spread(filters.flatten(2), gradient.contiguous(), offsets, out.flatten(1))
        return out

    def step_bytes(self, values: Tensor, gradient: Tensor, distances: Tensor, table: Tensor) -> Tensor:
        if not has_usual_rows(table):
            return super().step_bytes(values, gradient, distances, table)
        out = torch.empty_like(values)
        loops.step_bytes(
            values, gradient.contiguous(), distances, table, table[:BYTE_VALUES].T.contiguous(), out
        )
        return out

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
        out = starts.new_full((len(starts), most), shares.numel())
        loops.top_blocks(shares.view(-1), starts, lengths, sizes, counts, out)
        return out


def _pairs(
    tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor
) -> list[Tensor]:
    return [
        each.contiguous() for each in (tokens, table, filters, positions, channel_starts(channels, filters))
    ]


def _records(embeddings: Tensor) -> np.ndarray:
    return embeddings.detach().numpy().reshape(-1).view(loops.EMBEDDING_ROW)
