import functools
import random

import iced_x86
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bytewall.corpus.files import pe
from bytewall.corpus.files.instructions import decode, mnemonic_names
from tests.imitations import HEADER_START, HEADERS_SIZE, make_pe
from tests.scanning import programs

PE = make_pe(0)
OPTIONAL_HEADER = HEADER_START + 24
SECTION_TABLE = OPTIONAL_HEADER + 224
patched = functools.partial(programs.patched, PE)


@pytest.mark.parametrize(
    ("head", "cause"),
    [
        (b"", "empty"),
        (b"hello\n", "text"),
        (b"00000000: 4d5a 9000 0300 0000 0400 0000 ffff 0000  MZ..\n", "text dump"),
        (PE.hex().encode(), "text dump"),
        (b"\x7fELF\x02", "ELF"),
        (b"\0" * 100, "does not start with MZ"),
        (PE[:100], "no PE header"),
        (PE[: HEADER_START + 10], "cut short"),
        (patched(60, "<I", pe.LOADER_LIMIT), "no PE header"),
    ],
    ids=range(9),
)
def test_refusals_name_the_cause(head, cause):
    assert cause in pe.refusal(head)


@pytest.mark.parametrize("bits", [32, 64])
def test_disarmed_offsets_are_the_fields_that_pefile_reads(bits):
    data = make_pe(0, bits=bits)
    headers = pe.parse_headers(data)
    machine = headers.FILE_HEADER.get_field_absolute_offset("Machine")
    subsystem = headers.OPTIONAL_HEADER.get_field_absolute_offset("Subsystem")
    assert pe.disarmed_offsets(data) == [machine, machine + 1, subsystem, subsystem + 1]
    assert pe.disarmed_offsets(data[: subsystem + 1]) == [machine, machine + 1, subsystem]
    assert pe.disarmed_offsets(b"ZM" + data[2:]) == []


def test_the_last_allowed_header_has_its_fields_in_the_head():
    head = programs.with_header_at(pe.HEADER_LIMIT - 1)[: pe.HEAD_SIZE]
    assert pe.refusal(head) is None
    assert len(pe.disarmed_offsets(head)) == 4


def test_sections_are_clipped_to_the_file():
    assert pe.sections(PE[:3000]) == [
        pe.Section(".text", 512, 2048, True),
        pe.Section(".data", 2048, 3000, False),
    ]
    assert pe.sections(PE[:200]) == pe.sections(b"") == []


@pytest.mark.parametrize("disarmed", [False, True])
@pytest.mark.parametrize(("bits", "names"), [(32, "push dec mov call ret"), (64, "push mov call ret")])
def test_a_known_function_is_decoded_by_the_bitness_of_its_file(bits, names, disarmed):
    function = bytes.fromhex("55 488bec e801020304 c3").ljust(512, b"\0")
    code = decode(make_pe(0, bits=bits, code=function, disarmed=disarmed))
    assert code.bitness == bits
    assert [mnemonic_names()[number] for number in code.mnemonics] == names.split()
    assert (code.offsets[-2:] - HEADERS_SIZE).tolist() == [4, 9]


@given(st.integers(0, 1000), st.sampled_from([32, 64]), st.binary(max_size=60))
def test_decoding_agrees_with_reading_each_instruction(seed, bits, junk):
    body = junk + make_pe(seed, bits=bits)[512:2048]
    expected = [
        (each.ip, each.len, each.mnemonic, each.flow_control)
        for each in iced_x86.Decoder(bits, body, ip=HEADERS_SIZE)
        if not each.is_invalid
    ]
    code = decode(make_pe(0, bits=bits, code=body))
    assert list(zip(code.offsets, code.lengths, code.mnemonics, code.flow, strict=True)) == expected


def test_overlapping_sections_are_decoded_once():
    code = decode(patched(SECTION_TABLE + 40 + 16, "<II12xI", 1536, 512, 0x60000020))
    assert np.array_equal(code.offsets, decode(PE).offsets)


def test_a_section_starts_where_the_loader_puts_it():
    shifted = patched(SECTION_TABLE + 20, "<I", 515)
    assert pe.sections(shifted)[0].start == 512
    assert np.array_equal(decode(shifted).offsets[:100], decode(PE).offsets[:100])


def arm64_code():
    """Functions of loads, stores, moves, additions and calls."""
    body = [(0xF9400000, 0x3FFF), (0xF9000000, 0x3FFF), (0xAA0003E0, 0x1F001F), (0x91000000, 0x3FFF)]
    body += [(0x94000000, 0xFFF), (0x52800000, 0x3FF)]
    rng, words = random.Random(0), []
    for _ in range(60):
        middle = [fixed | rng.getrandbits(32) & free for fixed, free in rng.choices(body, k=12)]
        words += [0xA9BF7BFD, 0x910003FD, *middle, 0xA8C17BFD, 0xD65F03C0]
    return np.array(words, "<u4").tobytes()


def test_x86_in_entries_of_one_length_is_still_code():
    thunks = b"".join(b"\xff\x25" + (4 * number).to_bytes(4, "little") + b"\x90\x90" for number in range(128))
    assert len(decode(make_pe(0, code=thunks, disarmed=True)).offsets) == 3 * 128


UNUSABLE = {
    "disarmed ARM64": make_pe(0, size=8192, bits=64, code=arm64_code(), disarmed=True),
    "ARM64 marked as x64": make_pe(0, size=8192, bits=64, code=arm64_code()),
    "packed": make_pe(0, code=random.Random(0).randbytes(2048)),
    "not code": make_pe(0, code=b"\xff" * 512),
    "ARM64": patched(HEADER_START + 4, "<H", 0xAA64),
    "resources only": patched(SECTION_TABLE + 36, "<I", 0x40000040),
    ".NET": patched(OPTIONAL_HEADER + 96 + 14 * 8, "<II", 0x1000, 72)[:528] + b"\x01\0\0\0" + PE[532:],
    "cut short": PE[:300],
}


@pytest.mark.parametrize("case", UNUSABLE)
def test_files_without_usable_code(case):
    assert decode(UNUSABLE[case]) is None
