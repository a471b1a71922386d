"""The inner loops that find and weigh words, in Numba. `words` and `model` hold their plain definitions."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.cpython.unsafe import numbers
from numba.extending import intrinsic

from bytewall.compiling import jit
from bytewall.rules.traits.words import BEFORE, KEY_FACTOR, LOWER_CASE, OVERLAP, SHORTEST, STEM

Array = np.ndarray
_ONE = np.uint64(1)
_WINDOW = 64  # bytes that are classified at once, a bit for each
_STARTS = _WINDOW - OVERLAP  # the offsets in a window that have enough bytes around them
_RUN = 128 * _STARTS  # bytes that are copied at a time, so that windows can run over a chunk's ends
_LOWER_CASE = np.uint64(0x0101010101010101 * LOWER_CASE)


def _compare_window(context: Any, text: Any, at: Any, lowest: Any, count: Any) -> Any:
    """A bit for each of the 64 bytes from `text[at]`: whether it is one of the `count` values from `lowest`.

    Numba cannot express this, but LLVM turns it into a few vector instructions on any processor.
    """

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        window, number = ir.VectorType(ir.IntType(8), _WINDOW), ir.IntType(32)
        first = builder.gep(context.make_array(text)(context, builder, values[0]).data, [values[1]])
        loaded = builder.load(builder.bitcast(first, window.as_pointer()), align=1)

        def repeated(value: Any) -> Any:
            one = builder.insert_element(window(None), value, number(0))
            return builder.shuffle_vector(one, one, ir.VectorType(number, _WINDOW)(None))

        inside = builder.icmp_unsigned("<", builder.sub(loaded, repeated(values[2])), repeated(values[3]))
        return builder.bitcast(inside, ir.IntType(_WINDOW))

    return types.uint64(text, types.uint64, types.uint8, types.uint8), generate


_within: Any = intrinsic(_compare_window)
_trailing_zeros: Any = numbers.trailing_zeros


@jit
def _starts(letters: np.uint64, capitals: np.uint64, step: np.uint64) -> tuple[np.uint64, np.uint64]:
    """Where words start in a window, and which letters continue one."""
    continues = letters & (letters << step) & ((capitals << step) | ~capitals)
    starts = letters & ~continues & np.uint64(((1 << _STARTS) - 1) << BEFORE)
    for place in range(1, SHORTEST):
        starts &= continues >> (step * np.uint64(place))
    return starts, continues


@jit
def _key(stem: np.uint64, continues: np.uint64, step: np.uint64) -> np.uint64:
    """`stem` has the eight characters from a word's start, where `continues` also starts."""
    kept, goes_on = np.uint64((1 << 8 * SHORTEST) - 1), _ONE
    for place in range(SHORTEST, STEM):
        goes_on &= continues >> (step * np.uint64(place))
        kept |= goes_on * (np.uint64(0xFF) << np.uint64(8 * place))
    return ((stem | _LOWER_CASE) & kept) * KEY_FACTOR >> np.uint64(32)


@jit
def find_keys(chunk: Array, tail: Array) -> Array:
    text, keys = np.zeros(_RUN + _WINDOW, np.uint8), np.empty(len(chunk) // 2 + _WINDOW, np.uint32)
    found, text[:OVERLAP] = np.uint64(0), tail
    for first in range(0, len(chunk), _RUN):
        run, after_tail = chunk[first : first + _RUN], text[OVERLAP:]
        for index in range(len(run)):
            after_tail[index] = run[index]
        for at in range(0, len(run), _STARTS):
            capitals = _within(text, at, ord("A"), 26)
            letters = capitals | _within(text, at, ord("a"), 26)
            wide_letters = letters & (_within(text, at, 0, 1) >> _ONE)
            inside = (_ONE << np.uint64(BEFORE + min(len(run) - at, _STARTS))) - _ONE
            for step in (_ONE, np.uint64(2)):
                starts, continues = _starts(letters if step == _ONE else wide_letters, capitals, step)
                starts &= inside
                while starts:
                    start, stem = np.uint64(_trailing_zeros(starts)), np.uint64(0)
                    for place in range(STEM):
                        letter = text[np.uint64(at) + start + step * np.uint64(place)]
                        stem |= np.uint64(letter) << np.uint64(8 * place)
                    keys[found] = _key(stem, continues >> start, step)
                    found += _ONE
                    starts &= starts - _ONE
        for index in range(OVERLAP):
            text[index] = text[len(run) + index]
    tail[:] = text[:OVERLAP]
    return keys[:found]


@jit
def add_words(
    chunk: Array, tail: Array, seen: Array, sums: Array, words: Array, firsts: Array, terms: Array
) -> None:
    """Add to `sums` the `terms` of each of the `words` in the chunk that is not yet `seen`.

    `words` ends in a key that no other is above. `firsts` says where the keys with each prefix start.
    """
    shift = np.uint64(32 - round(np.log2(len(firsts))))
    for key in find_keys(chunk, tail):
        place = np.uint64(firsts[np.uint64(key) >> shift])
        place += np.uint64(words[place] < key)  # usually enough, and without a branch to mispredict
        while words[place] < key:
            place += _ONE
        if (words[place] == key) & ~seen[place]:
            seen[place] = True
            sums[0] += terms[place, 0]
            sums[1] += terms[place, 1]
