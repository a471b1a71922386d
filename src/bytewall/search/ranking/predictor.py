"""An outcome from a model's proxies: forward feature selection, then an elastic net (the paper's 5.1.2)."""

import math
import warnings
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from bytewall.search.results import PROXY_NAMES

FEWEST_MODELS = 4
_FOLDS = 5
_MODELS_PER_PROXY = 4
_LEAST_GAIN = 0.01  # of the cross-validated error; the best of 21 proxies gains a little by chance
# Selection compares hundreds of fits, so it tries few penalties. The final fit tries the default hundred.
_SELECTION_PENALTIES = (0.3, 0.06, 0.012, 0.002)
_FEWEST_DIFFERING, _DIFFERING_SHARE = 2, 0.05

Example = tuple[Mapping[str, float], float]  # a model's proxies, and its measured outcome


@dataclass(frozen=True)
class Predictor:
    """A straight line, so it may stray past 0 or 1. `weights` is by proxy, in the order chosen."""

    weights: dict[str, float]
    intercept: float
    fitted_on: int

    def predict(self, proxies: Mapping[str, float]) -> float:
        return self.intercept + sum(
            weight * proxies.get(name, math.nan) for name, weight in self.weights.items()
        )


def fit_predictor(examples: Sequence[Example]) -> Predictor:
    """Models with a figure missing are left out. With nothing to learn, it predicts the mean."""
    names = [name for name in PROXY_NAMES if all(name in own for own, _ in examples)]
    table = np.array([[outcome, *(own[name] for name in names)] for own, outcome in examples])
    table = table[np.isfinite(table).all(1)] if examples else table
    if not len(table):
        return Predictor({}, math.nan, 0)
    means, spreads = table.mean(0), table.std(0)
    changing = np.ptp(table, axis=0) > 0
    if len(table) < FEWEST_MODELS - 1 or not changing[0]:
        return Predictor({}, float(means[0]), len(table))

    # The penalty treats proxies alike only if they are on one scale.
    standard = (table - means) / np.where(changing, spreads, 1)
    chosen, coefficients = _select_and_fit(standard, np.flatnonzero(changing)[1:].tolist())
    slopes = coefficients * spreads[0] / spreads[chosen]
    weights = {names[column - 1]: float(slope) for column, slope in zip(chosen, slopes, strict=True) if slope}
    return Predictor(weights, float(means[0] - slopes @ means[chosen]), len(table))


def _select_and_fit(table: np.ndarray, columns: list[int]) -> tuple[list[int], np.ndarray]:
    """Column 0 is the outcome. Add whichever of `columns` lowers the error most, until none does."""
    import sklearn
    from sklearn.exceptions import ConvergenceWarning
    from sklearn.linear_model import ElasticNetCV
    from sklearn.model_selection import KFold

    outcome = table[:, 0]
    folds = list(KFold(min(_FOLDS, len(table)), shuffle=True, random_state=0).split(table))

    def error_with(some: list[int]) -> float:
        net = ElasticNetCV(alphas=_SELECTION_PENALTIES, cv=folds, precompute=False)
        return net.fit(table[:, some], outcome).mse_path_.mean(1).min()

    chosen: list[int] = []
    error = np.mean([np.mean((outcome[held] - outcome[rest].mean()) ** 2) for rest, held in folds])
    with (
        warnings.catch_warnings(),
        sklearn.config_context(assume_finite=True, skip_parameter_validation=True),
    ):
        warnings.simplefilter("ignore", ConvergenceWarning)  # of weak penalties on near-equal proxies
        while len(chosen) < min(len(columns), max(1, len(table) // _MODELS_PER_PROXY)):
            lowest, best = min((error_with([*chosen, new]), new) for new in columns if new not in chosen)
            if lowest > (1 - _LEAST_GAIN) * error:
                break
            chosen, error = [*chosen, best], lowest
        return chosen, ElasticNetCV(cv=folds).fit(table[:, chosen], outcome).coef_ if chosen else np.zeros(0)


def correlate(pairs: Sequence[tuple[float, float]]) -> tuple[float | None, str | None]:
    """Pearson's r of (predicted, measured) pairs, or the reason why there is none worth giving."""
    if len(pairs) < FEWEST_MODELS:
        return None, f"only {len(pairs)} models to check it on"
    predicted, measured = np.array(pairs, dtype=float).T
    usual, count = Counter(measured.round(9).tolist()).most_common(1)[0]
    if len(pairs) - count < max(_FEWEST_DIFFERING, _DIFFERING_SHARE * len(pairs)):
        return None, f"it is {usual:.3g} for {count} of {len(pairs)} models, so there is nothing to predict"
    if not np.ptp(predicted):
        return None, "no proxy predicts it"
    return float(np.corrcoef(predicted, measured)[0, 1]), None
