"""Results to stdout. Everything passes through `printable`, so users' text cannot steer a terminal."""

import json
from collections.abc import Iterable, Sequence
from typing import Any

from bytewall.results import to_plain
from bytewall.text import printable

_NAMES_SHOWN = 5
_FLAT = json.JSONEncoder(allow_nan=False, default=to_plain)


def print_line(text: object = "") -> None:
    print(printable(text), flush=True)


def print_names(label: str, summary: str, names: Sequence[str]) -> None:
    """A line of a command's summary, with the first few names under it. Nothing if there are none."""
    if names:
        print_line(f"  {label:10} {summary} ({len(names):,}):")
        for name in names[:_NAMES_SHOWN]:
            print_line(f"{'':15}{name}")
        if len(names) > _NAMES_SHOWN:
            print_line(f"{'':15}and {len(names) - _NAMES_SHOWN:,} more (--json lists them)")


def print_json(result: Any) -> None:
    """One result as one line."""
    print(json.dumps(to_plain(result), allow_nan=False), flush=True)


def print_flat_json(result: Any) -> None:
    """`print_json` at a fifth of the cost, for a dataclass of strings and finite numbers."""
    print(_FLAT.encode(vars(result)), flush=True)


def print_table(header: Sequence[str], rows: Iterable[Sequence[object]], title: str | None = None) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Table

    table = Table(box=box.SIMPLE_HEAD, pad_edge=False, show_edge=False)
    for name in header:
        table.add_column(printable(name), overflow="fold")
    for row in rows:
        table.add_row(*map(printable, row))
    if title:
        print_line(title)
    console = Console(markup=False, emoji=False, highlight=False)
    if not console.is_terminal:
        console.width = 10_000  # a pipe has no edge to fold at
    console.print(table)
    print_line()
