"""The little that Bytewall needs to know of the PE format."""

import re
from dataclasses import dataclass
from typing import Any

HEAD_SIZE = 65536
HEADER_LIMIT = HEAD_SIZE - 128  # of the header that networks mask, so that both fields lie within the head
LOADER_LIMIT = 2**28  # Windows looks for the header no further

# From the start of the PE signature.
MACHINE_OFFSET = 4
SUBSYSTEM_OFFSET = 92
FILE_HEADER_END = 24

SIGNATURE = b"PE\0\0"
DISARMED_BYTES = tuple(field + byte for field in (MACHINE_OFFSET, SUBSYSTEM_OFFSET) for byte in (0, 1))
HEADER_CUT_SHORT = "not a PE file: its header is cut short"

_CODE_OR_EXECUTE = 0x20 | 0x20000000
_TEXT = re.compile(rb"[^\x00-\x08\x0e-\x1a\x1c-\x1f]*")
_DUMP_LINE = re.compile(
    rb"^(?:[0-9a-f]{6,16}:?(?: +(?:[0-9a-f?]{2}){1,2}){8}|[.\w]+:[0-9a-f]{8}\s|4d ?5a(?: ?[0-9a-f]{2}){14})",
    re.IGNORECASE | re.MULTILINE,
)
_OTHER_FORMATS = {
    b"\x7fELF": "an ELF program",
    b"\xd0\xcf\x11\xe0": "an OLE document",
    b"%PDF": "a PDF document",
}


@dataclass(frozen=True, slots=True)
class Section:
    name: str
    start: int
    stop: int
    executable: bool


def header_pointer(data: bytes, at: int = 0) -> int | None:
    """Where the DOS header at `at` says that the PE header is, counted from there."""
    if not data.startswith(b"MZ", at) or len(data) < at + 64:
        return None
    pointer = int.from_bytes(data[at + 60 : at + 64], "little")
    return pointer if pointer < LOADER_LIMIT else None


def header_start(data: bytes, at: int = 0) -> int | None:
    """`header_pointer`, if the PE signature is there."""
    start = header_pointer(data, at)
    return start if start is not None and data.startswith(SIGNATURE, at + start) else None


def refusal(content: bytes) -> str | None:
    """Why content is not a PE file, or None if it is one. For content in chunks there is `HeaderWatch`."""
    if (start := header_start(content)) is None:
        return describe_other(content)
    return None if len(content) >= start + FILE_HEADER_END else HEADER_CUT_SHORT


def describe_other(head: bytes) -> str:
    """What content without a PE header is instead."""
    if not head:
        return "empty file"
    opening = bytes(head[:2048])
    for magic, description in _OTHER_FORMATS.items():
        if opening.startswith(magic):
            return f"not a PE file: {description}"
    if _TEXT.fullmatch(opening):
        if _DUMP_LINE.search(opening):
            return "not a PE file: a text dump (hex or disassembly); byte models need the program itself"
        return "not a PE file: text"
    if opening.startswith(b"MZ"):
        return "not a PE file: it starts with MZ, but has no PE header"
    return "not a PE file: it does not start with MZ"


def disarmed_offsets(head: bytes) -> list[int]:
    """Offsets of the bytes of Machine and Subsystem, which public sets zero in their malware.

    Empty for a header past `HEADER_LIMIT`, so that the first `HEAD_SIZE` bytes alone decide the mask.
    """
    if (start := header_start(head)) is None or start >= HEADER_LIMIT:
        return []
    return [start + byte for byte in DISARMED_BYTES if start + byte < len(head)]


def parse_headers(data: bytes) -> Any:
    """pefile's view of the headers and the section table, or None if they are malformed."""
    import pefile

    class Headers(pefile.PE):
        def close(self) -> None:
            """pefile runs a full garbage collection here, on every failure; no file is open."""

    if refusal(data):
        return None
    try:
        return Headers(data=bytes(data), fast_load=True)
    except Exception:  # not only PEFormatError: odd headers also end in struct, index and attribute errors
        return None


def header_fields(head: bytes) -> dict[str, int]:
    """The numbers in the file header and the optional header, by name. `parse_headers` is far slower."""
    import pefile

    if (start := header_start(head)) is None:
        return {}
    is_wide = head.startswith(b"\x0b\x02", start + FILE_HEADER_END)
    optional = "__IMAGE_OPTIONAL_HEADER64_format__" if is_wide else "__IMAGE_OPTIONAL_HEADER_format__"
    fields = {"e_lfanew": start}
    for form, at in ("__IMAGE_FILE_HEADER_format__", len(SIGNATURE)), (optional, FILE_HEADER_END):
        header = pefile.Structure(getattr(pefile.PE, form))
        if len(content := head[start + at : start + at + header.sizeof()]) < header.sizeof():
            return {}
        header.__unpack__(content)
        fields |= {name: getattr(header, name) for name, *_ in header.__keys__}
    return fields


def sections(data: bytes) -> list[Section]:
    """The sections that have bytes in the file, in file order. Empty if the headers are malformed."""
    headers = parse_headers(data)
    return sections_of(headers, len(data)) if headers else []


def sections_of(headers: Any, file_size: int) -> list[Section]:
    found = (
        Section(
            name=entry.Name.rstrip(b"\0").decode("ascii", "backslashreplace"),
            start=entry.get_PointerToRawData_adj(),  # rounded down to a sector, as the loader does
            stop=min(entry.PointerToRawData + entry.SizeOfRawData, file_size),
            executable=bool(entry.Characteristics & _CODE_OR_EXECUTE),
        )
        for entry in headers.sections
        if entry.PointerToRawData and entry.SizeOfRawData
    )
    return sorted((each for each in found if each.start < each.stop), key=lambda each: each.start)
