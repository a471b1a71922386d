"""Label files as people and spreadsheets save them give the clean result, or a message with the cause."""

import gzip
import lzma
from datetime import UTC, datetime
from pathlib import Path

import pytest

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from tests.corpus.packing import workbook, write, write_all, zipped
from tests.imitations import make_pe

CLEAN = "path,label\nbin/a.exe,benign\nbin/café.exe,malicious\n"
EXPECTED = {"a.exe": "benign", "café.exe": "malicious"}


@pytest.fixture
def load(tmp_path):
    write_all(tmp_path / "bin", {name: make_pe(seed, size=1024) for seed, name in enumerate(EXPECTED)})

    def load(content, name="labels.csv", families=False, **options):
        return load_corpus(write(tmp_path / name, content), families=families, options=ReadOptions(**options))

    return load


def labels(corpus):
    return {Path(sample.path).name: sample.label for sample in corpus.samples}


def dated(first, second):
    return f'path,label,date\nbin/a.exe,0,"{first}"\nbin/café.exe,1,"{second}"\n'


SAVED_FORMS = {
    "clean": CLEAN,
    "byte-order mark": "\ufeff" + CLEAN,
    "semicolons": CLEAN.replace(",", ";"),
    "separator hint": "sep=;\n" + CLEAN.replace(",", ";"),
    "tabs": CLEAN.replace(",", "\t"),
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "other case": "File Path,LABEL\nbin/a.exe,Benign\nbin/café.exe,MALWARE",
    "stray spaces": CLEAN.replace(",", " , ").replace("\n", "\u00a0\n "),
    "empty rows": CLEAN.replace("\n", "\n\n,\n"),
    "title rows": "Samples, May,\nLabel,\n,\n" + CLEAN,
    "empty columns": "," + CLEAN.replace("\n", ",,\n,"),
    "index column": ",path,label\n0,bin/a.exe,0.0\n1,bin/café.exe,1.0\n",
    "booleans": '"label","path"\nFALSE,"bin/a.exe"\nTRUE,"./bin/café.exe"\n',
    "backslashes": CLEAN.replace("/", "\\"),
    "decomposed accents": CLEAN.replace("é", "e\u0301"),
    "header again": CLEAN + CLEAN,
    "no header": CLEAN.partition("\n")[2],
    "no header, title, semicolons": "Samples\nbin/a.exe;0;\nbin/café.exe;1;\n",
    "notes over two lines": 'path,notes,label\nbin/a.exe,"x,\ny",0\nbin/café.exe,,1\n',
    "no header, a comma in the title": "# Samples, May\nbin/a.exe,benign\nbin/café.exe,malware\n",
    "sorted with its header": "\n".join(sorted(CLEAN.splitlines())),
    "totals": "path,label\nbin/a.exe,0\nbin/café.exe,1\nTotal,2\n",
    "no header, labels first": "benign,bin/a.exe\nmalware,bin/café.exe\n",
    "a code fence": f"```csv\n{CLEAN}```\n",
    "names beside a folder": "path,file_name,label\nbin,a.exe,0\nbin,café.exe,1\n",
    "a column that marks benign files": "path,legitimate\nbin/a.exe,yes\nbin/café.exe,no\n",
    "two label columns that agree": "path,malicious,verdict\nbin/a.exe,,clean\nbin/café.exe,1,malware\n",
    "formatted numbers": "path;label\nbin/a.exe;0,00\nbin/café.exe;1E+00\n",
    "comma for decimals": "path;malice\nbin/a.exe;0,4\nbin/café.exe;0,41\n",
}


@pytest.mark.parametrize("form", SAVED_FORMS)
def test_saved_forms_give_the_clean_result(load, form):
    corpus = load(SAVED_FORMS[form])
    assert labels(corpus) == EXPECTED
    assert not corpus.skipped


