"""The page of an evaluation."""

from bytewall.detectors.protocol import architecture_named
from bytewall.evaluation.results import Evaluation, SizeBand
from bytewall.report import detection, robustness
from bytewall.report.detection_charts import detection_charts
from bytewall.report.page import Cell, Chart, Page, Table, skipped_cautions, skipped_table
from bytewall.report.robustness_charts import Evaluations, robustness_charts


def evaluation_page(result: Evaluation) -> Page:
    too_large = [(path, "detected, but too large to attack") for path in result.too_large]
    is_attacked = bool(result.tpr.total)  # without a malicious file there is no robustness to speak of
    subjects = [("Model", detection.model_line(result)), ("Data", ", ".join(result.data))]
    has_methods = architecture_named(result.architecture).is_network
    kind = f"{result.architecture}, {result.method}" if has_methods else result.architecture
    return Page(
        title=f"Evaluation of {result.model or 'a detector'} ({kind})",
        subjects=subjects if result.model else [],
        answer=[
            *detection.detection_answer(result),
            *(robustness.robustness_answer(result) if is_attacked else ()),
        ],
        cautions=_cautions(result),
        tables=[
            summary_table(result),
            *([robustness.certified_table(result)] if is_attacked else []),
            detection.verdict_table(result),
            detection.family_table(result),
            *detection.mistake_tables(result.file_scores),
            detection.month_table(result),
            size_table(result),
            robustness.attack_table(result),
            robustness.alarm_table(result),
        ],
        charts=evaluation_charts({result.architecture: result}),
        details=[
            detection.scores_table(result.file_scores),
            skipped_table([*((problem.path, problem.reason) for problem in result.skipped), *too_large]),
        ],
        notes=[*robustness.NOTES, *detection.NOTES],
        stand_in=result.stand_in,
    )


def evaluation_charts(results: Evaluations) -> list[Chart]:
    """The bracket follows the first row of the charts of detection."""
    detecting, resisting = detection_charts(results), robustness_charts(results)
    return [*detecting[:2], *resisting[:1], *detecting[2:], *resisting[1:]]


def _cautions(result: Evaluation) -> list[str]:
    found = [*detection.detection_cautions(result), *robustness.robustness_cautions(result)]
    if result.cut_off:
        found.append(f"The model reads only the first {result.cut_off:,} bytes of a file.")
    if result.method == "imported":
        found.append("The model was imported, so files that it was trained on cannot be left out.")
    return found + skipped_cautions(result.skipped)


def summary_table(result: Evaluation) -> Table:
    rows: list[list[Cell]] = [["TPR", result.tpr], ["FPR", result.fpr]]
    if result.tpr.total and result.fpr.total:
        rows += [["AUC", result.auc], *detection.curve_rows(result)]
        if result.trait_auc is not None:
            rows.append(["AUC of the trait score, without known families", result.trait_auc])
    if result.attacks:
        rows += [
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
