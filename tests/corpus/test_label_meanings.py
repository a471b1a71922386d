"""A label that the user states wins or stops the run, and a layout that is recognised is named."""

import hashlib
import json
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from tests.corpus.packing import workbook, write, write_all, zipped
from tests.imitations import make_pe

FILES = {name: make_pe(seed, size=1024) for seed, name in enumerate("abcd")}
SHA256, SHA1, MD5 = (
    {name: hashlib.new(algorithm, content).hexdigest() for name, content in FILES.items()}
    for algorithm in ("sha256", "sha1", "md5")
)
B, M = "benign", "malicious"


@pytest.fixture
def load(tmp_path):
    """In the text of a label file, `{a}` stands for the SHA-256 of the file `a`."""
    write_all(tmp_path, FILES)

    def load(text, name="labels.csv", families=False, **options):
        table = write(tmp_path / name, text.format(**SHA256))
        return load_corpus(table, families=families, options=ReadOptions(**options))

    return load


def by_name(corpus, *attributes):
    values = {Path(each.path).name: [getattr(each, name) for name in attributes] for each in corpus.samples}
    return {name: tuple(own) if len(own) > 1 else own[0] for name, own in values.items()}


@pytest.mark.parametrize(
    "text",
    [
        "path,md5,reported_family,label\na,,,benign\nb,,zbot,malicious",
        "path,md5,reported_family,label\na,,,0\nb,,zbot,1",
        "sha256,md5,reported_family,label\n{a},,,0\n{b},,zbot,1",
        "sha256,md5,reported_family,label\n{a},,,clean\n{b},,zbot,0\n{b},,zbot,7",
        "sha256,md5,reported_family\n{a},,Goodware\n{b},,zbot",
        "sha256_hash,signature\n{a},benign\n{b},zbot",
        "first_seen_utc,sha256_hash,signature,verdict\n,{a},n/a,benign\n,{b},zbot,malicious",
        "sha,timestamp,family,is_benign\n{a},,,1\n{b},,zbot,0",
        "sha256,category\n{a},benign\n{b},trojan",
    ],
)
def test_a_stated_label_wins_over_a_preset(load, text):
    assert by_name(load(text), "label") == {"a": B, "b": M}


@pytest.mark.parametrize(
    ("text", "message"),
    [
        *(
            (f"sha,timestamp,family\n{{a}},,zbot\n{{b}},,{word}", f"line 3: the family '{word}' may mean")
            for word in ("n/a", "None", "-", "NULL", "0")
        ),
        (
            "path,malicious,verdict\na,1,malicious\nb,0,malicious",
            "line 3: .*'malicious' says benign and 'verdict'",
        ),
        ("path,label,legitimate\na,1,1", "line 2: .*'label' says malicious and 'legitimate' says benign"),
        ("sha256_hash,signature,status\n{a},zbot,clean", "line 2: column 'status' says 'clean'"),
        ("sha,timestamp,family,status\n{a},,,malware", "line 2: column 'status' says 'malware'"),
        ("sha256,md5,reported_family,label\n{a},,,0\n{b},,zbot,2", "line 3: '2' in column 'label'"),
        ("sha256,category\n{a},browser", "line 2: 'browser' in column 'category' is neither"),
    ],
)
def test_what_is_ambiguous_stops_the_run(load, text, message):
    with pytest.raises(BytewallError, match=message):
        load(text)


def test_the_user_settles_what_is_ambiguous(load):
    placeholders = "sha,timestamp,family\n{a},,n/a\n{b},,zbot\n{c},,"
    assert by_name(load(placeholders, benign_labels=("n/a",)), "label") == {"a": B, "b": M, "c": B}
    assert by_name(load(placeholders, malicious_labels=("n/a",)), "label") == {"a": M, "b": M, "c": B}
    assert by_name(load("path,malicious,verdict\na,0,malicious", label_column="verdict"), "label") == {"a": M}


