"""A net's `read`, as a scanner that many threads share calls it."""

import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import torch

from bytewall.detectors.detector import Detector
from bytewall.detectors.readings import Reading
from bytewall.networks import scoring
from tests.plain_models import random_net


@pytest.fixture(autouse=True)
def two_threads_and_small_batches(monkeypatch):
    threads = torch.get_num_threads()
    torch.set_num_threads(2)
    monkeypatch.setitem(scoring._BATCH_BYTES, "cpu", 20_000)
    yield
    torch.set_num_threads(threads)


@pytest.fixture
def detector():
    return Detector(random_net("malconv-unrectified"))


def contents(seed, count=20):
    rng = np.random.default_rng(seed)
    return [rng.bytes(length) for length in rng.integers(1, 9000, count)]


def in_a_new_thread(work):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(work).result()


def test_callers_share_the_threads_and_get_their_own_scores(detector):
    jobs = [contents(seed, count) for seed, count in enumerate([1, 20, 2, 30] * 3)]
    expected = list(map(detector.score, jobs))
    with ThreadPoolExecutor(4) as callers:
        for scores, own in zip(callers.map(detector.score, jobs), expected, strict=True):
            np.testing.assert_allclose(scores, own, atol=1e-5)
    before = set(threading.enumerate())
    detector.score(contents(0))
    assert set(threading.enumerate()) == before


def test_workers_keep_to_one_core_and_other_threads_to_their_own_count(detector, monkeypatch):
    pool, counts = scoring._pool, set()

    def watched(*arguments):
        counts.add((torch.get_num_threads(), in_a_new_thread(torch.get_num_threads)))
        return pool(*arguments)

    monkeypatch.setattr(scoring, "_pool", watched)
    detector.score(contents(0))
    assert (counts, torch.get_num_threads()) == ({(1, 2)}, 2)


@pytest.mark.parametrize(("count", "by_the_caller"), [(1, True), (9, False)])
def test_only_a_lone_file_is_read_by_its_caller(detector, count, by_the_caller):
    readers = set()

    def chunks():
        readers.add(threading.current_thread())
        yield bytes(100)

    assert len(list(detector.scorer.read(Reading(chunks()) for _ in range(count)))) == count
    assert (threading.current_thread() in readers) == by_the_caller


def test_reading_ahead_is_bounded_by_bytes_when_the_files_grow(detector):
    alive, held = [], []

    def chunks(length):
        content = np.zeros(length, np.uint8)
        alive.append((weakref.ref(content), length))
        held.append(sum(size for each, size in list(alive) if each() is not None))
        yield content

    for _ in detector.scorer.read(Reading(chunks(length)) for length in [10] * 600 + [15_000] * 300):
        pass
    assert max(held) < 20 * 15_000
