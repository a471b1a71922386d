"""How every Numba kernel is compiled."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from typing import Any

import numba

_workqueue = threading.Lock()


def jit(function: Callable[..., Any], **options: Any) -> Any:
    """Without the GIL, and cached on disk if there is a place to write: a read-only container has none."""
    try:
        return numba.njit(function, cache=True, nogil=True, **options)
    except RuntimeError:
        return numba.njit(function, nogil=True, **options)


def inlined(function: Callable[..., Any]) -> Any:
    """A small kernel that is compiled into each of its callers."""
    return jit(function, inline="always")


@contextmanager
def parallel_section(threads: int) -> Iterator[None]:
    """Call parallel kernels in here. Numba's fallback layer aborts the process if two threads use it."""
    numba.set_num_threads(min(threads, numba.config.NUMBA_NUM_THREADS))  # type: ignore[attr-defined]
    with _workqueue if numba.threading_layer() == "workqueue" else nullcontext():
        yield
