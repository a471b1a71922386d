"""MalConv (Raff et al. 2018): gated filters over disjoint windows, max-pooled."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.max_pool import MaxPoolNet
from bytewall.detectors.networks.engine.net import Dropout, no_dropout
from bytewall.detectors.networks.engine.packing import PADDING, Indices, Packed
from bytewall.detectors.networks.engine.screening import build_screen, screening_dtype

# Rescoring this many (window, channel) pairs costs about what one whole window does in fp32.
_PAIRS_PER_WINDOW = 12


class MalConv(MaxPoolNet):
    """Group 0 of `filters` is the value and group 1 the gate.

    With `pools_padding`, one all-padding window joins the pool: it stands for all the padding that other
    implementations add. The other options exist for imported models.
    """

    architecture = "malconv"
    dense_dropouts: ClassVar = {"greedyblock": 0.3}

    def __init__(
        self,
        channels: int = 128,
        width: int = 500,
        hidden: int = 128,
        rectified: bool = True,
        pools_padding: bool = True,
        max_bytes: int | None = None,
        masks_header: bool = True,
        pads_cut_tile: bool = False,
    ) -> None:
        super().__init__(2, channels, width)
        self.stride = self.period = width
        self.rectified, self.pools_padding = rectified, pools_padding
        self.max_bytes, self.masks_header, self.pads_cut_tile = max_bytes, masks_header, pads_cut_tile
        self.dense = nn.Linear(channels, hidden)
        self.output = nn.Linear(hidden, 1)
        self.embedding.data[PADDING] = 0

    def settings(self) -> dict[str, Any]:
        names = "channels", "width", "rectified", "pools_padding", "max_bytes", "masks_header"
        settings = {name: getattr(self, name) for name in names} | {"hidden": self.dense.out_features}
        # Only where it is set, because checkpoints are matched by their settings.
        return settings | ({"pads_cut_tile": True} if self.pads_cut_tile else {})

    def tile_counts(self, lengths: Indices) -> Indices:
        counts = np.maximum(1, -(-lengths // self.width) + self.pools_padding)
        if not self.max_bytes:
            return counts
        return np.minimum(counts, (self.max_bytes + self.pads_cut_tile * (self.width - 1)) // self.width)

    def activate(self, states: Tensor) -> Tensor:
        value, gate = states.unbind(-2)
        return (value.relu() if self.rectified else value) * gate.sigmoid()

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        return self.output(dropout(self.dense(pooled).relu())).squeeze(-1)

    @torch.no_grad()
    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        product = self.derived("product", lambda: kernels.product_with(self.filters.flatten(2).flatten(0, 1)))
        table = self.table(gain)
        parts = [product(kernels.embed(chunk, table).flatten(1)) for chunk in kernels.chunk_rows(rows)]
        return (
            (parts[0] if len(parts) == 1 else torch.cat(parts)).unflatten(1, self.bias.shape).add_(self.bias)
        )

    def winners(self, packed: Packed) -> tuple[Tensor, Tensor]:
        """Shortlist in low precision every window that could beat the exact leader; decide in fp32."""
        dtype = screening_dtype(packed.rows)
        if dtype is None or len(packed.rows) * _PAIRS_PER_WINDOW < 2 * len(packed) * self.channels:
            return super().winners(packed)
        ceilings = self._ceilings(packed, dtype)
        hopes, leaders = kernels.segment_max(ceilings, packed.first_rows, packed.tile_ends)
        best = self.activate(self.states_at(packed, leaders)).contiguous()
        ceilings.scatter_(0, leaders, -torch.inf)
        tiles, channels, files = kernels.exceeding(ceilings, best, packed.first_rows, packed.tile_ends)
        # A leader above its own ceiling would show that the margin does not hold for these weights.
        if len(tiles) > _PAIRS_PER_WINDOW * len(ceilings) or bool((best > hopes).any()):
            return super().winners(packed)
        exact = self.activate(self.pair_states(packed, tiles, channels))
        slots = files * self.channels + channels
        wins = exact == best.view(-1).scatter_reduce_(0, slots, exact, "amax")[slots]
        leaders.view(-1).scatter_reduce_(0, slots[wins], tiles[wins], "amin", include_self=False)
        return best, leaders

    def _ceilings(self, packed: Packed, dtype: torch.dtype) -> Tensor:
        """The most that each window's activation can be, given its low-precision estimate."""
        screen = self.derived(
            f"screen {dtype} {packed.gain}",
            lambda: build_screen(self.table(packed.gain), self.filters.flatten(0, 1), dtype),
        )
        parts = []
        for chunk in kernels.chunk_rows(packed.rows):
            estimate, margin = screen.estimate(chunk)
            states = estimate.add_(self.bias.view(-1) + margin).unflatten(1, self.bias.shape)
            if not self.rectified:  # a negative value is highest when its gate is lowest
                states[:, 1] -= 2 * margin[..., self.channels :] * (states[:, 0] < 0)
            parts.append(self.activate(states))
        return torch.cat(parts)
