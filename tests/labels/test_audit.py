import csv
import json
import shutil

import numpy as np
import pytest
from scipy import sparse
from scipy.spatial.distance import cdist
from sklearn.feature_extraction.text import TfidfTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import f1_score
from sklearn.model_selection import cross_val_predict
from sklearn.neighbors import NearestNeighbors

import bytewall
from benchmarks.labels_synthetic import many_families
from bytewall.corpus.loading import load_corpus
from bytewall.errors import BytewallError
from bytewall.labels.auditing.by_features import nearest_points
from bytewall.labels.data.dataset import Dataset
from bytewall.labels.data.samples import read_samples
from bytewall.labels.flipping.defences import by_neighbours
from bytewall.labels.flipping.protocol import Target, flip_labels
from bytewall.rules.judging import judge
from tests.labels.families import blobs, write_families


def test_neighbours_are_the_nearest_and_then_some_from_other_clusters():
    points, clusters = blobs([80] * 6)
    neighbours, similarities = nearest_points(points)
    assert (neighbours[:, :11] == cdist(points, points).argsort()[:, 1:12]).all()
    assert (np.diff(similarities) <= 0).all()
    for own, (others, found) in enumerate(zip(neighbours, similarities > 0, strict=True)):
        assert len({own, *others[found]}) == found.sum() + 1
        assert (clusters[others[found]] != clusters[own]).any()


def test_neighbour_relabelling_equals_a_plain_loop():
    points, truth = blobs([40, 30, 30])
    labels = flip_labels(truth, 3, 0.4, 0)
    expected = labels.copy()
    for row, near in enumerate(NearestNeighbors(n_neighbors=10).fit(points).kneighbors()[1]):
        tally = np.bincount(labels[near], minlength=3)
        if tally.max() >= 5 and tally.max() > tally[labels[row]]:
            expected[row] = tally.argmax()
    dataset = Dataset.select(read_samples(points, labels, None), keep_duplicates=True, min_family_size=1)
    assert (by_neighbours(dataset, np.arange(100), 0)(dataset.labels) == expected[dataset.members]).all()


@pytest.mark.parametrize(("rate", "targeted"), [(0.4, False), (0.3, True)])
def test_it_halves_cleanlabs_error_on_many_imbalanced_families(rate, targeted):
    find_label_issues = pytest.importorskip("cleanlab.filter").find_label_issues
    counts, truth = many_families(900, 12, seed=7, mnemonics=100, distinctness=0.4)
    target = Target(truth == 1, 0) if targeted else None
    table, labels = TfidfTransformer().fit_transform(counts), flip_labels(truth, 12, rate, 7, target)
    shares = cross_val_predict(LogisticRegression(max_iter=300), table, labels, method="predict_proba")
    theirs = f1_score(labels != truth, find_label_issues(labels, shares, n_jobs=1))
    ours = f1_score(labels != truth, bytewall.audit(table, labels=labels, min_family_size=2).labels != labels)
    assert ours > 0.9
    assert 1 - ours < (1 - theirs) / 2


def test_a_shortlist_finds_what_weighing_every_family_does(monkeypatch):
    counts, truth = many_families(900, 30, seed=3, mnemonics=100, distinctness=0.5)
    labels = flip_labels(truth, 30, 0.2, 3)
    short = bytewall.audit(counts, labels=labels, min_family_size=2).labels
    monkeypatch.setattr(judge, "NEIGHBOURS", 30)
    whole = bytewall.audit(counts, labels=labels, min_family_size=2).labels
    assert np.mean(short == whole) > 0.99 and np.mean(short == truth) > 0.98


def test_only_sure_suggestions_are_applied_and_each_has_its_neighbours():
    points, truth = blobs([70, 70, 70], seed=1, width=2)
    labels = flip_labels(truth, 3, 0.3, 0)
    result = bytewall.audit(points, labels=labels, min_confidence=0.95)
    sure = {int(each.path) for each in result.suspects if each.confidence >= 0.95}
    assert set(np.flatnonzero(result.labels != labels)) == sure and 0 < len(sure) < len(result.suspects)
    scaled = points / points.std(axis=0)
    for suspect in result.suspects:
        nearest = np.argsort(cdist(scaled[[int(suspect.path)]], scaled)[0])[1:6]
        assert [(each.path, each.label) for each in suspect.neighbours] == [
            (str(n), str(labels[n])) for n in nearest
        ]
        assert suspect.corrected == (int(suspect.path) in sure)
    with pytest.raises(BytewallError, match="from 0 to 1"):
        bytewall.audit(points, labels=labels, min_confidence=90)


