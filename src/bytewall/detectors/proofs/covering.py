"""What a few intervals of limited total length can cover."""

from functools import partial

import numpy as np

from bytewall.compiling import jit

_GROUP = 32


@jit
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


@partial(jit, inline="always")
def _highest(values: np.ndarray) -> tuple[int, float]:
    at, top = 0, values[0]
    for index in range(1, len(values)):
        if values[index] > top:
            at, top = index, values[index]
    return at, top


@partial(jit, inline="always")
def _find_widest(ascending: np.ndarray, widest: np.ndarray) -> None:
    widest[:] = 0
    for index in range(1, len(ascending)):
        gap, place = ascending[index] - ascending[index - 1], len(widest) - 1
        while place and widest[place - 1] < gap:
            widest[place] = widest[place - 1]
            place -= 1
        widest[place] = gap


@jit
def heaviest_cover(cells: np.ndarray, weights: np.ndarray, reach: int, blocks: int) -> np.ndarray:
    """Which of these weighted points `blocks` intervals cover, at best, with lengths that sum to `reach`."""
    order = np.argsort(cells)
    # After some points, by blocks and length used: the best weight, and the best that covers the last one.
    best = np.zeros((len(cells) + 1, blocks + 1, reach + 1), np.float32)
    ending = np.full_like(best, -np.inf)
    gaps = np.zeros(len(cells), np.int64)
    gaps[1:] = np.diff(cells[order])
    for point in range(len(cells)):
        gap, weight = gaps[point], np.float32(weights[order[point]])
        for used in range(1, blocks + 1):
            fresh, extended = best[point, used - 1], ending[point, used]
            covering, without, after = ending[point + 1, used], best[point, used], best[point + 1, used]
            for length in range(reach + 1):
                longer = extended[length - gap] if length >= gap else np.float32(-np.inf)
                covering[length] = weight + max(fresh[length], longer)
                after[length] = max(without[length], covering[length])
    covered = np.zeros(len(cells), np.bool_)
    used, length, inside = blocks, reach, False
    for point in range(len(cells) - 1, -1, -1):
        if inside or ending[point + 1, used, length] > best[point, used, length]:
            covered[order[point]], gap = True, gaps[point]
            inside = length >= gap and ending[point, used, length - gap] > best[point, used - 1, length]
            used, length = (used, length - gap) if inside else (used - 1, length)
    return covered


@jit
def heaviest_windows(cells: np.ndarray, weights: np.ndarray, span: int, count: int) -> float:
    """The most weight of these ascending points that `count` intervals hold, each of length `span`."""
    running = np.zeros(len(cells) + 1)
    running[1:] = np.cumsum(weights)
    firsts = np.searchsorted(cells, cells - span)
    best = np.zeros(len(cells) + 1)  # of the points before each, with the intervals so far
    for _ in range(count):
        fewer = best.copy()
        for point, first in enumerate(firsts):
            best[point + 1] = max(best[point], fewer[first] + running[point + 1] - running[first])
    return best[-1]
