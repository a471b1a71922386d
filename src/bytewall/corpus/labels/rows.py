"""What the rows of a label file say: which file, which label, when it was seen, which split."""

import math
import sys
from collections.abc import Iterator
from typing import NamedTuple

from bytewall.corpus.labels.columns import HASH_ROLES, Columns
from bytewall.corpus.labels.tables import Record, read_table
from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS, class_named, split_named
from bytewall.corpus.options import ReadOptions
from bytewall.errors import BytewallError

_BLANKS = {"", "n/a", "na", "#n/a", "nan", "nat", "null", "none", "-"}
_UNLABELLED = _BLANKS | {"-1", "-1.0", "unknown", "unlabeled", "unlabelled", "?"}
_TRUTH_WORDS = {**dict.fromkeys(["false", "no", "n", "f"], 0), **dict.fromkeys(["true", "yes", "y", "t"], 1)}
_MALICE_THRESHOLD = 0.4  # the cut that DikeDataset's description suggests
_BIG_2015 = ". If this is BIG 2015: each of its files is a text dump, which byte models cannot use"


class Row(NamedTuple):
    line: int
    path: str | None  # None if the file is keyed by hash
    hashes: tuple[str, ...]
    label: str | None  # None: unlabelled
    date: str | None
    split: str | None
    family: str | None


def read_rows(path: str, options: ReadOptions, *, families: bool) -> Iterator[Row]:
    """Every row is checked, whether or not its file is at hand: a 2 anywhere shows what 0 and 1 mean."""
    for columns, line, record in read_table(path, options):
        try:
            label = (_family if families else _class)(record, columns, options)
            split = _split(record.get("split", ""))
        except BytewallError as error:
            raise BytewallError(f"{path}: line {line}: {error}") from None
        hashes = (
            () if "path" in record else tuple(record[role].lower() for role in HASH_ROLES if role in record)
        )
        date = _unless_blank(record.get("date", ""))
        family = _unless_blank(record.get("family", ""))
        yield Row(
            line,
            record.get("path"),
            hashes,
            label and sys.intern(label),
            date,
            split,
            family and sys.intern(family),
        )


def _class(record: Record, columns: Columns, options: ReadOptions) -> str | None:
    if columns.scheme == "all-malicious":
        return MALICIOUS
    role = "label" if "label" in record else "family"
    text = record[role]
    word = text.casefold()
    if label := class_named(word, options):
        return label
    if columns.scheme == "blank-is-benign":
        return MALICIOUS if text else BENIGN
    if word in _UNLABELLED:
        return None
    if columns.scheme == "fractions":
        return _class_by_fraction(text)
    # Once the user has said what benign looks like, a 0 among the others is a family like any other.
    others_are_malicious = "*" in options.malicious_labels
    if not (options.benign_labels and others_are_malicious) and (label := _class_by_flag(record, columns)):
        return label
    if others_are_malicious:
        return MALICIOUS
    is_big_2015 = list(columns.names.values()) == ["Id", "Class"]
    raise BytewallError(
        f"{text!r} in column {columns.names[role]!r} is neither benign nor malicious. If these are "
        "families, pass --malicious-labels '*' (and --benign-labels for any that are not malware), "
        "or choose another column with --label-column" + (_BIG_2015 if is_big_2015 else "")
    )


def _class_by_flag(record: Record, columns: Columns) -> str | None:
    """What a yes or no in the label column means. A column named `legitimate` counts the other way."""
    word = record.get("label", "").casefold()
    if (flag := _TRUTH_WORDS.get(word, _number(word))) not in (0, 1):
        return None
    marks_benign = class_named(columns.names["label"].casefold().removeprefix("is").strip("_")) == BENIGN
    return MALICIOUS if flag != marks_benign else BENIGN


def _class_by_fraction(text: str) -> str:
    if not 0 <= (malice := _number(text)) <= 1:
        raise BytewallError(f"malice {text!r} is not a fraction between 0 and 1")
    return MALICIOUS if malice > _MALICE_THRESHOLD else BENIGN


def _number(text: str) -> float:
    try:
        return float(text.replace(",", "."))
    except ValueError:
        return math.nan


def _family(record: Record, columns: Columns, options: ReadOptions) -> str | None:
    if "family" not in record:
        if columns.scheme == "fractions":
            return _class(record, columns, options)
        return None if record["label"].casefold() in _UNLABELLED else record["label"]
    if family := _unless_blank(record["family"]):
        return family
    named = class_named(record.get("label", ""), options) or _class_by_flag(record, columns)
    return BENIGN if named == BENIGN or columns.scheme == "blank-is-benign" else None


def _split(text: str) -> str | None:
    if _unless_blank(text) and not split_named(text):
        raise BytewallError(f"the split {text!r} is not train, validation or test")
    return split_named(text)


def _unless_blank(text: str) -> str | None:
    return None if text.casefold() in _BLANKS else text
