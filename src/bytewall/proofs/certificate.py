"""The most that a verdict is proved to survive."""

from bisect import bisect_left
from collections.abc import Callable, Sequence
from typing import TypeVar

from bytewall.proofs.duel import Duel
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import EDIT_COUNTS, RADII, Certificate, Threat

_ROUNDS = 16

Step = TypeVar("Step", int, float)


def certify(evidence: Evidence) -> Certificate:
    def most(steps: Sequence[Step], threat_of: Callable[[Step], Threat]) -> Step:
        def fails(step: Step) -> bool:
            return not is_proved(evidence, threat_of(step))

        return 0 * steps[0] if fails(steps[0]) else steps[bisect_left(steps, True, 1, key=fails) - 1]

    return Certificate(
        most(RADII.tolist(), lambda radius: Threat.blocks(radius, evidence.length)),
        most(EDIT_COUNTS, Threat.small_edits),
    )


def is_proved(evidence: Evidence, threat: Threat) -> bool:
    duel = Duel(evidence, threat)
    for _ in range(_ROUNDS):
        if (played := duel.play()).proves or played.turns:
            break
    return played.proves
