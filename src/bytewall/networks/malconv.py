"""MalConv (Raff et al. 2018): gated filters over disjoint windows, max-pooled."""

from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from bytewall.indices import Indices
from bytewall.networks.engine import kernels
from bytewall.networks.engine.kernels.plain import Screen
from bytewall.networks.engine.max_pool import MaxPoolNet, file_maxima
from bytewall.networks.engine.net import Dropout, no_dropout
from bytewall.networks.engine.packing import PADDING, Packed

# Rescoring this many (window, channel) pairs costs about what one whole window does in fp32.
_PAIRS_PER_WINDOW = 12
_FEWEST_SCREENED = 200  # windows: an estimate of any number costs about what these do in fp32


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
        gated = nn.functional.glu(states, -2)
        return (gated.relu_() if self.rectified else gated).squeeze(-2)

    def head(self, pooled: Tensor, dropout: Dropout = no_dropout) -> Tensor:
        return self.output(dropout(self.dense(pooled).relu())).squeeze(-1)

    @torch.no_grad()
    def encode(self, rows: Tensor, gain: float = 1.0) -> Tensor:
        build = kernels.of(rows).window_product
        product = self.derived((build, gain), lambda: build(self.table(gain), self.filters.detach()))
        return product(rows).unflatten(1, self.bias.shape).add_(self.bias)

    def _screen(self, packed: Packed) -> Screen | None:
        if len(packed.rows) < max(_FEWEST_SCREENED, 2 * len(packed) * self.channels / _PAIRS_PER_WINDOW):
            return None
        build = kernels.of(packed.rows).window_screen
        return self.derived(
            (build, packed.gain), lambda: build(self.table(packed.gain), self.filters.detach())
        )

    @torch.no_grad()
    def rough_states(self, packed: Packed) -> Tensor:
        if screen := self._screen(packed):
            return screen.estimate(packed.as_read(), self.bias.view(-1)).unflatten(1, self.bias.shape)
        return super().rough_states(packed)

    def winners_given(self, packed: Packed, states: Tensor) -> tuple[Tensor, Tensor]:
        """Shortlist the windows that could beat the exact leader, and decide in fp32. It uses `states` up."""
        if not (screen := self._screen(packed)):
            return super().winners_given(packed, states)
        margin = screen.margin.view_as(self.bias)
        states += margin
        if not self.rectified:  # a negative value is highest when its gate is lowest
            states[:, 1] -= 2 * margin[1] * (states[:, 0] < 0)
        ceilings = self.activate(states)
        hopes, leaders = file_maxima(packed, ceilings)
        best = self.activate(self.states_at(packed, leaders)).contiguous()
        ceilings.scatter_(0, leaders, -torch.inf)
        tiles, channels, files = kernels.of(best).exceeding(ceilings, best, *packed.layout[:2])
        # A leader above its own ceiling would show that the margin does not hold for these weights.
        if len(tiles) > _PAIRS_PER_WINDOW * len(ceilings) or bool((best > hopes).any()):
            return super().winners_given(packed, self.encode(packed.rows, packed.gain))
        exact = self.activate(self.pair_responses(packed, tiles, channels).T + self.bias[:, channels])
        slots = files * self.channels + channels
        wins = exact == best.view(-1).scatter_reduce_(0, slots, exact, "amax")[slots]
        leaders.view(-1).scatter_reduce_(0, slots[wins], tiles[wins], "amin", include_self=False)
        return best, leaders
