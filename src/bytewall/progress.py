"""Progress goes to the `bytewall` logger and to stderr, and is silent below the INFO level."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

log = logging.getLogger("bytewall")

Item = TypeVar("Item")


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterable[Item]:
    """Show a bar with the time left while `items` is consumed, if stderr is a terminal."""
    if not log.isEnabledFor(logging.INFO):
        return items
    from tqdm import tqdm

    return tqdm(items, description, total, leave=False, disable=None, delay=0.5)


@contextmanager
def logging_from(level: int) -> Iterator[None]:
    """Inside, messages below this level are dropped."""
    before = log.level
    log.setLevel(max(level, log.getEffectiveLevel()))
    try:
        yield
    finally:
        log.setLevel(before)
