"""Small, harmless imitations of PE files. They have no entry point or imports, so nothing can run them."""

import random
import struct
from pathlib import Path

MARKERS = {"benign": b"plain sailing all day. ", "malicious": b"\xde\xad\xbe\xef<<STAND-IN MARK>>"}
HEADER_START = 128
HEADERS_SIZE = 512

_REGISTERS = (0, 1, 2, 3, 6, 7)  # all but the stack and frame pointers
_ARITHMETIC = (0x01, 0x03, 0x09, 0x21, 0x29, 0x2B, 0x31, 0x33, 0x39, 0x85, 0x89, 0x8B)


def make_pe(
    seed: int,
    *,
    size: int = 4096,
    bits: int = 32,
    marker: bytes = b"",
    disarmed: bool = False,
    code: bytes | None = None,
    timestamp: int = 0,
) -> bytes:
    """Exactly `size` bytes (1024 or more): headers, `.text` (`code`, or made up), and `.data`.

    The first half of `.data` repeats `marker`; the rest is random letters.
    """
    rng = random.Random(seed)
    text_size = max(256, (size - HEADERS_SIZE) // 1024 * 512) if code is None else len(code)
    data_size = size - HEADERS_SIZE - text_size
    text = _make_code(rng, text_size, bits) if code is None else code
    marked = (marker * (data_size // max(len(marker), 1)))[: data_size // 2]
    letters = rng.randbytes(data_size - len(marked)).translate(bytes(97 + byte % 26 for byte in range(256)))
    return _make_headers(text_size, data_size, bits, disarmed, timestamp) + text + marked + letters


def write_corpus(
    folder: Path, per_class: int = 30, size: int = 4096, *, seed: int = 0, bits: int = 32
) -> Path:
    """Write `benign/` and `malicious/`, which differ by their marker. Returns `folder`."""
    folder = Path(folder)
    for offset, (label, marker) in enumerate(MARKERS.items()):
        (folder / label).mkdir(parents=True, exist_ok=True)
        for number in range(per_class):
            content = make_pe(seed * 1_000_000 + 2 * number + offset, size=size, bits=bits, marker=marker)
            (folder / label / f"{label[0]}{number:03}.exe").write_bytes(content)
    return folder


def _make_headers(text_size: int, data_size: int, bits: int, disarmed: bool, timestamp: int) -> bytes:
    machine, magic, optional_size = (0x14C, 0x10B, 224) if bits == 32 else (0x8664, 0x20B, 240)
    data_address = 0x1000 + _whole_pages(text_size)
    optional = bytearray(optional_size)
    struct.pack_into("<HBBII", optional, 0, magic, 14, 0, text_size, data_size)
    struct.pack_into("<II", optional, 32, 0x1000, 512)
    struct.pack_into("<II", optional, 56, data_address + _whole_pages(data_size), HEADERS_SIZE)
    struct.pack_into("<H", optional, 68, 0 if disarmed else 3)
    struct.pack_into("<I", optional, optional_size - 132, 16)
    section = struct.Struct("<8sIIII12xI")
    parts = [
        struct.pack("<2s58xI", b"MZ", HEADER_START).ljust(HEADER_START, b"\0"),
        struct.pack("<4sHHI8xHH", b"PE", 0 if disarmed else machine, 2, timestamp, optional_size, 0x102),
        optional,
        section.pack(b".text", text_size, 0x1000, text_size, HEADERS_SIZE, 0x60000020),
        section.pack(b".data", data_size, data_address, data_size, HEADERS_SIZE + text_size, 0xC0000040),
    ]
    return b"".join(parts).ljust(HEADERS_SIZE, b"\0")


def _whole_pages(size: int) -> int:
    return -(-size // 0x1000) * 0x1000


def _make_code(rng: random.Random, size: int, bits: int) -> bytes:
    functions = [_make_function(rng, bits) for _ in range(min(size // 32, 256))]
    code = bytearray()
    while len(code) + len(function := rng.choice(functions)) <= size:
        code += function
    return bytes(code.ljust(size, b"\xcc"))


def _make_function(rng: random.Random, bits: int) -> bytes:
    saved = rng.sample((3, 6, 7), rng.randint(1, 3))
    prologue = (b"\x55\x8b\xec" if bits == 32 else b"\x55\x48\x8b\xec") + bytes(0x50 + each for each in saved)
    body = b"".join(_make_instruction(rng) for _ in range(rng.randint(4, 16)))
    return prologue + body + bytes(0x58 + each for each in reversed(saved)) + b"\x5d\xc3"


def _make_instruction(rng: random.Random) -> bytes:
    first, second = rng.choices(_REGISTERS, k=2)
    kind = rng.random()
    if kind < 0.5:
        return bytes([rng.choice(_ARITHMETIC), 0xC0 | first << 3 | second])
    if kind < 0.7:  # mov between a register and a local variable
        return bytes([rng.choice((0x89, 0x8B)), 0x45 | first << 3, 256 - 4 * rng.randint(1, 16)])
    if kind < 0.8:  # mov register, constant
        return struct.pack("<BI", 0xB8 + first, rng.randrange(4096))
    if kind < 0.9:  # add or sub register, constant
        return bytes([0x83, rng.choice((0xC0, 0xE8)) | first, rng.randrange(1, 64)])
    return struct.pack("<Bi", 0xE8, rng.randrange(-256, 256))  # call


def near_copy(content: bytes, number: int) -> bytes:
    """The same imitation with another timestamp."""
    at = HEADER_START + 8
    return content[:at] + struct.pack("<I", number) + content[at + 4 :]
