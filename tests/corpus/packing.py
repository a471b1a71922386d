"""Archives and tables, built in memory."""

import bz2
import csv
import gzip
import io
import lzma
import tarfile
import zlib
from pathlib import Path

import openpyxl
import pyzipper

from bytewall.corpus.files.walking import walk
from bytewall.corpus.sample import Problem
from bytewall.errors import BytewallError


def zipped(files, password=None, compression=pyzipper.ZIP_DEFLATED):
    buffer = io.BytesIO()
    with pyzipper.AESZipFile(buffer, "w", compression) as archive:
        if password:
            archive.setencryption(pyzipper.WZ_AES)
            archive.setpassword(password.encode())
        for name, content in files.items():
            archive.writestr(archive.zipinfo_cls(name), content, compression)
    return buffer.getvalue()


def tarred(files, codec=""):
    buffer = io.BytesIO()
    with tarfile.open(fileobj=buffer, mode=f"w:{codec}") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return buffer.getvalue()


WRAPPERS = {
    "gzip": gzip.compress,
    "zlib": zlib.compress,
    "xz": lzma.compress,
    "bzip2": bz2.compress,
    "zip": lambda content: zipped({"x": content}),
    "stored zip": lambda content: zipped({"x": content}, compression=pyzipper.ZIP_STORED),
    "bzip2 zip": lambda content: zipped({"x": content}, compression=pyzipper.ZIP_BZIP2),
    "lzma zip": lambda content: zipped({"x": content}, compression=pyzipper.ZIP_LZMA),
    "aes": lambda content: zipped({"x": content}, "infected"),
    "tar": lambda content: tarred({"readme": b"", "x": content}),
}


def delimited(rows, delimiter=","):
    text = io.StringIO()
    csv.writer(text, delimiter=delimiter).writerows(rows)
    return text.getvalue()


def workbook(sheets, hidden=None, merged=None):
    book, buffer = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        sheet.sheet_state = "hidden" if name == hidden else "visible"
        for row in rows:
            sheet.append(row)
        if merged:
            sheet.merge_cells(merged)
    book.save(buffer)
    return buffer.getvalue()


def write(path, content):
    path = Path(path)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return path


def write_all(folder, files):
    for name, content in files.items():
        write(folder / name, content)
    return folder


def walked(path, options=None):
    """By name under the parent of `path`: each file's content, or the reason why there is none."""
    outcomes = {}
    for each in walk([path], options):
        try:
            outcome = each.reason if isinstance(each, Problem) else b"".join(each.chunks(1000))
        except BytewallError as error:
            outcome = str(error)
        outcomes[each.path.removeprefix(f"{Path(path).parent}/")] = outcome
    return outcomes
