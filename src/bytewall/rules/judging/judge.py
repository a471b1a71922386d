"""How likely each label is to be wrong.

A label is the file's true class, or with some probability another. The class is predicted from the other
files alone, and Bayes' rule then weighs the label against that. How much the evidence counts, and how often
labels are wrong, are fitted to the corpus: where labels agree with content, next to none is doubted.
"""

import itertools
from dataclasses import dataclass, replace

import numpy as np

from bytewall.rules.judging.evidence import candidate_classes, from_relatives, from_traits
from bytewall.rules.judging.likeness import Likeness
from bytewall.rules.learning.sketches import Sketches

_CANDIDATES = 6
_ROUNDS = 3
# The log odds that two files are one family rise with their similarity. Below `_FAINT`, the link fades out.
_LINK_ODDS, _LINK_SLOPE, _FAINT = -1.0, 9.0, 0.002
# Similarities are scaled up, by at most `_MOST_STRETCH`, until the closest tenth of the files reach `_CLOSE`.
_CLOSE, _MOST_STRETCH = 0.8, 20
_FIRST_NOISE, _LEAST_NOISE, _MOST_NOISE = 0.1, 0.0005, 0.45
_RIGHT_LABELS = 5  # a prior count, which keeps the noise low where the evidence says nothing
_WRONG_LABELS = 20  # a prior count for each class, which keeps their rates of noise close
# The weights (of relatives, of traits) that are tried, and the mean and spread of their Gaussian prior.
_WEIGHTS = np.array(list(itertools.product(np.arange(0, 1.3, 0.2), [0, 0.4, 0.8, 1.1, 1.4, 1.8, 2.3, 3, 4])))
_USUAL_WEIGHTS, _WEIGHT_SPREADS = np.array([0.6, 1.3]), np.array([0.15, 0.5])
_FILES_FITTED = 8192
_LEAST_EXPLAINED = 3.0  # in nats: chance seldom gives more


@dataclass(frozen=True)
class Judgement:
    """A row for each file. Its first candidate is its label, and -1 is none.

    `beliefs` are the candidates' probabilities, and `expected` those that the other files alone give.
    `skill` is the share of the labels' entropy that the other files explain.
    """

    candidates: np.ndarray
    beliefs: np.ndarray
    expected: np.ndarray
    neighbours: np.ndarray
    similarities: np.ndarray
    skill: float

    @property
    def wrong(self) -> np.ndarray:
        return 1 - self.beliefs[:, 0]


def judge_labels(sketches: Sketches, labels: np.ndarray, copies: np.ndarray) -> Judgement:
    """`labels` count from 0. `copies` has, for each file, the first of its near-copies."""
    labels, classes = labels.astype(np.int64), max(2, int(labels.max()) + 1)
    # Near-copies that agree may have been labelled once. Those that disagree were labelled one by one.
    disputed = np.isin(copies, copies[labels != labels[copies]])
    firsts, numbers = np.unique(np.where(disputed, np.arange(len(labels)), copies), return_inverse=True)
    likeness = Likeness.of(replace(sketches, grams=sketches.grams[firsts]))
    judged = _judge(likeness, labels[firsts], classes)
    return Judgement(
        judged.candidates[numbers],
        judged.beliefs[numbers],
        judged.expected[numbers],
        firsts[judged.neighbours][numbers],
        judged.similarities[numbers],
        judged.skill,
    )


def _judge(likeness: Likeness, labels: np.ndarray, classes: int) -> Judgement:
    candidates = candidate_classes(labels, likeness.neighbours, classes, _CANDIDATES)
    order, parents, similarities = likeness.tree()
    links = _links(similarities, likeness.similarities[:, 0])
    # A class is as likely as it has groups of variants, however many files each has.
    groups = 1 + np.bincount(labels, 1 - links, classes)
    priors = np.append(groups / groups.sum(), 0)[candidates]
    shares = (1 + np.bincount(labels, minlength=classes)) / (classes + len(labels))
    noise = _Noise(labels, np.full(classes, _FIRST_NOISE / (classes - 1)))
    for number in range(_ROUNDS):
        if number < _ROUNDS - 1:  # by the last round the noise has settled, and this is the slow part
            traits = np.log1p(
                from_traits(likeness.starts, likeness.holders, candidates, shares, max(0.02, noise.rate))
            )
        right, wrong = noise.likelihoods()
        relatives = from_relatives(order, parents, links, candidates, priors, np.log(right / wrong))
        evidence = np.stack([relatives, traits], -1)
        expected = _predict(priors, evidence, _best_weights(priors, evidence, noise))
        noise = noise.refitted(expected[:, 0], shares)

    entropy = -np.log(shares[labels]).sum()
    explained = entropy + np.log(noise.chances(expected[:, 0])).sum()
    if explained < _LEAST_EXPLAINED:  # labels that have nothing to do with content cannot be judged by it
        expected, noise = priors, _Noise(labels, np.full(classes, _LEAST_NOISE / (classes - 1)))
    right, wrong = noise.likelihoods()
    beliefs = expected * np.where(candidates == labels[:, None], right[:, None], wrong[:, None])
    beliefs /= noise.chances(expected[:, 0])[:, None]
    skill = float(explained / entropy)
    return Judgement(candidates, beliefs, expected, likeness.neighbours, likeness.similarities, skill)


