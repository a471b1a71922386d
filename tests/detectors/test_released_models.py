"""What the last release of format version 2 stored must open, and give the same verdicts, for ever."""

import json
import shutil
from pathlib import Path

import pytest
import safetensors.numpy

import bytewall
from tests.detectors import released

STORED = Path(__file__).parent / "version_2"
EXPECTED = json.loads((STORED / "expected.json").read_text())


@pytest.fixture(scope="module")
def scanned(tmp_path_factory):
    return released.write_scanned_files(tmp_path_factory.mktemp("scanned"))


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("name", ["rules.model", "malconv.model"])
def test_a_model_keeps_its_verdicts_scores_and_names(name, saved_again, scanned, tmp_path):
    model = STORED / name
    if saved_again:
        bytewall.load(model).save(model := tmp_path / name)
    found = {
        Path(each.path).name: [each.verdict, each.score, each.rule, each.family, each.certified_flips]
        for each in bytewall.scan(model, scanned, certify=name == "rules.model")
    }
    assert found == {file: pytest.approx(row, abs=1e-4) for file, row in EXPECTED[name].items()}
    assert {row[0] for row in found.values()} == {"benign", "malicious"}


def test_every_rule_keeps_its_name():
    rules = bytewall.load(STORED / "rules.model").scorer
    assert [rules.name(number) for number in range(len(rules))] == EXPECTED["rule names"]


def test_a_network_is_still_explained_against_its_benign_files(scanned, tmp_path):
    bytewall.load(STORED / "malconv.model").save(tmp_path / "model")
    explanation = bytewall.explain(tmp_path / "model", scanned / "1-104")
    assert explanation.baseline == "benign files"
    assert explanation.baseline_score == pytest.approx(EXPECTED["baseline score"], abs=1e-4)


def test_rules_can_be_updated_without_their_benign_files(scanned, tmp_path):
    (new := tmp_path / "new").mkdir()
    for number in range(5):
        (new / f"{number}").write_bytes(released.variant(101, number))
    bytewall.load(STORED / "rules.model").save(tmp_path / "model")
    updated = bytewall.train(f"malicious={new}", start_from=tmp_path / "model").detector
    assert updated.score([released.variant(101, 9)]) >= updated.threshold
    flagged = {
        Path(each.path).name for each in bytewall.scan(updated, scanned) if each.verdict == "malicious"
    }
    assert flagged == {file for file, row in EXPECTED["rules.model"].items() if row[0] == "malicious"}


def test_an_unfinished_run_of_rules_is_finished_by_the_same_command(scanned, tmp_path):
    labels = released.write_training_files(tmp_path / "data")
    shutil.copy(STORED / "rules.checkpoint", tmp_path)
    finished, afresh = bytewall.train(labels, tmp_path / "rules").detector, bytewall.train(labels).detector
    contents = [path.read_bytes() for path in scanned.iterdir()]
    assert finished.score(contents).tolist() == afresh.score(contents).tolist()
    assert not (tmp_path / "rules.checkpoint").exists()


def test_rules_that_store_no_flips_and_no_background_open(scanned, tmp_path):
    with safetensors.safe_open(STORED / "rules.model", "np") as file:
        names = [name for name in file.keys() if not name.startswith(("net.flips", "background."))]  # noqa: SIM118
        safetensors.numpy.save_file(
            {name: file.get_tensor(name) for name in names}, tmp_path / "model", file.metadata()
        )
    scores = {Path(each.path).name: each.score for each in bytewall.scan(tmp_path / "model", scanned)}
    assert scores == {file: pytest.approx(row[1], abs=1e-4) for file, row in EXPECTED["rules.model"].items()}
