"""The page of a label-flipping study."""

from collections.abc import Iterator

from bytewall.labels.results import UNDEFENDED, Curve, DataSummary, FlipResult
from bytewall.report.flip_charts import DEFENCE_NAMES, flip_charts
from bytewall.report.page import Cell, Page, Table, percent, skipped_table
from bytewall.text import first_few

AREA_NOTE = "The area is the mean height of a model's accuracy curve over the shares of flipped labels."

_TOLERATED_LOSS = 0.05  # of accuracy
_FIT_FIELDS = (
    "model defence rate seed accuracy balanced_accuracy precision recall wrong_labels test_samples "
    "tpr_at_fpr strategy"
)


def flip_page(result: FlipResult) -> Page:
    families = result.data.families
    fields = _FIT_FIELDS.split()
    by_family: list[list[Cell]] = [
        [fit.model, fit.defence, fit.rate, fit.seed, family, recall, fit.strategy]
        for fit in result.fits
        for family, recall in fit.family_recall.items()
    ]
    return Page(
        title="Classifiers under flipped training labels",
        answer=[
            verdict(result),
            *_defences(result),
            f"Labels of {sum(families.values()):,} samples in {len(families)} families were flipped "
            f"{result.how}, in training only. From {result.collapse_rate:.0%} on, the true label is not the "
            "commonest, and no classifier can be expected to survive.",
        ],
        cautions=[*_cautions(result), *data_cautions(result.data)],
        tables=[accuracy_table(result), *_tpr_tables(result)],
        charts=flip_charts(result),
        details=data_tables(result.data),
        csv_only=[
            Table(
                "fits", "Every fit", fields, [[getattr(fit, name) for name in fields] for fit in result.fits]
            ),
            Table(
                "family-recall", "Recall by family", [*fields[:4], "family", "recall", "strategy"], by_family
            ),
        ],
        notes=[
            f"A line is the mean over the seeds ({len(result.seeds)}), and its band runs from the lowest to "
            "the highest. Precision and recall are macro averages over the families.",
            AREA_NOTE,
        ],
    )


def verdict(result: FlipResult) -> str:
    best, *others = (curve for curve in result.curves if curve.defence == UNDEFENDED)
    sentence = (
        f"{best.model} holds up best: {_endurance(best)}." if others else f"{best.model}: {_endurance(best)}."
    )
    if others:
        sentence += f" {others[-1].model} does worst (area {others[-1].area:.2f} against {best.area:.2f})."
    return sentence


def _endurance(curve: Curve) -> str:
    first, held = curve.accuracy.mean[0], curve.rates[0]
    for rate, accuracy in zip(curve.rates, curve.accuracy.mean, strict=True):
        if accuracy < first - _TOLERATED_LOSS:
            break
        held = rate
    labels = f"with {curve.rates[0]:.0%} of the labels flipped" if curve.rates[0] else "on clean labels"
    start = f"its accuracy is {percent(first)} {labels}"
    points = f"{100 * _TOLERATED_LOSS:.0f} points"
    if held > curve.rates[0]:
        return f"{start}, and stays within {points} of that up to {held:.0%} flipped"
    return (
        f"{start}, and {percent(curve.accuracy.mean[1])} with {curve.rates[1]:.0%} flipped"
        if curve.rates[1:]
        else start
    )


def _defences(result: FlipResult) -> Iterator[str]:
    undefended = {curve.model: curve.area for curve in result.curves if curve.defence == UNDEFENDED}
    for defence, name in DEFENCE_NAMES.items():
        gains = [curve.area - undefended[curve.model] for curve in result.curves if curve.defence == defence]
        if gains and defence != UNDEFENDED:
            yield f"Training {name} changes the models' areas by {min(gains):+.2f} to {max(gains):+.2f}."


def _cautions(result: FlipResult) -> Iterator[str]:
    if len(result.seeds) == 1:
        yield "There was one seed, so the spread is unknown."
    if result.worst_case:
        yield "The flips are the worst of four simple strategies, and others may do more harm."
    if result.keep_duplicates:
        yield "Duplicates were kept, as in the paper: test samples may have copies in the training set."


def accuracy_table(result: FlipResult) -> Table:
    rows: list[list[Cell]] = [
        [curve.model, curve.defence, curve.area, *curve.accuracy.mean] for curve in result.curves
    ]
    header = ["model", "defence", "area", *(f"{100 * rate:g}%" for rate in result.rates)]
    return Table("accuracy", "Accuracy by share of flipped training labels", header, rows)


def _tpr_tables(result: FlipResult) -> Iterator[Table]:
    rows: list[list[Cell]] = [
        [curve.model, curve.defence, *curve.tpr_at_fpr.mean] for curve in result.curves if curve.tpr_at_fpr
    ]
    if rows:
        header = ["model", "defence", *(f"{100 * rate:g}%" for rate in result.rates)]
        yield Table(
            "tpr", f"TPR at an FPR of {100 * result.fpr:g}%, by share of flipped labels", header, rows
        )


def data_cautions(data: DataSummary) -> Iterator[str]:
    if dropped := list(data.dropped_families):
        yield f"Families too small to use: {first_few(dropped, 5)}."
    if data.skipped:
        yield f"Files skipped: {len(data.skipped):,}. A table below gives the reasons."


def data_tables(data: DataSummary) -> list[Table]:
    rows: list[list[Cell]] = [[family, size, "yes"] for family, size in data.families.items()]
    rows += ([family, size, "no"] for family, size in data.dropped_families.items())
    title = f"Families (duplicates collapsed: {data.duplicates_collapsed:,})"
    return [
        Table("families", title, ["family", "samples", "used"], rows),
        skipped_table(data.skipped.items()),
    ]
