"""Infer each sample's true family from its neighbours, its label, and an estimate of how labels go wrong.

Labels are modelled as true families passed through a noise matrix. Each round predicts every sample's family
from the beliefs about the others, refits the noise matrix, and updates the beliefs by Bayes' rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy.optimize import minimize
from scipy.special import gammaln, softmax

from bytewall.labels.smoothing import Geometry, Smoother

_ROUNDS = 8
_PENALTIES = 0.03 * 3.0 ** np.arange(9)
_REFINED_PENALTIES = (0.03, 0.3)  # of the penalty that suited the raw labels: beliefs are less noisy
_ANCHOR_SHARE = 0.8
_SHARPENING = 1.5
_DAMPING = 0.3
# Under heavy noise, vague predictions with few flips explain the labels as well as sharp ones with many.
# A prior on the weight of each piece of evidence settles that for sharp ones.
_LEAST_WEIGHT, _USUAL_WEIGHT, _WEIGHT_PRECISION = 0.2, 0.6, 10.0


@dataclass(frozen=True, eq=False)
class Beliefs:
    probabilities: np.ndarray  # sample x true family
    noise: np.ndarray  # true family x label
    skill: float  # the share of the labels' variance that the features predict, out of sample

    def corrected(self, labels: np.ndarray) -> np.ndarray:
        """Each label that is more likely wrong than right, replaced by the likeliest other family."""
        own = np.arange(len(labels)), labels
        others = self.probabilities.copy()
        others[own] = -1
        return np.where(self.probabilities[own] < 0.5, others.argmax(axis=1), labels)


def infer_families(
    geometries: Sequence[Geometry], places: np.ndarray, labels: np.ndarray, families: int
) -> Beliefs:
    """`places` says which point of the geometries each label is for. The most telling geometry is used."""
    counts = np.zeros((len(geometries[0].points), families))
    np.add.at(counts, (places, labels), 1)
    # Copies that agree may have been labelled once. Copies that disagree were labelled one by one.
    votes = np.where(np.count_nonzero(counts, axis=1)[:, None] > 1, counts, counts > 0)
    smoother, penalty, skill = _tune(geometries, votes)

    targets = _shares(votes)
    first_guess = smoother.ridge(targets, penalty)
    noise = _noise_among_anchors(first_guess, counts)
    evidence = _evidence(smoother, targets, [first_guess, first_guess])
    weights = np.full(len(evidence), _USUAL_WEIGHT / 2)
    for number in range(_ROUNDS):
        for _ in range(2):
            weights = _fit_weights(evidence, _likelihoods(votes, noise), weights)
            predicted = _predict(evidence, weights)
            # Predictions from raw labels are too vague to refit the noise: it would shrink to match them.
            for _ in range(8 if number else 0):
                noise = _estimate_noise(_shares(predicted * _likelihoods(votes, noise)).T @ counts)
        beliefs = _shares(predicted * _likelihoods(votes, noise))
        if number + 1 < _ROUNDS:
            sharpened = _shares(beliefs**_SHARPENING)
            targets = _DAMPING * targets + (1 - _DAMPING) * sharpened if number else sharpened
            fits = [smoother.ridge(targets, penalty * share) for share in _REFINED_PENALTIES]
            evidence = _evidence(smoother, targets, fits)
    return Beliefs(beliefs[places], _shares(beliefs.T @ counts + 1e-9 * noise), skill)


def _tune(geometries: Sequence[Geometry], votes: np.ndarray) -> tuple[Smoother, float, float]:
    """The smoother and penalty that best predict the raw labels: the noisier they are, the smoother."""
    targets, weights = _shares(votes), votes.sum(axis=1)

    def error(predicted: np.ndarray) -> float:
        return float(weights @ ((predicted - targets) ** 2).sum(axis=1))

    smoothers = [Smoother(geometry, weights) for geometry in geometries]
    trials = [
        (error(each.ridge(targets, penalty)), each, penalty) for each in smoothers for penalty in _PENALTIES
    ]
    least, smoother, penalty = min(trials, key=lambda trial: trial[0])
    return smoother, penalty, 1 - (least + 1e-9) / (error(targets.mean(axis=0)) + 1e-9)


def _evidence(smoother: Smoother, targets: np.ndarray, fits: list[np.ndarray]) -> np.ndarray:
    """Scores (piece x sample x family), scaled so that each piece deserves a similar weight."""
    closeness = -5 * np.log(smoother.centre_distances(targets) + 1e-3)
    return np.array(
        [*(4 * fit for fit in fits), np.log(np.maximum(fits[-1], 0) + 0.03), closeness], np.float32
    )


def _predict(evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return softmax(np.tensordot(weights.astype(np.float32), evidence, 1), axis=1) + np.float32(1e-12)


def _fit_weights(evidence: np.ndarray, likelihoods: np.ndarray, start: np.ndarray) -> np.ndarray:
    likelihoods = likelihoods.astype(np.float32)

    def loss(weights: np.ndarray) -> tuple[float, np.ndarray]:
        predicted = _predict(evidence, weights)
        joint = predicted * likelihoods
        totals, offset = joint.sum(axis=1, keepdims=True), weights - _USUAL_WEIGHT
        value = _WEIGHT_PRECISION / 2 * offset @ offset - np.log(totals).sum(dtype=np.float64)
        return value, _WEIGHT_PRECISION * offset - np.tensordot(evidence, joint / totals - predicted, 2)

    bounds = [(_LEAST_WEIGHT, None)] * len(start)
    return minimize(loss, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 25}).x


def _likelihoods(votes: np.ndarray, noise: np.ndarray) -> np.ndarray:
    """How likely each sample's labels are under each true family, up to a factor."""
    return softmax(votes @ np.log(noise).T, axis=1)


def _noise_among_anchors(scores: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """A first estimate, which takes the most confident guesses of each family for the truth."""
    guesses, order = scores.argmax(axis=1), np.argsort(-scores.max(axis=1), kind="stable")
    tally = np.zeros((counts.shape[1],) * 2)
    for family in np.unique(guesses):
        members = order[guesses[order] == family]
        tally[family] = counts[members[: int(np.ceil(_ANCHOR_SHARE * len(members)))]].sum(axis=0)
    return _estimate_noise(tally)


def _estimate_noise(tally: np.ndarray) -> np.ndarray:
    """The tally's rows as shares, drawn toward uniform flips as far as the tally allows (empirical Bayes)."""
    families, total = len(tally), tally.sum()
    rate = (total - np.trace(tally) + 0.5) / (total + 1)
    uniform = np.where(np.eye(families, dtype=bool), 1 - rate, rate / (families - 1))

    def log_evidence(strength: float) -> float:
        cells = gammaln(tally + strength * uniform) - gammaln(strength * uniform)
        return cells.sum() + (gammaln(strength) - gammaln(strength + tally.sum(axis=1))).sum()

    return _shares(tally + max(families * 4.0 ** np.arange(7), key=log_evidence) * uniform)


def _shares(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
