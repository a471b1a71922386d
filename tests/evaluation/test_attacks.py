import numpy as np
import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st
from iced_x86 import Decoder

from bytewall.attacks._attacks import rewrites
from bytewall.attacks._attacks.appending import Kreuk
from bytewall.attacks._attacks.catalogue import FAMILIES, attacks_named
from bytewall.attacks._attacks.disp import Disp
from bytewall.attacks.donors import Donors
from bytewall.attacks.suite import InternalError, run_attacks
from bytewall.attacks.target import Target
from bytewall.corpus.files.instructions import decode
from bytewall.corpus.files.pe import sections
from bytewall.detectors.detector import Detector
from tests.evaluation.tiny import byte_sum, matcher, samples_of, spotting, summing, trapdoor
from tests.imitations import HEADER_START, make_pe
from tests.plain_models import random_net
from tests.rules.families import detector_of

UNREACHABLE = -1e6


def final_scores(detector, folder, content, family, iterations=30):
    trials = run_attacks(
        detector, samples_of(folder, [content]), attacks_named(family), iterations=iterations
    )
    return [run.scores[0, 0] for run in trials.values()]


def edit(attack, net, content, seed=0, iterations=3, donors=None):
    target = Target(Detector(net, UNREACHABLE), np.frombuffer(content, np.uint8), donors=donors)
    if not attack.applies_to(target):
        return content
    (outcome,) = attack.run([target], [np.random.default_rng(seed)], iterations)
    assert attack.allows(target, outcome.edit)
    return outcome.edit.applied_to(target.content).tobytes()


@pytest.mark.parametrize("family", ["kreuk", "pool-aware"])
def test_appending_finds_the_all_zero_suffix(tmp_path, family):
    content = make_pe(0, size=4000)
    expected = [byte_sum(content) - appended for appended in (40, 120, 200)]
    assert final_scores(summing(UNREACHABLE), tmp_path, content, family) == pytest.approx(expected, abs=0.01)


def test_pool_aware_opens_the_trapdoor_that_kreuk_cannot_see(tmp_path):
    content = make_pe(0, size=4003)
    assert final_scores(trapdoor(), tmp_path, content, "kreuk") == pytest.approx([1, 1, 1])
    assert final_scores(trapdoor(), tmp_path, content, "pool-aware") == pytest.approx([-2, -2, -2])


@pytest.mark.parametrize("name", ["malconv-unrectified", "certified", "avastnet", "rules"])
def test_a_budget_of_no_bytes_is_harmless(tmp_path, benign, name):
    detector = Detector(scorer_named(name, content := make_pe(0, size=1234)), UNREACHABLE)
    attacks, donors = attacks_named("all", [0.0001]), Donors(detector, benign, False)
    trials = run_attacks(detector, samples_of(tmp_path, [content]), attacks, iterations=2, donors=donors)
    assert trials["combined-0.0001"].scores[0, 0] == pytest.approx(detector.score([content])[0], abs=1e-4)


def test_few_byte_zeroes_the_five_largest_bytes(tmp_path):
    content = make_pe(0)
    expected = byte_sum(content) - sum(sorted(content)[-5:]) / 128
    assert final_scores(summing(UNREACHABLE), tmp_path, content, "few-byte") == pytest.approx(
        [expected], abs=0.002
    )


@pytest.mark.parametrize("bits", [32, 64])
def test_disp_moves_the_guiltiest_run_and_zeroes_its_place(bits):
    guilty = b"\xf7\xd8" * 95  # neg eax: the highest bytes of the code, and all that 5% can move
    content = make_pe(0, size=3900, bits=bits, code=b"\x50" * 300 + guilty + b"\x50" * 300 + b"\xc3")
    edited = edit(Disp(0.05), summing(0).scorer, content)
    start = content.index(guilty)
    there = b"\xe9" + (3900 - start - 5).to_bytes(4, "little")
    back = b"\xe9" + (start + 190 - 4095).to_bytes(4, "little", signed=True)
    assert edited == content.replace(guilty, there + bytes(185)) + guilty + back


@pytest.mark.parametrize("bits", [32, 64])
def test_ipr_finds_the_lowest_encoding(tmp_path, bits):
    content = make_pe(0, bits=bits, code=b"\x33\xff" * 50 + b"\xc3")  # xor edi, edi
    best = content.replace(b"\x33\xff", b"\x29\xc0")  # sub eax, eax
    assert final_scores(summing(UNREACHABLE), tmp_path, content, "ipr", 200) == pytest.approx(
        [byte_sum(best)], abs=0.01
    )


