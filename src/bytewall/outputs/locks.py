"""A lock that the system frees when its process dies, and whose file goes when it is released."""

import errno
import os
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import takewhile
from pathlib import Path

from filelock import FileLock, Timeout

from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import hidden_beside, writing_to

_NO_LOCKS = (errno.ENOSYS, errno.ENOLCK, errno.EOPNOTSUPP)


@contextmanager
def locked(path: Path) -> Iterator[None]:
    """Refuse other runs that lock `path`. Its folders are made, and removed again if they stay empty."""
    lock_file = hidden_beside(path, "lock")
    with ExitStack() as cleanup:
        for folder in reversed([*takewhile(lambda each: not os.path.lexists(each), path.parents)]):
            cleanup.callback(_remove_if_empty, folder)
        try:
            path.parent.mkdir(parents=True, exist_ok=True)
        except OSError as error:
            raise BytewallError(f"{path.parent}: cannot make this folder: {error.strerror}") from error
        with writing_to(path):
            try:
                cleanup.callback(_release, _acquire(lock_file), lock_file)
            except Timeout:
                raise BytewallError(f"{path}: another run is writing this; choose another name") from None
            except OSError as error:
                if error.errno not in _NO_LOCKS:
                    raise
                lock_file.unlink(missing_ok=True)
                log.warning("%s: this file system has no locks, so a second run cannot be kept out", path)
        yield


def _acquire(lock_file: Path) -> FileLock:
    """The last holder may delete the file just as it is opened here, and a lock on that excludes nobody."""
    while True:
        lock = FileLock(lock_file, thread_local=False)
        with lock_file.open("ab") as opened:
            if sys.platform != "win32":
                import fcntl

                # Raises where there are no locks. filelock would take the file itself for a holder there.
                fcntl.flock(opened, fcntl.LOCK_UN)
            lock.acquire(blocking=False)
            with suppress(FileNotFoundError):
                if os.path.samestat(os.fstat(opened.fileno()), lock_file.stat()):
                    return lock
        lock.release()


def _release(lock: FileLock, lock_file: Path) -> None:
    with suppress(OSError):  # Windows deletes no open file; there, filelock does it on release
        lock_file.unlink()
    lock.release()


def _remove_if_empty(folder: Path) -> None:
    with suppress(OSError):
        folder.rmdir()
