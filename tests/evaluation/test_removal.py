"""Evidence removal against exhaustive search, and splices against plain string edits."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.attacks._attacks.removal import Removal
from bytewall.attacks.splices import Edit, Splice
from bytewall.attacks.target import Target
from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import Reading
from bytewall.proofs.threat import BLOCKS, SMALL_EDIT_BYTES
from tests.evaluation.tiny import GRAMS, matcher
from tests.imitations import make_pe
from tests.rules.families import detector_of

COPIES, LENGTH = 12, 12_000


def planted(rng):
    """Copies of six or more grams, some in clusters. Returns the file, their offsets and their grams."""
    gaps = np.where(rng.random(COPIES) < 0.5, rng.integers(8, 70, COPIES), rng.integers(70, 800, COPIES))
    offsets, kinds = 700 + np.cumsum(gaps), rng.integers(rng.integers(6, 13), size=COPIES)
    content = bytearray(make_pe(0, size=LENGTH, code=b"\x90" * 11_000))
    for offset, kind in zip(offsets, kinds, strict=True):
        content[offset : offset + 8] = GRAMS[kind]
    return bytes(content), offsets, kinds


def every_attack(offsets, kinds):
    """For each set of destroyed copies: its cost in block bytes and in small edits, and the grams left."""
    for count in range(COPIES + 1):
        for lost in map(list, combinations(range(COPIES), count)):
            own = offsets[lost]
            cuts = np.sort(np.argsort(-np.diff(own))[: BLOCKS - 1]) + 1
            size = sum(max(0, part[-1] - part[0] - 6) for part in np.split(own, cuts) if len(part))
            edits, reach = 0, -1
            for offset in own:
                if offset > reach:
                    edits, reach = edits + 1, offset + SMALL_EDIT_BYTES + 6
            yield size, edits, np.isin(np.arange(len(GRAMS)), np.delete(kinds, lost))


@pytest.mark.parametrize("seed", range(10))
def test_removal_finds_the_optimum_and_never_beats_a_certificate(seed):
    rng = np.random.default_rng(seed)
    content, offsets, kinds = planted(rng)
    sizes, edits, left = map(np.array, zip(*every_attack(offsets, kinds), strict=True))
    members, scales = rng.random((3, len(GRAMS))) < 0.6, rng.integers(1, 5, 3)
    rules = detector_of(
        *(([GRAMS[k] for k in np.flatnonzero(own)], s) for own, s in zip(members, scales, strict=True))
    )
    worth = matcher().strength(np.full(len(GRAMS), np.inf))
    by_count = [Removal() for _ in range(4)]
    for attack, count in zip(by_count, (1, 2, 3, 5), strict=True):
        attack.edits = count
    for scorer, scores in (
        (rules.scorer, (left.astype(int) @ members.T / scales).max(1)),
        (matcher(), left @ worth),
    ):
        for attack in *map(Removal, (0.002, 0.005, 0.02, 0.05)), *by_count:
            allowed = edits <= attack.edits if attack.edits else sizes <= int(attack.budget * LENGTH)
            optimum = scores[allowed].min()
            if optimum < scores.max():  # just above it, only the very best edits evade
                target = Target(Detector(scorer, optimum + 0.01), np.frombuffer(content, np.uint8))
                (outcome,) = attack.run([target], [rng], 200)
                assert attack.allows(target, outcome.edit)
                reached = target.detector.score([outcome.edit.applied_to(target.content)])[0]
                assert reached == pytest.approx(optimum, abs=2e-3), attack.name
                proof = next(scorer.read([Reading([content])], certify_at=target.threshold)).certificate
                assert proof.scattered_edits < attack.edits if attack.edits else proof.radius < attack.budget


@st.composite
def splices_in(draw, length):
    edges = sorted(draw(st.lists(st.integers(0, length), max_size=16)))
    return [Splice(*pair, draw(st.binary(max_size=4))) for pair in zip(edges[::2], edges[1::2], strict=False)]


def plainly(content, splices):
    for splice in reversed(splices):
        content = content[: splice.start] + splice.content + content[splice.stop :]
    return content


@given(st.data(), st.binary(min_size=1, max_size=40))
def test_edits_apply_and_compose_as_plain_splices_do(data, content):
    first = data.draw(splices_in(len(content)))
    second = data.draw(splices_in(len(between := plainly(content, first))))
    original, edit = np.frombuffer(content, np.uint8), Edit.of(first)
    assert edit.fits(len(content)) and edit.applied_to(original).tobytes() == between
    both = edit.followed_by(Edit.of(second), original)
    assert both.fits(len(content)) and both.applied_to(original).tobytes() == plainly(between, second)
    assert both.spent <= edit.spent + Edit.of(second).spent


@given(splices_in(400))
def test_an_edits_cost_is_that_of_exhaustive_search(splices):
    edit, inner = Edit.of(splices), [splice for splice in splices if splice.start < 400]
    partitions = (
        zip((0, *cuts), (*cuts, len(inner)), strict=True)
        for cuts in combinations(range(1, len(inner)), max(0, min(BLOCKS, len(inner)) - 1))
    )
    cheapest = min(sum(inner[b - 1].stop - inner[a].start for a, b in parts if b) for parts in partitions)
    assert edit.block_bytes(400) == cheapest
    # In half bytes: a replaced byte is the point at its middle, and an insertion the point between two.
    points = sorted({p for s in inner for p in (range(2 * s.start + 1, 2 * s.stop, 2) or [2 * s.start])})
    count, end = 0, -1
    for point in points:
        if point > end:
            count, end = count + 1, point - point % 2 + 2 * SMALL_EDIT_BYTES
    assert edit.small_edits(400) == count
