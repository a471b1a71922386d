"""The files behind `version_2/`, which the last release of format version 2 wrote from them."""

import csv
import random

from tests.imitations import make_pe

FAMILIES, _SPLITS = range(12), ("train", "test", "train", "validation", "train", "train")


def _words(rng, count):
    return [bytes(rng.choices(range(97, 123), k=rng.randint(9, 14))) + b"\0" for _ in range(count)]


def variant(family, number, share=0.8):
    """It holds that `share` of its family's words and code, and a runtime that all have."""
    own, rng = random.Random(f"family {family}"), random.Random(f"{family} {number}")
    pieces = [*_words(own, 20), *(own.randbytes(40) for _ in range(60))]
    kept = [piece if rng.random() < share else rng.randbytes(len(piece)) for piece in pieces]
    body = b"".join([*(piece + rng.randbytes(8) for piece in kept), *_words(random.Random("runtime"), 40)])
    return make_pe(rng.getrandbits(32), size=len(body) + 1024, code=body)


def write_training_files(folder):
    """Odd families play the malicious part."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["path", "label", "split", "family"]]
    for family in FAMILIES:
        for number, split in enumerate(_SPLITS):
            (folder / f"{family}-{number}").write_bytes(variant(family, number))
            rows.append([f"{family}-{number}", ("benign", "malicious")[family % 2], split, f"fam{family}"])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(rows)
    return folder / "labels.csv"


def write_scanned_files(folder):
    """New variants of every family, from distant to close, so that some are detected and some not."""
    folder.mkdir(parents=True, exist_ok=True)
    for family in FAMILIES:
        for number, share in enumerate((0.1, 0.3, 0.5, 0.7, 0.9), start=100):
            (folder / f"{family}-{number}").write_bytes(variant(family, number, share))
    return folder
