"""Verdicts on the files that a walk finds, and on those inside them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from itertools import chain
from typing import Any, Literal, cast

from bytewall.corpus.files.locations import Layer
from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import Reading
from bytewall.scanning.sources import Source, Unread

_GRAVITY = {"malicious": 2, "suspicious": 1, "benign": 0, "error": 0}
_NO_PROOF: dict[str, Any] = dict.fromkeys(("certified_radius", "certified_edits", "certified_flips"))


@dataclass(frozen=True)
class Verdict:
    """`bytes_read` is what the model saw: less than `size` when an imported model cuts files off.

    An error is `not_pe` if there was no program to scan, as opposed to one that could not be scanned.
    A file is `suspicious` if it is not detected, but its `trait_score` says that it resembles malware.
    An error has a `heuristic`, ClamAV's name for it, if the file is locked, damaged or over a limit.
    A file is `allowed` if it is benign only because of the allow-list.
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
    heuristic: str | None = None
    allowed: bool = False


@dataclass(frozen=True)
class Judge:
    """Turns files into verdicts. `allowed` holds the SHA-256 of each file that raises no alert."""

    detector: Detector
    certify: bool
    hashed: bool | Literal["alerts"]
    allowed: frozenset[str]

    def verdicts(self, found: Iterable[Source], *, one_off: bool) -> Iterator[Verdict]:
        """A verdict for each file, then for those in it. It reads ahead in `found`.

        All the files in a container that are not programs share one verdict, which comes last.
        """
        outer, other, others = None, None, 0
        for verdict, container in self._each_verdict(found, one_off, 0):
            if container is not outer:
                if outer and other:
                    yield _summary(outer, other, others)
                outer, other, others = container, None, 0
            if container and verdict.not_pe:
                other, others = verdict, others + 1
            else:
                yield verdict
        if outer and other:
            yield _summary(outer, other, others)

    def _each_verdict(
        self, found: Iterable[Source], one_off: bool, known: int
    ) -> Iterator[tuple[Verdict, Layer | None]]:
        """With its outermost container. `known` is the gravity that a second opinion must exceed."""
        threshold = self.detector.threshold
        for reading in self.detector.scorer.read(
            map(Reading, found), certify_at=threshold if self.certify else None, one_off=one_off
        ):
            source = cast(Source, reading.chunks)
            verdict = _verdict(source, reading, threshold)
            reading.error = None  # its traceback would keep the file's content until a garbage collection
            if _GRAVITY[verdict.verdict] or verdict.heuristic:
                verdict = self._identified(verdict, source)
            gravity, detected = _GRAVITY[verdict.verdict], verdict.verdict == "malicious"
            if gravity > known or not source.second_opinion:
                yield verdict, layers[0] if (layers := source.layers) else None
            if more := source.left_over():
                inner = (Unread(each, self.hashed is True) for each in more)
                wanted = (each for each in inner if not (detected and each.second_opinion))
                if first := next(wanted, None):
                    yield from self._each_verdict(chain([first], wanted), one_off, gravity)

    def _identified(self, alert: Verdict, source: Source) -> Verdict:
        """With its hash, and cleared if it or a container around it is allowed. Few files get this far."""
        if not (self.allowed or self.hashed == "alerts"):
            return alert
        try:
            own = None if alert.heuristic else source.sha256()
            sha256 = own or (source.layers[-1].sha256 if source.layers else None)
            around = (layer.sha256 for layer in source.layers)
            is_allowed = self.allowed and not self.allowed.isdisjoint(chain([own], around))
        except Exception:  # it has gone or changed since it was read, and the alert stands
            return alert
        if is_allowed:
            return replace(
                alert, verdict="benign", allowed=True, sha256=sha256, error=None, heuristic=None, **_NO_PROOF
            )
        return replace(alert, sha256=sha256)


def _summary(container: Layer, last: Verdict, count: int) -> Verdict:
    reason = f"not a PE file: {count:,} of the files in it are not programs"
    return last if count == 1 else replace(last, path=container.path, error=reason)


def _verdict(source: Source, reading: Reading, threshold: float) -> Verdict:
    path, facts, proof = source.path, source.facts, reading.certificate
    if reading.error:
        reason = Problem.from_error(path, reading.error).reason
        return Verdict(
            path, None, None, threshold, "error", error=reason, not_pe=facts.not_pe, heuristic=facts.heuristic
        )
    malicious = reading.score >= threshold
    defect = None if malicious else facts.defect
    return Verdict(
        path,
        facts.sha256,
        reading.score,
        threshold,
        "malicious" if malicious else "error" if defect else "suspicious" if reading.suspicious else "benign",
        bytes_read=reading.length,
        size=facts.size,
        error=defect,
        certified_radius=proof.radius if proof else None,
        certified_edits=proof.scattered_edits if proof else None,
        certified_flips=reading.certified_flips,
        rule=reading.rule if malicious else None,
        family=reading.family if malicious else None,
        trait_score=reading.trait_score,
    )
