"""The files on disk that a command's arguments stand for, known by identity and not by spelling."""

import os
import re
from collections.abc import Iterable, Iterator

from bytewall.corpus.files.regions import MEMBER_MARK
from bytewall.corpus.options import ReadOptions

Identity = tuple[int, int]


def identity(path: str | os.PathLike[str]) -> Identity | None:
    try:
        status = os.stat(path)
    except (OSError, ValueError):
        return None
    return status.st_dev, status.st_ino


def paths_in(given: object) -> Iterator[str]:
    """Arguments may be nested in lists. Those that name no file, such as a `Detector`, are passed over."""
    if isinstance(given, ReadOptions):
        yield from paths_in(given.samples)
    elif isinstance(given, list | tuple):
        for each in given:
            yield from paths_in(each)
    elif isinstance(given, str | os.PathLike):
        path = os.fspath(given)
        archives = (path[: mark.start()] for mark in re.finditer(re.escape(MEMBER_MARK), path))
        if found := next(filter(os.path.exists, [path, *archives, path.partition("=")[2]]), None):
            yield found


def files_under(folders: Iterable[str]) -> Iterator[str]:
    """Links are followed, as they are when a source is read."""
    entered = set()
    for top in folders:
        for folder, below, names in os.walk(top, followlinks=True):
            if (key := identity(folder)) in entered:
                below.clear()
            else:
                entered.add(key)
                yield from (os.path.join(folder, name) for name in names)
