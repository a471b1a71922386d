"""The loops behind the CPU's kernels."""

# mypy: disable-error-code="call-arg"
# An intrinsic is called without its first parameter.

from functools import reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange
from numba.core import cgutils
from numba.extending import intrinsic

from bytewall.compiling import inlined, jit
from bytewall.networks.engine.kernels.cpu_compiling import (
    Array,
    Generated,
    kernel,
    pointer_to,
)
from bytewall.networks.engine.kernels.plain import WHOLE_UNITS
from bytewall.networks.engine.packing import PADDING

# An embedding row as one record, so that a gather is one move.
EMBEDDING_ROW = np.dtype([("values", np.float32, 8)])
LANES = 64


@intrinsic
def _copy(_: Any, target: Any, address: Any) -> Generated:
    """Fill an array of bytes from an address."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = context.make_array(signature.args[0])(context, builder, arguments[0])
        source = builder.inttoptr(arguments[1], array.data.type)
        cgutils.raw_memcpy(builder, array.data, source, array.nitems, 1)

    return numba.void(target, numba.int64), generate


@jit
def join(stretches: Array, out: Array) -> None:
    """Each stretch is an address and a size."""
    for address, size in stretches:
        _copy(out[:size], address)
        out = out[size:]


@kernel
def lay_out(data: Array, sources: Array, starts: Array, lengths: Array, owners: Array, rows: Array) -> None:
    stride = rows.shape[1]
    for row in prange(len(rows)):
        file = owners[row]
        offset = np.int64(row) * stride - starts[file]
        first, end = max(0, -offset), min(stride, lengths[file] - offset)
        if end - first < stride:
            rows[row] = PADDING
        source = sources[file] + offset
        for column in range(first, end):
            rows[row, np.uint64(column)] = data[np.uint64(source + column)]


@kernel
def gather(tokens: Array, table: Array, out: Array) -> None:
    for index in prange(len(tokens)):
        out[index] = table[np.uint16(tokens[index])]


@kernel
def segment_max(values: Array, starts: Array, stops: Array, best: Array, where: Array) -> None:
    for segment in prange(len(starts)):
        top, at = best[segment], np.zeros(values.shape[1], np.int32)
        top[:] = -np.inf
        for row in range(starts[segment], stops[segment]):
            line = values[row]
            for channel in range(len(line)):
                # As maxima: a choice would become a masked store, which AMD's AVX2 does slowly.
                at[channel] = max(at[channel], np.int32(np.int32(row) * (line[channel] > top[channel])))
                top[channel] = max(top[channel], line[channel])
        for channel in range(len(at)):
            where[segment, channel] = at[channel]


@jit
def exceeding(values: Array, limits: Array, starts: Array, stops: Array) -> Array:
    firsts, hit = np.zeros(values.shape[1] + 1, np.int64), np.zeros(len(values), np.bool_)
    counts = np.zeros(values.shape[1], np.int32)
    for segment in range(len(starts)):
        limit = limits[segment]
        for row in range(starts[segment], stops[segment]):
            line, found = values[row], np.int32(0)
            for column in range(len(line)):
                above = np.int32(line[column] > limit[column])
                counts[column] += above
                found |= above
            hit[row] = found
    for column in range(len(counts)):
        firsts[column + 1] = firsts[column] + counts[column]
    out = np.empty((3, firsts[-1]), np.int64)
    for segment in range(len(starts)):
        for row in range(starts[segment], stops[segment]):
            for column in range(values.shape[1] if hit[row] else 0):
                if values[row, column] > limits[segment, column]:
                    at = firsts[column]
                    out[0, at], out[1, at], out[2, at], firsts[column] = row, column, segment, at + 1
    return out


@kernel
def spread(filters: Array, gradient: Array, offsets: Array, out: Array) -> None:
    """Each row collects from its own tile, and from the one before if its windows can reach that far."""
    (groups, channels, size), (rows, room) = filters.shape, out.shape
    for row in prange(rows):
        line, number = out[row], int(np.int64(row))  # prange counts without a sign
        line[:] = 0
        for tile in range(max(0, number - rows + len(gradient)), min(number + 1, len(gradient))):
            for group in range(groups):
                for channel in range(channels):
                    factor = gradient[tile, group, channel]
                    if factor != 0:
                        start = (tile - number) * room + 8 * offsets[tile, channel]
                        window = line[max(0, start) : max(0, start + size)]
                        weights = filters[group, channel, max(0, -start) :]
                        for index in range(len(window)):
                            window[index] += factor * weights[index]


@inlined
def _nearest(point: Array, axes: Array, squares: Array) -> int:
    a, b, c, d, e, f, g, h = point[0], point[1], point[2], point[3], point[4], point[5], point[6], point[7]
    lift = a * a + b * b + c * c + d * d + e * e + f * f + g * g + h * h
    least = np.int32(0x7FFFFFFF)
    for value in range(256):
        dot = a * axes[0, value] + b * axes[1, value] + c * axes[2, value] + d * axes[3, value]
        dot += e * axes[4, value] + f * axes[5, value] + g * axes[6, value] + h * axes[7, value]
        bits = np.float32(abs(squares[value] + lift - dot - dot)).view(np.int32)
        # Non-negative floats order as integers do: with the byte in the low bits, argmin is one min.
        least = min(least, np.int32((bits & ~0xFF) | value))
    return int(least & 0xFF)


@kernel
def step_bytes(
    values: Array, gradient: Array, distances: Array, table: Array, axes: Array, out: Array
) -> None:
    """`axes` is the byte embedding transposed, [8, 256]."""
    for group in prange(-(-len(values) // 256)):
        point, squares = np.empty(8, np.float32), np.zeros(256, np.float32)
        for axis in range(8):
            for value in range(256):
                squares[value] += axes[axis, value] * axes[axis, value]
        for index in range(256 * group, min(len(values), 256 * group + 256)):
            square = np.float32(0)
            for axis in range(8):
                square += gradient[index, axis] * gradient[index, axis]
            out[index] = values[index]
            if square > 0 and distances[index] != 0:
                factor = distances[index] / np.sqrt(square)
                for axis in range(8):
                    point[axis] = table[values[index], axis] - factor * gradient[index, axis]
                out[index] = _nearest(point, axes, squares)


@kernel
def top_blocks(shares: Array, starts: Array, lengths: Array, sizes: Array, counts: Array, out: Array) -> None:
    for file in prange(len(starts)):
        own, size = shares[starts[file] : starts[file] + lengths[file]], sizes[file]
        totals, running = np.empty(len(own) - size + 1, np.int32), np.int64(0)
        for at in range(len(own)):
            running += np.int64(own[at] * WHOLE_UNITS)
            if at >= size - 1:
                bits = np.float32(running).view(np.int32)
                totals[at - size + 1] = bits ^ (bits >> 31 & 0x7FFFFFFF)  # orders as the float does
                running -= np.int64(own[at - size + 1] * WHOLE_UNITS)
        for number in range(counts[file]):
            highest = np.int32(-(2**31))
            for at in range(len(totals)):
                highest = max(highest, totals[at])
            best = 0
            while totals[best] != highest:
                best += 1
            out[file, number] = starts[file] + best
            totals[max(0, best - size + 1) : best + size] = -(2**31)


@intrinsic
def _raise_to_sum(_: Any, best: Any, table: Any, rows: Any) -> Generated:
    """`best = maximum(best, table[rows].sum(0))` on rows of `LANES` floats, kept in vector registers.

    Numba's own vectoriser checks for overlap on every call, which halves the rate.
    """

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        lanes = ir.VectorType(ir.FloatType(), LANES)
        best_at, table_at = (
            pointer_to(context, builder, signature, arguments, number, lanes) for number in (0, 1)
        )
        indices = (builder.extract_value(arguments[2], place) for place in range(len(rows)))
        total = reduce(builder.fadd, [builder.load(builder.gep(table_at, [at]), align=4) for at in indices])
        old = builder.load(best_at, align=4)
        builder.store(builder.select(builder.fcmp_ordered(">", total, old), total, old), best_at, align=4)

    return numba.void(best, table, rows), generate


@kernel
def gram_maxima(tokens: Array, lookup: Array, stride: int, out: Array) -> None:
    """For each tile, the largest response to the 8-grams that start in it. `lookup` is [token, 8, LANES]."""
    for tile in prange(len(out)):
        best, text = out[tile], tokens[tile * stride : (tile + 1) * stride + 7]
        best[:] = -np.inf
        for at in range(stride):
            first = 8 * text[at], 8 * text[at + 1] + 1, 8 * text[at + 2] + 2, 8 * text[at + 3] + 3
            second = 8 * text[at + 4] + 4, 8 * text[at + 5] + 5, 8 * text[at + 6] + 6, 8 * text[at + 7] + 7
            _raise_to_sum(best, lookup, first + second)


@kernel
def gram_offsets(
    tokens: Array, lookup: Array, stride: int, tiles: Array, channels: Array, out: Array
) -> None:
    """`lookup` is [channels, 8, tokens] here: one channel's share fits the nearest cache."""
    for pair in prange(len(tiles)):
        text, own = tokens[tiles[pair] * stride : (tiles[pair] + 1) * stride + 7], lookup[channels[pair]]
        best = np.float32(-np.inf)
        for start in range(stride):
            total = np.float32(0)
            for offset in range(8):
                total += own[offset, np.uint16(text[np.uint32(start + offset)])]
            if total > best:
                best, out[pair] = total, start
