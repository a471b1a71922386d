"""Charts of what one or several models detect."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bytewall.detectors.rates import roc_curve
from bytewall.evaluation.results import Detecting
from bytewall.report.axes import FULL_WIDTH, ROW_HEIGHT, as_percent, legend_above, panels, rate_axis
from bytewall.report.detection import pooled_tpr, two_periods, weakest_first
from bytewall.report.page import Chart
from bytewall.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Results = Mapping[str, Detecting]

_DODGE = 0.5  # of a row or a month, so that models with equal rates do not hide each other
_MOST_FAMILIES, _MOST_TICKS, _LONGEST_LABEL = 12, 12, 24


def detection_charts(results: Results) -> list[Chart]:
    """The charts for which there is data. All the results are of the same files."""
    charts, first = [], next(iter(results.values()))
    if all(result.benign_scores and result.malicious_scores for result in results.values()):
        caption = "Detection on the test files. A dot marks the model's threshold."
        charts.append(Chart("roc", caption, partial(_draw_roc, results)))
    if len(first.by_family) > 1 and (families := _weakest_families(results)):
        caption = "The families with the most missed files. Beside each name is its number of test files."
        charts.append(Chart("by-family", caption, partial(_draw_families, results, families)))
    if two_periods(first):
        caption = (
            "Detection in each month that has files. A dot's area goes with their number, and a line and "
            "its band are the rate over a period, with its 95% interval."
        )
        charts.append(Chart("by-month", caption, partial(_draw_months, results)))
    return charts


def _draw_roc(results: Results, figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    # A log axis has no zero, so "no false positive" is drawn at half of one.
    none = 0.5 / max(len(result.benign_scores) for result in results.values())
    for result in results.values():
        fpr, tpr = roc_curve(result.benign_scores, result.malicious_scores)
        (line,) = axes.plot(np.maximum(fpr, none), tpr, drawstyle="steps-post")
        axes.plot(max(result.fpr, none), result.tpr, "o", color=line.get_color(), clip_on=False)
    axes.set(xscale="log", xlim=(none, 1), xlabel="false-positive rate")
    marks = np.outer([1, 0.5, 0.2] if none > 1e-3 else [1], 10.0 ** -np.arange(8))
    ticks = marks[marks > 1.8 * none]
    axes.set_xticks([none, *ticks], ["0", *(f"{100 * tick:g}%" for tick in ticks)])
    axes.minorticks_off()
    rate_axis(axes, "true-positive rate")
    legend_above(figure, axes.lines[::2], results)


def _weakest_families(results: Results) -> list[str]:
    rates = [result.by_family for result in results.values()]
    lowest = {name: min(each.get(name, rate) for each in rates) for name, rate in rates[0].items()}
    return [name for name in weakest_first(lowest) if lowest[name] < 1][:_MOST_FAMILIES]


def _draw_families(results: Results, families: list[str], figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    first, step = next(iter(results.values())), _DODGE / len(results)
    for place, result in enumerate(results.values()):
        heights = np.arange(len(families)) + step * (place - (len(results) - 1) / 2)
        axes.plot([result.by_family.get(name, np.nan) for name in families], heights, "o")
    labels = [f"{printable(name)[:_LONGEST_LABEL]} ({first.by_family[name].total:,})" for name in families]
    axes.set_yticks(range(len(families)), labels)
    axes.set(xlabel="malicious files detected", xlim=(-0.04, 1.04), ylim=(len(families) - 0.5, -0.5))
    as_percent(axes.xaxis)
    legend_above(figure, axes.lines, results)


def _draw_months(results: Results, figure: "Figure") -> None:
    figure.set_size_inches(FULL_WIDTH, 1.3 * ROW_HEIGHT)
    first = next(iter(results.values()))
    months, ratios = list(first.by_month), [3, 1][: 1 + bool(first.fpr.total)]
    above, *below = figure.subplots(len(ratios), sharex=True, height_ratios=ratios, squeeze=False).flat
    most = max(max(each.tpr.total, each.fpr.total) for each in first.by_month.values())
    lines = []
    for place, result in enumerate(results.values()):
        dodge = _DODGE * (place - (len(results) - 1) / 2) / len(results)
        colour, rates = f"C{place}", [result.by_month[month] for month in months]
        for axes, series in zip(
            (above, *below), ([each.tpr for each in rates], [each.fpr for each in rates]), strict=False
        ):
            areas = [8 + 160 * rate.total / most for rate in series]
            axes.scatter(
                np.arange(len(months)) + dodge, series, areas, colour, alpha=0.6, linewidths=0, clip_on=False
            )
        # The same periods for every model, so that their lines compare.
        for part, _ in two_periods(first):
            rate, ends = pooled_tpr(result, part), [months.index(part[0]) - 0.4, months.index(part[-1]) + 0.4]
            (line,) = above.plot(ends, [rate, rate], color=colour)
            above.fill_between(ends, *rate.interval, color=colour, alpha=0.12, linewidth=0)
        lines.append(line)
        if months[0] <= (result.trained_until or "") < months[-1]:
            end = sum(month <= (result.trained_until or "") for month in months) - 0.5
            above.axvline(end, color=colour, linestyle=":")
            above.text(
                end, 1.01, "training ends", color=colour, ha="center", transform=above.get_xaxis_transform()
            )
    rate_axis(above, "true-positive rate")
    for axes in below:
        axes.set(ylabel="false-positive rate", ylim=(0, max(0.01, axes.get_ylim()[1])))
        as_percent(axes.yaxis)
    ticks = range(len(months) - 1, -1, len(months) // -_MOST_TICKS)
    above.set_xticks(ticks, [months[at] for at in ticks])
    legend_above(figure, lines, results)
