"""Takes the strings of reported false positives out of the rules that flag them."""

from dataclasses import replace

import numpy as np

from bytewall.detectors.protocol import Arrays
from bytewall.rules.learning.passes import Job, Passes
from bytewall.rules.learning.scoring import matches_in
from bytewall.rules.rule import Rule
from bytewall.rules.ruleset import RuleSet
from bytewall.training.fit import Retired


def cleared(
    passes: Passes, reported: np.ndarray, rules: RuleSet, threshold: float
) -> tuple[list[Rule], list[Retired]]:
    """The rules that are left, and those that have become too short to reach the threshold."""
    struck: dict[int, set[bytes]] = {}
    for _, result in passes.run("clearing", _at_fault, passes.batches(reported), (rules, threshold)):
        strings = rules.strings.take(result["strings"])
        for number, string in zip(result["rules"].tolist(), strings, strict=True):
            struck.setdefault(number, set()).add(string)
    kept, retired = [], []
    for number, rule in enumerate(rules):
        rule = replace(rule, flips=0)  # one report can now undo it, whatever its votes were
        if number not in struck:
            kept.append(rule)
        elif len(rule.strings) - len(struck[number]) < (rules.needed(number, threshold) or 0):
            retired.append(Retired(rule.name, rule.family, rule.support))
        else:
            left = tuple(each for each in rule.strings if each not in struck[number])
            kept.append(replace(rule, strings=left))
    return kept, retired


def _at_fault(shared: tuple[RuleSet, float], job: Job) -> Arrays:
    """Each rule that flags one of these files, paired with each of its strings that the file holds."""
    rules, threshold = shared
    pairs = [np.zeros((2, 0), np.int64)]
    for _, matches in matches_in(rules, job):
        held = np.unique(matches.strings)
        owners, counts = rules.owners_of(held)
        pairs.append(np.stack([owners, np.repeat(held, counts)])[:, matches.flagging(threshold)[owners]])
    return dict(zip(("rules", "strings"), np.concatenate(pairs, axis=1), strict=True))
