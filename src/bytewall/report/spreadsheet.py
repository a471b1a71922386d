"""A table as CSV, with numbers at full precision and text that no spreadsheet runs as a formula."""

import csv
import io
import math

from bytewall.report.page import Cell, Table
from bytewall.results import Rate
from bytewall.text import printable

_RATE_PARTS = ("count", "total", "low", "high")
_FORMULA_STARTS = ("=", "+", "-", "@")


def as_csv(table: Table) -> bytes:
    """A column of rates gains four more: the counts, and the ends of the 95% interval."""
    holds_rates = [any(isinstance(cell, Rate) for cell in column) for column in zip(*table.rows, strict=True)]
    lines: list[list[Cell]] = [[] for _ in range(len(table.rows) + 1)]
    for column, (name, rates) in enumerate(zip(table.header, holds_rates, strict=True)):
        lines[0] += [name, *(f"{name} {part}" for part in _RATE_PARTS if rates)]
        for line, row in zip(lines[1:], table.rows, strict=True):
            line += _with_parts(row[column]) if rates else [row[column]]
    out = io.StringIO()
    # Quoted, since a spreadsheet that splits at semicolons would otherwise start a cell inside a name.
    csv.writer(out, quoting=csv.QUOTE_NONNUMERIC).writerows(map(_inert, line) for line in lines)
    return out.getvalue().encode()


def _with_parts(cell: Cell) -> list[Cell]:
    if isinstance(cell, Rate) and cell.total:
        return [cell, cell.count, cell.total, *cell.interval]
    return [cell, *[None] * len(_RATE_PARTS)]


def _inert(cell: Cell) -> Cell:
    if isinstance(cell, str):
        text = printable(cell)
        return f"'{text}" if text.lstrip().startswith(_FORMULA_STARTS) else text
    if isinstance(cell, float):
        return float(cell) if math.isfinite(cell) else None
    return cell
