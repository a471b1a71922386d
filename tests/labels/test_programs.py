"""The label tools on PE files, which are judged by their grams."""

import csv
import json
import random

import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.labels.flipping.detectors import relabelled
from tests.imitations import make_pe
from tests.rules.families import variant, write_families

FLIPPED = {(1, 0), (4, 2), (7, 3), (9, 4), (10, 1)}  # the third and the last are held out


def packed(family, number):
    """A stub of the family's before bytes that say nothing, and no code that could be disassembled."""
    stub, payload = random.Random(family).randbytes(1500), random.Random(f"{family} {number}")
    return make_pe(payload.getrandbits(30), size=20_600, code=payload.randbytes(18_500) + stub)


def rows_of(path):
    with path.open(newline="") as file:
        return {row["path"]: row for row in csv.DictReader(file)}


@pytest.mark.parametrize("content", [variant, packed])
def test_classes_are_corrected_with_reasons_but_not_held_out_ones(cli, tmp_path, content):
    labels = write_families(tmp_path, range(20), flipped=FLIPPED, content=content)
    printed = cli("audit", labels, "--out", tmp_path / "fixed.csv", "--json").stdout
    suspects = {each["path"]: each for each in map(json.loads, printed.splitlines())}
    assert suspects.keys() == {str(tmp_path / f"{family}-{number}") for family, number in FLIPPED}
    for path, suspect in suspects.items():
        assert suspect["corrected"] != suspect["held_out"] and suspect["confidence"] > 0.9
        reasons = {(each["path"][:-1], each["label"]) for each in suspect["neighbours"]}
        assert reasons == {(path[:-1], suspect["suggested"])}
    summary = cli("audit", labels).stdout.splitlines()[0]
    assert "3 sure enough to correct; 2 left alone, in your validation or test set" in summary
    before, after = rows_of(labels), rows_of(tmp_path / "fixed.csv")
    assert {name for name in before if before[name]["label"] != after[name]["label"]} == {"1-0", "4-2", "9-4"}


def test_no_family_is_too_small(tmp_path):
    for family in range(200):
        for number in range(1 + family % 5):
            misfiled = number == 3 and family % 7 == 0
            (folder := tmp_path / f"fam{(family + 50 * misfiled) % 200}").mkdir(exist_ok=True)
            (folder / f"{family}-{number}").write_bytes(variant(family, number))
    result = bytewall.audit(tmp_path)
    assert (len(result.data.families), result.data.dropped_families, result.flags) == (200, {}, [])
    assert result.labels.tolist() == [f"fam{path.rpartition('/')[2].split('-')[0]}" for path in result.paths]
    assert len(result.suspects) == 11


def test_detectors_are_studied_beside_the_papers_models(cli, tmp_path):
    labels = write_families(tmp_path / "data", range(20))
    command = ["flip", labels, "--out", tmp_path / "out", "--seeds", 1, "--workers", 1, "--fpr", 0.1]
    done = cli(*command, "--models", "rules", "--rates", "0,0.05,1", "--defend", "--json")
    fits = {(fit["defence"], fit["rate"]): fit for fit in map(json.loads, done.stdout.splitlines())}
    assert [fits["none", rate]["tpr_at_fpr"] for rate in (0, 0.05, 1)] == [1, 1, 0]
    assert fits["audit", 0.05]["wrong_labels"] == 0 < fits["none", 0.05]["wrong_labels"]
    assert "set aside" not in done.stderr and (tmp_path / "out" / "tables" / "tpr.csv").exists()

    def with_code(family, number):
        return make_pe(
            10 * family + number,
            code=b"\x55" + b"\x50\x40"[family % 2 :][:1] * (99 + 9 * family + number) + b"\xc3",
        )

    command[1] = write_families(tmp_path / "code", range(20), content=with_code)
    table = cli(*command, "--models", "gnb,rules", "--rates", "0", "--overwrite").stdout
    assert ["gnb", "none", "100.0"] in map(
        str.split, table.partition("TPR in % at an FPR of 10%")[2].splitlines()
    )


def test_flips_can_be_aimed_at_one_family_of_a_class(tmp_path):
    settings = {"models": "rules", "rates": [0.2, 1], "seeds": 1, "workers": 1, "min_family_size": 2}
    fits = bytewall.flip(write_families(tmp_path), targeted=("fam3", "benign"), **settings).fits
    assert [fit.family_recall for fit in fits] == [
        {"benign": 1, "malicious": 1, "fam3": 1},
        {"benign": 1, "malicious": pytest.approx(5 / 6), "fam3": 0},
    ]


@pytest.mark.parametrize("model", ["rules", "rf"])
def test_near_copies_do_not_straddle_the_split(tmp_path, model):
    """The labels are arbitrary, so only a leak can predict them."""
    for original in range(60):
        (folder := tmp_path / ("benign", "malicious")[original % 2]).mkdir(exist_ok=True)
        for copy in range(4):
            code = make_pe(original)[512:2048]
            code = b"\x55" + b"\x50" * copy + b"\x90" * (4 - copy) + code
            (folder / f"{original}-{copy}").write_bytes(make_pe(original, code=code))
    settings = {"models": model, "rates": [0], "seeds": 2, "workers": 1}
    fits = bytewall.flip(tmp_path, **settings).fits
    assert {fit.test_samples for fit in fits} == {48} and max(fit.accuracy for fit in fits) <= 0.75
    if model == "rf":
        assert (
            min(fit.accuracy for fit in bytewall.flip(tmp_path, keep_duplicates=True, **settings).fits) > 0.9
        )


def test_a_flipped_files_family_does_not_give_it_away(tmp_path):
    samples = load_corpus(write_families(tmp_path)).samples
    for sample in relabelled(samples, [not each.malicious for each in samples], 0):
        assert int(sample.family[3:]) % 2 if sample.malicious else sample.family is None


def test_a_network_is_studied_too_and_opcode_lists_are_refused(tmp_path, family_folder, monkeypatch):
    monkeypatch.setattr("bytewall.networks.training.settings._FEWEST_STEPS", 1)
    settings = {"models": "certified", "rates": [0], "seeds": 1, "workers": 1, "min_family_size": 2}
    (fit,) = bytewall.flip(write_families(tmp_path), device="cpu", fpr=0.2, **settings).fits
    assert fit.test_samples == 12 and 0 <= fit.tpr_at_fpr <= 1
    with pytest.raises(bytewall.BytewallError, match="need PE files"):
        bytewall.flip(family_folder, **settings)
