"""Which files choose a winner, and what a search's folder keeps."""

import json
import shutil
from pathlib import Path

import pytest
import torch

import bytewall
from bytewall.attacks.attack import Attack
from bytewall.attacks.splices import Splice
from bytewall.corpus.loading import load_corpus
from bytewall.errors import BytewallError
from bytewall.jobs.ledger import stored_fingerprint
from bytewall.search.pools.architectures import Architectures
from bytewall.search.pools.plans import FolderPlan
from bytewall.search.stored.begun import StoredSearch
from tests.imitations import make_pe, near_copy, write_corpus
from tests.rules.families import write_families
from tests.training.test_training import weights

RANKING = {"grid": None, "scenario": "admissible"}
ONE_MODEL = {"budget": 0.03, "dense_dropout": 0.1, "input_dropout": 0, "epochs": 1}


def planned(small, folder, column, cell, copies=1):
    rows = [f"path,label,{column}"]
    for number in range(40):
        for copy in range(copies):
            (folder / f"{number}-{copy}").write_bytes(near_copy(make_pe(1000 + number), copy))
            rows.append(f"{number}-{copy},{('benign', 'malicious')[number % 2]},{cell(number)}")
    (folder / "labels.csv").write_text("\n".join(rows))
    samples = load_corpus(folder / "labels.csv").samples
    splits = FolderPlan(small.out / "models", Architectures(), samples, 0, None, StoredSearch({})).splits
    return [
        {int(Path(each.path).name.split("-")[0]) for each in part}
        for part in (splits.validation, splits.test)
    ]


def test_the_users_test_files_do_not_choose_the_winner(small, tmp_path):
    choosing, testing = planned(small, tmp_path, "split", lambda n: "test" if n < 10 else "train")
    assert (choosing, testing) == (set(range(10, 40)), set(range(10)))


def test_the_newer_files_test_the_winner(small, tmp_path):
    choosing, testing = planned(small, tmp_path, "date", lambda n: f"{1980 + n}-01-01")
    assert (choosing, testing) == (set(range(20)), set(range(20, 40)))


def test_near_copies_do_not_both_choose_and_test(small, tmp_path):
    choosing, testing = planned(small, tmp_path, "note", str, copies=4)
    assert len(choosing) == len(testing) == 20 and not choosing & testing


def test_rules_are_ranked_on_the_split_that_they_were_trained_with(small, tmp_path):
    labels = write_families(tmp_path / "data", range(6))
    for name, fpr in ("strict", None), ("loose", 0.2):
        bytewall.train(labels, tmp_path / "models" / f"{name}.safetensors", fpr=fpr)
    result = small.run(tmp_path / "out", **RANKING, data=labels, models=tmp_path / "models", min_tpr=0.1)
    assert (result.architecture, result.models_attacked, result.test.tpr.total) == ("rules", 2, 3)
    assert not result.predictors and not any("predictor" in note for note in result.notes)
    assert bytewall.write_report(result, tmp_path / "out").exists()


def test_a_certified_model_is_trained_as_train_does(small, tmp_path):
    found = small.run(
        tmp_path, arch="certified", grid=ONE_MODEL | {"budget": [0, 0.03]}, epoch_steps=1, min_tpr=0
    )
    trained = bytewall.train(small.data, arch="certified", epochs=1, device="cpu")
    assert found.pool_size == 1 and torch.allclose(weights(found.model), weights(trained.detector), atol=1e-4)


def test_a_search_keeps_the_attacks_that_it_began_with(small, tmp_path):
    small.run(tmp_path, grid=ONE_MODEL, attacks="kreuk")
    (tmp_path / "search.json").unlink()
    result = small.run(tmp_path, grid=ONE_MODEL)
    assert stored_fingerprint(tmp_path)["attacks"] == ["kreuk"] and "began without" in result.notes[0]
    assert "kreuk-0.01" in result.best.attacks and "ipr" not in {*result.best.attacks, *result.test.attacks}


class Padding(Attack):
    def propose(self, target, rng):
        return [Splice(len(target), len(target), bytes(self.allowance(target)))]


def test_the_pool_meets_the_users_own_attack_and_none_on_benign_files(small, tmp_path):
    result = small.run(tmp_path, grid=ONE_MODEL, attacks=[Padding, "false-alarm"], budgets="2%")
    assert list(result.best.attacks) == ["padding-0.02"] and list(result.test.false_alarms) == ["0.02"]


def test_a_failed_rerun_keeps_the_winner_until_it_is_replaced(small, tmp_path, monkeypatch):
    out = shutil.copytree(small.out, tmp_path / "copy")
    before = {path: path.read_bytes() for path in out.glob("*.*")}
    rerun = {"grid": ONE_MODEL, "scenario": "exhaustive", "min_tpr": 0}
    with monkeypatch.context() as patch:
        patch.setattr(bytewall.detectors.detector.Detector, "unseen", lambda *_, **__: [])
        with pytest.raises(BytewallError, match="no malicious file"):
            small.run(out, **rerun, overwrite=True)
    assert len(before) >= 3 and {path: path.read_bytes() for path in before} == before
    assert bytewall.load(small.run(out, **rerun).model).training["dense_dropout"] == 0.1


def test_its_own_predictor_is_not_overwritten(small, tmp_path):
    out = shutil.copytree(small.out, tmp_path / "copy")
    with pytest.raises(BytewallError, match="is an input"):
        small.run(out, predictor=out / "predictor.json", overwrite=True)


def test_the_stored_result_has_no_absolute_path(small, tmp_path):
    data = write_corpus(tmp_path / "my data", 10, 2048)
    (data / "benign" / "notes.txt").write_text("text")
    shutil.copy(data / "benign" / "b000.exe", data / "malicious" / "both.exe")
    small.run(tmp_path / "out", data=data, grid=ONE_MODEL, min_tpr=0)
    assert not any(tmp_path.name.encode() in path.read_bytes() for path in (tmp_path / "out").rglob("*.*"))
    saved = json.loads((tmp_path / "out" / "search.json").read_text())
    assert saved["model"] == "best.safetensors"
    assert [Path(each["path"]).as_posix() for each in saved["skipped"]] == [
        "benign/b000.exe",
        "benign/notes.txt",
        "malicious/both.exe",
    ]