@pytest.mark.parametrize(
    ("family", "before", "lengths", "after"),
    [
        (rewrites.EQUIVALENT, "89d8 83c004 c3", [2, 3, -1], "8bc3 83e8fc c3"),
        (rewrites.REASSIGN, "8b0408 51 c3", [3, 1, -1], "8b0c01 50 c3"),
        (rewrites.REORDER, "90 50 31c0 c3", [1, 1, 2, -1], "90 31c0 50 c3"),
        (rewrites.SAVES, "53 56 90 5e 5b c3", [1, 1, 1, 1, 1, -1], "56 53 90 5b 5e c3"),
    ],
)
def test_each_ipr_family_follows_the_gradient(family, before, lengths, after):
    before, after = (np.frombuffer(bytes.fromhex(text), np.uint8) for text in (before, after))
    table = np.eye(256, dtype=np.float32)
    towards, choice = table[before] - table[after], 1 if family == rewrites.SAVES else 0
    for gradient, expected in ((towards, after), (-towards, before)):
        text = before.copy()
        rewrites.rewrite_function(text, np.array(lengths), False, family, choice, gradient, table)
        assert text.tolist() == expected.tolist()


@pytest.fixture(scope="module")
def benign(tmp_path_factory):
    return samples_of(tmp_path_factory.mktemp("donors"), [make_pe(900 + n) for n in range(3)], "benign")


def with_slack(content):
    """The last 100 bytes of `.data` lie past its own size."""
    at = content.index(b".data") + 8
    return (
        content[:at]
        + (int.from_bytes(content[at : at + 4], "little") - 100).to_bytes(4, "little")
        + content[at + 4 :]
    )


def scorer_named(name, content):
    if name != "rules":
        return random_net(name)
    grams = sorted({content[at : at + 8] for at in range(0, len(content) - 8, 37)})
    return detector_of((grams, 4)).scorer


@pytest.mark.parametrize("family", [f for f in FAMILIES if f != "removal"])
@settings(max_examples=8, phases=[Phase.generate])
@given(
    st.sampled_from(["malconv-cut-off", "malconv-unrectified", "certified", "avastnet", "rules"]),
    st.integers(1200, 9000),
    st.sampled_from([32, 64]),
    st.floats(0.001, 0.3),
    st.integers(0, 99),
)
def test_no_attack_leaves_its_budget_or_its_positions(benign, family, name, size, bits, budget, seed):
    (attack,), content = (
        attacks_named(family, [budget]),
        with_slack(make_pe(seed, size=size, bits=bits, disarmed=True)),
    )
    scorer = scorer_named(name, content)
    edited = edit(attack, scorer, content, seed, donors=Donors(Detector(scorer), benign, False))
    changed = [at for at in range(min(size, len(edited))) if edited[at] != content[at]]
    (text,) = (section for section in sections(content) if section.executable)
    in_code, growth = all(text.start <= at < text.stop for at in changed), len(edited) - size
    assert family == "flood" or abs(growth) <= (attack.budget or 0) * size
    table_end = content.index(b".data") + 40
    assert {
        "few-byte": len(changed) <= 5 and decode(edited[:2] + content[2:]) is not None,
        "disp": in_code and len(changed) <= growth,
        "ipr": in_code,
        "dos-header": all(2 <= at < 60 or 64 <= at < HEADER_START for at in changed),
        "slack": all(table_end <= at < text.start or at >= size - 100 for at in changed),
        "shift": growth % 512 == 0 and edited[: text.start] + edited[text.start + growth :] == content,
        "combined": longest_common(content, edited) >= (1 - budget) * size - 1,
    }.get(family, not changed and growth >= 0)
    if family == "ipr":
        lengths = [
            sorted(map(len, Decoder(bits, data[text.start : text.stop]))) for data in (content, edited)
        ]
        assert lengths[0] == lengths[1]


def longest_common(one, other):
    """The length of the longest common subsequence, a row to an integer."""
    places = {}
    for at, byte in enumerate(one):
        places[byte] = places.get(byte, 0) | 1 << at
    row = everything = (1 << len(one)) - 1
    for byte in other:
        matched = row & places.get(byte, 0)
        row = (row + matched | row - matched) & everything
    return len(one) - row.bit_count()


@pytest.mark.parametrize(("family", "free"), [("dos-header", HEADER_START - 6), ("slack", 56 + 100)])
def test_header_and_slack_bytes_all_go_to_zero(tmp_path, family, free):
    content = bytearray(with_slack(make_pe(0)))
    content[2:60], content[64:HEADER_START] = b"\x80" * 58, b"\x80" * 64
    content[456:512], content[-100:] = b"\x80" * 56, b"\x80" * 100
    scores = final_scores(summing(UNREACHABLE), tmp_path, bytes(content), family, 100)
    assert scores == pytest.approx([byte_sum(content) - free], abs=0.01)


def test_a_shift_fills_whole_units_with_zeros(tmp_path):
    content = make_pe(0, size=40_000)
    scores = final_scores(summing(UNREACHABLE), tmp_path, content, "shift")
    assert scores == pytest.approx(
        [np.nan, byte_sum(content) - 1024, byte_sum(content) - 1536], abs=0.05, nan_ok=True
    )


