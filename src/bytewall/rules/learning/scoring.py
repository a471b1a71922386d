"""Passes that match finished rules against files."""

from collections.abc import Iterator

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.rules.extraction import CHUNK_BYTES
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.matching import Matcher, Matches
from bytewall.rules.ruleset import RuleSet


def best_scores(passes: Passes, description: str, files: np.ndarray, rules: RuleSet) -> np.ndarray:
    """0 for a file that cannot be read."""
    results = passes.run(description, _score, passes.batches(files), rules)
    return np.concatenate([np.zeros(0, np.float32), *(result["scores"] for _, result in results)])


def count_matches(
    passes: Passes, description: str, files: np.ndarray, rules: RuleSet, threshold: float
) -> np.ndarray:
    """For each rule, how many of the files reach `threshold` by it."""
    counts = np.zeros(len(rules), np.int32)
    for _, result in passes.run(description, _count, passes.batches(files), (rules, threshold)):
        counts[result["rules"]] += result["counts"]
    return counts


def matches_in(rules: RuleSet, job: Job) -> Iterator[tuple[int, Matches]]:
    return job.each(lambda sample: Matcher(rules).find(sample.chunks(CHUNK_BYTES)))


def _score(rules: RuleSet, job: Job) -> Arrays:
    scores = np.zeros(len(job.samples), np.float32)
    for index, matches in matches_in(rules, job):
        scores[index] = matches.scores.max(initial=0)
    return {"scores": scores}


def _count(shared: tuple[RuleSet, float], job: Job) -> Arrays:
    rules, threshold = shared
    counts = np.zeros(len(rules), np.int32)
    for _, matches in matches_in(rules, job):
        counts += matches.flagging(threshold)
    return {"rules": np.flatnonzero(counts), "counts": counts[counts > 0]}
