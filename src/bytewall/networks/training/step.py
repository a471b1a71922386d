"""The loss and gradients of a part of a batch, GreedyBlock's search included.

The host draws the random numbers and plans the layout from the files' lengths. On a GPU the rest has fixed
shapes and reads nothing back, so it is captured once for each of a few sizes and then replayed.
"""

from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from bytewall.attacks.suite import LARGEST_TARGET
from bytewall.networks.certified import CertifiedNet
from bytewall.networks.devices import has_fast_bf16
from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.engine.max_pool import MaxPoolNet
from bytewall.networks.engine.net import Net
from bytewall.networks.engine.packing import Layout, Packed, send
from bytewall.networks.training import _augmentations as augmentations
from bytewall.networks.training.batches import Part
from bytewall.networks.training.bound import bound_losses, losses
from bytewall.networks.training.graphs import Graphs
from bytewall.networks.training.noise import DRAWS, Noise, Patterns
from bytewall.networks.training.settings import NetworkSettings

# Sizes are rounded up to so many for each doubling: the batch's rows, and those that GreedyBlock searches.
_SIZES, _SEARCHED_SIZES = 4, 1
_FEWEST_TOKENS = 1 << 18


class Step:
    def __init__(self, net: Net, settings: NetworkSettings) -> None:
        self.net, self.settings, self.patterns = net, settings, Patterns(net, settings)
        self.weights = [weight for weight in net.parameters() if weight.requires_grad]
        self.augment_on_host = augmentations.HostAugmentation(net, settings)
        self.half_precision = net.mixed_precision and has_fast_bf16(net.device)
        self.on_bound = isinstance(net, CertifiedNet) and bool(settings.bound_budget)
        # The proof runs on the host, so training on the bound waits for it in each step.
        self.graphs = Graphs.on(net.device) if net.capturable and not self.on_bound else None

    def __call__(self, part: Part, number: int, threshold: float) -> tuple[Tensor, ...]:
        """The part's share of the mean loss, then of each weight's gradient. Valid until the next call."""
        net, settings = self.net, self.settings
        rng = np.random.default_rng([settings.seed, number, 1])
        draws = rng.integers(1 << 40, size=(2 + DRAWS, settings.batch_size or 1))[:, part.places]
        chosen = part.sound & (part.places < augmentations.augmented_count(settings))
        chosen &= part.raw.lengths <= LARGEST_TARGET
        raw = part.raw
        if settings.method != "greedyblock" and chosen.any():
            with self._autocast():
                raw = self.augment_on_host(part, chosen, threshold, number)
            chosen[:] = False
        block_counts = 1 + draws[0] % augmentations.SEARCH.most_blocks
        block_sizes = chosen * (settings.budget * raw.lengths).astype(np.int64) // block_counts
        order, searched = np.argsort(block_sizes == 0, kind="stable"), int(np.count_nonzero(block_sizes))

        raw, shifts = raw.select(order), net.training_shifts or range(1)
        fields, row_ends = net.plan(raw.lengths, shifts.start + shifts.step * (draws[1, order] % len(shifts)))
        searched_rows = self._room(int(row_ends[searched - 1]), _SEARCHED_SIZES) if searched else 0
        packed = net.lay_out(raw, fields, max(searched_rows, self._room(int(row_ends[-1]), _SIZES)))
        integers = np.vstack([block_counts, block_sizes, draws[2:]])
        reals = np.array([part.malicious, part.sound, np.full(len(order), threshold)], np.float32)
        by_file = (send(each.take(order, 1), net.device) for each in (integers, reals))
        inputs = packed.rows, torch.stack(packed.layout), *by_file
        work = partial(self._gradients, searched, searched_rows, raw.masked, number)
        return self.graphs.run((searched, searched_rows), work, inputs) if self.graphs else work(*inputs)

    def _room(self, rows: int, sizes: int) -> int:
        if not self.graphs:
            return rows
        rows = max(rows, _FEWEST_TOKENS // self.net.stride)
        unit = max(1, (1 << (rows.bit_length() - 1)) // sizes)
        return -(-rows // unit) * unit

    def _autocast(self) -> torch.autocast:
        kind = "cuda" if self.net.device.type == "cuda" else "cpu"
        return torch.autocast(kind, torch.bfloat16, enabled=self.half_precision, cache_enabled=False)

    def _gradients(
        self, searched: int, searched_rows: int, masked: list[list[int]], number: int, *inputs: Tensor
    ) -> tuple[Tensor, ...]:
        """The first `searched` files are rewritten. Only the uncaptured bound uses `masked` and `number`."""
        net, settings = self.net, self.settings
        rows, fields, integers, (malicious, weights, thresholds) = inputs
        packed = Packed(rows, Layout(*fields), masked, fixed_shapes=bool(self.graphs))  # already cut off
        noise = Noise(self.patterns, integers[2:])
        net.weights_changed()  # a replay must derive its own forms of them
        with self._autocast():
            if searched:
                files = self._open(packed, searched, searched_rows)
                blocks = augmentations.Blocks(integers[0, :searched], integers[1, :searched], settings.budget)
                signs = 2 * malicious[:searched] - 1
                augmentations.greedy_block(files, blocks, signs, thresholds[:searched], noise)
            noise.drop_inputs(packed)
            net.train()
            dropout = noise.dense_dropout()
            if self.on_bound and isinstance(net, CertifiedNet):
                each = bound_losses(net, packed, malicious, dropout, settings.bound_budget, number)
            else:
                each = losses(net.head(net.pool(packed), dropout), malicious)
            loss = (each * weights).sum() / (settings.batch_size or 1)
        gradients = torch.autograd.grad(loss, self.weights, materialize_grads=True)
        net.eval()
        net.weights_changed()
        return loss.detach(), *map(_laid_out_like, self.weights, gradients)

    def _open(self, packed: Packed, count: int, rows: int) -> OpenFiles:
        """The first files, without scores until their first edit.

        The search keeps their states up to date, so a max-pool need not encode them again.
        """
        net, layout = self.net, Layout(*(field[:count] for field in packed.layout))
        first = replace(packed, rows=packed.rows[:rows], layout=layout)
        if isinstance(net, MaxPoolNet) and not (self.on_bound or self.settings.input_dropout):
            packed.rough_states = net.rough_states(packed)
            states = packed.rough_states[: rows - net.halo]
        else:
            states = net.rough_states(first)
        return OpenFiles(net, first, states, states.new_zeros(count, dtype=torch.float32))


def _laid_out_like(weight: Tensor, gradient: Tensor) -> Tensor:
    """The fused optimiser walks both in the order of their memory."""
    return gradient if gradient.stride() == weight.stride() else torch.empty_like(weight).copy_(gradient)
