"""Where a file's matches lie: for certificates, explanations and attacks."""

from functools import partial

import numpy as np

from bytewall.detectors.protocol import Attribution, Match
from bytewall.indices import ranges, runs
from bytewall.proofs.evidence import Evidence
from bytewall.proofs.threat import EDIT_COUNTS, RADII, Certificate
from bytewall.rules.matching import Matches, counts_needed

# Leaving copies out can only weaken a certificate, and bounds its work on a file that is full of matches.
_MOST_COPIES = 1 << 16


def evidence_of(matches: Matches, threshold: float) -> Evidence:
    """Each matched string is one of `Evidence`'s channels, and each rule that flags the file is a sum."""
    rules, flagging = matches.rules, matches.flagging(threshold)
    order = np.lexsort((matches.offsets, matches.strings))
    strings, starts, copies = np.unique(matches.strings[order], return_index=True, return_counts=True)

    owners, listings = rules.owners_of(strings)
    counted = flagging[owners]
    used, channels = np.unique(np.repeat(np.arange(len(strings)), listings)[counted], return_inverse=True)
    sums = np.searchsorted(np.flatnonzero(flagging), owners[counted])
    held = np.bincount(sums, minlength=np.count_nonzero(flagging))
    fatal = held - counts_needed(rules.scales[flagging], threshold) + 1.0

    kept, chosen = _spread_evenly(starts[used], copies[used])
    firsts, drops = np.append(0, np.cumsum(kept)), np.zeros(len(chosen))
    drops[firsts[1:] - 1] = 1  # a string counts until its last copy is gone
    widths = np.repeat(rules.strings.lengths[strings[used]].astype(np.int64), kept)
    return Evidence(
        matches.offsets[order[chosen]], widths, drops, firsts, channels, sums, fatal, matches.length
    )


def _spread_evenly(starts: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How many of each string's copies are kept, and their indices."""
    kept = copies if copies.sum() <= _MOST_COPIES else np.minimum(copies, max(2, _MOST_COPIES // len(copies)))
    strides = np.repeat((copies - 1) / np.maximum(1, kept - 1), kept)
    return kept, np.repeat(starts, kept) + np.rint(ranges(0 * kept, kept) * strides).astype(np.int64)


def certificate_of(matches: Matches, threshold: float) -> Certificate:
    from bytewall.proofs.certificate import certify

    if threshold <= 0:  # which every file reaches
        return Certificate(float(RADII[-1]), EDIT_COUNTS[-1])
    return certify(evidence_of(matches, threshold))


def attribution_of(matches: Matches) -> Attribution:
    """Exact: each matched string of the best rule adds the same, shared among the bytes of its copies."""
    rules, shares = matches.rules, np.zeros(matches.length, np.float32)
    if not len(matches.strings):
        return Attribution(0.0, 0.0, shares, 0, "nothing")
    members = rules.members_of(best := int(matches.scores.argmax()))
    own = np.isin(matches.strings, members, kind="sort")
    _, strings, copies = np.unique(matches.strings[own], return_inverse=True, return_counts=True)
    lengths = rules.strings.lengths[matches.strings[own]].astype(np.int64)
    each_byte = 1 / (copies[strings] * lengths * rules.scales[best])
    np.add.at(shares, ranges(matches.offsets[own], lengths), np.repeat(each_byte, lengths).astype(np.float32))
    starts, stops = runs(shares > 0)
    match = Match(
        rule=rules.name(best),
        family=rules.family(best),
        held=len(copies),
        grams=len(members),
        needed=partial(rules.needed, best),
        runs=list(zip(starts.tolist(), stops.tolist(), strict=True)),
    )
    return Attribution(float(matches.scores[best]), 0.0, shares, 0, "nothing", match)
