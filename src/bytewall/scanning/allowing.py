"""The allow-list: files, by their SHA-256, and rules, by their names, that raise no alert."""

import json
import re
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from bytewall.corpus.sample import Problem
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.progress import log
from bytewall.storage import StrPath
from bytewall.text import first_few

REPLY_PREFIX = "Bytewall."  # before a rule's name in the server's replies
_SHA256 = re.compile(r"\\?([0-9a-f]{64})(?:\s.*)?", re.IGNORECASE)  # sha256sum puts the file's name after it
_RULE = re.compile(r"(?![0-9a-f]{32,}$)\w+", re.IGNORECASE | re.ASCII)  # other hashes are not names


@dataclass(frozen=True)
class AllowList:
    hashes: frozenset[str] = frozenset()
    rules: frozenset[str] = frozenset()

    @classmethod
    def read(cls, path: StrPath) -> "AllowList":
        try:
            content = Path(path).read_bytes()
        except OSError as error:
            raise BytewallError(str(Problem.from_error(str(path), error))) from error
        hashes, rules = set(), set()
        for number, line in enumerate(
            content.decode(json.detect_encoding(content), "replace").splitlines(), 1
        ):
            entry = line.partition("#")[0].strip().removeprefix(REPLY_PREFIX)
            if sha256 := _SHA256.fullmatch(entry):
                hashes.add(sha256[1].lower())
            elif _RULE.fullmatch(entry):
                rules.add(entry)
            elif entry:
                raise BytewallError(
                    f"{path}, line {number}: {entry[:80]!r} is neither a SHA-256 nor a rule's name; "
                    "put one on each line, and start a comment with #"
                )
        return cls(frozenset(hashes), frozenset(rules))

    def applied_to(self, detector: Detector) -> Detector:
        """A copy that lacks the allowed rules, so that any other rule can still match the same file."""
        if not self.rules:
            return detector
        if not hasattr(detector.scorer, "without"):
            raise BytewallError(
                f"the allow-list names {min(self.rules)}, but a {detector.architecture} model has no rules; "
                "allow files by their SHA-256"
            )
        rules: Any = detector.scorer
        if unknown := sorted(self.rules - {rule.name for rule in rules}):  # mistyped, or retired by an update
            log.warning("the allow-list names rules that this model does not have: %s", first_few(unknown, 5))
        return replace(detector, scorer=rules.without(self.rules))
