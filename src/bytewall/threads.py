"""Work that runs a few items ahead of whoever consumes it."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Executor, Future
from contextvars import copy_context
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_ahead(
    executor: Executor, work: Callable[[Item], Result], items: Iterable[Item], ahead: int
) -> Iterator[Result]:
    """Results in order. `Executor.map` would take all the items at once, and hold all that they read."""
    running: deque[Future[Result]] = deque()
    for item in items:
        running.append(executor.submit(copy_context().run, work, item))
        if len(running) > ahead:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()