def test_an_unquoted_delimiter_does_not_make_a_family(load):
    with pytest.raises(BytewallError, match="line 2: has more cells than the header"):
        load("path,notes,label\na,small, signed,0", malicious_labels=("*",))


@pytest.mark.parametrize("key", ["split", "label"])
def test_a_json_key_counts_wherever_it_first_appears(load, tmp_path, key):
    late = {"split": {"split": "test", "verdict": 1}, "label": {"label": 0}}[key]
    rows = [*[{"path": "a", "verdict": 1}] * 500, {"path": "b", **late}]
    corpus = load_corpus(write(tmp_path / "l.jsonl", "\n".join(map(json.dumps, rows))))
    assert by_name(corpus, "label", "split") == {
        "a": (M, None),
        "b": (M, "test") if key == "split" else (B, None),
    }


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("sha,timestamp,family\n{a},,zbot", "BODMAS"),
        ("sha256_hash,signature\n{a},zbot", "MalwareBazaar"),
        ("sha256,md5,reported_family,label\n{a},,zbot,3", "MOTIF"),
        ("{a}\tSINGLETON:{a}", "AVClass"),
    ],
)
def test_a_recognised_layout_is_named_on_stderr(cli, load, tmp_path, text, name):
    write(tmp_path / "l.csv", text.format(**SHA256))
    assert f"l.csv: read as {name}: " in cli("inspect", tmp_path / "l.csv", "--quiet").stderr


def test_a_layout_whose_rule_is_not_needed_is_not_named(load, caplog):
    assert by_name(load("path,md5,reported_family,label\na,,,benign"), "label") == {"a": B}
    assert "MOTIF" not in caplog.text


def test_a_family_beside_a_label_never_changes_the_class(load):
    text = "path,label,family\na,0,numpy\nb,1,zbot\nc,1,n/a\nd,1,benign"
    expected = {"a": (B, "numpy"), "b": (M, "zbot"), "c": (M, None), "d": (M, None)}
    assert by_name(load(text), "label", "family") == expected
    assert by_name(load(text, label_column="label"), "label", "family") == expected
    assert by_name(load(text, families=True), "label") == {"a": B, "b": "zbot"}


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("path,label\na,benign\nb,zbot\nc,malware", {"malicious_labels": ("*",)}),
        ("sha,timestamp,family\n{a},,\n{b},,zbot\n{c},,unknown", {}),
        ("first_seen_utc,sha256_hash,signature\n,{a},benign\n,{b},zbot\n,{c},n/a", {}),
        ("{a}\tbenign\n{b}\tzbot\n{c}\tSINGLETON:{c}", {}),
    ],
)
def test_a_name_that_makes_a_row_malicious_is_its_family(load, text, options):
    assert by_name(load(text, **options), "label", "family") == {
        "a": (B, None),
        "b": (M, "zbot"),
        "c": (M, None),
    }


def test_a_name_that_makes_a_folder_malicious_is_its_family(tmp_path):
    write_all(tmp_path, {"set/benign/a": FILES["a"], "set/zbot/x/b": FILES["b"], "more/c": FILES["c"]})
    sources = [tmp_path / "set", f"ramnit={tmp_path / 'more'}"]
    corpus = load_corpus(sources, options=ReadOptions(malicious_labels=("*",)))
    assert by_name(corpus, "label", "family") == {"a": (B, None), "b": (M, "zbot"), "c": (M, "ramnit")}


@pytest.mark.parametrize(
    "text",
    [
        "{a}\t-\t[]\n{b}\tzbot\n{c}\tSINGLETON:{c}\n{d}\tramnit",
        "{a}\t-\t[]\n{b}\t40\tFILE:os:windows|20,FAM:zbot|9,FAM:ramnit|2\n{c}\t3\tCLASS:worm|2\n{d}\t9\tFAM:ramnit|4",
        "{a}\t0/70\tFAM:SINGLETON:{a}|0.00%\n{b}\t63/76\tFAM:zbot|99.88%,CLASS:worm|17\n"
        "{c}\t9/70\tFAM:SINGLETON:{c}|0.00%\n{d}\t50/70\tFAM:ramnit|64.01%",
    ],
    ids=["families", "tags", "claravy"],
)
def test_avclass_output(load, text):
    assert by_name(load(text, "l.tsv"), "label", "family") == {
        "b": (M, "zbot"),
        "c": (M, None),
        "d": (M, "ramnit"),
    }
    assert by_name(load(text, "l.tsv", families=True), "label") == {"b": "zbot", "d": "ramnit"}


