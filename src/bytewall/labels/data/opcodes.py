"""The mnemonics of one sample, from an opcode list or from a PE file's code."""

import functools
import hashlib
import itertools
import json
import re
from dataclasses import dataclass

import numpy as np

from bytewall.corpus.files import instructions, pe
from bytewall.errors import BytewallError

_PREFIXES = "lock|rep|repe|repne|repz|repnz|bnd|notrack|xacquire|xrelease"
_INSTRUCTION = re.compile(rf"(?:(?:{_PREFIXES})\s+)*[a-z][a-z0-9_]{{1,31}}")
_PADDING = " \t\xa0\x1a\"',;"  # what spreadsheets and editors leave around a word
_COLUMN_TITLES = {"opcode", "opcodes", "mnemonic", "mnemonics", "instruction", "instructions"}
_MOST_DISTINCT_LINES = 4096  # x86 has under 2,000 mnemonics
_CONDITIONS = "z:e nz:ne c:b nae:b nc:ae nb:ae na:be nbe:a nge:l nl:ge ng:le nle:g pe:p po:np"
_SYNONYMS = {
    "retn": "ret",
    "sal": "shl",
    "loopz": "loope",
    "loopnz": "loopne",
    "xlat": "xlatb",
    "fwait": "wait",
} | {
    stem + other: stem + ours
    for stem in ("j", "set", "cmov")
    for other, ours in (pair.split(":") for pair in _CONDITIONS.split())
}


@dataclass(frozen=True, eq=False)
class Opcodes:
    names: list[str]  # the distinct mnemonics, sorted
    sequence: np.ndarray  # indices into `names`

    def as_disassembled(self) -> "Opcodes":
        """In iced-x86's spellings, and like it without prefixes."""
        prefixes = _PREFIXES.split("|")
        return _expand(
            [() if name in prefixes else (_SYNONYMS.get(name, name),) for name in self.names], self.sequence
        )

    def digest(self) -> bytes:
        """Equal for equal mnemonics, however they were written down."""
        return hashlib.sha256(" ".join(self.names).encode() + b"\0" + self.sequence.tobytes()).digest()


def read_opcodes(content: bytes) -> Opcodes:
    return _parse_list(content) if pe.header_start(content) is None else _disassemble(content)


def _disassemble(content: bytes) -> Opcodes:
    code = instructions.decode(content)
    if code is None:
        raise BytewallError("has no x86 code to read: it is packed, .NET, damaged or only resources")
    present, uses = np.unique(code.mnemonics, return_inverse=True)
    return _expand([(instructions.mnemonic_names()[number],) for number in present.tolist()], uses)


def _parse_list(content: bytes) -> Opcodes:
    """Only the few distinct lines of a list are decoded and checked."""
    lines = content.decode(json.detect_encoding(content), "replace").encode().splitlines()
    distinct, meanings = dict.fromkeys(lines), []
    for line in itertools.islice(distinct, _MOST_DISTINCT_LINES):
        if (words := _words_of(line)) is None:
            shown = repr(line[:40])[1:]
            raise BytewallError(f"line {lines.index(line) + 1}: expected one mnemonic a line, not {shown}")
        meanings.append(words)
    if len(distinct) > _MOST_DISTINCT_LINES:
        raise BytewallError(f"is not an opcode list: it has over {_MOST_DISTINCT_LINES} different lines")
    if not any(meanings):
        raise BytewallError("has no mnemonics")
    numbers = dict(zip(distinct, itertools.count()))
    return _expand(meanings, np.fromiter(map(numbers.get, lines), np.int16, len(lines)))


@functools.lru_cache(2 * _MOST_DISTINCT_LINES)
def _words_of(line: bytes) -> tuple[str, ...] | None:
    """A line's prefixes and mnemonic; None if it holds something else."""
    text = line.decode("utf-8-sig", "replace").lower().strip(_PADDING)
    if not text or text.startswith("#") or text in _COLUMN_TITLES:
        return ()
    return tuple(text.split()) if _INSTRUCTION.fullmatch(text) else None


def _expand(meanings: list[tuple[str, ...]], uses: np.ndarray) -> Opcodes:
    """The words of `meanings[use]` for each use in turn."""
    words = [word for meaning in meanings for word in meaning]
    names = sorted(set(words))
    number_of = {name: number for number, name in enumerate(names)}
    numbers = np.array([number_of[word] for word in words], np.uint16)
    if len(words) != len(meanings) or not all(meanings):
        sizes = np.array([len(meaning) for meaning in meanings])
        used = sizes[uses]
        uses = np.repeat(sizes.cumsum()[uses] - used.cumsum(), used) + np.arange(used.sum())
    return Opcodes(names, numbers.take(uses))
