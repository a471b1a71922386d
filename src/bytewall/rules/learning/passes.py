"""Passes over the corpus, on this machine's cores or on Dask. The checkpoint is a journal of their results.

All else in the training follows from those results, so resuming is replaying them.
"""

import json
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self, TypeVar

import numpy as np
import safetensors.numpy

from bytewall.corpus.sample import Problem, Sample
from bytewall.detectors.protocol import Arrays
from bytewall.errors import BytewallError
from bytewall.jobs.runner import JobRunner
from bytewall.progress import track
from bytewall.rules.learning.journal import Journal
from bytewall.threads import TINY_FILE_BYTES

MOST_FILES = 256
_MOST_BYTES = 8 << 20

Result = TypeVar("Result")


@dataclass
class Job:
    """Some files, by their numbers in the training, and those of them that could not be read."""

    numbers: np.ndarray
    samples: list[Sample]
    problems: dict[int, str]

    def each(self, work: Callable[[Sample], Result]) -> Iterator[tuple[int, Result]]:
        """Each readable file's index in the job, and what `work` makes of it."""
        for index, sample in enumerate(self.samples):
            try:
                yield index, work(sample)
            except BytewallError as error:
                self.problems[int(self.numbers[index])] = Problem.from_error(sample.path, error).reason


Work = Callable[[Any, Job], Arrays]


class Passes:
    """A context manager. A file's *number* is its index in `samples`.

    `lost` gathers the files that went missing or changed, by number.
    """

    def __init__(
        self,
        samples: Sequence[Sample],
        checkpoint: Path | None = None,
        fingerprint: str = "",
        scheduler: str | None = None,
    ) -> None:
        self.samples, self.bytes_read = samples, 0
        self.lost: dict[int, Problem] = {}
        self._sizes = np.array([sample.size for sample in samples])
        threads = 1 + int(self._sizes.sum()) // max(1, len(samples)) // TINY_FILE_BYTES
        with ExitStack() as cleanup:
            self._runner = cleanup.enter_context(
                JobRunner(None, {}, most_workers=threads, scheduler=scheduler)
            )
            self._journal = checkpoint and Journal(checkpoint, fingerprint, cleanup)
            self._cleanup = cleanup.pop_all()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def batches(self, numbers: np.ndarray, most_files: int = MOST_FILES) -> Iterator[np.ndarray]:
        first = size = 0
        for index, more in enumerate(self._sizes[numbers].tolist()):
            if size and (size + more > _MOST_BYTES or index - first == most_files):
                yield numbers[first:index]
                first, size = index, 0
            size += more
        if len(numbers):
            yield numbers[first:]

    def run(
        self, description: str, work: Work, batches: Iterable[np.ndarray], shared: Any = None
    ) -> Iterator[tuple[np.ndarray, Arrays]]:
        """Each batch with its `work(shared, job)`, in order."""
        batches = list(batches)
        results = track(self._results(work, batches, shared), description, len(batches))
        for numbers, packed in zip(batches, results, strict=True):
            arrays = safetensors.numpy.load(packed)
            for number, reason in json.loads(arrays.pop("problems").tobytes()).items():
                self.lost[int(number)] = Problem(self.samples[int(number)].path, reason)
            self.bytes_read += int(self._sizes[numbers].sum())
            yield numbers, arrays

    def _results(self, work: Work, batches: list[np.ndarray], shared: Any) -> Iterator[bytes]:
        done = 0
        while self._journal and done < len(batches) and (packed := self._journal.read()):
            done += 1
            yield packed
        jobs = (Job(each, [self.samples[n] for n in each], {}) for each in batches[done:])
        for packed in self._runner.map(partial(_run_job, work), jobs, shared):
            if self._journal:
                self._journal.write(packed)
            yield packed


def _run_job(work: Work, shared: Any, job: Job) -> bytes:
    arrays = {name: np.ascontiguousarray(array) for name, array in work(shared, job).items()}
    arrays["problems"] = np.frombuffer(json.dumps(job.problems).encode(), np.uint8)
    return safetensors.numpy.save(arrays)
