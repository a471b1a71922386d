"""Charts that set one or several evaluations side by side."""

from collections.abc import Mapping
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from bytewall.detectors.proofs.threat import BLOCKS, RADII
from bytewall.evaluation.results import Evaluation
from bytewall.evaluation.threats.results import AttackResult
from bytewall.report.axes import as_percent, error_bars, panels, rate_axis, shared_legend
from bytewall.report.page import Chart

if TYPE_CHECKING:
    from matplotlib.figure import Figure

Evaluations = Mapping[str, Evaluation]

_NAMES = {"kreuk": "Kreuk", "disp": "Disp", "ipr": "IPR", "random": "random bytes"}
_MARKERS = "osD^v"
_DODGE = 0.0012  # of the budget axis, so that equal rates do not hide each other


def family_name(attack: AttackResult) -> str:
    return _NAMES.get(attack.family, attack.family) + (" (relaxed)" if attack.relaxed else "")


def attack_name(attack: AttackResult) -> str:
    return family_name(attack) + (f" at {attack.budget:.0%}" if attack.budget else "")


def robustness_charts(results: Evaluations) -> list[Chart]:
    """The charts for which there is data."""
    charts = []
    if all(result.targets and result.attacks for result in results.values()):
        caption = "Attack success by budget, with 95% intervals. IPR and few-byte have no budget in bytes."
        charts.append(Chart("success-by-budget", caption, partial(_draw_success, results)))
    if any(result.radii for result in results.values()):
        caption = f"Proved detection, under any appending and any rewrite in {BLOCKS} blocks."
        charts.append(Chart("certified-curve", caption, partial(_draw_certified, results)))
    if len(results) > 1:
        caption = "Robustness against detection rate and training time: the worst case, and the paper's."
        charts.append(Chart("robustness-trade-offs", caption, partial(_draw_trade_offs, results)))
    return charts


def _draw_success(results: Evaluations, figure: "Figure") -> None:
    for axes, (name, result) in zip(panels(figure, len(results)), results.items(), strict=True):
        families: dict[str, list[AttackResult]] = {}
        for attack in result.attacks.values():
            families.setdefault(family_name(attack), []).append(attack)
        for place, (family, runs) in enumerate(families.items()):
            style: dict[str, Any] = {"label": family, "color": f"C{place + 3}"}
            rates = [run.success_rate for run in runs]
            if runs[0].budget is None:
                axes.axhline(rates[0], linestyle=(place, (4, 3)), linewidth=1.3, **style)
            else:
                budgets = [(run.budget or 0) + _DODGE * (place % 4 - 1) for run in runs]
                marker = _MARKERS[place % len(_MARKERS)]
                axes.errorbar(budgets, rates, error_bars(rates), marker=marker, elinewidth=0.7, **style)
        axes.set(title=name, xlabel="budget")
        axes.set_xticks(sorted({run.budget for run in result.attacks.values() if run.budget}))
        as_percent(axes.xaxis)
    rate_axis(figure.axes[0], "files evaded")
    shared_legend(figure)


def _draw_certified(results: Evaluations, figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    budgets = np.union1d([0], RADII)
    for place, (name, result) in enumerate(results.items()):
        if result.radii:
            shares = (np.array(result.radii, dtype=float) >= budgets[:, None]).mean(1)
            axes.plot(budgets, shares, drawstyle="steps-pre", label=f"{name}, proved", color=f"C{place}")
            axes.axhline(result.tpr, linestyle=":", label=f"{name}, unattacked", color=f"C{place}")
    axes.set(xlabel="share of the file rewritten", xlim=(0, RADII[-1]))
    as_percent(axes.xaxis)
    rate_axis(axes, "malicious files detected")
    axes.legend(loc="lower left")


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
