"""Which parts of a file drove its score."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from itertools import islice

import numpy as np

from bytewall.corpus.files import pe
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.walking import walk
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.detectors.protocol import Resemblance, Word
from bytewall.errors import BytewallError
from bytewall.explain.blocks import top_blocks
from bytewall.storage import StrPath

BLOCK_BYTES = 32
MAP_BINS = 192
MOST_MATCHES, LONGEST_SHOWN = 10_000, 256
_AS_TEXT = bytes(byte if 32 <= byte < 127 else ord(".") for byte in range(256))


@dataclass(frozen=True)
class Part:
    name: str
    start: int
    stop: int
    attribution: float


@dataclass(frozen=True)
class Block:
    start: int
    stop: int
    section: str
    attribution: float
    text: str  # its printable bytes, with dots for the others
    hex: str


@dataclass(frozen=True)
class Explanation:
    """Attributions are in logits, and positive towards malicious.

    They add up to `score - baseline_score`, but for `completeness_error`. `sections` and `map` each cover
    every byte that was read; `blocks` are the strongest in the verdict's direction.
    """

    path: str
    size: int
    bytes_read: int
    score: float
    threshold: float
    verdict: str
    baseline_score: float
    completeness_error: float
    steps: int
    sections: list[Part]
    blocks: list[Block]
    bin_bytes: int
    map: list[float]
    stand_in: bool
    baseline: str = "padding"  # what scores `baseline_score`: nothing, padding or benign files
    # For rules: the best one, how many of its grams the file holds and must hold, and every matched stretch.
    rule: str | None = None
    family: str | None = None
    grams_held: int | None = None
    grams_needed: int | None = None
    grams: int | None = None
    matches: list[Block] = field(default_factory=list)
    # For models with traits. The threshold is infinite where nothing is suspicious.
    trait_score: float | None = None
    trait_threshold: float | None = None
    words: list[Word] = field(default_factory=list)  # those that push hardest, each way


def explain(
    model: StrPath | Detector,
    file: StrPath,
    *,
    top: int = 10,
    steps: int | None = None,
    device: str | None = None,
    read_options: ReadOptions | None = None,
) -> Explanation:
    """Share a file's score out among its bytes: exactly for rules, else by integrated gradients."""
    if top < 1 or (steps is not None and steps < 1):
        raise BytewallError(f"top and steps must be at least 1, not {top} and {steps}")
    detector = load(model, device=device)
    limit = detector.scorer.explanation_limit
    path, head, header = _read_one(file, limit, read_options)
    content = head[: detector.scorer.max_bytes]
    if len(content) > limit:
        raise BytewallError(f"{path}: over {limit // MEBIBYTE} MB, the limit for explanations of this model")

    attribution = detector.scorer.attribute(content, steps)
    score, baseline, shares = attribution.score, attribution.baseline_score, attribution.shares
    if not np.isfinite(score):
        raise BytewallError(f"{path}: the model's score is not a finite number")
    malicious = score >= detector.threshold
    if not malicious and (defect := header.defect()):
        raise BytewallError(f"{path}: {defect}")
    parts = [Part(*span, _total(shares[span[1] : span[2]])) for span in _spans(head, len(content))]
    bin_bytes = -(-len(content) // MAP_BINS)
    result = Explanation(
        path=path,
        size=header.size,
        bytes_read=len(content),
        score=score,
        threshold=detector.threshold,
        verdict="malicious" if malicious else "benign",
        baseline_score=baseline,
        completeness_error=abs(_total(shares) - (score - baseline)),
        steps=attribution.steps,
        sections=parts,
        blocks=list(islice(_blocks(content, shares, parts, 1 if malicious else -1), top)),
        bin_bytes=bin_bytes,
        map=[_total(shares[start : start + bin_bytes]) for start in range(0, len(shares), bin_bytes)],
        stand_in=bool(detector.training.get("stand_in")),
        baseline=attribution.baseline,
    )
    if attribution.resemblance:
        result = _with_traits(result, attribution.resemblance, top)
    if not (match := attribution.match):
        return result
    matches = [
        _block(content, shares, parts, start, stop, start) for start, stop in match.runs[:MOST_MATCHES]
    ]
    return replace(
        result,
        blocks=sorted(matches, key=lambda block: -block.attribution)[:top],
        rule=match.rule,
        family=match.family,
        grams_held=match.held,
        grams_needed=match.needed(detector.threshold),
        grams=match.grams,
        matches=matches,
    )


def _with_traits(result: Explanation, found: Resemblance, top: int) -> Explanation:
    raising = [word for word in found.words[:top] if word.attribution > 0]
    lowering = [word for word in found.words[-top:] if word.attribution < 0]
    is_suspicious = result.verdict == "benign" and found.score >= found.threshold
    return replace(
        result,
        verdict="suspicious" if is_suspicious else result.verdict,
        trait_score=found.score,
        trait_threshold=found.threshold,
        words=raising + lowering,
    )


def _read_one(file: StrPath, limit: int, options: ReadOptions | None) -> tuple[str, bytes, HeaderWatch]:
    """The path, the content up to just past the limit, and what the whole file's headers say."""
    found = list(islice(walk(file, options), 2))
    if len(found) != 1:
        raise BytewallError(f"{file}: holds {'several files' if found else 'no file'}; name one PE file")
    if isinstance(entry := found[0], Problem):
        raise BytewallError(str(entry))
    head, header = b"", HeaderWatch()
    for chunk in entry.chunks(limit + 1):
        head = head or chunk
        header.feed(chunk)
        if not header.may_be_pe:
            break
    if reason := header.refusal():
        raise BytewallError(f"{entry.path}: {reason}")
    return entry.path, head, header


def _spans(content: bytes, length: int) -> Iterator[tuple[str, int, int]]:
    """Every offset below `length` once. Bytes that two sections claim go to the first."""
    covered = 0
    for section in pe.sections(content):
        start, stop = min(section.start, length), min(section.stop, length)
        if start > covered:
            yield "(gap)" if covered else "(headers)", covered, start
        if stop > max(start, covered):
            yield section.name or "(unnamed)", max(start, covered), stop
        covered = max(covered, stop)
    if covered < length:
        yield "(overlay)" if covered else "(whole file)", covered, length


def _blocks(content: bytes, shares: np.ndarray, parts: list[Part], sign: int) -> Iterator[Block]:
    for start in top_blocks(sign * shares, BLOCK_BYTES):
        stop = start + BLOCK_BYTES
        if sign * _total(shares[start:stop]) <= 0:
            return
        yield _block(content, shares, parts, start, stop, start + int(np.argmax(sign * shares[start:stop])))


def _block(content: bytes, shares: np.ndarray, parts: list[Part], start: int, stop: int, peak: int) -> Block:
    section, shown = (
        next(part.name for part in parts if peak < part.stop),
        content[start:stop][:LONGEST_SHOWN],
    )
    return Block(
        start, stop, section, _total(shares[start:stop]), shown.translate(_AS_TEXT).decode(), shown.hex(" ")
    )


def _total(shares: np.ndarray) -> float:
    return float(shares.sum(dtype=np.float64))
