"""Verdicts on files, folders and archives."""

import hashlib
import os
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import tee
from typing import Literal

from bytewall.corpus.files.pe import refusal
from bytewall.corpus.files.walking import Entry, walk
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


class _Source:
    """A file's chunks, checked and hashed as they pass."""

    def __init__(self, entry: Entry | Problem) -> None:
        self.entry, self.hash, self.size = entry, hashlib.sha256(), 0

    def __iter__(self) -> Iterator[bytes]:
        if isinstance(self.entry, Problem):
            raise BytewallError(self.entry.reason)
        for chunk in self.entry.chunks(CHUNK_BYTES):
            if not self.size and (reason := refusal(chunk)):
                raise BytewallError(reason)
            self.hash.update(chunk)
            self.size += len(chunk)
            yield chunk


def scan(
    model: StrPath | Detector,
    paths: StrPath | Iterable[StrPath],
    *,
    certify: bool = False,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Iterator[Verdict]:
    """Yield a verdict for each file. What is unreadable or not a PE is an error, never benign."""
    detector = load(model, device=device)
    if certify and not detector.scorer.certifies:
        raise BytewallError(
            f"a {detector.architecture} model has no certificates; train with --arch rules or certified"
        )
    listed = [paths] if isinstance(paths, str | os.PathLike) else paths
    sources, to_read = tee(map(_Source, walk(listed, read_options)))
    readings = detector.scorer.read(
        map(Reading, to_read), certify_at=detector.threshold if certify else None, one_off=True
    )
    return (
        _verdict(source, reading, detector.threshold)
        for reading, source in zip(readings, sources, strict=True)
    )


def _verdict(source: _Source, reading: Reading, threshold: float) -> Verdict:
    path, proof = source.entry.path, reading.certificate
    if reading.error:
        return Verdict(
            path, None, None, threshold, "error", error=Problem.from_error(path, reading.error).reason
        )
    malicious = reading.score >= threshold
    return Verdict(
        path,
        source.hash.hexdigest(),
        reading.score,
        threshold,
        "malicious" if malicious else "benign",
        bytes_read=reading.length,
        size=source.size,
        certified_radius=proof.radius if proof else None,
        certified_edits=proof.scattered_edits if proof else None,
        rule=reading.rule if malicious else None,
        family=reading.family if malicious else None,
    )
