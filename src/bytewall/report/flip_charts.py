"""Figures 1-5 of Bhargava and Stamp (2025), with the spread over seeds, and the defences' curves."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bytewall.labels.results import UNDEFENDED, Curve, FlipResult, Spread
from bytewall.report.axes import FULL_WIDTH, as_percent, panels, rate_axis, shared_legend
from bytewall.report.page import Chart
from bytewall.text import printable

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

DEFENCE_NAMES = {UNDEFENDED: "undefended", "audit": "after the audit", "knn": "after k-NN relabelling"}

_METRICS = ("accuracy", "precision", "recall")
_GROUPS = {
    "classic": ("figure-2-classic", "the classic models"),
    "boosting": ("figure-3-boosting", "the boosting models"),
    "deep": ("figure-4-deep", "the deep models"),
    "bytewall": ("detectors", "Bytewall's detectors"),
    "custom": ("own-models", "your own estimators"),
}


def flip_charts(result: FlipResult) -> list[Chart]:
    curves = _undefended(result)
    caption = f"Accuracy with {result.rates[0]:.0%} of the labels flipped, and its range over the seeds."
    charts = [Chart("figure-1-baseline", caption, partial(_draw_baseline, curves))]
    for group, (name, models) in _GROUPS.items():
        if members := [curve for curve in curves if curve.group == group]:
            caption = f"Accuracy, precision and recall of {models}."
            charts.append(Chart(name, caption, partial(_draw_by_model, result, members)))
    charts.append(Chart("figure-5-all", "All the models together.", partial(_draw_by_metric, result, curves)))
    if tprs := {curve.model: curve.tpr_at_fpr for curve in curves if curve.tpr_at_fpr}:
        lines = {f"at an FPR of {100 * result.fpr:g}%": tprs}
        charts.append(Chart("tpr", "Detection at a fixed FPR.", partial(_draw_panels, result, lines, "TPR")))
    if result.targeted:
        caption = "Recall of the family whose labels are flipped, and of the one that they are flipped to."
        charts.append(Chart("targeted-recall", caption, partial(_draw_targeted, result, curves)))
    if len(curves) < len(result.curves):
        charts.append(defence_chart(result))
    return charts


def defence_chart(result: FlipResult) -> Chart:
    caption = "Accuracy under flipped training labels, as they are and after each repair."
    return Chart("defences", caption, partial(_draw_defences, result))


def _undefended(result: FlipResult) -> list[Curve]:
    return [curve for curve in result.curves if curve.defence == UNDEFENDED]


def _draw_baseline(curves: list[Curve], figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    figure.set_figwidth(FULL_WIDTH if len(curves) > 5 else figure.get_figwidth())
    ranked = sorted(curves, key=lambda curve: -curve.accuracy.mean[0])
    mean, low, high = np.array(
        [[c.accuracy.mean[0], c.accuracy.low[0], c.accuracy.high[0]] for c in ranked]
    ).T
    bars = axes.bar(range(len(ranked)), mean, 0.6, yerr=np.abs([mean - low, high - mean]), capsize=3)
    axes.bar_label(bars, [f"{each:.1%}" for each in mean], label_type="center", color="white")
    axes.set_xticks(range(len(ranked)), [printable(curve.model) for curve in ranked])
    rate_axis(axes, "accuracy")
    axes.set_ylim(bottom=0)
    axes.grid(False, axis="x")


def _draw_by_model(result: FlipResult, curves: list[Curve], figure: "Figure") -> None:
    lines = {curve.model: {metric: getattr(curve, metric) for metric in _METRICS} for curve in curves}
    _draw_panels(result, lines, "score", figure)


def _draw_by_metric(result: FlipResult, curves: list[Curve], figure: "Figure") -> None:
    lines = {metric: {curve.model: getattr(curve, metric) for curve in curves} for metric in _METRICS}
    _draw_panels(result, lines, "score", figure)


def _draw_targeted(result: FlipResult, curves: list[Curve], figure: "Figure") -> None:
    lines = {
        family: {
            curve.model: curve.family_recall[family] for curve in curves if family in curve.family_recall
        }
        for family in result.targeted or ()
    }
    _draw_panels(result, lines, "recall", figure)


def _draw_defences(result: FlipResult, figure: "Figure") -> None:
    lines: dict[str, dict[str, Spread]] = {}
    for curve in result.curves:
        lines.setdefault(curve.model, {})[DEFENCE_NAMES[curve.defence]] = curve.accuracy
    _draw_panels(result, lines, "accuracy", figure)


def _draw_panels(
    result: FlipResult, lines: dict[str, dict[str, Spread]], label: str, figure: "Figure"
) -> None:
    """`lines` holds, for each panel's title, its curves by name."""
    for axes, (title, spreads) in zip(panels(figure, len(lines)), lines.items(), strict=True):
        for name, spread in spreads.items():
            _draw_spread(axes, result.rates, spread, name)
        formula = "1/2" if result.targeted else "(K-1)/K"
        collapse = f"{formula} = {result.collapse_rate:.0%}"
        axes.axvline(result.collapse_rate, color="#555555", linestyle=":", label=collapse)
        axes.set(title=printable(title), xlabel="labels flipped")
        axes.locator_params("x", nbins=6, steps=[1, 2, 5, 10])
        as_percent(axes.xaxis)
    rate_axis(figure.axes[0], label)
    shared_legend(figure)


def _draw_spread(axes: "Axes", rates: list[float], spread: Spread, name: str) -> None:
    (line,) = axes.plot(rates, spread.mean, marker="o", markersize=2.5, label=printable(name))
    axes.fill_between(rates, spread.low, spread.high, color=line.get_color(), alpha=0.18, linewidth=0)