def _links(similarities: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    """The chance that two files are one family. Packed variants share little, so there little counts more."""
    close = max(np.quantile(nearest, 0.9), _CLOSE / _MOST_STRETCH)
    odds = _LINK_ODDS + _LINK_SLOPE * np.minimum(1, similarities * max(1, _CLOSE / close))
    return similarities / (similarities + _FAINT) / (1 + np.exp(-odds))


@dataclass(frozen=True)
class _Noise:
    """`strays[label]` is the chance that a file of another class gets that label."""

    labels: np.ndarray
    strays: np.ndarray

    @property
    def rate(self) -> float:
        return float(np.mean(self.strays.sum() - self.strays[self.labels]))

    def likelihoods(self) -> tuple[np.ndarray, np.ndarray]:
        """The chance of each file's label if that is its class, and if it is not."""
        kept = np.maximum(1 - self.strays.sum() + self.strays, 1 - _MOST_NOISE)
        return kept[self.labels], self.strays[self.labels]

    def chances(self, expected: np.ndarray) -> np.ndarray:
        """The chance of each file's label, where `expected` is the probability that this is its class."""
        right, wrong = self.likelihoods()
        return wrong + expected * (right - wrong)

    def rescaled(self) -> list["_Noise"]:
        """The same at higher and lower rates."""
        rates = np.clip(self.rate * np.array([0.1, 0.3, 0.6, 1, 1.5, 2.2, 4]), _LEAST_NOISE, _MOST_NOISE)
        return [
            replace(self, strays=np.minimum(self.strays * rate / self.rate, _MOST_NOISE)) for rate in rates
        ]

    def log_likelihood(self, expected: np.ndarray) -> np.ndarray:
        return np.log(self.chances(expected)).sum(axis=-1) + _RIGHT_LABELS * np.log(1 - self.rate)

    def refitted(self, expected: np.ndarray, shares: np.ndarray) -> "_Noise":
        noise, files = max(self.rescaled(), key=lambda each: each.log_likelihood(expected)), len(expected)
        for _ in range(10):
            wrong = (1 - expected) * noise.likelihoods()[1] / noise.chances(expected)
            rate = np.clip(wrong.sum() / (files + _RIGHT_LABELS), _LEAST_NOISE, _MOST_NOISE)
            stray = rate / (len(shares) - 1)
            found, due = np.bincount(self.labels, wrong, len(shares)), stray * files * (1 - shares)
            strays = stray * (found + _WRONG_LABELS) / (due + _WRONG_LABELS)
            noise = replace(self, strays=np.minimum(strays, _MOST_NOISE))
        return noise


def _predict(priors: np.ndarray, evidence: np.ndarray, weights: np.ndarray) -> np.ndarray:
    odds = priors * np.exp(np.minimum(evidence @ weights, 500))
    return odds / (odds.sum(axis=1, keepdims=True) + np.maximum(0, 1 - priors.sum(axis=1, keepdims=True)))


def _best_weights(priors: np.ndarray, evidence: np.ndarray, noise: _Noise) -> np.ndarray:
    """The weights under which the labels are likeliest, at whatever rate of noise suits them."""
    some = slice(None, None, len(priors) // _FILES_FITTED + 1)
    expected = np.array([_predict(priors[some], evidence[some], each)[:, 0] for each in _WEIGHTS])
    noises = replace(noise, labels=noise.labels[some]).rescaled()
    fits = np.max([each.log_likelihood(expected) for each in noises], axis=0)
    return _WEIGHTS[np.argmax(fits - (((_WEIGHTS - _USUAL_WEIGHTS) / _WEIGHT_SPREADS) ** 2).sum(axis=1) / 2)]
