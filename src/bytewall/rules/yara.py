"""Rules in YARA's language. They hold strings of malicious files, and nothing about benign ones."""

from bytewall.corpus.files.pe import FILE_HEADER_END, LOADER_LIMIT
from bytewall.rules.ruleset import RuleSet

_TEXT_BYTES = bytes(range(32, 127))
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
            parts.append(
                _RULE.format(
                    name=rule.name,
                    family=_quoted((rule.family or "").encode(errors="backslashreplace")),
                    support=rule.support,
                    needed=needed,
                    strings="\n".join(f"        $ = {spelled(string)}" for string in rule.strings),
                )
            )
    return "".join(parts)


def spelled(string: bytes) -> str:
    """As text if it is text, in ASCII or UTF-16, and else in hexadecimal."""
    if _is_text(string):
        return _quoted(string)
    if len(string) % 2 == 0 and _is_text(string[::2]) and not any(string[1::2]):
        return f"{_quoted(string[::2])} wide"
    return f"{{ {string.hex(' ')} }}"


def _is_text(string: bytes) -> bool:
    return not string.translate(None, _TEXT_BYTES)


def _quoted(text: bytes) -> str:
    return f'"{text.decode("latin-1").translate(_SPELLINGS)}"'
