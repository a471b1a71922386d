"""How likely each label is to be wrong.

A label is the sample's true class, or with some probability another. The class is predicted from the other
samples alone, and Bayes' rule then weighs the label against that. How far a class reaches among
neighbours, and how often labels are wrong, are fitted to the data. So on clean data, next to none is doubted.
"""

import itertools
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np
from scipy.optimize import minimize

from bytewall.rules.judging.likeness import NEIGHBOURS
from bytewall.rules.judging.tree import Tree

_TREES = 12
_ROUNDS = 4  # of expectation-maximisation, for the noise between each two classes
# With a gentler slope, wrong labels among close variants could pass for different classes.
_LEAST_STEEPNESS = 2.0
_USUAL_REACH, _USUAL_STEEPNESS = 4.0, 6.0  # a prior on the link, which matters most on small data
_SIZE_POWER = 1.5  # among many classes, a small one turns up afresh more rarely than its share suggests
_LABELS_FITTED = 1000  # a limit on the work: with more labels, one tree is enough to fit the link
_NEXT_TO_NONE = 1e-4

# It takes the indices of some samples, and gives each one's neighbours among them and their similarities.
NeighbourFinder = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


@dataclass(frozen=True)
class Judgement:
    """Each array has a row for each sample. Its first candidate class is its label, and -1 is any other.

    `beliefs` are the candidates' probabilities. `surprises` say, in nats, how unexpected each label is given
    the other labels. Neighbours come most similar first, and a similarity of 0 means that there is none.
    """

    candidates: np.ndarray
    beliefs: np.ndarray
    surprises: np.ndarray
    neighbours: np.ndarray
    similarities: np.ndarray

    @property
    def wrong(self) -> np.ndarray:
        """The probability that each label is wrong."""
        return 1 - self.beliefs[:, 0]

    @property
    def skill(self) -> float:
        """The share of the labels' entropy that the neighbours explain."""
        labels = self.candidates[:, 0]
        return float(1 + self.surprises.sum() / np.log(_shares(labels)[labels]).sum())

    def suggestions(self) -> tuple[np.ndarray, np.ndarray]:
        """Each label, or the likeliest other if it is more likely wrong than right; and that one's chance."""
        others = self.beliefs[:, 1:-1]
        is_suspect = (self.wrong > 0.5) & others.any(axis=1)
        slots = is_suspect * (1 + others.argmax(axis=1))
        return self.candidates[np.arange(len(slots)), slots], others.max(axis=1)


def judge_labels(find_neighbours: NeighbourFinder, labels: np.ndarray, copies: np.ndarray) -> Judgement:
    """`labels` count from 0. `copies` has, for each sample, the first of its copies."""
    firsts, places = independent(labels, copies)
    neighbours, similarities = find_neighbours(firsts)
    candidates, beliefs, surprises = _infer(neighbours, similarities, labels[firsts].astype(np.int64))
    rows = candidates, beliefs, surprises, firsts[neighbours], similarities
    return Judgement(*(each[places] for each in rows))


