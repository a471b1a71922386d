"""`audit --out` gives back the user's own file, with only the suspects' labels changed."""

import csv
import io
import json
import os
import shutil
import tempfile
from pathlib import Path

import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.corpus.loading import load_corpus
from tests.corpus.packing import delimited, workbook, write
from tests.labels.families import write_families

SIZE = 20
NAMES = [f"{family}/{family}{number:03}.txt" for family in ("ash", "elm") for number in range(SIZE)]
TRUTH = [0] * SIZE + [1] * SIZE
# A column's name, and its words for the two kinds of sample.
VOCABULARIES = [
    ("label", ["0", "1"]),
    ("Verdict", ["goodware", "Malware"]),
    ("is_malware", ["FALSE", "TRUE"]),
    ("legitimate", ["1", "0"]),
    ("malice", ["0.1", "0.8"]),
    ("class", ["7", "0"]),
    ("family", ["benign", "Zbot"]),
]


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return write_families(tmp_path_factory.mktemp("data"), {"ash": SIZE, "elm": SIZE})


@pytest.fixture
def folder(data, tmp_path):
    return shutil.copytree(data, tmp_path / "data")


def audit(sources, out, **options):
    return bytewall.audit(sources, out, min_family_size=5, read_options=bytewall.ReadOptions(**options))


def save(path, header, rows):
    if path.suffix == ".jsonl":
        return write(path, "".join(json.dumps(dict(zip(header, row, strict=True))) + "\n" for row in rows))
    if path.suffix == ".xlsx":
        return write(path, workbook({"labels": [header, *rows]}))
    return write(path, delimited([header, *rows], "\t" if path.suffix == ".tsv" else ","))


def records(path):
    if path.suffix == ".jsonl":
        return [json.loads(line) for line in path.read_bytes().splitlines()]
    if path.suffix == ".xlsx":
        header, *rows = openpyxl.load_workbook(path).active.values
    else:
        text = io.StringIO(path.read_bytes().decode(), newline="")
        header, *rows = csv.reader(text, delimiter="\t" if path.suffix == ".tsv" else ",")
    return [{name: cell or "" for name, cell in zip(header, row, strict=True)} for row in rows]


def read_back(sources, families=True, **options):
    reading = bytewall.ReadOptions(**options)
    corpus = load_corpus(sources, families=families, accept_opcodes=True, options=reading)
    return {Path(sample.path).name: sample for sample in corpus.samples}


@given(
    vocabulary=st.sampled_from(VOCABULARIES),
    suffix=st.sampled_from([".csv", ".tsv", ".jsonl", ".xlsx"]),
    flipped=st.sets(st.integers(0, 2 * SIZE - 1), max_size=4),
    in_test=st.sets(st.integers(0, 2 * SIZE - 1), max_size=SIZE),
    note=st.text('aé,;"\n ', max_size=6).map(lambda text: f"n{text}n"),
    with_families=st.booleans(),
    order=st.permutations(range(5)),
)
def test_the_copy_differs_only_in_the_suspects_labels(
    data, vocabulary, suffix, flipped, in_test, note, with_families, order
):
    column, words = vocabulary
    other = "family" if with_families and column not in ("family", "class") else "source"
    rows = [
        [
            name,
            words[kind ^ (at in flipped)],
            ["", "x", "zbot", "y"][2 * kind + at % 2],
            note,
            "test" if at in in_test else "train",
        ]
        for at, (name, kind) in enumerate(zip(NAMES, TRUTH, strict=True))
    ]
    rows += [["gone.txt", words[0], "", note, "train"]]
    header, *rows = ([row[at] for at in order] for row in [["File", column, other, "notes", "split"], *rows])
    with tempfile.TemporaryDirectory() as scratch:
        source, out = save(Path(scratch, f"labels{suffix}"), header, rows), Path(scratch, f"fixed{suffix}")
        result = audit(source, out, samples=data)
        assert {each.path for each in result.suspects} == {str(data / NAMES[at]) for at in flipped}
        expected = [record | {f"original_{column}": record[column]} for record in records(source)]
        for at in flipped - in_test:
            expected[at][column] = words[TRUTH[at]]
        assert records(out) == expected
        assert list(records(out)[0])[:5] == header
        again = audit(out, None, samples=data).suspects
        assert {each.path for each in again if each.held_out} == {each.path for each in again}
        assert len(again) == len(flipped & in_test)


