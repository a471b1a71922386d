import json
import math

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bytewall.errors import BytewallError
from bytewall.search.ranking.predictor import Predictor, correlate, fit_predictor
from bytewall.search.results import PROXY_NAMES
from bytewall.search.stored.predictor_file import load_predictors, save_predictors

BUDGETS = [0.01, 0.03, 0.05]


def planted(count, seed, noise=0.01):
    """The two proxies that matter are on scales a million apart."""
    rng = np.random.default_rng(seed)
    rows = [dict(zip(PROXY_NAMES, rng.random(len(PROXY_NAMES)).tolist(), strict=True)) for _ in range(count)]
    for row in rows:
        row["IG_mean"] *= 1e-6
    return [(row, 0.6 - 0.5 * row["kreuk003"] + 3e5 * row["IG_mean"] + rng.normal(0, noise)) for row in rows]


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_a_planted_relation_is_recovered(seed):
    predictor = fit_predictor(planted(60, seed))
    assert list(predictor.weights)[:2] == ["kreuk003", "IG_mean"]
    assert predictor.weights["kreuk003"] == pytest.approx(-0.5, rel=0.05)
    assert predictor.weights["IG_mean"] == pytest.approx(3e5, rel=0.08)
    pairs = [(predictor.predict(row), outcome) for row, outcome in planted(100, seed + 1)]
    assert correlate(pairs)[0] > 0.99
    assert max(abs(predicted - outcome) for predicted, outcome in pairs) < 0.06


def test_noise_is_not_predicted_on_new_models():
    predictor = fit_predictor(planted(40, 0, noise=100))
    r, _ = correlate([(predictor.predict(row), outcome) for row, outcome in planted(400, 1, noise=100)])
    assert r is None or abs(r) < 0.2


def test_a_constant_outcome_has_no_proxies_and_no_correlation():
    predictor = fit_predictor([(row, 0.1) for row, _ in planted(30, 0)])
    assert predictor.weights == {} and predictor.intercept == pytest.approx(0.1)
    r, note = correlate([(0.0, 0.0)] * 99 + [(1.0, 1.0)])
    assert r is None and "0 for 99 of 100 models" in note


def test_models_with_missing_figures_are_left_out():
    examples = planted(12, 0)
    broken = [(examples[0][0] | {"kreuk001": math.nan}, 0.5), (examples[0][0], math.nan)]
    assert fit_predictor(examples + broken) == fit_predictor(examples)
    assert fit_predictor(broken).fitted_on == fit_predictor([]).fitted_on == 0


def test_predictors_are_stored_as_json(tmp_path):
    predictors = {"ipr": fit_predictor(planted(8, 0))}
    save_predictors(predictors | {"disp": Predictor({}, math.nan, 0)}, [0.02], tmp_path / "p.json")
    assert json.loads((tmp_path / "p.json").read_text())["format_version"] == 2
    assert load_predictors(tmp_path / "p.json", [0.02]) == predictors
    with pytest.raises(BytewallError, match=r"only for --budgets 0\.02$"):
        load_predictors(tmp_path / "p.json", BUDGETS)


def test_a_predictor_of_version_1_holds_for_the_papers_budgets(tmp_path):
    (tmp_path / "p.json").write_text(stored())
    assert load_predictors(tmp_path / "p.json", BUDGETS) == {"ipr": Predictor({"TPR": 1.0}, 0.0, 5)}
    with pytest.raises(BytewallError, match="only for --budgets"):
        load_predictors(tmp_path / "p.json", [0.02])


def stored(**changes):
    predictor = {"weights": {"TPR": 1.0}, "intercept": 0.0, "fitted_on": 5} | changes
    return json.dumps({"format_version": 1, "predictors": {"ipr": predictor}})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "damaged"),
        ("[]", "damaged"),
        ('{"format_version": 3}', "has format 3"),
        (stored(weights={"unheard_of": 1}), "damaged"),
        (stored(intercept="1"), "damaged"),
        (stored(intercept=math.inf), "damaged"),
    ],
)
def test_a_bad_predictor_file_is_refused(tmp_path, text, message):
    (tmp_path / "p.json").write_text(text)
    with pytest.raises(BytewallError, match=message):
        load_predictors(tmp_path / "p.json", BUDGETS)
