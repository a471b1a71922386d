"""The augmentations. What they make goes into one training batch and nowhere else."""

from itertools import islice

import numpy as np

from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.packing import ranges
from bytewall.evaluation.threats._attacks.for_training import attacked_for_training
from bytewall.evaluation.threats._attacks.goal import Generators, Goal
from bytewall.evaluation.threats._attacks.optimiser import optimise_from_random
from bytewall.explain.blocks import top_blocks
from bytewall.training.settings import Settings

ITERATIONS = 10
STEP = 10.0  # the algorithm's alpha, in lengths of a typical embedding, for a net that takes long steps
MOST_BLOCKS = 5


def greedy_block(files: OpenFiles, budget: float, goal: Goal, rngs: Generators) -> OpenFiles:
    """Algorithm 1 of Lucas et al. (2024)."""
    offsets = []
    for importance, sign, rng in zip(files.integrated_gradients(), goal.signs, rngs, strict=True):
        num_blocks = int(rng.integers(1, MOST_BLOCKS + 1))
        block_size = int(budget * len(importance)) // num_blocks
        starts = sorted(islice(top_blocks(sign * importance, block_size), num_blocks)) if block_size else []
        offsets.append(ranges(np.array(starts, dtype=np.int64), np.full(len(starts), block_size)))
    return optimise_from_random(files, offsets, goal, rngs).files


def greedy(files: OpenFiles, budget: float, goal: Goal, rngs: Generators) -> OpenFiles:
    """Lucas et al. (2023): bytes at random places, set to evade."""
    offsets = [
        np.sort(rng.choice(n, int(budget * n), replace=False))
        for n, rng in zip(files.lengths, rngs, strict=True)
    ]
    return optimise_from_random(files, offsets, goal, rngs).files


def augmented_count(settings: Settings) -> int:
    """How many files of each batch are augmented: one for GreedyBlock, half for the earlier methods."""
    if settings.method == "plain" or not settings.budget:
        return 0
    return 1 if settings.method == "greedyblock" else max(1, (settings.batch_size or 0) // 2)


def augment(
    net: Net,
    content: np.ndarray,
    malicious: bool,
    threshold: float,
    settings: Settings,
    rng: np.random.Generator,
) -> np.ndarray:
    goal = Goal(threshold, np.array([malicious]), ITERATIONS, step_lengths=(min(STEP, net.step_lengths[0]),))
    if settings.method == "adversarial":
        return attacked_for_training(net, content, settings.attacks, settings.budget, goal, rng)
    search = greedy_block if settings.method == "greedyblock" else greedy
    files = search(OpenFiles.open(net, [content]), settings.budget, goal, [rng])
    return files.split(files.packed.tokens)[0].astype(np.uint8)