def flags(*flipped):
    return [[name, kind ^ (at in flipped)] for at, (name, kind) in enumerate(zip(NAMES, TRUTH, strict=True))]


def assert_classes_are_true(sources, **options):
    samples = read_back(sources, families=False, **options)
    assert [samples[Path(name).name].malicious for name in NAMES] == TRUTH


def test_a_copy_in_another_folder_keeps_its_paths_and_still_finds_them(folder, tmp_path):
    source = save(folder / "labels.csv", ["path", "label"], flags(3))
    audit(source, tmp_path / "out/fixed.csv")
    assert [record["path"] for record in records(tmp_path / "out/fixed.csv")] == NAMES
    assert_classes_are_true(tmp_path / "out/fixed.csv")
    audit(tmp_path / "out/fixed.csv", tmp_path / "again.csv")
    assert_classes_are_true(tmp_path / "again.csv")


def test_a_chosen_column_keeps_its_direction(folder):
    source = save(folder / "l.csv", ["path", "is_clean"], [[name, 1 - flag] for name, flag in flags(3, 30)])
    audit(source, folder / "fixed.csv", label_column="is_clean")
    assert_classes_are_true(folder / "fixed.csv", label_column="is_clean")


def test_columns_that_say_the_same_change_together(folder):
    rows = [[name, flag, ["Goodware", "Malware"][flag], "x86"] for name, flag in flags(3)]
    audit(save(folder / "l.csv", ["path", "label", "class", "target"], rows), folder / "fixed.csv")
    assert list(records(folder / "fixed.csv")[3].values()) == [
        NAMES[3],
        "0",
        "Goodware",
        "x86",
        "1",
        "Malware",
    ]


def test_titles_delimiter_and_encoding_are_kept(folder):
    text = "Données;\r\n" + delimited([["path", "label"], *flags(3)], ";")
    audit(write(folder / "l.csv", text.encode("utf-16")), folder / "fixed.csv")
    assert (folder / "fixed.csv").read_text("utf-16").splitlines()[:2] == [
        "Données;",
        "path;label;original_label",
    ]
    assert_classes_are_true(folder / "fixed.csv")


def test_a_header_inside_a_comment_comes_out_of_it(folder):
    audit(write(folder / "l.csv", '# "path","label"\n' + delimited(flags(3))), folder / "fixed.csv")
    assert list(records(folder / "fixed.csv")[0]) == ["path", "label", "original_label"]


def test_several_files_become_one_that_keeps_their_split(folder):
    rows = flags(2, 3)
    parts = [
        save(folder / f"{part}.csv", ["path", "y"], rows[at::2]) for at, part in enumerate(["train", "test"])
    ]
    assert {each.held_out for each in audit(parts, folder / "fixed.csv").suspects} == {False, True}
    fixed = read_back(folder / "fixed.csv", families=False)
    assert [(fixed[name].split, fixed[name].label) for name in ("ash002.txt", "ash003.txt")] == [
        ("train", "benign"),
        ("test", "malicious"),
    ]


def test_a_copy_of_a_test_file_keeps_its_label_too(folder):
    shutil.copy(folder / NAMES[3], folder / "copy.txt")
    rows = [*([*row, "train"] for row in flags(3)), ["copy.txt", 1, "test"]]
    audit(save(folder / "l.csv", ["path", "label", "split"], rows), folder / "fixed.csv")
    assert all(each["label"] == each["original_label"] for each in records(folder / "fixed.csv"))


