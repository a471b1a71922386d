"""Version 0.1 wrote the search in `version_1/`, on data that has near-copies."""

import json
import shutil
from pathlib import Path

import pytest

import bytewall
from tests.clusters import finished_jobs
from tests.training.test_stored_runs import write_stored_corpus

OPTIONS = {"arch": "certified", "epoch_steps": 4, "targets": 3, "iterations": 2, "workers": 1, "min_tpr": 0}
GRID = {"budget": [0, 0.03], "dense_dropout": [0], "input_dropout": [0], "epochs": [1, 2]}


@pytest.fixture
def out(tmp_path):
    return shutil.copytree(Path(__file__).parent / "version_1", tmp_path / "out")


def resume(out):
    return bytewall.search(
        write_stored_corpus(out.with_name("data")), out, grid=GRID, device="cpu", **OPTIONS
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
    assert json.loads((out / "search.json").read_text())["format_version"] == 2


def test_a_worst_case_that_left_files_out_is_measured_again(out, caplog):
    path = next(each for each in finished_jobs(out) if '"attack ' in each.read_text())
    record = json.loads(path.read_text())
    right = record["result"]["counts"]["worst_case_robustness"]
    record["result"]["counts"]["worst_case_robustness"] = [0, 0]
    path.write_text(json.dumps(record))
    standing = next(each for each in resume(out).standings if record["key"].endswith(each.candidate.name))
    assert standing.measured["worst_case_robustness"].total == right[1] > 0
    assert "1 models are attacked again" in caplog.text
