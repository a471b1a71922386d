"""The page of a comparison."""

import math
from collections.abc import Iterator

from bytewall.evaluation.paired import Change
from bytewall.report import detection
from bytewall.report.detection import PREVIEW, class_of
from bytewall.report.detection_charts import detection_charts
from bytewall.report.page import Cell, Page, Table, listed, percent, skipped_cautions, skipped_table
from bytewall.report.rule_list import change_tables, changes_in_words
from bytewall.review.comparison import Comparison

_NOTES = [
    "A rate is followed by its counts and its 95% Wilson interval. A change is from the first model, with "
    "a 95% interval that pairs the two models file by file: Tango's for rates and DeLong's for AUC. "
    "Intervals take the files for independent, so they are too narrow if most are variants of a few.",
    *detection.NOTES,
]


def comparison_page(result: Comparison) -> Page:
    first, last = result.models[0], result.models[-1]
    missed_title = f"Detected by {first.model}, missed by {last.model}"
    flagged_title = f"Benign files that only {last.model} flags"
    return Page(
        title=f"{last.model} beside {listed([each.model for each in result.models[:-1]])}",
        subjects=[
            *(("Model", detection.model_line(each)) for each in result.models),
            ("Data", ", ".join(result.data)),
        ],
        answer=[*_answer(result), *(changes_in_words(result.rules) if result.rules else ())],
        cautions=list(_cautions(result)),
        tables=[
            _rates_table(result),
            _changes_table(result),
            _files_table(result, "newly-missed", missed_title, result.newly_missed),
            _files_table(result, "newly-flagged", flagged_title, result.newly_flagged),
        ],
        charts=detection_charts({each.model: each for each in result.models}),
        details=[
            *(change_tables(result.rules) if result.rules else ()),
            _family_table(result),
            _month_table(result),
            _files_table(result, "scores", "Every file's scores", [each.path for each in first.file_scores]),
            skipped_table((problem.path, problem.reason) for problem in result.skipped),
        ],
        notes=_NOTES,
        stand_in=result.stand_in,
    )


def _answer(result: Comparison) -> Iterator[str]:
    first, last = result.models[0], result.models[-1]
    gains = []
    if last.tpr_change.low > 0:
        gains.append("it detects more malicious files")
    if last.fpr_change.high < 0:
        gains.append("it flags fewer benign files")
    if result.worse:
        though = f", though {listed(gains)}" if gains else ""
        yield f"{last.model} is worse than {first.model}: {listed(result.worse_because)}{though}."
    elif last.fpr_change.low > 0:
        yield f"{last.model} flags more benign files than {first.model}, within the rate that you allow."
    elif gains:
        yield f"{last.model} is better than {first.model}: {listed(gains)}."
    else:
        yield (
            f"These files show no difference between {last.model} and {first.model} that chance does not "
            "explain."
        )
    if last.tpr.total:
        yield (
            f"Of {last.tpr.total:,} malicious files that no model has seen, it detects {percent(last.tpr)} "
            f"against {percent(first.tpr)} ({_in_points(last.tpr_change)})."
        )
    if last.fpr.total:
        yield (
            f"Of {last.fpr.total:,} benign files that no model has seen, it flags {percent(last.fpr)} "
            f"against {percent(first.fpr)} ({_in_points(last.fpr_change)})."
        )
    seen = f" {len(result.changed_seen):,} of these are files that a model has seen."
    yield (
        f"Newly detected: {len(result.newly_detected):,}. Newly missed: {len(result.newly_missed):,}. "
        f"Benign files newly flagged: {len(result.newly_flagged):,}; no longer flagged: "
        f"{len(result.newly_cleared):,}.{seen if result.changed_seen else ''}"
    )


def _in_points(change: Change) -> str:
    return (
        f"{100 * change.value:+.1f} points, 95% interval {100 * change.low:+.1f} to {100 * change.high:+.1f}"
    )


def _cautions(result: Comparison) -> Iterator[str]:
    last = result.models[-1]
    for rate, label, name in (last.tpr, "malicious", "detection"), (last.fpr, "benign", "false positives"):
        if not rate.total:
            yield f"No {label} file is new to all the models, so the rate of {name} could not be compared."
    yield from detection.detection_cautions(last, last.model)
    yield from skipped_cautions(result.skipped)


def _rates_table(result: Comparison) -> Table:
    columns: list[list[list[Cell]]] = [
        [
            ["threshold", each.threshold],
            ["TPR", each.tpr],
            ["FPR", each.fpr],
            ["AUC", each.auc],
            *detection.curve_rows(each),
        ]
        for each in result.models
    ]
    rows = [[cells[0][0], *(value for _, value in cells)] for cells in zip(*columns, strict=True)]
    title = f"On the {result.files:,} files that are new to every model (counts; 95% intervals)"
    if result.left_out_as_seen:
        title += f", without {result.left_out_as_seen:,} that one has seen or nearly seen"
    return Table(
        "models", title, ["measure", *(each.model for each in result.models)], rows if result.files else []
    )


def _changes_table(result: Comparison) -> Table:
    rows: list[list[Cell]] = [
        [each.model, measure, change.value, change.low, change.high]
        for each in result.models[1:]
        for measure, change in (("TPR", each.tpr_change), ("FPR", each.fpr_change), ("AUC", each.auc_change))
        if not math.isnan(change.value)
    ]
    title = f"Changes from {result.models[0].model}, with paired 95% intervals"
    return Table("changes", title, ["model", "measure", "change", "low", "high"], rows)


def _files_table(result: Comparison, name: str, title: str, paths: list[str]) -> Table:
    wanted = set(paths)
    by_file = zip(*([*each.file_scores, *each.seen_scores] for each in result.models), strict=True)
    rows: list[list[Cell]] = [
        [files[0].path, class_of(files[0].malicious), files[0].family, *(each.score for each in files)]
        for files in by_file
        if files[0].path in wanted
    ]
    rows.sort(key=lambda row: str(row[0]))
    header = ["path", "label", "family", *(f"score of {each.model}" for each in result.models)]
    return Table(name, title, header, rows, PREVIEW)


def _family_table(result: Comparison) -> Table:
    first, last = result.models[0].by_family, result.models[-1].by_family
    families = sorted(first, key=lambda name: last[name].count - first[name].count)
    rows: list[list[Cell]] = [[name, *(each.by_family[name] for each in result.models)] for name in families]
    header = ["family", *(each.model for each in result.models)]
    return Table("by-family", "TPR by family, from the greatest loss to the greatest gain", header, rows)


def _month_table(result: Comparison) -> Table:
    months = [month for month, each in reversed(result.models[0].by_month.items()) if each.tpr.total]
    rows: list[list[Cell]] = [
        [month, *(each.by_month[month].tpr for each in result.models)] for month in months
    ]
    return Table(
        "by-month", "TPR by month, newest first", ["month", *(each.model for each in result.models)], rows
    )
