"""Finds the files that the rows of label files mean, by path or by hash."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator
from unicodedata import normalize

from bytewall.corpus.files.unpacking import MEMBER_MARK
from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import Content, Indexer
from bytewall.corpus.labels.columns import HASH
from bytewall.corpus.labels.dates import parse_dates
from bytewall.corpus.labels.rows import Row, read_rows
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError

_Match = tuple[Row, Content]
_SEPARATOR = re.compile(rf"[/\\{MEMBER_MARK}]")


class Matcher:
    """Serves all the label files of one command, which often share a folder of samples."""

    def __init__(self, indexer: Indexer, *, families: bool) -> None:
        self.rows_without_file = 0
        self._indexer, self._options, self._families = indexer, indexer.options, families
        self._samples_root = os.path.abspath(self._options.samples) if self._options.samples else None
        self._pools: dict[str, dict[str, list[Content]]] = {}
        self._unlabelled: dict[str, str] = {}  # path -> reason
        if self._samples_root and not os.path.exists(self._samples_root):
            raise BytewallError(f"{self._options.samples}: no such file or folder (--samples)")

    def samples_of(self, table: str) -> Iterator[Sample]:
        rows = read_rows(table, self._options, families=self._families)
        if not (first := next(rows, None)):
            raise BytewallError(f"{table}: has no rows of labels")
        match = self._by_hash if first.path is None else self._by_path
        matches = list(match(table, itertools.chain([first], rows)))
        try:
            dated = ((row.line, row.date) for row, _ in matches if row.date)
            times = parse_dates(dated, self._options.date_format)
        except BytewallError as error:
            raise BytewallError(f"{table}: {error}") from error
        for row, content in matches:
            if row.label:
                self._unlabelled.pop(content.path, None)
                yield content.labelled(
                    row.label, times[row.date] if row.date else None, row.split, row.family
                )
            else:
                self._unlabelled[content.path] = f"has no label on line {row.line} of {table}"

    def unlabelled(self) -> list[Problem]:
        return [Problem(path, reason, "unlabelled") for path, reason in self._unlabelled.items()]

    def _by_path(self, table: str, rows: Iterable[Row]) -> Iterator[_Match]:
        # An archive comes last, because it is not known to lack a member until it has been read.
        roots = sorted(filter(None, [self._samples_root, os.path.dirname(table)]), key=os.path.isfile)
        wanted: dict[str, list[Row]] = defaultdict(list)
        files: dict[str, None] = {}
        for row in rows:
            if not row.path:
                self._indexer.problems.append(
                    Problem(f"{table}:{row.line}", "the row has no path", "missing")
                )
            elif located := _locate(row.path, roots):
                files[located[0]] = None
                wanted[located[1]].append(row)
            else:
                reason = f"no such file; the paths in {table} start from {roots[0]} (see --samples)"
                self._indexer.problems.append(Problem(row.path, reason, "missing"))

        seen: set[str] = set()

        def is_wanted(path: str) -> bool:
            names = _named_by(path, wanted)
            seen.update(names)
            return bool(names)

        # An archive's own failure is kept too: it explains why its members are missing.
        found = (each for each in walk(files, self._options) if is_wanted(each.path) or each.path in files)
        for content in self._indexer.index(found):
            yield from ((row, content) for name in _named_by(content.path, wanted) for row in wanted[name])
        for path in wanted.keys() - seen:
            self._indexer.problems.append(Problem(path, "no such file in the archive or folder", "missing"))

    def _by_hash(self, table: str, rows: Iterable[Row]) -> Iterator[_Match]:
        root = self._samples_root or os.path.dirname(table)
        if root not in self._pools:
            self._pools[root] = self._index_pool(root)
        pool = self._pools[root]
        for row in rows:
            contents = {content.path: content for key in row.hashes for content in pool.get(key, ())}
            self.rows_without_file += bool(row.label and not contents)
            yield from ((row, content) for content in contents.values())

    def _index_pool(self, root: str) -> dict[str, list[Content]]:
        """Files by each key that may stand for them. A disarmed file has its old hash only as a name."""
        pool = defaultdict(list)
        for content in self._indexer.index(walk(root, self._options), with_sha256=True):
            self._unlabelled[content.path] = "no label file lists its name or hash"
            name = _SEPARATOR.split(content.path)[-1].lower()
            wrapping = os.path.basename(content.path.rpartition(MEMBER_MARK)[0]).lower()
            hashes = HASH.findall(name) or HASH.findall(wrapping)
            for key in {content.sha256, name.partition(".")[0], *hashes}:
                if key:
                    pool[key].append(content)
        return pool


def _locate(written: str, roots: list[str]) -> tuple[str, str] | None:
    """The file on disk, and the full path of the sample, which may go on inside that file."""
    portable = written.replace("\\", "/")
    # macOS and Windows store accents differently, and label files travel between them.
    spellings = [written, portable, normalize("NFC", portable), normalize("NFD", portable)]
    for root, spelling in itertools.product(roots, dict.fromkeys(spellings)):
        if not os.path.isabs(spelling) and os.path.isfile(root):
            return root, root + MEMBER_MARK + portable.removeprefix("./")
        path = os.path.join(root, spelling)
        for end in [len(path), *(mark.start() for mark in re.finditer(MEMBER_MARK, path))]:
            if (os.path.lexists if end == len(path) else os.path.isfile)(path[:end]):
                file = os.path.normpath(path[:end])
                return file, file + path[end:]
    return None


def _named_by(path: str, wanted: dict[str, list[Row]]) -> list[str]:
    """A row names a sample, or the archive or folder around it."""
    if path in wanted:
        return [path]
    return [path[: mark.start()] for mark in _SEPARATOR.finditer(path) if path[: mark.start()] in wanted]
