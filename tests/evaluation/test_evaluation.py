import json

import numpy as np
import pytest
import torch

from bytewall.errors import BytewallError
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.results import to_plain
from tests.evaluation.tiny import byte_sum, samples_of, summing, trapdoor
from tests.imitations import make_pe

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
    assert (result.robustness, result.worst_case_robustness) == (1, 0)
    assert {"zero-gradients", "pool-aware-beats-gradient", "too-few-targets"} <= {
        f.name for f in result.flags
    }


def test_a_file_that_no_attack_applies_to_is_not_a_survivor(tmp_path):
    result = evaluate_samples(
        trapdoor(), samples_of(tmp_path, [CONTENT, without_code(CONTENT)]), attacks="disp,ipr", iterations=2
    )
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
    monkeypatch.setattr("bytewall.evaluation.threats.robustness.LARGEST_TARGET", 2000)
    samples = samples_of(tmp_path, [CONTENT, make_pe(1)])
    result = evaluate_samples(trapdoor(), samples, attacks="")
    assert (result.targets, result.too_large) == (1, [samples[1].path])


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
    assert len(json.dumps(to_plain(result))) < 10_000
    assert len(list(tmp_path.iterdir())) == 1


@pytest.mark.parametrize(
    ("options", "message"), [({"attacks": "fgsm"}, "unknown attack"), ({"targets": 0}, "at least 1")]
)
def test_bad_options(tmp_path, options, message):
    with pytest.raises(BytewallError, match=message):
        evaluate_samples(trapdoor(), samples_of(tmp_path, [CONTENT]), **options)
