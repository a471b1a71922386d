"""One small corpus, in the layout of each public collection, must come out the same."""

import gzip
import hashlib
import json
import pickle
import sqlite3
import zlib
from contextlib import closing
from dataclasses import dataclass, replace
from datetime import UTC, datetime

import pyarrow
import pyarrow.parquet
import pytest
import safetensors.numpy

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.splits import split
from bytewall.errors import BytewallError
from tests.corpus.packing import delimited, tarred, write, write_all, zipped
from tests.imitations import make_pe


@dataclass
class Item:
    number: int

    def __post_init__(self):
        self.content = make_pe(self.number, size=1024)
        self.disarmed = make_pe(self.number, size=1024, disarmed=True)
        self.sha256, self.md5 = (
            hashlib.sha256(self.content).hexdigest(),
            hashlib.md5(self.content).hexdigest(),
        )
        self.flag = self.number % 2
        self.label = ["benign", "malicious"][self.flag]
        self.family = ["", "zbot", "", "ramnit"][self.number % 4]
        self.seen = datetime(2018 + self.number // 12, 1 + self.number % 12, 1, tzinfo=UTC)
        self.name = f"{self.label}/{self.number}.exe"


ITEMS = [Item(number) for number in range(20)]
BENIGN, MALWARE = ITEMS[::2], ITEMS[1::2]
BY_CLASS = {item.name: item.content for item in ITEMS}
BY_HASH = {item.sha256: item.content for item in ITEMS}
ABSENT = "f" * 64


def own_benign(root):
    return write_all(root / "mine/Goodware", {f"{item.number}.dll": item.content for item in BENIGN})


def json_lines(rows):
    return "".join(json.dumps(row) + "\n" for row in rows)


def folders(root):
    names = {0: "Clean/a/b", 1: "MALWARE"}
    files = {f"{names[item.flag]}/{item.md5}": item.content for item in ITEMS[:10]}
    files |= {f"{names[item.flag]}/{item.md5}.gz": gzip.compress(item.content) for item in ITEMS[10:]}
    return [write_all(root / "malware", files)], {}


def one_source_for_each_class(root):
    odd = write(root / "incoming.zip", zipped({item.md5: item.content for item in MALWARE}))
    return [f"malicious={odd}", own_benign(root)], {}


def own_folder_names(root):
    files = {f"{['ok', 'böse'][item.flag]}/{item.md5}": item.content for item in ITEMS}
    return [write_all(root, files)], {"benign_labels": ("OK",), "malicious_labels": ("böse",)}


def zip_of_folders(root):
    return [write(root / "set.zip", zipped({f"set/{name}": data for name, data in BY_CLASS.items()}))], {}


def plain_tar(root):
    return [write(root / "set.tar", tarred({f"./{name}": data for name, data in BY_CLASS.items()}))], {}


def compressed_tar(root):
    return [write(root / "set.tar.xz", tarred(BY_CLASS, "xz"))], {}


def nested_archives(root):
    inner = {
        "benign.zip": zipped({item.md5: item.content for item in BENIGN}),
        "malware.tar.bz2": tarred({item.md5: zlib.compress(item.content) for item in MALWARE}, "bz2"),
    }
    return [write(root / "set.tgz", tarred(inner, "gz"))], {}


def paths_into_an_archive(root):
    write(root / "a!b/set.zip", zipped(BY_CLASS | {"unlisted": make_pe(99)}))
    rows = [["path", "label"], *([f"a!b/set.zip!{item.name}", item.label] for item in ITEMS)]
    return [write(root / "labels.csv", delimited(rows))], {}


def tsv_with_own_columns(root):
    samples = write(root / "set.zip", zipped(BY_CLASS))
    rows = [["Datei", "Urteil", "label"], *([item.name, ["gut", "böse"][item.flag], 7] for item in ITEMS)]
    columns = {"path_column": "datei", "label_column": "Urteil"}
    spellings = {"benign_labels": ("gut",), "malicious_labels": ("böse",)}
    return [write(root / "x/l.tsv", delimited(rows, "\t"))], {"samples": samples, **columns, **spellings}


def parquet_by_content_hash(root):
    write_all(root, {str(item.number): item.content for item in ITEMS})
    rows = [
        {"sha256": item.sha256.upper(), "is_malware": bool(item.flag), "date": item.seen} for item in ITEMS
    ]
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), root / "labels.parquet")
    return [root / "labels.parquet"], {}


def maltorch(root):
    write_all(root, BY_CLASS)
    return [write(root / "l.csv", delimited([root / item.name, item.flag] for item in ITEMS))], {}


def maltorch_with_dates(root):
    write_all(root, BY_CLASS)
    rows = ([f"{item.seen:%Y-%m}", item.sha256, item.name, item.flag] for item in ITEMS)
    return [write(root / "l.csv", delimited(rows))], {}


def rs_del(root):
    write_all(root, BY_CLASS)
    rows = [[item.name, f"{item.name}.meta", item.flag, ["Goodware", "Malware"][item.flag]] for item in ITEMS]
    return [write(root / "l.csv", delimited([["path", "metadata_path", "target", "class"], *rows]))], {}


