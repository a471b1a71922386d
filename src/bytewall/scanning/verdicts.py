"""Verdicts on the files that a walk finds, and on those inside them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain
from typing import Literal, cast

from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import Reading
from bytewall.scanning.sources import Source, Unread

_GRAVITY = {"malicious": 2, "suspicious": 1, "benign": 0, "error": 0}


@dataclass(frozen=True)
class Verdict:
    """`bytes_read` is what the model saw: less than `size` when an imported model cuts files off.

    An error is `not_pe` if there was no program to scan, as opposed to one that could not be scanned.
    A file is `suspicious` if it is not detected, but its `trait_score` says that it resembles malware.
    """

    path: str
    sha256: str | None
    score: float | None
    threshold: float
    verdict: Literal["malicious", "suspicious", "benign", "error"]
    bytes_read: int = 0
    size: int | None = None
    error: str | None = None
    certified_radius: float | None = None
    certified_edits: int | None = None
    rule: str | None = None
    family: str | None = None
    certified_flips: int | None = None
    not_pe: bool = False
    trait_score: float | None = None


def verdicts_on(
    detector: Detector, found: Iterable[Source], *, certify: bool, one_off: bool, hashed: bool, known: int = 0
) -> Iterator[Verdict]:
    """A verdict for each file, then for those in it. It reads ahead in `found`.

    A second opinion is given only if it is graver than `known`, the gravity of the file that it is part of.
    """
    readings = detector.scorer.read(
        map(Reading, found), certify_at=detector.threshold if certify else None, one_off=one_off
    )
    for reading in readings:
        source = cast(Source, reading.chunks)
        verdict = _verdict(source, reading, detector.threshold)
        reading.error = None  # its traceback would keep the file's content until the next garbage collection
        gravity, detected = _GRAVITY[verdict.verdict], verdict.verdict == "malicious"
        if gravity > known or not source.second_opinion:
            yield verdict
        if more := source.left_over():
            inner = (Unread(each, hashed) for each in more)
            wanted = (each for each in inner if not (detected and each.second_opinion))
            if first := next(wanted, None):
                yield from verdicts_on(
                    detector,
                    chain([first], wanted),
                    certify=certify,
                    one_off=one_off,
                    hashed=hashed,
                    known=gravity,
                )


def _verdict(source: Source, reading: Reading, threshold: float) -> Verdict:
    path, facts, proof = source.path, source.facts, reading.certificate
    malicious = not reading.error and reading.score >= threshold
    if not malicious:
        reason = Problem.from_error(path, reading.error).reason if reading.error else facts.defect
        if reason:
            return Verdict(path, None, None, threshold, "error", error=reason, not_pe=facts.not_pe)
    return Verdict(
        path,
        facts.sha256,
        reading.score,
        threshold,
        "malicious" if malicious else "suspicious" if reading.suspicious else "benign",
        bytes_read=reading.length,
        size=facts.size,
        certified_radius=proof.radius if proof else None,
        certified_edits=proof.scattered_edits if proof else None,
        certified_flips=reading.certified_flips,
        rule=reading.rule if malicious else None,
        family=reading.family if malicious else None,
        trait_score=reading.trait_score,
    )
