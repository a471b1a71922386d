"""Earlier versions wrote the searches in `version_1/` and `version_2/`, on data that has near-copies."""

import json
import shutil
from pathlib import Path

import pytest

import bytewall
from bytewall.errors import BytewallError
from tests.clusters import finished_jobs
from tests.training.test_stored_runs import write_stored_corpus

OPTIONS = {"arch": "certified", "epoch_steps": 4, "targets": 3, "iterations": 2, "workers": 1, "min_tpr": 0}
GRID = {"budget": [0, 0.03], "dense_dropout": [0], "input_dropout": [0], "epochs": [1, 2]}


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "out")


def resume(out, **changes):
    return bytewall.search(
        write_stored_corpus(out.with_name("data")), out, grid=GRID, device="cpu", **OPTIONS | changes
    )


def test_it_resumes_as_it_began_and_says_what_that_means(out):
    jobs = {path: path.read_bytes() for path in finished_jobs(out)}
    stored = json.loads((out / "search.json").read_text())
    for result in resume(out), resume(out):
        assert [each.candidate.name for each in result.standings] == [
            each["candidate"]["name"] for each in stored["standings"]
        ]
        assert "greedyblock" in result.notes[0] and "near-copies" in result.notes[1]
        assert (stored["test"]["tpr_detail"]["total"], result.test.tpr.total) == (4, 1)
    assert {path: path.read_bytes() for path in finished_jobs(out)} == jobs
    assert json.loads((out / "search.json").read_text())["format_version"] == 3


@pytest.fixture
def second(tmp_path):
    return shutil.copytree(Path(__file__).parent / "version_2", tmp_path / "out")


def test_version_2_keeps_its_objective_and_figures(second):
    jobs = {path: path.read_bytes() for path in finished_jobs(second)}
    stored, result = json.loads((second / "search.json").read_text()), resume(second)
    assert result.objective == "mean_robustness"
    assert [
        (each.candidate.name, each.role, each.measured["mean_robustness"]) for each in result.standings
    ] == [
        (each["candidate"]["name"], each["role"], each["measured"]["mean_robustness"])
        for each in stored["standings"]
    ]
    assert json.loads((second / "search.json").read_text())["run"] == stored["run"]
    assert {path: path.read_bytes() for path in finished_jobs(second)} == jobs


def test_an_unfinished_search_goes_on_with_its_own_attacks(second):
    stored = json.loads((second / "search.json").read_text())
    for path in second / "search.json", *finished_jobs(second):
        if "epochs2" in path.read_text():
            path.unlink()
    for each in resume(second).standings:
        assert list(each.attacks) == list(stored["best"]["attacks"])


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"objective": "certified"}, "had no objective certified"),
        ({"arch": "certified,rules"}, "had no such grid"),
        ({"budgets": [0.02]}, "differs in budgets"),
        ({"fpr": 0.1}, "differs in fpr"),
        ({"attacks": "kreuk"}, "differs in attacks"),
    ],
)
def test_what_an_earlier_version_lacked_is_not_mixed_in(second, change, message):
    with pytest.raises(BytewallError, match=message):
        resume(second, **change)


def test_overwriting_removes_its_models_and_no_others(second):
    (second / "models" / "mine.safetensors").write_text("mine")
    resume(second, arch="rules", attacks="none", objective="certified", overwrite=True)
    assert {path.stem for path in second.glob("models/*")} == {"mine", "rules"}


def test_a_worst_case_that_left_files_out_is_measured_again(out, caplog):
    path = next(each for each in finished_jobs(out) if '"attack ' in each.read_text())
    record = json.loads(path.read_text())
    right = record["result"]["counts"]["worst_case_robustness"]
    record["result"]["counts"]["worst_case_robustness"] = [0, 0]
    path.write_text(json.dumps(record))
    standing = next(each for each in resume(out).standings if record["key"].endswith(each.candidate.name))
    assert standing.measured["worst_case_robustness"].total == right[1] > 0
    assert "1 models are attacked again" in caplog.text
