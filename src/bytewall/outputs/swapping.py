"""Several files of a folder, exchanged for new ones together or not at all."""

import json
import os
import shutil
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path

from bytewall.storage import hidden_beside, write_atomically


class Swap:
    """The `leader` leaves first and arrives last, so it never stands beside another result's files."""

    def __init__(self, leader: Path) -> None:
        self._folder, self._leader = leader.parent, leader.name
        self._stage = hidden_beside(leader, "partial")
        self.new, self._old, self._plan = self._stage / "new", self._stage / "old", self._stage / "plan.json"

    def staged(self) -> list[str]:
        return _files_in(self.new)

    def commit(self, stale: Sequence[str]) -> None:
        arriving = sorted(self.staged(), key=self._leader.__eq__)
        write_atomically(self._plan, json.dumps(arriving).encode())
        for name in sorted({*stale, *arriving}, key=self._leader.__ne__):
            if os.path.lexists(self._folder / name):
                _move(self._folder / name, self._old / name)
        for name in arriving:
            _move(self.new / name, self._folder / name)
        self._plan.unlink()
        self._remove_empty_folders(stale)

    def clear(self) -> None:
        """Take back a commit that an error or a kill broke off, and remove the stage."""
        if self._plan.exists():
            planned = json.loads(self._plan.read_bytes())
            # The folder may have come from someone else.
            arriving = [name for name in planned if not Path(name).anchor and ".." not in Path(name).parts]
            for name in reversed(arriving):
                if not (self.new / name).exists() and (self._folder / name).exists():
                    _move(self._folder / name, self.new / name)
            for name in sorted(_files_in(self._old), key=self._leader.__eq__):
                _move(self._old / name, self._folder / name)
            self._plan.unlink()
            self._remove_empty_folders(arriving)
        shutil.rmtree(self._stage, ignore_errors=True)

    def _remove_empty_folders(self, names: Sequence[str]) -> None:
        for below in {Path(name).parent for name in names} - {Path()}:
            with suppress(OSError):
                (self._folder / below).rmdir()


def _files_in(folder: Path) -> list[str]:
    return sorted(path.relative_to(folder).as_posix() for path in folder.rglob("*") if not path.is_dir())


def _move(source: Path, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    source.replace(target)
