"""The augmentations. What they make goes into one training batch and nowhere else."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from bytewall.attacks._attacks.for_training import Adversary
from bytewall.attacks._attacks.goal import Generators, Goal
from bytewall.attacks._attacks.optimiser import descend, optimise_from_random
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles, Patch
from bytewall.networks.engine.net import Net
from bytewall.networks.engine.packing import RawBatch
from bytewall.networks.training.batches import Part
from bytewall.networks.training.noise import Noise
from bytewall.networks.training.settings import NetworkSettings


@dataclass(frozen=True)
class Search:
    """How hard the augmentations try."""

    iterations: int = 10
    step: float = 10.0  # alpha, in lengths of a typical embedding, if the net takes such long steps
    most_blocks: int = 5

    def step_lengths(self, net: Net) -> tuple[float]:
        return (min(self.step, net.step_lengths[0]),)


SEARCH = Search()
_SEARCHED_TOGETHER = {"cpu": 4 << 20, "cuda": 32 << 20}  # bytes of short files


def augmented_count(settings: NetworkSettings) -> int:
    """How many files of each batch are augmented: half, for the methods that came before GreedyBlock."""
    if settings.method == "plain" or not settings.budget:
        return 0
    half = (settings.batch_size or 0) // 2
    return (settings.augmented_files if settings.method == "greedyblock" else half) or 1


@dataclass(frozen=True)
class Blocks:
    """For each file, how many blocks are rewritten and how long each is. They hold at most `budget` of it."""

    counts: Tensor
    sizes: Tensor
    budget: float


def greedy_block(files: OpenFiles, blocks: Blocks, signs: Tensor, thresholds: Tensor, noise: Noise) -> None:
    """Algorithm 1 of Lucas et al. (2024), in place. A malicious file's sign is 1, and a benign one's -1."""
    importance = files.shares() * signs[files.packed.row_owners, None]
    patch = _most_important(files, importance, blocks)
    patch.put(noise.bytes_at(files.packed.offsets(patch.places), patch.place_owners))
    descend(patch, signs, thresholds, SEARCH.iterations, SEARCH.step_lengths(files.net))


def _most_important(files: OpenFiles, importance: Tensor, blocks: Blocks) -> Patch:
    packed, most = files.packed, SEARCH.most_blocks
    where = packed.row_owners, packed.layout.starts, packed.layout.lengths
    starts = kernels.of(importance).top_blocks(importance, *where, blocks.sizes, blocks.counts, most)
    sizes = ((packed.count_to(most) < blocks.counts[:, None]) * blocks.sizes[:, None]).flatten()
    ends = sizes.cumsum(0)
    count = int(blocks.budget * importance.numel()) if packed.fixed_shapes else int(ends[-1])
    # Number the blocks' bytes in order, with the last again to fill a fixed shape; each block shifts its own.
    numbers = torch.minimum(packed.count_to(count), ends[-1] - 1)
    leaps = starts.sort(1).values.flatten() - (ends - sizes)
    positions = numbers + leaps.index_select(0, torch.searchsorted(ends, numbers, right=True))
    return Patch(files, positions, runs=len(sizes))


def greedy(files: OpenFiles, budget: float, goal: Goal, rngs: Generators) -> list[np.ndarray]:
    """Lucas et al. (2023): bytes at random places, set to evade."""
    offsets = [
        np.sort(rng.choice(n, int(budget * n), replace=False))
        for n, rng in zip(files.lengths, rngs, strict=True)
    ]
    optimise_from_random(files, offsets, goal, rngs)
    return files.split(files.packed.tokens)


class HostAugmentation:
    """`greedy` and adversarial training. The host steers these, before the step."""

    def __init__(self, net: Net, settings: NetworkSettings) -> None:
        self._net, self._settings = net, settings
        is_adversarial = settings.method == "adversarial"
        self._adversary = Adversary(net, settings.attacks, settings.budget) if is_adversarial else None

    def __call__(self, part: Part, chosen: np.ndarray, threshold: float, step: int) -> RawBatch:
        """The part, with the `chosen` files edited."""
        net, settings, raw, files = self._net, self._settings, part.raw, np.flatnonzero(chosen)
        contents = np.split(raw.data.numpy(), raw.sources + raw.lengths)[:-1]
        groups = raw.lengths[files].cumsum() // _SEARCHED_TOGETHER[net.device.type]
        for some in np.split(files, np.flatnonzero(np.diff(groups)) + 1):
            own = [contents[file] for file in some]
            rngs = [np.random.default_rng([settings.seed, step, place, 2]) for place in part.places[some]]
            goal = Goal(threshold, part.malicious[some], SEARCH.iterations, SEARCH.step_lengths(net))
            if self._adversary:
                edited = self._adversary.attacked(own, goal, rngs)
            else:
                edited = greedy(OpenFiles.open(net, own), settings.budget, goal, rngs)
            for file, content in zip(some, edited, strict=True):
                contents[file] = content.astype(np.uint8)
        return net.raw_batch(contents)
