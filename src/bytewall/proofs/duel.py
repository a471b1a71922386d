"""The proof and the removal attack are two sides of one game. It is set out in docs/proofs.md.

A drop is lost only when several copies are all destroyed, and a verdict only when all sums fall. So however
the defender spreads drops over copies, and trust over sums, the heaviest cover of those weights bounds
what any edits can do. Each round, the attacker answers with that cover, and the weights move off it.
"""

from typing import NamedTuple

import numpy as np

from bytewall.compiling import jit
from bytewall.proofs.covering import heaviest_cover, heaviest_spans, is_coverable
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import Threat

_TOLERANCE = 1e-6
_COPY_STEP, _SUM_STEP, _LARGEST_LOSS = 1.0, 2.0, 3.0


def is_fatal(loss: float) -> bool:
    return not loss < 1 - _TOLERANCE


class Round(NamedTuple):
    """Both figures are in fatal losses."""

    bound: float  # on what any edits in the threat take from the sum that they harm least
    harm: float  # what `covered` takes from it
    covered: np.ndarray  # of the duel's copies

    @property
    def proves(self) -> bool:
        return not is_fatal(self.bound)

    @property
    def turns(self) -> bool:
        return is_fatal(self.harm)


class Duel:
    """Blocks lie on a grid with `resolution` cells to their budget, and get the benefit of rounding."""

    def __init__(self, evidence: Evidence, threat: Threat, resolution: int = 128) -> None:
        anchors = np.zeros(0, np.int64)
        if evidence.allowance:
            threat = evidence.allowance.added_to(threat)
        if evidence.allowance and evidence.allowance.anchor is not None:
            anchors = np.array([evidence.allowance.anchor - evidence.widest + 1])
        offsets = evidence.offsets.clip(min=anchors[0]) if len(anchors) else evidence.offsets
        # An edit reaches from one copy's last byte to another's first, so their offsets differ by this more.
        overhang = evidence.widest - 2
        reach = threat.size + overhang * (threat.places if threat.shared else 1)
        destructible = _destructible(offsets, evidence.firsts, anchors, threat.places, reach, threat.shared)
        self.evidence, self.threat, self.anchored = evidence.only(destructible), threat, len(anchors) > 0

        cell_bytes = max(1, reach // resolution) if threat.shared else 1
        self._reach = (reach + threat.places * (cell_bytes - 1)) // cell_bytes
        self._cells, owners = np.unique(np.append(offsets[destructible], anchors) // cell_bytes, False, True)
        self._owners = owners[: len(self.evidence.offsets)]
        widths = np.append(self.evidence.widths, np.full(len(anchors), evidence.widest))
        self._lasts = last_bytes(self._cells, owners, widths)
        self._favour, self._trust = np.ones(len(self._owners)), evidence.fatal.astype(float) ** 2
        self._rounds = 0

    def play(self, emphasis: np.ndarray | None = None, shortfall: int = 0) -> Round:
        """An `emphasis` on each channel, or blocks that are some cells short, give other covers, no bound."""
        each, self._rounds = self.evidence, self._rounds + 1
        worth = np.bincount(
            each.channels, (self._trust / (self._trust.sum() * each.fatal))[each.sums], len(each.firsts) - 1
        )
        weights = _spread(
            each.drops, each.firsts, self._favour, worth if emphasis is None else worth * emphasis
        )
        by_cell = np.bincount(self._owners, weights, len(self._cells)).astype(float)
        if self.anchored:
            by_cell[0] += 1 + by_cell.sum()
        if self.threat.shared:
            cover = heaviest_cover(self._cells, by_cell, max(0, self._reach - shortfall), self.threat.places)
        else:
            cover = heaviest_spans(self._cells, self._lasts, by_cell, self.threat.size, self.threat.places)
        covered = cover[self._owners]
        losses = harm_to_sums(each, covered)
        step = self._rounds**-0.5
        self._favour[covered] *= np.exp(-_COPY_STEP * step)
        self._trust *= np.exp(-_SUM_STEP * step * np.minimum(losses, _LARGEST_LOSS))
        self._trust /= self._trust.max()
        return Round(
            weights[covered].sum() if emphasis is None and not shortfall else np.inf, losses.min(), covered
        )


def last_bytes(offsets: np.ndarray, owners: np.ndarray, widths: np.ndarray) -> np.ndarray:
    """For each ascending offset, the last byte of any copy that starts by then. `owners` index them."""
    lasts = offsets.copy()
    np.maximum.at(lasts, owners, offsets[owners] + widths - 1)
    return np.maximum.accumulate(lasts)


def shares_of_copies(evidence: Evidence) -> np.ndarray:
    """What each copy is worth, if drops are shared equally and all sums count alike."""
    worth = np.bincount(evidence.channels, 1 / evidence.fatal[evidence.sums], len(evidence.firsts) - 1)
    return _spread(evidence.drops, evidence.firsts, np.ones(len(evidence.drops)), worth.astype(float))


def harm_to_sums(evidence: Evidence, destroyed: np.ndarray) -> np.ndarray:
    """What each sum loses with these copies, in fatal losses."""
    by_channel = _losses(evidence.drops, evidence.firsts, destroyed)
    return np.bincount(evidence.sums, by_channel[evidence.channels], len(evidence.fatal)) / evidence.fatal


@jit
def _destructible(
    offsets: np.ndarray, firsts: np.ndarray, anchors: np.ndarray, places: int, reach: int, shared: bool
) -> np.ndarray:
    """The copies that can be destroyed together with all stronger ones of their channel."""
    out = np.zeros(len(offsets), np.bool_)
    for channel in range(len(firsts) - 1):
        first, stop = firsts[channel], firsts[channel + 1]
        low, high = min(stop, first + places - len(anchors)), stop
        while low < high:
            trial = min((low + high + 1) // 2, first + 2 * (low - first) + 1)  # most channels end early
            if is_coverable(np.concatenate((anchors, offsets[first:trial])), reach, places, shared):
                low = trial
            else:
                high = trial - 1
        out[first:low] = True
    return out


@jit
def _spread(drops: np.ndarray, firsts: np.ndarray, favour: np.ndarray, worth: np.ndarray) -> np.ndarray:
    """Each drop is shared, by their favour, among the copies that must all go before it is lost."""
    weights = np.empty(len(drops))
    for channel in range(len(worth)):
        favours = owed = 0.0
        for copy in range(firsts[channel], firsts[channel + 1]):
            favours += favour[copy]
            weights[copy] = drops[copy] / favours
        for copy in range(firsts[channel + 1] - 1, firsts[channel] - 1, -1):
            owed += weights[copy]
            weights[copy] = owed * favour[copy] * worth[channel]
    return weights


@jit
def _losses(drops: np.ndarray, firsts: np.ndarray, destroyed: np.ndarray) -> np.ndarray:
    losses = np.zeros(len(firsts) - 1)
    for channel in range(len(losses)):
        copy = firsts[channel]
        while copy < firsts[channel + 1] and destroyed[copy]:
            losses[channel] += drops[copy]
            copy += 1
    return losses
