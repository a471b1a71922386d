"""What every ONNX export shares: the check and mask of the header before a body, and the verdict after it."""

from typing import Any

import numpy as np
import onnx

from bytewall.corpus.files import pe

OPSET = 17
_PADDING = 256

# `padded` runs past the end, so that reading the header of a short file needs no branch.
_HEADER = """
    length = Shape(content)
    bytes = Cast<to=6>(content)
    padded = Pad(bytes, room, padding)
    pointer_bytes = Gather(padded, pointer_at)
    pointer_digits = Cast<to=7>(pointer_bytes)
    pointer = MatMul(place_values, pointer_digits)
    start = Min(pointer, header_limit)
    signature_at = Add(start, signature_places)
    magic_at = Concat<axis=0>(mz_at, signature_at)
    found = Gather(padded, magic_at)
    differences = Sub(found, magic)
    mismatch = ReduceSumSquare(differences)
    has_magic = Equal(mismatch, zero_byte)
    in_reach = Less(pointer, header_limit)
    has_pointer = GreaterOrEqual(length, pointer_end)
    points = And(in_reach, has_pointer)
    has_header = And(has_magic, points)
    header_end = Add(start, header_size)
    is_whole = GreaterOrEqual(length, header_end)
    whole_header = And(has_header, is_whole)
    is_pe = Squeeze(whole_header)

    fields_at = Add(start, field_places)
    fields = Gather(padded, fields_at)
    in_file = Less(fields_at, length)
    maskable = And(has_header, masks_header)
    to_mask = And(in_file, maskable)
    masked_fields = Where(to_mask, zero_byte, fields)
    tokens = ScatterElements(padded, fields_at, masked_fields)
"""

_VERDICT = """
    score = Squeeze(logit)
    malicious = GreaterOrEqual(score, threshold)
"""


def assemble(
    architecture: str, body: str, arrays: dict[str, np.ndarray], threshold: float, masks_header: bool
) -> bytes:
    """`body` makes `logit` from `length` and `tokens`: the masked bytes as int32, then padding (256)."""
    model = onnx.parser.parse_model(f"""
        <ir_version: 8, opset_import: ["": {OPSET}], producer_name: "bytewall">
        detector (uint8[bytes] content) => (float score, bool malicious, bool is_pe) {{
            {_HEADER} {body} {_VERDICT}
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
        "header_size": [pe.FILE_HEADER_END],
        "signature_places": [0, 1, 2, 3],
        "field_places": [at + byte for at in (pe.MACHINE_OFFSET, pe.SUBSYSTEM_OFFSET) for byte in (0, 1)],
    }
    tokens: dict[str, Any] = {"padding": _PADDING, "zero_byte": 0, "magic": list(b"MZPE\0\0")}
    return {
        name: np.array(value, kind)
        for kind, values in ((np.int64, integers), (np.int32, tokens))
        for name, value in values.items()
    }
