"""Rules that a few flipped training labels cannot remove.

They are proposed from the training files' contents alone. Labels only vote: a rule is kept if most of the
files that match it are labelled malicious, and at most `tolerance` of them benign. A flipped label moves one
vote, so the count says exactly how many flips the rule survives.
"""

from dataclasses import replace

import numpy as np

from bytewall.corpus.sample import Sample
from bytewall.detectors.protocol import Arrays
from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.judging.likeness import Likeness
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.recipes import CORE
from bytewall.rules.learning.scoring import count_matches
from bytewall.rules.learning.seeds import COVERED
from bytewall.rules.learning.sketches import Sketches, sketch_width, sketched_strings
from bytewall.rules.rule import TAG_BYTES, VOTED, Rule
from bytewall.rules.ruleset import NATURAL_THRESHOLDS, RuleSet
from bytewall.rules.strings import Strings

_SIMILARITIES = 0.7 ** np.arange(1, 8)  # that join files into ever wider groups
_FEWEST_STRINGS = 6
_FEWEST_HOLDERS = 3  # fewer votes survive no flip
VOTED_SCORE = NATURAL_THRESHOLDS[1] + 0.1  # of a whole match, so that no default threshold is above it


def voted_rules(passes: Passes, training_files: int, tolerance: int, goodware: Goodware) -> list[Rule]:
    if not tolerance:
        return []
    proposals = _proposals(passes, training_files, goodware)
    rules = RuleSet.of(proposals)
    malicious = np.array([sample.malicious for sample in passes.samples[:training_files]])
    votes_for, votes_against = (
        count_matches(passes, "counting votes", np.flatnonzero(voters), rules, 1.0)
        for voters in (malicious, ~malicious)
    )
    survived = np.minimum((votes_for - votes_against - 1) // 2, tolerance - votes_against).tolist()
    return [replace(rule, flips=flips) for rule, flips in zip(proposals, survived, strict=True) if flips >= 0]


def _proposals(passes: Passes, files: int, goodware: Goodware) -> list[Rule]:
    """Each file's commonest strings that only its own group holds.

    The proof rests on this reading no label. A family's name is only for show.
    """
    sketches = Sketches.take(passes, goodware, files)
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
                columns = usable[np.argsort(-counts[row[usable]], kind="stable")[: CORE.size]]
                if len(columns) >= _FEWEST_STRINGS and taken[row[columns]].mean() < COVERED:
                    taken[row[columns]] = True
                    wanted.setdefault(file, []).append(columns)

    # Sketches hold only short keys, so the strings are read again.
    batches, rules = passes.batches(np.array(sorted(wanted), np.int64)), []
    for _, result in passes.run("proposing rules", _rows, batches, (goodware, sketch_width(files))):
        strings, first = list(Strings(result["content"], result["lengths"])), 0
        for file, size in zip(result["files"].tolist(), result["sizes"].tolist(), strict=True):
            sample = passes.samples[file]
            for number, columns in enumerate(wanted[file]):
                own, tag = (
                    tuple(strings[first + at] for at in columns),
                    f"{sample.digest[: TAG_BYTES - 1]}{number}",
                )
                rules.append(Rule(own, len(own) / VOTED_SCORE, VOTED, sample.family, tag, sample.date))
            first += size
    return rules


def _rows(shared: tuple[Goodware, int], job: Job) -> Arrays:
    def strings_of(sample: Sample) -> Strings:
        row = sketched_strings(sample, *shared)
        return Strings.cut_from(np.frombuffer(sample.read(), np.uint8), row.offsets, row.lengths)

    rows = dict(job.each(strings_of))
    joined = Strings.joined(rows.values())
    return {
        "files": job.numbers[list(rows)],
        "sizes": np.array(list(map(len, rows.values())), np.int64),
        "content": joined.content,
        "lengths": joined.lengths,
    }
