"""Files of rows and columns, streamed by the library that reads each format."""

import bz2
import csv
import gzip
import io
import json
import lzma
import os
import re
import sqlite3
import zipfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from functools import partial
from itertools import islice, tee
from pathlib import Path
from typing import Any, NamedTuple

from bytewall.errors import BytewallError

Line = tuple[int, Sequence[Any]]  # a line's number, and its cells
ABSENT = ...  # the cell of a key that a JSON object lacks

_OPENING_LINES = 100
_DECOMPRESSORS: dict[str, Any] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}


class Table(NamedTuple):
    name: str  # of the file, or of its sheet
    lines: Callable[[], Iterator[Line]]  # titles and header included
    delimiter: str = ","
    encoding: str = "utf-8"

    def opening(self) -> Iterator[tuple[int, list[str]]]:
        with suppress(csv.Error):  # under another delimiter than the file's, quotes need not add up
            for number, cells in islice(self.lines(), _OPENING_LINES):
                yield number, list(map(text_of, cells))


def is_table(path: str) -> bool:
    return os.path.isfile(path) and _suffix(_inner_name(path)) in _READERS


def open_tables(path: str, encoding: str | None) -> list[Table]:
    """A workbook's sheets, a database's tables, or a text file as cut at each delimiter."""
    return list(_READERS[_suffix(_inner_name(path))](path, encoding))


def text_of(cell: Any) -> str:
    if isinstance(cell, str):
        return cell.strip()
    if isinstance(cell, float) and cell.is_integer():
        cell = int(cell)
    # A workbook's failed formula has its text, such as #N/A, as a value.
    return "" if cell is None or cell is ABSENT else str(getattr(cell, "value", cell)).strip()


def require_text(cell: str) -> None:
    if not cell.isascii() and re.search("[\udc80-\udcff]", cell):
        raise BytewallError(f"is not utf-8 text ({cell!r}); name its encoding, as in --encoding cp1252")


@contextmanager
def blaming(place: str) -> Iterator[None]:
    """Each format's library has its own exceptions for damaged input."""
    try:
        yield
    except Exception as error:
        raise BytewallError(f"{place}: {getattr(error, 'strerror', None) or error}") from error


def _suffix(name: str) -> str:
    return os.path.splitext(name)[1].lower()


def _inner_name(path: str) -> str:
    if _suffix(path) == ".zip":
        with suppress(Exception), zipfile.ZipFile(path) as archive:  # the walk names what is wrong with it
            (only,) = (n for n in archive.namelist() if not (n.endswith("/") or n.startswith("__MACOSX/")))
            return only
    return Path(path).stem if _suffix(path) in _DECOMPRESSORS else os.path.basename(path)


def _open(path: str) -> Any:
    if _suffix(path) != ".zip":
        return _DECOMPRESSORS.get(_suffix(path), open)(path, "rb")
    with zipfile.ZipFile(path) as archive:
        return archive.open(_inner_name(path))


def _open_text(path: str, encoding: str | None) -> io.TextIOWrapper:
    """Bytes that are not text pass through, as they do in file names."""
    file = _open(path)
    return io.TextIOWrapper(file, encoding or json.detect_encoding(file.peek(4)), "surrogateescape", "")


def _delimited(path: str, encoding: str | None) -> Iterator[Table]:
    def lines(delimiter: str) -> Iterator[Line]:
        parse = partial(csv.reader, delimiter=delimiter, skipinitialspace=True)
        with _open_text(path, encoding) as file:
            ahead, behind = tee(file)
            reader, number = parse(ahead), 1
            try:
                for cells in reader:
                    if len(written := list(islice(behind, reader.line_num + 1 - number))) > 1:
                        next(parse(written, strict=True))  # a stray quote would swallow the rows after it
                    yield number, cells
                    number += len(written)
            except csv.Error as error:
                raise csv.Error(f"line {number}: a quote is opened and not closed ({error})") from error

    with _open_text(path, encoding) as file:
        return (Table(_inner_name(path), partial(lines, each), each, file.encoding) for each in "\t;|,")


def _json_lines(path: str, encoding: str | None) -> Iterator[Table]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with _open_text(path, encoding) as file:
            for number, line in enumerate(file, start=1):
                try:
                    is_array = number == 1 and line.lstrip().startswith("[")
                    rows = json.loads(line + file.read()) if is_array else [json.loads(line.strip() or "{}")]
                    yield from enumerate(({**row} for row in rows), start=number)
                except (ValueError, TypeError) as error:
                    fault = "not a" if isinstance(error, TypeError) else "not one whole"
                    raise BytewallError(f"line {number}: {fault} JSON object, as JSON Lines needs") from error

    def lines() -> Iterator[Line]:
        yield 0, keys
        yield from ((number, [row.get(key, ABSENT) for key in keys]) for number, row in objects() if row)

    keys = list({key: None for _, row in objects() for key in row})
    yield Table(_inner_name(path), lines)


def _workbook(path: str, encoding: str | None) -> Iterator[Table]:
    from python_calamine import SheetVisibleEnum, load_workbook

    with _open(path) as file:
        book = load_workbook(file)
    has_merges = _suffix(_inner_name(path)) != ".ods"  # OpenDocument files do not tell
    for name in (each.name for each in book.sheets_metadata if each.visible == SheetVisibleEnum.Visible):
        sheet = book.get_sheet_by_name(name, load_merged_cells=has_merges)
        grid: list[Any] = sheet.to_python(skip_empty_area=False, preserve_errors=True)
        # A cell that is merged downwards speaks for each of its rows.
        for (top, left), (bottom, _) in sheet.merged_cell_ranges if has_merges else []:
            for cells in grid[top + 1 : bottom + 1]:
                cells[left : left + 1] = grid[top][left : left + 1]
        yield Table(name, partial(enumerate, grid, 1))


def _parquet(path: str, encoding: str | None) -> Iterator[Table]:
    from pyarrow.parquet import ParquetFile

    def lines() -> Iterator[Line]:
        with _open(path) as file:
            yield 0, (parquet := ParquetFile(file)).schema_arrow.names
            batches = (zip(*each.to_pydict().values(), strict=True) for each in parquet.iter_batches(1024))
            yield from enumerate((cells for batch in batches for cells in batch), start=1)

    yield Table(_inner_name(path), lines)


def _sqlite(path: str, encoding: str | None) -> Iterator[Table]:
    def lines(table: str) -> Iterator[Line]:
        with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
            cursor = database.execute('SELECT * FROM "{}"'.format(table.replace('"', '""')))
            yield 0, [column[0] for column in cursor.description]
            yield from enumerate(cursor, start=1)

    names = [cells[1] for _, cells in lines("sqlite_master") if cells[0] == "table"]
    return (Table(name, partial(lines, name)) for name in (["meta"] if "meta" in names else names))


_READERS: dict[str, Callable[[str, str | None], Iterator[Table]]] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt", ".labels"], _delimited),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _json_lines),
    **dict.fromkeys([".xlsx", ".xlsm", ".xlsb", ".xls", ".ods"], _workbook),
    **dict.fromkeys([".parquet", ".pq"], _parquet),
    **dict.fromkeys([".db", ".sqlite", ".sqlite3"], _sqlite),
}
