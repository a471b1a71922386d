"""Chosen filters on chosen windows, forward and backward. Each step takes a whole embedding as one vector."""

# mypy: disable-error-code="call-arg"
# An intrinsic is called without its first parameter.

from collections.abc import Callable
from functools import partial, reduce
from typing import Any

import numba
import numpy as np
from llvmlite import ir
from numba import prange
from numba.core import cgutils
from numba.extending import intrinsic

from bytewall.networks.engine.kernels.cpu_compiling import (
    Array,
    Generated,
    kernel,
    pointer_to,
    repeated,
)

_ROW = ir.VectorType(ir.FloatType(), 8)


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
    """Of two filters to one window."""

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
