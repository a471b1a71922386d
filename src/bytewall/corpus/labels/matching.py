"""Finds the files that the rows of label files mean, by path or by hash."""

import itertools
import os
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple
from unicodedata import normalize

from bytewall.corpus.files.regions import MEMBER_MARK
from bytewall.corpus.files.walking import walk
from bytewall.corpus.indexing import IndexedFile, Indexer
from bytewall.corpus.labels.dates import parse_dates
from bytewall.corpus.labels.presets import HASH
from bytewall.corpus.labels.rows import LabelSheet, Row
from bytewall.corpus.labels.tables import blaming, require_text
from bytewall.corpus.labels.vocabulary import SPLITS
from bytewall.corpus.sample import Problem, Sample
from bytewall.errors import BytewallError

_Match = tuple[Row, IndexedFile]

_HASH = re.compile(HASH, re.IGNORECASE)
_ALGORITHMS = {32: "md5", 40: "sha1", 64: "sha256"}
_SEPARATOR = re.compile(rf"[/\\{MEMBER_MARK}]")


class Listed(NamedTuple):
    sheet: LabelSheet
    row: Row
    sample: Sample  # its label is empty if the row has none


class RowMatcher:
    """Serves all the label files of one command, which often share a folder of samples."""

    def __init__(self, indexer: Indexer) -> None:
        self.rows_without_file = 0
        self._indexer, self._options = indexer, indexer.options
        self._samples = os.path.abspath(self._options.samples) if self._options.samples else ""
        # A *pool* is every file under one root, by hash and by name. It is indexed when a row first needs it.
        self._pools: dict[tuple[str, str], dict[str, list[IndexedFile]]] = {}
        self._strays: dict[str, list[Problem]] = {}  # in each pool; reported once the pool proves to be meant
        if self._samples and not os.path.exists(self._samples):
            raise BytewallError(f"{self._options.samples}: no such file or folder (--samples)")

    def listed_in(self, sheet: LabelSheet) -> Iterator[Listed]:
        with blaming(sheet.layout.path):
            matches = list(self._matches(sheet))
            dates = ((row.line, row.date) for row, _ in matches if row.date)
            times, cuts = parse_dates(dates, self._options.date_format), sheet.layout.preset.cuts
        for row, content in matches:
            time, (label, family, *_) = times.get(row.date), row.meaning
            official = SPLITS[(time > cuts[0]) + (time >= cuts[1])] if cuts and time else None
            yield Listed(sheet, row, content.labelled(label or "", time, row.split or official, family))

    def _matches(self, sheet: LabelSheet) -> Iterator[_Match]:
        wanted: dict[str, list[Row]] = defaultdict(list)
        files: dict[str, None] = {}
        for row in sheet.rows():
            # An archive comes last, because it is not known to lack a member until it has been read.
            roots = sorted([self._samples, row.root], key=os.path.isfile) if self._samples else [row.root]
            if located := row.path and _locate(row, roots):
                files[located[0]] = None
                wanted[_with_slashes(located[1])].append(row)
            else:
                yield from self._by_key(row, sheet)
        # A row means all that is in a folder or archive, unless its hash or name picks one file there.
        whole = {path for path, rows in wanted.items() if _means_all(path, rows)}
        seen: set[str] = set()

        def is_wanted(path: str) -> bool:
            seen.update(names := _named_by(path, wanted, whole))
            return bool(names)

        # An archive's own failure is kept too: it explains why its members are missing.
        found = (each for each in walk(files, self._options) if is_wanted(each.path) or each.path in files)
        for content in self._indexer.index(found):
            yield from ((row, content) for at in _named_by(content.path, wanted, whole) for row in wanted[at])
        for path, rows in wanted.items():
            for row in () if path in seen else rows:
                yield from self._by_key(row, sheet, path)

    def _by_key(self, row: Row, sheet: LabelSheet, within: str = "") -> Iterator[_Match]:
        """By the row's hash or name: first `within` the folder or archive that its path leads to."""
        root, hashes = self._samples or row.root, list(filter(_HASH.fullmatch, row.keys))
        near = self._look_up(within if os.path.exists(within) else root, row.keys) if within else []
        contents = [each for each in near if _with_slashes(each.path).startswith(within)]
        contents = contents or self._look_up(root, hashes if row.path else row.keys)
        if contents or (row.keys and not row.path):
            self._indexer.problems += self._strays.pop(root, [])
            self.rows_without_file += bool(row.meaning.label and not contents)
        else:
            require_text(row.path)
            reason = f"no such file; the paths in {sheet.layout.path} start from {root} (see --samples)"
            is_folder = within and not os.path.splitext(row.path)[1]
            name = os.path.join(row.path, *row.keys[:1]) if is_folder else row.path
            nameless = Problem(f"{sheet.layout.path}:{row.line}", "the row has no path", "missing")
            self._indexer.problems.append(Problem(name, reason, "missing") if name else nameless)
        yield from ((row, content) for content in contents)

    def _look_up(self, root: str, keys: Sequence[str]) -> list[IndexedFile]:
        algorithm = _ALGORITHMS[max(map(len, filter(_HASH.fullmatch, keys)), default=64)]
        if keys and (root, algorithm) not in self._pools:
            self._pools[root, algorithm] = self._index_pool(root, algorithm)
        found = (each for key in keys for each in self._pools[root, algorithm].get(key.lower(), ()))
        return list({each.path: each for each in found}.values())

    def _index_pool(self, root: str, algorithm: str) -> dict[str, list[IndexedFile]]:
        """Files by each key that may stand for them. A disarmed file has its old hash only as a name."""
        pool, strays = defaultdict(list), self._strays.setdefault(root, [])
        for content in self._indexer.index(walk(root, self._options), checksum=algorithm, problems=strays):
            strays.append(Problem(content.path, "no label file lists its name or hash", "unlabelled"))
            name = _SEPARATOR.split(content.path)[-1].lower()
            wrapping = os.path.basename(content.path.rpartition(MEMBER_MARK)[0]).lower()
            hashes = _HASH.findall(name) or _HASH.findall(wrapping)
            for key in {content.checksum or name, name, name.partition(".")[0], *hashes}:
                pool[key].append(content)
        return pool


