"""The certificate's soundness: by exhaustive search on tiny models, and under random and optimised edits."""

from contextlib import nullcontext
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import bytewall
from bytewall.attacks._attacks.catalogue import attacks_named
from bytewall.attacks._attacks.goal import Goal
from bytewall.attacks._attacks.optimiser import optimise_from_random
from bytewall.attacks.suite import InternalError, run_attacks
from bytewall.corpus.files import pe
from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import Reading
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.networks import scoring
from bytewall.networks.engine import kernels
from bytewall.networks.engine.editing import OpenFiles
from bytewall.networks.scoring import score_readings
from bytewall.proofs.covering import first_uncovered, heaviest_cover
from bytewall.proofs.threat import BLOCKS, SMALL_EDIT_BYTES, Certificate
from tests.evaluation.tiny import GRAMS, byte_sum, matcher, samples_of, summing, trapdoor
from tests.imitations import HEADER_START, make_pe
from tests.plain_models import random_net


def certify(net, content, threshold):
    (reading,) = score_readings(net, [Reading([content])], certify_at=threshold)
    return reading.certificate


def planted(length, places, header=b""):
    content = bytearray(header.ljust(length, b"."))
    for place, gram in places.items():
        content[place : place + 8] = gram
    return content


def shortest_cover(cells, blocks):
    gaps = sorted(np.diff(sorted(cells)))
    return sum(gaps[: max(0, len(gaps) - blocks + 1)])


def every_cover(count, blocks, reach):
    intervals = [
        (first, last) for first in range(count) for last in range(first, min(count, first + reach + 1))
    ]
    for chosen in product(intervals, repeat=blocks):
        if sum(last - first for first, last in chosen) <= reach:
            yield {cell for first, last in chosen for cell in range(first, last + 1)}


@given(st.integers(0, 999), st.integers(1, 3), st.integers(0, 4))
def test_the_heaviest_cover_is_that_of_exhaustive_search(seed, blocks, reach):
    rng = np.random.default_rng(seed)
    cells, weights = np.sort(rng.integers(9, size=8)), rng.random(8)
    best = max(
        weights[np.isin(cells, list(cover))].sum()
        for cover in set(map(frozenset, every_cover(9, blocks, reach)))
    )
    covered = heaviest_cover(cells, weights, reach, blocks)
    assert weights[covered].sum() == pytest.approx(best, abs=1e-5)
    assert shortest_cover(cells[covered], blocks) <= reach


@given(st.integers(0, 999), st.integers(1, 150), st.integers(1, 6))
def test_floors_match_a_plain_search(seed, count, blocks):
    values, reaches = np.random.default_rng(seed).random((3, count), np.float32), np.array([0, 3, 20, 60])
    for reach, floors in zip(reaches, first_uncovered(values, reaches, blocks), strict=True):
        for channel, floor in zip(values, floors, strict=True):
            order = np.argsort(-channel)
            assert floor == next(
                (c for n, c in enumerate(order) if shortest_cover(order[: n + 1], blocks) > reach), -1
            )


def fewest_small_edits(places):
    """To touch the gram at each of these places."""
    count, reach = 0, -1
    for place in sorted(places):
        if place > reach:
            count, reach = count + 1, place + 7 + SMALL_EDIT_BYTES - 1
    return count


