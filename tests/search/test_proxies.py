import json
import math
from dataclasses import replace

import numpy as np
import pytest

import bytewall
from bytewall.corpus.loading import load_corpus
from bytewall.evaluation.evaluate import evaluate_samples
from bytewall.explain.orderings import n_ord, s_ord
from bytewall.networks.engine.editing import OpenFiles
from bytewall.results import Rate
from bytewall.search.proxies import measure_proxies
from bytewall.search.ranking.outcomes import with_worst_case_tpr
from bytewall.search.ranking.predictor import Predictor
from bytewall.search.stored.predictor_file import save_predictors
from tests.rules.families import write_families

STATISTICS = "l2_norm linf_norm nord sord mean std smoothness"
TABLE_3 = [f"{method}_{each}" for method in ("grad", "IG") for each in STATISTICS.split()]
TABLE_3 += ["kreuk001", "kreuk003", "kreuk005", "kreukmean", "thresh", "TPR"]


@pytest.fixture(scope="module")
def detector(small):
    return bytewall.load(small.result.model, device="cpu")


@pytest.fixture(scope="module")
def samples(small):
    return load_corpus(small.data).samples


def test_the_command_prints_table_3_from_unseen_files(small, cli, tmp_path):
    save_predictors({"ipr": Predictor({"TPR": 0.5}, 0.125, 9)}, [0.01, 0.03, 0.05], tmp_path / "p.json")
    arguments = "proxies", small.result.model, small.data, "--predictor", tmp_path / "p.json"
    printed, shown = json.loads(cli(*arguments, "--json").stdout), cli(*arguments).stdout
    assert len(TABLE_3) == 20
    for name in [*TABLE_3, "pool_aware"]:
        assert math.isfinite(printed[name]) and name in shown
    assert printed["TPR_detail"]["total"] == 3
    assert printed["predicted"] == {"ipr": 0.125 + 0.5 * printed["TPR"]}


@pytest.mark.parametrize(("robustness", "expected"), [(1.2, 0.75), (1.0, 0.75), (0.5, 0.375), (-0.1, 0)])
def test_a_predicted_worst_case_is_within_the_tpr_and_has_no_count(robustness, expected):
    predicted = with_worst_case_tpr({"worst_case_robustness": robustness}, Rate(3, 4))["worst_case_tpr"]
    assert (predicted, type(predicted)) == (expected, float)


def test_the_cheap_attacks_agree_with_evaluate(detector, samples):
    # Just under the malicious scores, so that success depends on the budget.
    scores = detector.score(each.read() for each in samples if each.malicious)
    near = replace(detector, threshold=float(scores.min() - 0.25 * np.ptp(scores)))
    cheap = measure_proxies(near, samples, iterations=3)
    suite = evaluate_samples(near, samples, attacks="kreuk,pool-aware", iterations=3, self_checks=False)
    rates = [suite.attacks[f"kreuk-{budget}"].success_rate for budget in (0.01, 0.03, 0.05)]
    assert [cheap.kreuk001, cheap.kreuk003, cheap.kreuk005] == rates and len(set(rates)) > 1
    assert cheap.kreukmean == pytest.approx(np.mean(rates))
    assert cheap.pool_aware == suite.attacks["pool-aware-0.01"].success_rate
    assert (cheap.TPR, cheap.thresh) == (suite.tpr, near.threshold)


def test_other_budgets_reach_the_cheap_attacks(detector, samples):
    scores = detector.score(each.read() for each in samples if each.malicious)
    near = replace(detector, threshold=float(scores.min() - 0.25 * np.ptp(scores)))
    cheap = measure_proxies(near, samples, budgets="0.05,0.005", iterations=3)
    suite = evaluate_samples(
        near, samples, attacks="kreuk", budgets=[0.005, 0.05], iterations=3, self_checks=False
    )
    low, high = (suite.attacks[f"kreuk-{budget}"].success_rate for budget in (0.005, 0.05))
    assert (cheap.kreuk001, cheap.kreuk005) == (None, high) and low < high
    assert cheap.kreukmean == pytest.approx((low + high) / 2) and cheap.certified == {}


def test_rules_have_their_certified_share_and_no_gradient_proxies(tmp_path, cli):
    labels = write_families(tmp_path / "data", range(6))
    bytewall.train(labels, tmp_path / "rules")
    arguments = "proxies", tmp_path / "rules", labels, "--budgets", "0.005,0.1"
    printed = json.loads(cli(*arguments, "--json").stdout)
    proved = bytewall.evaluate(tmp_path / "rules", labels, attacks="none", budgets=[0.005, 0.1]).certified
    assert printed["certified"] == proved and list(proved) == ["0.005", "0.1"] and proved["0.005"] > 0
    assert [name for name in TABLE_3 if printed[name] is not None] == ["thresh", "TPR"]
    shown = cli(*arguments).stdout
    assert "certified" in shown and "IG_nord" not in shown


def test_the_statistics_of_one_file(detector, samples):
    sample = next(each for each in samples if each.malicious)
    result, file = (
        measure_proxies(detector, [sample]).by_name(),
        OpenFiles.open(detector.scorer, [sample.read()]),
    )
    for method, (values,) in ("grad", file.gradients()), ("IG", file.integrated_gradients()):
        expected = {
            "l2_norm": math.sqrt(sum(values**2)),
            "linf_norm": max(abs(values)),
            "nord": n_ord(file, [values], detector.threshold).item(),
            "sord": s_ord(file, [values], detector.threshold).item(),
            "mean": sum(values) / sample.size,
            "std": math.sqrt(np.var(values)),
            "smoothness": sum(abs(values[1:] - values[:-1])) / (sample.size - 1),
        }
        assert {name: result[f"{method}_{name}"] for name in expected} == pytest.approx(expected, rel=1e-3)


def test_a_model_that_detects_nothing_has_no_other_proxies(detector, samples):
    result = measure_proxies(replace(detector, threshold=1e9), samples).by_name()
    assert {name: value for name, value in result.items() if not math.isnan(value)} == {
        "thresh": 1e9,
        "TPR": 0,
    }


def test_data_without_unseen_malicious_files_is_refused(small, cli):
    done = cli("proxies", small.result.model, f"benign={small.data / 'benign'}")
    assert done.exit_code == 2 and "no malicious file" in done.stderr
