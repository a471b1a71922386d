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
from bytewall.rules.judging.files import judge_files
from bytewall.rules.judging.tree import Tree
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
    weights = np.log((files + 1) / counts) * np.where(counts > 1, 1, likeness._OWN_WEIGHT)
    plain = cosine_similarity(np.hstack([held * np.sqrt(weights), np.eye(files)])) - np.eye(files)
    found = likeness.Likeness.of(sketches)
    np.testing.assert_allclose(found.similarities, np.take_along_axis(plain, found.neighbours, 1), atol=1e-5)
    np.testing.assert_allclose(
        found.similarities[:, : files - 1], -np.sort(-plain)[:, : min(files - 1, 12)], atol=1e-5
    )


@given(st.integers(0, 999), st.integers(1, 4), st.integers(2, 3))
def test_belief_propagation_equals_summing_over_every_truth(seed, files, classes):
    rng = np.random.default_rng(seed)
    grown = Tree.grow(rng.integers(files, size=(files, 2)), rng.random((files, 2)).round(1) ** 4, rng)
    fresh = np.where(grown.parents < 0, 1, 1 - 1 / (1 + (grown.looseness / 2) ** 3))
    priors, likelihoods = rng.dirichlet(np.ones(classes)), 0.01 + rng.random((files, classes))
    truths = np.array(list(itertools.product(range(classes), repeat=len(fresh))))
    chances = np.prod(fresh * priors[truths] + (1 - fresh) * (truths == truths[:, grown.parents]), axis=1)
    own = likelihoods[np.arange(files), truths[:, :files]]
    chances *= own.prod(axis=1)
    plain = np.array([np.bincount(truths[:, file], chances / own[:, file]) for file in range(files)])

    # The last class stands as the unlisted one, and each file lists the others in its own order.
    order = np.column_stack([rng.random((files, classes - 1)).argsort(), np.full(files, -1)])
    given = (2, 3), order, priors[order], np.take_along_axis(likelihoods, order, 1)
    plain = np.take_along_axis(plain / plain.sum(axis=1, keepdims=True), order, 1)
    np.testing.assert_allclose(grown.predict(*given), plain, atol=1e-5)
    assert grown.log_likelihood(*given) == pytest.approx(np.log(chances.sum()), abs=1e-5)


def test_variants_join_before_their_families_do():
    rng = np.random.default_rng(0)
    sketches, families = in_families([3, 5, 8, 4] * 5, rng)
    found = likeness.Likeness.of(sketches)
    grown = Tree.grow(found.neighbours, found.similarities, rng)
    members = [{node} if node < len(families) else set() for node in range(len(grown.parents))]
    for node, parent in enumerate(grown.parents):
        assert grown.leaders[node] in members[node] and not 0 <= parent <= node
        if parent >= 0:
            members[parent] |= members[node]
    assert all(set(np.flatnonzero(families == each)) in members for each in range(20))


@pytest.mark.parametrize("classes", [2, 300])
@pytest.mark.parametrize("rate", [0, 0.03, 0.2])
def test_the_chances_of_being_wrong_are_calibrated(classes, rate):
    rng = np.random.default_rng(0)
    sketches, families = in_families([400, 150, *rng.integers(1, 9, 298)], rng)
    truth = families % classes
    labels = np.where(
        rng.random(len(truth)) < rate, (truth + rng.integers(1, classes, len(truth))) % classes, truth
    )
    chances, wrong = judge_files(sketches, labels, np.arange(len(truth))).wrong, labels != truth
    assert chances.mean() == pytest.approx(wrong.mean(), abs=0.002 + rate / 5)
    assert not rate or (wrong[chances > 0.9].mean() > 0.9 and np.mean(chances[wrong] > 0.7) > 0.7)
    assert rate or chances.max() < 0.25


def test_near_copies_cannot_vouch_for_each_other():
    sketches, families = in_families([10] * 40, np.random.default_rng(0))
    labels, copies = families % 2, np.arange(400)
    labels[::40] = 1
    sketches.grams[1:4], labels[1:4], copies[1:4] = sketches.grams[0], 1, 0
    assert (judge_files(sketches, labels, copies).wrong[:4] > 0.7).all()
    assert (judge_files(sketches, labels, np.arange(400)).wrong[:4] < 0.3).all()


@settings(max_examples=15)
@given(st.integers(0, 999), st.integers(2, 60))
def test_labels_that_ignore_content_are_not_corrected(seed, files):
    rng = np.random.default_rng(seed)
    sketches = sketches_of(1 + rng.random((files, 400)).argsort()[:, :40])
    assert np.mean(judge_files(sketches, np.arange(files) % 2, np.arange(files)).wrong > 0.7) <= 0.2


def test_a_few_malicious_files_without_relatives_are_not_doubted():
    sketches, families = in_families([3] * 40 + [1] * 40, np.random.default_rng(0))
    assert judge_files(sketches, families >= 75, np.arange(len(families))).wrong.max() < 0.25


@pytest.mark.parametrize("relatives", [0, 3])
def test_neither_originals_nor_their_infected_copies_are_doubted(relatives):
    sketches, families = in_families([1 + relatives] * 9 + [4] * 40, np.random.default_rng(0))
    originals = np.flatnonzero(np.diff(families, prepend=-1))[:9]
    labels = np.append((families >= 9) & (families % 2 == 1), [True] * 9)
    copies = np.append(np.arange(len(families)), originals)
    rows = sketches.grams[copies]
    without_payload = judge_files(sketches_of(rows), labels, copies).wrong
    assert (without_payload[originals] + without_payload[-9:]).min() > 0.9
    rows[-9:, :2] = 10**6, 10**6 + 1
    assert judge_files(sketches_of(rows), labels, copies).wrong.max() < 0.25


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
