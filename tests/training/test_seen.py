"""No threshold and no figure rests on files that a model has seen, or on their near-copies."""

import csv
import os
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.detectors.detector import Footprints
from bytewall.errors import BytewallError
from bytewall.networks.training import loop
from tests.imitations import MARKERS, make_pe, near_copy, write_corpus
from tests.rules.families import variant, words, write_families

NETWORK = {"arch": "malconv", "method": "plain", "epochs": 2, "device": "cpu"}
PARTS = ("train", "train", "train", "validation", "test")


def write_labelled(folder, rows, family=""):
    """Each row is content, label and split. `family` names the malicious files."""
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerow(["path", "label", "split", "family"])
        for number, (content, label, part) in enumerate(rows):
            (folder / str(number)).write_bytes(content)
            csv.writer(file).writerow([number, label, part, family * (label == "malicious")])
    return folder / "labels.csv"


def random_labels(folder, own_split):
    return write_labelled(
        folder,
        [
            (near_copy(make_pe(seed), copy), ("benign", "malicious")[seed % 2], PARTS[copy % 5] * own_split)
            for seed in range(40)
            for copy in range(10)
        ],
    )


@pytest.fixture
def validated(monkeypatch):
    """The files that a network's threshold was last set on."""
    samples, validate = [], loop.Trainer.validate

    def watched(self, given):
        samples[:] = given
        return validate(self, given)

    monkeypatch.setattr(loop.Trainer, "validate", watched)
    return samples


@pytest.mark.parametrize("options", [{}, {"arch": "certified", "epochs": 1}])
def test_copies_of_randomly_labelled_files_make_no_detector(tmp_path, options):
    result = bytewall.train(random_labels(tmp_path, False), **options)
    assert (result.tpr.total, result.fpr.total, result.near_copies) == (40, 40, 0)
    assert result.tpr - result.fpr <= 0.5 and result.unusable
    assert result.calibration_files == (4 if options else 16)


def test_the_users_test_split_counts_whole_with_new_files_beside_it(tmp_path, cli):
    labels = random_labels(tmp_path, True)
    result = bytewall.train(labels)
    assert (result.tpr.total, result.fpr.total) == (40, 40) and result.tpr >= 0.8
    assert result.near_copies == 80 and result.new_files.tpr.total == result.new_files.fpr.total == 0
    assert "no more than chance" in result.unusable or "too few" in result.unusable
    assert "80 test files are near-copies" in cli("train", labels, "--out", tmp_path / "model").stdout


def test_near_copies_in_the_users_validation_split_set_no_threshold(tmp_path, validated):
    def content(seed):
        return make_pe(seed, marker=MARKERS[("benign", "malicious")[seed % 2]])

    rows = [(content(seed), ("benign", "malicious")[seed % 2], PARTS[seed % 5]) for seed in range(40)]
    rows += [(content(0) + b"!", "benign", "validation"), (content(1) + b"!", "malicious", "test")]
    result = bytewall.train(write_labelled(tmp_path, rows), **NETWORK)
    assert sorted(int(Path(each.path).name) for each in validated) == list(range(3, 40, 5))
    assert (result.tpr.total, result.new_files.tpr.total, result.near_copies) == (5, 4, 1)


@pytest.mark.parametrize("copies", [1, 300])
def test_a_benign_files_near_copies_do_not_hide_it_when_it_is_left_out(tmp_path, copies):
    library = b"".join(words(random.Random("library"), 12))
    path = write_families(
        tmp_path, content=lambda f, n: variant(f, n, extra=library * (f == 1 or (f, n) == (0, 0)))
    )
    alone = bytewall.train(path, fpr=0.04)
    assert alone.threshold_set_by == [str(tmp_path / "0-0")]
    with path.open("a") as file:
        for number in range(1, copies + 1):
            (tmp_path / f"copy{number}").write_bytes(near_copy((tmp_path / "0-0").read_bytes(), number))
            file.write(f"copy{number},benign,train,fam0\n")
    copied = bytewall.train(path, fpr=0.04)
    assert (copied.threshold, copied.calibration_files) == (alone.threshold, alone.calibration_files)


