"""IPR's four families of same-length change, on one function's bytes. None checks that behaviour is kept.

A function is `text` (its bytes) and `lengths` (of its instructions, negative for those that transfer
control). A change is made when the gradient says, to first order, that it helps.
"""

import numpy as np

from bytewall.compiling import jit

EQUIVALENT, REASSIGN, REORDER, SAVES = range(4)
_SWAPPABLE = np.array([0, 1, 2, 3, 6, 7])  # the stack and frame registers have encodings of their own

# Where an opcode names registers: in itself, in both fields of ModRM, in its r/m, or only in an address.
_IN_OPCODE, _BOTH, _RM, _ADDRESS = 1, 2, 3, 4
_FIELDS = np.zeros(256, np.uint8)
_FIELDS[0x40:0x60] = _FIELDS[0xB8:0xC0] = _IN_OPCODE
_FIELDS[[*range(0x01, 0x40, 8), *range(0x03, 0x40, 8), 0x69, 0x6B, 0x85, 0x87, 0x89, 0x8B, 0x8D]] = _BOTH
_FIELDS[[0x81, 0x83, 0x8F, 0xC1, 0xC7, 0xD1, 0xF7, 0xFF]] = _RM
_FIELDS[[*range(0x00, 0x40, 8), *range(0x02, 0x40, 8), 0x80, 0x84, 0x88, 0x8A, 0xC6, 0xF6]] = _ADDRESS


@jit
def _opcode_at(text: np.ndarray, start: int, stop: int, wide: bool) -> int:
    """Past a REX prefix that extends no register; -1 after one that does."""
    if wide and 0x40 <= text[start] <= 0x4F:
        return start + 1 if text[start] & 7 == 0 and start + 1 < stop and text[start + 1] >> 4 != 4 else -1
    return start


@jit
def _equivalent(text: np.ndarray, at: int, stop: int, choice: int) -> None:
    if stop - at < 2:
        return
    opcode, modrm = text[at], text[at + 1]
    reg, rm, direct = modrm >> 3 & 7, modrm & 7, modrm >> 6 == 3
    if opcode == 0x83 and reg in (0, 5) and text[stop - 1] != 0x80:  # add n, or subtract -n
        text[at + 1], text[stop - 1] = modrm ^ 0x28, -np.int64(text[stop - 1]) & 0xFF
    elif direct and reg == rm and opcode in (0x29, 0x2B, 0x31, 0x33):  # ways to clear a register
        text[at] = (0x29, 0x2B, 0x31, 0x33)[choice % 4]
    elif direct and reg == rm and opcode in (0x09, 0x0B, 0x21, 0x23, 0x85):  # ways to test one
        text[at] = (0x09, 0x0B, 0x21, 0x23, 0x85)[choice % 5]
    elif direct and ((opcode < 0x40 and opcode & 7 < 4) or 0x84 <= opcode <= 0x8B):  # operands the other way
        text[at], text[at + 1] = opcode if 0x84 <= opcode <= 0x87 else opcode ^ 2, 0xC0 | rm << 3 | reg


@jit
def _exchange(text: np.ndarray, at: int, shift: int, one: int, other: int) -> None:
    if text[at] >> shift & 7 in (one, other):
        text[at] ^= (one ^ other) << shift


@jit
def _reassign(text: np.ndarray, at: int, stop: int, one: int, other: int) -> None:
    fields = _FIELDS[text[at]]
    if fields == _IN_OPCODE:
        _exchange(text, at, 0, one, other)
    elif fields and at + 1 < stop:
        direct = text[at + 1] >> 6 == 3
        if fields == _BOTH:
            _exchange(text, at + 1, 3, one, other)
        if not direct and text[at + 1] & 7 == 4 and at + 2 < stop:
            _exchange(text, at + 2, 0, one, other)
            _exchange(text, at + 2, 3, one, other)
        elif not (direct and fields == _ADDRESS):
            _exchange(text, at + 1, 0, one, other)


@jit
def _swap_saves(text: np.ndarray, lengths: np.ndarray, choice: int) -> None:
    """Exchange two neighbouring pushes of the prologue, and every pair of pops that mirrors them."""
    at, one, other = 0, -1, -1
    for index in range(len(lengths) - 1):
        if lengths[index] == 1 and lengths[index + 1] == 1:
            first, second = text[at], text[at + 1]
            if one < 0 and first >> 3 == 0x0A and second >> 3 == 0x0A and choice >> (index % 16) & 1:
                one, other = first & 7, second & 7
                text[at], text[at + 1] = second, first
            elif one >= 0 and first == 0x58 + other and second == 0x58 + one:
                text[at], text[at + 1] = second, first
        at += abs(lengths[index])


@jit
def _settle(
    text: np.ndarray, trial: np.ndarray, start: int, stop: int, gradient: np.ndarray, table: np.ndarray
) -> bool:
    """Keep the trial's bytes in the range if they lower the loss to first order; else restore them."""
    change = 0.0
    for at in range(start, stop):
        if trial[at] != text[at]:
            for axis in range(table.shape[1]):
                change += gradient[at, axis] * (table[trial[at], axis] - table[text[at], axis])
    for at in range(start, stop):
        if change < 0:
            text[at] = trial[at]
        else:
            trial[at] = text[at]
    return change < 0


@jit
def rewrite_function(
    text: np.ndarray,
    lengths: np.ndarray,
    wide: bool,
    family: int,
    choice: int,
    gradient: np.ndarray,
    table: np.ndarray,
) -> None:
    trial = text.copy()
    one = _SWAPPABLE[choice % 6]
    other = _SWAPPABLE[(choice + 1 + choice // 6 % 5) % 6]
    start = 0
    for index in range(len(lengths)):
        stop = start + abs(lengths[index])
        at = _opcode_at(text, start, stop, wide)
        if family == EQUIVALENT and at >= 0:
            _equivalent(trial, at, stop, choice + index)
            _settle(text, trial, start, stop, gradient, table)
        elif family == REASSIGN and at >= 0:
            _reassign(trial, at, stop, one, other)
        elif (
            family == REORDER
            and (index + choice) % 2
            and index + 1 < len(lengths)
            and min(lengths[index], lengths[index + 1]) > 0
        ):
            first, both = lengths[index], lengths[index] + lengths[index + 1]
            for offset in range(both):
                trial[start + offset] = text[start + (offset + first) % both]
            if _settle(text, trial, start, start + both, gradient, table):
                lengths[index], lengths[index + 1] = both - first, first
        start += abs(lengths[index])
    if family == SAVES:
        _swap_saves(trial, lengths, choice)
    _settle(text, trial, 0, len(text), gradient, table)


@jit
def rewrite_functions(
    text: np.ndarray,
    lengths: np.ndarray,
    plan: np.ndarray,
    wide: bool,
    gradient: np.ndarray,
    table: np.ndarray,
) -> None:
    """A row of `plan` is a function's byte range, its instruction range, a family and a random number."""
    for start, stop, first, last, family, choice in plan:
        rewrite_function(
            text[start:stop], lengths[first:last], wide, family, choice, gradient[start:stop], table
        )
