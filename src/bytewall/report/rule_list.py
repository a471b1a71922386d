"""Rules in tables: those of one model, and the changelog from one model to the next."""

from collections.abc import Iterator, Sequence

from bytewall.report.page import Cell, Page, Table, Verbatim
from bytewall.review.rule_changes import ChangedRule, RuleChanges
from bytewall.review.rule_list import RuleSummary
from bytewall.text import counted, first_few

_LONGEST_EXAMPLE, _FAMILIES_SHOWN = 48, 10


def rules_table(name: str, title: str, rules: Sequence[RuleSummary]) -> Table:
    rows: list[list[Cell]] = [
        [each.name, each.family, each.support, each.first_date, _condition(each), _example(each.strings)]
        for each in rules
    ]
    return Table(name, title, ["rule", "family", "support", "first date", "strings needed", "such as"], rows)


def rule_changes_page(changes: RuleChanges) -> Page:
    return Page(
        title="Changes to the rules", answer=list(changes_in_words(changes)), tables=change_tables(changes)
    )


def change_tables(changes: RuleChanges) -> list[Table]:
    rows: list[list[Cell]] = [[each.name, each.family, "; ".join(_edits(each))] for each in changes.changed]
    return [
        rules_table("rules-added", "Rules added", changes.added),
        rules_table("rules-removed", "Rules removed", changes.removed),
        Table("rules-changed", "Rules changed", ["rule", "family", "change"], rows),
    ]


def changes_in_words(changes: RuleChanges) -> Iterator[str]:
    yield (
        f"Rules: {len(changes.added):,} added, {len(changes.removed):,} removed, "
        f"{len(changes.changed):,} changed and {changes.unchanged:,} unchanged."
    )
    if changes.threshold != changes.earlier_threshold:
        yield f"The threshold is {changes.threshold:.3f}, and was {changes.earlier_threshold:.3f}."
    if changes.new_families:
        yield f"New families: {first_few(changes.new_families, _FAMILIES_SHOWN)}."
    if changes.lost_families:
        yield f"Families that no rule detects any more: {first_few(changes.lost_families, _FAMILIES_SHOWN)}."


def _condition(rule: RuleSummary) -> str:
    return f"{rule.needed or 'more than all'} of {len(rule.strings):,}"


def _example(strings: Sequence[str]) -> Verbatim:
    """The longest text, since that is the likeliest to mean something to a reader."""
    best = max(strings, key=lambda each: (each.startswith('"'), len(each) - 4 * each.count("\\")), default="")
    return Verbatim(best if len(best) <= _LONGEST_EXAMPLE else f"{best[: _LONGEST_EXAMPLE - 3]}...")


def _edits(rule: ChangedRule) -> Iterator[str]:
    for verb, strings in ("gained", rule.added_strings), ("lost", rule.removed_strings):
        if strings:
            yield f"{verb} {counted(len(strings), 'string')}"
    if rule.needed is None and rule.earlier_needed:
        yield "can no longer reach the threshold"
    elif rule.needed != rule.earlier_needed:
        yield f"needs {rule.needed} (was {rule.earlier_needed or 'out of reach'})"
    if rule.family != rule.earlier_family:
        yield f"was of {rule.earlier_family or 'no family'}"
