import gzip
import hashlib
import struct

import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall import BytewallError, ReadOptions, scan
from bytewall.corpus.files import pe
from bytewall.corpus.files.layout import HeaderWatch
from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import Indexer
from bytewall.detectors.readings import CHUNK_BYTES
from tests.corpus.packing import write
from tests.imitations import HEADER_START, make_pe
from tests.scanning.exact import detector_of
from tests.scanning.programs import BROKEN, WITHOUT_PADDING, with_header_at


@pytest.mark.parametrize("case", BROKEN)
def test_a_broken_program_is_an_error_unless_it_is_detected(tmp_path, case):
    content, cause = BROKEN[case]
    path = write(tmp_path / "f", content)
    (missed,), (detected,) = scan(detector_of(), path), scan(detector_of(content), path)
    assert (missed.verdict, missed.score, detected.verdict) == ("error", -1, "malicious")
    assert cause in missed.error


def test_a_program_that_lacks_only_padding_is_whole(tmp_path):
    assert [each.verdict for each in scan(detector_of(), write(tmp_path / "f", WITHOUT_PADDING))] == [
        "benign"
    ]


@pytest.mark.parametrize("start", [65_408, 65_536, 2**20 - 5, CHUNK_BYTES - 2, CHUNK_BYTES - 300, 9_000_000])
def test_a_far_header_is_scanned_and_indexed(tmp_path, start):
    armed, disarmed = (with_header_at(start, disarmed=choice) for choice in (False, True))
    write(tmp_path / "a", armed), write(tmp_path / "b", gzip.compress(disarmed, 1))
    assert [each.verdict for each in scan(detector_of(armed), tmp_path)] == ["malicious", "benign"]
    contents = Indexer(ReadOptions(), accept_opcodes=False).index(walk(tmp_path))
    assert [each.digest for each in contents] == [hashlib.sha256(disarmed).hexdigest()] * 2


def test_a_far_pointer_to_no_header_is_refused(tmp_path):
    write(tmp_path / "a", with_header_at(CHUNK_BYTES + 99).replace(b"PE\0\0", b"NE\0\0"))
    write(tmp_path / "b", with_header_at(CHUNK_BYTES + 99)[:CHUNK_BYTES])
    cause = "not a PE file: it starts with MZ, but has no PE header"
    assert [each.error for each in scan(detector_of(), tmp_path)] == [cause] * 2


def test_the_mask_depends_on_the_head_alone():
    near, far = with_header_at(pe.HEADER_LIMIT - 1), with_header_at(pe.HEADER_LIMIT)
    assert pe.disarmed_offsets(near) == pe.disarmed_offsets(near[: pe.HEAD_SIZE]) != []
    assert pe.disarmed_offsets(far) == []


@given(st.integers(0, 600), st.integers(64, 300), st.integers(0, 700))
def test_chunks_give_the_same_answers_as_the_whole(length, size, pointer):
    for start in HEADER_START, pointer:
        content = (make_pe(0)[:60] + struct.pack("<I", start) + make_pe(0)[64:])[:length]
        whole, pieces, disarmed = HeaderWatch(), HeaderWatch(), b""
        whole.feed(content)
        for at in range(0, length, size):
            pieces.feed(content[at : at + size])
            disarmed += pieces.disarmed(content[at : at + size])
        assert bool(pieces.refusal()) == bool(pe.refusal(content))
        assert (pieces.layout, whole.refusal()) == (whole.layout, pe.refusal(content))
        assert pieces.refusal() or disarmed == whole.disarmed(content)


@pytest.mark.parametrize("given", [b"MZ...", bytearray(b"MZ"), [b"MZ..."], 7, None])
def test_only_paths_are_scanned(given):
    with pytest.raises(BytewallError, match=r"scan takes paths, not .*Scanner"):
        list(scan(detector_of(), given))
