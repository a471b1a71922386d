"""The extracted strings against a plain definition, and the keys that stored sets rely on."""

import random
import re

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from bytewall.corpus.files.pe import disarmed_offsets
from bytewall.rules.extraction import Extracted, extract, keys_of
from bytewall.rules.extraction_kernels import CODE, PHRASE, RANK_FACTOR, TEXT
from bytewall.rules.strings import Strings
from tests.imitations import make_pe


def rank(content, at):
    return int.from_bytes(content[at : at + 8], "little") * int(RANK_FACTOR) % 2**64


def is_wordlike(text):
    jumps = len(re.findall(rb"[A-Z]+[a-z]*|[a-z]+|[0-9]+|[^0-9A-Za-z]+", text)) - 1
    return max(jumps, 2 * sum(text[at] == text[at - 2] for at in range(2, len(text)))) <= len(text) / 2


def plain_strings(content):
    found, in_text = set(), set()
    for width, pattern in (1, rb"[ -~]{11,}"), (2, rb"(?:[ -~]\0){8,}"):
        shortest = max(11, 8 * width)
        for run in re.finditer(pattern, content):
            start, stop = run.span()
            in_text.update(range(start, stop))
            inner = range(start + width, stop, width) if stop - start > 64 * width else ()
            sides = content[max(0, start - 16) : start], content[stop : stop + 16]
            may_be_text = (
                inner or sides[1][:1] == b"\0" or min(sum(byte >> 7 for byte in side) for side in sides) <= 2
            )
            is_text = is_wordlike if may_be_text else lambda text: False
            cuts = [start, *(at for at in inner if at >= 8 and rank(content, at - 8) < 2**59), stop]
            for first, last in zip(cuts, cuts[1:], strict=False):  # noqa: RUF007
                if len(piece := content[first:last][: 64 * width]) < shortest:
                    continue
                found.add((first, len(piece), TEXT if is_text(piece[::width]) else CODE))
                words = [width * word.start() for word in re.finditer(rb"[0-9A-Za-z]+", piece[::width])]
                for at in words:
                    end = next((each for each in (*words, len(piece)) if each >= at + shortest), None)
                    if end and end - at < len(piece):
                        found.add((first + at, end - at, PHRASE if is_text(piece[at:end:width]) else CODE))
    for at in set(range(len(content) - 15)) - in_text:
        if 0 < rank(content, at) < 2**60 and len({byte & 63 for byte in content[at : at + 16]}) >= 6:
            found.add((at, 16, CODE))
    return found


@given(st.integers(0, 9999))
def test_the_kernel_finds_the_plain_strings(seed):
    rng, content = random.Random(seed), b""
    for _ in range(30):
        text = "".join(
            rng.choices(
                rng.choice(["abcXYZ09 _./", "abcdefghijklmnopqrsT0 "]),
                k=rng.choice([3, 8, 10, 11, 30, 64, 65, 300]),
            )
        )
        binary = bytes(rng.choices([*range(128, 256), *range(9)], k=rng.randrange(60)))
        content += rng.choice([text.encode(), text.encode("utf-16-le"), bytes(40), binary]) + rng.choice(
            [b"\0\1", b"\xff"]
        )
    (found,) = extract([content := content[: rng.choice([None, -1, 5])]])
    assert sorted(zip(found.offsets, found.lengths, found.sorts, strict=True)) == sorted(
        plain_strings(content)
    )
    strings = Strings.cut_from(np.frombuffer(content, np.uint8), found.offsets, found.lengths)
    assert np.array_equal(keys_of(strings), found.keys)
    assert len(found.distinct()) == len(set(strings)) == len(set(found.keys.tolist()))


def test_no_string_overlaps_a_disarmed_field():
    content = bytearray(make_pe(0))
    fields = disarmed_offsets(bytes(content))
    content[fields[0] : fields[-1] + 20] = b"readable text " * 7 + b"x" * (fields[-1] - fields[0] - 78)
    (found,) = extract([bytes(content)])
    assert not any(((found.offsets <= at) & (at < found.offsets + found.lengths)).any() for at in fields)


def test_files_agree_on_the_lowest_strings_and_the_favoured_come_first():
    found = Extracted.joined(extract([make_pe(0, size=20_000)])).distinct()
    code = np.sort(found.keys[found.sorts == CODE])
    assert sorted(found.lowest(0, 5).keys) == code[:5].tolist()
    assert sorted(found.lowest(0, 2, found.keys == code[-1]).keys) == [code[0], code[-1]]


def test_keys_never_change_since_stored_sets_hold_them():
    assert keys_of(Strings.of([b"GetProcAddress", bytes(range(16))])).tolist() == [
        11377279968344305481,
        3272191339116289446,
    ]
