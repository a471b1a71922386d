"""A model that stays loaded, and gives verdicts on paths and on bytes."""

import itertools
import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from bytewall.corpus.files.allowance import check_size
from bytewall.corpus.files.entries import Entry
from bytewall.corpus.files.failures import problem_of
from bytewall.corpus.files.locations import Location, Memory
from bytewall.corpus.files.signatures import packing_of
from bytewall.corpus.files.unpacking import unpack
from bytewall.corpus.files.walking import Listed, list_files
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.errors import BytewallError
from bytewall.scanning.allowing import AllowList
from bytewall.scanning.arrivals import bursts
from bytewall.scanning.readers import Readers
from bytewall.scanning.verdicts import Judge, Verdict
from bytewall.storage import StrPath

Input = StrPath | bytes | bytearray | memoryview

UNNAMED = "stream"
_BYTES = bytes | bytearray | memoryview
_PLAIN_CALLS = 16  # a scanner that is called more often than this is worth its compiled kernels


class Scanner:
    """Any number of threads may share one.

    `warm_up` loads the compiled kernels now, so that no file waits for them.
    Unless `hashed`, verdicts have no `sha256`, which saves rules a quarter of their time.
    With "alerts", only files that are flagged or not examined have one.
    `allow` is a file with a SHA-256 or a rule's name on each line.
    With `block_suspicious`, `blocks` is true of suspicious files as well as malicious ones.
    """

    def __init__(
        self,
        model: StrPath | Detector,
        *,
        certify: bool = False,
        allow: StrPath | None = None,
        block_suspicious: bool = False,
        hashed: bool | Literal["alerts"] = True,
        warm_up: bool = True,
        device: str | None = None,
        read_options: ReadOptions | None = None,
    ) -> None:
        allowed = AllowList.read(allow) if allow else AllowList()
        self.detector = detector = allowed.applied_to(load(model, device=device))
        if certify and not detector.scorer.certifies:
            raise BytewallError(
                f"a {detector.architecture} model has no certificates; train with --arch rules or certified"
            )
        self.options = read_options or ReadOptions()
        self._judge = Judge(detector, certify, hashed, allowed.hashes)
        self.block_suspicious = block_suspicious
        self._readers = Readers(self.options, hashed is True)
        self._calls = itertools.count(_PLAIN_CALLS * warm_up)
        if warm_up:
            detector.score([bytes(1 << 18)])

    def scan(self, inputs: Input | Iterable[Input]) -> Iterator[Verdict]:
        """Verdicts in order: one for each file, then for those in it. Bytes are a file's content.

        An iterator may block: a thread reads it, and what has arrived is answered without waiting for more.
        """
        given = [inputs] if isinstance(inputs, str | os.PathLike | _BYTES) else inputs
        if not isinstance(given, Iterable):
            raise _wrong_type(given)
        runs = [given] if isinstance(given, Sequence) else bursts(map(_steady, given))
        return (verdict for run in runs for verdict in self.scan_found(self._find(run)))

    def scan_bytes(self, content: bytes | bytearray | memoryview, name: str = UNNAMED) -> list[Verdict]:
        """`name` stands where a path would."""
        return list(self.scan_found(self._find_in_memory(bytes(content), name)))

    def blocks(self, verdict: Verdict) -> bool:
        """Whether the file should be stopped: `scan` then exits with 1, and the server answers FOUND."""
        return verdict.verdict == "malicious" or (self.block_suspicious and verdict.verdict == "suspicious")

    def scan_found(self, found: Iterable[Listed]) -> Iterator[Verdict]:
        one_off, sources = next(self._calls) < _PLAIN_CALLS, self._readers.sources(found)
        return self._judge.verdicts(sources, one_off=one_off)

    def find_in(self, name: str, location: Location, size: int, head: bytes) -> Iterable[Entry | Problem]:
        """What `walk` finds in a file that starts with `head`, which may be all of it."""
        if packing_of(head):
            return unpack(name, location, size, self.options, searching=True)
        try:
            check_size(size, self.options)
        except BytewallError as error:
            return [problem_of(name, error, searching=True)]
        return [Entry(name, location, self.options, head if len(head) == size else None)]

    def _find_in_memory(self, content: bytes, name: str) -> Iterable[Entry | Problem]:
        return self.find_in(name, Memory(content), len(content), content)

    def _find(self, inputs: Iterable[Input]) -> Iterator[Listed]:
        for each in inputs:
            if isinstance(each, _BYTES):
                yield from self._find_in_memory(bytes(each), UNNAMED)
            elif isinstance(each, str | os.PathLike):
                yield from list_files(os.fsdecode(each), self.options, searching=True)
            else:
                raise _wrong_type(each)


def scan(
    model: StrPath | Detector,
    paths: StrPath | Iterable[StrPath],
    *,
    certify: bool = False,
    allow: StrPath | None = None,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Iterator[Verdict]:
    """Yield a verdict for each file, then for those in it. What is unreadable or not a PE is an error.

    It reads ahead in `paths`. For input that arrives over time, and for bytes, there is `Scanner`.
    """
    is_one = isinstance(paths, str | os.PathLike | _BYTES) or not isinstance(paths, Iterable)
    listed = [_path(paths)] if is_one else map(_path, paths)  # type: ignore[arg-type]
    scanner = Scanner(
        model, certify=certify, allow=allow, warm_up=False, device=device, read_options=read_options
    )
    return scanner.scan_found(list_files(listed, scanner.options, searching=True))


def _path(given: object) -> str:
    if not isinstance(given, str | os.PathLike):
        raise BytewallError(
            f"scan takes paths, not {type(given).__name__}; for content in memory, use bytewall.Scanner"
        )
    return os.fsdecode(given)


def _steady(given: Input) -> Input:
    """A buffer may be filled again while it waits for its turn."""
    return bytes(given) if isinstance(given, _BYTES) else given


def _wrong_type(given: object) -> BytewallError:
    return BytewallError(f"a scanner takes paths and bytes, not {type(given).__name__}")