@pytest.mark.parametrize("seed", range(12))
def test_no_rewrite_within_the_radius_flips_a_tiny_model(seed):
    """Every set of planted grams is tried, at the fewest bytes that destroy it, with the header moved or not.

    Two grams lie beside the header pointer, and three under the fields of a second signature.
    """
    rng, length, edge = np.random.default_rng(seed), 40_000, 64 * 40 - 1
    grams = [*GRAMS[:2], b"\x80\x81\x82PE\0\0\x83", *GRAMS[3:]]
    net, real = matcher(grams), make_pe(seed, size=1024)
    header = (real[:60] + (320).to_bytes(4, "little")).ljust(320, b"\0") + real[HEADER_START:]
    masked = {edge - 7: 2, edge + 1: 5, edge + 86: 8}
    others = rng.choice(np.arange(3000, length - 80, 301), 8, replace=False).tolist()
    kinds = {52: 11, 70: 1} | masked
    kinds |= {
        place: kind * (n >= seed % 4)
        for n, (place, kind) in enumerate(zip(others, (0, 3, 4, 6, 7, 9, 10, 12), strict=True))
    }
    content = planted(length, {place: grams[kind] for place, kind in kinds.items()}, header)
    assert pe.header_start(content) == 320
    worth = net.strength(np.full(13, np.inf))
    attacks, edits = [], []
    for lost, moved in product((lost for n in range(14) for lost in combinations(kinds, n)), (False, True)):
        touched = sorted([*lost, *[60] * moved])
        # A block reaches from a gram's last byte to a later one's first.
        gaps = sorted(np.diff(touched).tolist())[: max(0, len(touched) - BLOCKS)]
        left = {
            kind for place, kind in kinds.items() if place not in lost and not (moved and place in masked)
        }
        attacks.append(
            (sum(gaps) - 6 * min(len(gaps), BLOCKS), fewest_small_edits(touched), worth[list(left)].sum())
        )
        edits.append((lost, moved))
    costs, counts, scores = np.array(attacks).T

    def lowest_score(allowed):
        lost, moved = edits[worst := np.flatnonzero(allowed)[scores[allowed].argmin()]]
        edited = bytearray(content)
        for place in lost:
            edited[place] = 0
        edited[60:64] = (edge - 4 if moved else 320).to_bytes(4, "little")
        (score,) = Detector(net).score([edited])
        assert score == pytest.approx(scores[worst], abs=1e-3)
        return score

    proofs = {threshold: certify(net, content, threshold) for threshold in np.arange(0.5, 30, 0.5)}
    assert proofs[0.5].radius > 0 and proofs[0.5].scattered_edits > 0
    for threshold, proof in proofs.items():
        if proof:
            assert lowest_score(costs <= proof.radius * length) >= threshold or not proof.radius
            assert lowest_score(counts <= proof.scattered_edits) >= threshold


def test_the_radius_of_evenly_spread_evidence_is_close_to_the_truth():
    # Ten grams 2,000 bytes apart: five blocks must bridge five gaps, which is 10% of the file.
    content = planted(100_000, dict.fromkeys(range(3000, 23000, 2000), GRAMS[0]), make_pe(0, size=1024))
    assert 0.085 <= certify(matcher(), content, 1.0).radius < 0.1


def test_a_gram_that_needs_padding_or_the_mask_proves_nothing():
    net = matcher([b"PE\0\0\0\0\x02\0", b"tail" + bytes(4)])
    net.embedding.data[256] = net.embedding.data[0]
    for content in (make_pe(0), b"." * 4000 + b"tail"):
        assert Detector(net).score([content])[0] > 1
        assert certify(net, content, 1.0) is None


def test_moving_the_header_counts_against_the_proof():
    """One block rewrites the header pointer and a gram; the moved mask then destroys one more for free."""
    places = dict.fromkeys([20, 1000, 2000, 3000, 4000, 5004], GRAMS[0])
    content = planted(6000, places, b"MZ".ljust(60, b".") + (300).to_bytes(4, "little"))
    content[5000:5004] = b"PE\0\0"
    edited = planted(6000, dict.fromkeys(list(places)[:5], bytes(8)), bytes(content))
    edited[60:64] = (5000).to_bytes(4, "little")
    assert Detector(matcher()).score([edited])[0] < 1
    assert certify(matcher(), content, 1.0).radius == 0


