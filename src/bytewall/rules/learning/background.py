"""What a rule set keeps of its benign training files, so that an update can do without them."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import compress

import numpy as np

from bytewall.compiling import jit
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import Arrays
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.sampling import RANK_FACTOR, Sampled, sample_grams
from bytewall.rules.learning.sketches import Sketches, short_keys
from bytewall.rules.ruleset import Background, RuleSet

_MOST_KEYS = 1 << 20
_MOST_BYTES = 512 << 20  # of benign files in one training, which show what is common well enough
# All text is kept, and this share of the other grams. An update makes its rules of no others.
_OTHER_SHARE = 1 / 16
_TEXT_WEIGHT, _HEAVIEST, _PINNED = 3, 254, 255


def background_of(detector: Detector) -> Background:
    assert isinstance(detector.scorer, RuleSet)
    return detector.scorer.background


def with_files(detector: Detector, benign: Sequence[Sample], scheduler: str | None) -> Background:
    """Add these files' grams. The rarest make room, and those of false positives are the last to go."""
    background, is_cleared = background_of(detector), detector.was_reported(benign)
    cleared = list(compress(benign, is_cleared))
    others = list(compress(benign, ~is_cleared))
    samples = [*cleared, *compress(others, np.cumsum([each.size for each in others]) <= _MOST_BYTES)]
    entries = [_packed(background.keys, background.weights)]
    with Passes(samples, scheduler=scheduler) as passes:
        numbers = np.arange(len(samples))
        for chosen, is_pinned in (numbers[: len(cleared)], True), (numbers[len(cleared) :], False):
            for _, result in passes.run(
                "recording benign grams", _entries, passes.batches(chosen), is_pinned
            ):
                entries.append(result["entries"])
                if sum(map(len, entries)) > 4 * _MOST_KEYS:
                    entries = [_heaviest(_merged(entries), 2 * _MOST_KEYS)]
    kept = _heaviest(_merged(entries), _MOST_KEYS)
    return Background((kept >> 8).astype(np.uint32), kept.astype(np.uint8))


def unknown_grams(background: Background, sampled: Sampled) -> Sampled:
    """The grams that the background clears: it records their sort, and has no record of them."""
    if not len(background.keys):
        return sampled
    vetted = sampled[sampled.is_text | (sampled.grams * RANK_FACTOR <= np.uint64(_OTHER_SHARE * 2**64))]
    return vetted[~_holds(background, short_keys(vetted.grams))]


def without_known(background: Background, sketches: Sketches) -> Sketches:
    """Files are not variants of each other for sharing a runtime."""
    if not len(background.keys):
        return sketches
    return replace(sketches, grams=sketches.grams * ~_holds(background, sketches.keys)[sketches.grams])


def _holds(background: Background, keys: np.ndarray) -> np.ndarray:
    return background.keys.take(np.searchsorted(background.keys, keys), mode="clip") == keys


def _entries(is_pinned: bool, job: Job) -> Arrays:
    entries = [np.zeros(0, np.int64)]
    for _, sampled in job.each(lambda sample: sample_grams(sample, sample.size, _OTHER_SHARE)):
        weights = _PINNED if is_pinned else np.where(sampled.is_text, _TEXT_WEIGHT, 1)
        entries.append(_packed(short_keys(sampled.grams), weights))
    return {"entries": _merged(entries)}


def _packed(keys: np.ndarray, weights: np.ndarray | int) -> np.ndarray:
    """An *entry* is a key with its weight in the lowest byte."""
    return keys.astype(np.int64) << 8 | weights


def _merged(parts: list[np.ndarray]) -> np.ndarray:
    """One entry for each key, in order, with the sum of its weights."""
    entries = np.concatenate(parts)
    entries.sort()
    return entries[: _add_up(entries)]


@jit
def _add_up(entries: np.ndarray) -> int:
    """In place, since this is the training's peak of memory. Returns how many are left."""
    left = 0
    for entry in entries:
        if left and entries[left - 1] >> 8 == entry >> 8:
            weight = min((entries[left - 1] & 255) + (entry & 255), _HEAVIEST)
            entries[left - 1] = max(entry, entry & ~255 | weight)
        else:
            entries[left], left = entry, left + 1
    return left


def _heaviest(entries: np.ndarray, count: int) -> np.ndarray:
    if len(entries) <= count:
        return entries
    weights = entries.astype(np.uint8)
    lightest = np.sort(weights, kind="stable")[-count]
    kept = weights > lightest
    kept[np.flatnonzero(weights == lightest)[: count - np.count_nonzero(kept)]] = True
    return entries[kept]
