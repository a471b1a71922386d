"""AvastNet (Krčál et al. 2018): four strided convolutions over a byte's bits, mean-pooled."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional
from torch.utils.checkpoint import checkpoint

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.net import Dropout, Net, TensorMap, no_dropout
from bytewall.detectors.networks.engine.packing import BYTE_VALUES, Indices, Packed, distinct, ranges

# The fourth convolution's reach and step, in tiles: a tile is one output of the third.
_WINDOW_TILES, _STEP_TILES = 16, 8
_FIELD_BYTES = 8844  # what one output of the fourth convolution sees
_POOL = 4
# Autograd keeps about 200 bytes for each input byte; past this much input it recomputes instead.
_KEPT_BYTES = {"cpu": 3 << 20, "cuda": 32 << 20}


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
        shapes = (8, 48, 32, 4), (48, 96, 32, 4), (96, 128, 16, 8), (128, 192, _WINDOW_TILES, _STEP_TILES)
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
        return _WINDOW_TILES + further * _STEP_TILES

    def inner_tile_count(self, length: int) -> int:
        return int(self.tile_counts(np.array(length)))

    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        table = self.table(gain)
        return self._in_chunks(rows, lambda chunk: self._lower_layers(kernels.embed(chunk, table)))

    def encode_embedded(self, embedded: Tensor) -> Tensor:
        return self._in_chunks(embedded, self._lower_layers)

    def _in_chunks(self, rows: Tensor, encode: Callable[[Tensor], Tensor]) -> Tensor:
        parts, kept = [], 0
        for chunk in kernels.chunk_rows(rows, self.halo):
            kept += len(chunk) * self.stride
            recompute = torch.is_grad_enabled() and kept > _KEPT_BYTES[rows.device.type]
            parts.append(checkpoint(encode, chunk, use_reentrant=False) if recompute else encode(chunk))
        return torch.cat(parts).float()

    def _lower_layers(self, embedded: Tensor) -> Tensor:
        first, second, third = self.convolutions[:3]
        tiles = len(embedded) - self.halo
        # Each new input length costs a kernel compilation, so lengths are rounded up to a few sizes.
        step = 1 << max(0, len(embedded).bit_length() - 4)
        embedded = functional.pad(embedded, (0, 0, 0, 0, 0, -len(embedded) % step))
        hidden = _convolve(_convolve(embedded.flatten(0, 1), first), second, pool=_POOL)
        return _convolve(hidden, third)[:tiles]

    def _summed(self, states: Tensor, windows: Tensor, owners: Tensor, files: int) -> Tensor:
        """For each file, the fourth convolution's outputs summed, with their count as a last column."""
        fourth: Any = self.convolutions[3]
        weights = fourth.weight.transpose(1, 2).flatten(1)
        outputs = functional.linear(functional.embedding(windows, states).flatten(1), weights, fourth.bias)
        counted = functional.pad(outputs.float().relu(), (0, 1), value=1)
        return counted.new_zeros(files, counted.shape[1]).index_put((owners,), counted, accumulate=True)

    def pool(self, packed: Packed) -> Tensor:
        windows, owners = _windows(packed, np.arange(len(packed)))
        states = self.encode(packed.rows, packed.gain)
        return self._summed(states, packed.index(windows), packed.index(owners), len(packed))

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        with torch.autocast(pooled.device.type, enabled=False):
            hidden = pooled[..., :-1] / pooled[..., -1:]
            for layer in self.dense:
                hidden = dropout(functional.selu(layer(hidden)))
            return self.output(hidden).squeeze(-1)

    def readout(self, packed: Packed, states: Tensor, tiles: Indices) -> TensorMap:
        files = distinct(packed.owners(tiles))
        windows, owners = _windows(packed, files)
        edited = np.isin(windows, tiles).any(1)
        rest = self._summed(states, packed.index(windows[~edited]), packed.index(owners[~edited]), len(files))
        near = np.unique(windows[edited])
        nearby, places = states[packed.index(near)], packed.index(np.searchsorted(near, tiles))
        local = packed.index(np.searchsorted(near, windows[edited])), packed.index(owners[edited]), len(files)
        return lambda new: self.head(rest.detach() + self._summed(nearby.index_copy(0, places, new), *local))


def _windows(packed: Packed, files: Indices) -> tuple[Indices, Indices]:
    """The tiles under each output of the fourth convolution, and which of `files` it belongs to."""
    counts = (packed.tile_counts[files] - _WINDOW_TILES) // _STEP_TILES + 1
    firsts = np.repeat(packed.first_rows[files], counts) + _STEP_TILES * ranges(np.zeros_like(counts), counts)
    return firsts[:, None] + np.arange(_WINDOW_TILES), np.repeat(np.arange(len(files)), counts)


def _convolve(inputs: Tensor, layer: Any, pool: int = 1) -> Tensor:
    """A strided convolution, max-pool and ReLU on [length, channels].

    Folding each stride into the channels leaves a stride of one, whose backward pass is far quicker.
    """
    (stride,) = layer.stride
    folded = inputs[: len(inputs) // stride * stride].view(1, 1, -1, stride * inputs.shape[1])
    weights = layer.weight.transpose(1, 2).reshape(layer.out_channels, 1, -1, folded.shape[3])
    outputs = functional.conv2d(folded.permute(0, 3, 1, 2), weights.permute(0, 3, 1, 2), layer.bias)
    if pool > 1:
        outputs = functional.max_pool2d(outputs, (1, pool))
    return outputs.relu_().permute(0, 2, 3, 1).reshape(-1, layer.out_channels)
