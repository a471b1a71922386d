"""The charts of `search_replay.py`, numbered as in Lucas et al. (2024). Figures 4-6 show the first draw."""

from functools import partial

import numpy as np

from bytewall.report.axes import as_percent, panels, shared_legend
from bytewall.report.page import Chart
from bytewall.search.ranking.scenarios import MIN_TPR

LABELS = {
    "ipr": "IPR (relaxed) success",
    "disp": "Disp (relaxed) success",
    "mean_robustness": "mean robustness",
    "robustness": "robustness, the paper's",
}
OBJECTIVE = "mean_robustness"


def charts(study, draws, shares):
    drawers = {
        "figure-3": partial(best_found, draws, shares),
        "figure-4": partial(predictions, study, draws, "subset"),
        "figure-5": partial(predictions, study, draws, "admissible"),
        "figure-6": partial(rounds, study, draws["adaptive", OBJECTIVE][0]),
        "figure-7": partial(by_setting, study, ("budget", "epochs")),
        "figure-8": partial(by_setting, study, ("dense_dropout", "input_dropout")),
    }
    return [Chart(name, "", drawer) for name, drawer in drawers.items()]


def best_found(draws, shares, figure):
    objectives = dict.fromkeys(objective for _, objective in draws)
    for axes, objective in zip(panels(figure, len(objectives)), objectives, strict=True):
        curves = {name: [d["curve"] for d in own] for (name, goal), own in draws.items() if goal == objective}
        curves["random order"] = [each["random curve"] for each in draws["subset", objective]]
        for name, own in curves.items():
            axes.plot(shares, np.mean(own, 0), label=name)
        axes.set(title=LABELS[objective], xlabel="share of the ranked models attacked")
        as_percent(axes.xaxis)
    figure.axes[0].set(ylabel="best found among them, mean of the draws")
    shared_legend(figure)


def predictions(study, draws, scenario, figure):
    for axes, outcome in zip(panels(figure, len(LABELS)), LABELS, strict=True):
        first = draws.get((scenario, outcome), draws[scenario, OBJECTIVE])[0]
        r = first["fits"][outcome]["r"]
        _scatter(axes, study, first, outcome, first["ranked"], alpha=0.5)
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        axes.set(title=f"{LABELS[outcome]}\n{'no r' if r is None else f'r = {r:.2f}'}")
    figure.axes[0].set(ylabel="predicted")


def rounds(study, first, figure):
    for axes, each in zip(panels(figure, len(first["rounds"])), first["rounds"], strict=True):
        dropped = [name for name in each["judged"] if name not in each["kept"]]
        _scatter(axes, study, first, OBJECTIVE, dropped, alpha=0.25, label="dropped")
        _scatter(axes, study, first, OBJECTIVE, each["kept"], label="kept")
        axes.set(title=f"{LABELS[OBJECTIVE]} after epoch {each['epochs']}")
    figure.axes[0].set(ylabel="predicted")
    shared_legend(figure)


def _scatter(axes, study, draw, outcome, names, **style):
    predicted = [draw["fits"][outcome]["predicted"][name] for name in names]
    axes.plot(study[outcome][list(map(int, names))], predicted, "o", color="C0", **style)
    axes.set(xlabel="measured")


def by_setting(study, settings, figure):
    for axes, setting in zip(panels(figure, len(settings)), settings, strict=True):
        groups = dict(list(study[study["TPR"] >= MIN_TPR].groupby(setting)[OBJECTIVE]))
        axes.boxplot(list(groups.values()), tick_labels=[f"{value:g}" for value in groups])
        axes.set(xlabel=setting.replace("_", " "))
    figure.axes[0].set(ylabel=f"{LABELS[OBJECTIVE]} of admissible models")
