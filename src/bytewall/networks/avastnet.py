"""AvastNet (Krčál et al. 2018): four strided convolutions over a byte's bits, mean-pooled."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from bytewall.indices import Indices
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import TensorMap, chunk_rows
from bytewall.networks.engine.net import Dropout, Net, no_dropout
from bytewall.networks.engine.packing import BYTE_VALUES, Packed, owners_of

# A tile is one output of the third convolution, and a span the tiles under one output of the fourth.
_SPAN_TILES, _STEP_TILES = 16, 8
_FIELD_BYTES = 8844  # what one output of the fourth convolution sees
_POOL = 4
# On a CPU, the weights' gradient is four times as quick over many short strips as over one long one.
_STRIPS = 512, 128, 8  # the outputs in one, for the first two convolutions; the rows that are left over
# Autograd keeps about 200 bytes for each input byte; past this much input it recomputes instead.
_KEPT_ON_CPU, _KEPT_ON_GPU = 3 << 20, 32 << 20


class AvastNet(Net):
    architecture = "avastnet"
    dense_dropouts: ClassVar = {"greedyblock": 0.1}
    stride, halo = 512, 2
    period, overlap = 4096, _FIELD_BYTES - 4096
    mixed_precision = True
    step_lengths = (1, 1, 1, 1, 1, 0.6)  # longer ones flip every bit, and oscillate
    # Its upper filters are tied to places within 4,096 bytes, and would learn small corpora by heart.
    training_shifts = range(0, 4096, 16)
    bits: Tensor

    def __init__(self) -> None:
        super().__init__()
        bits = (torch.arange(BYTE_VALUES)[:, None] >> torch.arange(7, -1, -1)) & 1
        self.register_buffer("bits", functional.pad((2 * bits - 1) / 16, (0, 0, 0, 1)), persistent=False)
        shapes = (8, 48, 32, 4), (48, 96, 32, 4), (96, 128, 16, 8), (128, 192, _SPAN_TILES, _STEP_TILES)
        self.convolutions = nn.ModuleList(nn.Conv1d(*shape) for shape in shapes)
        self.dense = nn.ModuleList(nn.Linear(*sizes) for sizes in pairwise((192, 192, 160, 128)))
        self.output = nn.Linear(128, 1)
        for layer in self.modules():
            if isinstance(layer, nn.Conv1d | nn.Linear) and layer.bias is not None:
                nn.init.kaiming_uniform_(
                    layer.weight, nonlinearity="relu" if layer.weight.dim() == 3 else "linear"
                )
                nn.init.zeros_(layer.bias)
        next(self.parameters()).data *= 16  # makes up for the embedding's small scale

    def settings(self) -> dict[str, Any]:
        return {}

    def byte_embedding(self) -> Tensor:
        return self.bits

    def tile_counts(self, lengths: Indices) -> Indices:
        further = np.maximum(0, -(-(lengths - _FIELD_BYTES) // self.period))
        return _SPAN_TILES + further * _STEP_TILES

    def inner_tile_count(self, length: int) -> int:
        return int(self.tile_counts(np.array(length)))

    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        table = self.table(gain)
        return self._in_chunks(rows, lambda chunk: self._lower_layers(kernels.of(chunk).embed(chunk, table)))

    def encode_embedded(self, embedded: Tensor) -> Tensor:
        return self._in_chunks(embedded, self._lower_layers)

    def _in_chunks(self, rows: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        parts, kept = [], 0
        for chunk in chunk_rows(rows, self.halo):
            kept += len(chunk) * self.stride
            recompute = torch.is_grad_enabled() and kept > (_KEPT_ON_CPU if rows.is_cpu else _KEPT_ON_GPU)
            parts.append(
                checkpoint(encode, chunk, use_reentrant=False, preserve_rng_state=False)
                if recompute
                else encode(chunk)
            )
        return torch.cat(parts).float()

    def _lower_layers(self, embedded: Tensor) -> Tensor:
        first, second, third = self.convolutions[:3]
        tiles = len(embedded) - self.halo
        # Each new input length costs a kernel compilation, so lengths are rounded up to a few sizes.
        step = 1 << max(0, tiles.bit_length() - 4)
        *strips, spare = _STRIPS if self.training and embedded.is_cpu else (0, 0, 0)
        padded = functional.pad(embedded, (0, 0, 0, 0, 0, -tiles % step + spare)).flatten(0, 1)
        hidden = _convolve(_convolve(padded, first, strips[0]), second, strips[1], _POOL)
        return _convolve(hidden, third)[:tiles]

    def _summed(self, spans: Tensor, starts: Tensor, stops: Tensor) -> Tensor:
        """The fourth convolution on [spans, tiles, channels], summed over each range, and their count."""
        fourth: Any = self.convolutions[3]
        outputs = functional.linear(spans.flatten(1), fourth.weight.transpose(1, 2).flatten(1), fourth.bias)
        counted = functional.pad(outputs.relu().double(), (0, 1), value=1)
        running = functional.pad(counted, (0, 0, 1, 0)).cumsum(0)
        return (running.index_select(0, stops) - running.index_select(0, starts)).float()

    def pool(self, packed: Packed) -> Tensor:
        spans, starts, stops = _spans(packed)
        return self._summed(_take(self.encode(packed.rows, packed.gain), spans), starts, stops)

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        with torch.autocast("cpu" if pooled.is_cpu else "cuda", enabled=False):
            hidden = pooled[..., :-1] / pooled[..., -1:]
            for layer in self.dense:
                hidden = dropout(functional.selu(layer(hidden)))
            return self.output(hidden).squeeze(-1)

    def readout(self, packed: Packed, states: Tensor, tiles: Tensor) -> TensorMap:
        spans, starts, stops = _spans(packed)
        edited = packed.marks(tiles)[spans]
        near = packed.choose(edited.any(1), len(tiles) * _SPAN_TILES // _STEP_TILES)
        bounds = torch.searchsorted(near, starts), torch.searchsorted(near, stops)
        old, is_new = _take(states, spans[near]), edited[near, :, None]
        places = torch.searchsorted(tiles, spans[near]).clamp_max(len(tiles) - 1)
        rest = (self._summed(_take(states, spans), starts, stops) - self._summed(old, *bounds)).detach()
        return lambda new: self.head(
            rest + self._summed(torch.where(is_new, _take(new, places), old), *bounds)
        )


def _spans(packed: Packed) -> tuple[Tensor, Tensor, Tensor]:
    """The tiles of each span, and where each file's spans start and stop. Spare ones follow the last."""
    first_rows, tile_ends = packed.layout[:2]
    counts = (tile_ends - first_rows - _SPAN_TILES) // _STEP_TILES + 1
    starts = (stops := counts.cumsum(0)) - counts
    numbers = packed.count_to(len(packed.rows) // _STEP_TILES)
    owners = owners_of(starts, numbers)
    firsts = first_rows[owners] + _STEP_TILES * torch.minimum(numbers - starts[owners], counts[owners] - 1)
    return firsts[:, None] + packed.count_to(_SPAN_TILES), starts, stops


def _take(states: Tensor, tiles: Tensor) -> Tensor:
    """A tile lies in two spans at most, and a sum of two gradients is the same in either order."""
    return states.index_select(0, tiles.flatten()).unflatten(0, tiles.shape)


def _convolve(inputs: Tensor, layer: Any, strip: int = 0, pool: int = 1) -> Tensor:
    """A strided convolution, max-pool and ReLU on [length, channels], in whole strips of so many outputs.

    Folding each stride into the channels leaves a stride of one, whose backward pass is far quicker.
    """
    (stride,) = layer.stride
    folded = inputs[: len(inputs) // stride * stride].reshape(-1, stride * inputs.shape[1])
    weights = layer.weight.transpose(1, 2).reshape(layer.out_channels, 1, -1, folded.shape[1])
    strips = folded.unfold(0, strip + weights.shape[2] - 1, strip).mT.contiguous() if strip else folded[None]
    outputs = functional.conv2d(strips[:, None].permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2), layer.bias)
    if pool > 1:
        outputs = functional.max_pool2d(outputs, (1, pool))
    return outputs.relu_().permute(0, 2, 3, 1).reshape(-1, layer.out_channels)
