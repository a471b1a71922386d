"""What a page says about detection, for one model or several."""

from collections.abc import Iterable, Iterator
from operator import attrgetter

import numpy as np

from bytewall.corpus.labels.vocabulary import BENIGN, MALICIOUS
from bytewall.evaluation.detection import mistakes
from bytewall.evaluation.results import KNOWN_FAMILY, NEW_FAMILY, Detecting, FileScore
from bytewall.report.page import Cell, Table, in_words, listed, percent
from bytewall.results import Rate

LOW_TPR = 0.8
PREVIEW = 10  # rows of a long table in the terminal
_NAMED = 3
_KINDS = {
    KNOWN_FAMILY: "of families that it was trained on",
    NEW_FAMILY: "of new families",
    MALICIOUS: "labelled malicious",
    BENIGN: "labelled benign",
}

NOTES = [
    "AUC is the chance that a malicious file outscores a benign one. TPR at an FPR is read off the test "
    "files' own curve, so a threshold that is set beforehand may do a little worse."
]


def detection_answer(result: Detecting) -> Iterator[str]:
    tpr, fpr = result.tpr, result.fpr
    found = f"It detects {percent(tpr)} of the malicious test files ({in_words(tpr)})" if tpr.total else ""
    if not tpr.total:
        yield (
            f"It flags {percent(fpr)} of the benign test files ({in_words(fpr)}). "
            "There were no malicious test files, so its detection rate is unknown."
        )
    elif not fpr.total:
        yield f"{found}. There were no benign test files, so its false-positive rate is unknown."
    else:
        yield f"{found} and flags {percent(fpr)} of the benign ones ({in_words(fpr)})."
    if not np.isnan(result.auc):
        points = [
            f"{percent(rate)} at {_as_fpr(key)}" for key, rate in result.tpr_at.items() if rate is not None
        ]
        curve = f" By false-positive rate, other thresholds would detect {listed(points)}." if points else ""
        yield f"Its AUC is {result.auc:.3f}.{curve}"
    if len(families := result.by_family) > 1:
        weak = [name for name in weakest_first(families) if families[name] < 1]
        worst = [
            f"{name} ({families[name].count} of {families[name].total} detected)" for name in weak[:_NAMED]
        ]
        yield (
            f"It misses files of {len(weak):,} of the {len(families):,} families, above all {listed(worst)}."
            if weak
            else f"It detects every file of all {len(families):,} families."
        )
    yield from _new_family_answer(result)
    if periods := two_periods(result):
        (early, before), (_, after) = periods
        end = early[-1] if early[-1] != result.trained_until else f"{early[-1]}, its last month of training"
        yield (
            f"Of the malicious files up to {end}, it detects {percent(before)} ({before.count:,} of "
            f"{before.total:,}), and of the later ones {percent(after)} ({after.count:,} of "
            f"{after.total:,})."
        )


def _new_family_answer(result: Detecting) -> Iterator[str]:
    if NEW_FAMILY in result.verdicts:
        parts = [
            f"{_counted(result.verdicts[kind].malicious)} of the files {_KINDS[kind]}"
            for kind in (KNOWN_FAMILY, NEW_FAMILY)
            if kind in result.verdicts
        ]
        yield f"It detects {listed(parts)}."
    if any(each.suspicious for each in result.verdicts.values()):
        parts = [
            f"{_counted(each.suspicious)} of the files {_KINDS[kind]}"
            for kind, each in result.verdicts.items()
            if each.suspicious or kind != KNOWN_FAMILY
        ]
        yield f"Beyond its detections, it finds suspicious {listed(parts)}."


def _counted(rate: Rate) -> str:
    return f"{percent(rate)} ({rate.count:,} of {rate.total:,})"


def detection_cautions(result: Detecting, subject: str = "It") -> Iterator[str]:
    if result.tpr < LOW_TPR:
        yield (
            f"{subject} misses {percent(1 - result.tpr)} of the malicious test files, with no attack at all."
        )
    if result.calibrated_fpr is not None and result.fpr.interval[0] > result.calibrated_fpr:
        yield (
            f"{subject} flags {percent(result.fpr)} of the benign test files, though its threshold was set "
            f"for {percent(result.calibrated_fpr)}. The calibrate command sets a new one."
        )
    if (periods := two_periods(result)) and periods[1][1].interval[1] < periods[0][1].interval[0]:
        yield (
            f"{subject} detects clearly fewer of the files after {periods[0][0][-1]}. It is due for an "
            "update."
        )


