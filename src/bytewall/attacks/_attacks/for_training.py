"""The attacks, as adversarial training uses them. What they make goes into one batch and nowhere else."""

import hashlib
from collections.abc import Iterable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np

from bytewall.attacks._attacks.catalogue import FAMILIES, attacks_named
from bytewall.attacks._attacks.goal import Generators, Goal
from bytewall.attacks._attacks.steering import Steered, open_files
from bytewall.attacks.target import Target
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError

if TYPE_CHECKING:
    from bytewall.corpus.files.instructions import Code
    from bytewall.networks.engine.net import Net

# Decoding is half of an attack's time, and a small corpus comes round many times. This holds about 100 MB.
_MOST_DECODED, _LARGEST_DECODED = 400, 512 << 10


def training_attacks(families: str | Iterable[str], budget: float = 0) -> list[Steered]:
    """Only those that follow a gradient are quick enough."""
    attacks = attacks_named(families, [budget])
    steered = [attack for attack in attacks if isinstance(attack, Steered)]
    if not attacks or len(steered) < len(attacks):
        known = ", ".join(family for family, attack in FAMILIES.items() if issubclass(attack, Steered))
        raise BytewallError(f"training takes some of these attacks: {known}")
    return steered


class Adversary:
    """Draws one of the attacks for each file, and runs each attack on all its files at once."""

    def __init__(self, net: "Net", families: Iterable[str], budget: float) -> None:
        self._net, self._attacks = net, training_attacks(families, budget)
        self._decoded: dict[bytes, Code | None] = {}

    def attacked(self, contents: Sequence[np.ndarray], goal: Goal, rngs: Generators) -> list[np.ndarray]:
        detector, edited = Detector(self._net, goal.threshold), list(contents)
        targets = [Target(detector, content) for content in contents]
        drawn = [self._attacks[rng.integers(len(self._attacks))] for rng in rngs]
        for attack in self._attacks:
            chosen = [n for n, own in enumerate(drawn) if own is attack and self._applies(attack, targets[n])]
            if chosen:
                some, own_goal = [targets[n] for n in chosen], replace(goal, malicious=goal.malicious[chosen])
                files = attack.descend(open_files(some), some, own_goal, [rngs[n] for n in chosen]).files
                for number, tokens in zip(chosen, files.split(files.packed.tokens), strict=True):
                    edited[number] = tokens
        return edited

    def _applies(self, attack: Steered, target: Target) -> bool:
        if (key := hashlib.sha256(target.content.data).digest()) in self._decoded:
            target.code = self._decoded[key]
        applies = attack.applies_to(target)
        if "code" in vars(target) and len(self._decoded) < _MOST_DECODED and len(target) <= _LARGEST_DECODED:
            self._decoded[key] = target.code
        return applies
