"""One pass of all the attacks, each on what the last has left, within one budget."""

from collections.abc import Sequence
from dataclasses import replace

from bytewall.attacks._attacks.appending import PoolAware
from bytewall.attacks._attacks.borrowing import BenignContent
from bytewall.attacks._attacks.disp import Disp
from bytewall.attacks._attacks.few_byte import FewByte
from bytewall.attacks._attacks.goal import Generators
from bytewall.attacks._attacks.ipr import Ipr
from bytewall.attacks._attacks.layout import DosHeader, Shift, Slack
from bytewall.attacks._attacks.removal import Removal
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.splices import NO_EDIT
from bytewall.attacks.target import Target

_STEP_SHARE = 0.125  # of the iterations, for each stage
# Each stage's share of what is left. Those that need the headers to be right come before those that shift.
_IN_PLACE = (Ipr, 0.25), (Disp, 0.125), (DosHeader, 0), (Slack, 0), (FewByte, 0)
_MONOTONE = (*_IN_PLACE, (Removal, 0.98))  # where nothing that is added can help
_STAGES = (*_IN_PLACE, (Removal, 0.4), (Shift, 0.3), (BenignContent, 0.3), (PoolAware, 1))


class Combined(Attack):
    """Every byte that is changed, added or removed counts. Pool-aware stands for Kreuk, which it contains."""

    family, title, relaxed = "combined", "all together", True

    def builds_on(self, earlier: Attack) -> bool:
        return True

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        edits, current = [NO_EDIT] * len(targets), list(targets)
        stages: Sequence[tuple[type[Attack], float]]
        stages = _MONOTONE if targets[0].detector.scorer.certifies else _STAGES
        for kind, share in stages:
            stage, chosen = kind(), {}
            for index, (original, now) in enumerate(zip(targets, current, strict=True)):
                limited = now.with_room(int(share * (self.allowance(original) - edits[index].spent)))
                if now.gap > 0 and stage.applies_to(limited):
                    chosen[index] = limited
            if not chosen:
                continue
            steps = max(1, int(_STEP_SHARE * iterations))
            outcomes = stage.run(list(chosen.values()), [rngs[index] for index in chosen], steps)
            for index, outcome in zip(chosen, outcomes, strict=True):
                now, original = current[index], targets[index]
                after = replace(now, content=outcome.edit.applied_to(now.content), studies={})
                if outcome.edit.spent and after.gap < now.gap:
                    together = edits[index].followed_by(outcome.edit, original.content)
                    if self.allows(original, together):
                        edits[index], current[index] = together, after
        return list(map(Outcome, edits))
