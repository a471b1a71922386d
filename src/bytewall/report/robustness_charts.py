"""Charts that set one or several evaluations side by side."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.attacks.results import AttackResult
from bytewall.evaluation.results import Evaluation
from bytewall.proofs.threat import BLOCKS, EDIT_COUNTS, RADII, SMALL_EDIT_BYTES
from bytewall.report.axes import (
    FULL_WIDTH,
    ROW_HEIGHT,
    as_percent,
    error_bars,
    panels,
    rate_axis,
    shared_legend,
)
from bytewall.report.page import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Evaluations = Mapping[str, Evaluation]

_MARKERS = "osD^v"


def share_text(share: float | str) -> str:
    return f"{100 * float(share):g}%"


def family_name(attack: AttackResult) -> str:
    return (attack.title or attack.family) + (" (relaxed)" if attack.relaxed else "")


def attack_name(attack: AttackResult) -> str:
    limit = _limit(attack)
    return f"{family_name(attack)} at {limit}" if limit else family_name(attack)


def _limit(attack: AttackResult) -> str:
    if attack.edits:
        return f"{attack.edits} edit{'s' * (attack.edits > 1)}"
    return share_text(attack.budget) if attack.budget else ""


def robustness_charts(results: Evaluations) -> list[Chart]:
    """The charts for which there is data."""
    charts = []
    if any(result.radii or result.bracket for result in results.values()):
        caption = (
            "The truth lies between the proof and the measured worst case, as shares of all malicious test "
            f"files. Anything may be appended, and either {BLOCKS} blocks or some small places rewritten."
        )
        charts.append(Chart("certified-curve", caption, partial(_draw_bracket, results)))
    if all(result.targets and result.attacks for result in results.values()):
        caption = "How often each attack evades a detected file, with 95% intervals."
        charts.append(Chart("success-by-budget", caption, partial(_draw_success, results)))
        if len(results) > 1:
            caption = "Robustness against detection rate and training time: the worst case, and the paper's."
            charts.append(Chart("robustness-trade-offs", caption, partial(_draw_trade_offs, results)))
    return charts


def _draw_bracket(results: Evaluations, figure: "Figure") -> None:
    by_budget, by_edits = panels(figure, 2)
    budgets = np.union1d([0], RADII)
    for place, (name, result) in enumerate(results.items()):
        colour = f"C{place}"
        if result.radii:
            shares = (np.array(result.radii, dtype=float) >= budgets[:, None]).mean(1)
            by_budget.plot(budgets, shares, drawstyle="steps-pre", color=colour)
            counts = list(map(int, result.certified_edits))
            by_edits.plot(counts, list(result.certified_edits.values()), drawstyle="steps-pre", color=colour)
        for axes, brackets in (by_budget, result.bracket), (by_edits, result.bracket_edits):
            limits = list(map(float, brackets))
            measured = [each.measured for each in brackets.values()]
            axes.vlines(
                limits, [each.proved for each in brackets.values()], measured, colour, linewidth=6, alpha=0.3
            )
            axes.plot(limits, measured, "v", color=colour, markerfacecolor="none", markersize=7 + 2 * place)
            axes.axhline(result.tpr, linestyle=":", color=colour)
        by_budget.plot([], [], "s", color=colour, label=name)
    for style, label in (":", "unattacked"), ("v", "measured: at most"), ("-", "proved: at least"):
        by_budget.plot([], [], style, color="black", markerfacecolor="none", label=label)
    by_budget.set(xlabel="share of the file rewritten", xlim=(0, max(RADII[-1], by_budget.get_xlim()[1])))
    by_edits.set(xlabel=f"places of up to {SMALL_EDIT_BYTES} bytes", xscale="log")
    by_edits.set_xticks(EDIT_COUNTS, map(str, EDIT_COUNTS))
    by_edits.minorticks_off()
    as_percent(by_budget.xaxis)
    rate_axis(by_budget, "malicious files detected")
    shared_legend(figure)


def _draw_success(results: Evaluations, figure: "Figure") -> None:
    """A row for each attack, in which its budgets go from the smallest down."""
    tried = [
        attack
        for result in results.values()
        for attack in result.attacks.values()
        if attack.success_rate.total
    ]
    rows = list(dict.fromkeys(map(_row_name, tried)))
    limits = list(dict.fromkeys(_limit(attack) for attack in sorted(tried, key=_limit_order)))
    all_axes = panels(figure, len(results))
    figure.set_size_inches(FULL_WIDTH, max(ROW_HEIGHT, 1 + 0.33 * len(rows)) * -(-len(results) // 4))
    for axes, (name, result) in zip(all_axes, results.items(), strict=True):
        for row, title in enumerate(rows):
            runs = [
                run for run in result.attacks.values() if _row_name(run) == title and run.success_rate.total
            ]
            for rank, run in enumerate(runs):
                height, rate = row + 0.7 * ((rank + 0.5) / len(runs) - 0.5), [run.success_rate]
                style = _style(limits.index(_limit(run)))
                axes.errorbar(rate, [height], xerr=error_bars(rate), elinewidth=0.6, **style)
        axes.set(
            title=name, xlabel="files evaded", xlim=(-0.04, 1.04), ylim=(len(rows) - 0.5, -0.5 - (not rows))
        )
        axes.set_yticks(range(len(rows)), rows)
        as_percent(axes.xaxis)
    for place, limit in enumerate(limits):
        figure.axes[0].plot([], [], label=limit or "no budget", **_style(place))
    if limits:
        shared_legend(figure)


def _row_name(attack: AttackResult) -> str:
    return family_name(attack) + ", by small edits" * bool(attack.edits)


def _limit_order(attack: AttackResult) -> tuple[int, float]:
    return attack.edits or 0, attack.budget or np.inf


def _style(place: int) -> dict[str, Any]:
    return {
        "marker": _MARKERS[place % len(_MARKERS)],
        "markersize": 4,
        "color": f"C{place + 3}",
        "linestyle": "none",
    }


def _draw_trade_offs(results: Evaluations, figure: "Figure") -> None:
    by_tpr, by_time = panels(figure, 2)
    for place, (name, result) in enumerate(results.items()):
        colour, worst = f"C{place}", [result.worst_case_robustness]
        for axes, x in (by_tpr, result.tpr), (by_time, result.train_seconds or 0):
            axes.errorbar([x], worst, error_bars(worst), fmt="o", color=colour, label=name, elinewidth=0.7)
            axes.plot(x, result.robustness, "s", color=colour, markerfacecolor="none", markersize=9)
    by_tpr.plot([], [], "ko", label="worst case")
    by_tpr.plot([], [], "ks", markerfacecolor="none", label="the paper's measure")
    by_tpr.set(xlabel="true-positive rate")
    by_tpr.locator_params("x", nbins=5)
    by_time.set(xlabel="training time (s)", xlim=(0, 1.05 * by_time.get_xlim()[1]))
    as_percent(by_tpr.xaxis)
    rate_axis(by_tpr, "robustness")
    shared_legend(figure)
