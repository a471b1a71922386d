"""Each architecture in ONNX's text syntax. Tracing cannot follow the engine, whose shapes depend on data."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from bytewall.detectors.onnx_frame import assemble
from bytewall.errors import BytewallError
from bytewall.networks.avastnet import AvastNet
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.engine.net import Net
from bytewall.networks.malconv import MalConv

_PIECE_BYTES = 1 << 18  # encoded at a time, so that activations take the same memory for any file

# The net reads a whole number of steps, and `overlap` tokens more.
_PIECES = """
    rounded_up = Add(length, rounding)
    enough = Div(rounded_up, step)
    some = Max(enough, one)
    steps = Min(some, most_steps)
    stepped = Mul(steps, step)
    end = Add(stepped, overlap)
    pieces_rounded_up = Add(stepped, piece_rounding)
    piece_counts = Div(pieces_rounded_up, piece_bytes)
    piece_count = Squeeze(piece_counts)
    summaries = Loop<body = encode (int64 number, bool going) => (bool still_going, float[1, n] summary) {{
        still_going = Identity(going)
        first = Mul(number, piece_bytes)
        reach = Add(first, piece_reach)
        last = Min(reach, end)
        piece = Slice({tokens}, first, last)
        rows = Gather(embedding, piece)
        columns = Transpose(rows)
        embedded = Unsqueeze(columns, first_axis)
        {encoder}
    }}>(piece_count, always)
"""

_PADDED_AT_CUT_OFF = """
    before_cut_off = Slice(tokens, first_axis, cut_off)
    read_tokens = Pad(before_cut_off, one_more_step, padding)
"""


@dataclass(frozen=True)
class _Layers:
    encoder: str  # from `embedded` to a piece's `summary`
    head: str  # from `summaries` to `logit`
    weights: dict[str, Tensor]
    step: int
    extra_bytes: int = 0  # added to a file's length before it is rounded up to whole steps


def build_graph(net: Net, threshold: float) -> bytes:
    layers = _layers(net)
    weights = layers.weights | {"embedding": net.byte_embedding()}
    arrays = {name: tensor.detach().cpu().numpy() for name, tensor in weights.items()}
    opening, tokens = (_PADDED_AT_CUT_OFF, "read_tokens") if net.pads_cut_tile else ("", "tokens")
    body = opening + _PIECES.format(encoder=layers.encoder, tokens=tokens) + layers.head
    return assemble(net.architecture, body, arrays | _constants(net, layers), threshold, net.masks_header)


def _constants(net: Net, layers: _Layers) -> dict[str, np.ndarray]:
    piece = _PIECE_BYTES // layers.step * layers.step
    integers: dict[str, Any] = {
        "first_axis": [0],
        "one": [1],
        "step": [layers.step],
        "rounding": [layers.extra_bytes + layers.step - 1],
        "most_steps": [(net.max_bytes or 1 << 62) // layers.step],
        "overlap": [net.overlap],
        "piece_bytes": [piece],
        "piece_rounding": [piece - 1],
        "piece_reach": [piece + net.overlap],
    }
    if net.pads_cut_tile and net.max_bytes:
        steps = -(-net.max_bytes // layers.step)
        integers |= {"most_steps": [steps], "cut_off": [net.max_bytes], "one_more_step": [0, layers.step]}
    return {name: np.array(value, np.int64) for name, value in integers.items()} | {"always": np.array(True)}


def _layers(net: Net) -> _Layers:
    if isinstance(net, MalConv):
        return _malconv(net)
    if isinstance(net, AvastNet):
        return _avastnet(net)
    if isinstance(net, CertifiedNet):
        return _certified(net)
    raise BytewallError("only Bytewall's own architectures can be exported; use torch.onnx for your module")


def _malconv(net: MalConv) -> _Layers:
    encoder = f"""
        raw_value = Conv<strides=[{net.width}]>(embedded, value_filters, value_bias)
        value = {"Relu" if net.rectified else "Identity"}(raw_value)
        raw_gate = Conv<strides=[{net.width}]>(embedded, gate_filters, gate_bias)
        gate = Sigmoid(raw_gate)
        gated = Mul(value, gate)
        summary = ReduceMax<axes=[2], keepdims=0>(gated)"""
    head = """
        pooled = ReduceMax<axes=[0], keepdims=0>(summaries)
        dense = Gemm<transB=1>(pooled, dense_weight, dense_bias)
        hidden = Relu(dense)
        logit = Gemm<transB=1>(hidden, output_weight, output_bias)"""
    weights = _named(net.dense, "dense") | _named(net.output, "output")
    for group, name in enumerate(("value", "gate")):
        weights |= {f"{name}_filters": net.filters[group].mT, f"{name}_bias": net.bias[group]}
    return _Layers(encoder, head, weights, net.width, net.width * net.pools_padding)


def _certified(net: CertifiedNet) -> _Layers:
    encoder = """
        responses = Conv(embedded, filters, bias)
        summary = ReduceMax<axes=[2], keepdims=0>(responses)"""
    head = """
        pooled = ReduceMax<axes=[0], keepdims=0>(summaries)
        evidence = Sigmoid(pooled)
        weighed = MatMul(evidence, weights)
        logit = Add(weighed, offset)"""
    weights = {"filters": net.filters[0].mT, "bias": net.bias[0], "offset": net.offset}
    return _Layers(encoder, head, weights | {"weights": functional.softplus(net.weights)}, net.stride)


def _avastnet(net: AvastNet) -> _Layers:
    strides = [layer.stride[0] for layer in net.convolutions if isinstance(layer, torch.nn.Conv1d)]
    encoder = f"""
        c0 = Conv<strides=[{strides[0]}]>(embedded, conv0_weight, conv0_bias)
        r0 = Relu(c0)
        c1 = Conv<strides=[{strides[1]}]>(r0, conv1_weight, conv1_bias)
        r1 = Relu(c1)
        p1 = MaxPool<kernel_shape=[4], strides=[4]>(r1)
        c2 = Conv<strides=[{strides[2]}]>(p1, conv2_weight, conv2_bias)
        r2 = Relu(c2)
        c3 = Conv<strides=[{strides[3]}]>(r2, conv3_weight, conv3_bias)
        r3 = Relu(c3)
        summary = ReduceSum<keepdims=0>(r3, last_axis)"""
    head = """
        summed = ReduceSum<keepdims=0>(summaries, first_axis)
        windows = Cast<to=1>(steps)
        h0 = Div(summed, windows)"""
    weights = _named(net.output, "output") | {"last_axis": torch.tensor([2])}
    for at, layer in enumerate(net.convolutions):
        weights |= _named(layer, f"conv{at}")
    for at, layer in enumerate(net.dense):
        weights |= _named(layer, f"dense{at}")
        head += f" d{at} = Gemm<transB=1>(h{at}, dense{at}_weight, dense{at}_bias) h{at + 1} = Selu(d{at})"
    head += f" logit = Gemm<transB=1>(h{len(net.dense)}, output_weight, output_bias)"
    return _Layers(encoder, head, weights, net.period, -net.overlap)


def _named(layer: torch.nn.Module, name: str) -> dict[str, Tensor]:
    return {f"{name}_{kind}": tensor for kind, tensor in layer.named_parameters()}