@pytest.mark.parametrize(
    "header", [["sha", "timestamp", "family"], ["sha256_hash", "first_seen_utc", "signature"]]
)
def test_a_benign_folder_joins_a_collection_in_its_own_terms(folder, header):
    (folder / "ash").rename(folder / "benign")
    (folder / "elm/elm000.txt").rename(folder / "benign/elm000.txt")
    (folder / "benign/ash000.txt").rename(folder / "elm/ash000.txt")
    rows = [[path.stem, "2020-01-01", "zbot"] for path in (folder / "elm").iterdir()]
    audit([save(folder / "l.csv", header, rows), folder / "benign"], folder / "fixed.csv")
    assert_classes_are_true(folder / "fixed.csv")
    assert read_back(folder / "fixed.csv")["elm000.txt"].label == "zbot"


def test_files_with_other_columns_are_merged_by_role(folder):
    rows = flags(2, 3)
    first = save(folder / "a.csv", ["path", "label"], rows[::2])
    second = save(
        folder / "b.csv",
        ["file", "legitimate", "notes"],
        [[name, 1 - flag, "n"] for name, flag in rows[1::2]],
    )
    audit([first, second], folder / "fixed.csv")
    assert_classes_are_true(folder / "fixed.csv")
    assert [each["notes"] for each in records(folder / "fixed.csv")] == [""] * SIZE + ["n"] * SIZE


def test_a_row_for_a_folder_is_divided_if_one_of_its_files_is_a_suspect(folder):
    (folder / NAMES[0]).rename(folder / "elm/ash000.txt")
    audit(save(folder / "l.csv", ["path", "label"], [["ash", 0], ["elm", 1]]), folder / "fixed.csv")
    assert [each["path"] for each in records(folder / "fixed.csv")][:2] == ["ash", "elm/ash000.txt"]
    assert_classes_are_true(folder / "fixed.csv")


def test_every_file_gets_its_line_whatever_its_name(folder):
    names = [
        "two\nlines",
        "cr\rhere",
        os.fsdecode(b"caf\xe9"),
        "ends in a space ",
        '"quoted", too',
        "back\\slash",
    ]
    for old, new in zip(NAMES, names, strict=False):
        (folder / old).rename(folder / "ash" / new)
    audit(folder, folder.parent / "fixed.csv")
    assert read_back(folder.parent / "fixed.csv") == read_back(folder)
    assert set(names) <= read_back(folder.parent / "fixed.csv").keys()


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_text_does_not_become_a_formula(folder, suffix):
    rows = [[*row, "=1+1", "-1"] for row in flags()]
    audit(save(folder / "l.jsonl", ["path", "label", "notes", "score"], rows), folder / f"fixed{suffix}")
    first = records(folder / f"fixed{suffix}")[0]
    assert (first["notes"], first["score"]) == (" =1+1" if suffix == ".csv" else "=1+1", "-1")
    assert suffix == ".csv" or openpyxl.load_workbook(folder / "fixed.xlsx").active["C2"].data_type == "s"


def test_flip_takes_read_options(folder):
    source = save(folder / "l.csv", ["path", "kind"], flags())
    reading = bytewall.ReadOptions(label_column="kind")
    result = bytewall.flip(
        source, models=["gnb"], rates=[0], seeds=1, workers=1, min_family_size=5, read_options=reading
    )
    assert result.data.families == {"benign": SIZE, "malicious": SIZE}


def test_a_study_that_calls_the_classes_0_and_1_resumes(folder):
    settings = {"models": ["gnb"], "rates": [0], "seeds": 1, "workers": 1, "min_family_size": 5}
    first = bytewall.flip(save(folder / "a.csv", ["path", "family"], flags()), folder / "study", **settings)
    source = save(folder / "b.csv", ["path", "label"], flags())
    assert bytewall.flip(source, folder / "study", **settings) == first
    assert bytewall.flip(source, targeted=(1, 0), **settings).targeted == ("1", "0")
