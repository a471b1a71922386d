"""The corrected label file: the user's own rows and words, with the suspects' labels replaced."""

import os
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import AbstractContextManager, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from bytewall.corpus.labels.layouts import OLD_PREFIX, ROOT_COLUMN, find_layouts
from bytewall.corpus.labels.rows import LabelSheet, Row
from bytewall.corpus.labels.tables import ABSENT, text_of
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named, identity_of, plain, split_named
from bytewall.corpus.loading import Corpus
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.sample import Sample
from bytewall.errors import BytewallError
from bytewall.labels.auditing.table_writing import SUFFIXES, write_table
from bytewall.outputs.claims import Claim, claim_file
from bytewall.storage import StrPath

Corrections = Mapping[tuple[str, str], str]  # a sample's path and the identity of its label -> its new label
_Column = tuple[str, int]  # a name, and how many columns before it have the same
_Record = dict[_Column, Any]

_FOLDER_HEADER = ["path", "label", "split"]


def claim_label_file(
    path: StrPath | None, inputs: Sequence[object], *, overwrite: bool
) -> AbstractContextManager[Claim]:
    if path is not None and not os.fspath(path).lower().endswith(SUFFIXES):
        raise BytewallError(f"{path}: the corrected label file's name must end in {', '.join(SUFFIXES)}")
    return claim_file(path, overwrite=overwrite, inputs=inputs, is_earlier_result=_is_corrected_file)


def _is_corrected_file(path: Path) -> bool:
    """Whether it has one of the two forms that `write_label_file` gives."""
    with suppress(BytewallError, StopIteration):
        sheet = next(iter(find_layouts(os.fspath(path), ReadOptions()))).sheet
        first = next(cells for number, cells in sheet.table.opening() if number > sheet.header_line)
        is_from_folders = sheet.header in (_FOLDER_HEADER[:2], _FOLDER_HEADER) and os.path.isabs(first[0])
        return is_from_folders or any(name.startswith(OLD_PREFIX) for name in sheet.header)
    return False


def write_label_file(path: StrPath, corpus: Corpus, corrections: Corrections) -> None:
    if corpus.sheets:
        copy = _CorrectedCopy(corpus, corrections, os.path.dirname(os.path.abspath(path)))
        write_table(path, [name for name, _ in copy.columns], copy.rows(), like=corpus.sheets[0].layout.sheet)
        return
    # From folders, a sample's old label stands in its path.
    samples = sorted(corpus.samples, key=lambda sample: sample.path)
    header = _FOLDER_HEADER if any(sample.split for sample in samples) else _FOLDER_HEADER[:2]
    rows = ([each.path, _corrected(each, corrections) or each.label, each.split] for each in samples)
    write_table(path, header, (row[: len(header)] for row in rows))


def _corrected(sample: Sample, corrections: Corrections) -> str | None:
    return corrections.get((sample.path, identity_of(sample.label)))


def _columns_of(sheet: LabelSheet) -> list[_Column]:
    header = sheet.layout.sheet.header
    return [(name, header[:place].count(name)) for place, name in enumerate(header)]


def _roles_of(sheet: LabelSheet) -> dict[str, list[_Column]]:
    columns = _columns_of(sheet)
    return {role: [columns[place] for place in places] for role, places in sheet.layout.places.items()}


def _has_same_columns(sheet: LabelSheet, other: LabelSheet) -> bool:
    """Whether the rows of both mean the same under one header."""
    ours, theirs = _roles_of(sheet), _roles_of(other)
    have_same_columns = all(
        ours[role] == theirs[role]
        for role in ours.keys() - {"root"}
        if role != "split" or (ours[role] and theirs[role])
    )
    return have_same_columns and sheet.layout.preset == other.layout.preset


