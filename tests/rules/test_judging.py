import itertools
import random

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics.pairwise import cosine_similarity

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.networks.training import loop
from bytewall.rules.judging import likeness
from bytewall.rules.judging.evidence import candidate_classes, from_relatives
from bytewall.rules.judging.judge import judge_labels
from bytewall.rules.learning.sketches import Sketches
from tests.rules.families import variant, write_families


def sketches_of(rows):
    grams = np.unique(np.append(0, rows), return_inverse=True)[1][1:].reshape(np.shape(rows))
    return Sketches(grams.astype(np.uint32), np.arange(grams.max() + 1, dtype=np.uint32))


def in_families(sizes, rng):
    """Each file has half of its family's 60 grams, and 10 of 300 that any file may have."""
    families = np.repeat(np.arange(len(sizes)), sizes)
    own = 1000 + 60 * families[:, None] + rng.random((len(families), 60)).argsort()[:, :30]
    return sketches_of(np.hstack([own, 1 + rng.random((len(families), 300)).argsort()[:, :10]])), families


@given(st.integers(0, 999), st.integers(2, 30))
def test_neighbours_are_the_nearest_by_weighted_cosine(seed, files):
    sketches = sketches_of(1 + np.random.default_rng(seed).random((files, 80)).argsort()[:, :12])
    held = np.eye(len(sketches.keys))[sketches.grams].sum(axis=1)[:, 1:]
    counts = held.sum(axis=0)
    weights = np.log((files + 1) / counts) ** 2 / counts * np.where(counts > 1, 1, likeness._OWN_WEIGHT)
    plain = cosine_similarity(np.hstack([held * np.sqrt(weights), np.eye(files)])) - np.eye(files)
    found = likeness.Likeness.of(sketches)
    np.testing.assert_allclose(found.similarities, np.take_along_axis(plain, found.neighbours, 1), atol=1e-5)
    np.testing.assert_allclose(
        found.similarities[:, : files - 1], -np.sort(-plain)[:, : min(files - 1, 12)], atol=1e-5
    )


@given(st.integers(0, 999), st.integers(1, 6), st.integers(2, 3))
def test_belief_propagation_equals_summing_over_every_truth(seed, files, classes):
    rng = np.random.default_rng(seed)
    parents = np.array([rng.integers(-1, file) for file in range(files)])
    labels, links, votes = rng.integers(classes, size=files), rng.random(files), 4 * rng.random(files)
    priors, candidates = rng.dirichlet(np.ones(classes)), candidate_classes(labels, None, classes, 6)
    plain = np.zeros((files, classes))
    for truth in map(np.array, itertools.product(range(classes), repeat=files)):
        linked = np.where(parents < 0, 0, links)
        chance = np.prod(linked * (truth == truth[parents]) + (1 - linked) * priors[truth])
        heard = votes * (truth == labels)
        plain[np.arange(files), truth] += chance * np.exp(heard.sum() - heard)
    order = np.arange(files, dtype=np.int32)
    evidence = from_relatives(order, parents.astype(np.int32), links, candidates, priors[candidates], votes)
    found, plain = priors[candidates] * np.exp(evidence), np.take_along_axis(plain, candidates, 1)
    np.testing.assert_allclose(found / found.sum(1, keepdims=True), plain / plain.sum(1, keepdims=True))


@pytest.mark.parametrize("classes", [2, 300])
@pytest.mark.parametrize("rate", [0, 0.03, 0.2])
def test_the_chances_of_being_wrong_are_calibrated(classes, rate):
    rng = np.random.default_rng(0)
    sketches, families = in_families([400, 150, *rng.integers(1, 9, 298)], rng)
    truth = families % classes
    labels = np.where(
        rng.random(len(truth)) < rate, (truth + rng.integers(1, classes, len(truth))) % classes, truth
    )
    chances, wrong = judge_labels(sketches, labels, np.arange(len(truth))).wrong, labels != truth
    assert chances.mean() == pytest.approx(wrong.mean(), abs=0.002 + rate / 5)
    assert not rate or (wrong[chances > 0.9].mean() > 0.9 and np.mean(chances[wrong] > 0.7) > 0.7)
    assert rate or chances.max() < 0.25


def test_near_copies_cannot_vouch_for_each_other():
    sketches, families = in_families([10] * 40, np.random.default_rng(0))
    labels, copies = families % 2, np.arange(400)
    labels[::40] = 1
    sketches.grams[1:4], labels[1:4], copies[1:4] = sketches.grams[0], 1, 0
    assert (judge_labels(sketches, labels, copies).wrong[:4] > 0.7).all()
    assert (judge_labels(sketches, labels, np.arange(400)).wrong[:4] < 0.3).all()


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 60))
def test_labels_that_ignore_content_are_not_corrected(seed, files):
    rng = np.random.default_rng(seed)
    sketches = sketches_of(1 + rng.random((files, 400)).argsort()[:, :40])
    assert np.mean(judge_labels(sketches, np.arange(files) % 2, np.arange(files)).wrong > 0.7) <= 0.2


def test_a_payload_that_many_programs_carry_is_no_wrong_label(tmp_path):
    payload = random.Random("payload").randbytes(1500)

    def infected(family, number):
        return (
            variant(2 * (number + 3 * (family == 3)), 9 + family, extra=payload)
            if family in (1, 3)
            else variant(family, number)
        )

    assert bytewall.audit(write_families(tmp_path, range(20), content=infected)).suspects == []


def test_a_network_neither_trains_nor_calibrates_on_wrong_labels(tmp_path, monkeypatch):
    flipped = {(1, 0), (4, 2), (7, 3), (8, 3), (9, 1)}  # in training, in validation, and last in test
    used, start = [], loop.Trainer.__init__
    monkeypatch.setattr(
        loop.Trainer, "__init__", lambda self, *given: start(self, *given) or used.append(self.splits)
    )
    labels = write_families(tmp_path, flipped=flipped)
    result = bytewall.train(labels, arch="malconv", method="plain", epochs=1, device="cpu")
    wrong = {str(tmp_path / f"{family}-{number}") for family, number in flipped if number != 1}
    unused = {each.path for each in set(load_corpus(labels).samples).difference(used[0].everything())}
    assert unused == wrong <= set(result.set_aside)
    assert (result.tpr.total, result.fpr.total) == (5, 7)
