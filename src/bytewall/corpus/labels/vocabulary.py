"""The words that people use for classes, families and splits, in folder names and in label files."""

import re
from unicodedata import normalize

from bytewall.corpus.options import ReadOptions

BENIGN, MALICIOUS = "benign", "malicious"
TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")
BLANKS = {"", "n/a", "na", "#n/a", "<na>", "nan", "nat", "null", "\\n", "none", "nil", "-", "--", "[]"}

_UNKNOWN = BLANKS | {"-1", "-1.0", "unknown", "unlabeled", "unlabelled", "?", "\u2013", "\u2014"}
_UNKNOWN |= {"#ref!", "#value!", "#name?", "#div/0!", "#num!"}  # formulas that failed
_CLASSES = {
    **dict.fromkeys(["benign", "benignware", "goodware", "clean", "cleanware", "legitimate"], BENIGN),
    **dict.fromkeys(["malicious", "malware"], MALICIOUS),
}
_SPLITS = {
    **dict.fromkeys(["train", "training"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "dev"], VALIDATION),
    **dict.fromkeys(["test", "testing"], TEST),
}


def class_named(word: str, options: ReadOptions | None = None) -> str | None:
    word = _folded(word)
    if options:
        for label, spellings in (BENIGN, options.benign_labels), (MALICIOUS, options.malicious_labels):
            if word in map(_folded, spellings):
                return label
    return _CLASSES.get(word)


def is_unknown(text: str) -> bool:
    return text.casefold() in _UNKNOWN


def flag_named(word: str) -> bool | None:
    found = re.fullmatch(r"(?:(1|t|true|y|yes)|0|f|false|n|no)(?:[.,]0+)?(?:e\+?0+)?", word, re.IGNORECASE)
    return bool(found[1]) if found else None


def family_named(text: str) -> str | None:
    """AVClass and ClarAVy call a sample without a family SINGLETON, and may list tags with their scores."""
    if re.search(r"\|\d[\d.]*%?(,|$)", text):
        text = found[1] if (found := re.search(r"\b(?:FAM|UNK):([^|,]+)", text)) else ""
    is_none = is_unknown(text) or text.casefold().startswith("singleton:")
    return None if is_none or class_named(text) else text


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().casefold())


def identity_of(label: str) -> str:
    """`Zbot` and `zbot` are one label, as are `clean` and `benign`."""
    return class_named(label) or _folded(label)


def plain(name: str) -> str:
    """A column's name, whatever its case and punctuation."""
    return re.sub(r"[\W_]", "", name.casefold())


def _folded(word: str) -> str:
    return normalize("NFC", word.strip().casefold())