def independent(labels: np.ndarray, copies: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The samples whose labels count, and which of them stands for each sample.

    Copies that agree may have been labelled once, and count once. Those that disagree all count.
    """
    disputed = np.isin(copies, copies[labels != labels[copies]])
    return np.unique(np.where(disputed, np.arange(len(labels)), copies), return_inverse=True)


def _infer(neighbours: np.ndarray, similarities: np.ndarray, labels: np.ndarray) -> tuple[np.ndarray, ...]:
    shares, random = _shares(labels), np.random.default_rng(0)
    classes, trees = len(shares), [Tree.grow(neighbours, similarities, random) for _ in range(_TREES)]
    candidates = _candidates(labels, neighbours, classes)
    priors = _priors(labels, candidates)
    fitted = trees[: 1 + _LABELS_FITTED // len(labels)]

    def misfit(link: np.ndarray, likelihoods: np.ndarray) -> float:
        unusual = np.sum(np.log(link / (_USUAL_REACH, _USUAL_STEEPNESS)) ** 2)
        return unusual - np.mean(
            [each.log_likelihood(link, candidates, priors, likelihoods) for each in fitted]
        )

    def misfit_at_rate(values: np.ndarray) -> float:
        return misfit(values[:2], _even_noise(values[2], candidates, classes))

    # There are local optima, so the search starts from the best point of a coarse grid.
    most = 1 - 1 / classes  # the rate at which labels say nothing
    grid = itertools.product([1, 3, 9, 27], [_LEAST_STEEPNESS, 6], most * np.array([0.01, 0.1, 0.5, 0.85]))
    bounds = [(0.1, 1000), (_LEAST_STEEPNESS, 20), (_NEXT_TO_NONE, most)]
    best = _minimum(misfit_at_rate, min(np.array(list(grid)), key=misfit_at_rate), bounds)
    link, likelihoods = best[:2], _even_noise(best[2], candidates, classes)
    for _ in range(_ROUNDS):
        link = _minimum(partial(misfit, likelihoods=likelihoods), link, bounds[:2])
        expected = np.mean([each.predict(link, candidates, priors, likelihoods) for each in trees], axis=0)
        likelihoods = _refitted_noise(expected, likelihoods, candidates, classes)
    surprises = -np.log((expected * likelihoods).sum(axis=1))
    # Labels that the neighbours predict hardly better than chance cannot be judged by them.
    if -np.log(shares[labels]).sum() - surprises.sum() < np.log(len(labels)):
        return candidates, 1.0 * (candidates == labels[:, None]), -np.log(shares[labels])
    return candidates, _normalised(expected * likelihoods), surprises


def _minimum(function: Callable[[np.ndarray], float], start: np.ndarray, bounds: list) -> np.ndarray:
    """Of a function of positive values, to within about a tenth of each."""
    first, limits = np.log(start).clip(*np.log(bounds).T), np.log(bounds)
    inwards = np.where(first < limits.mean(axis=1), 0.5, -0.5)
    options = {"initial_simplex": [first, *(first + np.diag(inwards))], "xatol": 0.1, "fatol": 0.1}
    found = minimize(
        lambda x: function(np.exp(x)), first, method="Nelder-Mead", bounds=limits, options=options
    )
    return np.exp(found.x)


def _shares(labels: np.ndarray) -> np.ndarray:
    counts = 1 + np.bincount(labels, minlength=2)
    return counts / counts.sum()


def _priors(labels: np.ndarray, candidates: np.ndarray) -> np.ndarray:
    """The chance that a fresh draw gives each candidate."""
    weights = _shares(labels)
    if len(weights) > NEIGHBOURS:
        weights = weights**_SIZE_POWER / np.sum(weights**_SIZE_POWER)
        weights[np.bincount(labels) == 1] = 1 / len(weights)  # a class of one sample has no group elsewhere
    listed = weights[candidates[:, :-1]] / weights.sum()
    return np.column_stack([listed, np.maximum(1e-12, 1 - listed.sum(axis=1))])


def _candidates(labels: np.ndarray, neighbours: np.ndarray, classes: int) -> np.ndarray:
    """Each sample's label, then its nearest neighbours' labels, and then any others while there is room."""
    most = min(classes, NEIGHBOURS)
    candidates, filled = np.full((len(labels), most + 1), -1), np.zeros(len(labels), np.int64)
    for column in labels, *labels[neighbours.T], *((labels + each) % classes for each in range(1, most)):
        new = np.flatnonzero((candidates != column[:, None]).all(axis=1) & (filled < most))
        candidates[new, filled[new]] = column[new]
        filled[new] += 1
    return candidates


def _even_noise(rate: float, candidates: np.ndarray, classes: int) -> np.ndarray:
    """The chance of each sample's label if each candidate is its class, when all flips are equally likely."""
    return np.where(candidates == candidates[:, :1], 1 - rate, rate / (classes - 1))


def _refitted_noise(
    expected: np.ndarray, likelihoods: np.ndarray, candidates: np.ndarray, classes: int
) -> np.ndarray:
    """The same chances, from how often the other samples of that class seem to have that label.

    They are drawn toward even noise, as far as predicts the labels best.
    """
    beliefs = _normalised(expected * likelihoods)
    rate = max(_NEXT_TO_NONE, np.mean(1 - beliefs[:, 0]))

    def others_in(cells: np.ndarray) -> np.ndarray:
        cells = np.unique(cells, return_inverse=True)[1].reshape(cells.shape)
        return np.maximum(0, np.bincount(cells.ravel(), beliefs.ravel())[cells] - beliefs) * (candidates >= 0)

    with_label, in_class = others_in(candidates * classes + candidates[:, :1]), others_in(candidates)
    even = _even_noise(rate, candidates, classes)
    trials = ((with_label + count * even) / (in_class + count) for count in 4.0 ** np.arange(3, 10))
    return max(trials, key=lambda each: np.log((expected * each).sum(axis=1)).sum())


def _normalised(rows: np.ndarray) -> np.ndarray:
    return rows / rows.sum(axis=1, keepdims=True)
