"""The attacks, as adversarial training uses them. What they make goes into one batch and nowhere else."""

from collections.abc import Iterable
from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.threats._attacks.catalogue import FAMILIES, attacks_named
from bytewall.evaluation.threats._attacks.goal import Goal
from bytewall.evaluation.threats._attacks.steering import Steered, open_files
from bytewall.evaluation.threats.target import Target

if TYPE_CHECKING:
    from bytewall.detectors.networks.engine.net import Net


def training_attacks(families: str | Iterable[str], budget: float = 0) -> list[Steered]:
    """Only those that follow a gradient are quick enough."""
    attacks = attacks_named(families, [budget])
    steered = [attack for attack in attacks if isinstance(attack, Steered)]
    if not attacks or len(steered) < len(attacks):
        known = ", ".join(family for family, attack in FAMILIES.items() if issubclass(attack, Steered))
        raise BytewallError(f"training takes some of these attacks: {known}")
    return steered


def attacked_for_training(
    net: "Net",
    content: np.ndarray,
    families: Iterable[str],
    budget: float,
    goal: Goal,
    rng: np.random.Generator,
) -> np.ndarray:
    """The file after one of these attacks, drawn at random."""
    target, mix = Target(Detector(net, goal.threshold), content), training_attacks(families, budget)
    if not (attack := mix[rng.integers(len(mix))]).applies_to(target):
        return content
    files = attack.descend(open_files([target]), [target], goal, [rng]).files
    return files.split(files.packed.tokens)[0].astype(np.uint8)
