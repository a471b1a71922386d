"""Imitations in families: variants share most of their family's words and code, and all share a runtime."""

import csv
import random

from bytewall.detectors.detector import Detector
from bytewall.rules.rule import Rule
from bytewall.rules.ruleset import RuleSet
from tests.imitations import make_pe

SPLITS = ("train", "test", "train", "validation", "train", "train")


def words(rng, count):
    return [bytes(rng.choices(range(97, 123), k=rng.randint(9, 14))) + b"\0" for _ in range(count)]


RUNTIME = b"".join(words(random.Random("runtime"), 40))


def variant(family, number, *, text=True, extra=b"", disarmed=False):
    own, rng = random.Random(f"family {family}"), random.Random(f"{family} {number}")
    name, *others = words(own, 21) if text else [b""]
    pieces = [*others, *(own.randbytes(40) for _ in range(80))]
    kept = [piece if rng.random() < 0.8 else rng.randbytes(len(piece)) for piece in pieces]
    own.shuffle(kept)
    body = b"".join(piece + rng.randbytes(8) for piece in kept) + name + RUNTIME + extra
    return make_pe(rng.getrandbits(32), size=len(body) + 1024, code=body, disarmed=disarmed)


def write_families(folder, families=range(12), *, named=True, flipped=(), content=variant):
    """Odd families play the malicious part. `flipped` holds (family, variant) pairs."""
    folder.mkdir(parents=True, exist_ok=True)
    rows = [["path", "label", "split", "family"]]
    for family in families:
        for number, split in enumerate(SPLITS):
            (folder / f"{family}-{number}").write_bytes(content(family, number))
            label = ("benign", "malicious")[(family + ((family, number) in flipped)) % 2]
            rows.append([f"{family}-{number}", label, split, f"fam{family}"])
    with (folder / "labels.csv").open("w", newline="") as file:
        csv.writer(file).writerows(row if named else row[:3] for row in rows)
    return folder / "labels.csv"


def detector_of(*rules, threshold=1.0, family=None):
    """Each rule is its strings and the count that scores 1."""
    made = [Rule(tuple(own), scale, "core", family, str(tag)) for tag, (own, scale) in enumerate(rules)]
    return Detector(RuleSet.of(made), threshold)


def plain_score(rules, content):
    return max((sum(string in content for string in strings) / scale for strings, scale in rules), default=0)
