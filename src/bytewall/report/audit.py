"""The page of a label audit."""

from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from bytewall.labels.results import AuditResult
from bytewall.report.axes import HALF_WIDTH, as_percent, panels
from bytewall.report.flips import data_cautions, data_tables
from bytewall.report.page import Cell, Chart, Page, Table
from bytewall.text import printable

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_LEAST_FLOW = 0.005
_FAMILIES_DRAWN = 12
_NAME_LENGTH = 18


def audit_page(result: AuditResult) -> Page:
    suspects, flows, answer = result.suspects, result.flows(_LEAST_FLOW), [result.summary]
    if flows:
        family, label, share = flows[0]
        answer.append(f"The largest confusion: an estimated {share:.1%} of {family} is labelled {label}.")
    caption = "The estimated share of the noisiest families under each wrong label."
    charts = [Chart("noise", caption, partial(_draw_noise, result))]
    if suspects:
        charts.append(Chart("confidence", "How sure the suggestions are.", partial(_draw_confidence, result)))
    header = ["confidence", "label", "suggested", "path", "outcome", "most like"]
    rows: list[list[Cell]] = [
        [each.confidence, each.label, each.suggested, each.path, each.outcome, each.reason]
        for each in suspects
    ]
    neighbours: list[list[Cell]] = [
        [each.path, near.path, near.label, near.similarity] for each in suspects for near in each.neighbours
    ]
    return Page(
        title="Labels that are likely to be wrong",
        answer=answer,
        cautions=[*(f"{flag[0].upper()}{flag[1:]}." for flag in result.flags), *data_cautions(result.data)],
        tables=[
            Table("noise", "Estimated noise", ["true family", "labelled as", "share of the family"], flows),
            Table("suspects", "Suspects, surest first", header, rows),
        ],
        charts=charts,
        details=data_tables(result.data),
        csv_only=[
            Table(
                "neighbours",
                "The suspects' neighbours",
                ["suspect", "neighbour", "label", "similarity"],
                neighbours,
            )
        ],
        notes=[
            "A confidence is the estimated probability that the suggested family is the true one.",
            '"Most like" gives the nearest samples\' labels and similarities; neighbours.csv names them.',
            "Families that look alike also give suspects, so check a few before you accept them all.",
        ],
    )


def _draw_noise(result: AuditResult, figure: "Figure") -> None:
    figure.set_size_inches(HALF_WIDTH, 4.2)
    axes = figure.subplots()
    noise = np.array(result.noise)
    np.fill_diagonal(noise, 0)
    noisiest = np.sort(np.argsort(-np.maximum(noise.max(0), noise.max(1)))[:_FAMILIES_DRAWN])
    shown, names = noise[np.ix_(noisiest, noisiest)], list(result.data.families)
    highest = max(shown.max(), 10 * _LEAST_FLOW)
    axes.imshow(shown, cmap="Oranges", vmin=0, vmax=1.6 * highest, aspect="auto")
    for row, column in np.argwhere(shown >= _LEAST_FLOW):
        axes.text(column, row, f"{shown[row, column]:.0%}", ha="center", va="center", size=8)
    labels = [printable(names[family])[:_NAME_LENGTH] for family in noisiest]
    axes.set_xticks(range(len(labels)), labels, rotation=40, ha="right")
    axes.set_yticks(range(len(labels)), labels)
    axes.set(xlabel="labelled as", ylabel="true family")
    axes.grid(False)


def _draw_confidence(result: AuditResult, figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    figure.set_figheight(4.2)
    axes.hist([each.confidence for each in result.suspects], bins=20, range=(0, 1), rwidth=0.9)
    axes.set(xlabel="confidence", ylabel="suspects")
    axes.locator_params("y", integer=True)
    as_percent(axes.xaxis)
