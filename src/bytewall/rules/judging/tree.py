"""A hierarchical clustering of the samples, and what their labels say about each other along it.

The model: a cluster passes its class on to each of its parts, or else the part draws a class afresh. The
odds of a fresh draw are (looseness / reach) ** steepness, and those two numbers are called the *link*. On a
tree, belief propagation solves this exactly.
"""

import math
from dataclasses import dataclass

import numpy as np
from scipy.sparse import coo_array, csgraph

from bytewall.compiling import jit

_JITTER = 0.6  # the spread of the random factor on each similarity, which makes the trees differ


@dataclass(frozen=True)
class Tree:
    """The samples are the first nodes, and each cluster comes after its parts.

    For each node, `parents` has the cluster that it is part of, or -1; `looseness` has the negative logarithm
    of the similarity at which it joined; and `leaders` has a sample from its largest part.
    """

    parents: np.ndarray
    looseness: np.ndarray
    leaders: np.ndarray

    @classmethod
    def grow(cls, neighbours: np.ndarray, similarities: np.ndarray, random: np.random.Generator) -> "Tree":
        """Average linkage in rounds, after Monath et al., "Scalable Hierarchical Agglomerative Clustering".

        In each round, every cluster joins its most similar one if they pass a threshold, which then halves.
        """
        samples = len(neighbours)
        rows, ranks = np.nonzero(similarities)
        ends = rows.astype(np.int32), neighbours[rows, ranks].astype(np.int32)
        jittered = similarities[rows, ranks] * random.lognormal(0, _JITTER, len(rows))
        graph = coo_array((jittered / 2, ends), (samples, samples))
        graph = (graph + graph.T).tocoo()
        tree = cls(np.full(2 * samples, -1), np.zeros(2 * samples), np.arange(2 * samples))
        nodes, sizes, count, threshold = np.arange(samples), np.ones(samples), samples, 2 ** random.random()
        while (apart := graph.row != graph.col).any():
            these, those, sums = graph.row[apart], graph.col[apart], graph.data[apart]
            means, best = sums / (sizes[these] * sizes[those]), np.zeros(len(nodes))
            np.maximum.at(best, these, means)
            threshold /= 2
            joins = (means == best[these]) & (means >= threshold)
            joined = coo_array((means[joins], (these[joins], those[joins])), graph.shape)
            clusters, cluster_of = csgraph.connected_components(joined, directed=False)

            parts, by_size = np.bincount(cluster_of), np.argsort(sizes, kind="stable")
            new, merged = np.flatnonzero(parts > 1), parts[cluster_of] > 1
            next_nodes = np.empty(clusters, np.int64)
            next_nodes[cluster_of[by_size]] = nodes[by_size]
            tree.leaders[count : count + len(new)] = tree.leaders[next_nodes[new]]
            next_nodes[new] = count + np.arange(len(new))
            tree.parents[nodes[merged]] = next_nodes[cluster_of[merged]]
            tree.looseness[nodes[merged]] = -np.log(np.minimum(1, best[merged]))

            nodes, sizes, count = next_nodes, np.bincount(cluster_of, sizes).astype(float), count + len(new)
            graph = coo_array((sums, (cluster_of[these], cluster_of[those])), (clusters, clusters))
            graph = graph.tocsr().tocoo()  # this adds up the edges between two clusters
        return cls(tree.parents[:count], tree.looseness[:count], tree.leaders[:count])

    def log_likelihood(
        self, link: np.ndarray, candidates: np.ndarray, priors: np.ndarray, likelihoods: np.ndarray
    ) -> float:
        """Of all the labels. `likelihoods` has the chance of a sample's label if each candidate is its class.

        The arrays have a row for each sample. The last candidate, -1, stands for all unlisted classes.
        """
        return _propagate(self.parents, self.leaders, self._fresh(link), candidates, priors, likelihoods, 1)[
            1
        ]

    def predict(
        self, link: np.ndarray, candidates: np.ndarray, priors: np.ndarray, likelihoods: np.ndarray
    ) -> np.ndarray:
        """Each candidate's probability, given the other samples' labels alone."""
        heard = _propagate(self.parents, self.leaders, self._fresh(link), candidates, priors, likelihoods, 2)[
            0
        ]
        odds = priors * np.exp(heard[: len(priors)]) / likelihoods
        return odds / odds.sum(axis=1, keepdims=True)

    def _fresh(self, link: np.ndarray) -> np.ndarray:
        """The chance that each node draws its class afresh."""
        reach, steepness = link
        odds = (self.looseness / reach) ** steepness + 1e-9
        return np.where(self.parents < 0, 1, odds / (1 + odds))


@jit
def _propagate(
    parents: np.ndarray,
    leaders: np.ndarray,
    fresh: np.ndarray,
    candidates: np.ndarray,
    priors: np.ndarray,
    likelihoods: np.ndarray,
    passes: int,
) -> tuple[np.ndarray, float]:
    """Messages go up the tree, and in a second pass down. They are logarithms, over a leader's candidates."""
    samples, slots = likelihoods.shape
    heard, sent_up = np.zeros((len(parents), slots)), np.zeros((len(parents), slots))
    heard[:samples] = np.log(likelihoods)
    known, message, log_likelihood = np.empty(slots), np.empty(slots), 0.0
    for step in range(passes * len(parents)):
        upwards = step < len(parents)
        node = step if upwards else 2 * len(parents) - 1 - step
        if parents[node] < 0 and not upwards:
            continue
        source, target = (node, parents[node]) if upwards else (parents[node], node)
        highest, total = -np.inf, 0.0
        for slot in range(slots):
            known[slot] = heard[source, slot] - sent_up[node, slot]
            highest = max(highest, known[slot])
        for slot in range(slots):
            known[slot] = math.exp(known[slot] - highest)
            total += priors[leaders[source], slot] * known[slot]
        log_likelihood += upwards * (math.log(total) + highest)
        for slot in range(slots if target >= 0 else 0):
            same = 0
            while same < slots - 1 and candidates[leaders[source], same] != candidates[leaders[target], slot]:
                same += 1
            message[slot] = math.log(fresh[node] + (1 - fresh[node]) * known[same] / total)
            sent_up[node, slot] = message[slot]
            heard[target, slot] += message[slot]
    return heard, log_likelihood
