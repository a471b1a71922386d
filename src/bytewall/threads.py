"""Work that runs a few items ahead of whoever consumes it."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextvars import copy_context
from functools import cache
from itertools import chain, islice
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

TINY_FILE_BYTES = 16 << 10  # on smaller files, threads mostly wait for Python's lock
_BATCH_SECONDS, _LARGEST_BATCH = 0.01, 64


def map_ahead(
    executor: Executor,
    work: Callable[[Item], Result],
    items: Iterable[Item],
    ahead: int,
    weigh: Callable[[Item], float] = lambda item: 1,
) -> Iterator[Result]:
    """Results in order. `Executor.map` would take all the items at once, and hold all that they read.

    While a result is in use, the items that have been started weigh at most `ahead`.
    """
    running: deque[tuple[Future[Result], float]] = deque()
    for item in items:
        running.append((executor.submit(copy_context().run, work, item), weigh(item)))
        while sum(weight for _, weight in running) > ahead:
            yield running.popleft()[0].result()
    while running:
        yield running.popleft()[0].result()


def map_batches_ahead(
    executor: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """`map_ahead` for items of unknown cost. Quick ones share a task, which costs more than they do."""
    pending, size = iter(items), 1

    def run(batch: list[Item]) -> list[Result]:
        nonlocal size
        started = time.perf_counter()
        results = list(map(work, batch))
        each = (time.perf_counter() - started) / len(batch)
        size = max(1, min(2 * len(batch), _LARGEST_BATCH, int(_BATCH_SECONDS / max(each, 1e-9))))
        return results

    batches = iter(lambda: list(islice(pending, size)), [])
    return chain.from_iterable(map_ahead(executor, run, batches, ahead))


@cache
def shared_pool(threads: int | None = None, set_up: Callable[[], None] | None = None) -> Executor:
    """Threads that last as long as the process, by default one a core. No task may wait for another."""
    return ThreadPoolExecutor(threads or core_count(), "bytewall", set_up)


if hasattr(os, "register_at_fork"):  # a child has none of its parent's threads
    os.register_at_fork(after_in_child=shared_pool.cache_clear)


def core_count() -> int:
    """Those that this process may use, by its affinity and its container's limit."""
    from joblib import cpu_count

    return cpu_count()
