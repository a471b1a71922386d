import json

import numpy as np
import pefile
import pytest
from sklearn.model_selection import cross_val_score
from sklearn.tree import DecisionTreeClassifier

import bytewall
from bytewall.corpus.files.pe import header_fields
from bytewall.corpus.shortcuts import balanced_accuracy
from tests.corpus.packing import write, write_all, zipped
from tests.imitations import make_pe, write_corpus

HOSTILE = "[bold]naïve\x1b[2J.txt"


@pytest.fixture
def untidy(tmp_path):
    folder = write_corpus(tmp_path / "données", per_class=15, size=1024)
    first, second = ((folder / "benign" / name).read_bytes() for name in ("b000.exe", "b001.exe"))
    extras = {
        "benign/copy": first,
        "malicious/rival": second,
        f"benign/{HOSTILE}": b"hi",
        "loose": make_pe(99),
    }
    return write_all(folder, extras | {"malicious/large": make_pe(98, size=9000)})


def test_json_has_the_counts(cli, untidy):
    result = json.loads(cli("inspect", untidy, "--json").stdout)
    assert result["samples"] == 30
    assert result["classes"]["malicious"] == {
        "samples": 16,
        "train": 10,
        "validation": 3,
        "test": 3,
        "smallest_bytes": 1024,
        "median_bytes": 1024,
        "largest_bytes": 9000,
        "total_bytes": 24360,
    }
    assert result["skipped_counts"] == {
        "unreadable": 0,
        "missing": 0,
        "not-pe": 1,
        "unlabelled": 1,
        "conflict": 2,
    }
    assert result["copies"] == {str(untidy / "benign/b000.exe"): [str(untidy / "benign/copy")]}
    assert (result["duplicates"], result["resolvable_fpr"], result["shortcuts"]) == (1, 0.5, [])
    assert result["resolvable_fpr_of_rules"] == 1 / 12


def test_the_table_keeps_file_names_as_text(cli, untidy):
    result = cli("inspect", untidy)
    assert result.exit_code == 0
    assert "30 distinct samples, split by content hash" in result.stdout
    assert "[bold]naïve\\x1b[2J.txt" in result.stdout
    assert "\x1b" not in result.output


def test_header_fields_that_give_the_label_away_are_found(tmp_path):
    for seed in range(30):
        flag = seed % 2
        content = make_pe(seed, size=1024 + seed // 2, disarmed=bool(flag), timestamp=1_600_000_000 + flag)
        write(tmp_path / ["benign", "malware"][flag] / str(seed), content)
    result = bytewall.inspect(tmp_path)
    masked = {shortcut.field: shortcut.masked for shortcut in result.shortcuts}
    assert masked == {"Machine": True, "Subsystem": True, "TimeDateStamp": False}
    assert "by TimeDateStamp alone" in result.warnings[-1]


FIELDS = {
    "noise": lambda rng, labels: rng.random(len(labels)),
    "constant": lambda rng, labels: 0.0 * labels,
    "overlapping": lambda rng, labels: rng.normal(2.5 * labels),
    "one value inside a spread": lambda rng, labels: np.where(labels, 0.5, rng.random(len(labels))),
    "a tenth wrong": lambda rng, labels: np.where(rng.random(len(labels)) < 0.1, 0, labels) * 1.0,
}


@pytest.mark.parametrize("sizes", [(300, 300), (1000, 100), (100, 200, 300)])
@pytest.mark.parametrize("field", FIELDS)
def test_a_field_predicts_the_label_about_as_well_as_for_a_decision_tree(field, sizes):
    labels = np.repeat(np.arange(len(sizes)), sizes)
    values = FIELDS[field](np.random.default_rng(0), labels)
    tree = DecisionTreeClassifier(max_leaf_nodes=2 * len(sizes), class_weight="balanced", random_state=0)
    expected = cross_val_score(tree, values[:, None], labels, scoring="balanced_accuracy", cv=3).mean()
    assert balanced_accuracy(values, labels) == pytest.approx(expected, abs=0.06)


@pytest.mark.parametrize("bits", [32, 64])
def test_header_fields_are_those_of_a_whole_parse(bits):
    content = make_pe(0, bits=bits)
    parsed = pefile.PE(data=content)
    fields, whole = header_fields(content), vars(parsed.FILE_HEADER) | vars(parsed.OPTIONAL_HEADER)
    assert fields.pop("e_lfanew") == parsed.DOS_HEADER.e_lfanew
    assert len(fields) > 30 and fields.items() <= whole.items()
    assert header_fields(content[: parsed.DOS_HEADER.e_lfanew + 40]) == {}


def test_options_reach_the_reader(cli, tmp_path):
    archive = write(tmp_path / "a.zip", zipped({"Zbot/a": make_pe(1), "ramnit/b": make_pe(2)}, "pw"))
    result = cli("inspect", archive, "--password", "pw", "--malicious-labels", "zbot, Ramnit")
    assert "There are no benign samples" in result.stdout
    result = cli("inspect", archive, "--password", "pw", "--families", "--json")
    assert json.loads(result.stdout)["classes"].keys() == {"Zbot", "ramnit"}


def test_a_missing_source_is_one_line_and_exit_2(cli, tmp_path):
    result = cli("inspect", tmp_path / "gone")
    assert (result.exit_code, result.stderr) == (2, f"error: {tmp_path / 'gone'}: no such file or folder\n")
