"""Rules in ONNX's text syntax, from standard operators alone.

Bisection finds the offsets at which some string's first gram lies. At each, every length of string gets a
hash of 60 bits, which a second bisection looks up.
"""

from typing import Any

import numpy as np

from bytewall.detectors.onnx_frame import assemble
from bytewall.indices import ranges
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.ruleset import RuleSet
from bytewall.rules.strings import LONGEST

_PIECE_BYTES = 1 << 14
# A hash is a sum of (byte + 1) times a factor for its place. These are small enough that no sum overflows.
_FACTORS = np.random.default_rng(0).integers(1 << 47, size=LONGEST)

# What is not found marks a spare place, which no rule has. A token past the file's end is 256, and so
# completes no string.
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
        gram_wanted = Identity(sum8)
        {gram_search}
        hit_rows = NonZero(gram_found)
        hit_column = Transpose(hit_rows)
        hit_offsets = Add(hit_column, first)
        window_at = Add(hit_offsets, window)
        window_tokens = Gather(tokens, window_at)
        window_bytes = Cast<to=7>(window_tokens)
        window_digits = Add(window_bytes, one)
        terms = Mul(window_digits, factors)
        prefix_hashes = CumSum(terms, one)
        hash_rows = Gather<axis=1>(prefix_hashes, last_bytes)
        hash_wanted = Reshape(hash_rows, flat)
        {hash_search}
        marked = Where(hash_found, hash_place, spare_place)
        marks = ConstantOfShape<value = int32[1] {{1}}>(hash_size)
        after = ScatterElements(before, marked, marks)
    }}>(piece_count, always, none_held)
    members_held = Gather(held, members)
    running = CumSum(members_held, nothing)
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

_SEARCH = """
        {0}_size = Shape({0}_wanted)
        {0}_place0 = ConstantOfShape<value = int64[1] {{0}}>({0}_size)
        {1}
        {0}_place = Identity({0}_place{2})
        {0}_nearest = Gather({0}_table, {0}_place)
        {0}_found = Equal({0}_nearest, {0}_wanted)"""

_HALVING = """
        {0}_probe{1} = Add({0}_place{1}, {0}_half{1})
        {0}_probed{1} = Gather({0}_table, {0}_probe{1})
        {0}_is_past{1} = Greater({0}_probed{1}, {0}_wanted)
        {0}_place{2} = Where({0}_is_past{1}, {0}_place{1}, {0}_probe{1})"""


def build_graph(rules: RuleSet, threshold: float) -> bytes:
    strings = rules.strings
    integers: dict[str, Any] = {}
    lengths, digits = strings.lengths.astype(np.int64), strings.content.astype(np.int64) + 1
    hashes = np.add.reduceat(digits * _FACTORS[ranges(0 * lengths, lengths)], strings.starts)
    # A gram is an int64 whose top byte is less 128, so that no sum overflows.
    places = 256 ** np.arange(GRAM_BYTES)[:, None]
    digit_values = (np.arange(256) - 128 * (places == places[-1])) * places
    grams = sum(digit_values[byte, strings.content[strings.starts + byte]] for byte in range(GRAM_BYTES))
    searches = {
        "gram_search": _search("gram", grams, integers),
        "hash_search": _search("hash", hashes, integers),
    }

    # Bisection ends on the last of equal entries.
    table, order = integers["hash_table"], np.argsort(rules.owners, kind="stable")
    members = np.searchsorted(table, hashes[rules.members[order]], "right") - 1
    # A first rule without strings scores 0, as a file does that matches nothing.
    ends = np.cumsum([0, 0, *np.bincount(rules.owners, minlength=len(rules))])
    used_lengths = np.union1d(lengths, [GRAM_BYTES])
    integers |= {
        "tail": [GRAM_BYTES - 1],
        "piece_bytes": [_PIECE_BYTES],
        "piece_rounding": [_PIECE_BYTES - 1],
        "window": np.arange(used_lengths[-1]),
        "factors": _FACTORS[: used_lengths[-1]],
        "last_bytes": used_lengths - 1,
        "table_size": [len(table) + 1],
        "spare_place": len(table),
        "nothing": 0,
        "one": 1,
        "flat": [-1],
        "members": np.append(len(table), members),
        "starts": ends[:-1],
        "stops": ends[1:],
    }
    for byte in range(GRAM_BYTES):
        integers |= {f"offset{byte}": [byte], f"digit_values{byte}": digit_values[byte]}
    arrays = {name: np.array(value, np.int64) for name, value in integers.items()}
    arrays |= {"scales": np.append(np.float32(1), rules.scales), "always": np.array(True)}
    body = _BODY.format(bytes="".join(_BYTE.format(byte, byte + 1) for byte in range(GRAM_BYTES)), **searches)
    return assemble(rules.architecture, body, arrays, threshold, masks_header=False)


def _search(name: str, values: Any, integers: dict[str, Any]) -> str:
    """The steps that look `<name>_wanted` up among `values`. Their constants are added to `integers`."""
    distinct = np.unique(values)
    depth = max(1, len(distinct).bit_length())
    integers[f"{name}_table"] = np.pad(distinct if len(distinct) else [0], (0, 1 << depth), "edge")[
        : 1 << depth
    ]
    integers |= {f"{name}_half{step}": 1 << depth - step - 1 for step in range(depth)}
    return _SEARCH.format(
        name, "".join(_HALVING.format(name, step, step + 1) for step in range(depth)), depth
    )
