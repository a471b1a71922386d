"""Rules in ONNX's text syntax, from standard operators alone: each offset's gram is found by bisection."""

from typing import Any

import numpy as np

from bytewall.detectors.onnx_frame import assemble
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.ruleset import RuleSet

_PIECE_BYTES = 1 << 16

# A gram is an int64 whose top byte is less 128, so that no sum overflows.
# The table is filled up to a power of two; what is not found marks a spare place, which no rule has.
_BODY = """
    gram_count = Sub(length, tail)
    grams_rounded_up = Add(gram_count, piece_rounding)
    piece_counts = Div(grams_rounded_up, piece_bytes)
    piece_count = Squeeze(piece_counts)
    none_held = ConstantOfShape<value = int32[1] {{0}}>(table_size)
    held = Loop<body = search (int64 number, bool going, int32[t] before)
    => (bool still_going, int32[t] after) {{
        still_going = Identity(going)
        first = Mul(number, piece_bytes)
        reach = Add(first, piece_bytes)
        last = Min(reach, gram_count)
        sum0 = Identity(nothing)
        {bytes}
        piece_size = Shape(sum8)
        place0 = ConstantOfShape<value = int64[1] {{0}}>(piece_size)
        {bisection}
        nearest = Gather(table, place{depth})
        is_found = Equal(nearest, sum8)
        marked = Where(is_found, place{depth}, spare_place)
        marks = ConstantOfShape<value = int32[1] {{1}}>(piece_size)
        after = ScatterElements(before, marked, marks)
    }}>(piece_count, always, none_held)
    members_held = Gather(held, members)
    running = CumSum(members_held, first_axis)
    at_stops = Gather(running, stops)
    at_starts = Gather(running, starts)
    whole_counts = Sub(at_stops, at_starts)
    counts = Cast<to=1>(whole_counts)
    rule_scores = Div(counts, scales)
    logit = ReduceMax(rule_scores)
"""

_BYTE = """
        first{0} = Add(first, offset{0})
        last{0} = Add(last, offset{0})
        tokens{0} = Slice(tokens, first{0}, last{0})
        digits{0} = Gather(digit_values{0}, tokens{0})
        sum{1} = Add(sum{0}, digits{0})"""

_HALVING = """
        probe{0} = Add(place{0}, half{0})
        probed{0} = Gather(table, probe{0})
        is_past{0} = Greater(probed{0}, sum8)
        place{1} = Where(is_past{0}, place{0}, probe{0})"""


def build_graph(rules: RuleSet, threshold: float) -> bytes:
    grams = np.unique(rules.grams)
    depth = max(1, len(grams).bit_length())
    table = np.pad(_signed(grams), (0, (1 << depth) - len(grams)), "edge" if len(grams) else "constant")
    # Bisection ends on the last of equal entries.
    order = np.argsort(rules.owners, kind="stable")
    members = np.searchsorted(table, _signed(rules.grams[order]), "right") - 1
    # A first rule without grams scores 0, as a file does that matches nothing.
    ends = np.cumsum([0, 0, *np.bincount(rules.owners, minlength=len(rules))])
    integers: dict[str, Any] = {
        "tail": [GRAM_BYTES - 1],
        "piece_bytes": [_PIECE_BYTES],
        "piece_rounding": [_PIECE_BYTES - 1],
        "table": table,
        "table_size": [len(table) + 1],
        "spare_place": len(table),
        "first_axis": 0,
        "nothing": 0,
        "members": np.append(len(table), members),
        "starts": ends[:-1],
        "stops": ends[1:],
    }
    for byte in range(GRAM_BYTES):
        digits = np.arange(256) - 128 * (byte == GRAM_BYTES - 1)
        integers |= {f"offset{byte}": [byte], f"digit_values{byte}": digits << 8 * byte}
    integers |= {f"half{step}": len(table) >> step + 1 for step in range(depth)}
    arrays = {name: np.array(value, np.int64) for name, value in integers.items()}
    arrays |= {"scales": np.append(np.float32(1), rules.scales), "always": np.array(True)}
    body = _BODY.format(
        bytes="".join(_BYTE.format(byte, byte + 1) for byte in range(GRAM_BYTES)),
        bisection="".join(_HALVING.format(step, step + 1) for step in range(depth)),
        depth=depth,
    )
    return assemble(rules.architecture, body, arrays, threshold, masks_header=False)


def _signed(grams: np.ndarray) -> np.ndarray:
    return (grams ^ np.uint64(1 << 63)).view(np.int64)
