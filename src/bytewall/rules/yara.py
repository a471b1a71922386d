"""Rules in YARA's language. They hold grams of malicious files, and nothing about benign ones."""

from bytewall.corpus.files.pe import FILE_HEADER_END, LOADER_LIMIT
from bytewall.proofs.threat import GRAM_BYTES
from bytewall.rules.ruleset import RuleSet

_TEXT_BYTES = bytes([0, *range(32, 127)])
_SPELLINGS = [
    chr(byte) if 32 <= byte < 127 and byte not in b'"\\' else f"\\x{byte:02x}" for byte in range(256)
]

_PREAMBLE = """// Written by Bytewall. A file is malicious if any rule matches.
// `support` counts the malicious training files that a rule matches.

private rule bytewall_pe
{{
    condition:
        uint16(0) == 0x5a4d and uint32(0x3c) < {limit:#x} and uint32(uint32(0x3c)) == 0x4550
        and filesize >= uint32(0x3c) + {header}
}}
"""

_RULE = """
rule {name}
{{
    meta:
        family = {family}
        support = {support}
        threshold = {needed}
    strings:
{strings}
    condition:
        bytewall_pe and {needed} of them
}}
"""


def as_yara(rules: RuleSet, threshold: float) -> str:
    parts = [_PREAMBLE.format(limit=LOADER_LIMIT, header=FILE_HEADER_END)]
    for number, rule in enumerate(rules):
        if (needed := rules.needed(number, threshold)) is not None:
            grams = sorted(gram.to_bytes(GRAM_BYTES, "little") for gram in rule.grams.tolist())
            parts.append(
                _RULE.format(
                    name=rules.name(number),
                    family=_quoted((rule.family or "").encode(errors="backslashreplace")),
                    support=rule.support,
                    needed=needed,
                    strings="\n".join(f"        $ = {_pattern(gram)}" for gram in grams),
                )
            )
    return "".join(parts)


def _pattern(gram: bytes) -> str:
    is_text = not gram.translate(None, _TEXT_BYTES) and gram.count(0) <= GRAM_BYTES // 2
    return _quoted(gram) if is_text else f"{{ {gram.hex(' ')} }}"


def _quoted(text: bytes) -> str:
    return f'"{text.decode("latin-1").translate(_SPELLINGS)}"'
