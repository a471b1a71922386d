"""Version 0.1 wrote `version_1/` from `write_stored_corpus`: a model, and its fine-tuning after one epoch."""

import shutil
from dataclasses import replace
from pathlib import Path

import pytest

import bytewall
from bytewall.detectors import model_file
from bytewall.networks.training import loop
from tests.imitations import make_pe, near_copy, write_corpus

STORED = Path(__file__).parent / "version_1"


def write_stored_corpus(folder):
    for path in sorted(write_corpus(folder, 15, 2048).glob("*/*.exe"))[::3]:
        path.with_suffix(".copy").write_bytes(near_copy(path.read_bytes(), 1))
    return folder


def test_a_checkpoint_goes_on_with_the_split_that_it_began_with(tmp_path, monkeypatch, caplog):
    shutil.copy(STORED / "child.checkpoint", tmp_path)
    data, epochs, train_epoch = write_stored_corpus(tmp_path / "data"), [], loop.Trainer._train_epoch
    options = {"start_from": STORED / "parent.model", "epochs": 3, "device": "cpu"}

    def watched(self, epoch):
        epochs.append(epoch)
        train_epoch(self, epoch)
        if epoch == 1:
            raise KeyboardInterrupt

    monkeypatch.setattr(loop.Trainer, "_train_epoch", watched)
    with pytest.raises(KeyboardInterrupt):
        bytewall.train(data, tmp_path / "child", **options)
    result = bytewall.train(data, tmp_path / "child", **options)
    assert epochs == [1, 2] and "ignores near-copies" in caplog.text
    assert result.files == {"train": 24, "validation": 7, "test": 5}


def test_a_model_keeps_its_scores_and_its_files_in_the_new_format(tmp_path):
    stored = bytewall.load(STORED / "parent.model")
    model_file.save(stored, tmp_path / "model")
    again = bytewall.load(tmp_path / "model")
    assert (again.threshold, again.seen.tolist()) == (stored.threshold, stored.seen.tolist())
    assert again.score([make_pe(5)]) == pytest.approx(-1.3756, abs=1e-3)


def test_damaged_footprints_are_refused(tmp_path):
    detector = bytewall.train(write_stored_corpus(tmp_path / "data")).detector
    detector.footprints = replace(detector.footprints, sketches=detector.footprints.sketches[1:])
    model_file.save(detector, tmp_path / "model")
    with pytest.raises(bytewall.BytewallError, match="damaged"):
        bytewall.load(tmp_path / "model")
