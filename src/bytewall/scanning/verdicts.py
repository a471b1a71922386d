"""Verdicts on files, folders and archives."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, tee
from typing import Literal

from bytewall.corpus.files.finding import Finder
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.walking import Entry, left_over, walk
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.detectors.readings import CHUNK_BYTES, Reading
from bytewall.errors import BytewallError
from bytewall.storage import StrPath


@dataclass(frozen=True)
class Verdict:
    """`bytes_read` is what the model saw: less than `size` when an imported model cuts files off."""

    path: str
    sha256: str | None
    score: float | None
    threshold: float
    verdict: Literal["malicious", "benign", "error"]
    bytes_read: int = 0
    size: int | None = None
    error: str | None = None
    certified_radius: float | None = None
    certified_edits: int | None = None
    rule: str | None = None
    family: str | None = None
    certified_flips: int | None = None


class _Source:
    """A file's chunks, checked, hashed and searched for embedded files in the thread that reads them."""

    def __init__(self, entry: Entry | Problem) -> None:
        self.entry, self.hash, self.header = entry, hashlib.sha256(), HeaderWatch()
        self._finder: Finder | None = None  # once it has seen the whole file

    def __iter__(self) -> Iterator[bytes]:
        if isinstance(self.entry, Problem):
            raise BytewallError(self.entry.reason)
        header, finder = self.header, None if self.entry.searched else Finder()
        for chunk in self.entry.chunks(CHUNK_BYTES):
            header.feed(chunk)
            if not header.may_be_pe:
                break
            if finder:
                finder.expect_program(header.layout)
                finder.feed(chunk)
            self.hash.update(chunk)
            yield chunk
        if reason := header.refusal():
            raise BytewallError(reason)
        if finder:
            finder.feed(b"")
        self._finder = finder

    def left_over(self) -> Iterable[Entry | Problem]:
        return left_over(self.entry, self._finder, self.header.size) if isinstance(self.entry, Entry) else ()


def scan(
    model: StrPath | Detector,
    paths: StrPath | Iterable[StrPath],
    *,
    certify: bool = False,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Iterator[Verdict]:
    """Yield a verdict for each file, then for those in it. What is unreadable or not a PE is an error."""
    if isinstance(paths, bytes | bytearray | memoryview) or not isinstance(paths, Iterable | os.PathLike):
        raise _not_a_path(paths)
    detector = load(model, device=device)
    if certify and not detector.scorer.certifies:
        raise BytewallError(
            f"a {detector.architecture} model has no certificates; train with --arch rules or certified"
        )
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    return _verdicts(detector, walk(map(_checked, listed), read_options, searching=True), certify)


def _checked(path: object) -> str:
    if not isinstance(path, str | os.PathLike):
        raise _not_a_path(path)
    return os.fsdecode(path)


def _not_a_path(given: object) -> BytewallError:
    return BytewallError(
        f"scan takes paths, not {type(given).__name__}; for content in memory, call detector.score([content])"
    )


def _verdicts(detector: Detector, found: Iterable[Entry | Problem], certify: bool) -> Iterator[Verdict]:
    sources, to_read = tee(map(_Source, found))
    readings = detector.scorer.read(
        map(Reading, to_read), certify_at=detector.threshold if certify else None, one_off=True
    )
    for reading, source in zip(readings, sources, strict=True):
        verdict = _verdict(source, reading, detector.threshold)
        detected = verdict.verdict == "malicious"
        if detected or not _is_second_opinion(source.entry):
            yield verdict
        if more := source.left_over():
            wanted = (each for each in more if not (detected and _is_second_opinion(each)))
            if first := next(wanted, None):
                yield from _verdicts(detector, chain([first], wanted), certify)


def _is_second_opinion(found: Entry | Problem) -> bool:
    return isinstance(found, Entry) and found.second_opinion


def _verdict(source: _Source, reading: Reading, threshold: float) -> Verdict:
    path, proof = source.entry.path, reading.certificate
    malicious = not reading.error and reading.score >= threshold
    if not malicious:
        reason = Problem.from_error(path, reading.error).reason if reading.error else source.header.defect()
        if reason:
            return Verdict(path, None, None, threshold, "error", error=reason)
    return Verdict(
        path,
        source.hash.hexdigest(),
        reading.score,
        threshold,
        "malicious" if malicious else "benign",
        bytes_read=reading.length,
        size=source.header.size,
        certified_radius=proof.radius if proof else None,
        certified_edits=proof.scattered_edits if proof else None,
        certified_flips=reading.certified_flips,
        rule=reading.rule if malicious else None,
        family=reading.family if malicious else None,
    )
