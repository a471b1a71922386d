"""What the rows of a label file say: which file, which label, when it was seen, which split."""

import sys
from collections.abc import Iterator
from typing import NamedTuple

from bytewall.corpus.columns import HASH_ROLES, Columns
from bytewall.corpus.options import ReadOptions
from bytewall.corpus.tables import Record, read_table
from bytewall.corpus.vocabulary import BENIGN, MALICIOUS, class_named, split_named
from bytewall.errors import BytewallError

_BLANKS = {"", "n/a", "na", "#n/a", "nan", "nat", "null", "none", "-"}
_UNLABELLED = _BLANKS | {"-1", "-1.0", "unknown", "unlabeled", "unlabelled", "?"}
_FLAGS = {
    **dict.fromkeys(["0", "0.0", "0.00", "0,0", "0,00", "false", "no", "n", "f", "good"], BENIGN),
    **dict.fromkeys(["1", "1.0", "1.00", "1,0", "1,00", "true", "yes", "y", "t", "bad"], MALICIOUS),
}
_MALICE_THRESHOLD = 0.4  # the cut that DikeDataset's description suggests
_BIG_2015 = ". If this is BIG 2015: each of its files is a text dump, which byte models cannot use"


class Row(NamedTuple):
    line: int
    path: str | None  # None if the file is keyed by hash
    hashes: tuple[str, ...]
    label: str | None  # None: unlabelled
    date: str | None
    split: str | None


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
        yield Row(line, record.get("path"), hashes, label and sys.intern(label), date, split)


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
    if role == "label" and word in _FLAGS and not (options.benign_labels and "*" in options.malicious_labels):
        return _FLAGS[word]
    if "*" in options.malicious_labels:
        return MALICIOUS
    is_big_2015 = list(columns.names.values()) == ["Id", "Class"]
    raise BytewallError(
        f"{text!r} in column {columns.names[role]!r} is neither benign nor malicious. If these are "
        "families, pass --malicious-labels '*' (and --benign-labels for any that are not malware), "
        "or choose another column with --label-column" + (_BIG_2015 if is_big_2015 else "")
    )


def _class_by_fraction(text: str) -> str:
    try:
        if 0 <= (malice := float(text.replace(",", "."))) <= 1:
            return MALICIOUS if malice > _MALICE_THRESHOLD else BENIGN
    except ValueError:
        pass
    raise BytewallError(f"malice {text!r} is not a fraction between 0 and 1")


def _family(record: Record, columns: Columns, options: ReadOptions) -> str | None:
    if "family" not in record:
        if columns.scheme == "fractions":
            return _class(record, columns, options)
        return None if record["label"].casefold() in _UNLABELLED else record["label"]
    if family := _unless_blank(record["family"]):
        return family
    word = record.get("label", "").casefold()
    is_benign = columns.scheme == "blank-is-benign" or BENIGN in (
        class_named(word, options),
        _FLAGS.get(word),
    )
    return BENIGN if is_benign else None


def _split(text: str) -> str | None:
    if _unless_blank(text) and not split_named(text):
        raise BytewallError(f"the split {text!r} is not train, validation or test")
    return split_named(text)


def _unless_blank(text: str) -> str | None:
    return None if text.casefold() in _BLANKS else text
