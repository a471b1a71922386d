"""Evidence removal: with no gradient, and in exactly the certificates' threats."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import repeat
from typing import Self

import numpy as np

from bytewall.attacks._attacks.goal import Generators, random_bytes
from bytewall.attacks._attacks.guide import guide_to
from bytewall.attacks._attacks.steering import best_of
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.splices import Edit, Spans, Splice
from bytewall.attacks.target import Target, for_each
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import BLOCKS, GRAM_BYTES, Threat

MEASURED_EDITS = (1, 5, 20)
_RESOLUTION = 512
_PLAIN_ROUNDS = 24  # after these, every other round stresses some channels at random
_FILLER_BYTES, _FILLER_DRAWS, _FILLER_PASSES = 2, 3, 2
_SHIFTS, _LONGEST_SHIFT = 2, 512
_DOS_HEADER_BYTES = 64


class Removal(Attack):
    family, title = "removal", "evidence removal"

    @classmethod
    def variants(cls, budgets: Iterable[float]) -> list[Self]:
        by_count = [cls() for _ in MEASURED_EDITS]
        for attack, count in zip(by_count, MEASURED_EDITS, strict=True):
            attack.edits = count
        return [*super().variants(budgets), *by_count]

    def threat(self, target: Target) -> Threat:
        if self.edits:
            return Threat.small_edits(self.edits)
        return Threat(BLOCKS, self.allowance(target), shared=True)

    def allows(self, target: Target, edit: Edit) -> bool:
        return edit.lies_within(self.threat(target), len(target))

    def builds_on(self, earlier: Attack) -> bool:
        return isinstance(earlier, Removal)

    def run(self, targets: Sequence[Target], rngs: Generators, iterations: int) -> list[Outcome]:
        return for_each(self._search, targets, rngs, repeat(iterations))

    def _search(self, target: Target, rng: np.random.Generator, iterations: int) -> Outcome:
        shifts = []
        if not target.detector.scorer.certifies:
            # Evidence that is tied to its place all goes at once, which saves the survey.
            after_headers = (
                target.sections[0].start if target.sections else min(_DOS_HEADER_BYTES, len(target))
            )
            sizes = rng.integers(1, _LONGEST_SHIFT, _SHIFTS)
            shifts = [Edit.insertion(after_headers, np.zeros(size, np.uint8)) for size in sizes]
            if (gaps := target.gaps(shifts)).min() <= 0:
                return Outcome(shifts[int(gaps.argmin())])
        guide = guide_to(target, iterations)
        spans = most_harmful(guide.evidence, self.threat(target), rng, iterations)
        if target.detector.scorer.certifies:
            return Outcome(_well_filled(target, spans, guide.evidence, rng))
        sizes = np.full(len(spans[0]), _FILLER_BYTES)
        cut_out = Edit(*spans, sizes, random_bytes(rng, sizes.sum()))
        return best_of(target, [cut_out, Edit.overwriting(spans, guide.blank), *shifts])


def _well_filled(target: Target, spans: Spans, evidence: Evidence, rng: np.random.Generator) -> Edit:
    """Where a filler meets the file it makes new grams. If those undo a removal, others are tried."""
    from bytewall.proofs.duel import harm_to_sums, is_fatal

    splices = [Splice(start, stop, rng.bytes(1)) for start, stop in zip(*spans, strict=True)]
    if not (splices and is_fatal(harm_to_sums(evidence, destroyed_by(spans, evidence)).min())):
        return Edit.of(splices)
    (gap,) = target.gaps([Edit.of(splices)])
    for index in [*range(len(splices))] * _FILLER_PASSES:
        if gap <= 0:
            break
        fillers = b"", b"\0", bytes(GRAM_BYTES), *(rng.bytes(1) for _ in range(_FILLER_DRAWS))
        options = [replace(splices[index], content=filler) for filler in fillers]
        gaps = target.gaps([Edit.of([*splices[:index], each, *splices[index + 1 :]]) for each in options])
        if gaps.min() < gap:
            gap, splices[index] = gaps.min(), options[int(gaps.argmin())]
    return Edit.of(splices)


def most_harmful(evidence: Evidence, threat: Threat, rng: np.random.Generator, rounds: int) -> Spans:
    """The spans within the threat that come nearest to turning the verdict. An empty one is an insertion."""
    from bytewall.proofs.duel import Duel, harm_to_sums, is_fatal

    duel, shortfall = Duel(evidence, threat, _RESOLUTION), 0
    best, most = (np.zeros(0, np.int64), np.zeros(0, np.int64)), (-1.0, 0.0)
    for number in range(rounds if len(evidence.fatal) else 0):
        emphasis = None
        if number > _PLAIN_ROUNDS and number % 2:
            emphasis = rng.lognormal(0, rng.uniform(0, 2), len(evidence.firsts) - 1)
        played = duel.play(emphasis, shortfall)
        starts, stops = _spans(duel.evidence, played.covered, threat)
        # The duel rounds in the attacker's favour, so its blocks can be a little too long.
        excess = (stops - starts).sum() - threat.size if threat.shared else 0
        shortfall = shortfall + 1 if excess > 0 else max(0, shortfall - 1)
        if excess > 0:
            stops = starts + np.diff(np.cumsum(stops - starts).clip(max=threat.size), prepend=0)
        harms = harm_to_sums(duel.evidence, destroyed_by((starts, stops), duel.evidence))
        if (harm := (harms.min(), harms.clip(max=1).mean())) > most:
            best, most = (starts, stops), harm
        if played.proves or is_fatal(most[0]):
            break
    return best


def destroyed_by(spans: Spans, evidence: Evidence) -> np.ndarray:
    starts, stops = spans
    following = np.searchsorted(stops, evidence.offsets, "right")
    return np.append(starts, np.inf)[following] < evidence.offsets + evidence.widths


def _spans(evidence: Evidence, covered: np.ndarray, threat: Threat) -> Spans:
    """The shortest that touch the covered copies."""
    from bytewall.proofs.duel import last_bytes

    offsets, owners = np.unique(evidence.offsets[covered], return_inverse=True)
    if not len(offsets):
        return offsets, offsets
    lasts = last_bytes(offsets, owners, evidence.widths[covered])
    if threat.shared:
        widest_gaps = np.argsort(-np.diff(offsets), kind="stable")[: threat.places - 1]
        firsts = np.append(0, 1 + np.sort(widest_gaps))
    else:
        following, found = np.searchsorted(offsets, lasts + threat.size - 1, "right"), [0]
        while following[found[-1]] < len(offsets):
            found.append(following[found[-1]])
        firsts = np.array(found)
    stops = offsets[np.append(firsts[1:], len(offsets)) - 1] + 1
    most = threat.places  # a copy that lies inside another can make the duel's cover need more
    return np.minimum(lasts[firsts], stops)[:most], stops[:most]
