"""Edits as splices, and what one costs in the certificates' threats."""

from collections.abc import Iterable
from dataclasses import dataclass, field

import numpy as np

from bytewall.indices import Indices, ranges, runs
from bytewall.proofs.threat import BLOCKS, SMALL_EDIT_BYTES, Threat

Spans = tuple[Indices, Indices]  # starts and stops


@dataclass(frozen=True)
class Splice:
    """Put `content` in place of the original's bytes from `start` up to `stop`, which may be none."""

    start: int
    stop: int
    content: bytes = field(default=b"", repr=False)


@dataclass(frozen=True, eq=False)
class Edit:
    """Ascending splices as arrays, since an attack may make thousands. Their contents lie end to end."""

    starts: Indices
    stops: Indices
    sizes: Indices
    contents: np.ndarray = field(repr=False)

    @classmethod
    def of(cls, splices: Iterable[Splice]) -> "Edit":
        ordered = sorted(splices, key=lambda splice: (splice.start, splice.stop))
        contents = [memoryview(splice.content).tobytes() for splice in ordered]
        rows = [(each.start, each.stop, len(new)) for each, new in zip(ordered, contents, strict=True)]
        starts, stops, sizes = np.array(rows or np.zeros((0, 3), int)).astype(np.int64, casting="safe").T
        return cls(starts, stops, sizes, np.frombuffer(b"".join(contents), np.uint8))

    @classmethod
    def insertion(cls, offset: int, content: np.ndarray) -> "Edit":
        return cls(np.array([offset]), np.array([offset]), np.array([len(content)]), content)

    @classmethod
    def overwriting(cls, spans: Spans, source: np.ndarray) -> "Edit":
        """Each span gets the bytes that `source` has at the same offsets."""
        starts, stops = spans
        return cls(starts, stops, stops - starts, source[ranges(starts, stops - starts)])

    @classmethod
    def between(cls, original: np.ndarray, edited: np.ndarray) -> "Edit":
        """Where `edited` is no shorter, and nothing has shifted."""
        length = len(original)
        starts, stops = runs(edited[:length] != original)
        if len(edited) > length:
            starts, stops = np.append(starts, length), np.append(stops, len(edited))
        return cls(starts, stops.clip(max=length), stops - starts, edited[ranges(starts, stops - starts)])

    def fits(self, length: int) -> bool:
        """Whether the splices lie inside a file of this length, and apart."""
        edges = np.concatenate([[0], np.stack([self.starts, self.stops], 1).ravel(), [length]])
        return bool((np.diff(edges) >= 0).all())

    def applied_to(self, original: np.ndarray, contents: np.ndarray | None = None) -> np.ndarray:
        contents = self.contents if contents is None else contents
        parts, kept_from, used = [], 0, 0
        for start, stop, size in zip(
            self.starts.tolist(), self.stops.tolist(), self.sizes.tolist(), strict=True
        ):
            parts += [original[kept_from:start], contents[used : used + size]]
            kept_from, used = stop, used + size
        return np.concatenate([*parts, original[kept_from:]])

    def followed_by(self, later: "Edit", original: np.ndarray) -> "Edit":
        """Both as one edit of the original. The offsets of `later` are in what this edit leaves."""
        origins = np.arange(len(original), dtype=np.int32)
        for edit in self, later:
            origins = edit.applied_to(origins, np.full(len(edit.contents), -1, np.int32))
        kept = np.concatenate([[-1], np.flatnonzero(origins >= 0), [len(origins)]])
        sources = np.concatenate([[-1], origins[kept[1:-1]], [len(original)]])
        breaks = np.flatnonzero((np.diff(kept) > 1) | (np.diff(sources) > 1))
        contents = later.applied_to(self.applied_to(original))[origins < 0]
        return Edit(sources[breaks] + 1, sources[breaks + 1], np.diff(kept)[breaks] - 1, contents)

    @property
    def replaced(self) -> Indices:
        """The offsets of the original's bytes that go."""
        return ranges(self.starts, self.stops - self.starts)

    @property
    def spent(self) -> int:
        """The bytes that are changed, added or removed."""
        return int(np.maximum(self.sizes, self.stops - self.starts).sum())

    def overwrites_only(self, length: int | None = None) -> bool:
        """Nothing shifts. With the file's `length`, it may also append."""
        return bool(((self.sizes == self.stops - self.starts) | (self.starts == length)).all())

    def block_bytes(self, length: int) -> int:
        """The least total length of `BLOCKS` blocks that hold all but what is appended."""
        starts, stops = self.starts[self.starts < length], self.stops[self.starts < length]
        return int((stops - starts).sum() + np.sort(starts[1:] - stops[:-1])[::-1][BLOCKS - 1 :].sum())

    def small_edits(self, length: int) -> int:
        """The fewest places of `SMALL_EDIT_BYTES` that hold all but what is appended."""
        count, end = 0, -1
        for start, stop in zip(self.starts.tolist(), self.stops.tolist(), strict=True):
            if stop > end and start < length:
                more = max(1, -((max(start, end) - stop) // SMALL_EDIT_BYTES))
                count, end = count + more, max(start, end) + more * SMALL_EDIT_BYTES
        return count

    def lies_within(self, threat: Threat, length: int) -> bool:
        return (
            self.block_bytes(length) <= threat.size
            if threat.shared
            else self.small_edits(length) <= threat.places
        )


NO_EDIT = Edit.of([])