ROWS = [["path", "label"], ["bin/a.exe", 0], ["bin/café.exe", 1]]
OTHER_FILES = {
    "l.csv.gz": gzip.compress(CLEAN.encode()),
    "l.csv.xz": lzma.compress(CLEAN.encode()),
    "l.csv.zip": zipped({"l.csv": CLEAN}),
    "export.ZIP": zipped({"out/": "", "out/l.csv": CLEAN.encode("utf-16"), "__MACOSX/out/._l.csv": "x"}),
    "unicode.txt": CLEAN.replace(",", "\t").encode("utf-16"),
    "big-endian.csv": ("\ufeff" + CLEAN).encode("utf-16-be"),
    "powershell.jsonl": '{"path": "bin/a.exe", "y": false}\r\n{"y": 1.0, "path": "bin/café.exe"}'.encode(
        "utf-16"
    ),
    "array.json": '[\n {"path": "bin/a.exe", "label": 0},\n {"path": "bin/café.exe", "label": 1}\n]',
    "accents only in notes.csv": b"path,label,notes\nbin/a.exe,0," + b"\xe9\n" + "bin/café.exe,1,".encode(),
    "l.xlsx": workbook({"labels": ROWS}),
    "notes first.xlsx": workbook(
        {"about": [["Made in", "May"]], "labels": [["Samples"], [], *([None, *row] for row in ROWS)]}
    ),
    "no header.xlsx": workbook({"Sheet1": ROWS[1:], "Sheet2": []}),
    "a sheet a class.xlsx": workbook({"good": ROWS[:2], "bad": ROWS[::2]}),
    "hidden draft.xlsx": workbook({"labels": ROWS, "draft": [ROWS[0], ["bin/a.exe", 1]]}, hidden="draft"),
    "workbook.zip": zipped({"l.xlsx": workbook({"labels": ROWS})}),
}


@pytest.mark.parametrize("name", OTHER_FILES)
def test_other_formats_and_encodings_give_the_clean_result(load, name):
    corpus = load(OTHER_FILES[name], name)
    assert labels(corpus) == EXPECTED
    assert not corpus.skipped


def test_a_merged_cell_labels_each_of_its_rows(load):
    content = workbook({"labels": [ROWS[0], ["bin/a.exe", "benign"], ["bin/café.exe"]]}, merged="B2:B3")
    assert labels(load(content, "l.xlsx")) == dict.fromkeys(EXPECTED, "benign")


def test_a_workbooks_dates_and_family_numbers_keep_their_values(load):
    rows = [["path", "label", "date"], ["bin/a.exe", 7, datetime(2024, 2, 1)], ["bin/café.exe", 0, None]]
    samples = load(workbook({"labels": rows}), "l.xlsx", families=True).samples
    assert {each.label: each.date for each in samples} == {
        "7": datetime(2024, 2, 1, tzinfo=UTC).timestamp(),
        "0": None,
    }


