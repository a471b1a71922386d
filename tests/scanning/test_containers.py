import bz2
import gzip
import hashlib
import io
import lzma
import random
import struct
import sys
import tarfile
import zipfile
import zlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bytewall import ReadOptions, scan
from bytewall.corpus.files import walking
from bytewall.corpus.files.streams import zstd
from bytewall.corpus.indexing import Indexer
from bytewall.detectors.readings import CHUNK_BYTES
from tests.corpus.packing import WRAPPERS, tarred, write, zipped
from tests.imitations import HEADER_START, make_pe
from tests.scanning.exact import detector_of
from tests.scanning.programs import patched

GOOD, OTHER, BAD = make_pe(0), make_pe(1, size=3000, bits=64), make_pe(2, size=2500)
NOISE = random.Random(0).randbytes(100_000)
PACKERS = WRAPPERS | {
    "zip": lambda content: zipped({"x": content}),
    "tar": lambda content: tarred({"x": content}),
    "tgz": lambda content: tarred({"x": content}, "gz"),
    "txz": lambda content: tarred({"x": content}, "xz"),
}


@pytest.fixture(scope="module")
def verdicts_on(tmp_path_factory):
    path = tmp_path_factory.mktemp("containers") / "f"

    def run(content, **options):
        found = scan(detector_of(BAD), write(path, content), read_options=ReadOptions(**options))
        return [(each.path.removeprefix(f"{path.parent}/"), each.error or each.verdict) for each in found]

    return run


def outcomes(verdicts):
    return [outcome for _, outcome in verdicts]


def standard_zip(members, prefix=b"", comment=b"", seekable=True, zip64=False):
    class Pipe(io.BytesIO):
        def seek(self, *arguments):
            raise OSError

    buffer = io.BytesIO(prefix) if seekable else Pipe()
    with zipfile.ZipFile(buffer, "a" if prefix else "w", zipfile.ZIP_DEFLATED) as archive:
        archive.comment = comment
        for name, content in members.items():
            with archive.open(name, "w", force_zip64=zip64) as member:
                member.write(content)
    return buffer.getvalue()


def with_resource(content, kind=10):
    """A program whose data section starts with a resource directory of one entry."""
    offset, address, at = 1024, 0x2000, 96
    steps = (kind, 1 << 31 | 24), (1, 1 << 31 | 48), (1033, 72)
    tree = b"".join(struct.pack("<14xHII", 1, *step) for step in steps)
    tree += struct.pack("<II16x", address + at, len(content))
    program = bytearray(make_pe(3, size=offset + at + len(content) + 9000, code=b"\xc3" * 512))
    program[offset : offset + at + len(content)] = tree + content
    struct.pack_into("<II", program, HEADER_START + 24 + 96 + 2 * 8, address, at + len(content))
    return bytes(program)


def test_a_self_extractor_is_scored_and_so_are_its_members(verdicts_on):
    found = verdicts_on(GOOD + zipped({"a.exe": BAD, "b.exe": OTHER, "c.txt": b"words"}))
    assert found == [
        *[("f", "benign"), ("f!a.exe", "malicious")],
        *[("f!b.exe", "benign"), ("f!c.txt", "not a PE file: text")],
    ]


@pytest.mark.parametrize("packer", PACKERS)
@pytest.mark.parametrize(("before", "after"), [(b"", b""), (NOISE[:777], b""), (b"", NOISE)], ids=range(3))
def test_any_container_is_found_anywhere_in_an_overlay(verdicts_on, packer, before, after):
    assert outcomes(verdicts_on(GOOD + before + PACKERS[packer](BAD) + after)) == ["benign", "malicious"]


@pytest.mark.parametrize("first", PACKERS)
def test_any_container_may_follow_any_other(verdicts_on, first):
    for second in PACKERS.values():
        for contents in (GOOD, BAD), (BAD, GOOD):
            found = outcomes(verdicts_on(PACKERS[first](contents[0]) + second(contents[1])))
            assert sorted(set(found)) == ["benign", "malicious"]


@pytest.mark.parametrize("packer", PACKERS)
def test_data_after_a_container_is_scanned_or_reported(verdicts_on, packer):
    packed = PACKERS[packer](GOOD)
    assert outcomes(verdicts_on(packed + bytes(70_000))) == ["benign"]
    assert outcomes(verdicts_on(packed + BAD)) == ["benign", "malicious"]
    stray = "5 bytes that belong to no member or stream"
    assert outcomes(verdicts_on(packed + b"words")) == ["benign", stray]
    assert outcomes(verdicts_on(packed + NOISE + zipped({"x": BAD})))[:2] == ["benign", "malicious"]


def container_around(inner):
    layer = st.sampled_from(sorted(PACKERS)).map(PACKERS.get)
    beside = st.sampled_from([GOOD, OTHER]).flatmap(
        lambda program: st.just(program) | layer.map(lambda pack: pack(program))
    )
    neighbours = st.lists(beside, max_size=2).map(b"".join)
    wrapped = st.builds(lambda pack, content: pack(content), layer, inner)
    return wrapped | st.builds(lambda *parts: b"".join(parts), neighbours, inner, neighbours)


