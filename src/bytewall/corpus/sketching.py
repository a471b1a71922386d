"""A file's sketch: a MinHash of its 8-byte strings, in one pass (Li, Owen and Zhang's one permutation).

Models store sketches, so a change to these numbers is a change to the model format.
"""

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import SKETCH_BYTES

_EMPTY = np.uint64(2**64 - 1)
_FACTOR, _SALT = np.uint64(0x9FB21C651E98DF25), np.uint64(0x2545F4914F6CDD1D)
_BIN_SHIFT = np.uint64(64 - (SKETCH_BYTES - 1).bit_length())
_NOTHING = np.full(SKETCH_BYTES, _EMPTY)


class Sketcher:
    """Each string is hashed into a bin. The sketch has a byte of each bin's least hash, or 0 for none."""

    def __init__(self) -> None:
        self._least, self._sketch = _NOTHING.copy(), bytearray(SKETCH_BYTES)

    def update(self, chunk: bytes | bytearray) -> None:
        content = np.frombuffer(memoryview(chunk).toreadonly(), np.uint8)  # so that one kernel serves both
        _update(content, self._least, np.frombuffer(self._sketch, np.uint8))

    def sketch(self) -> bytes:
        return bytes(self._sketch)


@jit
def _update(content: np.ndarray, least: np.ndarray, sketch: np.ndarray) -> None:
    gram = np.uint64(0)
    for byte in content:
        gram = gram << np.uint64(8) | np.uint64(byte)
        hashed = (gram ^ _SALT) * _FACTOR
        if hashed < least[hashed >> _BIN_SHIFT]:
            least[hashed >> _BIN_SHIFT] = hashed
    for index, hashed in enumerate(least):
        if hashed != _EMPTY:
            sketch[index] = np.uint64(1) + (hashed >> np.uint64(8)) % np.uint64(255)