def sorel(root):
    samples = write_all(root / "binaries", {item.sha256: zlib.compress(item.disarmed) for item in MALWARE})
    with closing(sqlite3.connect(root / "meta.db")) as database, database:
        database.execute("CREATE TABLE meta (sha256 TEXT, is_malware INT, rl_fs_t DOUBLE, adware INT)")
        rows = [(item.sha256, item.flag, item.seen.timestamp()) for item in ITEMS]
        database.executemany("INSERT INTO meta VALUES (?, ?, ?, 0)", rows)
    return [root / "meta.db", own_benign(root)], {"samples": samples}


def bodmas(root):
    write(root / "binaries.zip", zipped({f"altered/{item.sha256}.exe": item.disarmed for item in MALWARE}))
    spellings = ["%Y-%m-%d %H:%M:%S+00:00", "%Y-%m-%d %H:%M:%S.%f UTC", "%Y/%m/%d"]
    rows = [[item.sha256, item.seen.strftime(spellings[item.number % 3]), item.family] for item in ITEMS]
    table = write(root / "metadata.csv", delimited([["sha" + " " * 61, "timestamp", "family"], *rows]))
    return [table, own_benign(root)], {}


def motif(root):
    write_all(root / "motif/MOTIF_defanged", {f"MOTIF_{item.md5}": item.disarmed for item in MALWARE})
    rows = (
        {
            "md5": item.md5,
            "sha256": item.sha256,
            "reported_family": item.family,
            "label": item.number % 4 // 2,
        }
        for item in MALWARE
    )
    return [write(root / "motif/dataset.jsonl", json_lines(rows)), own_benign(root)], {}


def ember(root):
    samples = write_all(root / "mine", BY_HASH)
    rows = [
        {"sha256": item.sha256, "appeared": f"{item.seen:%Y-%m}", "label": item.flag, "histogram": [1, 2]}
        | {"avclass": item.family or None}
        for item in ITEMS
    ]
    rows += [{"sha256": ABSENT, "label": -1}, {"sha256": ABSENT, "label": None}]
    parts = [write(root / f"ember/features_{part}.jsonl", json_lines(rows[part::2])) for part in (0, 1)]
    return parts, {"samples": samples}


def malware_bazaar(root):
    for item in MALWARE:
        write(root / f"mb/{item.sha256}.zip", zipped({f"{item.sha256}.exe": item.content}, "infected"))
    write(root / f"mb/{ABSENT}.zip", zipped({f"{ABSENT}.elf": b"\x7fELF\0"}, "infected"))
    lines = ["#" * 40, "# Full dump, as CSV; all rows #", "#" * 40, "#"]
    lines += ['# "first_seen_utc","sha256_hash","md5_hash","reporter","file_name","signature"']
    lines += [
        f'"{item.seen:%Y-%m-%d %H:%M:%S}", "{item.sha256}", "{item.md5}", "x", "a, b.exe", "{item.family}"'
        for item in MALWARE
    ]
    lines += [f'"2020-01-01 00:00:00", "{ABSENT}", "n/a", "x", "a.elf", "n/a"', "# Number of entries: 11"]
    return [write(root / "mb/full.csv", "\r\n".join(lines)), own_benign(root)], {}


def dike(root):
    tables = []
    for folder, items, malice in ("benign", BENIGN, 0), ("malware", MALWARE, 0.593):
        write_all(root / "files" / folder, {f"{item.sha256}.exe": item.content for item in items})
        rows = [["type", "hash", "malice", "trojan"], *([0, item.sha256, malice, 0.1] for item in items)]
        tables.append(write(root / f"labels/{folder}.csv", delimited(rows)))
    write(root / f"files/malware/{ABSENT}.ole", b"\xd0\xcf\x11\xe0\0")
    return tables, {"samples": root / "files"}


UNDATED = [
    *(folders, one_source_for_each_class, own_folder_names, zip_of_folders, plain_tar, compressed_tar),
    *(nested_archives, paths_into_an_archive, tsv_with_own_columns, maltorch, rs_del, motif, dike),
]
DATED = [parquet_by_content_hash, maltorch_with_dates, sorel, bodmas, ember, malware_bazaar]


def outline(samples, seed=3):
    splits = split(samples, seed)
    parts = splits.train, splits.validation, splits.test
    return [[(sample.digest, sample.size, sample.label) for sample in part] for part in parts]


@pytest.fixture(scope="module")
def reference(tmp_path_factory):
    return load_corpus(write_all(tmp_path_factory.mktemp("reference"), BY_CLASS)).samples


def item_of(sample):
    return next(item for item in ITEMS if sample.digest == hashlib.sha256(item.disarmed).hexdigest())


@pytest.mark.parametrize("layout", UNDATED + DATED)
def test_every_layout_gives_the_same_samples_labels_and_splits(layout, tmp_path, reference):
    sources, options = layout(tmp_path)
    corpus = load_corpus(sources, options=ReadOptions(**options, ignore_dates=True))
    assert len(corpus.samples) == len(ITEMS)
    assert outline(corpus.samples) == outline(reference)
    assert {problem.kind for problem in corpus.skipped} <= {"not-pe"}
    for sample in pickle.loads(pickle.dumps(corpus.samples)):
        item = item_of(sample)
        assert sample.label == item.label
        assert sample.read() in (item.content, item.disarmed)


