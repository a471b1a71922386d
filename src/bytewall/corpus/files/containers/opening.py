"""What the walk gives to every reader."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import NoReturn

from bytewall.corpus.files.allowance import Allowance
from bytewall.corpus.files.containers.zip_ends import ZipEnds
from bytewall.corpus.files.failures import LimitError
from bytewall.corpus.files.locations import Memory, Slice
from bytewall.corpus.files.regions import Gap, Member, Note, Region
from bytewall.corpus.options import MEBIBYTE, ReadOptions

LARGEST_IN_MEMORY = 256 * MEBIBYTE
_TOO_LARGE = f"over {LARGEST_IN_MEMORY // MEBIBYTE} MB, which is the most that is held in memory"

Parts = Iterator[Member | Note | Gap]


@dataclass
class Opening:
    """A container of this `kind` starts at `at`. A reader that finds where it ends lowers `stop`."""

    kind: str
    region: Region
    at: int
    stop: int
    options: ReadOptions
    allowance: Allowance
    zip_ends: ZipEnds
    embedded: bool  # a search came across it, and goes on after it

    def packed(self) -> Slice:
        """For a reader that needs it all in memory."""
        if self.stop - self.at > LARGEST_IN_MEMORY:
            raise LimitError(f"{self.kind} data of {_TOO_LARGE}; unpack it and give its files")
        return self.region.slice(self.at, self.stop)

    def content(self) -> bytes:
        if isinstance(held := self.region.location, Memory):
            return held.content[self.at : self.stop]  # no copy, if that is all of it
        return self.region.read(self.at, self.packed().size)


class TooLarge:
    """The location of a member that was passed over."""

    def open(self) -> NoReturn:
        raise LimitError(f"{_TOO_LARGE}; unpack its archive and give this file")


def held(name: str, content: bytes) -> Member:
    return Member(name, len(content), Memory(content))
