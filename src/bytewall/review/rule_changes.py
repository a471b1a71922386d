"""The rules that one model adds to another, removes from it, or changes. A name stands for one rule."""

from dataclasses import dataclass

from bytewall.detectors.detector import Detector
from bytewall.review.rule_list import RuleSummary, rules_of


@dataclass(frozen=True)
class ChangedRule:
    """It has other strings, needs another number of them, or names another family."""

    name: str
    family: str | None
    earlier_family: str | None
    needed: int | None
    earlier_needed: int | None
    added_strings: list[str]
    removed_strings: list[str]


@dataclass(frozen=True)
class RuleChanges:
    """A family is new or lost by whether it has a rule that can reach the threshold."""

    threshold: float
    earlier_threshold: float
    added: list[RuleSummary]
    removed: list[RuleSummary]
    changed: list[ChangedRule]
    unchanged: int
    new_families: list[str]
    lost_families: list[str]


def rule_changes(earlier: Detector, later: Detector) -> RuleChanges | None:
    """None unless both are made of rules."""
    old_rules, new_rules = rules_of(earlier), rules_of(later)
    if old_rules is None or new_rules is None:
        return None
    old, new = ({each.name: each for each in rules} for rules in (old_rules, new_rules))
    pairs = [(old[name], rule) for name, rule in new.items() if name in old]
    changed = [_change(before, after) for before, after in pairs if _meaning(before) != _meaning(after)]
    return RuleChanges(
        threshold=later.threshold,
        earlier_threshold=earlier.threshold,
        added=[each for each in new_rules if each.name not in old],
        removed=[each for each in old_rules if each.name not in new],
        changed=changed,
        unchanged=len(pairs) - len(changed),
        new_families=sorted(_families(new_rules) - _families(old_rules)),
        lost_families=sorted(_families(old_rules) - _families(new_rules)),
    )


def _meaning(rule: RuleSummary) -> tuple[object, ...]:
    return rule.family, rule.needed, rule.strings


def _change(before: RuleSummary, after: RuleSummary) -> ChangedRule:
    return ChangedRule(
        name=after.name,
        family=after.family,
        earlier_family=before.family,
        needed=after.needed,
        earlier_needed=before.needed,
        added_strings=sorted(set(after.strings).difference(before.strings)),
        removed_strings=sorted(set(before.strings).difference(after.strings)),
    )


def _families(rules: list[RuleSummary]) -> set[str]:
    return {each.family for each in rules if each.family and each.needed is not None}
