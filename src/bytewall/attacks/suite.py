"""Runs attacks and distrusts them: it checks each edit against its threat, and scores the result afresh."""

import time
import zlib
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from itertools import pairwise

import numpy as np

from bytewall.attacks._attacks.steering import open_together
from bytewall.attacks.attack import Attack, Outcome
from bytewall.attacks.donors import Donors
from bytewall.attacks.splices import Edit
from bytewall.attacks.target import UNMOVED, Target, is_on_gpu
from bytewall.attacks.trials import Trials
from bytewall.corpus.sample import Sample
from bytewall.detectors.detector import Detector
from bytewall.detectors.protocol import CUSTOM
from bytewall.detectors.readings import as_array
from bytewall.errors import BytewallError
from bytewall.progress import track
from bytewall.threads import core_count, map_ahead

ITERATIONS = 200
LARGEST_TARGET = 16 << 20
_CPU_BATCH_BYTES, _GPU_BATCH_BYTES = 4 << 20, 64 << 20
_MOST_THREADS = 8  # more would only wait for the interpreter
_TOKEN_ITERATIONS = 1  # where a proof says that an attack must fail, and it runs only to check that

_Evasions = dict[int, list[tuple[Attack, Edit, float]]]  # by target, with the score that each reached


class InternalError(RuntimeError):
    """Bytewall contradicted itself, so its figures cannot be trusted. This is a bug, never bad input."""


def run_attacks(
    detector: Detector,
    samples: Sequence[Sample],
    attacks: Sequence[Attack],
    *,
    iterations: int = ITERATIONS,
    repeats: int = 1,
    seed: int = 0,
    donors: Donors | None = None,
    proved: np.ndarray | None = None,
) -> dict[str, Trials]:
    """A sample's result does not depend on which others are attacked with it.

    `donors` are files of the other class. `proved` marks the samples that no appending can turn.
    """
    results = {attack.name: Trials.blank(attack, (repeats, len(samples))) for attack in attacks}
    is_proved = np.zeros(len(samples), bool) if proved is None else proved

    def attack_batch(numbers: range) -> None:
        targets = {
            n: Target(detector, as_array(samples[n].read()), samples[n].malicious, donors) for n in numbers
        }
        open_together(list(targets.values()))
        for_users = {n: replace(target, studies={}) for n, target in targets.items()}
        for repeat in range(repeats):
            ours = _Batch(detector, targets, repeat)
            for trials in results.values():
                key = seed, repeat, zlib.crc32(trials.attack.name.encode())
                rngs = {n: np.random.default_rng([*key, int(samples[n].digest, 16)]) for n in numbers}
                is_futile = is_proved & trials.attack.appends_only
                efforts = {n: _TOKEN_ITERATIONS if is_futile[n] else iterations for n in numbers}
                batch = ours if _is_ours(trials.attack) else _Batch(detector, for_users, repeat)
                batch.attack(trials, rngs, efforts)

    if attacks and samples:
        _in_batches(attack_batch, detector, samples, all(map(_is_ours, attacks)))
    return results


def _is_ours(attack: Attack) -> bool:
    return type(attack).__module__.startswith("bytewall.")


def _in_batches(
    work: Callable[[range], None], detector: Detector, samples: Sequence[Sample], ours: bool
) -> None:
    """A batch to a core. A GPU takes one at a time. So does a user's code, which may not be thread-safe."""
    threads, set_up, size = core_count(), None, _GPU_BATCH_BYTES if is_on_gpu(detector) else _CPU_BATCH_BYTES
    if detector.scorer.differentiable:
        import torch

        from bytewall.networks.scoring import keep_to_one_core

        threads, set_up = torch.get_num_threads(), keep_to_one_core
    shared = ours and detector.architecture != CUSTOM and not is_on_gpu(detector)
    threads, total = min(threads, _MOST_THREADS) if shared else 1, sum(sample.size for sample in samples)
    count = threads * -(-total // (threads * size))
    batches = list(_batches(samples, total / count))
    if threads == 1:
        deque(map(work, track(batches, "attacking")), 0)
        return
    with ThreadPoolExecutor(threads, initializer=set_up) as pool:
        deque(track(map_ahead(pool, work, batches, threads), "attacking", len(batches)), 0)


@dataclass
class _Batch:
    """One repeat on some targets, by their numbers. The edits that evaded them go no further than this."""

    detector: Detector
    targets: dict[int, Target]
    repeat: int
    evasions: _Evasions = field(default_factory=dict)

    def attack(self, trials: Trials, rngs: dict[int, np.random.Generator], efforts: dict[int, int]) -> None:
        """`efforts` are each target's iterations."""
        started, numbers = time.perf_counter(), list(self._still_open(trials))
        for effort in dict.fromkeys(efforts[number] for number in numbers):
            chosen = [number for number in numbers if efforts[number] == effort]
            targets = [self.targets[number] for number in chosen]
            self._judge(trials, chosen, trials.attack.run(targets, [rngs[n] for n in chosen], effort))
        trials.durations.append(time.perf_counter() - started)

    def _still_open(self, trials: Trials) -> Iterator[int]:
        """The targets that the attack applies to, once those are recorded that it can take over."""
        attack = trials.attack
        for number, target in self.targets.items():
            if attack.applies_to(target):
                for earlier, edit, score in self.evasions.get(number, ()):
                    if attack.builds_on(earlier) and attack.allows(target, edit):
                        self._record(trials, number, Outcome(edit), score)
                        break
                else:
                    yield number

    def _judge(self, trials: Trials, numbers: list[int], outcomes: list[Outcome]) -> None:
        attack, pairs = trials.attack, list(zip(numbers, outcomes, strict=True))
        for number, outcome in pairs:
            target = self.targets[number]
            if not (outcome.edit.fits(len(target)) and attack.allows(target, outcome.edit)):
                fault = InternalError if _is_ours(attack) else BytewallError
                raise fault(
                    f"{attack.name} went past its budget or its allowed positions, or its splices overlap"
                )
        scores = self.detector.score(outcome.edit.applied_to(self.targets[n].content) for n, outcome in pairs)
        for (number, outcome), score in zip(pairs, scores.tolist(), strict=True):
            if self._record(trials, number, outcome, score):
                self.evasions.setdefault(number, []).append((attack, outcome.edit, score))

    def _record(self, trials: Trials, number: int, outcome: Outcome, score: float) -> bool:
        target, place = self.targets[number], (self.repeat, number)
        # Only a detector with proofs says why its score need not have moved.
        is_flat = (
            not self.detector.scorer.certifies and abs(target.gaps_at(np.array(score)) - target.gap) < UNMOVED
        )
        trials.scores[place], trials.stalls[place] = score, outcome.stalled or is_flat
        trials.still_falling[place] = outcome.still_falling
        if has_turned := (score >= target.threshold) != target.malicious:
            trials.block_bytes[place] = outcome.edit.block_bytes(len(target))
            trials.small_edits[place] = outcome.edit.small_edits(len(target))
        return has_turned


def _batches(samples: Sequence[Sample], size: float) -> Iterator[range]:
    """Runs of samples, of about `size` bytes each."""
    sizes = np.array([sample.size for sample in samples])
    firsts = np.flatnonzero(np.diff((np.cumsum(sizes) - sizes / 2) // size, prepend=-1)).tolist()
    return (range(first, stop) for first, stop in pairwise([*firsts, len(samples)]))
