import dataclasses

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from iced_x86 import Decoder

from bytewall.corpus.files.instructions import decode
from bytewall.corpus.files.pe import sections
from bytewall.detectors.detector import Detector
from bytewall.detectors.networks.engine import kernels
from bytewall.detectors.networks.engine.editing import OpenFiles
from bytewall.evaluation.threats._attacks import rewrites
from bytewall.evaluation.threats._attacks.appending import Kreuk
from bytewall.evaluation.threats._attacks.base import Target
from bytewall.evaluation.threats._attacks.catalogue import FAMILIES, attacks_named
from bytewall.evaluation.threats._attacks.disp import Disp
from bytewall.evaluation.threats._attacks.goal import Goal
from bytewall.evaluation.threats.suite import InternalError, run_attacks
from tests.evaluation.tiny import byte_sum, samples_of, summing, trapdoor
from tests.imitations import make_pe
from tests.plain_models import random_net

UNREACHABLE = -1e6


def final_scores(detector, folder, content, family, iterations=30):
    trials = run_attacks(
        detector, samples_of(folder, [content]), attacks_named(family), iterations=iterations
    )
    return [run.scores[0, 0] for run in trials.values()]


def edit(attack, net, content, seed=0, iterations=3):
    target = Target(np.frombuffer(content, np.uint8))
    goal = Goal(UNREACHABLE, np.array([True]), iterations)
    files = attack.run(OpenFiles.open(net, [content]), [target], goal, [np.random.default_rng(seed)]).files
    return bytes(files.split(files.packed.tokens)[0].tolist()), files.scores[0]


@pytest.mark.parametrize("family", ["kreuk", "pool-aware"])
def test_appending_finds_the_all_zero_suffix(tmp_path, family):
    content = make_pe(0, size=4000)
    expected = [byte_sum(content) - appended for appended in (40, 120, 200)]
    assert final_scores(summing(UNREACHABLE), tmp_path, content, family) == pytest.approx(expected, abs=0.01)


def test_pool_aware_opens_the_trapdoor_that_kreuk_cannot_see(tmp_path):
    content = make_pe(0, size=4003)
    assert final_scores(trapdoor(), tmp_path, content, "kreuk") == pytest.approx([1, 1, 1])
    assert final_scores(trapdoor(), tmp_path, content, "pool-aware") == pytest.approx([-2, -2, -2])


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
    edited, _ = edit(Disp(0.05), summing(0).scorer, content)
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


@settings(max_examples=40)
@given(
    st.sampled_from(list(FAMILIES)),
    st.sampled_from(["malconv-cut-off", "malconv-unrectified", "certified", "avastnet"]),
    st.integers(1024, 9000),
    st.sampled_from([32, 64]),
    st.floats(0.001, 0.2),
    st.integers(0, 99),
    st.booleans(),
)
def test_no_attack_leaves_its_budget_or_its_positions(family, net_name, size, bits, budget, seed, portable):
    (attack,), net = attacks_named(family, [budget]), random_net(net_name)
    content = make_pe(seed, size=size, bits=bits, disarmed=True)
    with kernels.portable(portable):
        edited, score = edit(attack, net, content, seed)
    changed = [at for at in range(size) if edited[at] != content[at]]
    (text,) = (section for section in sections(content) if section.executable)
    in_code = all(text.start <= at < text.stop for at in changed)
    assert 0 <= len(edited) - size <= (attack.budget or 0) * size
    assert {
        "kreuk": not changed,
        "pool-aware": not changed,
        "few-byte": len(changed) <= 5 and decode(edited[:2] + content[2:]) is not None,
        "disp": in_code and len(changed) <= len(edited) - size,
        "ipr": in_code,
    }[family]
    assert score == pytest.approx(Detector(net).score([edited])[0], abs=1e-4)
    if family == "ipr":
        lengths = [
            sorted(map(len, Decoder(bits, data[text.start : text.stop]))) for data in (content, edited)
        ]
        assert lengths[0] == lengths[1]


def test_the_suite_refuses_an_attack_that_overspends(tmp_path):
    class Greedy(Kreuk):
        def run(self, *arguments):
            return Kreuk(2 * self.budget).run(*arguments)

    with pytest.raises(InternalError, match="budget"):
        run_attacks(summing(0), samples_of(tmp_path, [make_pe(0)]), [Greedy(0.01)])


def test_the_suite_ignores_the_score_that_an_attack_claims(tmp_path):
    class Boastful(Kreuk):
        def run(self, *arguments):
            outcome = super().run(*arguments)
            outcome.files.scores[:] = -100
            return dataclasses.replace(outcome)

    (run,) = run_attacks(trapdoor(), samples_of(tmp_path, [make_pe(0)]), [Boastful(0.01)]).values()
    assert not run.evaded.any()


def test_a_result_does_not_depend_on_the_other_targets(tmp_path):
    samples = samples_of(tmp_path, [make_pe(seed, size=3000 + 900 * seed) for seed in range(5)])
    detector = Detector(random_net("malconv-unrectified"))
    detector.threshold = float(detector.score(sample.read() for sample in samples).min() - 0.02)
    attacks = attacks_named("kreuk,pool-aware,few-byte,disp,ipr", [0.05])
    together, alone = (run_attacks(detector, some, attacks, iterations=4) for some in (samples, samples[3:4]))
    for name, run in together.items():
        assert run.scores[0, 3] == pytest.approx(alone[name].scores[0, 0], abs=1e-4), name
