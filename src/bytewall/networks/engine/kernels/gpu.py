"""The kernels on an NVIDIA GPU: Triton around cuBLAS. With `TRITON_INTERPRET=1` they also run on a CPU."""

# mypy: allow-untyped-defs, allow-incomplete-defs
# Triton gives annotations a meaning of its own.

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from bytewall.networks.engine.kernels.plain import (
    Kernels,
    TensorMap,
    channel_starts,
    gram_lookup,
    has_usual_rows,
)
from bytewall.networks.engine.packing import BYTE_VALUES, EMBEDDING_SIZE, PADDING

_PRODUCT_TOKENS = 1 << 23  # embedded at a time, at 48 bytes each
_HALF_RANGE = 1024  # of what is split in two fp16 halves: the low ones then stay clear of the subnormals
_GRADIENT_UNITS = 2.0**32  # in the largest term of the table's gradient

# What one program takes.
_TOKENS, _WINDOW, _ROWS, _COLUMNS, _PLACES, _STEPPED = map(tl.constexpr, (1024, 512, 128, 32, 64, 16))
_AXES, _BYTES, _PADDING, _LOWEST = map(tl.constexpr, (EMBEDDING_SIZE, BYTE_VALUES, PADDING, float("-inf")))


class TritonKernels(Kernels):
    def lay_out(
        self, data: Tensor, sources: Tensor, starts: Tensor, lengths: Tensor, owners: Tensor, stride: int
    ) -> Tensor:
        rows = data.new_empty(len(owners), stride, dtype=torch.int16)
        grid = (triton.cdiv(rows.numel(), _TOKENS.value),)
        launch(_lay_out, grid, data, sources, starts, lengths, owners, rows, rows.numel(), stride)
        return rows

    def embed(self, tokens: Tensor, table: Tensor) -> Tensor:
        if not has_usual_rows(table):
            return super().embed(tokens, table)
        out, words = table.new_empty(*tokens.shape, EMBEDDING_SIZE), table.detach().view(torch.int64)
        grid = (triton.cdiv(tokens.numel(), _TOKENS.value),)
        launch(_gather, grid, tokens, words, out.view(torch.int64), tokens.numel(), words.shape[1])
        return out

    def window_product(self, table: Tensor, filters: Tensor) -> TensorMap:
        """With both factors split in halves, one fp16 product three times as long comes close to fp32.

        The small terms come first, since each addition cuts off the sum's last bits.
        """
        high, low, table_unit = _halves(table)
        high_weights, low_weights, weight_unit = _halves(filters.flatten(2).flatten(0, 1))
        tables = torch.stack([low, high, high]).view(torch.int64)
        weights = torch.cat([high_weights, low_weights, high_weights], 1)
        unit, width = table_unit * weight_unit, filters.shape[2]

        def responses(rows: Tensor) -> Tensor:
            out, step = table.new_empty(len(rows), len(weights)), _PRODUCT_TOKENS // width
            for part, chunk in zip(out.split(step), rows.split(step), strict=True):
                halves = weights.new_empty(len(chunk), weights.shape[1])
                grid = len(chunk), triton.cdiv(width, _WINDOW.value)
                launch(_gather_halves, grid, chunk, tables, halves.view(torch.int64), width, *tables.shape)
                torch.mul(_product(halves, weights), unit, out=part)
            return out

        return responses

    def gram_product(self, table: Tensor, filters: Tensor) -> TensorMap:
        lookup, (_, channels, width, _) = gram_lookup(table, filters), filters.shape

        def maxima(rows: Tensor) -> Tensor:
            out = lookup.new_empty(len(rows) - 1, channels)
            grid = len(out), triton.cdiv(channels, _COLUMNS.value)
            launch(_gram_maxima, grid, rows, lookup, out, channels, rows.shape[1], width)
            return out

        return maxima

    def gram_offsets(
        self, tokens: Tensor, lookup: Tensor, stride: int, tiles: Tensor, channels: Tensor
    ) -> Tensor:
        out = tiles.new_empty(len(tiles))
        launch(_gram_offsets, (len(out),), tokens, lookup, tiles, channels, out, stride, *lookup.shape[1:])
        return out

    def segment_max(self, values: Tensor, starts: Tensor, stops: Tensor) -> tuple[Tensor, Tensor]:
        best = values.new_empty(len(starts), values.shape[1])
        where = starts.new_empty(best.shape)
        grid = len(starts), triton.cdiv(values.shape[1], _COLUMNS.value)
        launch(_segment_max, grid, values, starts, stops, best, where, values.shape[1])
        return best, where

    def responses(
        self, tokens: Tensor, table: Tensor, filters: Tensor, positions: Tensor, channels: Tensor
    ) -> Tensor:
        grid, groups, width = _filter_grid(filters), len(filters), filters.shape[2]
        parts = table.new_empty(len(positions), groups, grid[1])
        inputs = tokens, table, filters, positions, channel_starts(channels, filters)
        launch(_respond, grid, *inputs, parts, parts, parts, parts, len(table), width, groups, False)
        return parts.sum(2)

    def responses_backward(
        self,
        tokens: Tensor,
        table: Tensor,
        filters: Tensor,
        positions: Tensor,
        channels: Tensor,
        gradient: Tensor,
    ) -> tuple[Tensor, ...]:
        grid, groups, width = _filter_grid(filters), len(filters), filters.shape[2]
        on_filters, on_tables = torch.empty_like(filters), positions.new_zeros(*grid, *table.shape)
        # The atomic sums are of integers, so that their order cannot change them.
        scale = _GRADIENT_UNITS / (gradient.abs().max() * filters.abs().max()).clamp_min(1e-20)
        inputs = tokens, table, filters, positions, channel_starts(channels, filters)
        launch(
            _respond, grid, *inputs, gradient, on_filters, on_tables, scale, len(table), width, groups, True
        )
        return on_tables.sum((0, 1)) / scale, on_filters

    def step_bytes(self, values: Tensor, gradient: Tensor, distances: Tensor, table: Tensor) -> Tensor:
        if not has_usual_rows(table):
            return super().step_bytes(values, gradient, distances, table)
        out, grid = values.new_empty(len(values)), (triton.cdiv(len(values), _STEPPED.value),)
        launch(_step_bytes, grid, values, gradient, distances, table, out, len(values))
        return out


