"""What a few intervals of limited total length can cover."""

import numpy as np

from bytewall.compiling import inlined, jit

_GROUP = 32
_TAKEN, _JOINED = 1, 2  # a point is covered; by the interval that covers the one before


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


@inlined
def _highest(values: np.ndarray) -> tuple[int, float]:
    at, top = 0, values[0]
    for index in range(1, len(values)):
        if values[index] > top:
            at, top = index, values[index]
    return at, top


@inlined
def _find_widest(ascending: np.ndarray, widest: np.ndarray) -> None:
    widest[:] = 0
    for index in range(1, len(ascending)):
        gap, place = ascending[index] - ascending[index - 1], len(widest) - 1
        while place and widest[place - 1] < gap:
            widest[place] = widest[place - 1]
            place -= 1
        widest[place] = gap


@jit
def is_coverable(points: np.ndarray, reach: int, count: int, shared: bool) -> bool:
    """Whether `count` intervals cover the points, with a length of `reach` each or, if `shared`, in all."""
    ascending = np.sort(points)
    if shared:
        return np.sort(ascending[1:] - ascending[:-1])[: max(0, len(points) - count)].sum() <= reach
    used, end = 0, ascending[0] - 1
    for point in ascending:
        if point > end:
            used, end = used + 1, point + reach
    return used <= count


@jit
def heaviest_cover(cells: np.ndarray, weights: np.ndarray, reach: int, blocks: int) -> np.ndarray:
    """Which of these ascending points `blocks` intervals cover, at best, with lengths that sum to `reach`."""
    # After some points, by blocks and length used: the best weight, and the best that covers the last one.
    best, ending = np.zeros((blocks + 1, reach + 1)), np.full((blocks + 1, reach + 1), -np.inf)
    choices, longer = np.empty((len(cells), blocks + 1, reach + 1), np.uint8), np.empty(reach + 1)
    for point in range(len(cells)):
        gap, weight = min(cells[point] - cells[max(0, point - 1)], reach + 1), weights[point]
        for used in range(blocks, 0, -1):
            fresh, covering, either, choice = best[used - 1], ending[used], best[used], choices[point, used]
            longer[:gap] = -np.inf
            shifted = longer[gap:]
            for length in range(reach + 1 - gap):
                shifted[length] = covering[length]
            for length in range(reach + 1):
                covering[length] = total = weight + max(fresh[length], longer[length])
                choice[length] = _TAKEN * (total > either[length]) + _JOINED * (
                    longer[length] > fresh[length]
                )
                either[length] = max(either[length], total)
    covered = np.zeros(len(cells), np.bool_)
    used, length, inside = blocks, reach, False
    for point in range(len(cells) - 1, -1, -1):
        if used and (inside or choices[point, used, length] & _TAKEN):
            covered[point], inside = True, choices[point, used, length] >= _JOINED
            used, length = (used, length - cells[point] + cells[point - 1]) if inside else (used - 1, length)
    return covered


@jit
def heaviest_spans(
    cells: np.ndarray, lasts: np.ndarray, weights: np.ndarray, size: int, count: int
) -> np.ndarray:
    """Which stretches `count` edits of `size` bytes touch, at best. `cells` and `lasts` both ascend."""
    held, firsts = np.zeros(len(cells)), np.zeros(len(cells), np.int64)
    first, inside = 0, 0.0
    for point in range(len(cells)):
        inside += weights[point]
        while lasts[first] <= cells[point] - size:
            inside, first = inside - weights[first], first + 1
        held[point], firsts[point] = inside, first
    best = np.zeros(len(cells) + 1)  # of the points before each, with the intervals so far
    ends_here = np.empty((count, len(cells)), np.bool_)
    for used in range(count):
        fewer = best.copy()
        for point in range(len(cells)):
            total = fewer[firsts[point]] + held[point]
            ends_here[used, point], best[point + 1] = total > best[point], max(total, best[point])
    covered, point = np.zeros(len(cells), np.bool_), len(cells) - 1
    while count and point >= 0:
        if ends_here[count - 1, point]:
            covered[firsts[point] : point + 1] = True
            point, count = firsts[point], count - 1
        point -= 1
    return covered
