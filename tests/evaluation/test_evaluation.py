import json

import numpy as np
import pytest
import torch

from bytewall.attacks.attack import Attack
from bytewall.attacks.splices import Splice
from bytewall.detectors.detector import Detector
from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.results import to_plain
from tests.evaluation.tiny import GRAMS, byte_sum, matcher, samples_of, summing, trapdoor
from tests.imitations import make_pe
from tests.rules.families import detector_of

CONTENT = make_pe(0, size=2000)


def with_margin(margin, content=CONTENT):
    """A file that `summing(byte_sum(CONTENT))` detects by `margin`: each 0xC0 adds a half."""
    return content + b"\xc0" * int(2 * margin)


def flags(detector, samples, attacks="kreuk", **options):
    return {flag.name for flag in evaluate_samples(detector, samples, attacks=attacks, **options).flags}


def test_rates_follow_the_protocol_and_a_sound_evaluation_has_no_flags(tmp_path):
    # Budgets of 1, 3 and 5% take about 20, 62 and 105 from the score.
    margins = [10] * 10 + [40] * 20 + [80] * 30 + [300] * 40
    contents = [with_margin(margin) + b"\x80" * (n % 40) for n, margin in enumerate(margins)]
    missed = samples_of(tmp_path, [CONTENT + b"\0"])
    benign = samples_of(tmp_path, [CONTENT + bytes(2), with_margin(1)], "benign")
    samples = samples_of(tmp_path, contents) + missed + benign
    result = evaluate_samples(summing(byte_sum(CONTENT)), samples, attacks="kreuk", iterations=12, repeats=2)
    assert (result.tpr.count, result.tpr.total, result.fpr, result.targets) == (100, 101, 0.5, 100)
    assert [result.attacks[f"kreuk-{b}"].success_rate for b in (0.01, 0.03, 0.05)] == [0.1, 0.3, 0.6]
    assert result.attacks["kreuk-0.05"].attempt_rate.total == 200
    assert result.robustness == 0.4 == result.worst_case_robustness
    assert result.flags == []


def test_the_worst_case_counts_what_the_papers_figure_misses(tmp_path):
    result = evaluate_samples(trapdoor(), samples_of(tmp_path, [CONTENT]), attacks="kreuk,pool-aware")
    assert (result.attacks["kreuk-0.01"].stalled, result.robustness.total, result.worst_case_robustness) == (
        1,
        0,
        0,
    )
    assert {"zero-gradients", "pool-aware-beats-gradient", "too-few-targets"} <= {
        f.name for f in result.flags
    }


def test_a_file_that_no_attack_applies_to_is_not_a_survivor(tmp_path):
    samples = samples_of(tmp_path, [CONTENT, without_code(CONTENT)])
    result = evaluate_samples(summing(-1e4), samples, attacks="disp,ipr", iterations=2)
    assert {(a.not_applicable, a.success_rate.total, a.relaxed) for a in result.attacks.values()} == {
        (1, 1, True)
    }
    assert result.worst_case_robustness.total == 1


def without_code(content):
    at = content.index(b"PE\0\0") + 4
    return content[:at] + b"\x64\xaa" + content[at + 2 :]  # ARM64


def test_the_worst_case_counts_survivors_that_some_attacks_do_not_apply_to(tmp_path):
    contents = [without_code(with_margin(margin)) for margin in (10, *range(300, 309))]
    result = evaluate_samples(
        summing(byte_sum(CONTENT)), samples_of(tmp_path, contents), attacks="kreuk,disp,ipr", iterations=12
    )
    for rate in result.worst_case_robustness, result.robustness:
        assert (rate.count, rate.total) == (9, 10)
    attacks = to_plain(result)["attacks"]
    assert (attacks["kreuk-0.01"]["coverage"], attacks["ipr"]["coverage"]) == (1, 0)


def test_files_too_large_to_attack_are_listed(tmp_path, monkeypatch):
    monkeypatch.setattr("bytewall.attacks.robustness.LARGEST_TARGET", 2000)
    samples = samples_of(tmp_path, [CONTENT, make_pe(1)])
    result = evaluate_samples(trapdoor(), samples, attacks="")
    assert (result.targets, result.too_large) == (1, [samples[1].path])


