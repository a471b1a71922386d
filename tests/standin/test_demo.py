import json
import shutil
from functools import partial

import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.standin import cache, demo


@pytest.fixture
def short_demo(index, monkeypatch):
    shutil.copytree(index, cache.cache_folder() / "wheels")
    monkeypatch.setattr(demo, "settings_for", partial(demo.settings_for, epochs=1))
    monkeypatch.setattr(demo, "evaluate_samples", partial(demo.evaluate_samples, iterations=2))
    monkeypatch.setattr(demo, "TARGETS", 2)
    monkeypatch.setattr(demo, "FLIP_MODELS", ("svm", "gnb"))
    monkeypatch.setattr(demo, "FLIP_SEEDS", 1)


def test_the_demo_runs_twice_and_keeps_what_is_there(cli, short_demo, tmp_path):
    out = tmp_path / "démo"
    first = cli("demo", "--out", out)
    assert first.exit_code == 0, first.stderr
    lines = first.stdout.splitlines()
    assert sum(line.startswith(("plain ", "GreedyBlock ", "rules ")) and "  " in line for line in lines) == 3
    assert max(len(line) for line in lines if str(tmp_path) not in line) <= 80
    assert "The files are harmless and the task is a stand-in" in first.stdout
    assert lines[-2].split()[:2] == ["bytewall", "train"]
    assert "the task is a stand-in" in (out / "report.html").read_text("utf-8")
    before = {path: path.read_bytes() for path in out.rglob("*") if path.is_file()}

    second = cli("demo", "--out", out, "--json", "--seed", 1)
    printed = json.loads(second.stdout)
    assert {path: path.read_bytes() for path in before} == before
    assert printed["folder"] == str(out / "run-2") and (out / "run-2" / "report.html").exists()
    for name, (arch, method) in demo.DETECTORS.items():
        detector, evaluation = bytewall.load(printed["models"][name]), printed["evaluations"][name]
        assert (detector.architecture, detector.training["method"]) == (arch, method)
        assert evaluation["stand_in"] and evaluation["threshold"] == detector.threshold
        assert len(detector.unseen(load_corpus(printed["data"]).samples)) == printed["files"]["test"]


def test_a_file_is_not_a_folder_for_the_demo(cli, index, tmp_path):
    (tmp_path / "mine").touch()
    result = cli("demo", "--out", tmp_path / "mine")
    assert (result.exit_code, "is a file" in result.stderr) == (2, True)
