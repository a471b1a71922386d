"""The batches of an epoch as raw bytes, read ahead of the step that needs them."""

from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from itertools import chain, islice, tee

import numpy as np
import torch

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.networks.engine.net import Net
from bytewall.detectors.networks.engine.packing import RawBatch
from bytewall.errors import BytewallError
from bytewall.indices import Indices
from bytewall.progress import log
from bytewall.threads import map_ahead
from bytewall.training.networks.processes import Processes
from bytewall.training.settings import Settings

# A batch of more bytes than this goes through the net in parts, whose gradients add up.
PART_BYTES = 128 << 20
_FEWEST_READERS = 3  # each of one part; together the parts hold at most `PART_BYTES`
_SHARE_OF_DEVICE = 0.5  # of its free memory, that a corpus may take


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


def room_on(device: torch.device) -> int:
    """For a corpus. On a CPU the page cache does that job."""
    return int(_SHARE_OF_DEVICE * torch.cuda.mem_get_info(device)[0]) if device.type == "cuda" else 0


class Batches:
    """A corpus that fits the device stays there: each file is read once."""

    def __init__(self, net: Net, samples: Sequence[Sample], settings: Settings, processes: Processes) -> None:
        self.net, self.samples, self.settings, self.processes = net, samples, settings, processes
        self.lost: dict[str, Problem] = {}  # the files that could not be read
        self.malicious = np.array([sample.malicious for sample in samples])
        self.lengths = np.clip([sample.size for sample in samples], 1, net.max_bytes)
        self.kept: RawBatch | None = None
        self.is_kept = np.zeros(len(samples), bool)
        # The other methods edit files on the host.
        if settings.method in ("plain", "greedyblock") and (total := int(self.lengths.sum())) <= room_on(
            net.device
        ):
            data = torch.zeros(total, dtype=torch.uint8, device=net.device)
            self.kept = RawBatch(
                data, np.cumsum(self.lengths) - self.lengths, self.lengths, [[]] * len(samples)
            )

    def of_epoch(self, epoch: int, first_step: int) -> Iterator[Batch]:
        """The last batch is filled from the next shuffle."""
        count, settings = len(self.samples), self.settings
        steps, size = settings.epoch_steps(count), settings.batch_size or 1
        rng = np.random.default_rng([settings.seed, epoch])
        shuffles = [rng.permutation(count) for _ in range(-(-steps * size // count))]
        order = np.concatenate(shuffles)[: steps * size].reshape(steps, size)[first_step:]
        readers = max(_FEWEST_READERS, torch.get_num_threads())

        def weigh(plan: Indices) -> float:
            return max(1, readers * min(1, self.lengths[plan[1]].sum() / PART_BYTES))

        plans, to_read = tee(map(self._plan, order))
        with ThreadPoolExecutor(readers) as pool:
            if self.is_kept.all():
                parts = map(self._from_device, chain.from_iterable(to_read))
            else:
                parts = map(
                    self._keep, map_ahead(pool, self._read, chain.from_iterable(to_read), readers, weigh)
                )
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

    def _read(self, plan: Indices) -> tuple[Indices, Indices, np.ndarray, RawBatch]:
        """The plan, its files that are not on the device, which of those could be read, and their bytes."""
        numbers = plan[1][~self.is_kept[plan[1]]]
        contents = [self._content(self.samples[number]) for number in numbers]
        raw = self.net.raw_batch([content or bytes(1) for content in contents])
        return plan, numbers, np.array(list(map(bool, contents)), bool), raw

    def _content(self, sample: Sample) -> bytes | None:
        try:
            return sample.read()[: self.net.max_bytes]
        except BytewallError as error:
            log.warning("skipped %s", error)
            self.lost[sample.path] = Problem.from_error(sample.path, error)
            return None

    def _keep(self, read: tuple[Indices, Indices, np.ndarray, RawBatch]) -> Part:
        plan, numbers, sound, raw = read
        if not (kept := self.kept):
            return Part(plan[0], self.malicious[numbers], sound, raw)
        data = raw.data.to(kept.data.device, non_blocking=True)
        for file in np.flatnonzero(sound):
            number, source, length = numbers[file], raw.sources[file], raw.lengths[file]
            kept.data[kept.sources[number] :][:length] = data[source : source + length]
            kept.masked[number], self.is_kept[number] = raw.masked[file], True
        return self._from_device(plan)

    def _from_device(self, plan: Indices) -> Part:
        places, numbers = plan
        assert self.kept
        return Part(places, self.malicious[numbers], self.is_kept[numbers], self.kept.select(numbers))
