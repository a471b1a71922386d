"""`compare` on files that a model has seen."""

import json

import pytest

from bytewall.corpus.loading import load_corpus
from tests.evaluation.test_detection import GRAMS, names, table, write_scored
from tests.rules.families import detector_of

ROWS = [("malicious", held) for held in (5, *[7] * 6, 9)] + [("benign", held) for held in (4, *[0] * 5)]


@pytest.mark.parametrize("seen", [range(14), [*range(7), 8]])
@pytest.mark.parametrize(
    ("threshold", "options", "code", "changed"),
    [
        (5, ["--strict"], 0, []),
        (6, [], 0, ["f0"]),
        (6, ["--strict"], 1, ["f0"]),
        (8, [], 1, [f"f{number}" for number in range(7)]),
        (4, ["--strict"], 1, ["f8"]),
    ],
)
def test_they_are_listed_and_gate(cli, tmp_path, seen, threshold, options, code, changed):
    labels, old = write_scored(tmp_path / "data", ROWS), detector_of((GRAMS, 1), threshold=5)
    known = [each for each in load_corpus(labels).samples if int(each.path.rpartition("f")[2]) in seen]
    old.remember(known, [])
    old.save(tmp_path / "old")
    detector_of((GRAMS, 1), threshold=threshold).save(tmp_path / "new")
    done = cli("compare", tmp_path / "old", tmp_path / "new", "--data", labels, "--json", *options)
    result = json.loads(done.stdout)
    assert (done.exit_code, result["files"]) == (code, 14 - len(seen))
    assert names(result["changed_seen"]) == names(result["newly_missed"] + result["newly_flagged"]) == changed


def test_the_report_names_them_when_no_file_is_new(cli, tmp_path):
    labels, old = write_scored(tmp_path / "data", ROWS), detector_of((GRAMS, 1), threshold=5)
    old.remember(load_corpus(labels).samples, [])
    old.save(tmp_path / "old")
    detector_of((GRAMS, 1), threshold=6).save(tmp_path / "new")
    options = "--data", labels, "--strict", "--out", tmp_path / "report"
    done = cli("compare", tmp_path / "old", tmp_path / "new", *options)
    assert done.exit_code == 1 and "among those that a model has seen" in " ".join(done.stdout.split())
    (row,) = table(tmp_path / "report" / "tables" / "newly-missed.csv")
    assert (row["path"], float(row["score of old"])) == ("f0", 5)
