"""The attacks, as adversarial training uses them. What they make goes into one batch and nowhere else."""

import hashlib
from collections.abc import Iterable
from typing import TYPE_CHECKING
from weakref import WeakKeyDictionary

import numpy as np

from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.threats._attacks.catalogue import FAMILIES, attacks_named
from bytewall.evaluation.threats._attacks.goal import Goal
from bytewall.evaluation.threats._attacks.steering import Steered, open_files
from bytewall.evaluation.threats.target import Target

if TYPE_CHECKING:
    from bytewall.corpus.files.instructions import Code
    from bytewall.detectors.networks.engine.net import Net

# Decoding is half of an attack's time, and a small corpus comes round many times. This holds about 100 MB.
_MOST_DECODED, _LARGEST_DECODED = 400, 512 << 10
_decoded: "WeakKeyDictionary[Net, dict[bytes, Code | None]]" = WeakKeyDictionary()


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
    attack, decoded = mix[rng.integers(len(mix))], _decoded.setdefault(net, {})
    if (key := hashlib.sha256(content.data).digest()) in decoded:
        target.code = decoded[key]
    applies = attack.applies_to(target)
    if "code" in vars(target) and len(decoded) < _MOST_DECODED and len(content) <= _LARGEST_DECODED:
        decoded[key] = target.code
    if not applies:
        return content
    files = attack.descend(open_files([target]), [target], goal, [rng]).files
    return files.split(files.packed.tokens)[0].astype(np.uint8)
