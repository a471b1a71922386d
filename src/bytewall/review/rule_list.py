"""A model's rules as people read them, and a copy of the model without some."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

from bytewall.detectors.detector import Detector
from bytewall.detectors.model_file import load
from bytewall.errors import BytewallError
from bytewall.evaluation.detection import day_of
from bytewall.rules.ruleset import RuleSet
from bytewall.rules.yara import spelled
from bytewall.storage import StrPath
from bytewall.text import first_few


@dataclass(frozen=True)
class RuleSummary:
    """A file that holds `needed` of the `strings` is malicious. They are spelled as in YARA.

    `needed` is None if even all of them do not reach the model's threshold.
    """

    name: str
    family: str | None
    support: int  # the malicious training files that it matches
    first_date: str | None  # of the sample that it was learnt from, if the labels had dates
    needed: int | None
    strings: list[str]


def rules_of(detector: Detector) -> list[RuleSummary] | None:
    """By family, and the best supported first. None for a network."""
    if not isinstance(rules := detector.scorer, RuleSet):
        return None
    summaries = [
        RuleSummary(
            name=rule.name,
            family=rule.family,
            support=rule.support,
            first_date=day_of(rule.first_seen),
            needed=rules.needed(number, detector.threshold),
            strings=[spelled(string) for string in sorted(rule.strings)],
        )
        for number, rule in enumerate(rules)
    ]
    return sorted(summaries, key=lambda each: ((each.family or "").casefold(), -each.support, each.name))


def drop_rules(model: StrPath | Detector, names: str | Iterable[str]) -> Detector:
    """A copy of the model without these rules. The others keep their names; `Detector.save` writes it."""
    detector, dropped = load(model), {names} if isinstance(names, str) else set(names)
    if not isinstance(rules := detector.scorer, RuleSet):
        raise BytewallError(f"a {detector.architecture} model has no rules to drop")
    if unknown := sorted(dropped.difference(rule.name for rule in rules)):
        raise BytewallError(
            f"the model has no rule {first_few(unknown, 5)}; `bytewall inspect` lists its rules"
        )
    return replace(detector, scorer=rules.without(dropped), training=dict(detector.training))
