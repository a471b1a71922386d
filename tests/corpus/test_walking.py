import gzip
import io
import os
import struct
import subprocess
import sys
import tarfile
import tracemalloc

import pytest
import pyzipper
from hypothesis import given
from hypothesis import strategies as st

from bytewall.corpus.files.containers import tars
from bytewall.corpus.files.locations import Memory
from bytewall.corpus.files.unpacking import unpack
from bytewall.corpus.files.walking import walk
from bytewall.corpus.options import MEBIBYTE, ReadOptions
from tests.corpus.packing import WRAPPERS, tarred, walked, write, write_all, zipped
from tests.imitations import make_pe

PE = make_pe(0)


def contents_of(packed, chunk_size=1000):
    entries = list(unpack("p", Memory(packed), len(packed), ReadOptions()))
    return [chunks for entry in entries if (chunks := list(entry.chunks(chunk_size)))]


@pytest.mark.parametrize("outer", WRAPPERS)
def test_any_wrapper_may_hold_any_other(tmp_path, outer):
    for inner in WRAPPERS.values():
        outcomes = walked(write(tmp_path / "f", WRAPPERS[outer](inner(PE))))
        assert list(filter(None, outcomes.values())) == [PE]


@given(st.lists(st.sampled_from(list(WRAPPERS)), max_size=4), st.binary(max_size=999), st.integers(1, 5000))
def test_chunks_are_whole_and_add_up_to_the_content(layers, tail, size):
    packed = content = PE + tail
    for layer in layers:
        packed = WRAPPERS[layer](packed)
    assert contents_of(packed, size) == [[content[at : at + size] for at in range(0, len(content), size)]]


def test_order_is_sorted_and_entries_outlive_the_walk(tmp_path):
    large = make_pe(1, size=70_000)
    write_all(tmp_path, {"b/z": PE, "c": large, "b/y.zip": zipped({"2": PE, "1": large}), "a": b""})
    entries = list(walk([tmp_path]))
    assert [(os.path.relpath(entry.path, tmp_path), b"".join(entry.chunks(999))) for entry in entries] == [
        *[("a", b""), ("b/y.zip!1", large), ("b/y.zip!2", PE), ("b/z", PE), ("c", large)]
    ]


def test_pipes_devices_loops_and_missing_paths_are_named(tmp_path):
    root = write_all(tmp_path / "d", {"file": PE})
    os.mkfifo(root / "pipe")
    for name, target in {"loop": root, "self": "self", "dangling": "gone", "link": "file"}.items():
        (root / name).symlink_to(target)
    outcomes = walked(root)
    assert outcomes.pop("d/file") == outcomes.pop("d/link") == PE
    causes = {
        "d/dangling": "no such file",
        "d/loop": "link loop",
        "d/pipe": "a pipe",
        "d/self": "symbolic links",
    }
    assert outcomes.keys() == causes.keys()
    assert all(cause in outcomes[name] for name, cause in causes.items())
    assert [problem.kind for problem in walk([os.devnull, root / "gone"])] == ["unreadable", "missing"]


def test_links_in_a_tar_are_not_followed(tmp_path):
    target = write(tmp_path / "outside", PE)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(target)
        archive.addfile(link)
    assert "a link" in walked(tmp_path / "a.tar")["a.tar!link"]


@pytest.mark.parametrize(("piped", "path"), [(PE, "-"), (gzip.compress(PE), "-"), (zipped({"x": PE}), "-!x")])
def test_standard_input(monkeypatch, piped, path):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
    (entry,) = walk(["-"])
    assert (entry.path, list(entry.chunks(3000))) == (path, [PE[:3000], PE[3000:]])


def test_passwords(tmp_path):
    archive = write(tmp_path / "a.zip", zipped({"x": PE}, "secret"))
    assert "--password" in walked(archive)["a.zip!x"]
    assert walked(archive, ReadOptions(password="secret")) == {"a.zip!x": PE}


@pytest.mark.parametrize("wrapper", WRAPPERS)
def test_a_cut_archive_never_passes_for_whole(tmp_path, wrapper):
    packed = WRAPPERS[wrapper](PE)
    outcomes = walked(write(tmp_path / "f", packed[: min(len(packed) - 10, 3000)]))
    assert any("damaged" in outcome for outcome in outcomes.values() if isinstance(outcome, str))
    assert not any(isinstance(outcome, bytes) and outcome for outcome in outcomes.values())


def test_a_bad_tar_header_is_not_taken_for_the_end(tmp_path):
    packed = bytearray(tarred({"a": PE, "b": PE}))
    packed[512 + len(PE)] ^= 1
    outcomes = walked(write(tmp_path / "f", packed))
    assert outcomes["f!a"] == PE
    assert "damaged" in outcomes["f"]


def test_an_oversized_file_is_refused_and_its_neighbours_are_read(tmp_path):
    large = PE + bytes(20 * MEBIBYTE)
    files = {"plain": large, "gz": gzip.compress(large), "zip": zipped({"large": large, "small": PE})}
    outcomes = walked(write_all(tmp_path / "d", files), ReadOptions(max_file_mb=1, max_expansion=10))
    assert outcomes.pop("d/zip!small") == PE
    assert len(outcomes) == 3
    assert all("--max-file-mb" in outcome for outcome in outcomes.values())


@pytest.mark.parametrize("wrapper", ["zip", "gzip"])
def test_expansion_is_limited_across_layers(tmp_path, wrapper):
    member = WRAPPERS[wrapper](PE + bytes(MEBIBYTE // 2))
    bomb = write(tmp_path / "f", tarred({str(number): member for number in range(200)}, "xz"))
    outcomes = list(walked(bomb, ReadOptions(max_file_mb=1)).values())
    assert "--max-expansion" in outcomes[-1]
    assert len(outcomes) < 20


def test_nesting_is_limited(tmp_path):
    packed = PE
    for _ in range(17):
        packed = zipped({"x": packed})
    (outcome,) = walked(write(tmp_path / "f", packed)).values()
    assert "--max-nesting" in outcome
    assert list(walked(tmp_path / "f", ReadOptions(max_nesting=17)).values()) == [PE]


@pytest.mark.parametrize("wrapper", ["none", "zlib", "zip", "tgz"])
def test_large_files_stream_in_bounded_memory(tmp_path, monkeypatch, wrapper):
    monkeypatch.setattr(tars, "_LARGEST_HELD", MEBIBYTE)
    pack = (WRAPPERS | {"none": bytes, "tgz": lambda content: tarred({"x": content}, "gz")})[wrapper]
    path = write(tmp_path / "f", pack(PE + bytes(32 * MEBIBYTE)))
    tracemalloc.start()
    total = sum(len(chunk) for entry in walk([path]) for chunk in entry.chunks(MEBIBYTE))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert total == len(PE) + 32 * MEBIBYTE
    assert peak < 10 * MEBIBYTE


def test_a_zip_member_that_lies_about_its_size_is_not_unpacked_whole(tmp_path):
    packed = bytearray(zipped({"x": bytes(140 * MEBIBYTE)}, compression=pyzipper.ZIP_BZIP2))
    struct.pack_into("<I", packed, packed.rindex(b"PK\x01\x02") + 24, 100)
    tracemalloc.start()
    outcomes = walked(write(tmp_path / "f", packed))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert "damaged" in outcomes["f!x"]
    assert peak < 128 * MEBIBYTE


def test_scanning_needs_no_heavy_import():
    heavy = {"numpy", "pandas", "pyarrow", "pefile", "iced_x86", "pyzipper", "torch"}
    code = f"import sys; from bytewall.corpus.files import pe, walking; print({heavy} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "set()\n"
