"""A report is passed on, so its paths start at the data and say nothing of the folders above."""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import fields, is_dataclass, replace
from functools import cache
from pathlib import Path

from bytewall.corpus.files.regions import MEMBER_MARK
from bytewall.corpus.labels.tables import is_table
from bytewall.report.page import Cell, Page, Table, Verbatim

_PATH_FIELDS = ("path", "paths", "skipped")
_START, _END, _SLASH = r"""(?<![^\s('"=])""", r"""(?=$|[\s)'",;:]|\.(?:\s|$))""", re.escape(os.sep)
_ABSOLUTE = re.compile(rf"{_START}(?:[A-Za-z]:)?{_SLASH}(?=\S)")
_MEMBER = re.compile(rf"(?<=\w){MEMBER_MARK}[^{_SLASH}].*", re.DOTALL)
_SHARED_DEPTH = 2  # `/` and `/home` are the machine's folders, and no corpus's

_Roots = dict[str, str]  # an absolute path -> what stands for it


def with_relative_paths(page: Page, result: object, sources: Sequence[str], folder: Path) -> Page:
    """Where no source holds a path, it starts at the folder that the result's paths have in common."""
    given = [os.path.abspath(source) for source in sources]
    tables = {os.path.dirname(path) for path in given if is_table(path)}
    roots = _roots({*tables, *filter(os.path.isdir, given)})
    named = {os.path.dirname(_MEMBER.sub("", path)) for path in _paths_in(result) if os.path.isabs(path)}
    roots |= _roots({each for each in named if not any(map(Path(each).is_relative_to, roots))})
    longest_first = "|".join(map(re.escape, sorted(roots, key=len, reverse=True))) or "(?!)"
    rooted = re.compile(rf"{_START}({longest_first})(?:({_SLASH})|{_END})")
    beside_report = re.compile(re.escape(f"{folder.absolute()}{os.sep}") + rf"(?=[^{_SLASH}\s]+{_END})")
    is_folder = cache(os.path.isdir)

    def from_root(found: re.Match[str]) -> str:
        name = roots[found[1]]
        return os.path.join(name, "") if found[2] else name or os.curdir

    def shortened(text: str) -> str:
        return _without_folders(rooted.sub(from_root, beside_report.sub("", text)), is_folder)

    return _reworded(page, shortened)


def _roots(folders: set[str]) -> _Roots:
    """Folders that lie far apart each keep their own name."""
    groups = defaultdict(set)
    for folder in folders:
        if len(parts := Path(folder).parts) > 1:
            groups[parts[: _SHARED_DEPTH + 1]].add(folder)
    commons = [os.path.commonpath(list(group)) for group in groups.values()]
    return {common: os.path.basename(common) if len(commons) > 1 else "" for common in commons}


def _paths_in(value: object, is_path: bool = False) -> Iterator[str]:
    if isinstance(value, str):
        if is_path:
            yield value
    elif is_dataclass(value):
        for field in fields(value):
            yield from _paths_in(getattr(value, field.name), field.name in _PATH_FIELDS)
    elif isinstance(value, Mapping):
        yield from _paths_in(list(value if is_path else value.values()), is_path)
    elif isinstance(value, list | tuple):
        for each in value:
            yield from _paths_in(each, is_path)


def _without_folders(text: str, is_folder: Callable[[str], bool]) -> str:
    """Other paths keep their last name. One may hold spaces, so only the disk can tell where it ends."""
    for start in reversed([found.start() for found in _ABSOLUTE.finditer(text)]):
        ends = [start + found.start() for found in re.finditer(_SLASH, text[start:])][1:]
        if folders := [end for end in ends if is_folder(text[start:end])]:
            text = text[:start] + text[folders[-1] + 1 :]
    return text


def _reworded(page: Page, change: Callable[[str], str]) -> Page:
    def cell(value: Cell) -> Cell:
        return change(value) if isinstance(value, str) and not isinstance(value, Verbatim) else value

    def tables(some: Iterable[Table]) -> list[Table]:
        return [replace(table, rows=[list(map(cell, row)) for row in table.rows]) for table in some]

    return replace(
        page,
        answer=list(map(change, page.answer)),
        cautions=list(map(change, page.cautions)),
        notes=list(map(change, page.notes)),
        tables=tables(page.tables),
        details=tables(page.details),
        csv_only=tables(page.csv_only),
    )