@settings(max_examples=30)
@given(st.integers(0, 9999), st.integers(60_000, 90_000), st.sampled_from([0.005, 0.02]), st.booleans())
def test_random_and_optimised_edits_never_flip_a_certified_file(seed, size, radius, in_pieces):
    rng, net = np.random.default_rng(seed), random_net("certified", seed % 3)
    content = make_pe(seed, size=size)
    files = OpenFiles.open(net, [content])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(scoring, "PIECE_BYTES", 8192 if in_pieces else scoring.PIECE_BYTES)
        # The highest of these thresholds that gives this radius, so that the proof has little to spare.
        for threshold in (float(files.scores[0]) - 0.1 * 1.3 ** np.arange(30)).tolist():
            if (proof := certify(net, content, threshold)) and proof.radius >= radius:
                break
    assert proof.radius >= radius and threshold > net.offset
    important = np.argsort(-files.integrated_gradients()[0])[:200]
    edited = [content + rng.bytes(int(rng.integers(1, 3 * size)))]
    for places, length in (
        (BLOCKS, int(proof.radius * size) // BLOCKS),
        (proof.scattered_edits, SMALL_EDIT_BYTES),
    ):
        if not (places and length):
            continue
        starts = np.sort(
            np.clip(rng.choice(important, places) - rng.integers(length, size=places), 0, size - length)
        )
        offsets = np.unique(starts[:, None] + np.arange(length))
        goal = Goal(threshold, np.array([True]), 5)
        optimised = optimise_from_random(files.copy(), [offsets], goal, [rng]).files
        edited.append(optimised.split(optimised.packed.tokens)[0].astype(np.uint8))
        # The same places, each replaced by bytes of another length, which shifts the rest.
        kept = np.setdiff1d(np.arange(size), offsets)
        parts = np.split(np.frombuffer(content, np.uint8)[kept], np.flatnonzero(np.diff(kept) > 1) + 1)
        edited.append(b"".join(part.tobytes() + rng.bytes(int(rng.integers(300))) for part in parts))
    assert Detector(net).score(edited).min() >= threshold


def test_scan_gives_one_certificate_on_every_path(tmp_path):
    (tmp_path / "file").write_bytes(
        planted(40_000, dict.fromkeys(range(2000, 39_000, 900), GRAMS[0]), make_pe(0, size=1024))
    )
    (verdict,) = bytewall.scan(Detector(matcher(), 1.0), tmp_path, certify=True)
    assert (verdict.certified_radius, verdict.certified_edits) == (0.1, 20)
    for portable in (False, True):
        with kernels.portable(portable):
            assert certify(matcher(), (tmp_path / "file").read_bytes(), 1.0) == Certificate(0.1, 20)


def test_evaluate_treats_an_evaded_certificate_as_its_own_error(tmp_path, monkeypatch):
    detector, samples = trapdoor(), samples_of(tmp_path, [make_pe(0)])
    scored = replace(detector.score_samples(samples), certificates=[Certificate(0.05, 0)])
    monkeypatch.setattr(detector, "score_samples", lambda *_, **__: scored)
    with pytest.raises(InternalError, match="certified"):
        evaluate_samples(detector, samples, attacks="pool-aware")


@pytest.mark.parametrize(("edits", "is_false"), [(5, True), (0, False)])
def test_evaluate_checks_the_certified_edits_too(tmp_path, monkeypatch, edits, is_false):
    content = make_pe(0)
    detector, samples = summing(byte_sum(content) - 3), samples_of(tmp_path, [content])
    scored = replace(detector.score_samples(samples), certificates=[Certificate(0.0, edits)])
    monkeypatch.setattr(detector, "score_samples", lambda *_, **__: scored)
    with pytest.raises(InternalError, match="certified") if is_false else nullcontext():
        assert evaluate_samples(detector, samples, attacks="few-byte").worst_case_robustness == 0


@pytest.mark.parametrize(("gram", "is_proved"), [(b"tail" + bytes(4), False), (GRAMS[0], True)])
def test_appending_raises_no_flag_only_where_it_is_proved_useless(tmp_path, gram, is_proved):
    net = matcher([gram])
    net.embedding.data[256] = net.embedding.data[0]
    samples = samples_of(tmp_path, [make_pe(0) + GRAMS[0] + b"." * 200 + b"tail"])
    result = evaluate_samples(Detector(net, 1.0), samples, attacks="kreuk", iterations=2)
    assert result.attacks["kreuk-0.01"].success_rate.count == (not is_proved)
    stalled = replace(
        run_attacks(Detector(net, 1.0), samples, attacks_named("kreuk"))["kreuk-0.01"],
        block_bytes=np.array([[np.inf]]),
        small_edits=np.array([[np.inf]]),
        stalls=np.array([[True]]),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            "bytewall.attacks.robustness.run_attacks",
            lambda _, targets, *__, **___: {"kreuk-0.01": stalled} if targets else {},
        )
        flags = evaluate_samples(Detector(net, 1.0), samples, attacks="kreuk", iterations=2).flags
    assert ("zero-gradients" in {flag.name for flag in flags}) == (not is_proved)


def test_one_edit_of_the_header_pointer_can_mask_three_cells():
    edge = 64 * 40 - 1
    grams = [GRAMS[1], GRAMS[2], b"\x80\x81\x82PE\0\0\x83", GRAMS[3], GRAMS[4]]
    places = dict(zip((52, 70, edge - 7, edge + 1, edge + 86), grams, strict=True))
    content = planted(6000, places, b"MZ".ljust(60, b".") + (300).to_bytes(4, "little"))
    content[300:304] = b"PE\0\0"
    edited = content[:59] + b"." + (edge - 4).to_bytes(4, "little") + b"." * 7 + content[71:]
    assert Detector(matcher(grams)).score([edited])[0] < 1
    assert certify(matcher(grams), bytes(content), 1.0).scattered_edits == 0