def test_near_copies_do_not_vouch_for_a_wrong_label(tmp_path):
    path = write_families(tmp_path, flipped={(1, 0)})
    with path.open("a") as file:
        for number in range(1, 6):
            (tmp_path / f"copy{number}").write_bytes(near_copy(variant(1, 0), number))
            file.write(f"copy{number},benign,train,fam1\n")
    result = bytewall.train(path)
    assert (len(result.set_aside), result.tpr) == (6, 1)


@pytest.mark.parametrize("with_footprints", [True, False])
def test_evaluate_sets_near_copies_of_seen_files_apart(tmp_path, with_footprints):
    data = write_corpus(tmp_path / "data", 20)
    detector = bytewall.load(bytewall.train(data, tmp_path / "model").model)
    for sample in split(load_corpus(data).samples, 0).train:
        Path(sample.path + "x").write_bytes(sample.read() + b"!")
        if with_footprints:
            os.remove(sample.path)
    if not with_footprints:
        detector.footprints = Footprints()
    result = bytewall.evaluate(detector, data, attacks="")
    assert (result.tpr.total, result.fpr.total) == (4, 4)
    assert (result.near_copies.tpr.total, result.near_copies.fpr.total) == (12, 12)


@pytest.mark.parametrize("with_footprints", [True, False])
@pytest.mark.parametrize("change", ["nothing", "seed", "more files", "more malware", "near-copies"])
def test_fine_tuning_sets_no_threshold_on_training_files(tmp_path, validated, change, with_footprints):
    data = write_corpus(tmp_path / "data", 30)
    parent = bytewall.train(data, **NETWORK).detector
    first = split(load_corpus(data).samples, 0)
    trained = {each.read() for each in first.train}
    if not with_footprints:
        parent = replace(parent, footprints=Footprints())
    more = write_corpus(tmp_path / "more", 15, seed=1)
    sources = {"more files": [data, more], "more malware": [data, f"malicious={more / 'malicious'}"]}
    if change == "near-copies":
        for sample in first.train:
            Path(sample.path + "x").write_bytes(sample.read() + b"!")
    child = bytewall.train(
        sources.get(change, data), start_from=parent, epochs=1, seed=int(change != "nothing")
    )
    assert not trained & {each.read()[:4096] for each in validated}
    assert child.calibration_files >= 3 and any(each.malicious for each in validated)
    assert change != "nothing" or validated == first.validation


def test_a_parent_that_has_trained_on_everything_is_refused(tmp_path):
    data = write_corpus(tmp_path / "data", 15)
    parent = bytewall.train(data, **NETWORK).detector
    parent.remember(load_corpus(data).samples, [])
    with pytest.raises(BytewallError, match="has trained on every validation file"):
        bytewall.train(data, start_from=parent)


def test_models_hold_no_paths_and_exports_nothing_of_seen_files(tmp_path):
    result = bytewall.train(write_families(tmp_path), tmp_path / "model")
    assert os.fsencode(tmp_path) not in result.model.read_bytes()
    blank = replace(result.detector, seen=np.zeros(0, np.int64), footprints=Footprints())
    for suffix in ".yar", ".onnx":
        whole, bare = (
            bytewall.export(model, tmp_path / f"{name}{suffix}").path.read_bytes()
            for name, model in (("whole", result.detector), ("bare", blank))
        )
        assert whole == bare


def test_a_model_that_flags_both_classes_alike_is_unusable(tmp_path):
    """Its training files promise a low rate, but the benign test files hold what it has learnt."""
    rows = [
        (variant(seed % 2, seed), ("benign", "malicious")[seed % 2], PARTS[seed % 4]) for seed in range(40)
    ]
    rows += [(variant(seed % 2, seed), "benign", "validation") for seed in (40, 42)]
    rows += [(variant(1, seed), ("benign", "malicious")[seed % 10 == 0], "test") for seed in range(50, 110)]
    result = bytewall.train(write_labelled(tmp_path, rows, family="odd"))
    assert result.tpr == result.fpr == 1 and "no more than chance" in result.unusable
