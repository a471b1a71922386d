"""What the augmentations do to a batch, seen where the loss reads it."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from bytewall.attacks._attacks.for_training import Adversary
from bytewall.attacks._attacks.goal import Goal
from bytewall.detectors.detector import Detector
from bytewall.networks.training import _augmentations as augmentations
from bytewall.networks.training.batches import Part
from bytewall.networks.training.settings import NetworkSettings
from bytewall.networks.training.step import Step
from tests.evaluation.tiny import byte_sum, summing
from tests.imitations import make_pe
from tests.plain_models import random_net

FAR = 1e6


def as_trained_on(net, contents, malicious, threshold, number=0, **options):
    """The files that one step's loss is taken on."""
    settings, pool, seen = NetworkSettings(batch_size=len(contents), bound_budget=0, **options), net.pool, []

    def watched(packed):
        tokens = packed.tokens.numpy()
        seen.extend(
            tokens[start : start + n].copy() for start, n in zip(packed.starts, packed.lengths, strict=True)
        )
        return pool(packed)

    count = len(contents)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(net, "pool", watched, raising=False)
        part = Part(
            np.arange(count), np.full(count, malicious), np.ones(count, bool), net.raw_batch(contents)
        )
        Step(net.requires_grad_(), settings)(part, number, threshold)
    return seen


@given(st.integers(0, 1000), st.booleans())
def test_greedy_block_rewrites_the_most_important_blocks_against_the_class(number, malicious):
    content = np.full(3000, 128, np.uint8)
    content[1000:1300] = 200 if malicious else 50
    threshold = -FAR if malicious else FAR
    (edited,) = as_trained_on(summing(0).scorer, [content], malicious, threshold, number, budget=0.02)
    changed = np.flatnonzero(edited != content)
    assert len(changed) == 60  # 1 to 5 blocks divide it evenly, so any overlap would show
    assert 1000 <= changed[0] <= changed[-1] < 1300
    assert set(edited[changed]) == {0 if malicious else 255}


def test_greedy_block_stops_at_the_threshold():
    content = np.full(3000, 200, np.uint8)
    (edited,) = as_trained_on(summing(0).scorer, [content], True, byte_sum(content.tolist()) - 1, budget=0.02)
    assert len(set(edited)) > 30  # the random start was already enough


@pytest.mark.parametrize("name", ["malconv", "certified", "avastnet"])
@pytest.mark.parametrize(("method", "count"), [("greedyblock", 1), ("greedy", 2), ("adversarial", 2)])
def test_an_augmentation_reaches_the_loss_and_does_more_than_random_bytes(name, method, count, monkeypatch):
    net, contents = random_net(name), [make_pe(seed, size=4096, disarmed=True) for seed in range(4)]
    net.training_shifts = range(0)  # the files are scored again without

    def run():
        files = as_trained_on(net, contents, False, FAR, method=method, budget=0.2, attacks=("kreuk",))
        with torch.no_grad():
            return files, net.head(net.pool(net.pack(files))).numpy()

    files, scores = run()
    untouched = [own.tolist() == list(content) for own, content in zip(files, contents, strict=True)]
    assert untouched == [False] * count + [True] * (4 - count)
    monkeypatch.setattr(augmentations, "SEARCH", augmentations.Search(iterations=0))
    assert (scores > run()[1] + 1e-3)[:count].all()


@pytest.mark.parametrize("name", ["malconv", "certified"])
def test_the_loss_is_that_of_the_rewritten_files_encoded_afresh(name):
    net, settings = random_net(name), NetworkSettings(batch_size=2, bound_budget=0)
    contents = [np.random.default_rng(seed).bytes(60_000) for seed in (0, 1)]  # long enough to be screened
    part = Part(np.arange(2), np.zeros(2, bool), np.ones(2, bool), net.raw_batch(contents))
    rewritten = replace(part, raw=net.raw_batch(as_trained_on(net, contents, False, FAR)))
    untouched, expected = (
        Step(net, replace(settings, method="plain"))(each, 0, FAR) for each in (part, rewritten)
    )
    torch.testing.assert_close(Step(net, settings)(part, 0, FAR), expected)
    assert expected[0] > untouched[0]


def test_input_dropout_drops_its_share_of_other_bytes_at_each_step():
    net, contents = random_net("malconv-small"), [bytes(20_000)] * 2
    files = [
        own
        for number in (0, 1)
        for own in as_trained_on(net, contents, True, 0, number, method="plain", input_dropout=0.3)
    ]
    dropped = np.array(files) != 0
    np.testing.assert_allclose(dropped.mean(1), 0.3, atol=0.02)
    np.testing.assert_allclose(np.corrcoef(dropped), np.eye(4), atol=0.05)


@pytest.mark.parametrize(("files", "expected"), [(333, 4), (19_000, 1), (20_000, 3), (222_653, 1)])
def test_a_short_run_rewrites_more_of_each_batch(files, expected):
    for epochs in 1, None, 100:  # a shorter run stays the start of a longer one
        settings = NetworkSettings(epochs=epochs, augmented_files=None).completed(files, 0.1, 0)
        assert augmentations.augmented_count(settings) == expected


def test_files_that_are_attacked_together_end_as_they_would_alone():
    net, malicious = random_net("malconv-unrectified"), np.array([True, False, False, True, False, True])
    contents = [np.frombuffer(make_pe(seed, size=4096), np.uint8) for seed in range(6)]

    def scores(files):
        goal = Goal(0.0, malicious[files], 3, clearance=FAR)
        rngs = [np.random.default_rng(file) for file in files]
        edited = Adversary(net, "kreuk,disp,ipr", 0.1).attacked(
            [contents[file] for file in files], goal, rngs
        )
        return Detector(net).score(edited).tolist()

    assert scores([*range(6)]) == pytest.approx([scores([file])[0] for file in range(6)], abs=1e-4)
