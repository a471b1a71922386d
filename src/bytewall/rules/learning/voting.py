"""Rules that a few flipped training labels cannot remove.

They are proposed from the training files' contents alone. Labels only vote: a rule is kept if most of the
files that match it are labelled malicious, and at most `tolerance` of them benign. A flipped label moves one
vote, so the count says exactly how many flips the rule survives.
"""

from dataclasses import replace

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.rules.judging.likeness import Likeness
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.scoring import count_matches
from bytewall.rules.learning.sketches import Sketches, sketched_grams
from bytewall.rules.ruleset import VOTED, Rule, RuleSet

_SIMILARITIES = 0.7, 0.5, 0.35, 0.25, 0.15, 0.08  # that join files into ever wider groups
_GRAMS, _FEWEST_GRAMS = 12, 6
_COVERED = 0.7  # the share of a proposal's grams that earlier ones have, at which it is dropped
_FEWEST_HOLDERS = 3  # fewer votes survive no flip
VOTED_SCORE = 1.6  # of a whole match: just above the highest natural threshold


def voted_rules(passes: Passes, training_files: int, tolerance: int) -> list[Rule]:
    proposals = _proposals(passes, training_files)
    rules = RuleSet.of(proposals)
    malicious = np.array([sample.malicious for sample in passes.samples[:training_files]])
    votes_for, votes_against = (
        count_matches(passes, "counting votes", np.flatnonzero(voters), rules, 1.0)
        for voters in (malicious, ~malicious)
    )
    survived = np.minimum((votes_for - votes_against - 1) // 2, tolerance - votes_against).tolist()
    return [replace(rule, flips=flips) for rule, flips in zip(proposals, survived, strict=True) if flips >= 0]


def _proposals(passes: Passes, files: int) -> list[Rule]:
    """Each file's commonest grams that only its own group holds.

    The proof rests on this reading no label. A family's name is only for show.
    """
    sketches = Sketches.take(passes, files)
    counts = sketches.holders(np.ones(files, bool))
    likeness, taken = Likeness.of(sketches), np.zeros(len(counts), bool)
    wanted: dict[int, list[np.ndarray]] = {}  # for a file, the columns of its sketch that make each rule
    for similarity in _SIMILARITIES:
        groups = likeness.groups(similarity)
        for members in np.split(np.argsort(groups, kind="stable"), np.cumsum(np.bincount(groups))[:-1]):
            held, inside = np.unique(sketches.grams[members], return_counts=True)
            is_exclusive = (inside >= _FEWEST_HOLDERS) & (inside == counts[held])
            for file in members.tolist() if is_exclusive.any() else ():
                row = sketches.grams[file]
                usable = np.flatnonzero(is_exclusive[np.searchsorted(held, row)])
                columns = usable[np.argsort(-counts[row[usable]], kind="stable")[:_GRAMS]]
                if len(columns) >= _FEWEST_GRAMS and taken[row[columns]].mean() < _COVERED:
                    taken[row[columns]] = True
                    wanted.setdefault(file, []).append(columns)

    # Sketches hold only short keys, so the grams are read again.
    batches = passes.batches(np.array(sorted(wanted), np.int64))
    return [
        Rule(row[columns], len(columns) / VOTED_SCORE, VOTED, passes.samples[file].family)
        for _, result in passes.run("proposing rules", _rows, batches, files)
        for file, row in zip(result["files"].tolist(), result["rows"], strict=True)
        for columns in wanted[file]
    ]


def _rows(files: int, job: Job) -> Arrays:
    rows = dict(job.each(lambda sample: sketched_grams(sample, files)))
    return {"files": job.numbers[list(rows)], "rows": np.array(list(rows.values()), np.uint64)}