@settings(max_examples=300)
@given(st.recursive(st.just(BAD), container_around, max_leaves=12))
def test_no_nesting_or_concatenation_hides_a_detected_file(verdicts_on, content):
    assert "malicious" in outcomes(verdicts_on(content, max_nesting=30))
    assert set(outcomes(verdicts_on(content, max_nesting=2))) != {"benign"}


def hidden_in_a_tar_header():
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode="w") as archive:
        member = tarfile.TarInfo("x")
        member.size, member.pax_headers = len(GOOD), {"comment": "#" * len(gzip.compress(BAD))}
        archive.addfile(member, io.BytesIO(GOOD))
    return buffer.getvalue().replace(member.pax_headers["comment"].encode(), gzip.compress(BAD))


def hidden_in_an_extra_field():
    member = zipfile.ZipInfo("x")
    member.extra = struct.pack("<HH", 0x7777, len(gzip.compress(BAD))) + gzip.compress(BAD)
    return standard_zip({member: GOOD})


def hidden_in_a_gzip_header():
    plain, hidden = gzip.compress(GOOD), zlib.compress(BAD)
    return plain[:3] + b"\4" + plain[4:10] + struct.pack("<H", len(hidden)) + hidden + plain[10:]


def in_the_last_section(content):
    program = make_pe(3, size=8000)
    return program[: -len(content) - 300] + content + bytes(300)


HIDING_PLACES = {
    "a member named like a folder": zipped({"a": GOOD, "x/": BAD}),
    "a zip's comment": standard_zip({"x": GOOD}, comment=zipped({"y": BAD})),
    "a zip's extra field": hidden_in_an_extra_field(),
    "a tar's header": hidden_in_a_tar_header(),
    "a gzip header": hidden_in_a_gzip_header(),
    "a tar whose first name starts with MZ": tarred({"MZ.exe": BAD}),
    "a zip whose offsets count from the program's start": standard_zip({"x": BAD}, prefix=GOOD),
    "a zip that was written to a pipe": GOOD + standard_zip({"x": BAD}, seekable=False) + NOISE,
    "a zip64": GOOD + standard_zip({"x": BAD}, zip64=True),
    "a zip with an odd name": GOOD + zipped({"\1": BAD}),
    "a program between others": GOOD + BAD + OTHER,
    "streams that join": b"".join(map(gzip.compress, [GOOD, BAD, b"words"])),
    "a program's own data": GOOD + zlib.compress(NOISE + zipped({"x": BAD})),
    "a resource": with_resource(BAD),
    "a zipped resource": with_resource(zipped({"x": BAD, "y": b"words"})),
    "the last section": in_the_last_section(zipped({"x": BAD})),
    "a section that claims the overlay": patched(GOOD, 432, "<I", 60_000)
    + gzip.compress(BAD).ljust(60_000, b"\0"),
    "a comment that claims the next archive": GOOD
    + zipped({"x": GOOD})[:-2]
    + b"\x09\0"
    + gzip.compress(BAD),
    "a program that is cut short": GOOD[:3000] + zipped({"x": BAD}),
}


@pytest.mark.parametrize("place", HIDING_PLACES)
@pytest.mark.parametrize("outer", [bytes, gzip.compress, PACKERS["zip"], PACKERS["tgz"]], ids=range(4))
def test_hiding_places(verdicts_on, place, outer):
    found = outcomes(verdicts_on(outer(HIDING_PLACES[place])))
    assert set(found) - {"benign"} == {"malicious"}


def unlisted_member():
    both, first = zipped({"a": GOOD, "b": BAD}), zipped({"a": GOOD})
    start = both.index(b"PK\1\2")
    directory = bytearray(first[first.index(b"PK\1\2") :])
    struct.pack_into("<I", directory, len(directory) - 6, start)
    return both[:start] + directory


def understated(compression):
    packed = bytearray(zipped({"x": GOOD + BAD}, compression=compression))
    entry = packed.rindex(b"PK\1\2")
    struct.pack_into("<I", packed, entry + 16, zlib.crc32(GOOD))
    struct.pack_into("<I", packed, entry + 24, len(GOOD))
    return packed


def data_after_a_members_stream():
    stream = zlib.compress(GOOD, wbits=-15) + BAD
    packed = bytearray(zipped({"x": stream}, compression=0))
    entry = packed.rindex(b"PK\1\2")
    struct.pack_into("<H4xIII", packed, entry + 10, 8, zlib.crc32(GOOD), len(stream), len(GOOD))
    return packed


UNREADABLE = {
    "no directory": GOOD + zipped({"x": BAD})[:-30],
    "password": GOOD + zipped({"x": BAD}, "secret"),
    "incorrect data check": GOOD + gzip.compress(BAD)[:-8] + bytes(8),
    "bzip2 stream is cut short": GOOD + bz2.compress(BAD)[:-40],
    "xz stream is cut short": GOOD + lzma.compress(BAD)[:-40],
    "7z data": GOOD + b"7z\xbc\xaf\x27\x1c\0\4" + struct.pack("<I", zlib.crc32(NOISE[:20])) + NOISE,
    "RAR data": GOOD + NOISE + b"Rar!\x1a\x07\0\0\0\x73" + NOISE,
    "CAB data": with_resource(b"MSCF".ljust(24, b"\0") + b"\3\1" + NOISE),
    "zstd stream is cut short": GOOD + zstd.compress(BAD + NOISE * 3)[:-40],
    "belong to no member": unlisted_member(),
    "holds more than": data_after_a_members_stream(),
    "too many magic numbers": GOOD + b"MZ" * 100_000,
}


