import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from sklearn.feature_extraction.text import TfidfVectorizer

from bytewall.errors import BytewallError
from bytewall.labels.data.features import OpcodeFeatures, OpcodeSummary
from bytewall.labels.data.opcodes import read_opcodes
from bytewall.labels.data.samples import read_samples
from tests.corpus.packing import write_all
from tests.imitations import make_pe

WORDS = st.from_regex(r"[a-c][a-c0-9]{1,4}", fullmatch=True)


def words_of(content):
    opcodes = read_opcodes(content)
    return [opcodes.names[number] for number in opcodes.sequence]


def features_of(lists):
    contents = ["\n".join(words).encode() for words in lists]
    return OpcodeFeatures(
        [OpcodeSummary.of(read_opcodes(each), images=True, pairs=True) for each in contents]
    )


@given(st.lists(st.tuples(WORDS, st.sampled_from(["\n", "\r\n", "\r", " \n\n", ",\n\t\n"])), min_size=1))
def test_lists_read_as_their_words(lines):
    assert words_of("".join(word + end for word, end in lines).encode()) == [word for word, _ in lines]


@pytest.mark.parametrize(
    "content",
    [
        b"push\r\nrep\r\nmovsb\r\nretn\r\n",
        b"\xef\xbb\xbfPUSH\nREP MOVSB\nRETN",
        b'opcode\n"push"\n"rep"\n\n"movsb"\n"retn"\n\x1a',
        "push\r\nrep movsb\r\nretn\r\n".encode("utf-16"),
        b"# from a disassembler\npush;;\nrep;;\nmovsb;;\n;;\nretn;;\n",
    ],
)
def test_spellings_of_one_list_are_one_sample(content):
    assert words_of(content) == ["push", "rep", "movsb", "retn"]
    assert read_opcodes(content).digest() == read_opcodes(b"push\nrep\nmovsb\nretn").digest()
    assert read_opcodes(content).digest() != read_opcodes(b"rep\npush\nmovsb\nretn").digest()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"mov\r\npop\r\npush ebp\r\n", "line 3: .*push ebp"),
        (b"mov,12\n", "line 1"),
        (b"\n \n", "no mnemonics"),
        (b"\n".join(b"w%d" % number for number in range(9000)), "different lines"),
        (make_pe(0, code=np.random.default_rng(0).bytes(2048)), "no x86 code"),
    ],
    ids=["operands", "counts", "blank", "ids", "packed"],
)
def test_other_content_is_refused(content, message):
    with pytest.raises(BytewallError, match=message):
        read_opcodes(content)


@given(st.binary(max_size=200))
def test_any_bytes_are_read_or_refused(content):
    try:
        assert words_of(content)
    except BytewallError as error:
        assert "mnemonic" in str(error)


def test_a_list_and_a_pe_file_of_the_same_code_are_one_sample(tmp_path):
    files = {
        "a/list.txt": "jz\nrep movsb\nretn\n".encode("utf-16"),
        "b/x.exe": make_pe(0, code=b"\x74\x00\xf3\xa4\xc3"),
    }
    assert read_samples(write_all(tmp_path, files), None, None).rows.tolist() == [
        0,
        0,
    ]


def test_pe_files_are_disassembled():
    assert words_of(make_pe(0, code=b"\x55\x8b\xec\x5d\xc3")) == ["push", "mov", "pop", "ret"]


@given(st.lists(st.lists(WORDS, min_size=1), min_size=2, max_size=8), st.data())
def test_tfidf_is_scikit_learns_fitted_on_training_rows(lists, data):
    train = data.draw(st.lists(st.integers(0, len(lists) - 1), min_size=1))
    texts = [" ".join(words) for words in lists]
    expected = TfidfVectorizer().fit([texts[row] for row in train]).transform(texts).toarray()
    np.testing.assert_allclose(features_of(lists).table(np.array(train)), expected, atol=1e-12)


def test_images_number_the_training_vocabulary_and_are_cut_or_padded():
    images = features_of([["xor", "add"] * 3000, ["add", "mov", "xor"]]).images(np.array([0]))
    assert images.shape == (2, 64, 64)
    assert images[0].ravel().tolist() == [2, 1] * 2048
    assert images[1].ravel().tolist() == [1, 0, 2] + [0] * 4093
