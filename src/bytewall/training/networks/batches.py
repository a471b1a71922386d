"""The batches of an epoch, read ahead of the step that needs them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, tee

import numpy as np

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.readings import as_array
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.threads import map_ahead
from bytewall.training.networks.processes import Processes
from bytewall.training.settings import Settings

# A batch of more bytes than this goes through the net in parts, whose gradients add up.
PART_BYTES = 128 << 20
_READ_AHEAD = 3  # parts, which together hold at most `PART_BYTES`

_Plan = dict[int, Sample]  # by their places in the batch


@dataclass
class Example:
    place: int  # in the batch of all the processes
    content: np.ndarray
    malicious: bool
    problem: Problem | None = None

    @property
    def weight(self) -> float:
        return 0.0 if self.problem else 1.0


@dataclass
class Batch:
    """Its parts are read as they are needed, and must all be taken before the next batch."""

    part_count: int
    parts: Iterator[list[Example]]


def epoch_batches(
    samples: Sequence[Sample],
    settings: Settings,
    epoch: int,
    first_step: int,
    processes: Processes,
    cut_off: int | None,
) -> Iterator[Batch]:
    """This process's share of each batch. The last batch is filled from the next shuffle."""
    steps, size = settings.epoch_steps(len(samples)), settings.batch_size or 1
    rng = np.random.default_rng([settings.seed, epoch])
    shuffles = [rng.permutation(len(samples)) for _ in range(-(-steps * size // len(samples)))]
    order = np.concatenate(shuffles)[: steps * size].reshape(steps, size)

    def length(sample: Sample) -> int:
        return min(sample.size, cut_off or sample.size)

    def plan(batch: np.ndarray) -> list[_Plan]:
        parts: list[_Plan] = []
        room = -1
        for place in processes.share(range(size)):
            sample = samples[batch[place]]
            if length(sample) > room:
                parts.append({})
                room = PART_BYTES
            parts[-1][place] = sample
            room -= length(sample)
        return parts

    def read(part: _Plan) -> list[Example]:
        return [_example(place, sample, cut_off) for place, sample in part.items()]

    def weigh(part: _Plan) -> float:
        return max(1, _READ_AHEAD * min(1, sum(map(length, part.values())) / PART_BYTES))

    plans, to_read = tee(map(plan, order[first_step:]))
    with ThreadPoolExecutor(_READ_AHEAD) as readers:
        parts = map_ahead(readers, read, chain.from_iterable(to_read), _READ_AHEAD, weigh)
        for planned in plans:
            yield Batch(len(planned), islice(parts, len(planned)))


def _example(place: int, sample: Sample, cut_off: int | None) -> Example:
    try:
        return Example(place, as_array(sample.read()[:cut_off]), sample.malicious)
    except BytewallError as error:
        # It keeps its place, without weight: every process must take every step.
        log.warning("skipped %s", error)
        return Example(place, np.zeros(1, np.uint8), sample.malicious, Problem.from_error(sample.path, error))
