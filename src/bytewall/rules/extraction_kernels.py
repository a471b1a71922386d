"""Finds and hashes the strings that `extraction` describes.

Goodware sets and models store these keys, so any change to what is found or how it is hashed spoils them.
"""

import numpy as np

from bytewall.compiling import inlined, jit
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.strings import HASH_FACTOR, LONGEST

CODE, PHRASE, TEXT = range(3)

_SHORTEST_TEXT = 11  # bytes; with these, the matcher tests only every fourth offset
_CODE_BYTES = 16
_CODE_SPACING = 16  # on average, one offset in so many starts a code string
_FEWEST_DISTINCT_BYTES = 6  # in a code string; with fewer, it is padding or a table of small numbers
_MOST_JUMPS = 1 / 2  # for each character of text; a printable run with more counts as code
RANK_FACTOR = np.uint64(0xD6E8FEB86659FD93)
_EACH_BYTE = np.uint64(0x0101010101010101)
_ODD_BYTES = np.uint64(0xFF00FF00FF00FF00)


@jit
def find_strings(content: np.ndarray, grams: np.ndarray) -> tuple[np.ndarray, ...]:
    runs, code = text_runs(content, grams), _code_offsets(grams)
    most = len(code) + (runs[:, 1] - runs[:, 0]).sum()
    offsets, lengths, sorts = np.empty(most, np.int64), np.empty(most, np.uint8), np.empty(most, np.uint8)
    count = 0
    for start, stop, width in runs:
        is_long, shortest = stop - start > LONGEST // 2 * width, _shortest(width)
        may_be_text = is_long or _stands_like_text(content, start, stop)
        while start < stop:
            end = _end_of_piece(grams, start, stop, width) if is_long else stop
            length = min(end - start, LONGEST // 2 * width)
            if length >= shortest:
                piece = content[start : start + length]
                offsets[count], lengths[count], sorts[count] = (
                    start,
                    length,
                    TEXT * (may_be_text and _is_wordlike(piece, width)),
                )
                count += 1
                for first in range(start, start + length - shortest + 1, width):
                    if _starts_word(content[first], content[first - width] if first > start else 0):
                        last = first + shortest
                        while last < start + length and not _starts_word(
                            content[last], content[last - width]
                        ):
                            last += width
                        offsets[count], lengths[count] = first, last - first
                        sorts[count] = PHRASE * (may_be_text and _is_wordlike(content[first:last], width))
                        count += last - first < length
            start = end
    run = 0
    for offset in code:
        while run < len(runs) and runs[run, 1] <= offset:
            run += 1
        is_in_text = run < len(runs) and runs[run, 0] <= offset
        offsets[count], lengths[count], sorts[count] = offset, _CODE_BYTES, CODE
        count += _is_varied(grams[offset], grams[offset + GRAM_BYTES]) & (not is_in_text)
    return keys_at(grams, offsets[:count], lengths[:count]), offsets[:count], lengths[:count], sorts[:count]


@inlined
def _shortest(width: int) -> int:
    return max(_SHORTEST_TEXT, GRAM_BYTES * width)


@jit
def text_runs(content: np.ndarray, grams: np.ndarray) -> np.ndarray:
    """A row for each run: its start, its stop, and the bytes of one character.

    A run that is long enough holds a whole gram at one of every four offsets, so only those are tested.
    """
    runs, count, at = np.empty((len(content) // GRAM_BYTES + 1, 3), np.int64), 0, 0
    while at < len(grams):
        gram = grams[np.uint64(at)]
        if _is_printable(gram):
            start, width = at, 1
        elif _is_wide(gram):
            start, width = at, 2
        elif at and _is_wide(grams[np.uint64(at - 1)]):
            start, width = at - 1, 2
        else:
            at += 4
            continue
        stop = start + GRAM_BYTES
        while start >= width and _is_character(content[start - width], content[start - 1], width):
            start -= width
        while stop + width <= len(content) and _is_character(content[stop], content[stop + width - 1], width):
            stop += width
        runs[count] = start, stop, width
        count += stop - start >= _shortest(width)
        at = (stop + 3) // 4 * 4
    return runs[:count]


@inlined
def _is_printable(gram: np.uint64) -> bool:
    """Whether all eight bytes are from 32 to 126. The top bit of each byte takes the answer for that byte."""
    top_bits = np.uint64(128) * _EACH_BYTE
    return (gram + np.uint64(96) * _EACH_BYTE) & ~(gram + _EACH_BYTE) & ~gram & top_bits == top_bits


@inlined
def _is_wide(gram: np.uint64) -> bool:
    return (gram & _ODD_BYTES == 0) & _is_printable(gram | (_ODD_BYTES & np.uint64(32) * _EACH_BYTE))


@inlined
def _is_character(first: int, last: int, width: int) -> bool:
    return (first >= 32) & (first <= 126) & ((width == 1) | (last == 0))


@inlined
def _starts_word(byte: int, before: int) -> bool:
    return _is_alphanumeric(byte) & (not _is_alphanumeric(before))


@inlined
def _is_alphanumeric(byte: int) -> bool:
    return ((byte | 32 >= 97) & (byte | 32 <= 122)) | ((byte >= 48) & (byte <= 57))


@jit
def _stands_like_text(content: np.ndarray, start: int, stop: int) -> bool:
    """It ends in a zero, or has few high bytes on one side. In compressed data, half the bytes are high."""
    if stop == len(content) or content[stop] == 0:
        return True
    return (
        min((content[max(0, start - 16) : start] > 127).sum(), (content[stop : stop + 16] > 127).sum()) <= 2
    )


@jit
def _is_wordlike(text: np.ndarray, width: int) -> bool:
    """Tables of numbers hold printable runs too.

    Those jump between letters, digits and signs, or repeat every second character.
    """
    jumps, echoes, last = -1, 0, -1
    for at in range(0, len(text), width):
        byte = text[at]
        is_lower, is_upper = (byte >= 97) & (byte <= 122), (byte >= 65) & (byte <= 90)
        kind = is_lower + 2 * is_upper + 3 * ((byte >= 48) & (byte <= 57))
        jumps += (kind != last) & ((kind != 1) | (last != 2))  # a capital may start a word
        echoes, last = echoes + (at >= 2 * width and byte == text[at - 2 * width]), kind
    return max(jumps, 2 * echoes) <= _MOST_JUMPS * len(text) / width


@inlined
def _end_of_piece(grams: np.ndarray, start: int, stop: int, width: int) -> int:
    """Go and Rust join their strings into long runs. A cut follows one gram in 32, chosen by its hash."""
    for end in range(start + width, stop, width):
        if end >= GRAM_BYTES and grams[end - GRAM_BYTES] * RANK_FACTOR >> np.uint64(59) == 0:
            return end
    return stop


@jit
def _code_offsets(grams: np.ndarray) -> np.ndarray:
    """Those whose gram has a low hash. The subtraction wraps around, which keeps out the gram of zeros."""
    offsets, count = np.empty(len(grams) + 1, np.uint32), np.uint64(0)
    limit = np.uint64(2**64 - 1) // np.uint64(_CODE_SPACING)
    for offset in range(np.uint64(max(0, len(grams) - _CODE_BYTES + GRAM_BYTES))):
        offsets[count] = offset
        count += np.uint64(grams[offset] * RANK_FACTOR - np.uint64(1) < limit)
    return offsets[:count]


@inlined
def _is_varied(first: np.uint64, second: np.uint64) -> bool:
    """Whether two grams have enough distinct bytes. Only the low six bits of each are told apart."""
    seen = np.uint64(0)
    for place in range(GRAM_BYTES):
        for gram in first, second:
            seen |= np.uint64(1) << (gram >> np.uint64(8 * place) & np.uint64(63))
    for _ in range(_FEWEST_DISTINCT_BYTES - 1):
        seen &= seen - np.uint64(1)
    return seen != 0


@jit
def keys_at(grams: np.ndarray, offsets: np.ndarray, lengths: np.ndarray) -> np.ndarray:
    keys = np.empty(len(offsets), np.uint64)
    for index, offset in enumerate(offsets):
        key, last = np.uint64(lengths[index]), offset + lengths[index] - GRAM_BYTES
        for at in range(offset, last + GRAM_BYTES, GRAM_BYTES):
            key = (key ^ grams[np.uint64(min(at, last))]) * HASH_FACTOR
            key ^= key >> np.uint64(32)
        keys[index] = key * RANK_FACTOR
    return keys
