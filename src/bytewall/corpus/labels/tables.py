"""Label files as rows of text, streamed, whatever their format."""

import csv
import gzip
import itertools
import json
import os
import sqlite3
import zlib
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, TextIO

from bytewall.corpus.labels.columns import Columns, find_columns
from bytewall.corpus.labels.delimited import read_delimited
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

Record = dict[str, str]  # role -> cell
_Rows = Iterator[tuple[int, Sequence[Any]]]  # line or row number, and one cell for each role
_Reader = Callable[[str, ReadOptions], Iterator[tuple[Columns, _Rows]]]

_ROWS_FOR_KEYS = 50
_DAMAGE = (
    OSError,
    EOFError,
    ValueError,
    LookupError,
    ArithmeticError,
    RuntimeError,
    csv.Error,
    sqlite3.Error,
    zlib.error,
)


def is_table(path: str) -> bool:
    return _format(path) in _READERS and Path(path).is_file()


def read_table(path: str, options: ReadOptions) -> Iterator[tuple[Columns, int, Record]]:
    """Each row that is not empty, with its line number and the columns that it was read by."""
    try:
        for columns, rows in _READERS[_format(path)](path, options):
            for number, cells in rows:
                texts = ["" if cell is None else str(cell).strip() for cell in cells]
                if any(texts):
                    yield columns, number, dict(zip(columns.names, texts, strict=True))
    except UnicodeError as error:
        advice = "save it as UTF-8, or name its encoding, as in --encoding cp1252 or --encoding utf-16"
        raise BytewallError(
            f"{path}: is not {options.encoding.removesuffix('-sig')} text; {advice}"
        ) from error
    except (BytewallError, *_DAMAGE) as error:
        raise BytewallError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _format(path: str) -> str:
    return os.path.splitext(path.lower().removesuffix(".gz"))[1]


def _open_text(path: str, options: ReadOptions) -> TextIO:
    opener: Any = gzip.open if path.lower().endswith(".gz") else open
    return opener(path, "rt", encoding=options.encoding, newline="")


def _read_delimited(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    with _open_text(path, options) as file:
        yield read_delimited(file, options)


def _read_json_lines(path: str, options: ReadOptions) -> Iterator[tuple[Columns, _Rows]]:
    def objects() -> Iterator[tuple[int, dict[str, Any]]]:
        with _open_text(path, options) as file:
            for number, line in enumerate(file, start=1):
                if line.strip():
                    yield number, _json_object(line, number)

    keys = dict.fromkeys(key for _, row in itertools.islice(objects(), _ROWS_FOR_KEYS) for key in row)
    columns = find_columns(list(keys), options)
    yield columns, ((number, [row.get(name) for name in columns.names.values()]) for number, row in objects())


def _json_object(line: str, number: int) -> dict[str, Any]:
    try:
        row = json.loads(line)
    except json.JSONDecodeError as error:
        raise BytewallError(
            f"line {number}: not one whole JSON object, as JSON Lines needs ({error.msg})"
        ) from error
    if not isinstance(row, dict):
        raise BytewallError(f"line {number}: not a JSON object, as JSON Lines needs")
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
