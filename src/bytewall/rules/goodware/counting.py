"""Counts how many files or packages hold each key, in bounded memory."""

import numpy as np

from bytewall.compiling import jit

MOST_COUNT = 255
_LOW_BYTE = np.uint64(MOST_COUNT)


class KeyCounter:
    """Past `capacity` distinct keys it forgets the rarest.

    An *entry* is a key with its count in its lowest byte.
    """

    def __init__(self, capacity: int) -> None:
        self.capacity, self.forgotten = capacity, 0
        self._entries, self._size = np.empty(capacity + capacity // 2 + 1, np.uint64), 0

    def add(self, keys: np.ndarray, count: int = 1) -> None:
        while len(keys):
            room = len(self._entries) - self._size
            some, keys = keys[:room], keys[room:]
            self._entries[self._size : self._size + len(some)] = some & ~_LOW_BYTE | np.uint64(count)
            self._size += len(some)
            if self._size == len(self._entries):
                self._compact()

    def keys(self, least: int = 1) -> np.ndarray:
        """Those that were counted at least so often. Their lowest bytes are meaningless."""
        self._compact()
        entries = self._entries[: self._size]
        return entries if least == 1 else entries[entries.astype(np.uint8) >= least]

    def _compact(self) -> None:
        entries = self._entries[: self._size]
        entries.sort()
        distinct = _add_up(entries)
        self._size = _keep_commonest(entries[:distinct], self.capacity)
        self.forgotten += distinct - self._size


@jit
def _add_up(entries: np.ndarray) -> int:
    """Join the sorted entries of each key, in place. Returns how many are left."""
    left = 0
    for entry in entries:
        if left and entries[left - 1] | _LOW_BYTE == entry | _LOW_BYTE:
            count = min((entries[left - 1] & _LOW_BYTE) + (entry & _LOW_BYTE), _LOW_BYTE)
            entries[left - 1] = entry & ~_LOW_BYTE | count
        else:
            entries[left], left = entry, left + 1
    return left


@jit
def _keep_commonest(entries: np.ndarray, capacity: int) -> int:
    """In place. Of the keys with the lowest count that stays, it keeps an even sample."""
    if len(entries) <= capacity:
        return len(entries)
    sizes, lowest, room = np.zeros(MOST_COUNT + 1, np.int64), MOST_COUNT, capacity
    for entry in entries:
        sizes[entry & _LOW_BYTE] += 1
    while sizes[lowest] <= room:
        lowest, room = lowest - 1, room - sizes[lowest]
    left = credit = 0
    for entry in entries:
        count = np.int64(entry & _LOW_BYTE)
        credit += room * (count == lowest)
        is_sampled = credit >= sizes[lowest]
        credit -= sizes[lowest] * is_sampled
        entries[left] = entry
        left += (count > lowest) | is_sampled
    return left