def test_a_legacy_encoding_is_named_by_the_user(load):
    with pytest.raises(BytewallError, match=r"labels\.csv: is not utf-8 text.*--encoding"):
        load(CLEAN.encode("cp1252"))
    assert labels(load(CLEAN.encode("cp1252"), encoding="cp1252")) == EXPECTED


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("l.csv", "", "two or more columns"),
        ("l.csv", "path,label\n", "no rows"),
        ("l.csv", "path,score\nbin/a.exe,1\n", "among: path, score.*--label-column"),
        ("l.csv", "where,label\nbin/a.exe,1\n", "--path-column"),
        ("l.csv", "path,label,Label\nbin/a.exe,0,1\n", "more than one column"),
        ("l.csv", CLEAN + "bin/b.exe,malicous\n", "line 4: 'malicous' in column 'label'"),
        ("l.csv", "path,label\nbin/a.exe,0\nbin/café.exe,1\nabsent,2\n", "line 4: '2'.*families"),
        ("l.csv", "path,family\nbin/a.exe,0\nbin/café.exe,1\n", "line 2: '0' in column 'family'"),
        ("l.csv", "path,malice\nbin/a.exe,40\n", "not a fraction"),
        ("l.csv", "path,label,split\nbin/a.exe,0,fold1\n", "'fold1' is not train"),
        ("l.csv", "path,label\nnowhere/a.exe,0\n", "nowhere/a.exe: no such file.*--samples"),
        ("l.csv", 'path,label\nbin/a.exe,0\n"bin/b.exe,1\nbin/café.exe,1\n', "line 3: .*quote"),
        ("l.csv", f"sha256,label\n{'a' * 64},1\n", "no usable file matches.*--samples"),
        (
            "l.csv",
            dated("01/02/2024", "03/04/2024"),
            "line 2: '01/02/2024' may have the day or.*--date-format",
        ),
        ("l.csv", dated("13/02/2024", "02/13/2024"), "line 2 has the day first.*line 3"),
        ("l.csv", dated("2024-01-01", "soon"), "line 3: 'soon' is not a date"),
        ("l.csv", dated("2024-01-01", "May 5"), "line 3: 'May 5' is not a date"),
        ("l.csv", dated("2024-01-01", "May-24"), "line 3: 'May-24' is not a date"),
        ("l.jsonl", '{"path": "bin/a.exe", "label": 0}\n{"path": ', "line 2: not one whole JSON object"),
        ("l.jsonl", "[1]\n", "line 1: not a JSON object"),
        ("l.parquet", "nonsense", "Parquet"),
        ("l.db", "nonsense" * 20, "not a database"),
        ("l.xlsx", "PK", "file format"),
        ("l.csv", "Datei,gutartig\nbin/a.exe,1\n", "among: Datei, gutartig"),
        ("l.csv", 'path,label,notes\nbin/a.exe,0,"x\nbin/café.exe,1,"y"\n', "line 2: .*quote"),
    ],
)
def test_unusable_files_get_a_message_with_the_cause(load, name, content, message):
    with pytest.raises(BytewallError, match=f"{name}: .*{message}"):
        load(content, name)


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ("2024-02-01", "2024-02-13T00:00:00Z"),
        ("2024-02-01 01:00:00+01:00", "2024/02/13"),
        ("01.02.2024", "13.02.2024 00:00"),
        ("2/1/24", "2/13/24 12:00 AM"),
        ("1 Feb 2024", "February 13, 2024"),
        ("2024-02", "20240213"),
        ("1706745600", "1707782400000"),
        ("45323", "45335.0"),
    ],
)
def test_date_spellings(load, first, second):
    dates = sorted(sample.date for sample in load(dated(first, second)).samples)
    assert dates == [datetime(2024, 2, day, tzinfo=UTC).timestamp() for day in (1, 13)]


def test_a_date_format_settles_what_is_ambiguous(load):
    samples = load(dated("01/02/2024", ""), date_format="%d/%m/%Y").samples
    assert {sample.date for sample in samples} == {datetime(2024, 2, 1, tzinfo=UTC).timestamp(), None}


def test_families_count_as_malicious_only_when_asked(load):
    content = "path,family\nbin/a.exe,9\nbin/café.exe,0\n"
    assert labels(load(content, benign_labels=("9",), malicious_labels=("*",))) == EXPECTED
    assert labels(load(content, families=True)) == {"a.exe": "9", "café.exe": "0"}


def test_a_column_that_marks_benign_files_counts_the_other_way(load):
    assert labels(load("path,is_benign\nbin/a.exe,1\nbin/café.exe,0\n", label_column="is_benign")) == EXPECTED


def test_one_family_in_two_cases_is_one_family(load):
    assert (
        len(set(labels(load("path,label\nbin/a.exe,Zbot\nbin/café.exe,zbot\n", families=True)).values())) == 1
    )


def test_one_family_with_accents_stored_two_ways_is_one_family(load):
    samples = load("path,label,family\nbin/a.exe,1,Café\nbin/café.exe,1,cafe\u0301\n").samples
    assert len({sample.family for sample in samples}) == 1


def test_a_failed_formula_is_not_a_blank(load):
    content = workbook({"labels": [["sha", "timestamp", "family"], ["a" * 64, None, "#N/A"]]})
    with pytest.raises(BytewallError, match="line 2: the family '#N/A' may mean"):
        load(content, "l.xlsx")


def test_bad_rows_are_named_and_the_rest_is_kept(load):
    corpus = load("path,label\nbin/a.exe,0\nbin/café.exe,\nbin/gone.exe,1\n,1\n")
    assert labels(corpus) == {"a.exe": "benign"}
    kinds = {Path(problem.path).name: problem.kind for problem in corpus.skipped}
    assert kinds == {"café.exe": "unlabelled", "gone.exe": "missing", "labels.csv:5": "missing"}