def test_right_labels_are_left_alone_even_if_families_overlap():
    counts, truth = many_families(700, 12, seed=8, mnemonics=100, distinctness=0.2)
    assert len(bytewall.audit(counts, labels=truth, min_family_size=2).suspects) < 0.005 * 700


def test_the_noise_between_families_is_estimated():
    points, truth = blobs([200, 100, 100])
    result = bytewall.audit(points, labels=flip_labels(truth, 3, 0.3, 0, Target(truth == 1, 0)))
    np.testing.assert_allclose(result.noise, [[1, 0, 0], [0.3, 0.7, 0], [0, 0, 1]], atol=0.02)
    assert result.noise_rate == pytest.approx(30 / 400, abs=0.005)
    assert (result.labels == truth).all()
    assert not result.flags


def test_the_order_of_rows_does_not_matter():
    points, truth = blobs([70, 70, 70], width=2)
    labels, order = flip_labels(truth, 3, 0.4, 0), np.random.default_rng(0).permutation(210)
    first, second = bytewall.audit(points, labels=labels), bytewall.audit(points[order], labels=labels[order])
    assert (first.labels[order] == second.labels).all()
    assert first.noise == second.noise


def test_copies_do_not_vouch_for_each_other():
    points, labels = blobs([100, 100])
    labels = flip_labels(labels, 2, 0.05, 0)
    stray = points[[0] * 15] + 0.01
    result = bytewall.audit(np.vstack([points, stray]), labels=[*labels, *[1] * 15])
    assert (result.labels[200:] == 0).all()


@pytest.mark.parametrize(
    "table", [np.random.default_rng(0).normal(size=(200, 5)), np.ones((200, 3)), sparse.csr_array((200, 300))]
)
def test_features_that_say_nothing_are_flagged(table):
    result = bytewall.audit(table, labels=np.arange(200) % 2)
    assert "barely predict" in result.flags[0]
    assert np.isfinite(result.noise).all()


def test_a_matrix_with_gaps_is_refused():
    with pytest.raises(BytewallError, match="NaN"):
        bytewall.audit([[0, np.nan], [1, 2]], labels=["a", "b"])


def test_the_command_finds_misfiled_samples_and_writes_labels_that_read_back(cli, tmp_path):
    data = write_families(tmp_path / "data", {"=1+1": 60, "bé, b": 60, "tiny": 3})
    for name in ("=1+1000.txt", "=1+1001.txt"):
        shutil.move(data / "=1+1" / name, data / "bé, b")
    shutil.copy(data / "bé, b/bé, b007.txt", data / "=1+1")
    before = {path: path.read_bytes() for path in data.glob("*/*")}
    truth = {str(path): path.stem[:-3] for path in before}

    done = cli("audit", data, "--json", "--out", tmp_path / "fixed.csv")
    suspects = [json.loads(line) for line in done.stdout.splitlines()]
    wrong = {str(path): path.parent.name for path in before if path.parent.name != truth[str(path)]}
    assert {each["path"]: each["label"] for each in suspects} == wrong
    assert all(each["suggested"] == truth[each["path"]] and each["confidence"] > 0.8 for each in suspects)
    assert before == {path: path.read_bytes() for path in data.glob("*/*")}

    with (tmp_path / "fixed.csv").open(encoding="utf-8", newline="") as file:
        header, *rows = csv.reader(file)
    assert header == ["path", "label"]
    assert not any(cell.startswith("=") for row in rows for cell in row)
    corpus = load_corpus(tmp_path / "fixed.csv", families=True, accept_opcodes=True, keep_duplicates=True)
    assert {sample.path: sample.label for sample in corpus.samples} == truth
    assert "0 of 121 labels" in cli("audit", tmp_path / "fixed.csv").stdout
    assert "3 of 121 labels" in cli("audit", data).stdout


def test_a_label_file_keeps_its_dates_and_splits_and_is_never_replaced(cli, tmp_path):
    paths = sorted(write_families(tmp_path, {"a": 6, "b": 6}).glob("*/*"))
    rows = [
        f"{path},{path.parent.name},2020-03-0{n % 9 + 1},{'train' if n else 'test'}"
        for n, path in enumerate(paths)
    ]
    source, fixed = tmp_path / "labels.csv", tmp_path / "fixed.csv"
    source.write_text("\n".join(["path,label,date,split", *rows]))
    bytewall.audit(source, fixed, min_family_size=5)
    original, copy = (load_corpus(each, families=True, accept_opcodes=True) for each in (source, fixed))
    assert copy.samples == original.samples
    for arguments, message in [
        ([fixed], "already exists"),
        ([source, "--overwrite"], "never changed"),
        ([tmp_path / "x"], ".csv"),
    ]:
        refused = cli("audit", source, "--out", *arguments)
        assert (refused.exit_code, message in refused.stderr) == (2, True)
