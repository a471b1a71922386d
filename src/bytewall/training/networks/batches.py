"""The batches of an epoch, read ahead of the step that needs them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.readings import as_array
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.threads import map_ahead
from bytewall.training.networks.team import Team
from bytewall.training.settings import Settings

_READ_AHEAD = 3


@dataclass
class Example:
    place: int  # in the batch of the whole team
    content: np.ndarray
    malicious: bool
    problem: Problem | None = None

    @property
    def weight(self) -> float:
        return 0.0 if self.problem else 1.0


def epoch_batches(
    samples: Sequence[Sample],
    settings: Settings,
    epoch: int,
    first_step: int,
    team: Team,
    cut_off: int | None,
) -> Iterator[list[Example]]:
    """This process's share of each batch. The last batch is filled from the next shuffle."""
    steps, size = settings.epoch_steps(len(samples)), settings.batch_size or 1
    rng = np.random.default_rng([settings.seed, epoch])
    shuffles = [rng.permutation(len(samples)) for _ in range(-(-steps * size // len(samples)))]
    order = np.concatenate(shuffles)[: steps * size].reshape(steps, size)

    def read(batch: np.ndarray) -> list[Example]:
        return [_example(place, samples[batch[place]], cut_off) for place in team.share(range(size))]

    with ThreadPoolExecutor(_READ_AHEAD) as readers:
        yield from map_ahead(readers, read, order[first_step:], _READ_AHEAD)


def _example(place: int, sample: Sample, cut_off: int | None) -> Example:
    try:
        return Example(place, as_array(sample.read())[:cut_off], sample.malicious)
    except BytewallError as error:
        # It keeps its place, without weight: every process must take every step.
        log.warning("skipped %s", error)
        return Example(place, np.zeros(1, np.uint8), sample.malicious, Problem.from_error(sample.path, error))
