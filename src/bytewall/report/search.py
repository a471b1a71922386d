"""The page of a search."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from typing import TYPE_CHECKING

from bytewall.report.axes import as_percent, panels, rate_axis, shared_legend
from bytewall.report.evaluation import evaluation_page
from bytewall.report.page import Cell, Chart, Page, Table, percent, skipped_table
from bytewall.search.ranking.outcomes import CERTIFIED, TPR_AT_BUDGET, WORST_CASE_TPR
from bytewall.search.results import PROXY_NAMES, SearchResult, Standing

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_OUTCOMES = {
    "ipr": "IPR (relaxed) success",
    "disp": "Disp (relaxed) success",
    "robustness": "robustness, the paper's",
    "worst_case_robustness": "worst-case robustness",
    "mean_robustness": "mean robustness",
    WORST_CASE_TPR: "worst-case TPR",
}
_PANELS_IN_A_ROW = 3
_NAMES = _OUTCOMES | {CERTIFIED: "certified share", TPR_AT_BUDGET: "TPR at the largest budget"}


def search_page(result: SearchResult) -> Page:
    test = evaluation_page(result.test)
    objective = _NAMES[result.objective]
    caption = f"Each model's {objective} against its detection rate and training time, on validation files."
    charts = [Chart("robustness-trade-offs", caption, partial(_draw_trade_offs, result))]
    if outcomes := [outcome for outcome in _OUTCOMES if _pairs(result, outcome)]:
        caption = "Predicted against measured. Each prediction comes from a fit that did not see that model."
        charts.append(Chart("predicted-against-measured", caption, partial(_draw_fit, result, outcomes)))
    tables, details = [_standings(result)], list[Table]()
    is_used = any(each.proxies for each in result.predictors)  # a small pool fits no predictor
    (tables if is_used else details).append(_predictors(result))
    return Page(
        title=f"The most robust of {result.pool_size} detectors",
        answer=[
            f"The {result.scenario} search chose {result.best.candidate.name} for its {objective}, and "
            f"saved it as {result.model}. The figures that follow are from files that the search never used.",
            *test.answer,
            _cost(result),
        ],
        cautions=[*result.notes, *_beyond_the_proof(result), *test.cautions],
        tables=[*tables, *test.tables],
        charts=[*charts, *test.charts],
        details=[
            *details,
            _rounds(result),
            skipped_table((each.path, each.reason) for each in result.skipped),
        ],
        csv_only=[_models(result)],
        notes=test.notes,
        stand_in=result.stand_in,
    )


def _cost(result: SearchResult) -> str:
    attacked = f"The search attacked {result.models_attacked:,} of the {result.pool_size:,} models"
    if not result.epochs_saved:
        return f"{attacked}."
    epochs = result.epochs_trained + result.epochs_saved
    return f"{attacked}, and trained {result.epochs_trained:,} of the grid's {epochs:,} epochs."


def _beyond_the_proof(result: SearchResult) -> Iterator[str]:
    if result.objective != TPR_AT_BUDGET and any(
        each.measured.get(WORST_CASE_TPR, 1) < (_certified(each) or 0) for each in result.standings
    ):
        yield (
            "A worst case can lie below the certified share: it is estimated from the attacked files, and "
            "counts attacks that change more than the proof allows. For the proof's own threat, use "
            "--objective tpr_at_budget."
        )


def _standings(result: SearchResult) -> Table:
    """Columns that no model has a figure for are left out."""
    outcome = WORST_CASE_TPR if result.objective == CERTIFIED else result.objective
    measured = "measured" if outcome == result.objective else _NAMES[outcome]
    columns: dict[str, Callable[[Standing], float | None]] = {
        "TPR": lambda each: each.tpr,
        "FPR": lambda each: each.fpr,
        f"certified at {percent(max(result.budgets, default=0))}": _certified,
        "predicted": lambda each: each.predicted.get(outcome),
        measured: lambda each: each.measured.get(outcome),
    }
    columns = {
        name: read
        for name, read in columns.items()
        if any(read(each) is not None for each in result.standings)
    }
    rows: list[list[Cell]] = [
        [each.candidate.name, each.role, *(_plain(read(each)) for read in columns.values())]
        for each in result.standings
    ]
    title = f"Models by {_NAMES[result.objective]}, on validation files"
    return Table("standings", title, ["model", "role", *columns], rows)


def _certified(standing: Standing) -> float | None:
    """At the largest budget."""
    return next(reversed(standing.certified.values()), None)


def _plain(rate: float | None) -> float | None:
    return None if rate is None else float(rate)


def _predictors(result: SearchResult) -> Table:
    rows: list[list[Cell]] = [
        [_OUTCOMES[each.outcome], ", ".join(each.proxies), each.fitted_on, each.held_out, each.r, each.note]
        for each in result.predictors
    ]
    header = ["outcome", "proxies", "fitted on", "held out", "Pearson's r", "note"]
    return Table("predictors", "How well the proxies predict", header, rows)


def _rounds(result: SearchResult) -> Table:
    rows: list[list[Cell]] = [[each.epochs, len(each.judged), len(each.kept)] for each in result.rounds]
    return Table("rounds", "Rounds", ["after epoch", "models judged", "models kept"], rows)


def _models(result: SearchResult) -> Table:
    settings = list(dict.fromkeys(name for each in result.standings for name in each.candidate.settings))
    budgets = list(dict.fromkeys(budget for each in result.standings for budget in each.certified))
    rows: list[list[Cell]] = [
        [
            each.candidate.name,
            *(_setting(each.candidate.settings.get(name)) for name in settings),
            each.train_seconds,
            *(_plain(each.proxies.get(name)) for name in PROXY_NAMES),
            each.candidate.arch,
            *(_plain(each.certified.get(budget)) for budget in budgets),
        ]
        for each in result.standings
    ]
    header = ["name", *settings, "train_seconds", *PROXY_NAMES, "arch", *(f"certified {b}" for b in budgets)]
    return Table("models", "Each model's settings and proxies", header, rows)


def _setting(value: Cell | tuple[str, ...]) -> Cell:
    return ",".join(value) if isinstance(value, tuple) else value


def _draw_trade_offs(result: SearchResult, figure: "Figure") -> None:
    by_tpr, by_time = panels(figure, 2)
    _scatter(by_tpr, result, lambda each: each.tpr)
    _scatter(by_time, result, lambda each: each.train_seconds or math.nan)
    if result.min_tpr:
        by_tpr.axvline(result.min_tpr, color="#555555", linestyle=":", label="lowest admissible TPR")
    by_tpr.set(xlabel="true-positive rate", xlim=(None, min(by_tpr.get_xlim()[1], 1.004)))
    by_time.set(xlabel="training time (s)")
    by_tpr.locator_params("x", nbins=5)
    as_percent(by_tpr.xaxis)
    rate_axis(by_tpr, _NAMES[result.objective])
    shared_legend(figure)


def _scatter(axes: "Axes", result: SearchResult, x: Callable[[Standing], float]) -> None:
    goal = result.objective
    measured = [(x(each), _known(each, goal)) for each in result.standings if _known(each, goal) is not None]
    predicted = [
        (x(each), each.predicted[goal])
        for each in result.standings
        if goal in each.predicted and goal not in each.measured
    ]
    known = "proved" if goal == CERTIFIED else "measured"
    for points, label, face in (measured, known, "C0"), (predicted, "predicted only", "none"):
        if points:
            axes.plot(*zip(*points, strict=True), "o", color="C0", markerfacecolor=face, label=label)
    height = _known(result.best, goal) or 0.0
    axes.plot(x(result.best), height, "*", color="C3", markersize=13, label="chosen")


def _known(standing: Standing, objective: str) -> float | None:
    return _certified(standing) if objective == CERTIFIED else standing.measured.get(objective)


def _pairs(result: SearchResult, outcome: str) -> list[tuple[float, float]]:
    both = [each for each in result.standings if outcome in each.measured and outcome in each.predicted]
    return [(each.measured[outcome], each.predicted[outcome]) for each in both]


def _draw_fit(result: SearchResult, outcomes: list[str], figure: "Figure") -> None:
    correlations = {each.outcome: each.r for each in result.predictors}
    for axes, outcome in zip(panels(figure, len(outcomes), _PANELS_IN_A_ROW), outcomes, strict=True):
        axes.axline((0, 0), slope=1, color="#999999", linewidth=0.8)
        axes.plot(*zip(*_pairs(result, outcome), strict=True), "o")
        if (r := correlations.get(outcome)) is not None:
            axes.text(0.02, 0.96, f"r = {r:.2f}")
        axes.set(title=_OUTCOMES[outcome], xlabel="measured", xlim=(-0.04, 1.04))
        as_percent(axes.xaxis)
    rate_axis(figure.axes[0], "predicted")