def launch(kernel: Any, grid: tuple[int, ...], *arguments: Any) -> None:
    """Triton takes a tensor for a bare pointer, and uses the current device. Outputs are contiguous."""
    with torch.cuda.device_of(arguments[0]):
        kernel[grid](*(each.contiguous() if torch.is_tensor(each) else each for each in arguments))


def _halves(values: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """`values` is about `(high + low) * unit`."""
    unit = values.abs().max().clamp_min(1e-15) / _HALF_RANGE
    high = (scaled := values / unit).half()
    return high, (scaled - high).half(), unit


def _product(inputs: Tensor, weights: Tensor) -> Tensor:
    if inputs.is_cpu:
        return inputs.float() @ weights.T.float()
    return torch.mm(inputs, weights.T, out_dtype=torch.float32)


def _filter_grid(filters: Tensor) -> tuple[int, int]:
    return filters.shape[1], triton.cdiv(filters.shape[2], _PLACES.value)


@triton.jit
def _lay_out(data, sources, starts, lengths, owners, tokens, count, stride: tl.constexpr):
    at = tl.program_id(0).to(tl.int64) * _TOKENS + tl.arange(0, _TOKENS)
    file = tl.load(owners + at // stride, at < count, 0)
    offset = at - tl.load(starts + file)
    inside = (offset >= 0) & (offset < tl.load(lengths + file))
    byte = tl.load(data + tl.load(sources + file) + offset, inside, 0)
    tl.store(tokens + at, tl.where(inside, byte.to(tl.int16), _PADDING), at < count)


@triton.jit
def _gather(tokens, table, out, count, words: tl.constexpr):
    """An embedding moves as 64-bit words."""
    at = tl.program_id(0).to(tl.int64) * _TOKENS + tl.arange(0, _TOKENS)[:, None]
    token, word = tl.load(tokens + at, at < count, 0).to(tl.int32), tl.arange(0, words)[None, :]
    tl.store(out + at * words + word, tl.load(table + token * words + word), at < count)


@triton.jit
def _gather_halves(
    tokens, tables, out, width: tl.constexpr, parts: tl.constexpr, values: tl.constexpr, words: tl.constexpr
):
    """A row's embeddings by each of the tables, one after the other."""
    row, place = tl.program_id(0).to(tl.int64), tl.program_id(1) * _WINDOW + tl.arange(0, _WINDOW)[:, None]
    token, word = (
        tl.load(tokens + row * width + place, place < width, 0).to(tl.int32),
        tl.arange(0, words)[None, :],
    )
    for part in tl.static_range(parts):
        embedded = tl.load(tables + (part * values + token) * words + word)
        tl.store(out + ((row * parts + part) * width + place) * words + word, embedded, place < width)


@triton.jit
def _step_bytes(values, gradient, distances, table, out, count):
    at = tl.program_id(0).to(tl.int64) * _STEPPED + tl.arange(0, _STEPPED)
    real = at < count
    value, distance = tl.load(values + at, real, 0), tl.load(distances + at, real, 0.0)
    slope = tl.load(gradient + at[:, None] * _AXES + tl.arange(0, _AXES)[None, :], real[:, None], 0.0)
    norm = tl.sqrt(tl.sum(slope * slope, 1))
    moving = (norm > 0) & (distance != 0)
    factor, excess = distance / tl.where(moving, norm, 1.0), tl.zeros((_STEPPED, _BYTES), tl.float32)
    for axis in tl.static_range(_AXES):
        point = tl.load(table + value.to(tl.int32) * _AXES + axis)
        point -= factor * tl.load(gradient + at * _AXES + axis, real, 0.0)
        byte = tl.load(table + tl.arange(0, _BYTES) * _AXES + axis)[None, :]
        excess += byte * (byte - 2 * point[:, None])  # the squared distance, less what all bytes share
    tl.store(out + at, tl.where(moving, tl.argmin(excess, 1).to(tl.int16), value), real)


@triton.jit
def _gram_maxima(tokens, lookup, out, channels, stride: tl.constexpr, width: tl.constexpr):
    tile, channel = tl.program_id(0).to(tl.int64), tl.program_id(1) * _COLUMNS + tl.arange(0, _COLUMNS)
    total, real = tl.zeros((stride, _COLUMNS), tl.float32), channel < channels
    for place in tl.static_range(width):
        token = tl.load(tokens + tile * stride + place + tl.arange(0, stride)).to(tl.int32)
        total += tl.load(
            lookup + (token[:, None] * width + place) * channels + channel[None, :], real[None, :], 0.0
        )
    tl.store(out + tile * channels + channel, tl.max(total, 0), real)


@triton.jit
def _gram_offsets(
    tokens, lookup, tiles, channels, out, stride: tl.constexpr, width: tl.constexpr, values: tl.constexpr
):
    pair, total = tl.program_id(0), tl.zeros((stride,), tl.float32)
    text, own = tokens + tl.load(tiles + pair) * stride, lookup + tl.load(channels + pair) * width * values
    for place in tl.static_range(width):
        total += tl.load(own + place * values + tl.load(text + place + tl.arange(0, stride)).to(tl.int32))
    tl.store(out + pair, tl.argmax(total, 0))


@triton.jit
def _segment_max(values, starts, stops, best, where, columns):
    segment, column = tl.program_id(0).to(tl.int64), tl.program_id(1) * _COLUMNS + tl.arange(0, _COLUMNS)
    first, end, real = tl.load(starts + segment), tl.load(stops + segment), column < columns
    top, holder = tl.full((_COLUMNS,), _LOWEST, tl.float32), tl.zeros((_COLUMNS,), tl.int64)
    while first < end:
        row = first + tl.arange(0, _ROWS)[:, None]
        block = tl.load(values + row * columns + column[None, :], (row < end) & real[None, :], _LOWEST)
        high, at = tl.max(block, 0, return_indices=True)
        holder = tl.where(high > top, first + at, holder)
        top = tl.maximum(high, top)
        first += _ROWS
    tl.store(best + segment * columns + column, top, real)
    tl.store(where + segment * columns + column, holder, real)


@triton.jit
def _respond(
    tokens, table, filters, positions, firsts, states, on_filters, on_tables, scale,
    values: tl.constexpr, width: tl.constexpr, groups: tl.constexpr, backward: tl.constexpr,
):  # fmt: skip
    """One channel and some places of its window, over all its pairs. Backward, `states` is their gradient."""
    channel, part, parts = tl.program_id(0), tl.program_id(1), tl.num_programs(1)
    group, place, axis = (
        tl.arange(0, groups),
        part * _PLACES + tl.arange(0, _PLACES)[:, None],
        tl.arange(0, _AXES)[None, :],
    )
    own = (group[:, None, None] * tl.num_programs(0) + channel) * width * _AXES + (place * _AXES + axis)[
        None, :, :
    ]
    real = place < width
    weights, on_weights = (
        tl.load(filters + own, real[None, :, :], 0.0),
        tl.zeros((groups, _PLACES, _AXES), tl.float32),
    )
    pair, end = tl.load(firsts + channel), tl.load(firsts + channel + 1)
    while pair < end:
        entry = tl.load(tokens + tl.load(positions + pair) + place, real, 0).to(tl.int32) * _AXES + axis
        embedded = tl.load(table + entry)[None, :, :]
        if backward:
            factor = tl.load(states + pair * groups + group)[:, None, None]
            on_weights += factor * embedded
            # A table for each program: with one for all, the atomic adds queue.
            on_table = on_tables + (channel * parts + part) * values * _AXES
            term = tl.sum(factor * weights, 0) * tl.load(scale)
            tl.atomic_add(on_table + entry, term.to(tl.int64), real, sem="relaxed")
        else:
            tl.store(
                states + (pair * groups + group) * parts + part, tl.sum(tl.sum(weights * embedded, 2), 1)
            )
        pair += 1
    if backward:
        tl.store(on_filters + own, on_weights, real[None, :, :])
