"""The files that a client names by their paths."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path

from bytewall.corpus.files.entries import OPEN_FLAGS


def files_under(folder: str) -> Iterator[str | OSError]:
    """Like clamd, it follows no link in a folder."""
    pending = [(folder, True)]
    while pending:
        path, is_folder = pending.pop()
        if not is_folder:
            yield path
            continue
        try:
            with os.scandir(path) as listing:
                pending += sorted(
                    ((each.path, each.is_dir()) for each in listing if not each.is_symlink()), reverse=True
                )
        except OSError as error:
            yield error


def folder_holding(path: str, folders: Sequence[Path]) -> Path | None:
    """By its name alone, so that the answer reveals nothing about the disk."""
    if os.pardir in Path(path).parts:
        return None
    return next((folder for folder in folders if Path(path).is_relative_to(folder)), None)


def open_inside(folder: Path, path: str) -> int:
    """Open it one name at a time and through no link, so that no change on the disk can lead outside."""
    descriptor = os.open(folder, OPEN_FLAGS)
    for name in Path(path).relative_to(folder).parts:
        parent = descriptor
        try:
            descriptor = os.open(name, OPEN_FLAGS | os.O_NOFOLLOW, dir_fd=parent)
        finally:
            os.close(parent)
    return descriptor