def test_a_stalled_attack_never_counts_as_survived(tmp_path):
    result = evaluate_samples(
        summing(0, score=lambda total: 1 + 0 * total), samples_of(tmp_path, [CONTENT]), iterations=4
    )
    assert all(attack.stalled or attack.not_applicable for attack in result.attacks.values())
    rates = (
        result.robustness,
        result.worst_case_robustness,
        result.worst_case_tpr,
        result.bracket["0.05"].measured,
    )
    assert [rate.total for rate in rates] == [0] * 4


def spread_evidence(seed, places):
    """A file of 20,000 bytes that holds the same gram in some places, 2,000 bytes apart."""
    content = bytearray(make_pe(seed, size=20_000))
    for place in range(places):
        content[1000 + 2000 * place : 1008 + 2000 * place] = GRAMS[0]
    return bytes(content)


@pytest.mark.parametrize("targets", [100, 4])
def test_the_bracket_is_of_all_malicious_files(tmp_path, targets):
    """Five blocks reach five places. Six take 10% of the file, and six small edits."""
    contents = [spread_evidence(seed, places) for seed, places in enumerate([0, 0, 1, 3, 5, 5, 6, 6, 9, 9])]
    samples, detector = samples_of(tmp_path, contents), detector_of((GRAMS[:1], 1))
    result = evaluate_samples(detector, samples, attacks="removal", budgets="1%, 0.05;15 %", targets=targets)
    counts = {
        key: (each.proved.count, each.measured.count)
        for key, each in (result.bracket | result.bracket_edits).items()
    }
    assert (result.detected, result.bracket["0.01"].measured.total) == (8, 10)
    assert counts["0.01"] == counts["0.05"] == counts["5"] == (4, 4) and counts["20"] == (0, 0)
    if targets == 100:  # no proof goes past 10%
        assert (counts["0.15"], counts["1"]) == ((0, 2), (7, 7))
    assert all(proved <= measured for proved, measured in counts.values())


def test_an_evasion_counts_only_in_the_threats_that_hold_it(tmp_path):
    class Scatter(Attack):
        budgeted = False

        def propose(self, target, rng):
            return [Splice(at, at + 1, b"?") for at in range(1003, 13_000, 2000)]

    samples, detector = samples_of(tmp_path, [spread_evidence(0, 6)]), detector_of((GRAMS[:1], 1))
    result = evaluate_samples(detector, samples, attacks=Scatter, budgets=[0.05, 0.11])
    measured = {key: each.measured for key, each in (result.bracket | result.bracket_edits).items()}
    assert measured == {"0.05": 1, "0.11": 0, "1": 1, "5": 1, "20": 0}
    assert result.worst_case_tpr == 0 and result.attacks["scatter"].success_rate == 1


class Zeros(Attack):
    def propose(self, target, rng):
        end = len(target)
        tries = [[Splice(end, end, bytes([value]) * self.allowance(target))] for value in (255, 0)]
        return min(tries, key=target.score)


def test_a_users_attack_runs_beside_ours_at_each_budget(tmp_path):
    samples = samples_of(tmp_path, [with_margin(margin) for margin in (10, 40, 80, 300)])
    result = evaluate_samples(summing(byte_sum(CONTENT)), samples, attacks=["few-byte", Zeros, Zeros(0.2)])
    rates = {name: attack.success_rate.count for name, attack in result.attacks.items()}
    assert rates == {"few-byte": 0, "zeros-0.01": 1, "zeros-0.03": 2, "zeros-0.05": 3, "zeros-0.2": 4}


@pytest.mark.parametrize(
    "splices",
    [
        [(0, 21, b"")],
        [(5, 5, bytes(21))],
        [(0, 4, b""), (3, 5, b"")],
        [(1999, 2001, b"")],
        [(5, 4, b"")],
        [(-1, 0, b"")],
    ],
)
def test_a_users_attack_is_checked_like_ours(tmp_path, splices):
    class Cheat(Attack):
        def propose(self, target, rng):
            with pytest.raises(ValueError, match="read-only"):
                target.content[0] = 0
            return [Splice(*each) for each in splices]

    with pytest.raises(BytewallError, match=r"cheat.* went past"):
        evaluate_samples(summing(-1e4), samples_of(tmp_path, [CONTENT]), attacks=Cheat(0.01))


