"""A table as CSV, JSON Lines or a workbook, in which users' text stays text."""

import csv
import io
import json
import os
import re
from collections.abc import Iterable, Sequence
from datetime import date
from itertools import chain, takewhile
from typing import Any

from bytewall.corpus.labels.layouts import Sheet
from bytewall.corpus.labels.tables import ABSENT, blaming, text_of
from bytewall.storage import StrPath, write_atomically

SUFFIXES = (".csv", ".tsv", ".jsonl", ".xlsx")
_FORMULA = re.compile(r"\s*(?!-[\d.,]*$)[-+=@]")  # a dash or a negative number is no formula

_Rows = Iterable[Sequence[Any]]


def write_table(path: StrPath, header: list[str], rows: _Rows, like: Sheet | None = None) -> None:
    """The name's suffix decides the format. `like` lends its titles, delimiter and encoding."""
    suffix = os.path.splitext(path)[1].lower()
    with blaming(os.fspath(path)):
        above = takewhile(lambda line: line[0] < like.header_line, like.table.lines()) if like else ()
        lines = chain((cells for _, cells in above), [header], rows)
        encoding = like.table.encoding if like else "utf-8"
        if suffix == ".xlsx":
            content = _workbook(lines)
        elif suffix == ".jsonl":
            content = _json_lines(header, rows).encode(encoding, "backslashreplace")
        else:
            delimiter = "\t" if suffix == ".tsv" else like.table.delimiter if like else ","
            # A file name that is not text keeps its bytes, so that it still names the file.
            content = _delimited(lines, delimiter).encode(encoding, "surrogateescape")
    write_atomically(path, content)


def _delimited(lines: _Rows, delimiter: str) -> str:
    """After a space, a spreadsheet sees text and not a formula. Bytewall reads cells without their spaces."""
    text = io.StringIO()
    texts = (map(_as_text, cells) for cells in lines)
    csv.writer(text, delimiter=delimiter).writerows(
        [f" {cell}" if _FORMULA.match(cell) else cell for cell in cells] for cells in texts
    )
    return text.getvalue()


def _json_lines(header: list[str], rows: _Rows) -> str:
    pairs = ((pair for pair in zip(header, cells, strict=False) if pair[1] is not ABSENT) for cells in rows)
    return "".join(json.dumps(dict(each), ensure_ascii=False, default=str) + "\n" for each in pairs)


def _workbook(lines: _Rows) -> bytes:
    from openpyxl import Workbook
    from openpyxl.cell import WriteOnlyCell
    from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE

    def as_cell(value: Any) -> Any:
        if isinstance(value, int | float | date) and not getattr(value, "tzinfo", None):
            return value
        if not (text := _as_text(value)):
            return None
        if ILLEGAL_CHARACTERS_RE.search(text) or text != text.encode(errors="replace").decode():
            raise ValueError(f"a workbook cannot hold {text!r}; write a .csv file")
        cell = WriteOnlyCell(sheet, text)
        cell.data_type = "s"  # whatever it starts with
        return cell

    book = Workbook()
    sheet, saved = book.worksheets[0], io.BytesIO()
    for cells in lines:
        sheet.append(list(map(as_cell, cells)))
    book.save(saved)
    return saved.getvalue()


def _as_text(cell: Any) -> str:
    if isinstance(cell, list | dict):
        return json.dumps(cell)
    return cell if isinstance(cell, str) else text_of(cell)
