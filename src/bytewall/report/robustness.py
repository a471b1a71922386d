"""What the page of an evaluation says about robustness."""

import re
from collections.abc import Iterator

from bytewall.detectors.proofs.threat import BLOCKS, SMALL_EDIT_BYTES
from bytewall.evaluation.threats.results import Flag, Robustness
from bytewall.report.page import Cell, Table, in_words, listed, percent
from bytewall.report.robustness_charts import attack_name, family_name

NOTES = [
    "A rate is followed by its counts and its 95% Wilson interval. Targets are malicious test files that "
    "the model detects, and a budget is a share of the file's size.",
    "Kreuk appends bytes chosen by the gradient. The pool-aware check appends windows chosen without one. "
    "Few-byte rewrites a handful of bytes anywhere. Random bytes are a control.",
    "Disp (moving code) and IPR (rewriting instructions in place) are relaxed: they model the published "
    "attacks on scores alone, and keep no program working. A file without usable code is not applicable.",
    "A measured figure can fall when a better attack appears. A certified one cannot, within its threat.",
]


LOOSE_WORST_CASE = (
    "No attack here rewrites whole blocks of the strings that a detector with proofs rests on. For such a "
    "detector the worst case is a loose upper bound, and the proved share is the figure to trust."
)


def robustness_answer(result: Robustness) -> list[str]:
    return [*_resistance(result), _proof(result)]


def robustness_tables(result: Robustness) -> list[Table]:
    return [attack_table(result), certified_table(result)]


def _resistance(result: Robustness) -> Iterator[str]:
    worst, paper = result.worst_case_robustness, result.robustness
    tried = [attack for attack in result.attacks.values() if attack.success_rate.total]
    if not (tried and worst.total):
        yield "Its robustness was not measured: no detected file could be put through the attacks."
        return
    families = listed(list(dict.fromkeys(map(family_name, tried))))
    yield (
        f"In the worst case, {percent(worst)} of the attacked files stay detected ({in_words(worst)}). "
        f"That counts the files that survive every attack that applies to them: {families}."
    )
    coverage = {family_name(attack): attack.coverage for attack in result.attacks.values()}
    if partial := [f"{name} to {rate.count}" for name, rate in coverage.items() if rate < 1]:
        yield f"Not every attack applies to all {result.targets} attacked files: {listed(partial)}."
    if paper.total:
        yield (
            f"By the paper's measure, one minus the success of the best of its attacks, robustness is "
            f"{percent(paper)} ({in_words(paper)})."
        )
    if (strongest := max(tried, key=lambda attack: attack.success_rate)).success_rate:
        name = attack_name(strongest)
        yield f"The strongest attack, {name}, succeeds on {percent(strongest.success_rate)}."


def _proof(result: Robustness) -> str:
    if not result.certified:
        return "Nothing is proved about this model, so a new attack may do better than these."
    budget = max(result.certified, key=float)
    rate = result.certified[budget]
    return (
        f"Proved: {percent(rate)} of all malicious test files ({in_words(rate)}) stay detected whatever is "
        f"appended, with up to {float(budget):.0%} of their bytes rewritten in up to {BLOCKS} blocks."
    )


def flag_text(flag: Flag) -> str:
    return re.sub(r"\b(disp|ipr)\b", r"relaxed \1", flag.message)


def robustness_cautions(result: Robustness) -> list[str]:
    found = [f"{flag_text(flag)} [{flag.name}]" for flag in result.flags]
    if result.certified and result.attacks:
        found.append(LOOSE_WORST_CASE)
    if result.too_large:
        found.append(f"Detected files that were too large to attack: {len(result.too_large):,}.")
    return found


def attack_table(result: Robustness) -> Table:
    header = ["attack", "files evaded", "not applicable", "seconds"]
    rows: list[list[Cell]] = [
        [
            attack_name(attack),
            attack.success_rate,
            attack.not_applicable,
            round(attack.seconds),
        ]
        for attack in result.attacks.values()
    ]
    title = f"Attacks on detected files, with up to {result.iterations} iterations"
    if result.repeats > 1:
        title += f" and {result.repeats} repeats"
        header.insert(2, "attempts that evaded")
        for row, attack in zip(rows, result.attacks.values(), strict=True):
            row.insert(2, attack.attempt_rate)
    return Table("attacks", title, header, rows if result.targets else [])


def certified_table(result: Robustness) -> Table:
    rows: list[list[Cell]] = [
        [f"{float(budget):.0%} of the bytes, in {BLOCKS} blocks", rate]
        for budget, rate in result.certified.items()
    ]
    rows += (
        [f"places of up to {SMALL_EDIT_BYTES} bytes: {count}", rate]
        for count, rate in result.certified_edits.items()
    )
    title = "Malicious files proved to stay detected, whatever is appended"
    return Table("certified", title, ["rewritten", "certified TPR"], rows)
