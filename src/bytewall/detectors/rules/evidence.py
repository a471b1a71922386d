"""Where a rule's matches lie: for certificates, explanations and attacks.

A gram is lost only when every copy is touched, so its copies may share its weight in any way. They
share it equally.
"""

from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.proofs.certificate import Evidence, certify
from bytewall.detectors.proofs.threat import GRAM_BYTES, Certificate

if TYPE_CHECKING:
    from bytewall.detectors.rules.ruleset import RuleSet

_TRIED_OF_A_KIND, _JOINED_OF_A_KIND = 6, 2
_WHOLE = 100  # a fatal loss, in units that the margin for rounding hardly dents


def weighed_copies(
    rules: "RuleSet", number: int, places: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """The offset of each copy of a rule's grams, and its share of one count."""
    own = np.isin(places, rules.members(number), kind="sort")
    _, grams, copies = np.unique(places[own], return_inverse=True, return_counts=True)
    return offsets[own], 1 / copies[grams]


def certify_matches(
    rules: "RuleSet",
    scores: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    length: int,
    threshold: float,
) -> Certificate:
    """The verdict stands while any one rule still matches."""
    best = Certificate(0.0, 0)
    matching = np.flatnonzero(scores.astype(np.float64) >= threshold)
    # Those with the most grams to spare have the best chance, but each kind lies elsewhere in the file.
    ranked = matching[np.argsort((threshold - scores[matching]) * rules.scales[matching], kind="stable")]
    leaders = []
    for kind in np.unique(rules.kinds[ranked]):
        for place, number in enumerate(ranked[rules.kinds[ranked] == kind][:_TRIED_OF_A_KIND].tolist()):
            starts, weights = weighed_copies(rules, number, places, offsets)
            # Counts are whole, so the rule holds unless the edits take all of one more than it can spare.
            fatal = round(weights.sum()) - (rules.needed(number, threshold) or 0) + 1
            best = certify(Evidence.fixed(starts, weights, length), fatal, best)
            if place < _JOINED_OF_A_KIND:
                leaders.append((starts, weights * _WHOLE / fatal))
    # One set of edits must break every rule, and so take a whole fatal loss from each of any few.
    for together in (*combinations(leaders, 2), leaders) if len(leaders) > 1 else ():
        starts, losses = map(np.concatenate, zip(*together, strict=True))
        best = certify(Evidence.fixed(starts, losses, length), _WHOLE * len(together), best)
    return best


def byte_shares(
    rules: "RuleSet", number: int, places: np.ndarray, offsets: np.ndarray, length: int
) -> np.ndarray:
    """Each byte's share of a rule's score."""
    starts, weights = weighed_copies(rules, number, places, offsets)
    shares = np.zeros(length, np.float32)
    for byte in range(GRAM_BYTES):
        shares[starts + byte] += weights / (GRAM_BYTES * rules.scales[number])
    return shares


def matched_runs(shares: np.ndarray) -> list[tuple[int, int]]:
    edges = np.flatnonzero(np.diff(shares > 0, prepend=False, append=False)).tolist()
    return list(zip(edges[::2], edges[1::2], strict=True))
