import random
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import pyzipper

from bytewall.corpus.files import streams
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from tests.corpus.packing import tarred, write, write_all, zipped
from tests.imitations import make_pe


def tree(root, *names):
    return write_all(root, {name: make_pe(seed, size=1024) for seed, name in enumerate(names)})


def by_name(corpus, attribute="label"):
    return {Path(sample.path).name: getattr(sample, attribute) for sample in corpus.samples}


def test_armed_and_disarmed_copies_are_one_sample(tmp_path):
    write_all(tmp_path / "malware", {"a": make_pe(1), "b": make_pe(1, disarmed=True), "c": make_pe(2)})
    corpus = load_corpus(tmp_path)
    assert by_name(corpus).keys() == {"a", "c"}
    assert list(corpus.copies.values()) == [[str(tmp_path / "malware/b")]]


def test_copies_with_conflicting_labels_are_dropped_and_named(tmp_path):
    write_all(tmp_path, {"benign/a": make_pe(1), "malware/b": make_pe(1), "malware/c": make_pe(2)})
    corpus = load_corpus(tmp_path)
    assert by_name(corpus) == {"c": "malicious"}
    assert [problem.kind for problem in corpus.skipped] == ["conflict"] * 2
    assert "malware/b" in corpus.skipped[0].reason
    kept = load_corpus(tmp_path, families=True, keep_duplicates=True)
    assert by_name(kept) == {"a": "benign", "b": "malware", "c": "malware"}


def test_a_copy_in_the_test_set_is_not_trained_on(tmp_path):
    write_all(tmp_path, {"a/train/benign/x": make_pe(1), "b/test/benign/y": make_pe(1)})
    assert by_name(load_corpus(tmp_path), "split") == {"x": "test"}


def test_bad_files_are_skipped_with_their_cause(tmp_path, caplog):
    write_all(tree(tmp_path, "benign/a", "other/b"), {"benign/empty": b"", "benign/x.zip": b"PK\x03\x04"})
    corpus = load_corpus(tmp_path)
    assert by_name(corpus) == {"a": "benign"}
    assert [problem.kind for problem in corpus.skipped] == ["not-pe", "unreadable", "unlabelled"]
    assert "benign/empty: empty file" in caplog.text


def test_family_folders_are_not_taken_for_classes(tmp_path):
    tree(tmp_path, "0/a", "1/b")
    with pytest.raises(BytewallError, match="not in a folder named benign or malicious"):
        load_corpus(tmp_path)


@pytest.mark.parametrize(("name", "message"), [("absent", "no such file or folder"), ("", "no files")])
def test_nothing_to_load(tmp_path, name, message):
    with pytest.raises(BytewallError, match=message):
        load_corpus(tmp_path / name)


def test_an_empty_source_among_others_is_named(tmp_path):
    (tmp_path / "malware").mkdir()
    corpus = load_corpus([tree(tmp_path / "benign", "a"), tmp_path / "malware"])
    assert [problem.path for problem in corpus.skipped] == [str(tmp_path / "malware")]


def test_inner_folder_names_do_not_override_the_class(tmp_path):
    tree(tmp_path, "benign/scanner/malware/a", "malicious/b")
    assert by_name(load_corpus(tmp_path)) == {"a": "benign", "b": "malicious"}


def test_a_class_inside_the_other_is_not_guessed(tmp_path):
    corpus = load_corpus(tree(tmp_path / "malware", "zbot/a", "clean/b"))
    assert by_name(corpus) == {"a": "malicious"}
    assert "both classes" in corpus.skipped[0].reason


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        (["train/benign/a", "Val/malware/b", "test/benign/c"], ["train", "validation", "test"]),
        (["benign/train/a", "malware/train/b", "benign/test/c"], ["train", "train", "test"]),
        (["benign/test/a", "malware/b", "benign/c"], [None] * 3),
        (["benign/app/train/a", "benign/app/test/b", "malware/c"], [None] * 3),
    ],
)
def test_split_folders(tmp_path, names, expected):
    assert by_name(load_corpus(tree(tmp_path, *names)), "split") == dict(zip("abc", expected, strict=True))


def test_families_are_the_first_folders_that_differ(tmp_path):
    tree(tmp_path, "set/train/Zbot/x/a", "set/test/Zbot/b", "set/train/ramnit/c")
    assert by_name(load_corpus(tmp_path, families=True)) == {"a": "Zbot", "b": "Zbot", "c": "ramnit"}


def test_a_zip_around_one_sample_is_not_a_family(tmp_path):
    folder = write_all(tmp_path / "zbot", {f"{seed}.zip": zipped({"x": make_pe(seed)}) for seed in (1, 2)})
    assert {sample.label for sample in load_corpus(folder, families=True).samples} == {"zbot"}


@pytest.mark.parametrize("change", [b"", make_pe(0), None], ids=["shorter", "longer", "deleted"])
def test_a_file_that_changed_after_indexing_is_an_error(tmp_path, change):
    (sample,) = load_corpus(tree(tmp_path, "benign/a")).samples
    Path(sample.path).unlink() if change is None else write(sample.path, change)
    with pytest.raises(BytewallError, match=r"benign/a: (has changed|no such file)"):
        sample.read()


@pytest.mark.parametrize(
    "pack", [zipped, tarred, lambda files: tarred(files, "gz")], ids=["zip", "tar", "tgz"]
)
def test_shuffled_threads_read_members_without_going_through_the_archive(tmp_path, monkeypatch, pack):
    files = {f"benign/{seed}": make_pe(seed) for seed in range(100)}
    samples = load_corpus(write(tmp_path / "set", pack(files))).samples * 3
    random.Random(0).shuffle(samples)
    monkeypatch.delattr(pyzipper.ZipFile, "_RealGetContents")
    monkeypatch.delitem(streams.DECOMPRESSORS, "gzip")
    with ThreadPoolExecutor(4) as threads:
        contents = list(threads.map(lambda sample: sample.read(), samples))
    assert contents == [files[sample.path.rpartition("!")[2]] for sample in samples]


def test_samples_held_in_memory_have_a_limit(tmp_path):
    files = {f"benign/{seed}": make_pe(seed) + random.Random(seed).randbytes(2**19) for seed in range(3)}
    options = ReadOptions(max_memory_mb=1)
    with pytest.raises(BytewallError, match="--max-memory-mb"):
        load_corpus(write(tmp_path / "set.tgz", tarred(files, "gz")), options=options)
    assert len(load_corpus(write(tmp_path / "set.tar", tarred(files)), options=options).samples) == 3