@pytest.mark.parametrize("layout", [layout for layout in DATED if layout is not sorel])
def test_dates_put_the_newest_malware_in_the_test_set(layout, tmp_path):
    sources, options = layout(tmp_path)
    samples = load_corpus(sources, options=ReadOptions(**options)).samples
    assert all(sample.date == item_of(sample).seen.timestamp() for sample in samples if sample.malicious)
    splits = split(samples, seed=0)
    assert {item_of(sample).number for sample in splits.test if sample.malicious} == {17, 19}
    assert {item_of(sample).number for sample in splits.validation if sample.malicious} == {13, 15}


@pytest.mark.parametrize("layout", [bodmas, motif, ember, malware_bazaar])
def test_families_come_from_the_family_column(layout, tmp_path):
    sources, options = layout(tmp_path)
    samples = load_corpus(sources, families=True, options=ReadOptions(**options)).samples
    assert len(samples) == len(ITEMS)
    assert all(sample.label == item_of(sample).family for sample in samples if item_of(sample).flag)
    assert all(sample.malicious == item_of(sample).flag for sample in samples)


@pytest.mark.parametrize("layout", [folders, compressed_tar, nested_archives, malware_bazaar])
def test_sample_paths_load_again_from_a_label_file_kept_elsewhere(layout, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    sources, _ = layout(tmp_path / "data")
    samples = load_corpus([source.relative_to(tmp_path) for source in sources]).samples
    rows = [["path", "label"], *([sample.path, sample.label] for sample in samples)]
    again = load_corpus(write(tmp_path / "out/labels.csv", delimited(rows)))
    assert again.samples == [replace(sample, date=None) for sample in samples]
    assert not again.skipped


def test_hash_tables_account_for_files_and_rows_that_have_no_partner(tmp_path):
    write_all(tmp_path, {item.sha256: item.content for item in ITEMS[:3]})
    rows = [["sha256", "label"], [ITEMS[0].sha256, 0], [ITEMS[1].sha256, -1], [ABSENT, 1]]
    corpus = load_corpus(write(tmp_path / "l.csv", delimited(rows)))
    assert [item_of(sample) for sample in corpus.samples] == [ITEMS[0]]
    assert {(problem.path[-64:], problem.kind) for problem in corpus.skipped} == {
        (item.sha256, "unlabelled") for item in ITEMS[1:3]
    }
    assert corpus.rows_without_file == 1


@pytest.mark.parametrize("source", ["trainLabels.csv", "train"])
def test_big_2015_is_refused_as_text_dumps(source, tmp_path):
    write(tmp_path / "train/0Aa.bytes", "00401000 55 8B EC ?? 00 11 22 33 44 55 66 77 88 99 AA BB\r\n" * 9)
    write(tmp_path / "train/0Aa.asm", b".text:00401000\t\t; \xa9 listing\r\n" * 9)
    write(tmp_path / "trainLabels.csv", '"Id","Class"\n"0Aa",2\n"1Bb",1\n')
    with pytest.raises(BytewallError, match="a text dump"):
        load_corpus(tmp_path / source)


def test_opcode_lists_load_by_family_and_strays_are_skipped(tmp_path):
    lists = {
        "set/zbot/a.asm.txt": b"push\r\nmov\r\nrep\r\nstosd\r\nlock\r\nretn\r\n",
        "set/zbot/more/b.csv": b"\xef\xbb\xbfXOR\nJZ\nCALL\n",
        "set/winwebsec/c.txt": b"xor\n",
    }
    strays = {"set/zbot/ids.txt": b"a1b2c3\nd4e5f6\nadd\n", "set/zbot/notes.json": b'{"mov": 1,\n"add": 2}'}
    archive = write(tmp_path / "opcodes.tar.xz", tarred(lists | strays, "xz"))
    corpus = load_corpus(archive, families=True, accept_opcodes=True)
    assert {sample.read(): sample.label for sample in corpus.samples} == {
        content: name.split("/")[1] for name, content in lists.items()
    }
    assert {problem.path for problem in corpus.skipped} == {f"{archive}!{name}" for name in strays}
    with pytest.raises(BytewallError, match="not a PE file: text"):
        load_corpus(archive, families=True)


def test_every_layout_trains_the_same_model(tmp_path):
    def weights(layout):
        root = tmp_path / layout.__name__
        sources, options = layout(root)
        reading = ReadOptions(**options, ignore_dates=True)
        trained = bytewall.train(
            sources, root / "model", arch="certified", epochs=1, device="cpu", read_options=reading
        )
        return {name: array.tobytes() for name, array in safetensors.numpy.load_file(trained.model).items()}

    expected = weights(folders)
    assert [layout.__name__ for layout in UNDATED[1:] + DATED if weights(layout) != expected] == []
