"""The page of an evaluation."""

from bytewall.evaluation.results import Evaluation, SizeBand
from bytewall.report import robustness
from bytewall.report.detection_charts import detection_charts
from bytewall.report.page import Cell, Chart, Page, Table, in_words, percent, skipped_table
from bytewall.report.robustness_charts import Evaluations, robustness_charts


def evaluation_page(result: Evaluation) -> Page:
    tables = [summary_table(result), size_table(result), *robustness.robustness_tables(result)]
    too_large = [(path, "detected, but too large to attack") for path in result.too_large]
    return Page(
        title=f"Robustness of a detector ({result.architecture}, {result.method})",
        answer=[_detection(result), *robustness.robustness_answer(result)],
        cautions=_cautions(result),
        tables=tables,
        charts=evaluation_charts({result.architecture: result}),
        details=[
            skipped_table([*((problem.path, problem.reason) for problem in result.skipped), *too_large])
        ],
        notes=robustness.NOTES,
        stand_in=result.stand_in,
    )


def _detection(result: Evaluation) -> str:
    found = f"It detects {percent(result.tpr)} of the malicious test files ({in_words(result.tpr)})"
    if not result.fpr.total:
        return f"{found}. There were no benign test files, so its false-positive rate is unknown."
    return f"{found} and flags {percent(result.fpr)} of the benign ones ({in_words(result.fpr)})."


def evaluation_charts(results: Evaluations) -> list[Chart]:
    return [*detection_charts(results), *robustness_charts(results)]


def _cautions(result: Evaluation) -> list[str]:
    found = robustness.robustness_cautions(result)
    if result.cut_off:
        found.append(f"The model reads only the first {result.cut_off:,} bytes of a file.")
    if result.method == "imported":
        found.append("The model was imported, so files that it was trained on cannot be left out.")
    if result.skipped:
        found.append(f"Files skipped: {len(result.skipped):,}, such as {result.skipped[0]}")
    return found


def summary_table(result: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        ["TPR", result.tpr],
        ["FPR", result.fpr],
        ["robustness, the paper's", result.robustness],
        ["robustness, worst case", result.worst_case_robustness],
    ]
    if near := result.near_copies:
        rows += [
            ["TPR on near-copies of seen files", near.tpr],
            ["FPR on near-copies of seen files", near.fpr],
        ]
    title = f"At the threshold {result.threshold:.3f} (counts; 95% intervals)"
    if result.left_out_as_seen:
        title += f", without the {result.left_out_as_seen:,} files it has seen or nearly seen"
    return Table("summary", title, ["measure", "rate"], rows)


def size_table(result: Evaluation) -> Table:
    rows: list[list[Cell]] = [
        [_sizes(band), band.tpr, band.fpr] for band in result.by_size if band.tpr.total or band.fpr.total
    ]
    return Table("by-size", "Detection by file size", ["size", "TPR", "FPR"], rows)


def _sizes(band: SizeBand) -> str:
    if band.largest is None:
        return f"from {band.smallest >> 10} KB"
    return f"{band.smallest >> 10}-{band.largest >> 10} KB"