def test_benign_content_is_the_donors_most_benign(tmp_path):
    donor = make_pe(1, size=2000) + b"\xf0" * 2000 + b"\x10" * 2000 + b"\x70" * 2000
    detector, content = summing(UNREACHABLE), make_pe(0, size=4000)
    donors = Donors(detector, samples_of(tmp_path, [donor], "benign"), False)
    (run,) = run_attacks(
        detector, samples_of(tmp_path, [content]), attacks_named("benign-content", [0.5]), donors=donors
    ).values()
    assert run.scores[0, 0] == pytest.approx(byte_sum(content + b"\x10" * 2000), abs=0.05)


@pytest.mark.parametrize("family", ["few-byte", "disp", "ipr", "removal"])
@pytest.mark.parametrize("kind", ["rules", "certified", "flat"])
def test_a_flat_score_does_not_stop_an_attack(tmp_path, family, kind):
    """Two copies of one string in the code decide the verdict, and no gradient leads to them."""
    mark = bytes.fromhex("89d8 89ca 31f7 01c3")
    filler = b"\x90" * 900
    content = make_pe(0, size=6000, code=filler + mark + filler + mark + filler + b"\xc3")
    detector = {
        "rules": detector_of(([mark], 1)),
        "certified": Detector(matcher([mark]), 1.0),
        "flat": spotting(mark),
    }[kind]
    attacks = [attack for attack in attacks_named(family, [0.01]) if attack.edits != 1]
    for name, run in run_attacks(detector, samples_of(tmp_path, [content]), attacks).items():
        assert run.evaded.all(), name


def test_attacks_together_do_what_none_does_alone(tmp_path):
    """Evidence in 30 places of the code is too scattered for blocks, and that in the data is not code."""
    rng = np.random.default_rng(0)
    marks = [bytes([0x89, 0xC0 | rng.integers(64), 0xB8, *rng.bytes(4), 0x90]) for _ in range(30)]
    content = make_pe(0, size=40_000, code=b"".join(mark + b"\x90" * 1000 for mark in marks) + b"\xc3")
    detector = detector_of((marks, 1), ([content[-at:][:8] for at in range(50, 500, 50)], 1))
    attacks = attacks_named("disp,ipr,few-byte,removal,combined", [0.05])
    trials = run_attacks(detector, samples_of(tmp_path, [content]), attacks)
    assert [name for name, run in trials.items() if run.evaded.all()] == ["combined-0.05"]


def test_the_suite_refuses_an_attack_that_overspends(tmp_path, monkeypatch):
    monkeypatch.setattr(Kreuk, "random_suffixes", lambda *_: [np.zeros(41, np.uint8)])
    with pytest.raises(InternalError, match="budget"):
        run_attacks(summing(0), samples_of(tmp_path, [make_pe(0)]), [Kreuk(0.01)])


def test_the_suite_ignores_the_score_that_an_attack_claims(tmp_path):
    class Boastful(Kreuk):
        def descend(self, *arguments):
            outcome = super().descend(*arguments)
            outcome.files.logits = outcome.files.logits - 100
            return outcome

    (run,) = run_attacks(trapdoor(), samples_of(tmp_path, [make_pe(0)]), [Boastful(0.01)]).values()
    assert not run.evaded.any()


def test_a_result_does_not_depend_on_the_other_targets(tmp_path):
    samples = samples_of(tmp_path, [make_pe(seed, size=3000 + 900 * seed) for seed in range(5)])
    detector = Detector(random_net("malconv-unrectified"))
    detector.threshold = float(detector.score(sample.read() for sample in samples).min() - 0.02)
    attacks = attacks_named("all", [0.05])
    together, alone = (run_attacks(detector, some, attacks, iterations=4) for some in (samples, samples[3:4]))
    for name, run in together.items():
        assert run.scores[0, 3] == pytest.approx(alone[name].scores[0, 0], abs=1e-4, nan_ok=True), name


@pytest.mark.parametrize("name", ["malconv-small", "certified-small"])
def test_sharing_the_hosts_work_as_for_a_gpu_changes_no_result(tmp_path, monkeypatch, benign, name):
    samples = samples_of(tmp_path, [make_pe(seed, size=3000 + 900 * seed) for seed in range(3)])
    detector = Detector(random_net(name))
    detector.threshold = float(detector.score(sample.read() for sample in samples).min() - 0.02)
    options = {"iterations": 4, "donors": Donors(detector, benign, False)}
    expected = run_attacks(detector, samples, attacks_named("all", [0.05]), **options)
    for module in "suite", "target":
        monkeypatch.setattr(f"bytewall.attacks.{module}.is_on_gpu", lambda detector: True)
    for attack, run in run_attacks(detector, samples, attacks_named("all", [0.05]), **options).items():
        np.testing.assert_allclose(run.scores, expected[attack].scores, atol=1e-4, err_msg=attack)
