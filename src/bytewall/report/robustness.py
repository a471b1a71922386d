"""What the page of an evaluation says about robustness."""

import re
from collections.abc import Iterator

from bytewall.attacks.results import Flag, Robustness
from bytewall.proofs.threat import BLOCKS, SMALL_EDIT_BYTES
from bytewall.report.page import Cell, Table, in_words, listed, percent
from bytewall.report.robustness_charts import attack_name, family_name, share_text

NOTES = [
    "A rate is followed by its counts and its 95% Wilson interval. Targets are malicious test files that "
    "the model detects, and a budget is a share of the file's size.",
    "The true share of files that stay detected in a threat lies between the proved and the measured one. "
    "The measured share counts every evasion that fits the threat, whichever attack found it.",
    "Evidence removal cuts out what the score rests on. Kreuk appends bytes chosen by the gradient, and the "
    "pool-aware check windows chosen without one. Few-byte rewrites five bytes. Random bytes are a control.",
    "A relaxed attack models a published one on scores alone, and keeps no program working: moving code "
    "(Disp), rewriting instructions (IPR), using header bytes or slack, shifting, or adding benign content.",
    "An attack has stalled on a file if nothing steered it. That counts as neither survival nor evasion.",
]


def robustness_answer(result: Robustness) -> list[str]:
    return [*_bracket(result), *_resistance(result), *_false_alarms(result)]


def _bracket(result: Robustness) -> Iterator[str]:
    if not (budget := max([*result.bracket, *result.certified], key=float, default=None)):
        yield "Nothing is proved about this model."
        return
    threat = f"with up to {share_text(budget)} of their bytes rewritten in up to {BLOCKS} blocks"
    if (proved := result.certified.get(budget)) is None:
        yield "Nothing is proved about this model, so a new attack may do better than these."
    elif proved.total:
        yield (
            f"Proved: {percent(proved)} of all malicious test files ({in_words(proved)}) stay detected "
            f"whatever is appended, {threat}."
        )
    if budget in result.bracket and (measured := result.bracket[budget].measured).total:
        claim = f"of all malicious test files stay detected {threat} or anything appended"
        basis = f", going by {result.targets:,} of the {result.detected:,} detected"
        yield (
            f"Measured: at most {percent(measured)} {'do' if result.certified else claim}"
            f"{basis if result.targets < result.detected else ''}."
        )


def _resistance(result: Robustness) -> Iterator[str]:
    worst, paper = result.worst_case_robustness, result.robustness
    tried = [attack for attack in result.attacks.values() if attack.success_rate.total]
    if not (tried and worst.total):
        reason = "no detected file could be put through the attacks" if result.attacks else "no attack ran"
        yield f"Its robustness was not measured: {reason}."
        return
    overall = f", which is {percent(result.worst_case_tpr)} of all the malicious ones"
    yield (
        f"In the worst case, {percent(worst)} of the attacked files stay detected ({in_words(worst)})"
        f"{overall if result.worst_case_tpr.total else ''}. That counts the files that survive every attack "
        "that applies to them, within the threat of the proofs or beyond it."
    )
    coverage = {family_name(attack): attack.coverage for attack in result.attacks.values()}
    if unused := [name for name, rate in coverage.items() if not rate.count]:
        yield f"These attacks apply to none of the attacked files: {listed(unused)}."
    if partial := [f"{name} to {rate.count}" for name, rate in coverage.items() if 0 < rate < 1]:
        yield f"Some attacks apply to only part of the {result.targets} attacked files: {listed(partial)}."
    if paper.total:
        yield (
            "By the GreedyBlock paper's measure, which counts only its own attacks, robustness is "
            f"{percent(paper)} ({in_words(paper)})."
        )
    if (strongest := max(tried, key=lambda attack: attack.success_rate)).success_rate:
        name = attack_name(strongest)
        yield f"The strongest attack, {name}, succeeds on {percent(strongest.success_rate)}."


def _false_alarms(result: Robustness) -> Iterator[str]:
    if result.false_alarms:
        rate = result.false_alarms[budget := min(result.false_alarms, key=float)]
        yield (
            f"Appending {share_text(budget)} of malicious content turns {percent(rate)} of the "
            f"unflagged benign files into alarms ({in_words(rate)})."
        )


def flag_text(flag: Flag) -> str:
    return re.sub(r"\b(disp|ipr)\b", r"relaxed \1", flag.message)


def robustness_cautions(result: Robustness) -> list[str]:
    found = [f"{flag_text(flag)} [{flag.name}]" for flag in result.flags]
    if result.too_large:
        found.append(f"Detected files that were too large to attack: {len(result.too_large):,}.")
    return found


def attack_table(result: Robustness) -> Table:
    header = ["attack", "files evaded", "not applicable", "stalled", "seconds"]
    rows: list[list[Cell]] = [
        [
            attack_name(attack),
            attack.success_rate,
            attack.not_applicable,
            attack.stalled,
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


def alarm_table(result: Robustness) -> Table:
    rows: list[list[Cell]] = [[share_text(key), rate] for key, rate in result.false_alarms.items()]
    return Table("false-alarms", "Benign files that appended content gets flagged", ["budget", "files"], rows)


def certified_table(result: Robustness) -> Table:
    rows: list[list[Cell]] = []
    for brackets, proofs, name in (
        (result.bracket, result.certified, lambda key: f"{share_text(key)} of the bytes, in {BLOCKS} blocks"),
        (result.bracket_edits, result.certified_edits, _edits_text),
    ):
        for key in sorted(brackets.keys() | proofs.keys(), key=float):
            rows.append([name(key), proofs.get(key), brackets[key].measured if key in brackets else None])
    title = "Malicious files that stay detected, whatever is appended"
    return Table("certified", title, ["rewritten", "at least (proved)", "at most (measured)"], rows)


def _edits_text(count: str) -> str:
    return f"{count} {'place' if count == '1' else 'places'} of up to {SMALL_EDIT_BYTES} bytes"