def _locate(row: Row, roots: list[str]) -> tuple[str, str] | None:
    """The file on disk, and the full path of the sample, which may go on inside that file."""
    portable = row.path.strip().replace("\\", "/")
    # macOS and Windows store accents differently, and label files travel between them.
    spellings = [row.path, row.path.strip(), portable, normalize("NFC", portable), normalize("NFD", portable)]
    spellings.append(os.fsdecode(portable.encode(errors="surrogateescape")))  # where the locale is not UTF-8
    for root, spelling in itertools.product(roots, dict.fromkeys(spellings)):
        if not os.path.isabs(spelling) and os.path.isfile(root):
            return root, root + MEMBER_MARK + portable.removeprefix("./").rstrip("/")
        path = os.path.join(root, spelling)
        for file in [*(os.path.join(path, key) for key in row.keys), path]:
            if os.path.lexists(file):
                return (file := os.path.normpath(file)), file
        for end in (mark.start() for mark in re.finditer(MEMBER_MARK, path)):
            if os.path.isfile(path[:end]):
                return (file := os.path.normpath(path[:end])), file + path[end:].strip()
    return None


def _with_slashes(path: str) -> str:
    """Some archivers, such as older PowerShell, write backslashes in their members' names."""
    archive, mark, member = path.partition(MEMBER_MARK)
    return archive + mark + member.replace("\\", "/")


def _means_all(path: str, rows: list[Row]) -> bool:
    """Whether these rows label all that is in the folder or archive at `path`."""
    has_hash = any(map(_HASH.fullmatch, rows[0].keys))
    return not any(row.keys for row in rows) or (len(rows) == 1 and (not has_hash or os.path.isfile(path)))


def _named_by(path: str, wanted: dict[str, list[Row]], whole: set[str]) -> list[str]:
    """The wanted paths that stand for this file: its own, or those of folders and archives around it."""
    if (path := _with_slashes(path)) in wanted:
        return [path]
    return [path[: mark.start()] for mark in _SEPARATOR.finditer(path) if path[: mark.start()] in whole]
