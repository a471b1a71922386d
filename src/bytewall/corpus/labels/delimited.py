"""CSV and its relatives, with or without a header, under whatever title lines come first."""

import csv
import itertools
import re
from collections.abc import Iterator
from typing import NamedTuple, TextIO

from bytewall.corpus.labels.columns import HASH, Columns, find_columns, is_known_column
from bytewall.corpus.labels.vocabulary import class_named
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

_PREAMBLE_LINES = 50
_DELIMITERS = ",;\t|"


class _Layout(NamedTuple):
    start: int  # the number of lines before the data
    delimiter: str
    header: list[str]


def read_delimited(file: TextIO, options: ReadOptions) -> tuple[Columns, Iterator[tuple[int, list[str]]]]:
    """The columns, and for each row its line number and its cells in those columns."""
    opening = list(itertools.islice(file, _PREAMBLE_LINES))
    layout = _find_layout(opening, options)
    columns = find_columns(layout.header, options)
    return columns, _rows(
        itertools.chain(opening[layout.start :], file), layout, list(columns.names.values())
    )


def _rows(lines: Iterator[str], layout: _Layout, names: list[str]) -> Iterator[tuple[int, list[str]]]:
    reader = csv.reader(lines, delimiter=layout.delimiter, skipinitialspace=True)
    places = [layout.header.index(name) for name in names]
    next_line = layout.start + 1
    for cells in reader:
        line, next_line = next_line, layout.start + reader.line_num + 1
        if not cells or _is_comment(cells):
            continue
        wanted = [cells[place].strip() if place < len(cells) else "" for place in places]
        if next_line > line + 1 and (cells[-1].endswith("\n") or "\n" in "".join(wanted)):
            raise BytewallError(f"line {line}: a quote is opened and not closed")
        if wanted != names:  # files joined end to end repeat the header
            yield line, wanted


def _is_comment(cells: list[str]) -> bool:
    """A file's name may start with # too, but then a label follows."""
    return cells[0].startswith("#") and (cells[0].startswith("# ") or not any(cells[1:]))


def _find_layout(lines: list[str], options: ReadOptions) -> _Layout:
    def known(layout: _Layout) -> int:
        return sum(is_known_column(cell, options) for cell in layout.header)

    candidates = [
        _Layout(number, delimiter, cells)
        for number, line in enumerate(lines, start=1)
        for delimiter in _DELIMITERS
        if sum(map(bool, cells := _cells(line, delimiter))) > 1
    ]
    if not candidates:
        raise BytewallError("a label file needs rows of two or more columns, such as path,label")
    if understood := next((layout for layout in candidates if known(layout) > 1), None):
        return understood
    # Data rows outnumber titles, and outweigh a stray delimiter in a name.
    delimiter = max(_DELIMITERS, key=[layout.delimiter for layout in candidates].count)
    first = next(layout for layout in candidates if layout.delimiter == delimiter)
    if not known(first) and (header := _implied_header(first.header, options)):
        return _Layout(first.start - 1, delimiter, header)
    return first


def _cells(line: str, delimiter: str) -> list[str]:
    # MalwareBazaar's header is inside a comment.
    cells = next(csv.reader([line.lstrip("# ")], delimiter=delimiter, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def _implied_header(cells: list[str], options: ReadOptions) -> list[str] | None:
    """Column names for a first row that is already data, as in maltorch's two layouts."""
    values = list(filter(None, cells))
    if len(values) == 4 and values[0][0].isdigit():
        names = iter(["date", "hash", "path", "label"])
    elif len(values) == 2 and HASH.fullmatch(values[0]):
        names = iter(["hash", "label"])
    elif len(values) == 2 and (
        re.search(r"[./\\]", values[0]) or class_named(values[1], options) or values[1].isdigit()
    ):
        names = iter(["path", "label"])
    else:
        return None
    return [cell and next(names) for cell in cells]
