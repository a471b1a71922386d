import json
import random
import zipfile
from collections import Counter

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import bytewall
from bytewall.rules.extraction import keys_of
from bytewall.rules.goodware import BUNDLED
from bytewall.rules.goodware.bloom import filter_of, holds
from bytewall.rules.goodware.counting import KeyCounter
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.strings import Strings
from tests.corpus.packing import write
from tests.rules.families import variant, words

RUNTIME = b"".join(words(random.Random("another runtime"), 200)) + random.Random(1).randbytes(8000)


def test_a_filter_holds_its_keys_and_few_others():
    keys = np.random.default_rng(0).integers(2**64, size=100_000, dtype=np.uint64)
    words = filter_of(keys[:50_000])
    assert holds(words, keys[:50_000]).all() and holds(words, keys[50_000:]).mean() < 0.008


@given(st.lists(st.lists(st.integers(1, 12), max_size=30)), st.integers(1, 14), st.integers(1, 3))
def test_a_counter_is_exact_until_it_is_full_and_never_invents(batches, capacity, least):
    counter, plain = KeyCounter(capacity), Counter(key for batch in batches for key in batch)
    for batch in batches:
        counter.add(np.array(batch, np.uint64) << np.uint64(8))
    kept, due = set((counter.keys(least) >> np.uint64(8)).tolist()), {k for k in plain if plain[k] >= least}
    assert kept == due if len(plain) <= capacity else kept <= due and counter.forgotten
    assert len(counter.keys()) == min(capacity, len(plain))


def test_a_full_counter_keeps_the_commonest():
    counter, rng = KeyCounter(100), np.random.default_rng(0)
    common = rng.integers(2**56, size=20, dtype=np.uint64) << np.uint64(8)
    for _ in range(50):
        counter.add(np.append(common, rng.integers(2**64, size=30, dtype=np.uint64)))
    assert set((counter.keys(2) >> np.uint64(8)).tolist()) == set((common >> np.uint64(8)).tolist())


def test_the_bundled_set_knows_the_common_runtimes_and_is_small():
    known = [
        b"GetProcAddress",
        b"Mingw-w64 runtime failure:",
        b"runtime.gcBgMarkWorker",
        b"System.Runtime.CompilerServices",
        b"NullsoftInst",
        b"pyi-runtime-tmpdir",
        b"Unterminated string starting at",
    ]
    bundled = Goodware.load([BUNDLED])
    assert bundled.knows(keys_of(Strings.of(known))).all()
    assert bundled.knows(keys_of(Strings.of([b"word %06d of none" % n for n in range(9999)]))).mean() < 0.04
    assert BUNDLED.stat().st_size <= 25_000_000


def test_a_set_of_ones_own_keeps_a_runtime_out_of_the_rules(cli, tmp_path):
    with zipfile.ZipFile(write(tmp_path / "clean" / "tools.zip", b""), "w") as archive:
        archive.writestr("tool.exe", variant(20, 0, extra=RUNTIME))
    write(tmp_path / "clean" / "notes.txt", b"not a program")
    made = json.loads(cli("goodware", tmp_path / "clean", "--out", tmp_path / "own", "--json").stdout)
    assert (made["files"], made["not_pe"], made["forgotten"], made["skipped"]) == (1, 1, 0, [])
    assert RUNTIME[:9] not in (tmp_path / "own").read_bytes()

    sample, stranger = write(tmp_path / "sample", variant(1, 0, extra=RUNTIME)), variant(22, 0, extra=RUNTIME)
    for goodware, flagged in (None, [True, True]), ([tmp_path / "own"], [True, False]):
        detector = bytewall.train(sample, family="one", goodware=goodware).detector
        relative = variant(1, 0, extra=RUNTIME[::-1] if goodware else RUNTIME)
        assert (detector.score([relative, stranger]) >= detector.threshold).tolist() == flagged


@pytest.mark.parametrize(("source", "cause"), [("missing", "no such file"), ("text", "no PE file")])
def test_a_set_needs_programs(tmp_path, source, cause):
    write(tmp_path / "text", b"not a program")
    with pytest.raises(bytewall.BytewallError, match=cause):
        bytewall.goodware(tmp_path / source, tmp_path / "set")
    assert not (tmp_path / "set").exists()


def test_a_file_that_is_no_set_is_refused(tmp_path):
    sample = write(tmp_path / "sample", variant(1, 0))
    bytewall.train(sample, tmp_path / "model", family="one")
    for other in sample, tmp_path / "model":
        with pytest.raises(bytewall.BytewallError, match="not a goodware set"):
            bytewall.train(sample, family="one", goodware=other)