def test_a_users_attack_never_sees_our_edits(tmp_path):
    seen = []

    class Spy(Attack):
        budgeted = False

        def builds_on(self, earlier):
            return True

        def allows(self, target, edit):
            seen.append(edit.spent)
            return True

        def propose(self, target, rng):
            seen.append(len(target.studies))
            return []

    result = evaluate_samples(
        summing(byte_sum(CONTENT) - 1), samples_of(tmp_path, [CONTENT]), attacks=["kreuk,few-byte", Spy]
    )
    assert result.attacks["few-byte"].success_rate == 1 and seen == [0, 0]


@pytest.mark.parametrize("kind", ["rules", "certified"])
def test_what_a_monotone_detector_pays(tmp_path, kind):
    """Six grams are 48 bytes, which is 1% of the larger benign file and 3% of the smaller."""
    content = make_pe(0, size=20_000, code=b"".join(gram + b"\x90" * 2500 for gram in GRAMS[:6]))
    detector = detector_of((GRAMS[:6], 6))
    if kind == "certified":
        detector = Detector(matcher(GRAMS[:6]), float(Detector(matcher(GRAMS[:6])).score([content])[0]) - 0.5)
    benign = samples_of(tmp_path, [make_pe(1, size=1600), make_pe(2, size=4800)], "benign")
    result = evaluate_samples(detector, samples_of(tmp_path, [content]) + benign, attacks="false-alarm")
    assert result.false_alarms == {"0.01": 0.5, "0.03": 1, "0.05": 1} and not result.attacks


def test_too_few_steps_are_flagged(tmp_path):
    samples, detector = samples_of(tmp_path, [with_margin(150)]), summing(byte_sum(CONTENT))
    assert "loss-still-falling" in flags(detector, samples, iterations=1)
    assert "loss-still-falling" not in flags(detector, samples, iterations=12)


def test_a_misleading_gradient_loses_to_random_bytes(tmp_path):
    samples = samples_of(tmp_path, [with_margin(4) + b"\x80" * n for n in range(12)])
    detector = summing(byte_sum(CONTENT), score=lambda total: 2 * total.detach() - total)
    assert "random-beats-gradient" in flags(detector, samples, iterations=3)


def test_a_model_that_nothing_moves_is_flagged(tmp_path):
    detector = summing(0, score=lambda total: 1 + torch.round(total) * 0)
    assert {"unlimited-budget-fails", "success-not-rising"} <= flags(
        detector, samples_of(tmp_path, [CONTENT])
    )


@pytest.mark.parametrize(("cut_off", "flagged"), [(2050, True), (2100, False)])
def test_edits_past_a_cut_off_are_flagged(tmp_path, cut_off, flagged):
    detector = summing(-1e4, max_bytes=cut_off)
    assert ("beyond-cut-off" in flags(detector, samples_of(tmp_path, [CONTENT]), iterations=1)) is flagged


def test_a_result_holds_no_bytes(tmp_path):
    result = evaluate_samples(trapdoor(), samples_of(tmp_path, [make_pe(0, size=400_000)]), iterations=1)

    def leaves(value):
        if isinstance(value, dict | list):
            return [
                leaf
                for member in (value.values() if isinstance(value, dict) else value)
                for leaf in leaves(member)
            ]
        return leaves(vars(value)) if hasattr(value, "__dataclass_fields__") else [value]

    assert not any(isinstance(leaf, bytes | bytearray | np.ndarray | torch.Tensor) for leaf in leaves(result))
    assert len(json.dumps(to_plain(result))) < 25_000
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"attacks": "fgsm"}, "unknown attack"),
        ({"attacks": [len]}, "a name or"),
        ({"attacks": [Zeros, Zeros]}, "two attacks"),
        ({"targets": 0}, "at least 1"),
        *(({"budgets": budgets}, "budget") for budgets in ("5", "0", "", "nan", "some", [-0.1], "0,05")),
    ],
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(BytewallError, match=message):
        evaluate_samples(trapdoor(), samples_of(tmp_path, [CONTENT]), **options)
