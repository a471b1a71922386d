"""The words that people use for classes and splits, in folder names and in label files."""

from bytewall.corpus.options import ReadOptions

BENIGN, MALICIOUS = "benign", "malicious"
TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")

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
    word = word.strip().casefold()
    if options:
        for label, spellings in (BENIGN, options.benign_labels), (MALICIOUS, options.malicious_labels):
            if word in map(str.casefold, spellings):
                return label
    return _CLASSES.get(word)


def split_named(word: str) -> str | None:
    return _SPLITS.get(word.strip().casefold())
