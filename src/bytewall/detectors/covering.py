"""How many of a channel's best cells a few blocks of limited total length can cover."""

import numba
import numpy as np

_GROUP = 32


@numba.njit(cache=True, nogil=True)
def first_uncovered(channels: np.ndarray, reaches: np.ndarray, blocks: int) -> np.ndarray:
    """Take each channel's cells from the highest down, until `blocks` intervals cannot cover those taken.

    The intervals' lengths (last cell minus first) may sum to a reach. The shortest cover is the cells'
    span less its `blocks - 1` widest gaps. `channels` is [channels, cells]; `reaches` ascends.
    """
    count = channels.shape[1]
    out = np.full((len(reaches), len(channels)), -1, np.int64)
    groups = (count + _GROUP - 1) // _GROUP
    left = np.empty((groups, _GROUP), np.float32)
    tops = np.empty(groups, np.float32)
    taken = np.empty(count, np.int64)
    widest = np.empty(blocks, np.int64)  # descending, with a spare place at the end
    for channel in range(len(channels)):
        left[-1] = -np.inf
        left.reshape(-1)[:count] = channels[channel]
        for group in range(groups):
            tops[group] = _highest(left[group])[1]
        reach = 0
        widest[:] = 0
        for size in range(count):
            group, top = _highest(tops)
            if top == -np.inf or reach == len(reaches):
                break
            member = _highest(left[group])[0]
            left[group, member] = -np.inf
            tops[group] = _highest(left[group])[1]
            cell, place = group * _GROUP + member, size
            while place and taken[place - 1] > cell:
                taken[place] = taken[place - 1]
                place -= 1
            taken[place] = cell
            # Splitting a gap that is not among the widest leaves them as they are.
            if not 0 < place < size or taken[place + 1] - taken[place - 1] >= widest[max(0, blocks - 2)]:
                _find_widest(taken[: size + 1], widest)
            needed = taken[size] - taken[0] - widest[:-1].sum()
            while reach < len(reaches) and needed > reaches[reach]:
                out[reach, channel] = cell
                reach += 1
    return out


@numba.njit(cache=True, nogil=True, inline="always")
def _highest(values: np.ndarray) -> tuple[int, float]:
    at, top = 0, values[0]
    for index in range(1, len(values)):
        if values[index] > top:
            at, top = index, values[index]
    return at, top


@numba.njit(cache=True, nogil=True, inline="always")
def _find_widest(ascending: np.ndarray, widest: np.ndarray) -> None:
    widest[:] = 0
    for index in range(1, len(ascending)):
        gap, place = ascending[index] - ascending[index - 1], len(widest) - 1
        while place and widest[place - 1] < gap:
            widest[place] = widest[place - 1]
            place -= 1
        widest[place] = gap
