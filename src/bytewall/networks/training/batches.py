"""The batches of an epoch as raw bytes, read ahead of the step that needs them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, starmap, tee
from typing import NamedTuple

import numpy as np
import torch

from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError
from bytewall.indices import Indices
from bytewall.networks.engine.net import Net
from bytewall.networks.engine.packing import RawBatch
from bytewall.networks.training.processes import Processes
from bytewall.networks.training.settings import NetworkSettings
from bytewall.progress import log
from bytewall.threads import map_ahead

# A batch of more bytes than this goes through the net in parts, whose gradients add up.
PART_BYTES = 128 << 20
_FEWEST_READERS = 3  # each of one part; together the parts hold at most `PART_BYTES`
_SHARE_OF_DEVICE = 0.5  # of its free memory, that a corpus may take
_ROOM_ON_CPU = 256 << 20  # enough for the small corpora, which come round many times


@dataclass(eq=False)
class Part:
    """Some files of a batch. One that cannot be read keeps its place, without weight."""

    places: Indices  # in the batch of all the processes
    malicious: np.ndarray
    sound: np.ndarray
    raw: RawBatch


@dataclass
class Batch:
    """This process's parts are read as they are needed, and must all be taken before the next batch."""

    size: int  # in bytes, over all the processes
    part_count: int
    parts: Iterator[Part]


class _Request(NamedTuple):
    plan: Indices  # of a part: its files' places in the batch, and their numbers
    numbers: Indices  # of the files that must be read for it


def room_on(device: torch.device) -> int:
    """For a corpus."""
    if device.type == "cuda":
        return int(_SHARE_OF_DEVICE * torch.cuda.mem_get_info(device)[0])
    return _ROOM_ON_CPU


class Batches:
    """A corpus that fits the device stays there: each file is read once."""

    def __init__(
        self, net: Net, samples: Sequence[Sample], settings: NetworkSettings, processes: Processes
    ) -> None:
        self.net, self.samples, self.settings, self.processes = net, samples, settings, processes
        self.lost: dict[str, Problem] = {}  # the files that could not be read
        self.malicious = np.array([sample.malicious for sample in samples])
        self.lengths = np.clip([sample.size for sample in samples], 1, net.max_bytes)
        self.kept: RawBatch | None = None
        self.is_asked_for, self.is_kept = np.zeros((2, len(samples)), bool)
        self._used = 0  # bytes of `kept`
        total = int(self.lengths.sum())
        # The other methods edit files on the host.
        if settings.method in ("plain", "greedyblock") and total <= room_on(net.device):
            data = torch.empty(total, dtype=torch.uint8, device=net.device)
            self.kept = RawBatch(data, np.zeros_like(self.lengths), self.lengths.copy(), [[]] * len(samples))

    def of_epoch(self, epoch: int, first_step: int) -> Iterator[Batch]:
        """The last batch is filled from the next shuffle."""
        count, settings = len(self.samples), self.settings
        steps, size = settings.epoch_steps(count), settings.batch_size or 1
        rng = np.random.default_rng([settings.seed, epoch])
        shuffles = [rng.permutation(count) for _ in range(-(-steps * size // count))]
        order = np.concatenate(shuffles)[: steps * size].reshape(steps, size)[first_step:]
        readers = max(_FEWEST_READERS, torch.get_num_threads())

        def weigh(request: _Request) -> float:
            return max(1, readers * min(1, self.lengths[request.numbers].sum() / PART_BYTES))

        plans, to_read = tee(map(self._plan, order))
        pending = chain.from_iterable(to_read)
        with ThreadPoolExecutor(readers) as pool:
            read = map_ahead(pool, self._read, self._requests(pending), readers, weigh)
            parts = chain(starmap(self._keep, read), map(self._from_device, pending))
            for batch, planned in zip(order, plans, strict=True):
                yield Batch(int(self.lengths[batch].sum()), len(planned), islice(parts, len(planned)))

    def _plan(self, batch: Indices) -> list[Indices]:
        """This process's share, in parts: each has its files' places in the batch, and their numbers."""
        places = np.array(self.processes.share(range(len(batch))))
        cuts, room = [], PART_BYTES
        for index, length in enumerate(self.lengths[batch[places]].tolist()):
            if length > room and index:
                cuts.append(index)
                room = PART_BYTES
            room -= length
        return np.split(np.stack([places, batch[places]]), cuts, 1)

    def _requests(self, plans: Iterator[Indices]) -> Iterator[_Request]:
        """They end once every file is on its way to the device."""
        while not self.is_asked_for.all() and (plan := next(plans, None)) is not None:
            numbers = plan[1]
            if self.kept:
                numbers = np.unique(numbers[~self.is_asked_for[numbers]])
                self.is_asked_for[numbers] = True
            yield _Request(plan, numbers)

    def _read(self, request: _Request) -> tuple[_Request, np.ndarray, RawBatch]:
        """With it, which of its files could be read, and their bytes."""
        contents = [self._content(self.samples[number]) for number in request.numbers]
        raw = self.net.raw_batch([content or bytes(1) for content in contents])
        return request, np.array(list(map(bool, contents)), bool), raw

    def _content(self, sample: Sample) -> bytes | None:
        try:
            return sample.read()[: self.net.max_bytes]
        except BytewallError as error:
            log.warning("skipped %s", error)
            self.lost[sample.path] = Problem.from_error(sample.path, error)
            return None

    def _keep(self, request: _Request, sound: np.ndarray, raw: RawBatch) -> Part:
        plan, numbers = request
        if not (kept := self.kept):
            return Part(plan[0], self.malicious[numbers], sound, raw)
        size = int(raw.lengths.sum())
        kept.data[self._used :][:size].copy_(raw.data[:size], non_blocking=True)
        kept.sources[numbers], kept.lengths[numbers] = self._used + raw.sources, raw.lengths
        for number, masked in zip(numbers.tolist(), raw.masked, strict=True):
            kept.masked[number] = masked
        self.is_kept[numbers] = sound
        self._used += size
        return self._from_device(plan)

    def _from_device(self, plan: Indices) -> Part:
        places, numbers = plan
        assert self.kept
        return Part(places, self.malicious[numbers], self.is_kept[numbers], self.kept.select(numbers))
