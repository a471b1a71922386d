"""A newcomer's attack that sees only scores: a check on the worst case that `evaluate` reports.

It shares no code with the library's attacks. Candidates stay in memory, and only scores come out.
"""

from itertools import pairwise
from typing import Any

import numpy as np

BUDGETS = {"0.01": 0.01, "0.03": 0.03, "0.05": 0.05}
EDITS = {"1": 1, "5": 5, "20": 20}
MAX_BLOCKS = 5
EDIT_BYTES = 56
CELLS = 40  # How many suspect stretches are followed at a time.

Block = tuple[int, int, bytes]  # content[start:stop] gives way to these bytes.


def lowest_scores(
    detector: Any,
    content: bytes,
    benign: list[bytes],
    rng: np.random.Generator,
    queries: int = 1500,
) -> dict[str, float]:
    """The lowest score reached in each threat. A threat is left once it is under the threshold."""
    search = _Search(detector, content, benign, rng, queries)
    search.add_content()
    search.find_evidence()
    while threats := search.unfinished():
        for threat in threats:
            search.improve(threat)
    return {threat: score for threat, (score, _) in search.best.items()}


def _keeps_to(threat: str, blocks: list[Block], size: int) -> bool:
    lengths = [stop - start for start, stop, _ in blocks]
    if threat in BUDGETS:
        return len(blocks) <= MAX_BLOCKS and sum(lengths) <= BUDGETS[threat] * size
    return len(blocks) <= EDITS[threat] and max(lengths, default=0) <= EDIT_BYTES


class _Search:
    def __init__(self, detector: Any, content: bytes, benign: list[bytes], rng: Any, queries: int) -> None:
        self.detector, self.content, self.benign, self.rng = detector, content, benign, rng
        self.size, self.left, self.tail = len(content), queries, b""
        self.best: dict[str, tuple[float, list[Block]]] = {t: (np.inf, []) for t in BUDGETS | EDITS}
        self.score([])

    def unfinished(self) -> list[str]:
        flagged = [t for t, (score, _) in self.best.items() if score >= self.detector.threshold]
        return flagged if self.left > 0 else []

    def score(self, blocks: list[Block], extra: bytes = b"") -> float:
        """Score a candidate, and credit it to just those threats that it keeps to."""
        if not self.unfinished():
            return np.inf
        self.left -= 1
        parts, at = [], 0
        for start, stop, fill in sorted(blocks):
            parts += [self.content[at:start], fill]
            at = max(at, stop)
        # An empty file has no score, so it gets one appended byte.
        candidate = b"".join([*parts, self.content[at:], self.tail, extra]) or b"\0"
        score = float(self.detector.score([candidate])[0])
        for threat, (lowest, _) in self.best.items():
            # Taking ties lets the search drift over flat scores.
            if score <= lowest and _keeps_to(threat, blocks, self.size):
                self.best[threat] = (score, list(blocks))
        return score

    def filler(self, length: int) -> bytes:
        """Up to `length` bytes: benign, one value repeated, or noise."""
        kind = self.rng.integers(4)
        if kind < 2 and self.benign:
            donor = self.benign[self.rng.integers(len(self.benign))]
            return donor[self.rng.integers(max(1, len(donor) - length)) :][:length]
        return self.rng.bytes(1) * length if kind == 2 else self.rng.bytes(length)

    def add_content(self) -> None:
        """Append whatever helps; then shift the file, also out of a bounded reader's sight."""
        lowest = self.score([])
        for _ in range(40):
            extra = self.filler(2 ** int(self.rng.integers(10, 18)))
            if (score := self.score([], extra)) < lowest:
                lowest, self.tail = score, self.tail + extra
        for shift in [2**24 + 1, 2**21 + 1, *self.rng.integers(9, 4096, 12), *range(1, 9)]:
            self.score([(0, 0, bytes(int(shift)))])

    def find_evidence(self) -> None:
        """Delete everything, and give back ever smaller cells while the score stays low.

        Unlike occlusion, this sees evidence that has copies or hides behind stronger evidence.
        """
        edges = np.linspace(0, self.size, CELLS // 2 + 1).astype(int).tolist()
        cells = [(start, stop, b"") for start, stop in pairwise(edges)]
        harms: dict[Block, float] = {}
        while cells and self.unfinished() and cells[0][1] - cells[0][0] > EDIT_BYTES // 4:
            for cell in cells:
                harms.pop(cell, None)
            cells = [(*h, b"") for a, b, _ in cells for h in pairwise((a, (a + b) // 2, b))]
            floor = self.score(cells)
            for cell in list(cells):
                rest = [other for other in cells if other != cell]
                if (score := self.score(rest)) <= floor:
                    cells, floor = rest, score
                else:
                    harms[cell] = score - floor
            cells = sorted(cells, key=harms.__getitem__)[-CELLS:]
        marks = sorted(harms) or [(0, self.size, b"")]
        self.places = np.array([(start + stop) // 2 for start, stop, _ in marks])
        self.weights = np.array([harms.get(mark, 1.0) for mark in marks])

    def cover(self, blocks: list[Block], width: int) -> Block:
        """A block over much evidence that `blocks` leave, by weights with noise."""
        weights = self.weights * self.rng.lognormal(0, self.rng.random(), len(self.weights))
        for start, stop, _ in blocks:
            weights[slice(*self.places.searchsorted([start, stop]))] = 0
        ends = self.places.searchsorted(self.places + width)
        totals = np.append(0, weights.cumsum())
        first = np.argmax(totals[ends] - totals[:-1])
        low, high = self.places[first], self.places[ends[first] - 1]
        width = min(width, high - low + EDIT_BYTES)
        return self.block((low + high + 1 - width) // 2, width)

    def bisect(self, blocks: list[Block], width: int) -> Block:
        """A block found by deleting overlapping parts of a stretch, and entering the best."""
        start, span = 0, self.size
        while span > width:
            part = max(width, span // 3)
            starts = self.rng.permutation(np.linspace(start, start + span - part, 4))
            start = min(starts, key=lambda at: self.score([*blocks, self.block(at, part)]))
            span = part
        return self.block(start, width)

    def block(self, start: float, width: int, fill: bytes = b"") -> Block:
        start = max(0, min(int(start), self.size - int(width)))
        return start, min(self.size, start + int(width)), fill

    def improve(self, threat: str) -> None:
        """One step of local search: nudge a block, or drop some and place them anew."""
        rng, blocks = self.rng, self.best[threat][1]
        blocks = [blocks[i] for i in rng.permutation(len(blocks))]
        if blocks and rng.random() < 0.35:
            start, stop, fill = blocks.pop()
            step = round(rng.normal() * (stop - start + 8) / 4)
            width = stop - start
            moves = [(start + step, width, fill), (start, width, self.filler(1 + 4 * abs(step)))]
            if threat in BUDGETS:
                cut = min(width, abs(step))
                moves += [(start + cut, width - cut, fill), (start, width - cut, fill)]
            blocks.append(self.block(*moves[rng.integers(len(moves))]))
        else:
            blocks = blocks[rng.choice([0, 1, 1, 1, 2, 3, len(blocks)]) :]
            for slots in range(EDITS.get(threat, MAX_BLOCKS) - len(blocks), 0, -1):
                width = EDIT_BYTES
                if threat in BUDGETS:
                    width = int(BUDGETS[threat] * self.size) - sum(b - a for a, b, _ in blocks)
                    width = int(width * rng.uniform(1 / slots, 1))
                if width:
                    place = self.bisect if slots == 1 and rng.random() < 0.06 else self.cover
                    blocks.append(place(blocks, width))
        self.score(blocks)
