"""Where a table's header is, which column plays which role, and which preset applies."""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import chain, takewhile
from typing import Any

from bytewall.corpus.labels.presets import HASH, PRESETS, Preset
from bytewall.corpus.labels.tables import Line, Table, blaming, open_tables, text_of
from bytewall.corpus.labels.vocabulary import class_named, flag_named, plain
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

# A corrected label file adds these: where its paths start, and the old values.
ROOT_COLUMN, OLD_PREFIX = "relative_to", "original_"
_NOT_ROWS = {"", "Total", "Total:", "TOTAL", "Totals", "Grand Total"}
_USUAL_NAMES = {  # best first
    "path": "path filepath fullpath file",
    "name": "filename sample name",
    "hash": "sha256 sha256hash sha1 sha1hash md5 md5hash hash sha filehash id",
    "label": "label ismalware ismalicious malicious malware target verdict malice class labels y "
    "isbenign benign legitimate islegitimate isclean",
    "family": "family reportedfamily avclass signature familyname malwarefamily",
    "date": "date timestamp firstseen firstseenutc appeared rlfst firstsubmissiondate",
    "split": "split subset set partition",
    "root": plain(ROOT_COLUMN),
}


@dataclass(frozen=True, eq=False)
class Sheet:
    table: Table
    header: list[str]
    header_line: int

    def lines(self) -> Iterator[Line]:
        """The rows under the header, less comments, totals, empty rows, and the header of a joined file."""
        for number, cells in self.table.lines():
            first = next(filter(None, map(text_of, cells)), "")
            # A file's name may start with # too, but then a label follows.
            is_comment = first.startswith("# ") or (first.startswith(("#", "```")) and not any(cells[1:]))
            is_header = first in self.header and list(map(text_of, cells)) == self.header
            if number > self.header_line and first not in _NOT_ROWS and not (is_comment or is_header):
                yield number, [*cells, *[None] * (len(self.header) - len(cells))]


@dataclass(frozen=True, eq=False)
class Layout:
    path: str
    sheet: Sheet
    preset: Preset
    places: dict[str, list[int]]  # for each role, its columns, best first

    def text(self, role: str, cells: Sequence[Any]) -> str:
        return text_of(cells[places[0]]) if (places := self.places[role]) else ""


def sheets_with_header(tables: list[Table], is_header: Callable[[list[str]], bool]) -> list[Sheet]:
    """A text file's delimiter is the one under which a line is a header."""
    sheets: dict[str, Sheet] = {}
    for table in tables:
        if found := next(((cells, number) for number, cells in table.opening() if is_header(cells)), None):
            (first, *rest), number = found
            first = re.sub(r'^# +"?|"$', "", first)  # MalwareBazaar's header is inside a comment
            sheets.setdefault(table.name, Sheet(table, [first, *rest], number))
    return list(sheets.values())


def find_layouts(path: str, options: ReadOptions) -> list[Layout]:
    """One for each sheet of labels in the file."""
    with blaming(path):
        tables = open_tables(path, options.encoding)
        sheets = sheets_with_header(tables, lambda cells: not _why_no_header(cells, options))
        sheets = sheets or _sheets_without_header(tables, options)
        lines = (cells for table in tables for _, cells in table.opening() if sum(map(bool, cells)) > 1)
        for header in [sheet.header for sheet in sheets] or [next(lines, [])]:
            if reason := _why_no_header(header, options):
                raise BytewallError(reason)
        return [_layout(path, sheet, options) for sheet in sheets]


def _layout(path: str, sheet: Sheet, options: ReadOptions) -> Layout:
    keys, places = list(map(plain, sheet.header)), _places(sheet.header, options)
    for place in chain(*places.values()):
        if keys.count(keys[place]) > 1:
            raise BytewallError(f"has more than one column named {sheet.header[place]!r}")
    # Sorting a file, or joining two, leaves rows above the header.
    for number, cells in takewhile(lambda line: line[0] < sheet.header_line, sheet.table.opening()):
        labels = [cells[place] for place in places["label"] if len(cells) == len(keys)]
        is_label = any(class_named(each, options) or flag_named(each) is not None for each in labels)
        if is_label and re.search(rf"[/\\]|\.[a-z]|{HASH}", " ".join(cells), re.IGNORECASE):
            return Layout(path, replace(sheet, header_line=number - 1), _preset(sheet.header), places)
    return Layout(path, sheet, _preset(sheet.header), places)


def _sheets_without_header(tables: list[Table], options: ReadOptions) -> list[Sheet]:
    sheets: dict[str, Sheet] = {}
    for table in tables:
        if sheet := _without_header(table, options):
            sheets.setdefault(table.name, sheet)
    return list(sheets.values())


def _without_header(table: Table, options: ReadOptions) -> Sheet | None:
    """Only titles may stand above the data: a header that is not understood could turn its meaning round."""
    rows = [row for row in table.opening() if sum(map(bool, row[1])) > 1 and not row[1][0].startswith("# ")]
    # For the presets' patterns, every class reads as 0.
    texts = (["0" if class_named(cell, options) else cell for cell in row[1] if cell] for row in rows)
    opening = "\n".join(map("\t".join, texts))
    for preset in PRESETS:
        if re.match(preset.headerless, opening, re.IGNORECASE | re.MULTILINE):
            indent = next(at for at, cell in enumerate(rows[0][1]) if cell)
            return Sheet(table, [""] * indent + preset.columns.split(), rows[0][0] - 1)
    return None


def _preset(header: list[str]) -> Preset:
    keys = set(map(plain, header))
    return next((each for each in PRESETS if keys >= set(map(plain, each.columns.split()))), Preset("", ""))


def _places(header: list[str], options: ReadOptions) -> dict[str, list[int]]:
    keys = {plain(name): place for place, name in enumerate(header) if name}
    chosen = {role: plain(name) for role in _USUAL_NAMES if (name := getattr(options, f"{role}_column", ""))}
    usual = _USUAL_NAMES | {"family": f"{_USUAL_NAMES['family']} {_preset(header).family}"}
    wanted = {role: [name for name in usual[role].split() if name not in chosen.values()] for role in usual}
    wanted |= {role: [name] for role, name in chosen.items()}
    if "hash" in chosen and "path" not in chosen:
        wanted["path"] = wanted["name"] = []
    return {role: [keys[name] for name in names if name in keys] for role, names in wanted.items()}


def _why_no_header(header: list[str], options: ReadOptions) -> str | None:
    places, listing = _places(header, options), ", ".join(filter(None, header))[:300]
    if not header:
        return "a label file needs rows of two or more columns, such as path,label"
    for role in places:
        if (name := getattr(options, f"{role}_column", None)) and not places[role]:
            return f"has no column {name!r} (--{role}-column) among: {listing}"
    if not (places["path"] or places["name"] or places["hash"]):
        return f"no column of paths or hashes among: {listing}; add a header, or see --path-column"
    if not (places["label"] or places["family"]):
        return f"no column of labels among: {listing}; name it with --label-column"
    return None
