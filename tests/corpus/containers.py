"""One harmless file in each kind of container. Those that need a program are left out if it is missing."""

import base64
import io
import shutil
import struct
import subprocess
import tempfile
import zlib
from ctypes.util import find_library
from functools import cache
from pathlib import Path

import pikepdf

from bytewall.corpus.files.containers import seven_zip
from bytewall.corpus.files.streams import zstd
from tests.corpus.packing import tarred, zipped
from tests.imitations import make_pe

SEVEN_ZIP = seven_zip.program()
_WIX = """<Wix xmlns="http://schemas.microsoft.com/wix/2006/wi">
<Product Id="*" Name="a" Language="1033" Version="1.0" Manufacturer="a"
 UpgradeCode="12345678-1234-1234-1234-123456789012"><Package Compressed="yes"/>
<Media Id="1" Cabinet="a.cab" EmbedCab="yes"/><Directory Id="TARGETDIR" Name="SourceDir">
<Component Id="c" Guid="*"><File Id="x" Source="in/x"/></Component></Directory>
<Feature Id="f"><ComponentRef Id="c"/></Feature></Product></Wix>"""


@cache
def made_by(command, content, script=""):
    """The command packs the folder `in` into the file `out`."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "in/empty folder").mkdir(parents=True)
        for name, each in {
            "in/a": b"words " * 99,
            "in/x": content,
            "in/z": b"",
            "script": script.encode(),
        }.items():
            Path(folder, name).write_bytes(each)
        subprocess.run(command, shell=True, cwd=folder, check=True, capture_output=True)
        return Path(folder, "out").read_bytes()


def by_seven_zip(options):
    return lambda content: made_by(f"cd in && {SEVEN_ZIP} a {options} ../out. *", content)


def installer(compressor, files="File in/a\nFile in/x\nFile in/z"):
    script = f"SetCompressor {compressor}\nOutFile out\nSection\nSetOutPath $INSTDIR\n{files}\nSectionEnd\n"
    return lambda content: made_by("makensis script", content, script)


def rar4(content, flags=0):
    def block(kind, flags, body):
        header = struct.pack("<BHH", kind, flags, 7 + len(body)) + body
        return struct.pack("<H", zlib.crc32(header) & 0xFFFF) + header

    file = struct.pack("<IIBIIBBHI", len(content), len(content), 2, zlib.crc32(content), 0, 20, 0x30, 1, 32)
    members = block(0x74, 0x8000 | flags, file + b"x") + content
    return b"Rar!\x1a\7\0" + block(0x73, 0, bytes(6)) + members + block(0x7B, 0x4000, b"")


def rar5(content):
    def block(body):
        return struct.pack("<IB", zlib.crc32(bytes([len(body)]) + body), len(body)) + body

    size = bytes(len(content) >> shift & 127 | 128 * (shift < 21) for shift in range(0, 28, 7))
    file = b"\2\2" + size + b"\4" + size + b"\x20" + struct.pack("<I", zlib.crc32(content)) + b"\0\0\1x"
    return b"Rar!\x1a\7\1\0" + block(b"\1\0\0") + block(file) + content + block(b"\5\0\0")


def compound(streams):
    """An OLE file whose streams have 4,096 bytes or more, and 60 KB at most in all."""
    end, free = 0xFFFFFFFE, 0xFFFFFFFF

    def entry(name, kind, right, child, start, size):
        name = name.encode("utf-16-le") + bytes(2)
        return struct.pack("<64sHBBIII36xIQ", name, len(name), kind, 1, free, right, child, start, size)

    chains, data, entries = [0xFFFFFFFD, end], b"", entry("Root Entry", 5, free, 1, end, 0)
    for number, (name, content) in enumerate(streams.items(), 2):
        first, count = len(chains), -(-len(content) // 512)
        entries += entry(name, 2, number if number <= len(streams) else free, free, first, len(content))
        chains += [*range(first + 1, first + count), end]
        data += content.ljust(512 * count, b"\0")
    header = struct.pack("<16x5H10x9I", 62, 3, 0xFFFE, 9, 6, 1, 1, 0, 4096, end, 0, end, 0, 0)
    table = struct.pack(f"<{len(chains)}I", *chains).ljust(512, b"\xff")
    return (
        (b"\xd0\xcf\x11\xe0\xa1\xb1\x1a\xe1" + header).ljust(512, b"\xff")
        + table
        + entries.ljust(512, b"\0")
        + data
    )


def packaged(content):
    return b"\2\0x\0C:\\x\0\0\0\3\0" + struct.pack("<I5sI", 5, b"C:\\x", len(content)) + content


def ole_object(content):
    return compound({"\1Ole10Native": struct.pack("<I", len(package := packaged(content))) + package})


def rtf(content, rubbish=b"\r\n"):
    header = struct.pack("<III8s8xI", 0x501, 2, 8, b"Package", len(package := packaged(content)))
    digits = (header + package).hex().encode()
    return b"{\\rtf1{\\object\\objemb{\\*\\objdata %s}}}" % (digits[:301] + rubbish + digits[301:])


def tnef(content):
    def attribute(level, kind, value):
        return struct.pack("<BII", level, kind, len(value)) + value + struct.pack("<H", sum(value) & 0xFFFF)

    start = b"\x78\x9f\x3e\x22\1\0" + attribute(1, 0x89006, b"\0\0\1\0") + attribute(2, 0x69002, bytes(14))
    return start + attribute(2, 0x18010, b"x\0") + attribute(2, 0x6800F, content)


def pdf(content, *, annotation=False, **options):
    document, saved = pikepdf.new(), io.BytesIO()
    page = document.add_blank_page()
    if annotation:  # in no list of attachments, and its stream does not say what it is
        file = pikepdf.Dictionary(F="x", EF=pikepdf.Dictionary(F=document.make_stream(content)))
        page.Annots = [pikepdf.Dictionary(Subtype=pikepdf.Name.FileAttachment, FS=file)]
    else:
        document.attachments["x"] = pikepdf.AttachedFileSpec(document, content, filename="x")
    document.save(saved, **options)
    return saved.getvalue()


def cpio(content):
    def member(name, content):
        numbers = 1, 0o100644, 0, 0, 1, 0, len(content), 0, 0, 0, 0, len(name) + 1, 0
        header = b"070701" + b"%08X" * 13 % numbers + name + b"\0"
        return header + bytes(-len(header) % 4) + content + bytes(-len(content) % 4)

    return member(b"x", content) + member(b"TRAILER!!!", b"")


def ar(content):
    return (
        b"!<arch>\n%-16s%-12d%-6d%-6d%-8d%-10d`\n" % (b"x/", 0, 0, 0, 644, len(content))
        + content
        + b"\n" * (len(content) % 2)
    )


def old_tar(content):
    """Of Unix version 7, which has no magic number."""
    packed = bytearray(tarred({"x": content}))
    packed[257:512], packed[148:156] = bytes(255), b" " * 8
    packed[148:156] = b"%06o\0 " % sum(packed[:512])
    return bytes(packed)


def frozen(content):
    """As PyInstaller makes it: a program, each file compressed alone, their list, and a closing record."""
    packed = zlib.compress(content, 9)
    listing = struct.pack("!IIIIBc14s", 32, 0, len(packed), len(content), 1, b"b", b"x")
    sizes = len(packed) + len(listing) + 88, len(packed), len(listing)
    return (
        make_pe(9)
        + packed
        + listing
        + struct.pack("!8sIIII64s", b"MEI\14\13\12\13\16", *sizes, 311, b"python311.dll")
    )


def mail(content):
    headers = b"From: a@example.org\nMIME-Version: 1.0\nContent-Type: application/octet-stream; name=x\n"
    return headers + b"Content-Transfer-Encoding: base64\n\n" + base64.encodebytes(content)


_ALL = {  # each with the programs that making and reading it take
    "mail": (mail, []),
    "TNEF": (tnef, []),
    "RTF": (rtf, []),
    "RTF with rubbish": (lambda content: rtf(content, b"\\par {\\*\\abc 12{34}}{ }\\b0 "), []),
    "PDF": (pdf, []),
    "PDF annotation": (
        lambda content: pdf(content, annotation=True, object_stream_mode=pikepdf.ObjectStreamMode.generate),
        [],
    ),
    "PDF that forbids changes": (
        lambda content: pdf(content, encryption=pikepdf.Encryption(owner="a", user="")),
        [],
    ),
    "zstd": (zstd.compress, []),
    "tar.zst": (lambda content: zstd.compress(tarred({"x": content})), []),
    "old tar": (old_tar, []),
    "RAR 4": (rar4, ["libarchive"]),
    "RAR 5": (rar5, ["libarchive"]),
    "split zip": (lambda content: made_by("zip -j -s 1g out.zip in/x && mv out.zip out", content), ["zip"]),
    "7z": (by_seven_zip("-t7z"), ["7z"]),
    "7z with BCJ2": (by_seven_zip("-t7z -mf=BCJ2"), ["7z"]),
    "7z with the usual password": (by_seven_zip("-t7z -mhe -pinfected"), ["7z"]),
    "Deflate64 zip": (by_seven_zip("-tzip -mm=Deflate64"), ["7z"]),
    "WIM": (by_seven_zip("-twim"), ["7z"]),
    "cpio": (cpio, ["7z"]),
    "ar": (ar, ["7z"]),
    "OLE object": (ole_object, []),
    "msg": (lambda content: compound({"__substg1.0_37010102": content}), []),
    "ISO": (lambda content: made_by("genisoimage -J -o out in", content), ["7z", "genisoimage"]),
    "ISO with UDF": (lambda content: made_by("genisoimage -udf -o out in", content), ["7z", "genisoimage"]),
    "CAB": (lambda content: made_by("gcab -czn out in/a in/x", content), ["7z", "gcab"]),
    "MSI": (lambda content: made_by("cp script a.wxs && wixl -o out a.wxs", content, _WIX), ["7z", "wixl"]),
    "ARJ": (lambda content: made_by("arj a -e out.arj in/a in/x && mv out.arj out", content), ["7z", "arj"]),
    # Only a scan looks inside these.
    "zip after a script": (lambda content: b"#!/bin/sh\nexit\n" + zipped({"x": content}), []),
    "zip after a newline": (lambda content: b"\n" + zipped({"x": content}), []),
    "7z after a picture": (lambda content: b"GIF89a" + bytes(99) + by_seven_zip("-t7z")(content), ["7z"]),
    "7z self-extractor": (lambda content: make_pe(9) + by_seven_zip("-t7z")(content), ["7z"]),
    "RAR self-extractor": (lambda content: make_pe(9) + rar5(content), ["libarchive"]),
    "PyInstaller": (frozen, []),
    "NSIS": (installer("zlib"), ["7z", "makensis"]),
    "solid NSIS": (installer("/SOLID lzma"), ["7z", "makensis"]),
    "NSIS with bzip2": (installer("bzip2"), ["7z", "makensis"]),
}
ONLY_SCANNED = set(list(_ALL)[list(_ALL).index("zip after a script") :])
_PRESENT = {"7z": SEVEN_ZIP, "libarchive": find_library("archive")}
CONTAINERS = {
    name: pack
    for name, (pack, needs) in _ALL.items()
    if all(_PRESENT.get(each, shutil.which(each)) for each in needs)
}