class _CorrectedCopy:
    """The first label file, and those with its columns. Other samples are added in the same form."""

    def __init__(self, corpus: Corpus, corrections: Corrections, folder: str) -> None:
        self._corrections, self._folder, self._first = corrections, folder, corpus.sheets[0]
        self._sheets, self._roles = corpus.sheets, _roles_of(self._first)
        self._alike = [sheet for sheet in corpus.sheets if _has_same_columns(sheet, self._first)]
        self._samples_of: dict[tuple[LabelSheet, int], list[Sample]] = defaultdict(list)
        for sheet, row, sample in corpus.listed:
            self._samples_of[sheet, row.line].append(sample)
        in_tables = {(each.sample.path, identity_of(each.sample.label)) for each in corpus.listed}
        self._in_folders = [
            each for each in corpus.samples if (each.path, identity_of(each.label)) not in in_tables
        ]

        labels, first = self._roles["label"], self._first
        self._sets_family = not labels or (first.labels.has_families and not corpus.by_class)
        self._labels_name_groups = not corpus.by_class and (
            first.labels.numbers_families or not first.labels.has_families
        )
        self._spellings = self._learn_spellings()
        self.columns = list({column: None for each in self._sheets for column in self._own_columns(each)})

        self._add_missing_columns(corpus)
        audited = [
            *dict.fromkeys([*labels[:1], *self._spellings]),
            *self._roles["family"][: self._sets_family],
        ]
        self._old = {column: self._add_column(OLD_PREFIX + column[0]) for column in audited}

    def _add_missing_columns(self, corpus: Corpus) -> None:
        """For facts that the first label file has no column for, but that the copy must state."""
        labels, first, folder = self._roles["label"], self._first, self._folder
        others = self._in_folders + [each.sample for each in corpus.listed if each.sheet not in self._alike]
        self._add_role("path", "path", others or any(map(self._is_divided, self._samples_of.values())))
        self._add_role("family", "family", labels and corpus.by_class and any(each.family for each in others))
        self._add_role("date", "date", any(each.date for each in others))
        has_splits = any(each.part for each in self._alike)
        self._roles["split"] = next(filter(None, (_roles_of(each)["split"] for each in self._alike)), [])
        self._add_role("split", "split", has_splits or any(each.split for each in others))
        # The user's paths stay as they are, so a copy in another folder must say where they start.
        given = os.path.abspath(first.options.samples) if first.options.samples else None
        roots = {
            row.root
            for sheet, row, sample in corpus.listed
            if sheet in self._alike
            and not os.path.isabs(row.path)
            and not (given and sample.path.startswith(given))
        }
        self._add_role("root", ROOT_COLUMN, any(not os.path.samefile(root, folder) for root in roots))

    def rows(self) -> Iterator[list[Any]]:
        for sheet in self._sheets:
            for row, record, surplus in self._records(sheet):
                samples = self._samples_of.get((sheet, row.line), [])
                if sheet in self._alike:
                    copies = self._copied(row, record, samples)
                else:
                    notes = {column: record[column] for column in self._own_columns(sheet)}
                    copies = (self._translated(each, notes) for each in samples if each.label)
                yield from ([*self._cells(each), *surplus] for each in copies)
        for sample in sorted(self._in_folders, key=lambda sample: sample.path):
            yield self._cells(self._translated(sample, {}))

    def _copied(self, row: Row, record: _Record, samples: list[Sample]) -> Iterator[_Record]:
        """A row of a file that has the copy's columns, with its correction."""
        record |= {old: record[column] for column, old in self._old.items()}
        for column in self._roles["split"][:1] if row.split else ():
            if not split_named(text_of(record.get(column))):
                record[column] = row.split
        for column in self._roles["root"]:
            record[column] = _way_to(row.root, self._folder)
        is_divided = self._is_divided(samples)
        if not samples:
            yield record
        for sample in samples if is_divided else samples[:1]:
            copy = record | ({self._roles["path"][0]: _below(row, sample)} if is_divided else {})
            if label := _corrected(sample, self._corrections):
                self._relabel(copy, label, was=row.meaning.label or MALICIOUS)
            yield copy

    def _translated(self, sample: Sample, notes: _Record) -> _Record:
        """A row for a sample from a folder, or from a file with other columns. `notes` are extra cells."""
        facts = {"path": sample.path, "split": sample.split, "family": sample.family}
        if sample.date is not None:
            date_format = self._first.options.date_format or "%Y-%m-%d %H:%M:%S"
            facts["date"] = datetime.fromtimestamp(sample.date, UTC).strftime(date_format)
        record = notes | {
            self._roles[role][0]: fact for role, fact in facts.items() if fact and self._roles[role]
        }
        self._relabel(record, sample.label, was=None)
        record |= {old: record.get(column) for column, old in self._old.items()}
        if label := _corrected(sample, self._corrections):
            self._relabel(record, label, was=None)
        return record

    def _relabel(self, record: _Record, label: str, was: str | None) -> None:
        """Write `label` in the file's own words. `was` is the class that the row states now."""
        first = self._first
        its_class = BENIGN if class_named(label, first.options) == BENIGN else MALICIOUS
        for rank, (column, place) in enumerate(
            zip(self._roles["label"], first.layout.places["label"], strict=True)
        ):
            spellings = self._spellings.get(column, {})
            if rank == 0 and self._labels_name_groups:
                record[column] = spellings.get(identity_of(label), label)
            elif was != its_class and (rank == 0 or first.labels.stated(place, text_of(record.get(column)))):
                record[column] = spellings.get(its_class, its_class)
        if self._sets_family:
            blank_will_do = self._roles["label"] or first.layout.preset.blank == its_class
            record[self._roles["family"][0]] = "" if class_named(label) and blank_will_do else label

    def _learn_spellings(self) -> dict[_Column, dict[str, Any]]:
        """For each label column, how it most often writes each class or family."""
        counts: Counter[tuple[_Column, str, Any]] = Counter()
        for sheet in self._alike:
            for row, record, _ in self._records(sheet):
                places = zip(self._roles["label"], sheet.layout.places["label"], strict=True)
                for rank, (column, place) in enumerate(places):
                    if rank == 0 and self._labels_name_groups and row.meaning.group:
                        counts[column, identity_of(row.meaning.group), record[column]] += 1
                    elif stated := sheet.labels.stated(place, text_of(record[column])):
                        counts[column, stated, record[column]] += 1
        spellings: dict[_Column, dict[str, Any]] = defaultdict(dict)
        for (column, meaning, cell), _ in counts.most_common():
            spellings[column].setdefault(meaning, cell)
        return dict(spellings)

    def _records(self, sheet: LabelSheet) -> Iterator[tuple[Row, _Record, Sequence[Any]]]:
        """Each row as it is understood, as it is written, and its cells past the last column."""
        columns = _columns_of(sheet)
        for line, cells in sheet.layout.sheet.lines():
            yield sheet.row(line, cells), dict(zip(columns, cells, strict=False)), cells[len(columns) :]

    def _own_columns(self, sheet: LabelSheet) -> list[_Column]:
        """A file in another layout keeps those of its columns that play no role."""
        taken = [] if sheet in self._alike else [each for own in _roles_of(sheet).values() for each in own]
        return [column for column in _columns_of(sheet) if column not in taken]

    def _is_divided(self, samples: list[Sample]) -> bool:
        """A row for a whole folder or archive becomes a row for each file, if only some of them change."""
        return len({_corrected(sample, self._corrections) for sample in samples}) > 1

    def _add_role(self, role: str, name: str, is_needed: object) -> None:
        if is_needed and not self._roles[role]:
            self._roles[role] = [(name, 0) if (name, 0) in self.columns else self._add_column(name)]

    def _add_column(self, name: str) -> _Column:
        while plain(name) in (plain(each) for each, _ in self.columns):
            name += "_again"
        self.columns.append((name, 0))
        return name, 0

    def _cells(self, record: _Record) -> list[Any]:
        return [record.get(column, ABSENT) for column in self.columns]


def _way_to(root: str, folder: str) -> str:
    try:
        return os.path.relpath(os.path.realpath(root), os.path.realpath(folder)).replace(os.sep, "/")
    except ValueError:  # on another drive
        return root


def _below(row: Row, sample: Sample) -> str:
    """The path of one of a row's files, from where the row's own path starts."""
    return sample.path if os.path.isabs(row.path) else sample.path.removeprefix(os.path.join(row.root, ""))
