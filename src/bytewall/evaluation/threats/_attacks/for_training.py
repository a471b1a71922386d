"""The attacks, as adversarial training uses them. What they make goes into one batch and nowhere else."""

from collections.abc import Sequence

import numpy as np

from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.networks.engine.net import Net
from bytewall.evaluation.threats._attacks.base import Target
from bytewall.evaluation.threats._attacks.catalogue import attacks_named
from bytewall.evaluation.threats._attacks.goal import Goal


def attacked_for_training(
    net: Net,
    content: np.ndarray,
    families: Sequence[str],
    budget: float,
    goal: Goal,
    rng: np.random.Generator,
) -> np.ndarray:
    """The file after one of these attacks, drawn at random."""
    files, target, mix = OpenFiles.open(net, [content]), Target(content), attacks_named(families, [budget])
    attack = mix[rng.integers(len(mix))]
    if attack.applies_to(target):
        files = attack.run(files, [target], goal, [rng]).files
    return files.split(files.packed.tokens)[0].astype(np.uint8)