@pytest.mark.parametrize("header", ["timestamp,hash,path,label\n", ""])
@pytest.mark.parametrize("form", ["named by hash", "with a suffix", "in a zip"])
def test_a_hash_picks_one_file_in_a_folder(tmp_path, header, form):
    suffix = ".exe" * (form == "with a suffix")
    files = {f"all/{SHA256[name]}{suffix}": content for name, content in FILES.items()}
    samples = write(tmp_path / "s.zip", zipped(files)) if form == "in a zip" else write_all(tmp_path, files)
    rows = [f"2020-0{number + 1},{SHA256[name]},all,{number % 2}" for number, name in enumerate("abc")]
    table = write(tmp_path / "l.csv", header + "\n".join([*rows, f"2020-01,{'f' * 64},all,1"]))
    corpus = load_corpus(table, options=ReadOptions(samples=samples))
    assert {each.read(): each.label for each in corpus.samples} == {
        FILES["a"]: B,
        FILES["b"]: M,
        FILES["c"]: B,
    }
    assert [each.kind for each in corpus.skipped if "f" * 64 in each.path] == ["missing"]


def test_motifs_numbers_are_families_although_it_has_embers_columns(load):
    rows = [f"{MD5[name]},{{{name}}},family{at},{at},2020-01" for at, name in enumerate("abc")]
    corpus = load("\n".join(["md5,sha256,reported_family,label,appeared", *rows]))
    assert by_name(corpus, "label", "family") == {name: (M, f"family{at}") for at, name in enumerate("abc")}


@pytest.mark.parametrize("in_zip", "/\\")
@pytest.mark.parametrize("in_rows", "/\\")
@pytest.mark.parametrize("prefix", ["", "s.zip!"])
def test_rows_match_members_whichever_slash_each_has(tmp_path, in_zip, in_rows, prefix):
    samples = write(
        tmp_path / "s.zip", zipped({in_zip.join(["set", name, "x"]): FILES[name] for name in "ab"})
    )
    rows = f"path,label\n{prefix}set/a/x,0\n{prefix}set/b,1".replace("/", in_rows)
    corpus = load_corpus(
        write(tmp_path / "l.csv", rows), options=ReadOptions(samples=None if prefix else samples)
    )
    assert {each.read(): each.label for each in corpus.samples} == {FILES["a"]: B, FILES["b"]: M}


def test_a_row_without_a_hash_labels_a_whole_folder(tmp_path):
    write_all(tmp_path / "all", FILES)
    table = write(tmp_path / "l.csv", "path,name,label\nall,System files,0")
    assert by_name(load_corpus(table), "label") == dict.fromkeys(FILES, B)


@pytest.mark.parametrize("hashes", [SHA256, SHA1, MD5], ids=["sha256", "sha1", "md5"])
@pytest.mark.parametrize("path", ["", r"C:\Samples\x.exe", "/gone/x.exe"])
def test_a_hash_finds_content_under_any_name(load, hashes, path):
    corpus = load(f"path,hash,label\n{path},{hashes['a']},0\n{path},{hashes['b'].upper()},1")
    assert by_name(corpus, "label") == {"a": B, "b": M}


def test_one_missing_path_does_not_list_the_whole_folder(load):
    corpus = load(f"path,md5,label\na,{MD5['a']},0\ngone,{'f' * 32},1")
    assert [(each.path, each.kind) for each in corpus.skipped] == [("gone", "missing")]


