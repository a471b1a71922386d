"""Where a rule's matches lie: for certificates, explanations and attacks."""

from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.proofs.evidence import Evidence
from bytewall.detectors.proofs.threat import EDIT_COUNTS, GRAM_BYTES, RADII, Certificate
from bytewall.indices import ranges, runs

if TYPE_CHECKING:
    from bytewall.detectors.rules.ruleset import RuleSet

# Leaving copies out can only weaken a certificate, and bounds its work on a file that is full of matches.
_MOST_COPIES = 1 << 16


def evidence_of_matches(
    rules: "RuleSet",
    scores: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    length: int,
    threshold: float,
) -> Evidence:
    """A channel is a gram, whose copies are all alike, and a sum is a rule that reaches the threshold."""
    matching, order = (
        np.flatnonzero(scores.astype(np.float64) >= threshold),
        np.argsort(places, kind="stable"),
    )
    grams, starts, copies = np.unique(places[order].astype(np.int64), return_index=True, return_counts=True)
    keys = rules.table.keys
    listings = np.searchsorted(keys, keys[grams], "right") - grams
    owners = rules.owners[ranges(grams, listings)]
    counted = scores[owners].astype(np.float64) >= threshold
    used, channels = np.unique(np.repeat(np.arange(len(grams)), listings)[counted], return_inverse=True)
    sums = np.searchsorted(matching, owners[counted])

    kept = copies[used]
    if kept.sum() > _MOST_COPIES:
        kept = np.minimum(kept, max(2, _MOST_COPIES // len(kept)))
    strides = np.repeat((copies[used] - 1) / np.maximum(1, kept - 1), kept)
    chosen = np.repeat(starts[used], kept) + np.rint(ranges(0 * kept, kept) * strides).astype(np.int64)
    firsts, drops = np.append(0, np.cumsum(kept)), np.zeros(len(chosen))
    drops[firsts[1:] - 1] = 1
    fatal = np.bincount(sums, minlength=len(matching)) - _needed(rules.scales[matching], threshold) + 1.0
    return Evidence(offsets[order[chosen]].astype(np.int64), drops, firsts, channels, sums, fatal, length)


def _needed(scales: np.ndarray, threshold: float) -> np.ndarray:
    """The counts that reach the threshold, when they are divided in single precision as scores are."""
    lowest = np.maximum(0, np.ceil(threshold * scales.astype(np.float64)) - 1)
    near = (lowest[:, None] + np.arange(2)).astype(np.float32) / scales[:, None]
    return lowest + (near.astype(np.float64) < threshold).sum(1)


def certify_matches(
    rules: "RuleSet",
    scores: np.ndarray,
    places: np.ndarray,
    offsets: np.ndarray,
    length: int,
    threshold: float,
) -> Certificate:
    from bytewall.detectors.proofs.certificate import certify

    if threshold <= 0:  # which every file reaches
        return Certificate(float(RADII[-1]), EDIT_COUNTS[-1])
    return certify(evidence_of_matches(rules, scores, places, offsets, length, threshold))


def byte_shares(
    rules: "RuleSet", number: int, places: np.ndarray, offsets: np.ndarray, length: int
) -> np.ndarray:
    """Each byte's share of a rule's score. A gram's copies share its count equally."""
    own = np.isin(places, rules.members(number), kind="sort")
    _, grams, copies = np.unique(places[own], return_inverse=True, return_counts=True)
    shares = np.zeros(length, np.float32)
    for byte in range(GRAM_BYTES):
        shares[offsets[own] + byte] += 1 / (copies[grams] * GRAM_BYTES * rules.scales[number])
    return shares


def matched_runs(shares: np.ndarray) -> list[tuple[int, int]]:
    starts, stops = runs(shares > 0)
    return list(zip(starts.tolist(), stops.tolist(), strict=True))
