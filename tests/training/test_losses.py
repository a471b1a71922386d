"""Files that go or change during a run, and runs that would destroy something."""

import os
from pathlib import Path

import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.splits import split
from bytewall.errors import BytewallError
from bytewall.networks.training import batches, loop
from bytewall.networks.training.settings import NetworkSettings
from bytewall.training.train import new_detector, train_on_splits
from tests.imitations import make_pe, write_corpus
from tests.rules.families import write_families

NETWORK = {"arch": "malconv", "method": "plain", "epochs": 3, "device": "cpu"}


@pytest.fixture
def splits(tmp_path):
    return split(load_corpus(write_corpus(tmp_path / "data", 40, 2048)).samples, 0)


def after_the_first_epoch(monkeypatch, action):
    train_epoch = loop.Trainer._train_epoch

    def interrupted(self, epoch):
        train_epoch(self, epoch)
        if epoch == 0:
            action()

    monkeypatch.setattr(loop.Trainer, "_train_epoch", interrupted)
    monkeypatch.setattr(batches, "room_on", lambda device: 0)  # or training would not read its files again


def rewrite(path):
    Path(path).write_bytes(make_pe(sum(os.fsencode(path)) + 10**6, size=2048))


def interrupt():
    raise KeyboardInterrupt


@pytest.mark.parametrize("lose", [os.remove, rewrite])
def test_losses_are_listed_and_recounted(tmp_path, splits, monkeypatch, lose):
    benign = [each for each in splits.validation if not each.malicious]
    lost = [each.path for each in (*benign[:7], splits.train[0], splits.test[0])]
    after_the_first_epoch(monkeypatch, lambda: list(map(lose, lost)))
    result = bytewall.train(tmp_path / "data", **NETWORK)
    assert sorted(each.path for each in result.skipped) == sorted(lost)
    assert result.files == {"train": 47, "validation": 9, "test": 15}
    assert (result.calibration_files, result.calibrated_fpr) == (1, 0.5)


def test_a_kept_corpus_trains_without_a_lost_file_as_a_streamed_one_does(splits, monkeypatch):
    settings, results = NetworkSettings(arch="malconv", method="plain", epochs=2), []
    os.remove(splits.train[3].path)
    for room in 1 << 20, 0:
        monkeypatch.setattr(batches, "room_on", lambda device, room=room: room)
        results.append(train_on_splits(new_detector("malconv", 0, "cpu"), splits, settings))
        assert [each.path for each in results[-1].skipped] == [splits.train[3].path]
    assert results[0].history == results[1].history


@pytest.mark.parametrize("part", ["train", "validation"])
@pytest.mark.parametrize("malicious", [False, True])
def test_a_run_stops_when_a_class_is_gone(tmp_path, splits, monkeypatch, part, malicious):
    lost = [each.path for each in getattr(splits, part) if each.malicious == malicious]
    after_the_first_epoch(monkeypatch, lambda: list(map(os.remove, lost)))
    with pytest.raises(BytewallError, match="could be read"):
        bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK)
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize("lose", [os.remove, rewrite])
def test_a_checkpoint_survives_a_few_missing_files(tmp_path, splits, monkeypatch, lose):
    after_the_first_epoch(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK)
    lost = [splits.train[0], splits.validation[0], splits.test[0]]
    for sample in lost:
        lose(sample.path)
    result = bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK)  # a first epoch would raise
    assert result.files == {"train": 47, "validation": 15, "test": 15}
    assert {each.path.split()[-1] for each in result.skipped} == {each.digest for each in lost}


def test_a_checkpoint_is_not_resumed_on_other_data(tmp_path, splits, monkeypatch):
    after_the_first_epoch(monkeypatch, interrupt)
    with pytest.raises(KeyboardInterrupt):
        bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK)
    for sample in splits.train[:20]:
        os.remove(sample.path)
    with pytest.raises(BytewallError, match="other data"):
        bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK)


def test_a_second_run_with_the_same_output_is_refused(tmp_path, splits, monkeypatch):
    def second_run():
        with pytest.raises(BytewallError, match="another run"):
            bytewall.train(tmp_path / "data", tmp_path / "model", arch="rules", overwrite=True)

    after_the_first_epoch(monkeypatch, second_run)
    assert (
        bytewall.load(bytewall.train(tmp_path / "data", tmp_path / "model", **NETWORK).model).architecture
        == "malconv"
    )


@pytest.mark.parametrize("name", ["labels.csv", "0-0", "parent"])
def test_an_input_is_never_overwritten(tmp_path, name):
    labels = write_families(tmp_path, range(6))
    parent = bytewall.train(labels, tmp_path / "parent").model
    before = (tmp_path / name).read_bytes()
    with pytest.raises(BytewallError, match="is an input"):
        bytewall.train(labels, tmp_path / name, start_from=parent, overwrite=True)
    assert (tmp_path / name).read_bytes() == before
