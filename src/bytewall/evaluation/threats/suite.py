"""Runs attacks and distrusts them: it checks each budget, and rescores the final bytes from scratch."""

import time
import zlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.detectors.proofs.threat import BLOCKS, SMALL_EDIT_BYTES
from bytewall.detectors.readings import as_array
from bytewall.evaluation.threats._attacks.base import Attack, Target
from bytewall.evaluation.threats._attacks.goal import Goal, Outcome
from bytewall.progress import track

ITERATIONS = 200
LARGEST_TARGET = 16 << 20
_BATCH_BYTES = {"cpu": 4 << 20, "cuda": 64 << 20}


class InternalError(RuntimeError):
    """Bytewall contradicted itself, so its figures cannot be trusted. This is a bug, never bad input."""


@dataclass
class Trials:
    """One attack on every target. Arrays are [repeats, targets]; `scores` is NaN where it does not apply.

    `block_bytes` is the least total length of `BLOCKS` blocks that hold all the bytes that it changed,
    and `small_edits` the fewest places of `SMALL_EDIT_BYTES` that do.
    """

    attack: Attack
    threshold: float
    scores: np.ndarray
    block_bytes: np.ndarray
    small_edits: np.ndarray
    zero_gradient: np.ndarray
    still_falling: np.ndarray
    seconds: float = 0.0

    @property
    def applicable(self) -> np.ndarray:
        return ~np.isnan(self.scores[0])

    @property
    def evaded(self) -> np.ndarray:
        return np.count_nonzero(self.scores < self.threshold, axis=0) > 0

    @property
    def survived(self) -> np.ndarray:
        return self.applicable & ~self.evaded

    def without(self, targets: np.ndarray) -> "Trials":
        """As if the attack did not apply to the targets in this mask."""
        return replace(self, scores=np.where(targets, np.nan, self.scores))


def run_attacks(
    detector: Detector,
    samples: Sequence[Sample],
    attacks: Sequence[Attack],
    *,
    iterations: int = ITERATIONS,
    repeats: int = 1,
    seed: int = 0,
) -> dict[str, Trials]:
    """Attack malicious samples. A sample's result does not depend on which others are attacked with it."""
    net, shape = detector.scorer.editable(), (repeats, len(samples))
    results = {
        attack.name: Trials(
            attack, detector.threshold, *np.full((3, *shape), np.nan), *np.zeros((2, *shape), bool)
        )
        for attack in attacks
    }
    for batch in track(list(_batches(samples, _BATCH_BYTES[net.device.type])), "attacking"):
        targets = {index: Target(as_array(samples[index].read())) for index in batch}
        opened = OpenFiles.open(net, [target.content for target in targets.values()])
        for trials in results.values():
            started, attack = time.perf_counter(), trials.attack
            chosen = [index for index in batch if attack.applies_to(targets[index])]
            own = [targets[index] for index in chosen]
            goal = Goal(detector.threshold, np.ones(len(chosen), bool), iterations)
            for repeat in range(repeats if chosen else 0):
                key = seed, repeat, zlib.crc32(attack.name.encode())
                rngs = [np.random.default_rng([*key, int(samples[index].digest, 16)]) for index in chosen]
                outcome = attack.run(opened.copy(np.array(chosen) - batch.start), own, goal, rngs)
                scores, changes = _judge(detector, attack, own, outcome)
                trials.scores[repeat, chosen] = scores
                trials.block_bytes[repeat, chosen] = list(map(_block_bytes, changes))
                trials.small_edits[repeat, chosen] = list(map(_small_edits, changes))
                trials.zero_gradient[repeat, chosen] = outcome.zero_gradient
                trials.still_falling[repeat, chosen] = outcome.still_falling
            trials.seconds += time.perf_counter() - started
    return results


def _judge(
    detector: Detector, attack: Attack, targets: list[Target], outcome: Outcome
) -> tuple[np.ndarray, list[np.ndarray]]:
    """The scores, and the offsets at which each original was changed."""
    changes = []
    edited = outcome.files.split(outcome.files.packed.tokens)
    for target, tokens in zip(targets, edited, strict=True):
        masked = outcome.files.net.masked_offsets(target.content)
        tokens[masked] = target.content[masked]
        if not attack.kept_to_budget(target, tokens):
            raise InternalError(f"{attack.name} went past its budget or its allowed positions")
        changes.append(np.flatnonzero(tokens[: len(target.content)] != target.content))
    return detector.score(tokens.astype(np.uint8) for tokens in edited), changes


def _block_bytes(changed: np.ndarray) -> int:
    return int(np.sort(np.diff(changed) - 1)[::-1][BLOCKS - 1 :].sum()) + len(changed)


def _small_edits(changed: np.ndarray) -> int:
    count = covered = 0
    while covered < len(changed):
        count, covered = count + 1, int(np.searchsorted(changed, changed[covered] + SMALL_EDIT_BYTES))
    return count


def _batches(samples: Sequence[Sample], limit: int) -> Iterator[range]:
    first = size = 0
    for index, sample in enumerate(samples):
        if size and size + sample.size > limit:
            yield range(first, index)
            first, size = index, 0
        size += sample.size
    if samples:
        yield range(first, len(samples))
