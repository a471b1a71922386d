"""Estimates of a wide filter bank as sums from a table of bytes.

A token at a place adds a fixed amount to each filter, so a window costs one addition for each byte and
filter, where a product costs eight multiplications. The whole table would not fit a cache, so it is never
stored: a few places' worth are made, used on every row, and dropped. It needs only 16-bit vector
arithmetic, which LLVM turns into AVX-512, AVX2 or NEON.
"""

# mypy: disable-error-code="call-arg"
# An intrinsic is called without its first parameter.

from functools import partial
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba import prange
from numba.extending import intrinsic
from torch import Tensor

from bytewall.compiling import inlined
from bytewall.networks.engine.kernels.cpu_compiling import (
    Array,
    Generated,
    kernel,
    pointer_to,
    repeated,
)
from bytewall.networks.engine.kernels.plain import Screen
from bytewall.networks.engine.packing import DROPPED, EMBEDDING_SIZE

_TOKENS = DROPPED + 1
# The part of the table in use: 330 KB, for the second-level cache. Each 16-bit word has two filters' entries.
_PLACES, _FILTERS, _WORDS = 20, 64, 32
_LARGEST_ENTRY = 124
_MOST_RUNS = 13  # of `_PLACES` places, whose sum fits 16 bits
_MOST_ROWS = 1 << 14  # for one making of the table
_ROWS_AHEAD = 24  # whose tokens are fetched early: the hardware does not see a stride of a whole row
_SHORT_RANGE = 32767
_LOST_IN_PRODUCTS = EMBEDDING_SIZE // 2  # on average, since each is rounded down
_SIGMAS = 6

_SHORT, _INT, _LONG = map(ir.IntType, (16, 32, 64))
_SHORTS, _INTS = ir.VectorType(_SHORT, _WORDS), ir.VectorType(_INT, _WORDS)


