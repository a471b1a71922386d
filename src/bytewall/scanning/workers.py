"""Threads that fetch their own jobs, only a few at a time.

Many running threads spend more on passing the GIL around than on short jobs. So a thread needs a turn to
fetch one. It keeps its turn from job to job, and loses it to a waiting thread if a job is slow.
"""

import threading
import time
from collections.abc import Callable

_SLOW_SECONDS = 0.002

Job = Callable[[], None]


class Workers:
    """`fetch` waits for the next job, and gives None when there will be no more."""

    def __init__(self, fetch: Callable[[], Job | None], threads: int, turns: int) -> None:
        self._fetch, self._turns = fetch, threading.Semaphore(turns)
        # When each job that holds a turn began, by thread. The thread that removes an entry owns its turn.
        self._began: dict[int, float] = {}
        self._stirred, self._finished = threading.Event(), False
        self._threads = [threading.Thread(target=self._work, daemon=True) for _ in range(threads)]
        self._watcher = threading.Thread(target=self._relieve_the_slow, daemon=True)
        for thread in self._watcher, *self._threads:
            thread.start()

    def join(self) -> None:
        for thread in self._threads:
            thread.join()
        self._finished = True
        self._stirred.set()
        self._watcher.join()

    def _work(self) -> None:
        own = threading.get_ident()
        self._turns.acquire()
        while job := self._fetch():
            self._began[own] = time.monotonic()
            if not self._stirred.is_set():
                self._stirred.set()
            job()
            del job  # or what it holds would stay while this thread waits
            if self._began.pop(own, None) is None:
                self._turns.acquire()
        self._turns.release()

    def _relieve_the_slow(self) -> None:
        while not self._finished:
            if not self._began:
                self._stirred.wait()
            time.sleep(_SLOW_SECONDS)
            self._stirred.clear()
            for thread, began in self._began.copy().items():
                if time.monotonic() - began >= _SLOW_SECONDS and self._began.pop(thread, None) is not None:
                    self._turns.release()