@pytest.mark.parametrize("cause", UNREADABLE)
def test_what_cannot_be_read_is_an_error(verdicts_on, cause):
    assert any(cause in outcome for outcome in outcomes(verdicts_on(UNREADABLE[cause])))


@pytest.mark.parametrize("compression", [0, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2, zipfile.ZIP_LZMA])
def test_a_member_longer_than_declared_is_an_error(verdicts_on, compression):
    assert "holds more than" in verdicts_on(understated(compression))[0][1]


MAGIC = [
    b"PK\3\4",
    b"PK\5\6",
    b"\x1f\x8b\x08",
    b"\x78\x9c",
    b"\xfd7zXZ\0",
    b"BZh9",
    b"MZ",
    b"ustar\0",
    b"MSCF",
    b"7z\xbc\xaf\x27\x1c",
    b"Rar!\x1a\x07",
    b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1",
    b"\x28\xb5\x2f\xfd",
]


@pytest.mark.parametrize("magic", MAGIC)
def test_a_magic_number_alone_is_no_container(verdicts_on, magic):
    for filling in b"", bytes(600), NOISE, b"plain words " * 99:
        for content in GOOD + magic + filling, with_resource(magic + filling), GOOD[: -len(magic)] + magic:
            assert verdicts_on(content) == [("f", "benign")]


def test_a_programs_own_compressed_data_is_no_error(verdicts_on):
    for content in GOOD + zlib.compress(NOISE) * 3, with_resource(zipped({"icon.png": NOISE})):
        assert verdicts_on(content) == [("f", "benign")]


@pytest.mark.parametrize("shift", [-300, -2, 0, 5])
def test_finds_across_chunks(verdicts_on, shift):
    for packer in "zip", "tar", "gzip":
        content = GOOD.ljust(CHUNK_BYTES + shift, b"\1") + PACKERS[packer](BAD)
        assert outcomes(verdicts_on(content)) == ["benign", "malicious"]


def test_embedded_files_count_towards_the_limits(verdicts_on):
    content = BAD
    for _ in range(7):
        content = GOOD + zipped({"x": content})
    assert "--max-nesting" in verdicts_on(content, max_nesting=6)[-1][1]
    assert verdicts_on(content, max_nesting=7)[-1][1] == "malicious"
    bomb = GOOD + zlib.compress(bytes(2**19)) * 50
    assert "--max-expansion" in verdicts_on(bomb, max_file_mb=1, max_expansion=10)[-1][1]


def test_thousands_of_streams_end_to_end(verdicts_on):
    assert outcomes(verdicts_on(zlib.compress(GOOD) * 1500 + zlib.compress(BAD))) == ["benign"] * 1500 + [
        "malicious"
    ]


def test_a_self_extractor_on_standard_input(monkeypatch):
    def piped(content):
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(content)))
        return [each.error or each.verdict for each in scan(detector_of(BAD), "-")]

    assert piped(GOOD + zipped({"x": BAD})) == ["benign", "malicious"]
    monkeypatch.setattr(walking, "LARGEST_IN_MEMORY", 3000)
    assert piped(GOOD) == ["benign"]
    assert "give its path" in piped(GOOD + zipped({"x": BAD}))[1]


def indexed(path):
    indexer = Indexer(ReadOptions(), accept_opcodes=False)
    samples = [content.labelled("benign") for content in indexer.index(walking.walk(path))]
    return [sample.read() for sample in samples], [problem.reason for problem in indexer.problems]


def test_a_labelled_program_is_one_sample_whatever_it_holds(tmp_path):
    for content in GOOD + zipped({"x": BAD}), with_resource(BAD), GOOD[:3000]:
        assert indexed(write(tmp_path / "f", gzip.compress(content))) == ([content], [])


@pytest.mark.parametrize("packer", ["zip", "tar", "tgz", "zlib"])
def test_a_corpus_loses_nothing_that_lies_end_to_end(tmp_path, packer):
    path = write(tmp_path / "f", PACKERS[packer](GOOD) + PACKERS[packer](BAD) + b"words")
    assert indexed(path) == ([GOOD, BAD], ["5 bytes that belong to no member or stream"])


@pytest.mark.parametrize("codec", ["gzip", "xz", "bzip2"])
def test_streams_that_continue_each_other_are_one_file(tmp_path, codec):
    path = write(tmp_path / "f", b"".join(PACKERS[codec](part) for part in (GOOD[:100], b"", GOOD[100:])))
    assert indexed(path) == ([GOOD], [])
    assert [each.sha256 for each in scan(detector_of(), path)] == [hashlib.sha256(GOOD).hexdigest()]