def table_screen(table: Tensor, filters: Tensor) -> Screen | None:
    """`filters` is [filters, width, embedding]."""
    count, width, _ = filters.shape
    if width < _PLACES:
        return None
    banks, runs = -(-count // _FILTERS), -(-width // _PLACES)
    longest = torch.linalg.vector_norm(table, dim=1).max().clamp_min(1e-30)
    embedding = (table * (_SHORT_RANGE / longest)).round_().short()
    weights = embedding.new_empty(banks, runs * _PLACES, EMBEDDING_SIZE, _FILTERS)
    norms = table.new_empty(count)
    _round_weights(filters, weights, norms)
    steps = norms * (longest / _LARGEST_ENTRY)
    # Each place rounds at its own fraction of a step, so that errors are independent even where the bytes
    # and the weights repeat. Every window adds all the fractions, so they are taken off again.
    dithers = np.arange(runs * _PLACES) * 49 % 128
    dithered = steps * float((dithers - 63.5).sum() / 128)

    def estimate(rows: Tensor, offsets: Tensor) -> Tensor:
        # The sums are exact, so how the places are shared among threads does not change them.
        shares = min(runs, max(-(-runs // _MOST_RUNS), -(-torch.get_num_threads() // banks)))
        out = steps.new_empty(len(rows), count)
        for some, part in zip(rows.split(_MOST_ROWS), out.split(_MOST_ROWS), strict=True):
            sums = rows.new_empty(banks, shares, len(some), _FILTERS)
            _sum_entries(some, embedding, weights, dithers, sums)
            _to_responses(sums, runs, steps, offsets - dithered, part)
        return out

    # The second term is for the low bits that the 16-bit products lose.
    return Screen(estimate, steps * (_SIGMAS * (width / 12) ** 0.5 + width / 64))


@kernel
def _round_weights(filters: Array, weights: Array, norms: Array) -> None:
    """Scale each filter by its longest vector at any place, so that no entry can pass `_LARGEST_ENTRY`."""
    count, width, _ = filters.shape
    for index in prange(count):
        longest = np.float32(1e-30)
        for place in range(width):
            square = np.float32(0)
            for axis in range(EMBEDDING_SIZE):
                square += filters[index, place, axis] * filters[index, place, axis]
            longest = max(longest, square)
        norms[index] = np.sqrt(longest)
    scales = np.float32(_SHORT_RANGE * _LARGEST_ENTRY / 128) / norms
    runs = weights.shape[1] // _PLACES
    for task in prange(len(weights) * runs):
        bank, first = task // runs, task % runs * _PLACES
        own = weights[bank, first : first + _PLACES].reshape(-1, _FILTERS)
        own[:] = 0
        own = own[EMBEDDING_SIZE * max(0, first + _PLACES - width) :]  # the last run overlaps the one before
        for lane in range(min(_FILTERS, count - bank * _FILTERS)):
            values = filters[bank * _FILTERS + lane, first : first + _PLACES].reshape(-1)
            scale = scales[bank * _FILTERS + lane]
            for at in range(len(values)):
                own[at, lane] = np.int32(values[at] * scale)


@kernel
def _sum_entries(tokens: Array, embedding: Array, weights: Array, dithers: Array, sums: Array) -> None:
    (rows, width), runs = tokens.shape, weights.shape[1] // _PLACES
    banks, shares = sums.shape[:2]
    for task in prange(banks * shares):
        bank, share = task // shares, task % shares
        entries, own = _aligned(_PLACES * _TOKENS * _WORDS), sums[bank, share]
        own[:] = 0
        for run in range(share * runs // shares, (share + 1) * runs // shares):
            for place in range(_PLACES):
                at_place = weights[bank, run * _PLACES + place].copy()  # which the stores cannot overlap
                lift = np.int16(dithers[run * _PLACES + place] + _LOST_IN_PRODUCTS)
                for token in range(_TOKENS):
                    _make_entries(entries, place * _TOKENS + token, embedding, token, at_place, lift)
            first = min(run * _PLACES, width - _PLACES)
            for row in range(rows):
                _add_entries(own, row, entries, tokens, row * width + first, _ROWS_AHEAD * width)


@kernel
def _to_responses(sums: Array, runs: int, steps: Array, offsets: Array, out: Array) -> None:
    banks, shares, rows, _ = sums.shape
    for group in prange(-(-rows // 16)):
        totals = np.empty(banks * _FILTERS, np.int32)
        for row in range(16 * group, min(rows, 16 * group + 16)):
            totals[:] = 0
            for share in range(shares):
                lift = 128 * _PLACES * ((share + 1) * runs // shares - share * runs // shares)
                for bank in range(banks):
                    _add_unpacked(totals, bank, sums, (bank * shares + share) * rows + row, lift)
            line = out[row]
            for index in range(len(line)):
                line[index] = np.float32(totals[index]) * steps[index] + offsets[index]


@inlined
def _aligned(count: int) -> Array:
    """An entry that straddled two cache lines would cost two reads."""
    room = np.empty(count + _WORDS, np.int16)
    return room[-np.int64(room.ctypes.data) % 64 // 2 :]


def _each(value: int, kind: ir.VectorType = _SHORTS) -> ir.Constant:
    return kind([value] * _WORDS)


def _pair_at(builder: Any, vectors: Any, number: Any) -> list[Any]:
    return [
        builder.gep(vectors, [builder.add(builder.mul(number, _LONG(2)), _LONG(half))]) for half in (0, 1)
    ]


@intrinsic
def _make_entries(
    _: Any, entries: Any, at: Any, embedding: Any, token: Any, weights: Any, lift: Any
) -> Generated:
    """`entries[at]` = `(embedding[token] @ weights + lift) // 128`, as words of `256 * high + low + 128`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = partial(pointer_to, context, builder, signature, arguments)
        axes = builder.gep(array(2, _SHORT), [builder.mul(arguments[3], _LONG(EMBEDDING_SIZE))])
        halves = [repeated(builder, arguments[5], _WORDS)] * 2
        for axis in range(EMBEDDING_SIZE):
            factors = repeated(builder, builder.load(builder.gep(axes, [_LONG(axis)])), _WORDS)
            factor = builder.sext(factors, _INTS)
            for half, source in enumerate(_pair_at(builder, array(4, _SHORTS), _LONG(axis))):
                product = builder.mul(factor, builder.sext(builder.load(source, align=2), _INTS))
                halves[half] = builder.add(
                    halves[half], builder.trunc(builder.lshr(product, _each(16, _INTS)), _SHORTS)
                )
        low, high = (builder.ashr(half, _each(7)) for half in halves)
        words = builder.add(builder.shl(high, _each(8)), builder.add(low, _each(128)))
        builder.store(words, builder.gep(array(0, _SHORTS), [arguments[1]]), align=2)

    return numba.void(entries, numba.int64, embedding, numba.int64, weights, numba.int16), generate


@intrinsic
def _add_entries(_: Any, sums: Any, row: Any, entries: Any, tokens: Any, start: Any, ahead: Any) -> Generated:
    """Add the entries of `tokens[start:][:_PLACES]` to a row's sums of words and of high bytes."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = partial(pointer_to, context, builder, signature, arguments)
        own = builder.gep(array(3, _SHORT), [arguments[4]])
        later = builder.gep(own, [builder.add(arguments[5], _LONG(_PLACES - 1))])  # a prefetch cannot fault
        prefetch = ir.FunctionType(ir.VoidType(), [later.type, _INT, _INT, _INT])
        builder.call(
            builder.module.declare_intrinsic("llvm.prefetch", [later.type], prefetch),
            [later, *map(_INT, (0, 3, 1))],
        )
        totals = _pair_at(builder, array(0, _SHORTS), arguments[1])
        words, highs = (builder.load(total, align=2) for total in totals)
        for place in range(_PLACES):
            token = builder.zext(builder.load(builder.gep(own, [_LONG(place)])), _LONG)
            entry = builder.gep(array(2, _SHORTS), [builder.add(token, _LONG(_TOKENS * place))])
            word = builder.load(entry, align=2)
            words, highs = builder.add(words, word), builder.add(highs, builder.ashr(word, _each(8)))
        builder.store(words, totals[0], align=2)
        builder.store(highs, totals[1], align=2)

    return numba.void(sums, numba.int64, entries, tokens, numba.int64, numba.int64), generate


@intrinsic
def _add_unpacked(_: Any, totals: Any, bank: Any, sums: Any, row: Any, lift: Any) -> Generated:
    """Add a row's sums to a bank's totals. The low bytes' sum is what the high ones leave of the words'."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        array = partial(pointer_to, context, builder, signature, arguments)
        words, high = (builder.load(at, align=2) for at in _pair_at(builder, array(2, _SHORTS), arguments[3]))
        lifted = builder.sub(words, builder.shl(high, _each(8)))
        low = builder.sub(lifted, repeated(builder, builder.trunc(arguments[4], _SHORT), _WORDS))
        for total, half in zip(_pair_at(builder, array(0, _INTS), arguments[1]), (low, high), strict=True):
            builder.store(
                builder.add(builder.load(total, align=4), builder.sext(half, _INTS)), total, align=4
            )

    return numba.void(totals, numba.int64, sums, numba.int64, numba.int64), generate
