"""A process that `isolated` has started: libarchive reads RAR, qpdf PDF, and olefile OLE."""

import io
import json
import re
import signal
import string
import struct
import sys
from collections.abc import Callable, Iterator
from ctypes import c_int, c_void_p
from typing import Any

# The record of an encrypted file, which older releases of libarchive overlook: they fail on its data instead.
_RAR5_ENCRYPTION = re.compile(rb"[\x24\x30]\x01\x00[\0-\3][\x0a-\x18]")

_OLE_SECTOR_COUNTS = struct.Struct("<44xI16xI4xI")  # of its three tables
_MSI_LETTER_PAIR = re.compile("[\u3800-\u483f]")
_MSI_LETTERS = f"{string.digits}{string.ascii_uppercase}{string.ascii_lowercase}._"

Send = Callable[[str, bytes], None]


class _Failure(Exception):
    """Its arguments are a kind that `isolated` knows, and the reason."""


def serve() -> None:
    for line in sys.stdin.buffer:
        request = json.loads(line)
        if hasattr(signal, "setitimer"):  # a hang ends even if the scan itself is killed
            signal.setitimer(signal.ITIMER_PROF, request["seconds"])
        _reply(_outcome(request))


def _outcome(request: dict[str, Any]) -> dict[str, Any]:
    def send(name: str, content: bytes) -> None:
        _require_room(len(content), request["largest"])
        _reply({"name": name[:255], "size": len(content)}, content)

    read = {"RAR": _read_rar, "PDF": _read_pdf, "OLE": _read_ole}[request["kind"]]
    try:
        return {"stop": read(sys.stdin.buffer.read(request["size"]), request, send)}
    except _Failure as failure:
        return {"failure": failure.args[0], "reason": failure.args[1]}
    except Exception as error:
        if isinstance(error, MemoryError) or re.search("bad_alloc|memory limit", str(error)):
            return {
                "failure": "limit",
                "reason": f"{request['kind']} data that needs too much memory to unpack",
            }
        return {"failure": "damaged", "reason": f"damaged: {request['kind']} data ({str(error)[:150]})"}


def _reply(message: dict[str, Any], content: bytes = b"") -> None:
    encoded = json.dumps(message).encode()
    sys.stdout.buffer.writelines([len(encoded).to_bytes(4), encoded, content])
    sys.stdout.buffer.flush()


def _require_room(size: int, largest: int) -> None:
    if size > largest:
        raise _Failure("limit", f"holds a file of over {largest >> 20} MB; unpack it and give its files")


def _read_rar(data: bytes, request: dict[str, Any], send: Send) -> int:
    try:
        import libarchive
    except (OSError, AttributeError, TypeError) as error:  # its ways to say that the library is missing
        raise _Failure("unsupported", "RAR data, which is not read; install libarchive") from error
    is_locked = libarchive.ffi.ffi("entry_is_encrypted", [c_void_p], c_int)  # which its wrapper lacks
    try:
        with libarchive.memory_reader(data, "rar5" if data[6] else "rar", "none") as archive:
            for entry in archive:
                if is_locked(entry._entry_p):
                    raise _Failure("locked", "")
                if not entry.isdir:
                    content = io.BytesIO()
                    for block in entry.get_blocks(2**16):
                        _require_room(content.tell() + content.write(block), request["largest"])
                    send(str(entry.pathname), content.getvalue())
            return archive.bytes_read
    except libarchive.ArchiveError as error:
        if "ncrypt" in (reason := str(error.msg)) or (data[6] and _RAR5_ENCRYPTION.search(data, 0, 2**16)):
            raise _Failure("locked", reason) from error
        raise _Failure(
            "unsupported" if "support" in reason else "damaged", f"unreadable RAR data ({reason})"
        ) from error


def _read_ole(data: bytes, request: dict[str, Any], send: Send) -> int:
    import olefile

    # olefile believes every size, and follows a chain of sectors round in a circle until it has that much.
    if len(data) < 512 or max(_OLE_SECTOR_COUNTS.unpack_from(data)) > len(data) // 512:
        raise EOFError("it is cut short")
    with olefile.OleFileIO(io.BytesIO(data)) as document:
        if max(
            entry.size for entry in document.direntries if entry and entry.entry_type != olefile.STGTY_STORAGE
        ) > len(data):
            raise EOFError("it is cut short")
        # By entry and not by name, since two streams may have been given the same one.
        pending = [("", document.root)]
        while pending:
            folder, storage = pending.pop()
            for entry in (kid for kid in storage.kids if kid is not document.root):  # which can be its own
                name = folder + _MSI_LETTER_PAIR.sub(_msi_letters, entry.name).lstrip("\1\5\u4840")
                pending.append((f"{name}/", entry))
                if entry.entry_type == olefile.STGTY_STREAM and entry.size:
                    if len(content := document._open(entry.isectStart, entry.size).read()) < entry.size:
                        raise EOFError(f"its stream {name} is cut short")
                    send(name, content)
        used = max(number for number, following in enumerate(document.fat) if following != olefile.FREESECT)
        return (used + 2) * document.sectorsize


def _msi_letters(packed: re.Match[str]) -> str:
    """An MSI file packs one or two letters of a stream's name into each character."""
    code = ord(packed[0]) - 0x3800
    return _MSI_LETTERS[code % 64] + (_MSI_LETTERS[code // 64] if code < 64 * 64 else "")


def _read_pdf(data: bytes, request: dict[str, Any], send: Send) -> int:
    import pikepdf

    pikepdf.settings.set_qpdf_limits(flate_max_memory=request["largest"])
    for password in "", request["password"]:
        try:
            with pikepdf.open(io.BytesIO(data), password=password, inherit_page_attributes=False) as document:
                for name, stream in _attachments(document):
                    send(name, stream.read_bytes(pikepdf.StreamDecodeLevel.specialized))
            return len(data)
        except pikepdf.PasswordError:
            pass
    raise _Failure("locked", "")


def _attachments(document: Any) -> Iterator[tuple[str, Any]]:
    """Each stream that a file specification leads to, wherever that is, or that calls itself a file."""
    from pikepdf import Array, Dictionary, Name, Stream

    streams: dict[tuple[int, int], tuple[str, Any]] = {}
    for each in document.objects:
        if isinstance(each, Stream) and each.get("/Type") == Name.EmbeddedFile:
            streams.setdefault(each.objgen, (f"object {each.objgen[0]}", each))
        each = each.stream_dict if isinstance(each, Stream) else each
        pending = [each] if isinstance(each, Array | Dictionary) and b"/EF" in each.unparse(True) else []
        while pending:
            holder = pending.pop()
            if isinstance(holder, Dictionary) and isinstance(files := holder.get("/EF"), Dictionary):
                name = holder.get("/UF") or holder.get("/F") or "attachment"
                streams |= {
                    file.objgen: (str(name), file) for _, file in files.items() if isinstance(file, Stream)
                }
            children = (
                [child for _, child in holder.items()] if isinstance(holder, Dictionary) else list(holder)
            )
            pending += [
                child for child in children if isinstance(child, Array | Dictionary) and not child.is_indirect
            ]
    yield from streams.values()
