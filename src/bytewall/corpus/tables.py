"""Label files as rows of text, streamed, whatever their format."""

import csv
import itertools
import json
import sqlite3
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from bytewall.corpus.columns import Columns, find_columns, guess_headerless, is_known_column
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

Record = dict[str, str]  # role -> cell
_Rows = Iterator[tuple[int, Sequence[Any]]]  # line or row number, and one cell for each role
_Reader = Callable[[str, ReadOptions], Iterator[tuple[Columns, _Rows]]]

_PREAMBLE_LINES = 50
_DELIMITERS = ",;\t|"


def is_table(path: str) -> bool:
    return Path(path).suffix.lower() in _READERS and Path(path).is_file()


def read_table(path: str, options: ReadOptions) -> Iterator[tuple[Columns, int, Record]]:
    """Each row that is not empty, with its line number and the columns that it was read by."""
    try:
        for columns, rows in _READERS[Path(path).suffix.lower()](path, options):
            for number, cells in rows:
                texts = ["" if cell is None else str(cell).strip() for cell in cells]
                if any(texts):
                    yield columns, number, dict(zip(columns.names, texts, strict=True))
    except UnicodeError as error:
        advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise BytewallError(
            f"{path}: is not {options.encoding.removesuffix('-sig')} text; {advice}"
        ) from error
    except (
        BytewallError,
        OSError,
        ValueError,
        LookupError,
        RecursionError,
        csv.Error,
        sqlite3.Error,
    ) as error:
        raise BytewallError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _read_delimited(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    with open(path, encoding=options.encoding, newline="") as file:
        opening = list(itertools.islice(file, _PREAMBLE_LINES))
        skip, delimiter, header = _find_header(opening, options)
        columns = find_columns(header, options)
        reader = csv.reader(itertools.chain(opening[skip:], file), delimiter=delimiter, skipinitialspace=True)
        places = [header.index(name) for name in columns.names.values()]

        def rows() -> _Rows:
            for cells in reader:
                if cells and not _is_comment(cells):
                    cells += [""] * (len(header) - len(cells))
                    yield skip + reader.line_num, [cells[place] for place in places]

        yield columns, rows()


def _is_comment(cells: list[str]) -> bool:
    """A file's name may start with # too, but then a label follows."""
    return cells[0].startswith("#") and (cells[0].startswith("# ") or not any(cells[1:]))


def _find_header(lines: list[str], options: ReadOptions) -> tuple[int, str, list[str]]:
    """The number of lines before the data, the delimiter, and the column names."""
    candidates = [
        (number, delimiter, [cell.strip() for cell in _cells(line, delimiter)])
        for number, line in enumerate(lines)
        for delimiter in _DELIMITERS
    ]
    candidates = [each for each in candidates if sum(map(bool, each[2])) > 1]
    if not candidates:
        raise BytewallError("a label file needs rows of two or more columns, such as path,label")

    def known(cells: list[str]) -> int:
        return sum(is_known_column(cell, options) for cell in cells)

    for number, delimiter, cells in candidates:
        if known(cells) > 1:
            return number + 1, delimiter, cells
    # No header that is understood. Data rows outnumber titles, and outweigh a stray delimiter in a name.
    delimiter = max(_DELIMITERS, key=[delimiter for _, delimiter, _ in candidates].count)
    number, _, cells = next(each for each in candidates if each[1] == delimiter)
    names = None if known(cells) else guess_headerless(cells, options)
    return (number, delimiter, names) if names else (number + 1, delimiter, cells)


def _cells(line: str, delimiter: str) -> list[str]:
    # MalwareBazaar's header is inside a comment.
    return next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])


def _read_json_lines(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with open(path, encoding=options.encoding) as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield number, _json_object(line, number)

    keys = dict.fromkeys(key for _, row in itertools.islice(objects(), _PREAMBLE_LINES) for key in row)
    columns = find_columns(list(keys), options)
    yield columns, ((number, [row.get(name) for name in columns.names.values()]) for number, row in objects())


def _json_object(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise BytewallError(f"line {number}: not one whole JSON object ({error.msg})") from error
    if not isinstance(row, dict):
        raise BytewallError(f"line {number}: not a JSON object; JSON Lines has one on each line")
    return row


def _read_parquet(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    import pyarrow.parquet

    with pyarrow.parquet.ParquetFile(path) as file:
        columns = find_columns(file.schema_arrow.names, options)
        names = list(columns.names.values())
        rows = (row for batch in file.iter_batches(columns=list(set(names))) for row in batch.to_pylist())
        yield columns, enumerate(([row[name] for name in names] for row in rows), start=1)


def _read_sqlite(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    def quoted(name: str) -> str:
        return '"' + name.replace('"', '""') + '"'

    with closing(sqlite3.connect(f"{Path(path).absolute().as_uri()}?mode=ro", uri=True)) as database:
        tables = [name for (name,) in database.execute("SELECT name FROM sqlite_master WHERE type = 'table'")]
        if "meta" not in tables and len(tables) != 1:
            raise BytewallError(
                f"needs one table, or a table named meta; it has: {', '.join(tables) or 'none'}"
            )
        table = quoted("meta" if "meta" in tables else tables[0])
        columns = find_columns([row[1] for row in database.execute(f"PRAGMA table_info({table})")], options)
        selection = ", ".join(map(quoted, columns.names.values()))
        yield columns, enumerate(database.execute(f"SELECT {selection} FROM {table}"), start=1)


def _refuse_workbook(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    raise BytewallError("is a workbook; save its sheet of labels as CSV")


_READERS: dict[str, _Reader] = {
    **dict.fromkeys([".csv", ".tsv", ".tab", ".txt"], _read_delimited),
    **dict.fromkeys([".jsonl", ".ndjson", ".json"], _read_json_lines),
    **dict.fromkeys([".parquet", ".pq"], _read_parquet),
    **dict.fromkeys([".db", ".sqlite", ".sqlite3"], _read_sqlite),
    **dict.fromkeys([".xlsx", ".xls", ".ods"], _refuse_workbook),
}
