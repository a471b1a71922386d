"""One rule: at least so many of these strings."""

import re
from dataclasses import dataclass

VOTED = "voted"
# Stored models index this list. Only those of earlier releases have `shared` and `build` rules.
KINDS = ("core", "text", "shared", "build", VOTED, "code")
TAG_BYTES = 8


@dataclass(frozen=True)
class Rule:
    """A file scores the number of the `strings` that it holds, divided by `scale`.

    `tag` tells the rule from others of its kind and family. It is the start of the hash of the sample that
    the rule was learnt from, so the same sample gives the same name in every training.
    """

    strings: tuple[bytes, ...]
    scale: float
    kind: str
    family: str | None = None
    tag: str = "0"
    first_seen: float | None = None  # that sample's date, in seconds since 1970
    support: int = 0  # the malicious training files that it matches
    flips: int = 0  # of training labels, which it is proved to survive

    @property
    def name(self) -> str:
        return rule_name(self.kind, self.family, self.tag)


def rule_name(kind: str, family: str | None, tag: str) -> str:
    """It is also an identifier in YARA."""
    plain_family = re.sub("[^A-Za-z0-9]+", "_", family or "").strip("_")[:64]
    return "_".join(filter(None, [kind, plain_family, tag]))
