"""The neighbours by which the labels of opcode lists, and of the user's own matrix, are judged."""

from dataclasses import replace

import numpy as np
from scipy import linalg, sparse
from sklearn.neighbors import NearestNeighbors
from sklearn.utils.extmath import randomized_svd
from threadpoolctl import threadpool_limits

from bytewall.labels.data.features import Matrix
from bytewall.rules.judging.judge import Judgement, judge_labels
from bytewall.rules.judging.likeness import NEIGHBOURS

_FALL = 4  # similarity falls with this power of the distance
_DIMENSIONS = 128
_SEARCHED = 20_000  # samples, among which neighbours are sought, so that the work is linear


def judge_points(points: np.ndarray, labels: np.ndarray, copies: np.ndarray) -> Judgement:
    """A first judgement shows which directions tell the classes apart, and a second stresses them."""
    first = judge_labels(lambda some: nearest_points(points[some]), labels, copies)
    stretched = points @ _stretch(points, first.suggestions()[0])
    second = judge_labels(lambda some: nearest_points(stretched[some]), labels, copies)
    return replace(first, candidates=second.candidates, beliefs=second.beliefs)


def _stretch(points: np.ndarray, classes: np.ndarray) -> np.ndarray:
    """A matrix that takes the points halfway to their linear discriminants."""
    members = sparse.csr_array((np.ones(len(classes)), (classes, np.arange(len(classes)))))
    centres = (members @ points / np.maximum(1, members.sum(axis=1))[:, None])[classes]
    within, between = (np.atleast_2d(np.cov(each.T)) for each in (points - centres, centres))
    within += np.eye(len(within)) * (within.trace() / len(within) + 1e-12)
    spreads, directions = linalg.eigh(between, within)
    spreads = np.sqrt(np.maximum(spreads, 1e-12))
    return (directions * np.sqrt(1 + spreads / spreads.mean())).astype(np.float32)


def points_of(view: Matrix, seed: int) -> np.ndarray:
    """The rows in at most `_DIMENSIONS` columns, at about the same distances from each other."""
    view = view.astype(np.float32)
    if view.shape[1] <= _DIMENSIONS:
        return view.toarray() if sparse.issparse(view) else view
    with threadpool_limits(1):  # sums, and so borderline verdicts, would vary with the number of cores
        left, lengths, _ = randomized_svd(view, _DIMENSIONS, n_iter=2, random_state=seed)
    return left * lengths


def nearest_points(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each point's neighbours, most similar first, and their similarities.

    They are sought again in ever smaller random samples, so that tight clusters have neighbours outside too.
    Those count for less, by the same factor by which the sample shrinks.
    """
    searched, found = np.random.default_rng(0).permutation(len(points))[:_SEARCHED], []
    while len(searched):
        index = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(searched)), algorithm="brute")
        found.append(searched[index.fit(points[searched]).kneighbors(points, return_distance=False)])
        searched = searched[: len(searched) // NEIGHBOURS]
    neighbours = np.hstack(found)
    # The search's own distances are too roughly rounded to tell a copy from a close neighbour.
    distances = np.transpose([np.linalg.norm(points - points[each], axis=1) for each in neighbours.T])
    usual = np.median(np.where(distances > 0, distances, np.inf).min(axis=1))
    columns = np.arange(neighbours.shape[1])
    similarities = 1 / (1 + (distances / usual) ** _FALL) / float(NEIGHBOURS) ** (columns // NEIGHBOURS)

    listed = np.column_stack([np.arange(len(points)), neighbours])
    for column in columns:  # none is its own neighbour, and none is listed twice
        similarities[:, column] *= (listed[:, : column + 1] != neighbours[:, [column]]).all(axis=1)
    order = np.argsort(-similarities, kind="stable")
    return np.take_along_axis(neighbours, order, 1), np.take_along_axis(similarities, order, 1)