@pytest.mark.parametrize(
    "names",
    [
        ("train.csv", "valid.csv", "test.csv"),
        ("train_features_0.csv", "2024-01_Win32_val.csv", "TestLabels.csv"),
        ("training/l.csv", "dev/l.csv", "testing/l.csv"),
    ],
)
def test_the_names_of_label_files_give_the_split(load, tmp_path, names):
    tables = [
        write(tmp_path / name, f"path,label\n{tmp_path / file},1")
        for name, file in zip(names, "abc", strict=True)
    ]
    assert by_name(load_corpus(tables), "split") == {"a": "train", "b": "validation", "c": "test"}
    assert by_name(load_corpus(tables[2]), "split") == {"c": None}


def test_the_names_of_sheets_give_the_split_unless_a_row_states_its_own(load, tmp_path):
    sheets = {
        "Train": [["path", "label", "set"], ["a", 0], ["b", 0, "val"]],
        "Test": [["file", "y"], ["c", 1]],
    }
    corpus = load_corpus(write(tmp_path / "l.xlsx", workbook(sheets)))
    assert by_name(corpus, "split") == {"a": "train", "b": "validation", "c": "test"}


@pytest.fixture
def sorel(load, tmp_path):
    times = [1543542570, 1543542571, 1547279639, 1547279640]
    with closing(sqlite3.connect(tmp_path / "meta.db")) as database, database:
        database.execute("CREATE TABLE meta (sha256 TEXT, is_malware INT, rl_fs_t DOUBLE)")
        database.executemany(
            "INSERT INTO meta VALUES (?, ?, ?)", zip(SHA256.values(), [0, 1, 1, 1], times, strict=True)
        )
    return tmp_path / "meta.db"


def test_sorel_is_cut_at_its_official_times(sorel):
    assert by_name(load_corpus(sorel), "split") == {
        "a": "train",
        "b": "validation",
        "c": "validation",
        "d": "test",
    }


def test_flags_are_classes_and_not_families(sorel, load):
    assert by_name(load_corpus(sorel, families=True), "label") == {"a": B, "b": M, "c": M, "d": M}
    mixed = load("path,label\na,0\nb,1\nc,benign\nd,TRUE", families=True)
    assert by_name(mixed, "label") == {"a": B, "b": M, "c": B, "d": M}
    assert by_name(load("path,label\na,0\nb,1\nc,2", families=True), "label") == {
        "a": "0",
        "b": "1",
        "c": "2",
    }


def test_one_odd_label_does_not_turn_flags_into_families(load):
    assert by_name(load("path,label\na,0\nb,f\nc,zbot", families=True), "label") == {
        "a": B,
        "b": "f",
        "c": "zbot",
    }
    beside = load("path,label,family\na,0,numpy\nb,1,zbot\nc,adware,zango", families=True)
    assert by_name(beside, "label") == {"a": B, "b": "zbot", "c": "zango"}


def test_bodmas_categories_need_no_option(load):
    text = "sha256,category\n{a},trojan\n{b},p2p-worm"
    assert by_name(load(text), "label") == {"a": M, "b": M}
    assert by_name(load(text, families=True), "label") == {"a": "trojan", "b": "p2p-worm"}


@pytest.mark.parametrize("families", [False, True])
@pytest.mark.parametrize(("outer", "other"), [("malicious", "benign"), ("benign", "malware")])
def test_both_classes_inside_one_class_source_are_ambiguous(tmp_path, outer, other, families):
    write_all(
        tmp_path, {f"{other}/a": FILES["a"], f"{outer}/clean/b": FILES["b"], f"{outer}/malware/c": FILES["c"]}
    )
    with pytest.raises(BytewallError, match=f"{outer}: is ambiguous"):
        load_corpus([tmp_path / other, tmp_path / outer], families=families)
    stated = load_corpus([tmp_path / other, f"{outer}={tmp_path / outer}"])
    assert by_name(stated, "label")["b"] == by_name(stated, "label")["c"] == outer
