"""glibc keeps, for each thread, the most memory that it ever took. A server's would creep up for hours."""

import ctypes
import platform

_GLIBC = ctypes.CDLL(None) if platform.libc_ver()[0] == "glibc" else None
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # as in mallopt(3)


def keep_little_spare() -> None:
    """For the rest of the process, so it is the command that calls this, and not the library."""
    if _GLIBC:
        _GLIBC.mallopt(_MMAP_THRESHOLD, 4 << 20)
        _GLIBC.mallopt(_TRIM_THRESHOLD, 1 << 20)


def return_free_memory() -> None:
    if _GLIBC:
        _GLIBC.malloc_trim(0)
