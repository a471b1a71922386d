"""Run keyed jobs in this process or on Dask, and never run a finished one again.

with JobRunner(folder, {"data": digest, "seed": seed}) as runner:
    scores = runner.run(fit, {"small": 0.1, "large": 0.9}, shared=corpus)  # fit(corpus, 0.1), ...
"""

import json
import os
import queue
import secrets
import warnings
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import CancelledError, ThreadPoolExecutor
from contextlib import ExitStack
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any, Self

import cloudpickle

from bytewall.errors import BytewallError
from bytewall.jobs.ledger import Ledger
from bytewall.progress import log, track
from bytewall.storage import StrPath
from bytewall.threads import core_count, map_ahead

if TYPE_CHECKING:
    from distributed import Future

    from bytewall.jobs.clusters import LoopbackCluster, RemoteCluster

JobFunction = Callable[[Any, Any], Any]


class JobRunner:
    """A context manager that runs batches of jobs, and records the finished ones under `folder`.

    `fingerprint` names everything that results depend on besides a job's key: a folder that was
    started with another one is refused, unless `overwrite` starts it afresh. `outputs` names the files
    that the caller will write in `folder`, which only a resumed or overwriting run may replace.
    Without a folder, nothing is recorded.

    Jobs run on the Dask `scheduler` at that address, or else on `workers` local processes: by default
    one per core, or one per GPU if `device` is "cuda", up to `most_workers`. A single worker is this process.
    """

    def __init__(
        self,
        folder: StrPath | None,
        fingerprint: Mapping[str, Any],
        *,
        workers: int | None = None,
        most_workers: int | None = None,
        scheduler: str | None = None,
        device: str = "cpu",
        outputs: Sequence[str] = (),
        overwrite: bool = False,
    ) -> None:
        if workers is not None and workers < 1:
            raise BytewallError(f"--workers must be at least 1, not {workers}")
        if workers is not None and scheduler is not None:
            raise BytewallError("--workers sizes a local cluster; leave it out when --scheduler is given")
        self._scheduler = scheduler
        self._gpus = _visible_gpus() if device == "cuda" and scheduler is None else []
        available = len(self._gpus) or (core_count() if device == "cpu" else 1)
        self._workers = workers or min(available, most_workers or available)
        self._sent: list[tuple[Any, Future]] = []
        self._cleanup = ExitStack()
        self._ledger = (
            None if folder is None else Ledger(folder, fingerprint, outputs, overwrite, self._cleanup)
        )

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._cleanup.close()

    def run(
        self, function: JobFunction, jobs: Mapping[str, Any], shared: Any = None, description: str = "jobs"
    ) -> dict[str, Any]:
        """`function(shared, job)` for each job, by key, as it reads back from JSON."""
        results = dict(self.stream(function, jobs, shared, description))
        return {key: results[key] for key in jobs}

    def stream(
        self, function: JobFunction, jobs: Mapping[str, Any], shared: Any = None, description: str = "jobs"
    ) -> Iterator[tuple[str, Any]]:
        """As `run`, but yield each key and result once it is recorded. Earlier jobs start first.

        A key stands for one job throughout the run. `shared` is sent once, however many batches use that
        object, so it must not change between them.
        """
        finished = self._ledger.recall(list(jobs)) if self._ledger else {}
        if finished:
            log.info("%s: %d of %d are already done", description, len(finished), len(jobs))
        yield from finished.items()
        pending = {key: job for key, job in jobs.items() if key not in finished}
        if not pending:
            return
        if self._scheduler is None and self._workers == 1:
            outcomes: Iterator[tuple[str, Any]] = (
                (key, function(shared, job)) for key, job in pending.items()
            )
        else:
            outcomes = self._run_on_cluster(function, pending, shared)
        for key, outcome in track(outcomes, description, len(pending)):
            result = json.loads(json.dumps(outcome))
            if self._ledger:
                self._ledger.record(key, result)
            yield key, result

    def map(self, function: JobFunction, jobs: Iterable[Any], shared: Any = None) -> Iterator[Any]:
        """`function(shared, job)` in order, a few jobs ahead, and unrecorded. Results may be of any type.

        Without a scheduler the workers are threads, so `function` should release the GIL.
        """
        if self._scheduler is None:
            with ThreadPoolExecutor(self._workers) as threads:
                yield from map_ahead(threads, partial(function, shared), jobs, 2 * self._workers)
            return
        client, sent = self._cluster.client, self._send(shared)
        ahead = 2 * max(1, sum(client.nthreads().values()))
        running: deque[Future] = deque()
        for job in jobs:
            running.append(client.submit(_run_job, sent, cloudpickle.dumps((function, job)), pure=False))
            if len(running) > ahead:
                yield _result(running.popleft(), "a job")
        while running:
            yield _result(running.popleft(), "a job")

    @cached_property
    def _cluster(self) -> "LoopbackCluster | RemoteCluster":
        from bytewall.jobs.clusters import LoopbackCluster, RemoteCluster

        if self._scheduler is not None:
            return RemoteCluster(self._scheduler, self._cleanup)
        return LoopbackCluster(self._workers, self._gpus, self._cleanup)

    def _send(self, shared: Any) -> "Future":
        for earlier, future in self._sent:
            if earlier is shared:
                return future
        # A task, unlike scattered data, stays with the scheduler and is redone if its worker dies.
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Sending large graph")
            future = self._cluster.client.submit(_SharedInput, cloudpickle.dumps(shared), pure=False)
        self._sent.append((shared, future))
        return future

    def _run_on_cluster(
        self, function: JobFunction, jobs: Mapping[str, Any], shared: Any
    ) -> Iterator[tuple[str, Any]]:
        sent, batch = self._send(shared), f"bytewall-{secrets.token_hex(16)}"
        done: queue.SimpleQueue[Future] = queue.SimpleQueue()
        running = {}
        for number, (key, job) in enumerate(jobs.items()):
            call = cloudpickle.dumps((function, job))  # opaque, or Dask would look for tasks in the job
            future = self._cluster.client.submit(_run_job, sent, call, key=(batch, number), priority=-number)
            future.add_done_callback(done.put)
            running[future] = key
        while running:
            self._cluster.replace_dead_workers()
            try:
                future = done.get(timeout=0.5)
            except queue.Empty:
                continue
            key = running.pop(future)
            result = _result(future, f"job {key}")
            future.release()  # or the job would run again if its worker died now
            yield key, result


def _result(future: "Future", name: str) -> Any:
    from distributed import KilledWorker

    try:
        return future.result()
    except KilledWorker as error:
        raise BytewallError(f"{name}: its worker died each time; is memory short?") from error
    except CancelledError as error:
        raise BytewallError(f"{name}: lost touch with the scheduler; rerun to resume") from error


class _SharedInput:
    """It travels as bytes and is unpacked once on each worker."""

    def __init__(self, packed: bytes) -> None:
        self._packed = packed

    def __reduce__(self) -> tuple[type, tuple[bytes]]:
        return _SharedInput, (self._packed,)

    @cached_property
    def content(self) -> Any:
        return cloudpickle.loads(self._packed)


def _run_job(sent: _SharedInput, call: bytes) -> Any:
    function, job = cloudpickle.loads(call)
    return function(sent.content, job)


def _visible_gpus() -> list[str]:
    import torch

    count = torch.cuda.device_count()
    listed = os.environ.get("CUDA_VISIBLE_DEVICES")
    return listed.split(",")[:count] if listed else [str(number) for number in range(count)]
