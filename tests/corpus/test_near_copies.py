import hashlib
import os
import random
import subprocess
import sys
import time
import zipfile
from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.corpus import near_copies
from bytewall.corpus.loading import load_corpus
from bytewall.corpus.sample import Sample
from bytewall.corpus.sketching import Sketcher
from bytewall.corpus.splits import group_near_copies, split
from bytewall.detectors import model_file
from bytewall.training.version_1 import split_file_by_file
from tests.imitations import make_pe, near_copy, write_corpus
from tests.rules.families import detector_of, write_families


def sample_of(content, label="benign", date=None):
    (sketcher := Sketcher()).update(content)
    return Sample(
        "x", len(content), hashlib.sha256(content).hexdigest(), label, date, sketch=sketcher.sketch()
    )


def copies(seed, count, label="benign"):
    content = make_pe(seed)
    return [sample_of(near_copy(content, number), label) for number in range(count)]


def parts(samples, seed=0):
    return list(vars(split(samples, seed)).values())


EDITS = {
    "a timestamp": lambda content: near_copy(content, 7),
    "an appended byte": lambda content: content + b"!",
    "an inserted byte": lambda content: content[:900] + b"!" + content[900:],
    "padding": lambda content: content + bytes(100_000),
    "a signature": lambda content: content + random.Random(0).randbytes(400),
    "a cut end": lambda content: content[:-400],
}


@pytest.mark.parametrize("edit", EDITS)
def test_small_edits_make_near_copies(edit):
    contents = [make_pe(seed, size=40_000) for seed in range(10)]
    samples = [sample_of(each) for each in (*contents, *map(EDITS[edit], contents))]
    assert near_copies.clusters(samples).tolist() == 2 * list(range(10))


def test_variants_and_small_similar_files_are_no_near_copies(tmp_path):
    for data in write_families(tmp_path / "families"), write_corpus(tmp_path / "small", 200, 1024):
        samples = load_corpus(data).samples
        assert len(group_near_copies(samples)) == len(samples)
        assert split(samples, 0) == split_file_by_file(samples, 0)


@given(st.integers(0, 999))
def test_the_search_by_bands_finds_what_comparing_all_pairs_does(seed):
    rng = np.random.default_rng(seed)
    sketches = rng.integers(1, 256, (8, 64), np.uint8)[rng.integers(8, size=30)]
    sketches[rng.random(sketches.shape) < 0.06] ^= 85
    near = (sketches[:, None] != sketches).sum(2) <= 7
    assert near_copies.near_any(sketches[:20], sketches[20:]).tolist() == near[:20, 20:].any(1).tolist()
    joined = np.linalg.matrix_power(near, 30)
    samples = [Sample("x", 1, "", "benign", sketch=row.tobytes()) for row in sketches]
    assert near_copies.clusters(samples).tolist() == joined.argmax(1).tolist()


@pytest.mark.parametrize("own_places", [2, 16])
def test_comparisons_grow_linearly_however_alike_the_files_are(own_places, monkeypatch):
    compared, are_near, rng = [], near_copies._are_near, np.random.default_rng(0)
    monkeypatch.setattr(near_copies, "_are_near", lambda a, b: compared.append(len(a)) or are_near(a, b))
    sketches = np.ones((10_000, 64), np.uint8)
    sketches[:, :own_places] = rng.integers(1, 256, (len(sketches), own_places))
    firsts = near_copies.clusters([Sample("x", 1, "", "benign", sketch=row.tobytes()) for row in sketches])
    assert len(set(firsts)) == (1 if own_places == 2 else len(sketches))
    assert sum(compared) <= 128 * len(sketches)


@given(st.lists(st.integers(1, 12), min_size=6, max_size=14), st.integers(0, 9), st.randoms())
def test_near_copies_stay_on_one_side_in_any_order(sizes, seed, rng):
    groups = [copies(n, size, ("benign", "malicious")[n % 2]) for n, size in enumerate(sizes)]
    samples = [each for group in groups for each in group]
    dealt = parts(samples, seed)
    assert all(any(set(group) <= set(part) for part in dealt) for group in groups)
    assert all(len({each.label for each in part}) == 2 for part in dealt)
    assert parts(rng.sample(samples, len(samples)), seed) == dealt


@pytest.mark.parametrize("seed", range(5))
def test_a_huge_group_goes_to_training(seed):
    huge, others = copies(0, 500), [sample_of(make_pe(number)) for number in range(1, 10)]
    train, validation, test = parts(huge + others, seed)
    assert (len(train), len(validation), len(test)) == (505, 2, 2)


def test_a_class_that_is_one_group_still_fills_every_split(caplog):
    samples = copies(0, 50, "malicious") + [each for seed in range(1, 6) for each in copies(seed, 3)]
    assert [Counter(each.label for each in part) for part in parts(samples)] == [
        {"malicious": 30, "benign": 9},
        *2 * [{"malicious": 10, "benign": 3}],
    ]
    assert "near-copies fall on both sides" in caplog.text


def test_near_copies_are_as_old_as_the_oldest():
    samples = [sample_of(make_pe(day), date=day) for day in range(10)]
    late = replace(sample_of(make_pe(0) + b"!"), date=99)
    train, _, test = parts([*samples, late])
    assert late in train and sorted(each.date for each in test) == [8, 9]


def test_inspect_counts_them(tmp_path, cli):
    original = write_corpus(tmp_path, 5) / "benign" / "b000.exe"
    for number in 1, 2:
        original.with_stem(f"copy{number}").write_bytes(near_copy(original.read_bytes(), number))
    result = bytewall.inspect(tmp_path)
    names = [str(original.with_stem(stem)) for stem in ("b000", "copy1", "copy2")]
    assert (result.duplicates, result.near_copies, result.near_copy_groups) == (0, 2, [names])
    assert "Near-copies: 2" in cli("inspect", tmp_path).stdout


def test_a_scan_loads_nothing_for_them(tmp_path):
    model_file.save(detector_of(([b"12345678"], 1)), tmp_path / "model")
    (tmp_path / "file").write_bytes(make_pe(0))
    script = "import sys, bytewall; list(bytewall.scan(*sys.argv[1:])); print(*sys.modules)"
    loaded = subprocess.check_output(
        [sys.executable, "-c", script, tmp_path / "model", tmp_path / "file"], text=True
    )
    assert "bytewall.scanning" in loaded and "near_copies" not in loaded and "sketching" not in loaded


@pytest.mark.parametrize("zipped", [False, True])
def test_a_file_rewritten_at_the_same_size_and_time_is_noticed(tmp_path, zipped):
    path = tmp_path / "file"

    def write(seed):
        if zipped:
            with zipfile.ZipFile(path, "w") as archive:
                archive.writestr("member", make_pe(seed))
        else:
            path.write_bytes(make_pe(seed))
        os.utime(path, (1, 1))

    write(0)
    time.sleep(0.05)  # a file that is fresher than this is always checked
    (sample,) = load_corpus(f"benign={path}").samples
    write(0)
    assert sample.read() == make_pe(0)
    write(1)
    with pytest.raises(bytewall.BytewallError, match=r"has changed|damaged"):
        sample.read()
