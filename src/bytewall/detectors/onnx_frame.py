"""What every ONNX export shares: the check and mask of the header before a body, and the verdict after it."""

from typing import Any

import numpy as np
import onnx

from bytewall.corpus.files import layout, pe

OPSET = 17
INPUTS, OUTPUTS = ("content",), ("score", "malicious", "is_pe")
_PADDING = 256

# `padded` runs past the end, so that reading the header of a short file needs no branch.
_HEADER = """
    length = Shape(content)
    bytes = Cast<to=6>(content)
    padded = Pad(bytes, room, padding)
    pointer_bytes = Gather(padded, pointer_at)
    pointer_digits = Cast<to=7>(pointer_bytes)
    pointer = MatMul(place_values, pointer_digits)
    start = Min(pointer, length)
    signature_at = Add(start, signature_places)
    magic_at = Concat<axis=0>(mz_at, signature_at)
    found = Gather(padded, magic_at)
    differences = Sub(found, magic)
    mismatch = ReduceSumSquare(differences)
    has_magic = Equal(mismatch, zero_byte)
    in_reach = Less(pointer, loader_limit)
    has_pointer = GreaterOrEqual(length, pointer_end)
    points = And(in_reach, has_pointer)
    has_header = And(has_magic, points)
    header_end = Add(start, header_size)
    is_whole = GreaterOrEqual(length, header_end)
    whole_header = And(has_header, is_whole)

    fields_at = Add(start, field_places)
    fields = Gather(padded, fields_at)
    in_file = Less(fields_at, length)
    in_head = Less(pointer, header_limit)
    header_in_head = And(has_header, in_head)
    maskable = And(header_in_head, masks_header)
    to_mask = And(in_file, maskable)
    masked_fields = Where(to_mask, zero_byte, fields)
    tokens = ScatterElements(padded, fields_at, masked_fields)
"""

# `pe_intact` is what `HeaderWatch.defect` checks.
_LAYOUT = """
    pe_fields_at = Add(start, pe_field_places)
    pe_field_bytes = Gather(padded, pe_fields_at)
    pe_field_digits = Cast<to=7>(pe_field_bytes)
    pe_fields = MatMul(pe_field_digits, pe_short_values)
    pe_count, pe_optional_size, pe_magic = Split(pe_fields)
    pe_magic_differences = Sub(pe_magic, pe_magics)
    pe_magic_mismatch = ReduceProd(pe_magic_differences)
    pe_has_magic = Equal(pe_magic_mismatch, pe_zero)
    pe_has_room = GreaterOrEqual(pe_optional_size, pe_shortest_optional)
    pe_has_optional = And(pe_has_magic, pe_has_room)

    pe_table = Add(header_end, pe_optional_size)
    pe_table_size = Mul(pe_count, pe_entry_size)
    pe_table_end = Add(pe_table, pe_table_size)
    pe_first = Squeeze(pe_table)
    pe_stop = Squeeze(pe_table_end)
    pe_entries = Range(pe_first, pe_stop, pe_entry_size)
    pe_wanted_at = Add(pe_entry_places, pe_entries)
    pe_entries_at = Min(pe_wanted_at, length)
    pe_entry_bytes = Gather(padded, pe_entries_at)
    pe_entry_digits = Cast<to=7>(pe_entry_bytes)
    pe_entry_values = Mul(pe_entry_digits, pe_word_values)
    pe_byte0, pe_byte1, pe_byte2, pe_byte3 = Split(pe_entry_values)
    pe_low = Add(pe_byte0, pe_byte1)
    pe_high = Add(pe_byte2, pe_byte3)
    pe_words = Add(pe_low, pe_high)
    pe_used, pe_sizes, pe_offsets = Split<axis=1>(pe_words)
    pe_states_use = Greater(pe_used, pe_zero)
    pe_is_padded = Less(pe_used, pe_sizes)
    pe_use_counts = And(pe_states_use, pe_is_padded)
    pe_needed = Where(pe_use_counts, pe_used, pe_sizes)
    pe_stops = Add(pe_offsets, pe_needed)
    pe_has_offset = Greater(pe_offsets, pe_zero)
    pe_has_size = Greater(pe_sizes, pe_zero)
    pe_in_file = And(pe_has_offset, pe_has_size)
    pe_real_stops = Where(pe_in_file, pe_stops, pe_zero)
    pe_stop_list = Squeeze(pe_real_stops, pe_outer_axes)
    pe_all_stops = Concat<axis=0>(pe_table_end, pe_stop_list)
    pe_beyond = Greater(pe_all_stops, length)
    pe_beyond_flags = Cast<to=6>(pe_beyond)
    pe_any_beyond = ReduceMax(pe_beyond_flags)
    pe_is_whole = Equal(pe_any_beyond, zero_byte)
    pe_intact = And(pe_has_optional, pe_is_whole)
"""

_VERDICT = """
    score = Squeeze(logit)
    malicious = GreaterOrEqual(score, threshold)
    pe_is_judged = Or(pe_intact, malicious)
    pe_has_verdict = And(whole_header, pe_is_judged)
    is_pe = Squeeze(pe_has_verdict)
"""


def assemble(
    architecture: str, body: str, arrays: dict[str, np.ndarray], threshold: float, masks_header: bool
) -> bytes:
    """`body` makes `logit` from `length` and `tokens`: the masked bytes as int32, then padding (256)."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {OPSET}], producer_name: "bytewall">
        detector (uint8[bytes] content) => (float score, bool malicious, bool is_pe) {{
            {_HEADER} {_LAYOUT} {body} {_VERDICT}
        }}""")
    arrays = arrays | _header_constants()
    arrays |= {"threshold": np.array(threshold, np.float32), "masks_header": np.array(bool(masks_header))}
    model.graph.initializer.extend(onnx.numpy_helper.from_array(each, name) for name, each in arrays.items())
    onnx.helper.set_model_props(model, {"architecture": architecture, "threshold": repr(threshold)})
    onnx.checker.check_model(model)
    return model.SerializeToString()


def _header_constants() -> dict[str, np.ndarray]:
    integers: dict[str, Any] = {
        "room": [0, pe.HEAD_SIZE],
        "mz_at": [0, 1],
        "pointer_at": [60, 61, 62, 63],
        "pointer_end": [64],
        "place_values": [[1, 1 << 8, 1 << 16, 1 << 24]],
        "header_limit": [pe.HEADER_LIMIT],
        "loader_limit": [pe.LOADER_LIMIT],
        "header_size": [pe.FILE_HEADER_END],
        "signature_places": [0, 1, 2, 3],
        "field_places": pe.DISARMED_BYTES,
        "pe_field_places": [[at, at + 1] for at in (6, 20, 24)],
        "pe_short_values": [1, 1 << 8],
        "pe_magics": list(layout.DIRECTORIES_AT),
        "pe_zero": 0,
        "pe_shortest_optional": layout.SHORTEST_OPTIONAL_HEADER,
        "pe_entry_size": layout.SECTION.size,
        "pe_entry_places": [[[at + byte] for at in (8, 16, 20)] for byte in range(4)],
        "pe_word_values": [[[1 << 8 * byte]] for byte in range(4)],
        "pe_outer_axes": [0, 1],
    }
    tokens: dict[str, Any] = {"padding": _PADDING, "zero_byte": 0, "magic": list(b"MZPE\0\0")}
    return {
        name: np.array(value, kind)
        for kind, values in ((np.int64, integers), (np.int32, tokens))
        for name, value in values.items()
    }
