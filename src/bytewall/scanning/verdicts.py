"""Verdicts on the files that a walk finds, and on those inside them."""

import hashlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain, tee
from typing import Literal

from bytewall.corpus.files.finding import Finder
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.walking import Entry, left_over
from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import CHUNK_BYTES, Reading
from bytewall.errors import BytewallError

# Problems of an archive that hide no program. Stray bytes have been searched for one.
_NOTHING_TO_SCAN = "an archive with no files in it", "bytes that belong to no member or stream"


@dataclass(frozen=True)
class Verdict:
    """`bytes_read` is what the model saw: less than `size` when an imported model cuts files off.

    An error is `not_pe` if there was no program to scan, as opposed to one that could not be scanned.
    """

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
    not_pe: bool = False


class _Source:
    """A file's chunks, checked, hashed and searched for embedded files in the thread that reads them."""

    def __init__(self, entry: Entry | Problem, hashed: bool) -> None:
        self.entry, self.hash, self.header = entry, hashlib.sha256() if hashed else None, HeaderWatch()
        self.not_pe = isinstance(entry, Problem) and entry.reason.endswith(_NOTHING_TO_SCAN)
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
            if self.hash:
                self.hash.update(chunk)
            yield chunk
        if reason := header.refusal():
            self.not_pe = not header.may_be_pe
            raise BytewallError(reason)
        if finder:
            finder.feed(b"")
        self._finder = finder

    def left_over(self) -> Iterable[Entry | Problem]:
        return left_over(self.entry, self._finder, self.header.size) if isinstance(self.entry, Entry) else ()


def verdicts_on(
    detector: Detector, found: Iterable[Entry | Problem], *, certify: bool, one_off: bool, hashed: bool
) -> Iterator[Verdict]:
    """A verdict for each file, then for those in it. It reads ahead in `found`."""
    sources, to_read = tee(_Source(each, hashed) for each in found)
    readings = detector.scorer.read(
        map(Reading, to_read), certify_at=detector.threshold if certify else None, one_off=one_off
    )
    for reading, source in zip(readings, sources, strict=True):
        verdict = _verdict(source, reading, detector.threshold)
        reading.error = None  # its traceback would keep the file's content until the next garbage collection
        detected = verdict.verdict == "malicious"
        if detected or not _is_second_opinion(source.entry):
            yield verdict
        if more := source.left_over():
            wanted = (each for each in more if not (detected and _is_second_opinion(each)))
            if first := next(wanted, None):
                yield from verdicts_on(
                    detector, chain([first], wanted), certify=certify, one_off=one_off, hashed=hashed
                )


def _is_second_opinion(found: Entry | Problem) -> bool:
    return isinstance(found, Entry) and found.second_opinion


def _verdict(source: _Source, reading: Reading, threshold: float) -> Verdict:
    path, proof = source.entry.path, reading.certificate
    malicious = not reading.error and reading.score >= threshold
    if not malicious:
        reason = Problem.from_error(path, reading.error).reason if reading.error else source.header.defect()
        if reason:
            return Verdict(path, None, None, threshold, "error", error=reason, not_pe=source.not_pe)
    return Verdict(
        path,
        source.hash.hexdigest() if source.hash else None,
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
