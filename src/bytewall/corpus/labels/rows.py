"""What the rows of a label file say: which file, which label, when it was seen, which split."""

import functools
import os
import re
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from bytewall.corpus.labels.layouts import Layout
from bytewall.corpus.labels.meanings import Interpreter, Meaning
from bytewall.corpus.labels.tables import blaming, text_of
from bytewall.corpus.labels.vocabulary import BLANKS, TEST, is_unknown, split_named
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError
from bytewall.progress import log

_SHORTEST_HASH = 32


class Row(NamedTuple):
    line: int
    meaning: Meaning
    path: str  # as written; empty if the row has none
    keys: tuple[str, ...]  # hashes and bare names
    root: str  # where both are looked for, unless --samples says otherwise
    date: str
    split: str | None


class LabelSheet:
    def __init__(self, layout: Layout, options: ReadOptions, *, families: bool, has_parts: bool) -> None:
        self.layout, self.options, self.part = layout, options, _part_named(layout) if has_parts else None
        with blaming(layout.path):
            self.labels = Interpreter(layout, options, families=families)
        preset, needs_rule = layout.preset, self.labels.numbers_families or not layout.places["label"]
        if preset.name and (needs_rule or preset.cuts or not preset.rule):
            log.warning("%s: read as %s%s", layout.path, preset.name, preset.rule and f": {preset.rule}")
        if self.part or (has_parts and layout.sheet.table.name not in layout.path):
            log.warning("%s: %r holds %s labels", layout.path, layout.sheet.table.name, self.part or "some")

    def rows(self) -> Iterator[Row]:
        """Every row is checked, whether or not its file is at hand: a 2 anywhere shows what 0 and 1 mean."""
        line = 0
        for line, cells in self.layout.sheet.lines():
            try:
                yield self.row(line, cells)
            except BytewallError as error:
                raise BytewallError(f"line {line}: {error}") from None
        if not line:
            raise BytewallError("has no rows of labels")

    def row(self, line: int, cells: Sequence[Any]) -> Row:
        text, places = self.layout.text, self.layout.places
        path, name, date, split = (text(role, cells) for role in ("path", "name", "date", "split"))
        if not (part := split_named(split)) and split.casefold() not in BLANKS:
            raise BytewallError(f"the split {split!r} is not train, validation or test")
        keys = tuple(key for place in places["hash"] if not is_unknown(key := text_of(cells[place])))
        if path:
            written = cells[places["path"][0]]  # a file's name may end in a space
            path, keys = written if isinstance(written, str) else path, (name, *keys) if name else keys
        elif all(len(key) < _SHORTEST_HASH for key in keys):
            path = name  # beside a hash, it is what the file was called in the wild, not where it lies now
        date = "" if self.options.ignore_dates or is_unknown(date) else date
        root = _root_of(self.layout.path, text("root", cells))
        return Row(line, self.labels.meaning(cells), path, keys, root, date, part or self.part)


@functools.lru_cache
def _root_of(table: str, way: str) -> str:
    return os.path.realpath(os.path.join(os.path.dirname(table), way)) if way else os.path.dirname(table)


def _part_named(layout: Layout) -> str | None:
    """Beside other parts of a collection, a name such as `test.csv` says which part this is."""
    for name in layout.sheet.table.name, os.path.basename(layout.path):
        words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+", name)
        if parts := {TEST if word == "challenge" else split_named(word) for word in words} - {None}:
            return parts.pop() if len(parts) == 1 else None
    return split_named(os.path.basename(os.path.dirname(layout.path)))
