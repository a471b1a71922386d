"""From files to rules.

1. Sketch every file, to doubt wrong labels, find each file's relatives, and choose the seeds.
2. Sample candidate strings from each seed, leaving out what goodware has.
3. Count which training files hold each candidate.
4. Select each seed's rules from the candidates that only its own family holds.

Memory is bounded by the number of seeds, not by the corpus's bytes.
"""

from collections import Counter
from dataclasses import dataclass, field

import numpy as np

from bytewall.rules.goodware.sets import Goodware
from bytewall.rules.learning.candidates import Candidates
from bytewall.rules.learning.passes import Passes
from bytewall.rules.learning.recipes import Toolchain
from bytewall.rules.learning.roles import Roles
from bytewall.rules.learning.selection import Findings, Selection
from bytewall.rules.learning.tally import SEVERAL, Tally
from bytewall.rules.rule import Rule
from bytewall.rules.ruleset import RuleSet
from bytewall.training.fit import FamilyRecord


@dataclass(frozen=True)
class Learnt:
    rules: list[Rule] = field(default_factory=list)
    trials: list[Rule] = field(default_factory=list)  # for scoring benign files as if they were new
    families: list[FamilyRecord] = field(default_factory=list)
    shared_keys: np.ndarray = field(default_factory=lambda: np.zeros(0, np.uint64))  # by several families


def learn(
    passes: Passes, roles: Roles, seeds: list[np.ndarray], goodware: Goodware, parent: RuleSet
) -> Learnt:
    """The rules to add to the parent's."""
    if not seeds:
        return Learnt()
    candidates = Candidates.take(passes, seeds, goodware, parent.background)
    tally = Tally(passes, candidates, roles)
    selection, sizes = Selection(candidates, tally, parent), np.bincount(roles.groups[roles.teaching])
    rules: list[Rule] = []
    families, first = [], 0
    for family in seeds:
        samples = [passes.samples[number] for number in family]
        found = [
            selection.learn(first + at, sample, roles.chances[family[at]])
            for at, sample in enumerate(samples)
        ]
        first += len(family)
        rules += (rule for each in found for rule in each.rules)
        name = Counter(sample.family for sample in samples).most_common(1)[0][0]
        families.append(_record(name, int(sizes[roles.groups[family[0]]]), found))
    shared_keys = candidates.keys[tally.family == SEVERAL]
    return Learnt(rules, selection.trials, families, shared_keys)


def _record(name: str | None, files: int, found: list[Findings]) -> FamilyRecord:
    return FamilyRecord(
        family=name,
        files=files,
        rules=sum(len(each.rules) for each in found),
        explained=float(np.mean([each.explained for each in found])),
        unknown_toolchain=any(each.toolchain == Toolchain.UNKNOWN for each in found),
        like_benign_files=any(each.toolchain == Toolchain.FAMILIAR for each in found),
    )
