"""The loops behind the CPU's kernels."""

# mypy: disable-error-code="call-arg"
# An intrinsic is called without its first parameter.

import types
from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange
from numba.core import cgutils
from numba.extending import intrinsic

from bytewall.compiling import jit, parallel_section
from bytewall.detectors.networks.engine.kernels.plain import WHOLE_UNITS
from bytewall.detectors.networks.engine.packing import PADDING

Array = np.ndarray
Generated = tuple[Any, Callable[..., None]]  # by an intrinsic: its signature, and what writes its code
# An embedding row as one record, so that a gather is one move.
EMBEDDING_ROW = np.dtype([("values", np.float32, 8)])
LANES = 64
_ROW = ir.VectorType(ir.FloatType(), 8)
# Sums may be reordered, but infinities keep their meaning.
_REORDER = {"reassoc", "contract", "nsz"}


def arrays(*values: Any) -> list[Any]:
    return [value.numpy(force=True) if isinstance(value, torch.Tensor) else value for value in values]


def pointer_to(context: Any, builder: Any, signature: Any, arguments: Any, number: int, kind: ir.Type) -> Any:
    """In an intrinsic, the data of an array among its arguments, as items of `kind`."""
    array = context.make_array(signature.args[number])(context, builder, arguments[number])
    return builder.bitcast(array.data, kind.as_pointer())


def repeated(builder: Any, value: Any, count: int) -> Any:
    """In an intrinsic, a vector of one value."""
    first = builder.insert_element(ir.VectorType(value.type, count)(None), value, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), count)(None))


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile `function`, to run on as many threads as torch uses in the calling thread."""
    twin = types.FunctionType(function.__code__, function.__globals__)
    twin.__qualname__ += "_threaded"  # Numba's disk cache tells functions apart by name
    serial = jit(function, fastmath=_REORDER)
    threaded = jit(twin, fastmath=_REORDER, parallel=True)

    def run(*arguments: Any) -> None:
        threads = torch.get_num_threads()
        if threads == 1:
            return serial(*arrays(*arguments))
        with parallel_section(threads):
            threaded(*arrays(*arguments))
        # Starting Numba's pool resets the OpenMP thread count, which torch shares.
        if torch.get_num_threads() != threads:
            torch.set_num_threads(threads)
        return None

    return run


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


def _rows_of(context: Any, builder: Any, signature: Any, arguments: Any) -> Callable[[int, Any], Any]:
    """In an intrinsic: from an array's number among its arguments, and an index, that row of 8 floats."""
    array = partial(pointer_to, context, builder, signature, arguments)
    return lambda number, index: builder.gep(array(number, _ROW), [index])


def _multiply_add(builder: Any, total: Any, one: Any, other: Any) -> None:
    """`*total += one * other`"""
    product = builder.fmul(one, other, flags=["contract"])
    builder.store(builder.fadd(builder.load(total, align=4), product, flags=["contract"]), total, align=4)


@intrinsic
def _two_responses(_: Any, window: Any, width: Any, table: Any, first: Any, second: Any) -> Generated:
    """Of two filters to one window. Numba would take each embedding's 8 floats one by one."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        row = _rows_of(context, builder, signature, arguments)
        tokens, width = pointer_to(context, builder, signature, arguments, 0, ir.IntType(16)), arguments[1]
        # Two sums for each filter, which take turns, so that an addition need not wait for the last.
        sums = [[cgutils.alloca_once_value(builder, _ROW(None)) for _ in range(2)] for _ in range(2)]

        def add(place: Any, turn: int) -> None:
            embedding = builder.load(row(2, builder.load(builder.gep(tokens, [place]))), align=4)
            for own, number in zip(sums, (3, 4), strict=True):
                _multiply_add(builder, own[turn], embedding, builder.load(row(number, place), align=4))

        last = builder.sub(width, width.type(1))
        with cgutils.for_range_slice(builder, width.type(0), last, width.type(2)) as (place, _):
            add(place, 0)
            add(builder.add(place, width.type(1)), 1)
        with builder.if_then(builder.trunc(width, ir.IntType(1))):
            add(last, 0)
        totals = (builder.fadd(*map(builder.load, own)) for own in sums)
        lanes = ([builder.extract_element(total, width.type(lane)) for lane in range(8)] for total in totals)
        return context.make_tuple(
            builder, signature.return_type, [reduce(builder.fadd, own) for own in lanes]
        )

    return numba.types.UniTuple(numba.float32, 2)(window, numba.int64, table, first, second), generate


@kernel
def responses(
    tokens: Array, table: Array, filters: Array, positions: Array, channel_starts: Array, out: Array
) -> None:
    """For one group or two."""
    _, channels, width, _ = filters.shape
    for channel in prange(channels):
        first, second = filters[0, channel], filters[-1, channel]
        for pair in range(channel_starts[channel], channel_starts[channel + 1]):
            out[pair, 0], out[pair, -1] = _two_responses(
                tokens[positions[pair] :], width, table, first, second
            )


@intrinsic
def _pull_back_two(
    _: Any,
    window: Any,
    width: Any,
    table: Any,
    on_table: Any,
    first: Any,
    second: Any,
    on_both: Any,
    factors: Any,
) -> Generated:
    """Add what the gradients `factors` on `_two_responses` give the table, and the filters in `on_both`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        row = _rows_of(context, builder, signature, arguments)
        tokens, width = pointer_to(context, builder, signature, arguments, 0, ir.IntType(16)), arguments[1]
        factors = [repeated(builder, each, 8) for each in cgutils.unpack_tuple(builder, arguments[7])]
        on_embedding = cgutils.alloca_once(builder, _ROW)
        with cgutils.for_range(builder, width) as loop:
            token = builder.load(builder.gep(tokens, [loop.index]))
            embedding = builder.load(row(2, token), align=4)
            builder.store(_ROW(None), on_embedding)
            for number, factor, start in zip((4, 5), factors, (width.type(0), width), strict=True):
                _multiply_add(builder, on_embedding, factor, builder.load(row(number, loop.index), align=4))
                _multiply_add(builder, row(6, builder.add(start, loop.index)), factor, embedding)
            _multiply_add(builder, row(3, token), builder.load(on_embedding), _ROW([1.0] * 8))

    return numba.void(window, numba.int64, table, on_table, first, second, on_both, factors), generate


@kernel
def responses_backward(
    tokens: Array,
    table: Array,
    filters: Array,
    positions: Array,
    channel_starts: Array,
    gradient: Array,
    on_filters: Array,
    on_tables: Array,
) -> None:
    """For one group or two. Each channel has its own table, so the sum does not depend on the threads."""
    groups, channels, width, _ = filters.shape
    for channel in prange(channels):
        first, second, on_table = filters[0, channel], filters[-1, channel], on_tables[channel]
        on_both = np.zeros((2, width * 8), np.float32)
        on_table[:] = 0
        for pair in range(channel_starts[channel], channel_starts[channel + 1]):
            factors = gradient[pair, 0], gradient[pair, -1] * np.float32(groups - 1)
            if factors[0] or factors[1]:
                _pull_back_two(
                    tokens[positions[pair] :], width, table, on_table, first, second, on_both, factors
                )
        for group in range(groups):
            target, source = on_filters[group, channel].ravel(), on_both[group]
            for index in range(len(source)):
                target[index] = source[index]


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


@partial(jit, inline="always")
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