def two_periods(result: Detecting) -> list[tuple[list[str], Rate]]:
    """The months up to the end of training and those after, or else two halves; each with its TPR."""
    rates = {month: each.tpr for month, each in result.by_month.items() if each.tpr.total}
    if len(months := list(rates)) < 2:
        return []
    cut = sum(month <= (result.trained_until or "") for month in months)
    if not 0 < cut < len(months):
        totals = np.cumsum([rate.total for rate in rates.values()])
        cut = 1 + int(np.abs(totals[:-1] - totals[-1] / 2).argmin())
    return [(part, pooled_tpr(result, part)) for part in (months[:cut], months[cut:])]


def pooled_tpr(result: Detecting, months: list[str]) -> Rate:
    rates = [result.by_month[month].tpr for month in months]
    return Rate(sum(rate.count for rate in rates), sum(rate.total for rate in rates))


def weakest_first(families: dict[str, Rate]) -> list[str]:
    """By the files missed."""
    return sorted(families, key=lambda name: (families[name].count - families[name].total, families[name]))


def curve_rows(result: Detecting) -> list[list[Cell]]:
    return [
        [f"TPR at {_as_fpr(key)} FPR", "too few benign files" if rate is None else rate]
        for key, rate in result.tpr_at.items()
    ]


def _as_fpr(key: str) -> str:
    return f"{100 * float(key):g}%"


def verdict_table(result: Detecting) -> Table:
    """Empty where it would only repeat the TPR and the FPR."""
    has_traits = result.trait_auc is not None
    rows: list[list[Cell]] = [
        [_KINDS[kind], each.malicious, each.suspicious if has_traits else None]
        for kind, each in result.verdicts.items()
        if has_traits or NEW_FAMILY in result.verdicts
    ]
    return Table("verdicts", "Verdicts on known and new families", ["files", "malicious", "suspicious"], rows)


def family_table(result: Detecting) -> Table:
    families = result.by_family
    rows: list[list[Cell]] = [
        [name, families[name], families[name].total - families[name].count]
        for name in weakest_first(families)
    ]
    return Table(
        "by-family", "Detection by family, weakest first", ["family", "TPR", "missed"], rows, PREVIEW
    )


def month_table(result: Detecting) -> Table:
    rows: list[list[Cell]] = [
        [month, each.tpr, each.fpr] for month, each in reversed(result.by_month.items())
    ]
    return Table("by-month", "Detection by month, newest first", ["month", "TPR", "FPR"], rows, PREVIEW)


def mistake_tables(files: Iterable[FileScore]) -> list[Table]:
    missed, flagged = (
        [(each.path, each.family, each.score, each.rule) for each in part] for part in mistakes(files)
    )
    header = ["path", "family", "score", "rule"]
    return [
        Table("missed", "Missed files, lowest score first", header[:3], [row[:3] for row in missed], PREVIEW),
        Table("false-positives", "False positives, highest score first", header, flagged, PREVIEW),
    ]


def scores_table(files: Iterable[FileScore]) -> Table:
    rows: list[list[Cell]] = [
        [
            each.path,
            class_of(each.malicious),
            each.family,
            each.month,
            each.split,
            each.score,
            "suspicious" if each.suspicious else class_of(each.flagged),
            each.rule,
            each.trait_score,
        ]
        for each in sorted(files, key=attrgetter("path"))
    ]
    header = ["path", "label", "family", "month", "split", "score", "verdict", "rule", "trait_score"]
    return Table("scores", "Every file's score, and what the file is to the model", header, rows)


def class_of(malicious: bool) -> str:
    return MALICIOUS if malicious else BENIGN


def model_line(result: Detecting) -> str:
    origin = f"SHA-256 {result.model_sha256}" if result.model_sha256 else "in memory"
    return f"{result.model} ({result.architecture}; {origin})"
