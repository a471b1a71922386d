"""Certificates of rules against exhaustive search, on files with real headers."""

from itertools import combinations

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.detectors.readings import Reading
from bytewall.proofs.covering import heaviest_spans
from bytewall.proofs.threat import BLOCKS, EDIT_COUNTS, RADII, SMALL_EDIT_BYTES
from tests.imitations import make_pe
from tests.rules.families import detector_of

COPIES = 13


def certificate(detector, content):
    return next(detector.scorer.read([Reading([content])], certify_at=detector.threshold)).certificate


def cheapest_blocks(starts):
    """The shortest `BLOCKS` blocks that break the grams at these offsets. An empty block is an insertion."""

    def blocks(cuts):
        edges = zip((0, *cuts), (*cuts, len(starts)), strict=True)
        return [(min(starts[a] + 7, starts[b - 1] + 1), starts[b - 1] + 1) for a, b in edges]

    if not starts:
        return []
    cuts = combinations(range(1, len(starts)), min(BLOCKS, len(starts)) - 1)
    return min(map(blocks, cuts), key=lambda each: sum(stop - start for start, stop in each))


def fewest_small_edits(starts):
    edits = []
    for start in starts:
        if not edits or start >= edits[-1][1]:
            edits.append((start + 7, start + 7 + SMALL_EDIT_BYTES))
    return edits


def spliced(content, blocks):
    for start, stop in reversed(blocks):
        content = content[:start] + b"\xaa" * 11 + content[stop:]
    return content


def tiny_case(seed, repeats):
    """Grams of the file itself, some of them in its header and overlapping each other."""
    rng, length = np.random.default_rng(seed), (3000, 20_000)[seed % 2]
    content = bytearray(make_pe(seed, size=length, code=rng.bytes(length - 1024)))
    spread = 600 + rng.choice(length // 40 - 30, COPIES - 4, replace=False) * rng.choice([14, 40])
    starts = sorted([56, 126, *spread.tolist(), int(spread[0]) + 3, int(spread[1]) + 5])
    for source, target in zip(spread[2 : 2 + repeats], spread[5 : 5 + repeats], strict=True):
        content[target : target + 8] = content[source : source + 8]
    return bytes(content), starts, [bytes(content[start : start + 8]) for start in starts]


@pytest.mark.parametrize("seed", range(12))
def test_the_proof_is_sound_and_without_repeats_all_but_exact(seed):
    repeats = seed % 3
    content, starts, grams = tiny_case(seed, repeats)
    strings = sorted(set(grams))
    # For each number of strings lost: the cheapest edits of either kind, over every set of strings.
    attacks = {}
    for count in range(1, len(strings) + 1):
        sets = [
            [start for start, gram in zip(starts, grams, strict=True) if gram in lost]
            for lost in combinations(strings, count)
        ]
        by_gaps = min(sets, key=lambda own: sum(sorted(np.maximum(0, np.diff(own) - 6))[: 1 - BLOCKS]))
        attacks[count] = cheapest_blocks(by_gaps), min(map(fewest_small_edits, sets), key=len)
    proved = 0
    for count, (blocks, edits) in attacks.items():
        detector = detector_of((strings, len(strings) - count + 1))
        assert detector.score([spliced(content, blocks), spliced(content, edits)]).max() < 1
        proof, cost = certificate(detector, content), sum(stop - start for start, stop in blocks)
        assert not proof.radius or proof.radius * len(content) < cost
        assert proof.scattered_edits < len(edits)
        proved += proof.radius > 0
        if not repeats:
            assert proof.radius >= max([0, *RADII[(RADII + 0.002) * len(content) + 30 < cost]])
            assert proof.scattered_edits == max(m for m in (0, *EDIT_COUNTS) if m < len(edits))
    assert proved >= 2


@given(st.integers(0, 999), st.integers(1, 6), st.integers(1, 3))
def test_the_heaviest_spans_are_those_of_exhaustive_search(seed, size, count):
    rng = np.random.default_rng(seed)
    cells, weights = np.sort(rng.choice(20, 8, replace=False)), rng.random(8)
    lasts = np.maximum.accumulate(cells + rng.integers(0, 4, 8))
    touched = [(cells < start + size) & (lasts >= start) for start in lasts]
    covers = (np.any(chosen, 0) for chosen in combinations(touched, count))
    assert weights[heaviest_spans(cells, lasts, weights, size, count)].sum() == pytest.approx(
        max(weights[c].sum() for c in covers)
    )


@given(st.integers(0, 9999))
def test_an_edit_may_touch_either_end_of_a_long_string(seed):
    rng = np.random.default_rng(seed)
    content = make_pe(seed, size=4000, code=rng.bytes(2976).replace(b"\xaa", b"\0"))  # which is the filler
    spans = sorted(
        (int(start), int(start + rng.integers(8, 129))) for start in 600 + rng.choice(1200, 12, False)
    )
    edits = []
    for start, stop in sorted(spans, key=lambda span: span[1]):
        if not edits or start >= edits[-1][1]:
            edits.append((stop - 1, stop - 1 + SMALL_EDIT_BYTES))
    detector = detector_of(([content[start:stop] for start, stop in spans], 1))
    assert detector.score([spliced(content, edits)]) == 0
    assert certificate(detector, content).scattered_edits < len(edits)


def test_the_best_of_several_rules_gives_each_proof():
    content = make_pe(0, size=40_000, code=np.random.default_rng(0).bytes(39_000))
    few_far = [content[at : at + 8] for at in range(1000, 39_000, 5000)]
    many_near = [content[at : at + 8] for at in range(1000, 2600, 64)]
    far, near = (certificate(detector_of((each, 1)), content) for each in (few_far, many_near))
    both = certificate(detector_of((few_far, 1), (many_near, 1)), content)
    assert far.radius > near.radius and far.scattered_edits < near.scattered_edits
    assert both.radius >= far.radius and both.scattered_edits >= near.scattered_edits


@given(st.integers(0, 9999), st.integers(2, 3))
def test_rules_that_are_proved_together_survive_exhaustive_search(seed, count):
    content, starts, grams = tiny_case(seed, 0)
    rng = np.random.default_rng(seed)
    rules = [(rng.choice(COPIES, 7, replace=False), int(rng.integers(1, 4))) for _ in range(count)]
    proof = certificate(detector_of(*(([grams[at] for at in own], k) for own, k in rules)), content)
    lost = (np.arange(1 << COPIES)[:, None] >> np.arange(COPIES) & 1).astype(bool)
    for attack in lost[np.all([(~lost[:, own]).sum(1) < k for own, k in rules], 0)]:
        broken = np.array(starts)[attack]
        cost = np.sort(np.maximum(0, np.diff(broken) - 6))[: 1 - BLOCKS].sum()
        assert not proof.radius or proof.radius * len(content) < cost
        assert proof.scattered_edits < len(fewest_small_edits(broken))


def test_two_rules_prove_together_what_neither_does_alone():
    content = make_pe(0, size=40_000, code=np.random.default_rng(0).bytes(39_000))
    grams = [content[at : at + 8] for at in range(1000, 39_000, 5000)]
    halves = (grams[:4], 1), (grams[4:], 1)
    assert [certificate(detector_of(half), content).radius for half in halves] == [0, 0]
    assert certificate(detector_of(*halves), content).radius == 0.1
