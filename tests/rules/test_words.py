import re
from itertools import pairwise

import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from bytewall.rules.traits import kernels, words
from bytewall.rules.traits.examples import words_of
from bytewall.rules.traits.model import Traits

SAMPLE = ["Create", "remote", "THREAD", "connection", "connectivity", "open", "x", "WSAStartup"]
WORDS = st.sampled_from(SAMPLE)
PARTS = st.one_of(
    WORDS.map(str.encode),
    WORDS.map(lambda word: word.encode("utf-16-le")),
    st.sampled_from([b"\0", b" ", b"@", b"[", b"`", b"{", b"\xc1", b"\xe1", bytes(5870)]),
    st.binary(max_size=40),
)
CONTENTS = st.lists(PARTS, max_size=30).map(b"".join)
CUTS = st.lists(st.floats(0, 1), max_size=8)


def key_of(word):
    return int.from_bytes(word[:8].lower(), "little") * int(words.KEY_FACTOR) % 2**64 >> 32


def plain_keys(content):
    narrow = re.findall(rb"[A-Z]+[a-z]*|[a-z]+", content)
    wide = re.findall(rb"(?:[A-Z]\0)+(?:[a-z]\0)*|(?:[a-z]\0)+", content + b"\0")
    return sorted(key_of(word) for word in [*narrow, *(each[::2] for each in wide)] if len(word) >= 5)


def cut(content, shares):
    ends = [0, *sorted(int(share * len(content)) for share in shares), len(content)]
    return [np.frombuffer(content[start:stop], np.uint8) for start, stop in pairwise(ends)]


def traits_of(weights, rarities, bias=0.0):
    keys = np.array([key_of(word.encode()) for word in weights], np.uint32)
    order = np.argsort(keys)
    values = (np.array(each, np.float16)[order] for each in (list(weights.values()), rarities))
    return Traits(keys[order], *values, bias)


@pytest.mark.parametrize("find", [kernels.find_keys, lambda *given: words.find_words(*given)[0]])
@settings(max_examples=200, deadline=None, derandomize=True)
@given(content=CONTENTS, shares=CUTS)
@example(content=b"abcdE" * 4000 + b"Abcde" * 4000 + "Abcde".encode("utf-16-le") * 4000, shares=[])
def test_the_words_are_those_of_a_regular_expression_however_the_file_is_cut(find, content, shares):
    tail = words.new_tail()
    found = [find(chunk, tail) for chunk in [*cut(content, shares), words.new_tail()]]
    assert sorted(np.concatenate(found).tolist()) == plain_keys(content)


@settings(max_examples=100, deadline=None, derandomize=True)
@given(CONTENTS, CUTS, st.integers(0, 9))
def test_every_path_gives_the_same_score(content, shares, plain_chunks):
    weights = {"create": 0.3, "remote": -1.7, "thread": 2.1, "connecti": 0.013, "wsastart": 5}
    traits = traits_of(weights, [1, 2.5, 3, 1.25, 7], -0.5)
    held = np.isin(traits.words, plain_keys(content))
    norm = np.linalg.norm(traits.rarities[held].astype(float)) or 1
    tally = traits.tally()
    for number, chunk in enumerate(cut(content, shares)):
        tally.feed(chunk, plain=number < plain_chunks)
    score = tally.finish()
    assert score == pytest.approx(traits.weights[held].sum(dtype=float) / norm - 0.5, abs=1e-3)
    assert score == traits.score(content) == traits.score(content, plain=True) == traits.weigh(content).score


def test_words_are_weighed_once_where_they_first_stand():
    traits = traits_of({"remote": 6, "connecti": -2, "absent": 9}, [3, 4, 5], bias=1)
    content = bytes((1 << 20) - 3) + b"CreateRemoteThread remote\0\0" + "Connection".encode("utf-16-le")
    found = traits.weigh(content)
    assert [(word.text, word.offset - (1 << 20), word.attribution) for word in found.words] == [
        ("Remote", 3, 6 / 5),
        ("Connection", 24, -2 / 5),
    ]
    assert found.score == pytest.approx(1 + 4 / 5)


def test_a_file_with_endless_words_gives_a_bounded_sample_of_them():
    letters = np.random.default_rng(0).integers(97, 123, (200_000, 7), np.uint8)
    letters[:, 0] = 32
    content = letters.tobytes()
    assert words_of([content]).tolist() == sorted(set(plain_keys(content)))[: 1 << 16]


@pytest.mark.parametrize(
    ("name", "damage"),
    [
        ("words", lambda words: words[::-1]),
        ("words", lambda words: words.astype(np.int64)),
        ("weights", lambda weights: weights[:1]),
        ("weights", lambda weights: weights * np.inf),
        ("rarities", lambda rarities: rarities * 0),
        ("rarities", lambda rarities: rarities * 1000),
        ("numbers", lambda numbers: numbers[:-1]),
        ("numbers", lambda numbers: numbers + 1),
        ("numbers", lambda numbers: numbers * [1, 1, np.nan, 1, 1]),
    ],
)
def test_damaged_traits_are_refused(name, damage):
    arrays = traits_of({"remote": 6, "thread": -2}, [3, 4]).arrays()
    assert Traits.restore(arrays).score(b"remote thread") == pytest.approx(0.8)
    with pytest.raises(ValueError, match="its traits"):
        Traits.restore(arrays | {name: damage(arrays[name])})
