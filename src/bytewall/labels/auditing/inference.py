"""Infer each sample's true family from its neighbours, its label, and an estimate of how labels go wrong.

Labels are modelled as true families passed through a noise matrix. Each round predicts every sample's family
from the beliefs about the others, refits the noise matrix, and updates the beliefs by Bayes' rule.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from scipy import sparse
from scipy.optimize import minimize
from scipy.special import gammaln, softmax

from bytewall.indices import ranges
from bytewall.labels.auditing.shortlist import Shortlist
from bytewall.labels.auditing.smoothing import Geometry, Smoother

_ROUNDS = 8
_PENALTIES = 0.03 * 3.0 ** np.arange(9)
_REFINED_PENALTIES = (0.03, 0.3)  # of the penalty that suited the raw labels: beliefs are less noisy
_ANCHOR_SHARE = 0.8  # of each family's first guesses, which are taken as true to estimate the noise
_SHARPENING = 1.5  # the power that beliefs are raised to, to be the next round's targets
_DAMPING = 0.3  # the share of the last round's targets that is kept
_EMPTY_CELL = 1e-3
# Under heavy noise, vague predictions with few flips explain the labels as well as sharp ones with many.
# A Gaussian prior on the weight of each piece of evidence favours the sharp ones.
_LEAST_WEIGHT, _USUAL_WEIGHT, _WEIGHT_PRECISION = 0.2, 0.6, 10.0


@dataclass(frozen=True, eq=False)
class Inference:
    """`probabilities` are of the `candidates`, a row for each sample. `geometry` predicted best."""

    candidates: np.ndarray
    probabilities: np.ndarray
    skill: float  # the share of the labels' variance that the features predict, out of sample
    geometry: Geometry


def infer_families(
    geometries: Sequence[Geometry], places: np.ndarray, labels: np.ndarray, families: int
) -> Inference:
    """`places` says which point of the geometries each label is for."""
    counts = sparse.csr_array((np.ones(len(labels)), (places, labels)), (len(geometries[0].points), families))
    # Copies that agree may have been labelled once. Copies that disagree were labelled one by one.
    votes, distinct = counts.copy(), np.diff(counts.indptr)
    votes.data[np.repeat(distinct == 1, distinct)] = 1
    smoother, penalty, skill = _tune(geometries, votes)
    noise = _NoiseModel(smoother.shortlist, counts, votes)

    targets = smoother.shortlist.shares(votes)
    first_guess = smoother.ridge(targets, penalty)
    likelihoods = noise.likelihoods(_anchors(first_guess, smoother.shortlist))
    evidence = _evidence(smoother, targets, [first_guess, first_guess])
    weights = np.full(len(evidence), _USUAL_WEIGHT / 2)
    for number in range(_ROUNDS):
        for _ in range(2):
            weights = _fit_weights(evidence, likelihoods, weights)
            predicted = _predict(evidence, weights)
            # Predictions from raw labels are too vague to refit the noise: it would shrink to match them.
            for _ in range(8 if number else 0):
                likelihoods = noise.likelihoods(_shares(predicted * likelihoods))
        beliefs = _shares(predicted * likelihoods)
        if number + 1 < _ROUNDS:
            sharpened = _shares(beliefs**_SHARPENING)
            targets = _DAMPING * targets + (1 - _DAMPING) * sharpened if number else sharpened
            fits = [smoother.ridge(targets, penalty * share) for share in _REFINED_PENALTIES]
            evidence = _evidence(smoother, targets, fits)
    return Inference(smoother.shortlist.families[places], beliefs[places], skill, smoother.geometry)


def _tune(geometries: Sequence[Geometry], votes: sparse.csr_array) -> tuple[Smoother, float, float]:
    """The smoother and penalty that best predict the raw labels: the noisier they are, the smoother."""
    weights, trials = votes.sum(axis=1), []
    for geometry in geometries:
        shortlist = Shortlist.of(votes, geometry.kernel_features)
        smoother, targets = Smoother(geometry, weights, shortlist), shortlist.shares(votes)
        errors, variance = smoother.errors(targets, _PENALTIES)
        trials.append((smoother, _PENALTIES[np.argmin(errors)], 1 - (min(errors) + 1e-9) / (variance + 1e-9)))
    return max(trials, key=lambda trial: trial[-1])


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


def _anchors(scores: np.ndarray, shortlist: Shortlist) -> np.ndarray:
    """First beliefs, which take the most confident guesses of each family for the truth."""
    slots = scores.argmax(axis=1)
    guesses = shortlist.families[np.arange(len(slots)), slots]
    order, sizes = np.lexsort((-scores.max(axis=1), guesses)), np.bincount(guesses)
    sure = order[ranges(np.cumsum(sizes) - sizes, np.ceil(_ANCHOR_SHARE * sizes).astype(np.int64))]
    beliefs = np.zeros(scores.shape)
    beliefs[sure, slots[sure]] = 1
    return beliefs


class _NoiseModel:
    """The noise matrix (true family x label). It holds only the cells that some sample needs."""

    def __init__(self, shortlist: Shortlist, counts: sparse.csr_array, votes: sparse.csr_array) -> None:
        self._families, self._starts = shortlist.count, counts.indptr[:-1]
        self._samples = counts.tocoo().row
        self._counts, self._votes = counts.data[:, None], votes.data[:, None]
        codes = shortlist.families[self._samples] * self._families + counts.indices[:, None]
        cells, self._cells = np.unique(codes, return_inverse=True)
        self._rows, self._is_right = cells // self._families, np.equal(*np.divmod(cells, self._families))

    def likelihoods(self, beliefs: np.ndarray) -> np.ndarray:
        """How likely each sample's labels are under each true family, at the noise that `beliefs` imply."""
        tally = np.bincount(self._cells.ravel(), (beliefs[self._samples] * self._counts).ravel())
        terms = self._votes * np.log(self._estimate(tally))[self._cells]
        return softmax(np.add.reduceat(terms, self._starts), axis=1)

    def _estimate(self, tally: np.ndarray) -> np.ndarray:
        """Shares of the rows, drawn toward uniform flips as far as the tally allows (empirical Bayes)."""
        rate = (tally[~self._is_right].sum() + 0.5) / (tally.sum() + 1)
        uniform = np.where(self._is_right, 1 - rate, rate / (self._families - 1))
        totals, filled = np.bincount(self._rows, tally), tally > _EMPTY_CELL

        def log_evidence(strength: float) -> float:
            prior = strength * uniform[filled]
            cells = gammaln(tally[filled] + prior) - gammaln(prior)
            return cells.sum() + (gammaln(strength) - gammaln(strength + totals)).sum()

        strength = max(self._families * 4.0 ** np.arange(7), key=log_evidence)
        return (tally + strength * uniform) / (totals[self._rows] + strength)


def _shares(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
