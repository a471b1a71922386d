"""What the charts have in common. Matplotlib itself is loaded only when one is drawn."""

from collections.abc import Iterable, Sequence
from typing import TYPE_CHECKING

import numpy as np

from bytewall.results import Rate
from bytewall.text import printable

if TYPE_CHECKING:
    from matplotlib.artist import Artist
    from matplotlib.axes import Axes
    from matplotlib.axis import Axis
    from matplotlib.figure import Figure

HALF_WIDTH, FULL_WIDTH, ROW_HEIGHT = 5.2, 10.6, 3.3  # inches


def panels(figure: "Figure", count: int, columns: int = 4) -> list["Axes"]:
    """Size the figure for `count` panels that share their vertical axis."""
    columns = min(columns, count)
    rows = -(-count // columns)
    figure.set_size_inches(HALF_WIDTH if count == 1 else FULL_WIDTH, ROW_HEIGHT * (0.25 + 0.75 * rows))
    grid = list(figure.subplots(rows, columns, sharey=True, squeeze=False).flat)
    for spare in grid[count:]:
        spare.remove()
    return grid[:count]


def as_percent(axis: "Axis") -> None:
    axis.set_major_formatter(lambda share, _: f"{round(100 * share, 3) + 0:g}%")


def rate_axis(axes: "Axes", label: str) -> None:
    axes.set(ylabel=label, ylim=(-0.04, 1.04))
    as_percent(axes.yaxis)


def error_bars(rates: Sequence[Rate]) -> np.ndarray:
    return np.abs(np.array([rate.interval for rate in rates]).T - np.array(rates))


def legend_above(figure: "Figure", marks: Sequence["Artist"], names: Iterable[str]) -> None:
    """Outside the axes, where it covers no curve. One name needs no legend."""
    if len(marks) > 1:
        labels = list(map(printable, names))
        columns = max(1, int(8 * figure.get_figwidth()) // max(map(len, labels)))
        figure.legend(marks, labels, loc="outside upper center", ncols=min(columns, 4))


def shared_legend(figure: "Figure") -> None:
    """The first panel's legend, beside all the panels."""
    figure.legend(*figure.axes[0].get_legend_handles_labels(), loc="outside right center")
