"""What steers an attack that has no gradient: the evidence that a file's score rests on.

A detector with proofs states it exactly. For any other it is surveyed, from the scores of blanked copies.
"""

from dataclasses import dataclass

import numpy as np

from bytewall.attacks._attacks.goal import random_bytes
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import UNMOVED, Target
from bytewall.indices import ranges, runs
from bytewall.proofs.evidence import Evidence

_QUERIES = 32  # of a pass over the file
_MOST_PASSES = 6
_FIRST_CUTS, _CUTS_AT_ONCE = 8, 2
_MOST_POINTS = 4096


@dataclass(frozen=True)
class Guide:
    evidence: Evidence
    blank: np.ndarray  # as long as the file: bytes that hold no evidence


def guide_to(target: Target, iterations: int) -> Guide:
    if Guide not in target.studies:
        noise = target.content ^ random_bytes(np.random.default_rng(0), len(target)).clip(min=1)
        if target.detector.scorer.certifies:
            evidence = target.detector.scorer.evidence_in(target.content, target.threshold)
            target.studies[Guide] = Guide(evidence, noise)
        else:
            target.studies[Guide] = _survey(
                target, noise, min(_MOST_PASSES, 1 + iterations // (2 * _QUERIES))
            )
    return target.studies[Guide]


def _survey(target: Target, noise: np.ndarray, passes: int) -> Guide:
    """Blank ever more of the file from one end, and narrow down on where the score falls.

    A fall shows where the last copy of some evidence lay. Those that are pinned to a byte stay blank in
    the next pass, which comes from the other end, so that the copies behind them show too.
    """
    length = len(target)
    blanks = [noise, np.zeros(length, np.uint8)]
    if target.donors:
        blanks.append(np.resize(np.concatenate(target.donors.excerpts[:32]), length))
    floors = target.gaps(_whole(blanks))
    blank, blame, pinned = blanks[int(floors.argmin())], np.zeros(length), np.zeros(length, bool)
    for number in range(passes):
        starts, stops, falls = _falls(target, blank, pinned, float(floors.min()), backwards=number % 2 == 1)
        blame[ranges(starts, stops - starts)] += np.repeat(falls / (stops - starts), stops - starts)
        found = starts[stops - starts == 1]
        if not len(falls) or (number and not len(found)):
            break
        pinned[found] = True
    points = np.flatnonzero(blame)
    step = max(1, len(points) // _MOST_POINTS)
    firsts = np.flatnonzero((np.diff(points // step, prepend=-1) > 0) | pinned[points])
    drops = np.add.reduceat(blame[points], firsts) if len(points) else np.zeros(0)
    # Passes can blame the same fall twice, so no cover is taken to be enough until it has been scored.
    fatal = 1 + drops.sum()
    evidence = Evidence.of_one_sum(points[firsts], drops, np.ones_like(firsts), fatal, length, width=1)
    return Guide(evidence, blank)


def _whole(blanks: list[np.ndarray]) -> list[Edit]:
    return [Edit.overwriting((np.array([0]), np.array([len(blank)])), blank) for blank in blanks]


def _falls(
    target: Target, blank: np.ndarray, pinned: np.ndarray, floor: float, backwards: bool
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The stretches over which the gap falls, and by how much."""
    length = len(target)

    def gaps_at(cuts: np.ndarray) -> np.ndarray:
        edits = []
        for cut in cuts:
            blanked = pinned.copy()
            blanked[slice(cut, None) if backwards else slice(cut)] = True
            edits.append(Edit.overwriting(runs(blanked), blank))
        return target.gaps(edits)

    cuts = np.unique(np.linspace(0, length, _FIRST_CUTS + 1).astype(np.int64))
    gaps = np.append(floor, gaps_at(cuts[1:])) if backwards else np.append(gaps_at(cuts[:-1]), floor)
    while True:
        falls, widths = np.diff(gaps) * (1 if backwards else -1), np.diff(cuts)
        open_falls = falls * (widths > 1)
        widest = np.argsort(-open_falls, kind="stable")[:_CUTS_AT_ONCE]
        widest = widest[open_falls[widest] > UNMOVED]
        if len(cuts) > _QUERIES or not len(widest):
            fell = falls > UNMOVED
            return cuts[:-1][fell], cuts[1:][fell], falls[fell]
        middles = cuts[widest] + widths[widest] // 2
        cuts, gaps = np.insert(cuts, widest + 1, middles), np.insert(gaps, widest + 1, gaps_at(middles))
